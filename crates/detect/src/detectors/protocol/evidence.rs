//! Adds up the counts in the facts of many flows, for each key that a check chooses.
//!
//! A capture gives several observations of a long flow and a log gives one. Only the increase since a flow's previous
//! observation is added, as if it were spread evenly over the time between the two, so both give about the same totals.

use std::hash::{BuildHasher, Hash};

use flowwarden_common::time::{Micros, to_seconds};
use flowwarden_flows::{GenerationalCache, Stage};

use super::Inspection;
use crate::display;

const MAX_KEYS: usize = 28_672;
const MAX_OPEN_FLOWS: usize = 57_344;
const MAX_COUNTS: usize = 4;
/// The totals of a key start again after this many windows without an increase.
const IDLE_WINDOWS: Micros = 3;

pub struct EvidenceTable {
    entries: GenerationalCache<u64, Entry>,
    /// The counts at the previous observation of each open flow, for each key.
    open_flows: GenerationalCache<u64, [u32; MAX_COUNTS]>,
    hasher: foldhash::quality::RandomState,
}

#[derive(Default)]
struct Entry {
    counts: [Count; MAX_COUNTS],
    since: Micros,
    updated_at: Micros,
}

/// One count of a key.
#[derive(Clone, Copy, Default)]
pub struct Count {
    /// The sum in which an event has the weight `exp(-age / window)`. Thresholds apply to it.
    pub recent: f32,
    /// The plain sum, which descriptions show.
    pub total: u32,
}

impl Count {
    /// Whether the recent sum, rounded, is at least `threshold`.
    pub fn reaches(self, threshold: u32) -> bool {
        self.recent + 0.5 >= threshold as f32
    }

    /// The total and its noun.
    pub fn format_total(self, noun: &str) -> String {
        display::format_count(self.total.into(), noun)
    }
}

/// The counts of a key, and the time that their totals span.
pub struct Evidence<const N: usize> {
    pub counts: [Count; N],
    pub duration: Micros,
}

impl Default for EvidenceTable {
    fn default() -> Self {
        let (entries, open_flows) = (GenerationalCache::new(MAX_KEYS), GenerationalCache::new(MAX_OPEN_FLOWS));
        Self { entries, open_flows, hasher: Default::default() }
    }
}

impl EvidenceTable {
    pub fn eviction_count(&self) -> u64 {
        self.entries.eviction_count
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.open_flows.clear();
    }
}

impl Inspection<'_> {
    /// Adds the flow's `counts`, which run from its start, to those of `key`. Returns `None` if none has increased.
    pub fn add_counts<const N: usize>(
        &mut self,
        key: impl Hash,
        window: Micros,
        counts: [u32; N],
    ) -> Option<Evidence<N>> {
        const { assert!(N <= MAX_COUNTS) };
        if counts == [0; N] {
            return None;
        }
        let key = self.table.hasher.hash_one(key);
        let previous = self.replace_previous_counts(key, &counts);
        let increases: [u32; N] = std::array::from_fn(|index| counts[index].saturating_sub(previous[index]));
        if increases == [0; N] {
            return None;
        }
        let previous_duration = self.observation.previous.map_or(0, |previous| previous.duration);
        let (end, span) =
            (self.time.align_end(self.flow), (self.flow.duration.unwrap_or(0) - previous_duration).max(0));
        let entry =
            self.table.entries.get_or_insert_with(key, || Entry { since: end, updated_at: end, ..Entry::default() });
        if end - span - entry.updated_at > IDLE_WINDOWS * window {
            *entry = Entry { since: end, updated_at: end, ..Entry::default() };
        }
        let to_windows = |duration: Micros| to_seconds(duration.max(0)) / to_seconds(window);
        let decay = (-to_windows(end - entry.updated_at)).exp();
        // The mean weight of events that are spread over `span`, which may have ended before the latest update.
        let spread = if span > 0 { -(-to_windows(span)).exp_m1() / to_windows(span) } else { 1.0 };
        let weight = spread * (-to_windows(entry.updated_at - end)).exp();
        for (count, increase) in entry.counts.iter_mut().zip(increases) {
            count.recent = count.recent * decay + increase as f32 * weight;
            count.total = count.total.saturating_add(increase);
        }
        (entry.since, entry.updated_at) = (entry.since.min(end - span), entry.updated_at.max(end));
        let counts = std::array::from_fn(|index| entry.counts[index]);
        Some(Evidence { counts, duration: entry.updated_at - entry.since })
    }

    /// The time that the totals of `key` span; `None` if it has none.
    pub fn get_duration(&self, key: impl Hash) -> Option<Micros> {
        let entry = self.table.entries.get(&self.table.hasher.hash_one(key))?;
        Some(entry.updated_at - entry.since)
    }

    /// Stores `counts` for the flow's next observation, and returns those of its previous one.
    fn replace_previous_counts(&mut self, key: u64, counts: &[u32]) -> [u32; MAX_COUNTS] {
        let is_final = self.observation.stage == Stage::Final;
        if is_final && self.observation.previous.is_none() {
            return [0; MAX_COUNTS];
        }
        let flow_key = self.table.hasher.hash_one((key, &self.flow.uid, self.flow.start));
        if is_final {
            return self.table.open_flows.remove(&flow_key).unwrap_or_default();
        }
        let stored = self.table.open_flows.get_or_insert_with(flow_key, Default::default);
        let previous = *stored;
        stored[..counts.len()].copy_from_slice(counts);
        previous
    }
}
