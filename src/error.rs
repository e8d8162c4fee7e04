//! The library's error type.

use std::path::PathBuf;

use flowwarden_tables::format_names;

use crate::{attribution, compression, detection, flows, models, tables, training};

/// The result of a library call.
pub type Result<T> = std::result::Result<T, Error>;

/// An error of a library call. The wrappers of the lower layers' errors are flat: a table error is never nested in
/// [`Self::Model`], and an interruption is always [`Self::Interrupted`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option is out of range, or conflicts with another.
    #[error("{0}")]
    InvalidOption(&'static str),
    /// A row of an input file cannot be parsed, and [`crate::FileOptions::skip_bad_rows`] is false.
    #[error("{error}")]
    BadRow {
        /// The [`tables::Error::Row`], with the file, the line and the cause.
        error: tables::Error,
        /// Whether the cause is text in a column whose numeric type was inferred, which
        /// [`crate::FileOptions::categorical`] overrides.
        may_be_categorical: bool,
    },
    /// The input lacks columns that the model needs.
    #[error("{input} has no column {}, which this model needs{}", format_names(columns), describe_origins(origins))]
    MissingColumns {
        /// The name of the input.
        input: String,
        /// The missing columns.
        columns: Vec<String>,
        /// The kind of data that the model was trained on and that of the input, if both are known and they differ.
        origins: Option<[String; 2]>,
    },
    /// No row that was read has the requested position.
    #[error("row {position} is not among those read, which run from 0 to {last}")]
    RowNotFound {
        /// The requested position.
        position: u64,
        /// The position of the last row.
        last: u64,
    },
    /// A saved split has no test rows.
    #[error("the split has no test rows")]
    NoTestRows,
    /// Resuming was requested, and this directory has no checkpoint.
    #[error("there is nothing to resume from in {}", .0.display())]
    NoCheckpoint(PathBuf),
    /// A stop was requested before there was a result.
    #[error("interrupted before there was a result")]
    Interrupted,
    /// Reading or splitting a table failed.
    #[error(transparent)]
    Table(tables::Error),
    /// A recipe or a model is invalid, or does not suit the data.
    #[error(transparent)]
    Model(models::Error),
    /// The model cannot be explained as requested.
    #[error(transparent)]
    Explain(attribution::Error),
    /// The model cannot be compressed on this data.
    #[error(transparent)]
    Shrink(compression::Error),
    /// Reading a capture or a log failed.
    #[error(transparent)]
    Traffic(flows::Error),
    /// A model or a baseline cannot be used for detection.
    #[error(transparent)]
    Detect(#[from] detection::Error),
    /// Retraining, scoring or adapting failed.
    #[error(transparent)]
    Training(training::Error),
    /// Reading a store failed.
    #[error(transparent)]
    Store(#[from] flowwarden_store::Error),
}

fn describe_origins(origins: &Option<[String; 2]>) -> String {
    match origins {
        Some([trained, given]) => format!("\n  the model was trained on {trained}; this looks like {given}"),
        None => String::new(),
    }
}

/// Returns [`Error::InvalidOption`] with `rule` unless `is_valid`.
pub(crate) fn check_option(is_valid: bool, rule: &'static str) -> Result<()> {
    if is_valid { Ok(()) } else { Err(Error::InvalidOption(rule)) }
}

impl From<tables::Error> for Error {
    fn from(error: tables::Error) -> Self {
        match error {
            tables::Error::Aborted => Self::Interrupted,
            error => Self::Table(error),
        }
    }
}

impl From<flows::Error> for Error {
    fn from(error: flows::Error) -> Self {
        match error {
            flows::Error::Output(error) if error.kind() == std::io::ErrorKind::Interrupted => Self::Interrupted,
            error => Self::Traffic(error),
        }
    }
}

impl From<models::Error> for Error {
    fn from(error: models::Error) -> Self {
        match error {
            models::Error::Interrupted => Self::Interrupted,
            models::Error::Table(error) => error.into(),
            error => Self::Model(error),
        }
    }
}

impl From<training::Error> for Error {
    fn from(error: training::Error) -> Self {
        match error {
            training::Error::Model(error) => error.into(),
            training::Error::Table(error) => error.into(),
            training::Error::Traffic(error) => error.into(),
            training::Error::Detector(error) => error.into(),
            error => Self::Training(error),
        }
    }
}

impl From<attribution::Error> for Error {
    fn from(error: attribution::Error) -> Self {
        match error {
            attribution::Error::Model(error) => error.into(),
            error => Self::Explain(error),
        }
    }
}

impl From<compression::Error> for Error {
    fn from(error: compression::Error) -> Self {
        match error {
            compression::Error::Model(error) => error.into(),
            error => Self::Shrink(error),
        }
    }
}
