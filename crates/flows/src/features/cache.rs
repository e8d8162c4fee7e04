//! A bounded map that evicts entries of low rank.

use std::hash::{BuildHasher, Hash};

use flowwarden_common::prefetch::prefetch;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The number of entries among which an eviction chooses.
const EVICTION_CANDIDATES: usize = 8;

/// When it is full, a new key replaces the entry with the lowest rank among the next few under a rotating cursor.
///
/// The hash is keyed at random, so colliding keys cannot be computed. Eviction does not depend on it, so the results
/// are deterministic.
pub struct RankedCache<K, V> {
    hasher: RandomState,
    /// The low half of each key's hash, and its index in `entries` and `ranks`.
    indices: HashTable<(u32, u32)>,
    entries: Vec<(K, V)>,
    ranks: Vec<u32>,
    cursor: usize,
    pub eviction_count: u64,
}

/// An entry and its eviction rank, which the caller sets.
pub struct CacheEntry<'a, V> {
    pub entry: &'a mut V,
    pub rank: &'a mut u32,
    pub is_new: bool,
}

impl<K, V> Default for RankedCache<K, V> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            indices: HashTable::new(),
            entries: Vec::new(),
            ranks: Vec::new(),
            cursor: 0,
            eviction_count: 0,
        }
    }
}

/// The table takes its bucket from the low bits of a hash and its tag from the high bits.
#[inline]
fn widen_hash(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<K: Copy + Eq + Hash, V: Default> RankedCache<K, V> {
    pub fn clear(&mut self) {
        self.indices.clear();
        self.entries.clear();
        self.ranks.clear();
        self.cursor = 0;
    }

    /// Starts to load the entry of `key` into the processor's cache.
    #[inline]
    pub fn prefetch(&self, key: K) {
        let hash = self.hasher.hash_one(key) as u32;
        if let Some(&(_, index)) = self.indices.find(widen_hash(hash), |_| true) {
            prefetch(&self.entries[index as usize]);
            prefetch(&self.ranks[index as usize]);
        }
    }

    /// The entry of `key`, which is inserted if it is absent. The cache grows up to `capacity` entries.
    #[inline]
    pub fn get_or_insert(&mut self, key: K, capacity: usize) -> CacheEntry<'_, V> {
        let hash = self.hasher.hash_one(key) as u32;
        let is_match = |&(other, index): &(u32, u32)| other == hash && self.entries[index as usize].0 == key;
        let found = self.indices.find(widen_hash(hash), is_match).map(|&(_, index)| index as usize);
        let index = found.unwrap_or_else(|| self.insert(hash, key, capacity));
        CacheEntry { entry: &mut self.entries[index].1, rank: &mut self.ranks[index], is_new: found.is_none() }
    }

    fn insert(&mut self, hash: u32, key: K, capacity: usize) -> usize {
        let index = if self.entries.len() < capacity {
            self.entries.push((key, V::default()));
            self.ranks.push(0);
            self.entries.len() - 1
        } else {
            let index = self.evict_entry();
            self.entries[index] = (key, V::default());
            index
        };
        self.indices.insert_unique(widen_hash(hash), (hash, index as u32), |&(hash, _)| widen_hash(hash));
        index
    }

    /// Returns the index that has become free.
    fn evict_entry(&mut self) -> usize {
        let candidates = self.cursor..(self.cursor + EVICTION_CANDIDATES).min(self.ranks.len());
        self.cursor = if candidates.end == self.ranks.len() { 0 } else { candidates.end };
        let index = candidates.min_by_key(|&index| self.ranks[index]).unwrap_or(0);
        let hash = self.hasher.hash_one(self.entries[index].0) as u32;
        if let Ok(slot) = self.indices.find_entry(widen_hash(hash), |&(_, other)| other as usize == index) {
            slot.remove();
        }
        self.eviction_count += 1;
        index
    }
}

/// A list of each entry's key, rank and value. Entries of rank 0, which the next eviction would take, are omitted.
impl<K: Serialize, V: Serialize> Serialize for RankedCache<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ranked = self.entries.iter().zip(&self.ranks).filter(|(_, rank)| **rank > 0);
        serializer.collect_seq(ranked.map(|((key, value), rank)| (key, rank, value)))
    }
}

impl<'de, K, V> Deserialize<'de> for RankedCache<K, V>
where
    K: Deserialize<'de> + Copy + Eq + Hash,
    V: Deserialize<'de> + Default,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut cache = Self::default();
        for (key, rank, value) in Vec::<(K, u32, V)>::deserialize(deserializer)? {
            let slot = cache.get_or_insert(key, usize::MAX);
            (*slot.entry, *slot.rank) = (value, rank);
        }
        Ok(cache)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visit_keys(cache: &mut RankedCache<u32, u32>) -> Vec<(bool, u32)> {
        let visit = |step: u32| {
            let found = cache.get_or_insert(step * step % 3001, 1000);
            let seen = (found.is_new, *found.entry);
            (*found.entry, *found.rank) = (step, step);
            seen
        };
        (1..5000).map(visit).collect()
    }

    #[test]
    fn results_do_not_depend_on_the_hash_key_or_on_earlier_contents() {
        let (mut first, mut second) = (RankedCache::default(), RankedCache::default());
        assert_ne!(first.hasher.hash_one(1), second.hasher.hash_one(1));
        let expected = visit_keys(&mut first);
        assert!(first.eviction_count > 0 && expected.iter().any(|&(is_new, _)| !is_new));
        assert_eq!(visit_keys(&mut second), expected);
        first.clear();
        assert_eq!(visit_keys(&mut first), expected);
    }

    #[test]
    fn entries_of_high_rank_survive_a_flood_of_new_keys() {
        let mut cache = RankedCache::<u32, u32>::default();
        for key in 0..100_000 {
            *cache.get_or_insert(key, 1024).rank = u32::from(key < 1000 && key % 2 == 0);
        }
        assert!((0..1000).step_by(2).all(|key| !cache.get_or_insert(key, 1024).is_new));
        assert_eq!(cache.entries.len(), 1024);
    }
}
