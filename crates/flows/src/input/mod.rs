//! Reading of captures and logs, with format detection.

mod batches;
mod buffer;
mod extract;
mod files;
mod protocol_logs;
mod read_ahead;
mod reorder;
mod sort;
mod state;
mod summary;

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use flowwarden_common::unpack::{self, Content};

pub use self::batches::InputBatch;
pub(crate) use self::buffer::InputBuffer;
use self::files::{InputSet, OpenedInput};
pub use self::reorder::ReorderBuffer;
use self::state::ReadState;
pub use self::summary::ReadSummary;
use crate::capture::{self, CaptureReader};
use crate::logs::LogReader;
use crate::standard::StandardSet;
use crate::{Error, LocalNetworks, Observation, Result, Sink};

/// The first bytes of formats that hold traffic and are not read, each with its name and what to do about it.
const UNSUPPORTED_FORMATS: [(&[u8], &str, &str); 7] = [
    (b"\x0c\xa5\x01\x00", "an nfcapd file", "convert it: TZ=UTC nfdump -r FILE -o json"),
    (b"\x0c\xa5\x02\x00", "an nfcapd file", "convert it: TZ=UTC nfdump -r FILE -o json"),
    (b"snoop\0\0\0", "a snoop capture", "convert it: editcap FILE OUT.pcapng"),
    (b"GMBU", "a Network Monitor capture", "convert it: editcap FILE OUT.pcapng"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive", "unpack it first"),
    (b"Rar!\x1a\x07", "a RAR archive", "unpack it first"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4", "unpack it first"),
];

/// How traffic is read.
#[derive(Clone, Debug)]
pub struct ReadSettings {
    /// Which observations to emit.
    pub mode: OutputMode,
    /// The protected networks.
    pub local: LocalNetworks,
    /// The maximum number of open flows in a meter. Beyond it, the flows nearest their timeout end early.
    pub max_flows: NonZeroUsize,
    /// A feature set to compute from packets. [`OutputMode::Records`] then gives only its rows, and
    /// [`OutputMode::Observations`] gives them among the observations of connections. A log is an error.
    pub standard_set: Option<StandardSet>,
    /// The threads that reading and its consumer may use. The observations do not depend on it.
    pub thread_count: usize,
}

impl Default for ReadSettings {
    fn default() -> Self {
        let max_flows = const { NonZeroUsize::new(131_072).unwrap() };
        Self {
            mode: OutputMode::Observations,
            local: LocalNetworks::default(),
            max_flows,
            standard_set: None,
            thread_count: 1,
        }
    }
}

/// Which observations a source emits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputMode {
    /// One for each flow, when it has ended; a log's rows stay in their order.
    Records,
    /// Also those of open flows, all in time order, as feature extraction requires.
    Observations,
}

/// The format of an input file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    /// Packets.
    Capture,
    /// A conn log as Zeek writes it: with `#fields`, or as JSON.
    ZeekLog,
    /// A conn log's columns under a plain header, as in a spreadsheet.
    Export,
}

impl InputFormat {
    /// Probes the start of a file, or of an archive's earliest file. `None` if it holds no flows, or cannot be read.
    pub fn detect(path: &Path) -> Option<Self> {
        let set = InputSet::find(&[path.into()]).ok()?;
        let OpenedInput::Bytes(buffer) = set.files.first()?.open().ok()? else { return None };
        Some(match InputReader::new(buffer).ok()? {
            InputReader::Capture(_) => Self::Capture,
            InputReader::Log(reader) if reader.layout().has_only_transactions() => return None,
            InputReader::Log(reader) if reader.is_native() => Self::ZeekLog,
            InputReader::Log(_) => Self::Export,
        })
    }
}

enum InputReader {
    Capture(CaptureReader),
    Log(LogReader),
}

impl InputReader {
    fn new(buffer: InputBuffer) -> Result<Self> {
        if capture::is_capture(buffer.data()) {
            return CaptureReader::new(buffer).map(Self::Capture);
        }
        match UNSUPPORTED_FORMATS.into_iter().find(|(magic, ..)| buffer.data().starts_with(magic)) {
            Some((_, format, advice)) => Err(Error::Unsupported { input: buffer.name(), format, advice }),
            None => LogReader::new(buffer).map(Self::Log),
        }
    }
}

/// Captures and logs that are read as one continuous recording.
///
/// Files are read in the order of their start times, and flows continue from one capture into the next. A file that
/// overlaps the previous one, or starts a day after it, is a separate recording: [`Sink::restart`] is called before it.
/// Zeek's protocol logs are joined to the conn logs of their directory.
pub struct Inputs(InputSet);

impl Inputs {
    /// Finds the inputs. A path is a file, an archive, a directory or `-` for standard input.
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        InputSet::find(paths).map(Self)
    }

    /// The files on disk that will be read.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.paths.iter().map(PathBuf::as_path)
    }

    /// The total size of the captures and the logs of flows, unless one is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.0.files.iter().map(|file| (!file.is_stream).then_some(file.size)).sum()
    }

    /// Reads everything into `sink`, and then fails if there are [`ReadSummary::failures`].
    pub fn read(&self, settings: &ReadSettings, sink: &mut dyn Sink) -> Result<ReadSummary> {
        let summary = self.read_available(settings, sink)?;
        summary.ensure_complete().map(|()| summary)
    }

    /// Reads what can be read into `sink`. The caller must report the [`ReadSummary::failures`].
    pub fn read_available(&self, settings: &ReadSettings, sink: &mut dyn Sink) -> Result<ReadSummary> {
        let mut state = ReadState::new(settings, sink);
        let read = state.read_set(&self.0);
        state.finish(read)
    }

    /// Reads everything into memory.
    pub fn collect_observations(&self, settings: &ReadSettings) -> Result<Vec<Observation>> {
        let mut observations = Vec::new();
        self.read(settings, &mut |observation| observations.push(observation))?;
        Ok(observations)
    }

    /// Returns the observations of one capture or log that is in memory, with the default settings.
    pub fn parse_bytes(bytes: Vec<u8>) -> Result<Vec<Observation>> {
        let mut observations = Vec::new();
        let sink = &mut |observation| observations.push(observation);
        Self::read_from("the input", std::io::Cursor::new(bytes), &ReadSettings::default(), sink)?.ensure_complete()?;
        Ok(observations)
    }

    /// Reads one capture, log or archive from `reader`, as [`Self::read_available`] does. `name` is used in messages.
    pub fn read_from(
        name: &str,
        reader: impl Read + Send + 'static,
        settings: &ReadSettings,
        sink: &mut dyn Sink,
    ) -> Result<ReadSummary> {
        let (mut state, position) = (ReadState::new(settings, sink), Arc::<AtomicU64>::default());
        let read = match unpack::open_reader(reader, position.clone()) {
            Ok(Content::Archive(members)) => state.read_set(&InputSet::from_members(name, members)?),
            content => state.read_input(InputBuffer::new(name.into(), content, position)?, None, Path::new("")),
        };
        state.finish(read)
    }
}
