//! The read positions of followed logs, which persist between runs.

use std::io;
use std::path::{Path, PathBuf};

use flowwarden_common::files::{AtomicFile, FileMode};
use serde::{Deserialize, Serialize};

const TAIL_BYTES: usize = 256;

/// The read position in a log. The bytes before `offset` identify the file: they show whether it was truncated and has
/// grown past `offset` again, and which file it is after a rotation.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    pub offset: u64,
    pub tail: Vec<u8>,
}

impl FilePosition {
    /// Moves past `bytes`.
    pub fn advance(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    /// The offset at which `tail` starts.
    pub fn tail_offset(&self) -> u64 {
        self.offset.saturating_sub(self.tail.len() as u64)
    }
}

#[derive(Clone)]
struct SavedPosition {
    /// Where it is saved; `None` without a state directory.
    path: Option<PathBuf>,
    position: FilePosition,
    is_saved: bool,
}

impl PartialEq for SavedPosition {
    fn eq(&self, other: &Self) -> bool {
        self.position == other.position
    }
}

/// The position in each followed log.
#[derive(Clone, Default, PartialEq)]
pub struct LogPositions(Vec<SavedPosition>);

impl LogPositions {
    /// Adds the log at `log_path`. Returns its index, and its saved position or else its start.
    pub(super) fn load(
        &mut self,
        log_path: &Path,
        state_directory: Option<&Path>,
    ) -> io::Result<(usize, FilePosition)> {
        let name = std::path::absolute(log_path)?.to_string_lossy().replace(|c: char| !c.is_alphanumeric(), "-");
        let path = state_directory.map(|directory| directory.join(format!("place{name}.json")));
        let position = match path.as_ref().filter(|path| path.exists()) {
            Some(path) => read_position(path).unwrap_or_else(|error| {
                tracing::warn!(
                    "cannot read {}: {error}; {} is read from its start",
                    path.display(),
                    log_path.display()
                );
                FilePosition::default()
            }),
            None => FilePosition::default(),
        };
        self.0.push(SavedPosition { path, position: position.clone(), is_saved: true });
        Ok((self.0.len() - 1, position))
    }

    pub(super) fn set(&mut self, index: usize, position: FilePosition) {
        (self.0[index].position, self.0[index].is_saved) = (position, false);
    }

    /// Writes the positions that have changed.
    pub fn save(&mut self) -> io::Result<()> {
        for saved in self.0.iter_mut().filter(|saved| !saved.is_saved) {
            if let Some(path) = &saved.path {
                let bytes = serde_json::to_vec(&saved.position)?;
                AtomicFile::new(path, FileMode::Private)?.with_contents(&bytes)?.sync()?.commit()?;
            }
            saved.is_saved = true;
        }
        Ok(())
    }
}

fn read_position(path: &Path) -> io::Result<FilePosition> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}
