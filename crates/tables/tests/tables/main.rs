//! Tests of the crate through its public interface.

mod audit;
mod conforming;
mod data_sets;
mod leaks;
mod reading;
mod splits;

use flowwarden_tables::{ReadOptions, ReadSummary, Result, Table, read};

/// Reads files with these contents as one table.
fn read_all(contents: &[&[u8]], options: &ReadOptions) -> Result<(Table, ReadSummary)> {
    let directory = tempfile::tempdir().unwrap();
    for (index, content) in contents.iter().enumerate() {
        std::fs::write(directory.path().join(format!("{index}.csv")), content).unwrap();
    }
    read(&[directory.path().into()], options)
}

fn parse_table(content: impl AsRef<[u8]>) -> Table {
    read_all(&[content.as_ref()], &ReadOptions::default()).unwrap().0
}

/// Each row as its features and then its class, in lower case.
fn format_rows(table: &Table) -> Vec<String> {
    let cells = |row: usize| table.columns.iter().map(move |column| column.format_value(row));
    let class = |row: usize| table.classes[table.labels[row] as usize].name.clone();
    (0..table.len()).map(|row| cells(row).chain([class(row)]).collect::<Vec<_>>().join(" ").to_lowercase()).collect()
}

fn column_names(table: &Table) -> Vec<&str> {
    table.columns.iter().map(|column| column.field.name.as_str()).collect()
}
