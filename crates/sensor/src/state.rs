//! The state directory, which persists between runs.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use flowwarden_common::files::create_private_directory;

use crate::{Config, Error, Result};

const LOCK_FILE: &str = "sensor.lock";

/// A state directory, with the lock that excludes a second sensor. Baselines reveal a household's activity, so the
/// directory is private to its owner.
pub struct StateDirectory {
    pub path: PathBuf,
    _lock: Option<File>,
}

impl StateDirectory {
    /// Creates the directory if necessary, and locks it. One that cannot be written is no error here: each write
    /// reports that, and detection continues.
    pub fn open(path: PathBuf) -> Result<Self> {
        let lock_path = path.join(LOCK_FILE);
        let created = create_private_directory(&path).and_then(|()| File::create(&lock_path));
        let lock = created.or_else(|_| File::open(&lock_path)).ok();
        if lock.as_ref().is_some_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock))) {
            return Err(Error::Setting(format!(
                "another sensor is using {}\n  give this one its own `state_dir`",
                path.display()
            )));
        }
        Ok(Self { path, _lock: lock })
    }
}

/// The directory that the settings, the `store` or systemd name, or else a per-user one named after `instance`.
pub fn resolve_path(config: &Config, store: Option<&Path>, instance: &str) -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let configured = config.state_dir.clone().or(store.map(PathBuf::from)).or_else(|| variable("STATE_DIRECTORY"));
    let path = configured.or_else(|| {
        let name: String =
            instance.chars().map(|c| if c.is_alphanumeric() || c == '+' { c } else { '-' }).take(200).collect();
        let home = variable("XDG_STATE_HOME").or(variable("HOME").map(|home| home.join(".local/state")))?;
        Some(home.join("flowwarden").join(name))
    });
    path.ok_or(Error::Setting("there is no directory to keep state in\n  set `state_dir`".into()))
}

/// The directory that the configuration names, if any. It is created if necessary.
pub fn create_configured_directory(config: &Config) -> Result<Option<&Path>> {
    let Some(directory) = &config.state_dir else { return Ok(None) };
    create_private_directory(directory).map_err(Error::from_io(format!("use {}", directory.display())))?;
    Ok(Some(directory))
}
