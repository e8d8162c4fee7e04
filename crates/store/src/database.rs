//! Opening the database, and writing to it in transactions.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flowwarden_common::files::{
    DamagedFile, FileId, create_private_directory, get_file_id, ignore_not_found, set_aside,
};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

use crate::{Error, ModelRegistry, Result};

/// The name of the SQLite file in a store's directory.
pub const DATABASE_FILE: &str = "flowwarden.db";
const SIDE_FILE_SUFFIXES: [&str; 2] = ["-wal", "-shm"];
/// `flow` in ASCII.
const APPLICATION_ID: i32 = 0x666c_6f77;
const SCHEMA_VERSION: i32 = 2;

/// A connection to a store.
pub struct Store {
    pub(crate) db: Connection,
    directory: PathBuf,
    file_id: FileId,
}

impl Store {
    /// Opens the store in `directory`, creating it if necessary. The database, and a new directory, are private
    /// to their owner.
    pub fn create(directory: &Path) -> Result<Self> {
        let opened = create_private_directory(directory).map_err(Error::from).and_then(|()| Self::connect(directory));
        opened.map_err(|error| {
            let message = error.to_string().trim_start_matches("cannot use the store: ").into();
            Error::Open { directory: directory.display().to_string(), message, is_damage: error.is_damage() }
        })
    }

    /// Whether `directory` holds a store.
    pub fn exists(directory: &Path) -> bool {
        directory.join(DATABASE_FILE).is_file()
    }

    /// Opens a store that exists.
    pub fn open(directory: &Path) -> Result<Self> {
        match directory.join(DATABASE_FILE).try_exists() {
            Ok(false) => Err(Error::Missing(directory.display().to_string())),
            _ => Self::create(directory),
        }
    }

    fn connect(directory: &Path) -> Result<Self> {
        let path = directory.join(DATABASE_FILE);
        let db = Connection::open(&path)?;
        #[cfg(unix)]
        restrict_permissions(&path);
        let store = Self { db, directory: directory.into(), file_id: get_file_id(&path.metadata()?) };
        store.db.busy_timeout(Duration::from_secs(5))?;
        store.db.set_prepared_statement_cache_capacity(64);
        let is_empty = || {
            Ok::<_, Error>(
                store.query_optional("SELECT count(*) FROM sqlite_schema", [], read_first_column)? == Some(0),
            )
        };
        if is_empty()? {
            store.db.pragma_update(None, "journal_mode", "wal")?;
            store.in_transaction(|| {
                // Another process may have created the schema in the meantime.
                if is_empty()? {
                    store.db.execute_batch(include_str!("schema.sql"))?;
                    store.db.pragma_update(None, "application_id", APPLICATION_ID)?;
                    store.db.pragma_update(None, "user_version", 1)?;
                }
                Ok(())
            })?;
        }
        let pragma = |name| store.db.pragma_query_value(None, name, read_first_column::<i32>);
        match (pragma("application_id")?, pragma("user_version")?) {
            (APPLICATION_ID, SCHEMA_VERSION) => {}
            (APPLICATION_ID, 1) => store.in_transaction(|| {
                // Another process may have migrated it in the meantime.
                if pragma("user_version")? == 1 {
                    store.db.execute_batch(include_str!("migration-2.sql"))?;
                    store.db.pragma_update(None, "user_version", SCHEMA_VERSION)?;
                }
                Ok(())
            })?,
            (APPLICATION_ID, version) => {
                return Err(Error::Refused(format!(
                    "its schema has version {version}, and this release reads {SCHEMA_VERSION}\n  upgrade flowwarden"
                )));
            }
            _ => return Err(Error::Refused(format!("{DATABASE_FILE} belongs to another program"))),
        }
        store.db.pragma_update(None, "journal_size_limit", 16 << 20)?;
        store.set_durable(true)?;
        Ok(store)
    }

    /// Renames the database in `directory`, with its write-ahead log, so that a new one can be created.
    pub(crate) fn set_aside(directory: &Path, cause: &Error) -> Result<DamagedFile> {
        let path = directory.join(DATABASE_FILE);
        let damaged = set_aside(&path, cause)?;
        for suffix in SIDE_FILE_SUFFIXES {
            ignore_not_found(std::fs::rename(append_suffix(&path, suffix), append_suffix(&damaged.moved_to, suffix)))?;
        }
        Ok(damaged)
    }

    /// Whether the database has been set aside or replaced since this connection was opened.
    pub fn is_stale(&self) -> bool {
        !self.directory.join(DATABASE_FILE).metadata().is_ok_and(|metadata| get_file_id(&metadata) == self.file_id)
    }

    /// The retrained models of this store.
    pub fn models(&self) -> ModelRegistry {
        ModelRegistry::new(&self.directory)
    }

    /// A counter that increases whenever an incident, a rule or an action changes.
    pub fn get_revision(&self) -> Result<i64> {
        self.get_counter("revision")
    }

    /// Sets whether a commit calls fsync. A commit without it still survives a crash of the process.
    pub(crate) fn set_durable(&self, is_durable: bool) -> Result<()> {
        Ok(self.db.pragma_update(None, "synchronous", if is_durable { "full" } else { "normal" })?)
    }

    /// Runs `operation` in one transaction.
    pub(crate) fn in_transaction<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let result = operation()?;
        transaction.commit()?;
        Ok(result)
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub(crate) fn query_optional<T>(&self, sql: &str, params: impl Params, read: RowReader<T>) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    pub(crate) fn query_all<T>(&self, sql: &str, params: impl Params, read: RowReader<T>) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    /// The value of a named counter or cursor; 0 until it is set.
    pub fn get_counter(&self, name: &str) -> Result<i64> {
        Ok(self.query_optional("SELECT value FROM marks WHERE name = ?", [name], read_first_column)?.unwrap_or(0))
    }

    pub(crate) fn set_counter(&self, name: &str, value: i64) -> Result<()> {
        self.execute("REPLACE INTO marks VALUES (?, ?)", rusqlite::params![name, value]).map(drop)
    }

    pub(crate) fn increment_counter(&self, name: &str) -> Result<()> {
        self.execute("INSERT INTO marks VALUES (?, 1) ON CONFLICT DO UPDATE SET value = value + 1", [name]).map(drop)
    }
}

fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Makes the database private if every user can read it, as SQLite creates it. Any other mode was chosen by the owner.
/// SQLite gives new side files the database's mode.
#[cfg(unix)]
fn restrict_permissions(path: &Path) {
    use std::os::unix::fs::PermissionsExt;
    for suffix in [""].into_iter().chain(SIDE_FILE_SUFFIXES) {
        let path = append_suffix(path, suffix);
        if path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0) {
            // Only the owner can change the mode, and does so at its next start.
            _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600));
        }
    }
}

type RowReader<T> = fn(&Row) -> rusqlite::Result<T>;

/// A row's first column.
pub(crate) fn read_first_column<T: rusqlite::types::FromSql>(row: &Row) -> rusqlite::Result<T> {
    row.get(0)
}

/// Parses a JSON column; SQL NULL is read as JSON null.
pub(crate) fn read_json_column<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str_or_null()?.unwrap_or("null"))
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}
