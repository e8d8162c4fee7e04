//! Expands paths into input files, and sorts them by the time of their traffic.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use flowwarden_common::time::Micros;
use flowwarden_common::unpack::{self, Content, Member};

use super::{InputBuffer, InputReader};
use crate::logs::{LogReader, LogRecord};
use crate::{Error, Result, SkipReason};

/// The number of a log's first rows from which its start time is taken.
const PROBED_ROWS: usize = 33;

#[derive(Clone)]
enum Location {
    Path(PathBuf),
    Member(Member),
}

/// A capture or a log, on disk or in an archive.
#[derive(Clone)]
pub struct InputFile {
    pub name: String,
    location: Location,
    pub size: u64,
    /// The time of its first record.
    pub start_time: Option<Micros>,
    /// A pipe cannot be opened twice, so it is not probed.
    pub is_stream: bool,
}

/// What a file turned out to be.
pub enum OpenedInput {
    Bytes(InputBuffer),
    Archive(Vec<Member>),
}

/// How a file came to be an input.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Named,
    /// It is in a directory or an archive, among files of other kinds.
    Listed,
}

#[derive(PartialEq)]
enum FileRole {
    Flows,
    /// A log of transactions, which belong to the flows of another file.
    Transactions,
    Unused,
}

/// The files behind a list of paths.
#[derive(Default)]
pub struct InputSet {
    /// The captures and the logs of flows, in the order of their start times.
    pub files: Vec<InputFile>,
    /// The logs of transactions, in the same order.
    pub protocol_logs: Vec<InputFile>,
    /// The files on disk that hold the above.
    pub paths: Vec<PathBuf>,
    /// Why other files cannot be read.
    pub failures: Vec<String>,
    /// The number of files that hold no traffic.
    pub skipped_count: usize,
    /// Whether the input is one named file, whose error is that of the whole read.
    pub is_single_file: bool,
}

impl InputFile {
    fn from_path(path: &Path) -> Result<Self> {
        let (name, location) = (InputBuffer::get_display_name(path), Location::Path(path.into()));
        if path == Path::new("-") {
            return Ok(Self { name, location, size: 0, start_time: None, is_stream: true });
        }
        let metadata = path.metadata().map_err(|source| Error::Read { input: name.clone(), source })?;
        Ok(Self { name, location, size: metadata.len(), start_time: None, is_stream: !metadata.is_file() })
    }

    pub fn open(&self) -> Result<OpenedInput> {
        let position = Arc::<AtomicU64>::default();
        let content = match &self.location {
            Location::Path(path) => unpack::open(path, position.clone()),
            Location::Member(member) => member.open(position.clone()),
        };
        match (content, &self.location) {
            (Ok(Content::Archive(members)), Location::Path(_)) => Ok(OpenedInput::Archive(members)),
            (content, _) => InputBuffer::new(self.name.clone(), content, position).map(OpenedInput::Bytes),
        }
    }

    /// The directory that it is in, on disk or in its archive.
    pub fn get_directory(&self) -> &Path {
        Path::new(&self.name).parent().unwrap_or(Path::new(""))
    }

    fn get_lowercase_name(&self) -> String {
        Path::new(&self.name).file_name().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    /// Whether its name says that it holds traffic, so that it is damaged if it does not.
    fn has_traffic_name(&self) -> bool {
        let name = self.get_lowercase_name();
        let mut parts = name.split('.').rev().skip_while(|part| unpack::COMPRESSED_EXTENSIONS.contains(part));
        let extension = parts.next().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit());
        matches!(extension, "pcap" | "pcapng" | "cap" | "etl")
            || (name.starts_with("conn.") && matches!(extension, "log" | "json" | "labeled" | ""))
            || (name.starts_with("eve.") && matches!(extension, "json" | ""))
    }

    /// Finds the role and the start time of the file, whose content is `buffer`.
    fn probe(&mut self, buffer: InputBuffer) -> Result<FileRole> {
        match InputReader::new(buffer)? {
            InputReader::Capture(mut capture) => {
                while capture.drain(|record| _ = self.start_time.get_or_insert(record.time)).is_none()
                    && self.start_time.is_none()
                    && capture.refill()?.is_none()
                {}
                Ok(FileRole::Flows)
            }
            InputReader::Log(reader) => Ok(self.probe_log(reader)),
        }
    }

    fn probe_log(&mut self, mut reader: LogReader) -> FileRole {
        let (name, is_mixed) = (self.get_lowercase_name(), reader.layout().is_mixed());
        let (mut role, mut times, mut error_count) = (None, Vec::new(), 0);
        while times.len() + error_count < PROBED_ROWS
            && let Some(record) = reader.read_record()
        {
            // A log whose rows state their types may have flows further on, unless it is named after its first row.
            let role = role.get_or_insert_with(|| match &record {
                Ok(LogRecord::Transaction(row))
                    if !is_mixed || name.replace("tls", "ssl").contains(row.get_log_name()) =>
                {
                    FileRole::Transactions
                }
                Ok(LogRecord::Skipped(SkipReason::ZeekRow(path))) if name.contains(path.as_str()) => FileRole::Unused,
                _ => FileRole::Flows,
            });
            match (record, role) {
                (_, FileRole::Unused) => break,
                (Ok(LogRecord::Flow(flow)), _) => times.push(flow.end_time()),
                (Ok(LogRecord::Export(record)), _) => times.push(record.end),
                (Ok(LogRecord::Transaction(row)), FileRole::Transactions) => times.push(row.time),
                (Ok(_), _) => {}
                (Err(_), _) => error_count += 1,
            }
        }
        // The first rows of a log may be outliers in both start and end time, so the median end time is used.
        times.sort_unstable();
        self.start_time = times.get(if role == Some(FileRole::Transactions) { 0 } else { times.len() / 2 }).copied();
        role.unwrap_or(FileRole::Flows)
    }
}

impl InputSet {
    /// Probes every file. One that does not exist is an error, and so is having nothing to read.
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut set = Self::default();
        for path in paths {
            if path.is_dir() {
                set.add_directory(path)?;
                continue;
            }
            let file = InputFile::from_path(path)?;
            if !file.is_stream {
                match file.open() {
                    Ok(OpenedInput::Bytes(_)) if paths.len() == 1 => {}
                    Err(error) if paths.len() == 1 => return Err(error),
                    opened => {
                        set.add_opened(path, file, opened, Origin::Named);
                        continue;
                    }
                }
            }
            set.is_single_file = paths.len() == 1;
            set.files.push(file);
            set.paths.push(path.clone());
        }
        set.sort_files(&paths.first().map_or("the input".into(), |path| path.display().to_string()))
    }

    /// The members of the archive `name`, which came from a stream.
    pub fn from_members(name: &str, members: Vec<Member>) -> Result<Self> {
        let mut set = Self::default();
        set.add_members(name, members);
        set.sort_files(name)
    }

    fn count_files(&self) -> usize {
        self.files.len() + self.protocol_logs.len()
    }

    fn add_directory(&mut self, directory: &Path) -> Result<()> {
        let previous_counts = (self.count_files(), self.failures.len());
        for entry in walkdir::WalkDir::new(directory).sort_by_file_name() {
            match entry {
                Ok(entry) if !entry.path().is_file() => {}
                Ok(entry) => match InputFile::from_path(entry.path()) {
                    Ok(file) => {
                        let opened = file.open();
                        self.add_opened(entry.path(), file, opened, Origin::Listed);
                    }
                    Err(error) => self.failures.push(error.describe()),
                },
                Err(error) => {
                    let input = error.path().unwrap_or(directory).display().to_string();
                    self.failures.push(Error::Read { input, source: error.into() }.describe());
                }
            }
        }
        if (self.count_files(), self.failures.len()) == previous_counts {
            return Err(Error::EmptyDirectory { input: directory.display().to_string() });
        }
        Ok(())
    }

    /// Adds the file at `path`, or its members.
    fn add_opened(&mut self, path: &Path, file: InputFile, opened: Result<OpenedInput>, origin: Origin) {
        let previous_counts = (self.count_files(), self.failures.len());
        let (name, is_archive) = (file.name.clone(), matches!(opened, Ok(OpenedInput::Archive(_))));
        self.add_file(file, opened, origin);
        if self.count_files() > previous_counts.0 {
            self.paths.push(path.into());
        } else if origin == Origin::Named && self.failures.len() == previous_counts.1 && is_archive {
            self.failures.push(Error::EmptyDirectory { input: name }.describe());
        }
    }

    fn add_members(&mut self, archive_name: &str, members: Vec<Member>) {
        for member in members {
            let (name, size) = (format!("{archive_name}/{}", member.name), member.stored_size);
            let file = InputFile { name, location: Location::Member(member), size, start_time: None, is_stream: false };
            let opened = file.open();
            self.add_file(file, opened, Origin::Listed);
        }
    }

    fn add_file(&mut self, mut file: InputFile, opened: Result<OpenedInput>, origin: Origin) {
        let mut is_zeek_log = false;
        let role = match opened {
            Ok(OpenedInput::Archive(members)) => return self.add_members(&file.name, members),
            Ok(OpenedInput::Bytes(buffer)) => {
                is_zeek_log = ["#separator", "{\"ts\""].iter().any(|start| buffer.data().starts_with(start.as_bytes()));
                file.probe(buffer)
            }
            Err(error) => Err(error),
        };
        // A shell pattern names Zeek's other logs too.
        let may_be_unrelated = (origin == Origin::Listed || is_zeek_log) && !file.has_traffic_name();
        match role {
            Ok(FileRole::Flows) => self.files.push(file),
            Ok(FileRole::Transactions) => self.protocol_logs.push(file),
            Ok(FileRole::Unused) => self.skipped_count += 1,
            Err(Error::Empty { .. }) if origin == Origin::Listed => self.skipped_count += 1,
            Err(Error::Unrecognized { .. } | Error::MissingColumn { .. }) if may_be_unrelated => {
                self.skipped_count += 1
            }
            Err(error) => self.failures.push(error.describe()),
        }
    }

    fn sort_files(mut self, input: &str) -> Result<Self> {
        // Without flows to join, reading the transactions gives the error that says what is missing.
        if self.files.is_empty() {
            self.files = std::mem::take(&mut self.protocol_logs);
        }
        if self.files.is_empty() {
            return Err(Error::from_failures(&self.failures).unwrap_or(Error::EmptyDirectory { input: input.into() }));
        }
        for files in [&mut self.files, &mut self.protocol_logs] {
            files.sort_by_key(|file| (file.is_stream, file.start_time));
        }
        Ok(self)
    }
}
