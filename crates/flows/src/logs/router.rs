//! Counts the records of a log, and turns its exported records into flows.

use compact_str::CompactString;
use flowwarden_common::time::Micros;

use super::{LogRecord, Transaction};
use crate::netflow::{FlowJoiner, TimeoutStats};
use crate::{Flow, SkipCounts, SkipReason};

/// The counts of a log's rows.
#[derive(Clone, Debug, Default)]
pub struct LogCounts {
    /// The rows that describe a flow, or one direction of it.
    pub flow_rows: u64,
    /// The rows that describe a transaction.
    pub transaction_rows: u64,
    /// The other rows.
    pub skipped: SkipCounts,
}

/// Sorts the records of one log into flows and transactions.
pub struct RecordRouter {
    joiner: FlowJoiner,
    /// The latest start of an exported record.
    now: Micros,
    /// Suricata can log each flow as a `flow` event and as `netflow` events. Once the first is seen, it alone counts.
    has_flow_events: bool,
    last_export_uid: CompactString,
    counts: LogCounts,
}

impl Default for RecordRouter {
    fn default() -> Self {
        Self {
            joiner: FlowJoiner::for_file(),
            now: 0,
            has_flow_events: false,
            last_export_uid: CompactString::default(),
            counts: LogCounts::default(),
        }
    }
}

impl RecordRouter {
    /// Passes any flow that `record` completes to `on_flow`, and returns it if it is a transaction.
    #[inline]
    pub fn route(&mut self, record: LogRecord, on_flow: &mut impl FnMut(Flow)) -> Option<Transaction> {
        match record {
            LogRecord::Flow(flow) => {
                self.counts.flow_rows += 1;
                self.has_flow_events = true;
                if self.last_export_uid.is_empty() || flow.uid != self.last_export_uid {
                    on_flow(flow);
                }
            }
            LogRecord::Export(record)
                if self.has_flow_events && !record.uid.is_empty() && record.uid != self.last_export_uid =>
            {
                self.counts.skipped.add(SkipReason::ExportedCopy, 1);
            }
            LogRecord::Export(record) => {
                self.counts.flow_rows += 1;
                (self.now, self.last_export_uid) = (self.now.max(record.start), record.uid.clone());
                self.joiner.push(self.now, record, on_flow);
            }
            LogRecord::Transaction(transaction) => {
                self.counts.transaction_rows += 1;
                return Some(transaction);
            }
            LogRecord::Skipped(reason) => self.counts.skipped.add(reason, 1),
        }
        None
    }

    /// Passes on the records that still wait for their reverse direction.
    pub fn flush(&mut self, on_flow: &mut dyn FnMut(Flow)) {
        self.joiner.flush(on_flow);
    }

    /// The counts since the previous call.
    pub fn take_counts(&mut self) -> LogCounts {
        let (mut counts, skipped) = (std::mem::take(&mut self.counts), std::mem::take(&mut self.joiner.skipped));
        counts.flow_rows -= skipped.total();
        counts.skipped.add_all(&skipped);
        counts
    }

    /// What the exported records show of their exporter's timeouts.
    pub fn get_timeout_stats(&self) -> TimeoutStats {
        self.joiner.timeouts
    }
}
