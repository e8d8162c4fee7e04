//! Errors of this crate.

use std::path::PathBuf;

use flowwarden_common::dates::TIME_FORMAT_HINT;

use crate::split::SplitMethod;

/// The result of reading or splitting a table.
pub type Result<T> = std::result::Result<T, Error>;

/// An error in reading or splitting a table.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read or written.
    #[error("{file}")]
    Io {
        /// The file.
        file: String,
        /// The underlying I/O error.
        source: std::io::Error,
    },
    /// A row cannot be parsed.
    #[error("{file}, line {line}: {cause}")]
    Row {
        /// The file.
        file: String,
        /// The 1-based line number.
        line: u64,
        /// Why it cannot be parsed.
        cause: RowError,
    },
    /// No label column was named, and the file has none of the default ones.
    #[error("{file} has no column `label` and is of no known data set\n  {columns}")]
    MissingLabel {
        /// The file.
        file: String,
        /// A sentence that lists the file's columns.
        columns: String,
    },
    /// The distinct strings of the table exceed their size limit.
    #[error("{file} has more than the limit of 1 GB of distinct text")]
    TooMuchText {
        /// The file.
        file: String,
        /// The column in which the limit was reached.
        column: String,
    },
    /// The inputs include both tables and traffic, and portable columns were not requested.
    #[error("{} is a table and {} is traffic, so their columns differ", table.display(), traffic.display())]
    MixedInputs {
        /// The first table.
        table: PathBuf,
        /// The first capture or log.
        traffic: PathBuf,
    },
    /// Label rules were given, but no input is traffic.
    #[error("label rules apply only to captures and Zeek logs")]
    LabelRulesWithoutTraffic,
    /// Labels are required, but the traffic has none and no label rules were given.
    #[error("the traffic has no labels")]
    UnlabelledTraffic,
    /// A split has an empty training set or test set.
    #[error("a split ({method}) leaves no rows to {part} on")]
    EmptySplit {
        /// The split method.
        method: SplitMethod,
        /// `train` or `test`.
        part: &'static str,
    },
    /// A split by time was requested, but the rows have no timestamps.
    #[error("the rows have no time to split by")]
    MissingTimes,
    /// A [`crate::BatchSink`] returned this to stop the reader.
    #[error("reading was aborted")]
    Aborted,
    /// The table as a whole is invalid for the requested operation.
    #[error("{0}")]
    Invalid(String),
}

/// Why a row cannot be parsed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RowError {
    /// A cell of a numeric column is not a number. Holds the column and the start of the cell.
    #[error("column `{0}`: `{1}` is not a number")]
    NotANumber(String, String),
    /// A cell is like `1,234`, and the column's decimal mark is unknown. Holds the column and the start of the cell.
    #[error("column `{0}`: `{1}` could have a decimal comma or a thousands separator")]
    AmbiguousNumber(String, String),
    /// A cell of the time column is not a time. Holds the column and the start of the cell.
    #[error("column `{0}`: `{1}` is not a time: {TIME_FORMAT_HINT}")]
    InvalidTime(String, String),
    /// The cell of the time column is null.
    #[error("a time is missing")]
    MissingTime,
    /// The cell of this label column is empty.
    #[error("column `{0}`: the label is missing")]
    MissingLabel(String),
    /// The row has more or fewer cells than the header.
    #[error(
        "the row has {actual} cells instead of {expected}{}",
        first_missing.as_ref().map_or(String::new(), |name| format!(", and ends before column `{name}`"))
    )]
    CellCount {
        /// The number of cells in the row.
        actual: usize,
        /// The number of columns.
        expected: usize,
        /// The first column without a cell, if the row is too short.
        first_missing: Option<String>,
    },
    /// The row is a spreadsheet's line of totals.
    #[error("the row holds totals, not a flow")]
    Totals,
    /// A quoted cell does not end.
    #[error("a quote is opened and never closed")]
    UnclosedQuote,
    /// The row exceeds the size limit.
    #[error("the row is longer than 16 MB")]
    TooLong,
    /// A line of a labels file is not a valid rule, for this reason.
    #[error("{0}")]
    InvalidRule(String),
}

/// Formats the first few `names` in backticks, followed by the count of the rest.
pub fn format_names(names: &[impl AsRef<str>]) -> String {
    const MAX_NAMES: usize = 12;
    let shown = names.iter().take(MAX_NAMES).map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ");
    if names.len() > MAX_NAMES { format!("{shown} and {} more", names.len() - MAX_NAMES) } else { shown }
}
