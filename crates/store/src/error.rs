//! Errors of a store.

use std::io;

/// The result of using a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A store that cannot be used, or a request that it refuses.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("there is no store in {0}")]
    Missing(String),
    #[error("cannot open the store in {directory}: {message}")]
    Open { directory: String, message: String, is_damage: bool },
    #[error("the store's disk is full")]
    Full,
    #[error("cannot use the store: {0}")]
    Database(rusqlite::Error),
    #[error("cannot use the store: {0}")]
    File(io::Error),
    #[error("cannot use the store: {0}")]
    Record(#[from] serde_json::Error),
    #[error(transparent)]
    Model(#[from] flowwarden_models::Error),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Whether the database file is corrupt.
    pub(crate) fn is_damage(&self) -> bool {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match self {
            Self::Open { is_damage, .. } => *is_damage,
            Self::Database(error) => matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)),
            _ => false,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::Full,
            _ => Self::Database(error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::StorageFull { Self::Full } else { Self::File(error) }
    }
}
