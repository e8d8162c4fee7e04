//! Reading of a sequence of files as batches with the same columns.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flowwarden_common::dates::FieldOrder;

use super::assemble::assemble_table;
use super::cells::{CellBatch, CellType, TableSource};
use super::files::{self, InputFiles};
use super::layout::{ColumnRole, Layout};
use super::text::TextSource;
use super::{LabelMode, ReadOptions, ReadSummary};
use crate::{Class, Error, Field, Result, Table, format_names};

/// The number of bad rows that get a warning of their own. The rest are only counted.
const MAX_REPORTED_ROWS: u64 = 5;

/// Receives the file name and the rows of each batch. Every batch has its own levels and classes. An error stops the
/// reader, which returns it.
pub type BatchSink<'a> = &'a mut (dyn FnMut(&str, Table) -> Result<()> + Send);

/// Reads inputs one after another, and numbers their rows and files consecutively. Unless the options give the fields,
/// the first file determines them.
pub struct BatchReader {
    options: ReadOptions,
    summary: ReadSummary,
    next_position: u64,
    next_file_id: u32,
    bytes_read: Arc<AtomicU64>,
    total_bytes: u64,
}

fn get_total_bytes(paths: &[PathBuf]) -> u64 {
    paths.iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

impl BatchReader {
    /// Prepares to read `files`. The caller passes each of them to one of the other methods.
    pub fn new(files: &InputFiles, options: &ReadOptions) -> Self {
        let mut summary = ReadSummary { files: files.paths.clone(), ..ReadSummary::default() };
        if !files.skipped.is_empty() {
            summary.warnings.push(format!("passed over as no data: {}", format_names(&files.skipped)));
        }
        Self {
            options: options.clone(),
            summary,
            next_position: 0,
            next_file_id: 0,
            bytes_read: Arc::default(),
            total_bytes: get_total_bytes(&files.paths),
        }
    }

    /// Adds warnings about an input that the caller has converted.
    pub fn add_warnings(&mut self, warnings: Vec<String>) {
        self.summary.warnings.extend(warnings);
    }

    /// Reads a table file in any format, or standard input for `-`.
    pub fn read_file(&mut self, path: &Path, sink: BatchSink<'_>) -> Result<()> {
        let source = files::open_table(path, self.bytes_read.clone())?;
        self.read_source(&files::display_name(path), source, sink)
    }

    /// Reads the delimited `text` that the caller converts the file at `path` to.
    pub fn read_text(&mut self, path: &Path, text: impl Read + Send + 'static, sink: BatchSink<'_>) -> Result<()> {
        let file = files::display_name(path);
        self.read_source(&file, Box::new(TextSource::open(&file, text)?), sink)
    }

    /// Delivers a `table` that the caller built from the files at `paths`, with its own positions and file IDs. It
    /// must precede all other inputs, whose rows continue from its last position.
    pub fn add_table(
        &mut self,
        paths: &[PathBuf],
        table: Table,
        warnings: Vec<String>,
        sink: BatchSink<'_>,
    ) -> Result<()> {
        self.add_warnings(warnings);
        self.summary.date_orders.insert(FieldOrder::Fixed);
        self.summary.rows += table.len() as u64;
        self.next_position = table.positions.iter().max().map_or(0, |last| last + 1);
        self.next_file_id += paths.len() as u32;
        self.total_bytes = self.total_bytes.saturating_sub(get_total_bytes(paths));
        match paths.first() {
            Some(path) if !table.is_empty() => sink(&files::display_name(path), table),
            _ => Ok(()),
        }
    }

    /// The summary of all inputs.
    pub fn finish(mut self) -> ReadSummary {
        if self.summary.bad_rows > MAX_REPORTED_ROWS {
            self.summary.warnings.push(format!("{} bad rows in all were left out", self.summary.bad_rows));
        }
        self.summary
    }

    fn read_source(&mut self, file: &str, source: Box<dyn TableSource>, sink: BatchSink<'_>) -> Result<()> {
        let layout = Layout::new(file, source.preview(), &self.options)?;
        if self.options.families && layout.data_set.families.is_empty() {
            return Err(Error::Invalid(format!("no attack families are known for {file}")));
        }
        if self.options.fields.is_none() {
            self.adopt_fields(&layout);
        }
        let (mut coerced_count, mut repeated_headers, mut unlabelled_count) = (0, 0, 0);
        let skips_unlabelled = self.options.labels == LabelMode::Required && !layout.data_set.label_prefixes.is_empty();
        source.read(&layout.cell_types, &mut |batch| {
            for (cells, &role) in batch.columns.iter().zip(&layout.roles) {
                self.summary.date_orders.merge(cells.date_orders);
                if role == ColumnRole::Feature {
                    coerced_count += cells.coerced_count;
                }
            }
            repeated_headers += batch.repeated_headers;
            let mut table = self.build_table(file, batch, &layout)?;
            if skips_unlabelled {
                let rows = table.rows_where(|_, class| class.name != Class::UNLABELLED_NAME);
                unlabelled_count += table.len() - rows.len();
                table.retain(&rows);
            }
            self.summary.rows += table.len() as u64;
            if table.is_empty() {
                return Ok(());
            }
            if let Some(on_progress) = &self.options.on_progress {
                on_progress(self.bytes_read.load(Ordering::Relaxed), self.total_bytes);
            }
            sink(file, table)
        })?;
        self.next_file_id += 1;
        let warnings = &mut self.summary.warnings;
        if coerced_count > 0 {
            warnings.push(format!(
                "{file}: {coerced_count} cells hold stray text where numbers belong, and count as missing"
            ));
        }
        if unlabelled_count > 0 {
            warnings.push(format!("{file}: {unlabelled_count} rows have no ground truth, and were left out"));
        }
        if repeated_headers > 0 {
            warnings.push(format!("{file}: {repeated_headers} rows only repeat the header, and were left out"));
        }
        Ok(())
    }

    /// Makes the features of `layout` those of every later file.
    fn adopt_fields(&mut self, layout: &Layout) {
        let features = (0..layout.names.len()).filter(|&column| layout.roles[column] == ColumnRole::Feature);
        let to_field = |column: usize| Field {
            name: layout.names[column].clone(),
            levels: (layout.cell_types[column] == CellType::Text).then(Vec::new),
        };
        self.options.fields = Some(features.map(to_field).collect());
        self.summary.excluded_columns = layout.excluded_columns.clone();
        self.summary.untyped_columns = layout.untyped_columns.clone();
    }

    fn build_table(&mut self, file: &str, mut batch: CellBatch, layout: &Layout) -> Result<Table> {
        let mut table = assemble_table(&mut batch, layout, &self.options, self.next_position);
        self.next_position += table.len() as u64;
        if !batch.row_errors.is_empty() {
            self.drop_bad_rows(file, batch, &mut table)?;
        }
        if self.options.portable {
            table.make_portable();
            if table.columns.is_empty() {
                return Err(Error::Invalid(format!("{file} has no column that the flow meter can compute too")));
            }
        }
        table.files = Some(vec![self.next_file_id; table.len()]);
        Ok(table)
    }

    /// Removes the rows of `table` for which `batch` has an error, or fails unless the options allow that.
    fn drop_bad_rows(&mut self, file: &str, mut batch: CellBatch, table: &mut Table) -> Result<()> {
        batch.row_errors.sort_by_key(|&(row, _)| row);
        batch.row_errors.dedup_by_key(|&mut (row, _)| row);
        let mut is_valid = vec![true; table.len()];
        for (row, cause) in batch.row_errors {
            let error = Error::Row { file: file.into(), line: batch.lines[row], cause };
            if !self.options.skip_bad_rows {
                return Err(error);
            }
            is_valid[row] = false;
            self.summary.bad_rows += 1;
            if self.summary.bad_rows <= MAX_REPORTED_ROWS {
                self.summary.warnings.push(format!("{error}; the row was left out"));
            }
        }
        table.retain(&(0..table.len() as u32).filter(|&row| is_valid[row as usize]).collect::<Vec<_>>());
        table.map_classes(Clone::clone);
        Ok(())
    }
}
