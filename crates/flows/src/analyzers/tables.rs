//! The state that analyzers share across flows.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use flowwarden_common::time::{HOUR, Micros};
use smallvec::SmallVec;

use super::dhcp_servers::DhcpServerTable;
use crate::generational_cache::{GenerationalCache, rotate_together};
use crate::{Addr, Flow, Mac};

/// With the values that arrive between two checks, each generation fills a hash table of 65,536 buckets.
const MAX_RECENT_VALUES: usize = 106_496;
/// A value is new again after this long without being seen.
const VALUE_LIFETIME: Micros = HOUR;
/// The limit on the reassembly buffers of all flows together.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// What an analyzer has learned that concerns other hosts' flows.
#[expect(clippy::large_enum_variant, reason = "nearly all events are the large one")]
pub enum AnalyzerEvent {
    /// The host name in a DHCP request.
    DeviceName(Mac, Arc<str>),
    /// The question of a DNS response, and the addresses that it resolved to.
    Answers(SmallVec<[u8; 64]>, SmallVec<[Addr; 8]>),
    LinkRecord(Box<Flow>),
}

/// The state of one shard. Its owner must call [`Self::enforce_limits`] regularly.
pub struct SharedTables {
    /// The meter removes them after each packet.
    pub events: Vec<AnalyzerEvent>,
    pub refused_buffer_count: u64,
    pub(super) dhcp_servers: DhcpServerTable,
    /// When each value was last seen, by its hash. The key of the hash is random and never leaves the process.
    recent_values: GenerationalCache<u64, Micros>,
    hasher: foldhash::quality::RandomState,
    buffered_bytes: usize,
    /// Whether reassembly buffers may grow.
    pub(super) has_buffer_space: bool,
}

impl SharedTables {
    pub fn new() -> Self {
        Self {
            events: Vec::new(),
            refused_buffer_count: 0,
            dhcp_servers: DhcpServerTable::default(),
            recent_values: GenerationalCache::unlimited(),
            hasher: Default::default(),
            buffered_bytes: 0,
            has_buffer_space: true,
        }
    }

    /// Applies the capacities to the sums over `shards`.
    pub fn enforce_limits(shards: &mut [&mut Self]) {
        let has_buffer_space = shards.iter().map(|tables| tables.buffered_bytes).sum::<usize>() < MAX_BUFFERED_BYTES;
        let mut caches = SmallVec::<[_; 8]>::new();
        for tables in shards {
            tables.has_buffer_space = has_buffer_space;
            caches.push(&mut tables.recent_values);
        }
        rotate_together(&mut caches, MAX_RECENT_VALUES);
    }

    /// Forgets the values and servers of a recording that has ended.
    pub fn clear_history(&mut self) {
        self.recent_values.clear();
        self.dhcp_servers = DhcpServerTable::default();
    }

    /// Reports that a DNS response resolved `question` to `addresses`.
    pub(super) fn report_answers(&mut self, question: &[u8], addresses: &[Addr]) {
        if !addresses.is_empty() {
            self.events.push(AnalyzerEvent::Answers(SmallVec::from_slice(question), SmallVec::from_slice(addresses)));
        }
    }

    /// The keyed hash of `value`, which stands in for a secret that must be compared with later ones.
    pub(super) fn compute_hash(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }

    /// Records `value`, and returns whether it was not seen within `VALUE_LIFETIME`.
    pub(super) fn record_value(&mut self, value: impl Hash, time: Micros) -> bool {
        let last_seen = self.recent_values.get_or_insert_with(self.hasher.hash_one(value), || Micros::MIN);
        std::mem::replace(last_seen, time) < time - VALUE_LIFETIME
    }

    /// Records that a flow's buffers have changed from `old_size` to `new_size` bytes.
    pub(super) fn resize_buffers(&mut self, old_size: usize, new_size: usize) {
        self.buffered_bytes = self.buffered_bytes + new_size - old_size;
    }
}
