//! The names of devices and their peers, learned from DHCP and DNS.

use std::sync::Arc;

use flowwarden_common::text::escape_unprintable;

use crate::facts::NameSource;
use crate::generational_cache::GenerationalCache;
use crate::{Addr, Mac};

const MAX_PEERS: usize = 32_768;
const MAX_DEVICES: usize = 32_768;

/// A name and its source.
pub type HostName = (Arc<str>, NameSource);

pub struct NameTable {
    peers: GenerationalCache<Addr, Arc<str>>,
    devices: GenerationalCache<Mac, Arc<str>>,
}

impl NameTable {
    pub fn new() -> Self {
        Self { peers: GenerationalCache::new(MAX_PEERS), devices: GenerationalCache::new(MAX_DEVICES) }
    }

    /// The host name in the DHCP requests of `mac`, or else the name that a DNS response resolved to `addr`.
    pub fn get_name(&self, addr: Addr, mac: Option<Mac>) -> Option<HostName> {
        match mac.and_then(|mac| self.devices.get(&mac)) {
            Some(name) => Some((name.clone(), NameSource::Dhcp)),
            None => Some((self.peers.get(&addr)?.clone(), NameSource::Dns)),
        }
    }

    pub fn eviction_count(&self) -> u64 {
        self.peers.eviction_count + self.devices.eviction_count
    }

    pub fn set_device_name(&mut self, mac: Mac, name: &Arc<str>) {
        *self.devices.get_or_insert_with(mac, || name.clone()) = name.clone();
    }

    /// Gives the name `question` to each of `addresses`.
    pub fn record_answers(&mut self, question: &[u8], addresses: &[Addr]) {
        let name = escape_unprintable(question);
        let mut shared: Option<Arc<str>> = None;
        let mut share = || shared.get_or_insert_with(|| name.as_ref().into()).clone();
        for &addr in addresses {
            let known = self.peers.get_or_insert_with(addr, &mut share);
            if **known != *name {
                *known = share();
            }
        }
    }
}
