//! The counters of the inputs.

use std::collections::BTreeMap;

use flowwarden_detect::DetectorCounts;
use flowwarden_flows::{CappedTable, ClockCorrections, EvictionCounts, MeterCounts, ReadSummary, SkipCounts, netflow};

/// The counters of the inputs.
#[derive(Clone, Debug, Default)]
pub struct InputCounts {
    /// The counters of the packet meter.
    pub meter: MeterCounts,
    /// Packets that the kernel dropped because they were not read in time.
    pub kernel_drops: u64,
    /// The interfaces that are down or gone.
    pub down_interfaces: Vec<String>,
    /// The followed logs that do not exist.
    pub missing_logs: Vec<String>,
    /// The counters of the NetFlow collector.
    pub netflow: netflow::CollectorCounts,
    /// Datagrams from hosts that are not listed as exporters.
    pub refused_datagrams: u64,
    /// Rows of logs.
    pub rows: u64,
    /// What each live input has read and skipped, by its index. Files count as one input.
    pub(crate) sources: BTreeMap<u8, SourceCounts>,
    /// What the exported records show of their exporters' timeouts.
    pub timeouts: netflow::TimeoutStats,
    /// The names and transactions of logs that were evicted at capacity.
    pub log_evictions: EvictionCounts,
    /// A message for each file that was not read in full.
    pub failures: Vec<String>,
    /// What was corrected in the timestamps of rows and exported records.
    pub row_clock: ClockCorrections,
}

/// The packets or records of one input.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceCounts {
    /// Those that gave flows; `None` for files, which are judged one by one.
    pub read_count: Option<u64>,
    pub skipped: SkipCounts,
}

/// What was evicted from full tables, and what was corrected in timestamps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// The evictions from each table.
    pub evictions: EvictionCounts,
    /// The corrections of timestamps.
    pub clock: ClockCorrections,
}

impl InputCounts {
    /// The inputs' own evictions and corrections.
    pub fn get_losses(&self) -> Losses {
        let mut losses = Losses { evictions: self.meter.evictions, clock: self.meter.clock };
        losses.evictions[CappedTable::Exporters] = self.netflow.evicted;
        losses.evictions += self.log_evictions;
        losses.clock += self.row_clock;
        losses
    }

    /// The packets and records of all inputs that gave no flow.
    pub fn get_skip_counts(&self) -> SkipCounts {
        let mut skipped = SkipCounts::default();
        for source in self.sources.values() {
            skipped.add_all(&source.skipped);
        }
        skipped
    }

    /// The cause for each live input of which most was not read.
    pub fn list_unread_causes(&self) -> impl Iterator<Item = String> {
        self.sources.values().filter_map(|source| source.skipped.find_unread_cause(source.read_count?))
    }

    /// An error that lists the files that were not read in full, if there are any.
    pub fn ensure_complete(&self) -> flowwarden_flows::Result<()> {
        flowwarden_flows::Error::from_failures(&self.failures).map_or(Ok(()), Err)
    }

    /// A sentence for each input that cannot be read. The inputs log these themselves.
    pub(crate) fn list_faults(&self) -> impl Iterator<Item = String> {
        let interfaces = self.down_interfaces.iter().map(|name| format!("{name} is down"));
        interfaces.chain(self.missing_logs.iter().map(|path| format!("{path} does not exist")))
    }
}

impl From<&ReadSummary> for InputCounts {
    fn from(summary: &ReadSummary) -> Self {
        let ReadSummary { meter, rows, row_clock, timeouts, log_evictions, .. } = *summary;
        let sources = [(0, SourceCounts { read_count: None, skipped: summary.skipped.clone() })].into();
        let failures = summary.failures.clone();
        Self { meter, rows, row_clock, sources, timeouts, log_evictions, failures, ..Self::default() }
    }
}

impl Losses {
    /// Adds those of a detector.
    pub fn with_detector(mut self, counts: &DetectorCounts) -> Self {
        self.evictions += counts.evictions;
        self.clock.steps += counts.clock_steps;
        self
    }

    /// A sentence for each table and each type of correction.
    pub fn describe(&self) -> Vec<String> {
        [self.evictions.describe(), self.clock.describe()].concat()
    }
}
