//! IP fragment reassembly, so that a datagram counts as one packet as it does in Zeek.

use flowwarden_common::time::{MINUTE, Micros};

use super::coverage::Coverage;
use crate::generational_cache::GenerationalCache;
use crate::wire::ip::{Datagram, Fragment};
use crate::{Addr, Protocol};

const MAX_PENDING: usize = 4096;
const REASSEMBLY_TIMEOUT: Micros = MINUTE;
/// Enough of the first fragment for the transport header and service recognition.
const MAX_KEPT_BYTES: usize = 1500;

pub struct FragmentReassembler {
    pending: GenerationalCache<(Addr, Addr, u32), PendingDatagram>,
    /// The number of fragments that belong to no complete datagram so far.
    pub incomplete_count: u64,
}

#[derive(Default)]
struct PendingDatagram {
    start_time: Micros,
    fragment_count: u64,
    arrived: Coverage,
    size: Option<u32>,
    first: ReassembledDatagram,
}

/// A reassembled datagram, of which only the first fragment's bytes are kept.
#[derive(Default)]
pub struct ReassembledDatagram {
    pub protocol: Protocol,
    pub header_size: u32,
    pub body_size: u32,
    pub bytes: Vec<u8>,
}

impl FragmentReassembler {
    pub fn new() -> Self {
        Self { pending: GenerationalCache::new(MAX_PENDING), incomplete_count: 0 }
    }

    /// Adds a fragment, and returns its datagram if that is now complete.
    pub fn add(&mut self, time: Micros, datagram: &Datagram, fragment: Fragment) -> Option<ReassembledDatagram> {
        let key = (datagram.src, datagram.dst, fragment.id);
        let create_pending = || PendingDatagram { start_time: time, ..PendingDatagram::default() };
        let pending = self.pending.get_or_insert_with(key, create_pending);
        if time - pending.start_time > REASSEMBLY_TIMEOUT {
            *pending = create_pending();
        }
        (pending.fragment_count, self.incomplete_count) = (pending.fragment_count + 1, self.incomplete_count + 1);
        let end = fragment.offset.saturating_add(datagram.body.length);
        pending.arrived.add(fragment.offset.into()..end.into());
        if fragment.offset == 0 {
            let bytes = datagram.body.bytes[..datagram.body.bytes.len().min(MAX_KEPT_BYTES)].to_vec();
            let header_size = datagram.length - datagram.body.length;
            pending.first = ReassembledDatagram { protocol: datagram.protocol, header_size, body_size: 0, bytes };
        }
        if !fragment.has_more {
            pending.size = Some(end);
        }
        let body_size = pending.size.filter(|&size| pending.arrived.next >= size.into())?;
        self.incomplete_count -= pending.fragment_count;
        self.pending.remove(&key).map(|pending| ReassembledDatagram { body_size, ..pending.first })
    }

    /// The number of incomplete datagrams evicted at capacity.
    pub fn eviction_count(&self) -> u64 {
        self.pending.eviction_count
    }
}
