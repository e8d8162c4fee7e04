//! Follows a log as it grows and is rotated, without losing or repeating a row.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use flowwarden_common::files::{get_file_id, ignore_not_found};
use flowwarden_flows::logs::{LogLayout, LogRecord};

use super::log_file::{ChunkStatus, LogFile};
use super::positions::FilePosition;
use super::rotation::{find_unread_archives, list_archives_since};

/// A rotated file is still read for this long after it last grew, as its writer may be slow to reopen the log.
const ROTATED_FILE_TIMEOUT: Duration = Duration::from_secs(60);

/// The rows of one chunk.
#[derive(Default)]
pub struct Chunk {
    pub records: Vec<LogRecord>,
    pub errors: Vec<String>,
    /// The position to resume at after these rows.
    pub position: Option<FilePosition>,
}

pub struct Follower {
    pub path: PathBuf,
    /// The archive that is being read, and the later ones. They come before `current`.
    archive: Option<LogFile>,
    later_archives: VecDeque<PathBuf>,
    /// The file that was renamed while it was open, and when it last grew.
    rotated: Option<(LogFile, Instant)>,
    /// `None` until the log exists.
    current: Option<LogFile>,
    /// Whether `current` has had a row. Until then, the position in its predecessor is the one to resume at.
    has_current_rows: bool,
}

impl Chunk {
    fn read_from(&mut self, log: &mut LogFile, is_final: bool) -> io::Result<ChunkStatus> {
        let status = log.read_chunk(is_final, &mut |layout: &mut LogLayout, line| match layout.parse_line(line) {
            Ok(record) => self.records.extend(record),
            Err(message) => self.errors.push(message.to_string()),
        })?;
        // Every file of a log may have the same header, so only a position after a row identifies one.
        let has_rows = self.records.iter().any(|record| !matches!(record, LogRecord::Skipped(_)));
        self.position = has_rows.then(|| log.position.clone());
        Ok(status)
    }
}

impl Follower {
    pub fn resume(path: &Path, position: &FilePosition) -> io::Result<Self> {
        let current = ignore_not_found(LogFile::resume(path, position))?.flatten();
        let mut follower = Self {
            path: path.into(),
            archive: None,
            later_archives: VecDeque::new(),
            rotated: None,
            has_current_rows: current.is_some(),
            current,
        };
        if follower.current.is_none() && !follower.reopen_after(position)? {
            let path = path.display();
            tracing::warn!("{path} was replaced since the last run, and its archive was not found; rows may be lost");
        }
        Ok(follower)
    }

    /// Starts with the archives that were modified since `time`, if there is one, and then reads the whole log.
    pub fn start_since(path: &Path, time: Option<SystemTime>) -> io::Result<Self> {
        let later_archives = time.map(|time| list_archives_since(path, time)).unwrap_or_default().into();
        Ok(Self { later_archives, has_current_rows: false, ..Self::resume(path, &FilePosition::default())? })
    }

    /// Whether the log exists.
    pub fn is_open(&self) -> bool {
        self.current.is_some()
    }

    /// When the archive that is being read was last modified, if there is one.
    pub fn get_archive_time(&self) -> Option<SystemTime> {
        self.archive.as_ref()?.modified
    }

    /// Opens the log at its start, after the archives that have the rows from `position` on. Returns whether those
    /// were found.
    fn reopen_after(&mut self, position: &FilePosition) -> io::Result<bool> {
        (self.current, self.has_current_rows) = (ignore_not_found(LogFile::open(&self.path))?, false);
        if position.offset == 0 {
            return Ok(true);
        }
        let Some((archive, later_archives)) = find_unread_archives(&self.path, position) else { return Ok(false) };
        (self.archive, self.later_archives) = (Some(archive), later_archives.into());
        Ok(true)
    }

    /// Reads the next chunk of new lines; `None` if there are none yet.
    pub fn read_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let mut chunk = Chunk::default();
        if self.read_archive(&mut chunk) || self.read_rotated(&mut chunk)? {
            chunk.position.take_if(|_| self.has_current_rows);
            return Ok(Some(chunk));
        }
        // The name is checked before the file is read, so that nothing is written between the last read and the switch.
        let named_id = self.path.metadata().ok().map(|metadata| get_file_id(&metadata));
        if let Some(current) = &mut self.current {
            match chunk.read_from(current, false)? {
                ChunkStatus::Read => {
                    self.has_current_rows |= chunk.position.is_some();
                    return Ok(Some(chunk));
                }
                ChunkStatus::Truncated => {
                    let position = current.position.clone();
                    self.reopen_after(&position)?;
                    return Ok(Some(chunk));
                }
                ChunkStatus::AtEnd if named_id.is_none_or(|id| id == current.id) => return Ok(None),
                ChunkStatus::AtEnd => {}
            }
        }
        let Some(successor) = ignore_not_found(LogFile::open(&self.path))? else { return Ok(None) };
        if let Some((mut log, _)) = self.rotated.take() {
            chunk.read_from(&mut log, true)?;
        }
        // The log may have been rotated more than once while this file was being read.
        if let Some(log) = self.current.as_ref().filter(|_| self.has_current_rows) {
            self.later_archives
                .extend(find_unread_archives(&self.path, &log.position).into_iter().flat_map(|(_, later)| later));
        }
        self.rotated = self.current.replace(successor).map(|log| (log, Instant::now()));
        self.has_current_rows = false;
        Ok(Some(Chunk { position: None, ..chunk }))
    }

    /// Returns whether an archive had new lines. One that cannot be read is skipped.
    fn read_archive(&mut self, chunk: &mut Chunk) -> bool {
        loop {
            let read = match (&mut self.archive, self.later_archives.is_empty()) {
                (Some(archive), _) => chunk.read_from(archive, true),
                (None, true) => return false,
                (None, false) => {
                    let opened = self.later_archives.pop_front().map(|path| LogFile::open(&path)).transpose();
                    opened.map(|archive| self.archive = archive).map(|()| ChunkStatus::Read)
                }
            };
            match read {
                Ok(ChunkStatus::Read) => return true,
                Ok(_) => {}
                Err(error) => tracing::warn!("cannot read an archive of {}: {error}", self.path.display()),
            }
            self.archive = None;
        }
    }

    /// Returns whether the rotated file had new lines.
    fn read_rotated(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        let Some((log, last_growth)) = &mut self.rotated else { return Ok(false) };
        let is_final = last_growth.elapsed() > ROTATED_FILE_TIMEOUT;
        let has_lines = chunk.read_from(log, is_final)? == ChunkStatus::Read;
        if has_lines {
            *last_growth = Instant::now();
        } else if is_final {
            self.rotated = None;
        }
        Ok(has_lines)
    }
}
