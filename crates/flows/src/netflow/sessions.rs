//! Firewall sessions, as Cisco's ASA reports them: updates count what is new, and the teardown repeats the total.

use flowwarden_common::time::Micros;

use super::record::{Record, RecordKey};
use crate::GenerationalCache;

const MAX_SESSIONS: usize = 65_536;

/// The counters of a record, in the order of [`Record::get_counters_mut`].
type Counters = [u64; 6];

/// The part of a session that has been emitted as flows.
#[derive(Clone, Copy)]
struct EmittedPart {
    session_start: Micros,
    end: Micros,
    counters: Counters,
}

/// Tracks what has been emitted of each open session, so that its teardown adds only the rest.
pub struct SessionTable(GenerationalCache<RecordKey, EmittedPart>);

impl Default for SessionTable {
    fn default() -> Self {
        Self(GenerationalCache::new(MAX_SESSIONS))
    }
}

fn read_counters(record: &mut Record) -> Counters {
    let mut counters = record.get_counters_mut().map(|count| count.unwrap_or(0));
    std::array::from_fn(|_| counters.next().unwrap_or(0))
}

/// Adds the counters of `update` to `total`.
pub fn add_update(total: &mut Record, mut update: Record) {
    for (sum, count) in total.get_counters_mut().zip(read_counters(&mut update)) {
        *sum = sum.map(|sum| sum.saturating_add(count));
    }
    total.end = total.end.max(update.end);
}

impl SessionTable {
    fn take_emitted_part(&mut self, record: &Record) -> EmittedPart {
        let stored = self.0.remove(&record.get_key()).filter(|part| part.session_start == record.start);
        stored.unwrap_or(EmittedPart { session_start: record.start, end: record.start, counters: Counters::default() })
    }

    /// Records that the summed `updates` are emitted, and makes them start where the previous part ended.
    pub fn emit_part(&mut self, updates: &mut Record) {
        let mut part = self.take_emitted_part(updates);
        updates.start = std::mem::replace(&mut part.end, updates.end).min(updates.end);
        for (sum, count) in part.counters.iter_mut().zip(read_counters(updates)) {
            *sum = sum.saturating_add(count);
        }
        self.0.get_or_insert_with(updates.get_key(), || part);
    }

    /// Reduces `teardown` to what has not been emitted, which includes the pending `updates`. Returns `None` if that
    /// is nothing.
    pub fn emit_rest(&mut self, mut teardown: Record, updates: Option<Record>) -> Option<Record> {
        let part = self.take_emitted_part(&teardown);
        let pending = updates.map_or(Counters::default(), |mut updates| read_counters(&mut updates));
        let stated = read_counters(&mut teardown);
        // Counters below the sum of the updates cannot be totals.
        let is_total =
            (0..stated.len()).all(|index| stated[index] >= part.counters[index].saturating_add(pending[index]));
        for (index, count) in teardown.get_counters_mut().enumerate() {
            let rest = || {
                if is_total {
                    stated[index] - part.counters[index]
                } else {
                    stated[index].saturating_add(pending[index])
                }
            };
            *count = count.map(|_| rest());
        }
        teardown.start = part.end.min(teardown.end);
        (part.counters == Counters::default() || read_counters(&mut teardown) != Counters::default())
            .then_some(teardown)
    }
}
