//! Rows as typed columns in memory.

use std::io;

use compact_str::{CompactString, ToCompactString};
use flowwarden_common::time::Micros;

use super::{ColumnVisitor, Encoder, Row};
use crate::Addr;

/// The rows that a [`crate::FlowWriter`] wrote, by column. All columns have the same length.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlowColumns {
    /// The columns, in the order of the text formats.
    pub columns: Vec<FlowColumn>,
    row_count: usize,
}

/// One column of [`FlowColumns`].
#[derive(Clone, Debug, PartialEq)]
pub struct FlowColumn {
    /// Its name.
    pub name: &'static str,
    /// One value for each row.
    pub values: ColumnValues,
}

/// The values of a [`FlowColumn`].
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnValues {
    /// Counts and ports.
    Integer(Vec<Option<i64>>),
    /// Other numbers, with times in seconds. NaN is a missing value.
    Float(Vec<f64>),
    /// Flags.
    Boolean(Vec<bool>),
    /// Addresses, names and categories. The empty string is a missing value.
    Text(Vec<CompactString>),
}

impl FlowColumns {
    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The values of the column `name`.
    pub fn get_values(&self, name: &str) -> Option<&ColumnValues> {
        self.columns.iter().find(|column| column.name == name).map(|column| &column.values)
    }

    /// Appends `row`. The first row determines the columns.
    pub fn push_row(&mut self, row: Row) {
        row.visit_columns(&mut RowAppender { columns: &mut self.columns, index: 0 });
        self.row_count += 1;
    }

    /// Creates the columns of `row`, with no values.
    pub fn with_columns_of(row: Row) -> Self {
        let mut columns = Self::default();
        columns.push_row(row);
        columns.clear_rows();
        columns
    }

    /// Removes the rows and keeps the columns.
    pub fn clear_rows(&mut self) {
        self.row_count = 0;
        for column in &mut self.columns {
            match &mut column.values {
                ColumnValues::Integer(values) => values.clear(),
                ColumnValues::Float(values) => values.clear(),
                ColumnValues::Boolean(values) => values.clear(),
                ColumnValues::Text(values) => values.clear(),
            }
        }
    }
}

impl Encoder for &mut FlowColumns {
    fn begin(&mut self, first: Row) -> io::Result<()> {
        **self = FlowColumns::with_columns_of(first);
        Ok(())
    }

    fn write_row(&mut self, row: Row) -> io::Result<()> {
        self.push_row(row);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct RowAppender<'a> {
    columns: &'a mut Vec<FlowColumn>,
    index: usize,
}

impl RowAppender<'_> {
    /// The values of the next column, which `create` makes in the first row.
    #[inline]
    fn get_next_column(&mut self, name: &'static str, create: fn() -> ColumnValues) -> &mut ColumnValues {
        if self.index == self.columns.len() {
            self.columns.push(FlowColumn { name, values: create() });
        }
        self.index += 1;
        &mut self.columns[self.index - 1].values
    }

    fn push_text(&mut self, name: &'static str, text: CompactString) {
        if let ColumnValues::Text(values) = self.get_next_column(name, || ColumnValues::Text(Vec::new())) {
            values.push(text);
        }
    }
}

impl ColumnVisitor for RowAppender<'_> {
    fn visit_count(&mut self, name: &'static str, _: &'static str, value: Option<u64>) {
        self.visit_integer(name, value.map(|count| count.try_into().unwrap_or(i64::MAX)));
    }

    #[inline]
    fn visit_integer(&mut self, name: &'static str, value: Option<i64>) {
        if let ColumnValues::Integer(values) = self.get_next_column(name, || ColumnValues::Integer(Vec::new())) {
            values.push(value);
        }
    }

    fn visit_seconds(&mut self, name: &'static str, _: &'static str, value: Option<Micros>) {
        self.visit_double(name, value.map_or(f64::NAN, |micros| micros as f64 / 1e6));
    }

    fn visit_float(&mut self, name: &'static str, value: f32) {
        self.visit_double(name, if value.is_finite() { value.into() } else { f64::NAN });
    }

    #[inline]
    fn visit_double(&mut self, name: &'static str, value: f64) {
        if let ColumnValues::Float(values) = self.get_next_column(name, || ColumnValues::Float(Vec::new())) {
            values.push(value);
        }
    }

    fn visit_bool(&mut self, name: &'static str, value: bool) {
        if let ColumnValues::Boolean(values) = self.get_next_column(name, || ColumnValues::Boolean(Vec::new())) {
            values.push(value);
        }
    }

    fn visit_addr(&mut self, name: &'static str, value: Addr) {
        self.push_text(name, value.to_compact_string());
    }

    fn visit_literal(&mut self, name: &'static str, _: &'static str, value: &[u8]) {
        self.push_text(name, str::from_utf8(value).unwrap_or_default().into());
    }

    fn visit_text(&mut self, name: &'static str, _: &'static str, value: &str) {
        self.push_text(name, value.into());
    }
}
