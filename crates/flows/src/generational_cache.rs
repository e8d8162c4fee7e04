//! A bounded map with approximate least-recently-updated eviction.

use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};

/// Two generations: when the young one is full, the old one is dropped. Eviction does not depend on the hash.
pub struct GenerationalCache<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    generation_capacity: usize,
    /// The number of entries dropped at capacity.
    pub eviction_count: u64,
}

impl<K: Hash + Eq, V> GenerationalCache<K, V> {
    /// Creates a cache of at most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self { young: HashMap::new(), old: HashMap::new(), generation_capacity: capacity / 2, eviction_count: 0 }
    }

    /// Creates a cache whose size only [`rotate_together`] limits.
    pub(crate) fn unlimited() -> Self {
        Self::new(usize::MAX)
    }

    fn rotate(&mut self) {
        self.eviction_count += self.old.len() as u64;
        self.old.clear();
        std::mem::swap(&mut self.young, &mut self.old);
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// The value of `key`, inserted by `create` if it is absent. The entry moves to the young generation.
    pub fn get_or_insert_with(&mut self, key: K, create: impl FnOnce() -> V) -> &mut V {
        if self.young.len() >= self.generation_capacity && !self.young.contains_key(&key) {
            self.rotate();
        }
        match self.young.entry(key) {
            std::collections::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::hash_map::Entry::Vacant(entry) => {
                let value = self.old.remove(entry.key()).unwrap_or_else(create);
                entry.insert(value)
            }
        }
    }

    /// The value of `key`, whose entry stays in its generation.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.young.get_mut(key).or_else(|| self.old.get_mut(key))
    }

    /// Every entry, the old generation first.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.old.iter().chain(&self.young)
    }

    /// Removes every entry.
    pub fn clear(&mut self) {
        self.young.clear();
        self.old.clear();
    }

    /// Removes the entry of `key`, and returns its value.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }
}

/// Treats `caches` as the parts of one cache of `capacity` entries, and starts a new generation if its young one is full.
pub(crate) fn rotate_together<K: Hash + Eq, V>(caches: &mut [&mut GenerationalCache<K, V>], capacity: usize) {
    if caches.iter().map(|cache| cache.young.len()).sum::<usize>() >= capacity / 2 {
        for cache in caches {
            cache.rotate();
        }
    }
}
