//! Which UDP flows carry other frames. It must be known before their packets are sharded, since the frames inside
//! belong to other host pairs.

use flowwarden_common::time::Micros;

use super::connection::{DATAGRAM_TIMEOUT, FlowKey};
use super::{MAX_INSPECTED_PAYLOADS, direction};
use crate::Service;
use crate::analyzers::service::recognize_udp_service;
use crate::generational_cache::GenerationalCache;
use crate::wire::ip::Datagram;
use crate::wire::mirror::Encapsulation;
use crate::wire::transport::Segment;

/// Small enough for the CPU cache. An evicted flow is probed again.
const MAX_FLOWS: usize = 3584;
/// No header and IP packet fit into a shorter payload.
const MIN_CARRIER_BYTES: u32 = 28;

pub struct CarrierTable(GenerationalCache<FlowKey, Carrier>);

/// A UDP flow that may carry frames.
pub struct Carrier {
    last_seen: Micros,
    probes_left: u8,
    pub server_port: u16,
    pub encapsulation: Option<Encapsulation>,
    /// A tunnel's service once a frame has been found in it, and otherwise [`Service::None`].
    pub service: Service,
}

impl CarrierTable {
    pub fn new() -> Self {
        Self(GenerationalCache::new(MAX_FLOWS))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The flow of a UDP packet.
    #[inline]
    pub fn get_carrier(&mut self, time: Micros, datagram: &Datagram, segment: &Segment) -> &mut Carrier {
        let create_carrier = || Carrier {
            last_seen: time,
            probes_left: MAX_INSPECTED_PAYLOADS,
            server_port: if direction::is_reply(datagram, segment) { segment.src_port } else { segment.dst_port },
            encapsulation: None,
            service: Service::None,
        };
        let carrier = self.0.get_or_insert_with(FlowKey::from_packet(datagram, segment).0, create_carrier);
        if time - carrier.last_seen >= DATAGRAM_TIMEOUT {
            *carrier = create_carrier();
        }
        carrier.last_seen = carrier.last_seen.max(time);
        carrier
    }
}

impl Carrier {
    /// Looks for an encapsulation in one of the flow's first payloads. `is_local` tells whether both hosts are local.
    #[inline]
    pub fn probe_payload(&mut self, segment: &Segment, is_local: impl FnOnce() -> bool) {
        if self.probes_left == 0 || self.service != Service::None {
            return;
        }
        self.probes_left -= 1;
        if recognize_udp_service(segment) != Service::None {
            self.probes_left = 0;
        } else if segment.payload.length >= MIN_CARRIER_BYTES && self.encapsulation.is_none() {
            self.encapsulation = Encapsulation::detect(segment.dst_port, segment.payload, is_local());
        }
    }
}
