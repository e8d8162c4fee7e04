//! The on-link addresses learned from ARP and IPv6 neighbour discovery.

use crate::Addr;
use crate::generational_cache::GenerationalCache;

const MAX_ADDRESSES: usize = 32_768;

/// Public IPv4 addresses and IPv6 /64 prefixes that are on the link.
pub struct NeighborTable(GenerationalCache<Addr, ()>);

impl NeighborTable {
    pub fn new() -> Self {
        Self(GenerationalCache::new(MAX_ADDRESSES))
    }

    pub fn is_on_link(&self, addr: Addr) -> bool {
        self.0.get(&addr.mask_to_network(32, 64)).is_some()
    }

    /// Records that the public address `addr` used a protocol that routers do not forward.
    pub fn mark_on_link(&mut self, addr: Addr) {
        self.0.get_or_insert_with(addr.mask_to_network(32, 64), || ());
    }

    pub fn eviction_count(&self) -> u64 {
        self.0.eviction_count
    }
}
