//! Reading tables from files.
//!
//! A format module (`text`, `parquet`) provides a preview of the file, `layout` infers each column's role and type from
//! it, and the format then delivers batches of cells. Each batch becomes a small [`Table`], which the caller predicts
//! on or collects.

mod arrow_schema;
mod assemble;
mod batches;
mod cells;
mod dialect;
mod files;
mod layout;
mod number;
mod options;
mod parquet;
mod records;
mod summary;
mod text;
mod texts;

use std::path::PathBuf;

pub use self::batches::{BatchReader, BatchSink};
pub use self::files::{InputFiles, is_table_file};
pub use self::layout::mark_identifier_columns;
pub use self::options::{LabelMode, ReadOptions};
pub use self::summary::ReadSummary;
pub use self::texts::{read_column_names, read_text_columns, write_as_csv};
use crate::collect::Collector;
use crate::data_sets::{DataSet, contains_name};
use crate::leaks::mark_leaking_columns;
use crate::{Class, Column, Error, Result, Table, format_names, name_key};

/// Reads the table files and directories in `paths` as one table.
pub fn read(paths: &[PathBuf], options: &ReadOptions) -> Result<(Table, ReadSummary)> {
    collect_batches(options, |sink| read_batches(paths, options, sink))
}

/// Reads the table files and directories in `paths` in bounded memory, and calls `sink` with each batch.
pub fn read_batches(paths: &[PathBuf], options: &ReadOptions, sink: BatchSink<'_>) -> Result<ReadSummary> {
    let files = InputFiles::find(paths, is_table_file)?;
    let mut reader = BatchReader::new(&files, options);
    for path in &files.paths {
        reader.read_file(path, sink)?;
    }
    Ok(reader.finish())
}

/// Concatenates the batches that `read_batches` delivers into one table, within the cap of `options`.
pub fn collect_batches(
    options: &ReadOptions,
    read_batches: impl FnOnce(BatchSink<'_>) -> Result<ReadSummary>,
) -> Result<(Table, ReadSummary)> {
    let mut collector = Collector::new(options.cap);
    let mut summary = read_batches(&mut |file, mut batch| {
        if options.labels == LabelMode::Ignored {
            (batch.classes, batch.labels) = (vec![Class::attack(Class::UNLABELLED_NAME)], vec![0; batch.len()]);
        }
        collector.add_batch(file, &batch)
    })?;
    let mut table;
    (table, summary.capped) = collector.finish();
    summary.cap = table.class_counts().into_iter().max().filter(|_| !summary.capped.is_empty()).unwrap_or(0);
    let names = || format_names(&summary.files.iter().map(|path| files::display_name(path)).collect::<Vec<_>>());
    if table.is_empty() {
        let cause = summary.warnings.first().map_or(String::new(), |warning| format!("\n  {warning}"));
        return Err(Error::Invalid(format!("there are no rows in {}{cause}", names())));
    }
    if options.fields.is_none() {
        table.check_classes_exist(&options.benign)?;
    }
    table
        .columns
        .iter_mut()
        .filter(|column| summary.untyped_columns.contains(&column.field.name))
        .for_each(convert_if_numeric);
    table.times.iter_mut().try_for_each(|times| summary.date_orders.resolve_ambiguous(times))?;
    if options.fields.is_none() && !options.portable && table.origin.feature_version.is_none() {
        exclude_leaking_columns(&mut table, options, &mut summary);
    }
    Ok((table, summary))
}

/// Removes the timestamps and secondary labels that only their values reveal, unless no feature would remain.
fn exclude_leaking_columns(table: &mut Table, options: &ReadOptions, summary: &mut ReadSummary) {
    let declared_features = &DataSet::from_name(table.origin.data_set.as_deref()).categories;
    let mut is_leaking = mark_leaking_columns(table);
    for (is_leaking, column) in is_leaking.iter_mut().zip(&table.columns) {
        let key = name_key(&column.field.name);
        *is_leaking &= !contains_name(&options.keep, &key) && !contains_name(declared_features, &key);
    }
    if !is_leaking.contains(&false) {
        return;
    }
    for (column, is_leaking) in std::mem::take(&mut table.columns).into_iter().zip(is_leaking) {
        if is_leaking {
            summary.excluded_columns.push(column.field.name.clone());
            table.identifiers.extend(options.identifiers.then_some(column));
        } else {
            table.columns.push(column);
        }
    }
}

fn convert_if_numeric(column: &mut Column) {
    let parse_level =
        |level: &String| if level == "-" { Some(f32::NAN) } else { level.parse::<f64>().ok().map(|n| n as f32) };
    if let Some(numbers) = column.field.levels.iter().flatten().map(parse_level).collect::<Option<Vec<_>>>() {
        column.values.iter_mut().for_each(|value| *value = numbers.get(*value as usize).copied().unwrap_or(f32::NAN));
        column.field.levels = None;
    }
}
