//! Bounded-memory sketches of an incident's hosts and ports.

use std::hash::Hash;

use flowwarden_common::hash::compute_stable_hash;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

const SKETCH_SIZE: usize = 1024;

/// The number of keys that a [`HeavyHitter`] counts, which is lower while there are many incidents.
pub fn get_key_limit(incident_count: usize) -> usize {
    if incident_count <= 1024 { 1024 } else { 32 }
}

/// A k-minimum-values estimate of the number of distinct values: exact below [`SKETCH_SIZE`], and within about 3% above
/// it.
#[derive(Default, Serialize, Deserialize)]
pub struct DistinctSketch {
    /// The smallest hashes seen, in ascending order.
    smallest: Vec<u64>,
}

impl DistinctSketch {
    pub fn add(&mut self, value: &[u8]) {
        let hash = compute_stable_hash(value);
        if self.is_exact() || self.smallest.last().is_some_and(|&last| hash < last) {
            if let Err(index) = self.smallest.binary_search(&hash) {
                self.smallest.insert(index, hash);
            }
            self.smallest.truncate(SKETCH_SIZE);
        }
    }

    pub fn is_exact(&self) -> bool {
        self.smallest.len() < SKETCH_SIZE
    }

    /// The count; an estimate has two significant digits.
    pub fn count(&self) -> u64 {
        self.count_up_to(u64::MAX / 2)
    }

    /// The count, given that it is at most `upper_bound`.
    pub fn count_up_to(&self, upper_bound: u64) -> u64 {
        if self.is_exact() {
            return self.smallest.len() as u64;
        }
        let estimate = upper_bound
            .min(((SKETCH_SIZE - 1) as f64 * u64::MAX as f64 / self.smallest[SKETCH_SIZE - 1] as f64) as u64);
        let unit = 10u64.pow(estimate.max(10).ilog10() - 1);
        ((estimate + unit / 2) / unit).min(upper_bound / unit) * unit
    }
}

/// Tracks the top key: most flows, then most packets, then the first to reach those counts.
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "K: Serialize", deserialize = "K: Deserialize<'de> + Eq + Hash"))]
pub struct HeavyHitter<K> {
    #[serde(with = "entry_list")]
    counts: HashMap<K, (u64, u64)>,
    leader: Option<(K, (u64, u64))>,
    total: u64,
}

/// Stores a map as a list of entries, because a JSON key must be a string.
mod entry_list {
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, Hash, HashMap, Serialize};

    pub fn serialize<K: Serialize, S: Serializer>(
        map: &HashMap<K, (u64, u64)>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, K: Deserialize<'de> + Eq + Hash, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<HashMap<K, (u64, u64)>, D::Error> {
        Vec::deserialize(deserializer).map(HashMap::from_iter)
    }
}

impl<K> Default for HeavyHitter<K> {
    fn default() -> Self {
        Self { counts: HashMap::default(), leader: None, total: 0 }
    }
}

impl<K: Copy + Eq + Hash> HeavyHitter<K> {
    /// Adds to the counts of `key`, and returns whether it is now the leader.
    pub fn add(&mut self, key: K, flows: u64, packets: u64, key_limit: usize) -> bool {
        if self.counts.len() >= key_limit {
            let mut sorted: Vec<_> = self.counts.values().copied().collect();
            let median = *sorted.select_nth_unstable(self.counts.len() / 2).1;
            self.counts.retain(|key, count| *count > median || self.leader.is_some_and(|(leader, _)| leader == *key));
            self.counts.shrink_to(key_limit);
        }
        let count = self.counts.entry(key).or_default();
        *count = (count.0 + flows, count.1.saturating_add(packets));
        self.total += flows;
        let is_leader = self.leader.is_none_or(|(leader, best)| leader == key || *count > best);
        if is_leader {
            self.leader = Some((key, *count));
        }
        is_leader
    }

    /// The leader, if it has at least 70% of the flows.
    pub fn dominant(&self) -> Option<K> {
        self.leader.filter(|(_, (flows, _))| 10 * flows >= 7 * self.total).map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinct_counts_are_exact_when_small_and_close_when_large() {
        for (true_count, tolerance) in [(1000, 0.0), (3000, 0.1), (400_000, 0.1)] {
            let mut distinct = DistinctSketch::default();
            (0..2 * true_count).for_each(|value: u64| distinct.add(&(value % true_count).to_le_bytes()));
            assert!((distinct.count() as f64 / true_count as f64 - 1.0).abs() <= tolerance, "{}", distinct.count());
        }
    }

    #[test]
    fn frequent_key_stays_leader_among_many_rare_keys() {
        let mut heavy_hitter = HeavyHitter::default();
        for key in 1..100_000u32 {
            heavy_hitter.add(if key % 100 == 0 { 0 } else { key }, 1, 1, 1024);
        }
        assert_eq!(heavy_hitter.leader, Some((0, (999, 999))));
        assert!(heavy_hitter.counts.len() <= 1024);
    }
}
