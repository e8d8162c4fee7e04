//! Reading of tables as text, such as saved splits and predictions.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use super::cells::CellType;
use super::files;
use crate::{Error, Result, name_key};

/// Reads `N` columns of a small table as text. Each column is found by the first of its `names` that the file has.
pub fn read_text_columns<const N: usize>(path: &Path, names: [&[&str]; N]) -> Result<[Option<Vec<String>>; N]> {
    let source = files::open_table(path, Arc::default())?;
    let keys: Vec<String> = source.preview().names.iter().map(|name| name_key(name)).collect();
    let indices = names.map(|names| names.iter().find_map(|name| keys.iter().position(|key| *key == name_key(name))));
    let cell_types: Vec<CellType> =
        (0..keys.len()).map(|c| if indices.contains(&Some(c)) { CellType::Text } else { CellType::Skip }).collect();
    let mut columns = indices.map(|index| index.map(|_| Vec::new()));
    source.read(&cell_types, &mut |batch| {
        if let Some((row, cause)) = batch.row_errors.into_iter().next() {
            return Err(Error::Row { file: files::display_name(path), line: batch.lines[row], cause });
        }
        for (column, cells) in columns.iter_mut().flatten().zip(indices.iter().flatten().map(|&c| &batch.columns[c])) {
            let texts = cells.distinct_texts();
            column.extend(cells.values.iter().map(|&index| texts[index as usize].clone()));
        }
        Ok(())
    })?;
    Ok(columns)
}

/// The column names of the table file at `path`.
pub fn read_column_names(path: &Path) -> Result<Vec<String>> {
    Ok(files::open_table(path, Arc::default())?.preview().names.clone())
}

/// Converts the table file at `path` to CSV, for a reader of text.
pub fn write_as_csv(path: &Path, out: impl Write + Send, rename_column: &dyn Fn(&str) -> String) -> Result<()> {
    let to_table_error = |error: csv::Error| Error::Io { file: files::display_name(path), source: error.into() };
    let (source, mut writer) = (files::open_table(path, Arc::default())?, csv::Writer::from_writer(out));
    writer.write_record(source.preview().names.iter().map(|name| rename_column(name))).map_err(to_table_error)?;
    let cell_types = vec![CellType::Text; source.preview().names.len()];
    source.read(&cell_types, &mut |batch| {
        let texts: Vec<Vec<String>> = batch.columns.iter().map(|cells| cells.distinct_texts()).collect();
        for row in 0..batch.lines.len() {
            let cells = batch.columns.iter().zip(&texts).map(|(cells, texts)| &texts[cells.values[row] as usize]);
            writer.write_record(cells).map_err(to_table_error)?;
        }
        Ok(())
    })?;
    writer.flush().map_err(|error| to_table_error(error.into()))
}
