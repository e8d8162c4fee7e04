//! The rows of a conn log: Zeek's TSV and JSON, and the tables that people export from them.

use compact_str::CompactString;
use flowwarden_common::dates::DateParser;

use super::columns::{Column, REQUIRED_COLUMNS};
use super::fields::{convert_json_value, describe_bad_cell, visit_json_entries};
use super::row::FlowBuilder;
use crate::Flow;

const MAX_JSON_KEYS: usize = 256;

/// The columns of a conn log with their names. In JSON they are the keys of the latest row, which the next one most
/// likely repeats.
#[derive(Default)]
pub struct ConnColumns(Vec<(Column, CompactString)>);

impl ConnColumns {
    pub fn from_names(names: &[String]) -> Self {
        Self(names.iter().map(|name| (Column::from_name(name), name.trim().into())).collect())
    }

    /// The names of the required columns that are absent.
    pub fn list_missing(&self) -> impl Iterator<Item = &'static str> {
        let is_absent = |required: Column| self.0.iter().all(|(column, _)| *column != required);
        REQUIRED_COLUMNS.into_iter().filter(move |(column, _)| is_absent(*column)).map(|(_, name)| name)
    }

    #[inline]
    pub fn parse_cells<'a>(
        &mut self,
        cells: impl Iterator<Item = &'a str>,
        date_parser: &mut DateParser,
    ) -> Result<Flow, String> {
        let mut parser = RowParser::new(&mut self.0, date_parser);
        for cell in cells {
            parser.push_cell(cell);
        }
        let (found, expected) = (parser.cell_count, parser.columns.len());
        // IoT-23's three label columns may be joined in the header, in the rows, or in both.
        let is_label = |(column, _): &&(Column, _)| matches!(column, Column::Label | Column::DetailedLabel);
        let label_count = parser.columns.iter().rev().take(2).filter(is_label).count();
        if found + label_count < expected || (found > expected && parser.error.is_some()) {
            return Err(format!("it has {found} cells and the header has {expected}"));
        }
        parser.finish()
    }

    pub fn parse_json(&mut self, line: &str, date_parser: &mut DateParser) -> Result<Flow, String> {
        let mut parser = RowParser::new(&mut self.0, date_parser);
        visit_json_entries(line, |key, value| {
            // Unset fields are omitted, so the search for the key starts after the previous key.
            let (next, known) = (parser.cell_count, parser.columns.len());
            parser.cell_count =
                (next..known).chain(0..next).find(|&index| parser.columns[index].1 == key).unwrap_or(known);
            if parser.cell_count == known {
                parser.columns.truncate(MAX_JSON_KEYS);
                parser.cell_count = next.min(parser.columns.len());
                parser.columns.insert(parser.cell_count, (Column::from_name(key), key.into()));
            }
            parser.push_cell(&convert_json_value(value));
        })?;
        parser.finish()
    }
}

/// Builds one flow from the cells of a row.
struct RowParser<'a> {
    columns: &'a mut Vec<(Column, CompactString)>,
    date_parser: &'a mut DateParser,
    row: FlowBuilder,
    cell_count: usize,
    error: Option<String>,
}

impl<'a> RowParser<'a> {
    #[inline]
    fn new(columns: &'a mut Vec<(Column, CompactString)>, date_parser: &'a mut DateParser) -> Self {
        Self { columns, date_parser, row: FlowBuilder::default(), cell_count: 0, error: None }
    }

    #[inline]
    fn push_cell(&mut self, cell: &str) {
        let excess_count = self.cell_count.saturating_sub(self.columns.len());
        let (column, name) = match (self.columns.get(self.cell_count), self.columns.last()) {
            (Some((column, name)), _) => (*column, name.as_str()),
            (None, Some((Column::Joined, _))) if excess_count < 2 => {
                ([Column::Label, Column::DetailedLabel][excess_count], "label")
            }
            (None, _) => {
                if !cell.trim_ascii().is_empty() {
                    self.error.get_or_insert_default();
                }
                (Column::Other, "")
            }
        };
        self.cell_count += 1;
        // Most cells of a log with facts are unset.
        if !matches!(cell, "" | "-")
            && let Err(expected) = self.row.set_cell(column, cell, self.date_parser)
        {
            self.error.get_or_insert_with(|| describe_bad_cell(name, cell, expected));
        }
    }

    #[inline]
    fn finish(self) -> Result<Flow, String> {
        match self.error {
            Some(message) => Err(message),
            None => self.row.finish().map_err(|name| format!("column `{name}` has no value")),
        }
    }
}
