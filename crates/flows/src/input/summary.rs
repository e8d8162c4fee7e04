//! What a read has counted, and what it could not read.

use crate::logs::LogCounts;
use crate::netflow::TimeoutStats;
use crate::{ClockCorrections, Error, EvictionCounts, MeterCounts, Result, SkipCounts, SkipReason};

/// The number of bad rows that get a warning of their own; the rest are only counted.
const MAX_ROW_WARNINGS: u64 = 5;

/// The counters, warnings and failures of one read.
#[derive(Clone, Debug, Default)]
pub struct ReadSummary {
    /// The meter's counts, for captures.
    pub meter: MeterCounts,
    /// The rows of logs that were used.
    pub rows: u64,
    /// The packets and rows that were not.
    pub skipped: SkipCounts,
    /// What was corrected in the rows' timestamps.
    pub row_clock: ClockCorrections,
    /// The names and transactions of logs that were evicted at capacity.
    pub log_evictions: EvictionCounts,
    /// What the exported records in a log show of their exporter's timeouts.
    pub timeouts: TimeoutStats,
    /// Warnings for the user, one sentence each.
    pub warnings: Vec<String>,
    /// A message for each file that could not be read, or most of which was not understood. Unless there is none, the
    /// absence of an attack in the result says nothing about the traffic.
    pub failures: Vec<String>,
    /// Whether any packet or row gave a flow.
    pub(super) has_traffic: bool,
    /// A message for each file that has content, but none that describes traffic.
    pub(super) flowless_files: Vec<String>,
}

/// The counts and errors of one log.
pub(super) struct LogTally {
    name: String,
    pub counts: LogCounts,
    /// The errors of the first bad rows.
    row_errors: Vec<Error>,
    /// The error that ended the reading.
    pub fatal_error: Option<Error>,
    pub is_truncated: bool,
}

impl LogTally {
    pub fn new(name: String) -> Self {
        Self { name, counts: LogCounts::default(), row_errors: Vec::new(), fatal_error: None, is_truncated: false }
    }

    pub fn add_bad_row(&mut self, error: Error) {
        self.counts.skipped.add(SkipReason::BadRow, 1);
        if self.row_errors.len() < MAX_ROW_WARNINGS as usize {
            self.row_errors.push(error);
        }
    }
}

impl ReadSummary {
    /// An error that lists the failures, if there are any.
    pub fn ensure_complete(&self) -> Result<()> {
        Error::from_failures(&self.failures).map_or(Ok(()), Err)
    }

    /// Adds the file `name`, of which `read_count` packets or rows gave flows and the others were `skipped`.
    pub(super) fn add_file(&mut self, name: &str, read_count: u64, skipped: &SkipCounts) {
        self.has_traffic |= read_count > 0;
        match skipped.find_unread_cause(read_count) {
            Some(cause) if skipped.count_hidden() > 0 => {
                self.failures.push(format!("most of {name} was not read: {cause}"))
            }
            Some(cause) => self.flowless_files.push(format!("{name} holds no flows: {cause}")),
            None => {}
        }
    }

    /// Adds a log of flows. `first_transaction` is the type of its first transaction.
    pub(super) fn add_log(&mut self, mut tally: LogTally, first_transaction: Option<SkipReason>) -> Result<()> {
        let LogCounts { flow_rows, transaction_rows, .. } = tally.counts;
        self.has_traffic |= flow_rows > 0;
        self.add_rows(&mut tally)?;
        match first_transaction.filter(|_| flow_rows == 0) {
            Some(reason) => {
                tally.counts.skipped.add(reason, transaction_rows);
                self.add_file(&tally.name, 0, &tally.counts.skipped);
            }
            None => self.add_file(&tally.name, flow_rows + transaction_rows, &tally.counts.skipped),
        }
        Ok(())
    }

    pub(super) fn add_protocol_log(&mut self, mut tally: LogTally) {
        let LogCounts { transaction_rows, .. } = tally.counts;
        match self.add_rows(&mut tally) {
            Ok(()) if tally.counts.skipped.count_hidden() <= transaction_rows => {}
            Ok(()) => self.add_file(&tally.name, transaction_rows, &tally.counts.skipped),
            Err(error) => self.failures.push(error.describe()),
        }
    }

    /// Adds the counts and warnings of a log. Fails with its fatal error, or if it has only bad rows.
    fn add_rows(&mut self, tally: &mut LogTally) -> Result<()> {
        let warned_count = self.skipped.get(&SkipReason::BadRow).min(MAX_ROW_WARNINGS);
        let row_count = tally.counts.flow_rows + tally.counts.transaction_rows;
        self.rows += row_count;
        self.skipped.add_all(&tally.counts.skipped);
        let mut row_errors = tally.row_errors.drain(..);
        let has_only_bad_rows =
            row_count == 0 && 2 * tally.counts.skipped.count_hidden() > tally.counts.skipped.total();
        if let Some(error) = tally.fatal_error.take().or_else(|| has_only_bad_rows.then(|| row_errors.next())?) {
            return Err(error);
        }
        let warned = row_errors.take((MAX_ROW_WARNINGS - warned_count) as usize);
        self.warnings.extend(warned.map(|error| format!("{error}; the row was skipped")));
        if tally.is_truncated {
            self.warnings.push(format!("{} is cut off; the rows before the cut were read", tally.name));
        }
        Ok(())
    }

    /// Fails if no traffic was read and a file says why. A file without flows is otherwise only a warning.
    pub(super) fn finish(mut self) -> Result<Self> {
        let flowless_files = std::mem::take(&mut self.flowless_files);
        if self.has_traffic {
            self.warnings.extend(flowless_files);
            return Ok(self);
        }
        self.failures.extend(flowless_files);
        self.ensure_complete().map(|()| self)
    }
}
