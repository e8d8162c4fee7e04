//! Reads the logs of transactions in step with the flows of their directory, and joins the two.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use flowwarden_common::time::Micros;

use super::files::{InputFile, InputSet, OpenedInput};
use super::summary::{LogTally, ReadSummary};
use crate::logs::{LogReader, LogRecord, ProtocolLog, Transaction, TransactionJoiner, TransactionSource};
use crate::{Error, Observation, Result, Sink, SkipReason};

/// The number of logs of one directory that are open at once. The others wait.
const MAX_OPEN_LOGS: usize = 64;
/// In a log of several types, a transaction may be written just after its flow. So many flows wait for that.
const MAX_DELAYED_FLOWS: usize = 1024;

struct FileSource {
    /// `None` after the end of the file.
    reader: Option<LogReader>,
    tally: LogTally,
}

impl TransactionSource for FileSource {
    fn read_transaction(&mut self) -> Option<Transaction> {
        loop {
            let reader = self.reader.as_mut()?;
            match reader.read_record() {
                Some(Ok(LogRecord::Transaction(transaction))) => {
                    self.tally.counts.transaction_rows += 1;
                    return Some(transaction);
                }
                Some(Ok(LogRecord::Skipped(reason))) => self.tally.counts.skipped.add(reason, 1),
                Some(Ok(LogRecord::Flow(_) | LogRecord::Export(_))) => {
                    self.tally.counts.skipped.add(SkipReason::BadRow, 1);
                    self.tally.fatal_error.get_or_insert_with(|| Error::MixedLog { input: reader.buffer().name() });
                }
                Some(Err(error @ Error::Row { .. })) => self.tally.add_bad_row(error),
                end => {
                    self.tally.is_truncated = reader.buffer().is_truncated();
                    self.tally.fatal_error = end.and_then(Result::err).or(self.tally.fatal_error.take());
                    self.reader = None;
                }
            }
        }
    }
}

/// The protocol logs of one directory.
#[derive(Default)]
struct LogGroup {
    waiting: VecDeque<InputFile>,
    open: Vec<ProtocolLog<FileSource>>,
    /// The number of the directory's files of flows that have not been started.
    unread_file_count: usize,
}

/// Adds names and facts to the rows of logs, and passes them on to `inner`.
pub struct JoiningSink<'a> {
    pub inner: &'a mut dyn Sink,
    pub joiner: TransactionJoiner,
    pub summary: ReadSummary,
    /// Whether the current log has transactions among its flows.
    pub is_delaying: bool,
    delayed: VecDeque<Observation>,
    /// The groups of the current recording, and those of the others. Directories without flows share the key `None`,
    /// and belong to every recording.
    active_groups: BTreeMap<Option<PathBuf>, LogGroup>,
    idle_groups: BTreeMap<Option<PathBuf>, LogGroup>,
}

impl<'a> JoiningSink<'a> {
    pub fn new(inner: &'a mut dyn Sink) -> Self {
        Self {
            inner,
            joiner: TransactionJoiner::default(),
            summary: ReadSummary::default(),
            is_delaying: false,
            delayed: VecDeque::new(),
            active_groups: BTreeMap::new(),
            idle_groups: BTreeMap::new(),
        }
    }

    /// Adds the protocol logs of `set`.
    pub fn add_logs(&mut self, set: &InputSet) {
        let mut file_counts = BTreeMap::<&Path, usize>::new();
        for file in &set.files {
            *file_counts.entry(file.get_directory()).or_default() += 1;
        }
        for log in &set.protocol_logs {
            let group = match file_counts.get(log.get_directory()) {
                Some(&unread_file_count) => {
                    let entry = self.idle_groups.entry(Some(log.get_directory().into()));
                    entry.or_insert_with(|| LogGroup { unread_file_count, ..LogGroup::default() })
                }
                None => self.active_groups.entry(None).or_default(),
            };
            group.waiting.push_back(log.clone());
        }
    }

    /// Activates the logs of `directory`, when one of its files of flows starts.
    pub fn start_file(&mut self, directory: &Path) {
        let key = Some(directory.to_owned());
        self.active_groups.retain(|_, group| !(group.waiting.is_empty() && group.open.is_empty()));
        self.active_groups.extend(self.idle_groups.remove_entry(&key));
        if let Some(group) = self.active_groups.get_mut(&key) {
            group.unread_file_count = group.unread_file_count.saturating_sub(1);
        }
    }

    /// Deactivates the logs of every directory, and closes those that no later file needs.
    pub fn end_recording(&mut self) {
        for (key, group) in self.active_groups.extract_if(.., |key, _| key.is_some()) {
            if group.unread_file_count > 0 {
                self.idle_groups.insert(key, group);
            } else {
                group.close(&mut self.summary);
            }
        }
    }

    /// Passes on the delayed flows.
    pub fn flush(&mut self) {
        while let Some(observation) = self.delayed.pop_front() {
            self.emit(observation);
        }
    }

    pub fn finish(mut self) -> ReadSummary {
        self.flush();
        for group in self.active_groups.into_values().chain(self.idle_groups.into_values()) {
            group.close(&mut self.summary);
        }
        ReadSummary { log_evictions: self.joiner.take_evictions(), ..self.summary }
    }

    #[inline]
    fn emit(&mut self, mut observation: Observation) {
        for group in self.active_groups.values_mut() {
            group.read_until(observation.time, &mut self.joiner, &mut self.summary);
        }
        self.joiner.join(&mut observation.flow, observation.time);
        self.inner.on_observation(observation);
    }
}

impl LogGroup {
    fn read_until(&mut self, flow_time: Micros, joiner: &mut TransactionJoiner, summary: &mut ReadSummary) {
        let is_due = |file: &mut InputFile| ProtocolLog::<FileSource>::is_due(file.start_time.unwrap_or(0), flow_time);
        loop {
            for log in &mut self.open {
                joiner.read_log(log, flow_time);
            }
            for log in self.open.extract_if(.., |log| log.source.reader.is_none() && log.is_drained()) {
                summary.add_protocol_log(log.source.tally);
            }
            let has_room = self.open.len() < MAX_OPEN_LOGS;
            let Some(file) = self.waiting.pop_front_if(|file| has_room && is_due(file)) else { return };
            match open_log(&file) {
                Ok(reader) => self
                    .open
                    .push(ProtocolLog::new(FileSource { reader: Some(reader), tally: LogTally::new(file.name) })),
                Err(error) => summary.failures.push(error.describe()),
            }
        }
    }

    fn close(self, summary: &mut ReadSummary) {
        for log in self.open {
            summary.add_protocol_log(log.source.tally);
        }
    }
}

fn open_log(file: &InputFile) -> Result<LogReader> {
    match file.open()? {
        OpenedInput::Bytes(buffer) => LogReader::new(buffer),
        OpenedInput::Archive(_) => Err(Error::Unrecognized { input: file.name.clone() }),
    }
}

impl Sink for JoiningSink<'_> {
    #[inline]
    fn on_observation(&mut self, observation: Observation) {
        if !self.is_delaying && self.delayed.is_empty() {
            return self.emit(observation);
        }
        self.delayed.push_back(observation);
        if self.delayed.len() > MAX_DELAYED_FLOWS
            && let Some(oldest) = self.delayed.pop_front()
        {
            self.emit(oldest);
        }
    }

    fn restart(&mut self) {
        self.flush();
        self.joiner.clear_history();
        self.inner.restart();
    }

    fn on_next_input(&mut self, name: &str) {
        self.flush();
        self.inner.on_next_input(name);
    }

    fn on_pause(&mut self, bytes_read: u64) -> io::Result<()> {
        self.inner.on_pause(bytes_read)
    }
}
