//! What the records show of an exporter's timeouts. Long ones delay alerts, and merge the requests of a beacon.

use flowwarden_common::time::{MINUTE, Micros};

use super::record::{Record, RecordType};

/// No share is evaluated on fewer records.
const MIN_LATE_RECORDS: u64 = 5;

/// Statistics of the durations and export delays of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeoutStats {
    record_count: u64,
    late_count: u64,
    /// The least delay among the late records.
    min_long_delay: Option<Micros>,
    max_duration: Micros,
}

impl TimeoutStats {
    /// The longest active timeout that does not impair detection, with a margin for the exporter's timer.
    const MAX_DURATION: Micros = 6 * MINUTE;
    /// The same for the inactive timeout.
    const MAX_DELAY: Micros = 3 * MINUTE / 2;

    pub(super) fn add(&mut self, record: &Record) {
        if record.record_type != RecordType::Flow {
            return;
        }
        self.record_count += 1;
        self.max_duration = self.max_duration.max(record.end - record.start);
        let delay = record.exported - record.end;
        if delay > Self::MAX_DELAY {
            self.late_count += 1;
            self.min_long_delay = Some(self.min_long_delay.map_or(delay, |least| least.min(delay)));
        }
    }

    /// The longest record, if it shows that the active timeout is too long.
    pub fn find_long_active_timeout(&self) -> Option<Micros> {
        Some(self.max_duration).filter(|&duration| duration > Self::MAX_DURATION)
    }

    /// A lower bound of the inactive timeout, if a tenth of the records show that it is too long.
    pub fn find_long_inactive_timeout(&self) -> Option<Micros> {
        self.min_long_delay.filter(|_| self.late_count >= MIN_LATE_RECORDS.max(self.record_count / 10))
    }
}
