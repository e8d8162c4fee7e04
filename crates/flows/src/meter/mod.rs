//! The flow meter: packets in, observations of flows out.
//!
//! A packet passes three stages, so that the output is the same for any number of threads:
//! 1. [`Meter`] checks its timestamp, and decodes it through fragments and tunnels.
//! 2. The [`shard::Shard`] of its host pair counts it towards its flows, and analyzes its payload. Shards share
//!    nothing, and [`pool::ShardPool`] runs them in parallel.
//! 3. [`annotator::Annotator`] takes the shards' events in time order, and adds what other hosts' traffic shows: names,
//!    locality and ARP.

mod annotator;
mod carriers;
mod connection;
mod connection_table;
mod coverage;
mod decapsulate;
mod direction;
mod events;
mod fragments;
mod history;
mod inspect;
mod limits;
mod neighbors;
mod packet;
mod pool;
mod shard;
mod standard;
mod table;
mod tcp;
mod timing;

use std::hash::BuildHasher;

use flowwarden_common::time::Micros;

use self::carriers::CarrierTable;
pub(crate) use self::direction::is_server_port;
use self::events::Event;
use self::fragments::FragmentReassembler;
use self::neighbors::NeighborTable;
use self::packet::{MeteredPacket, PacketContext};
use self::pool::ShardPool;
use self::timing::{PACKET_TOLERANCE, QueuedPacket};
use crate::clock::SourceClock;
use crate::wire::ip::{self, Datagram};
use crate::wire::link::{self, Frame};
use crate::wire::transport::{self, Segment};
use crate::wire::{LinkType, Malformed, PacketSlice, arp, tunnel};
use crate::{
    Addr, CappedTable, ClockCorrections, EvictionCounts, LocalNetworks, Protocol, ReadSettings, Service, Sink,
    SkipCounts, SkipReason,
};

/// The number of payloads inspected for a service: a greeting, a reply and one more.
const MAX_INSPECTED_PAYLOADS: u8 = 3;
/// The ICMPv6 types of a neighbor solicitation and advertisement.
const NEIGHBOR_DISCOVERY_TYPES: [u16; 2] = [135, 136];

/// Groups packets into flows as Zeek does. Its clock is driven by packet timestamps only.
pub struct Meter {
    clock: SourceClock<QueuedPacket>,
    fragments: FragmentReassembler,
    carriers: CarrierTable,
    local: LocalNetworks,
    /// The annotator has a copy, which lags behind this one while the shards work.
    neighbors: NeighborTable,
    pool: ShardPool,
    /// The index of the current file.
    input: u32,
    packet_count: u64,
    skipped: SkipCounts,
    is_started: bool,
}

/// A meter's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MeterCounts {
    /// All packets. Each subframe of an 802.11 aggregate is one.
    pub packets: u64,
    /// Flows, names, neighbours and incomplete datagrams evicted at capacity.
    pub evictions: EvictionCounts,
    /// What was corrected in the packets' timestamps.
    pub clock: ClockCorrections,
}

impl Meter {
    /// Creates a meter with no open flows.
    pub fn new(settings: ReadSettings) -> Self {
        Self {
            clock: SourceClock::new(PACKET_TOLERANCE),
            fragments: FragmentReassembler::new(),
            carriers: CarrierTable::new(),
            pool: ShardPool::new(&settings),
            local: settings.local,
            neighbors: NeighborTable::new(),
            input: 0,
            packet_count: 0,
            skipped: SkipCounts::default(),
            is_started: false,
        }
    }

    /// The counts so far. The evictions are complete after [`Self::flush`].
    pub fn counts(&self) -> MeterCounts {
        let mut evictions = self.pool.get_evictions();
        evictions[CappedTable::Fragments] = self.fragments.eviction_count();
        MeterCounts { packets: self.packet_count, evictions, clock: self.clock.corrections }
    }

    /// The packets so far that gave no flow, or whose content was not read.
    pub fn get_skip_counts(&self) -> SkipCounts {
        let mut skipped = self.skipped.clone();
        skipped.add(SkipReason::IncompleteFragment, self.fragments.incomplete_count);
        skipped
    }

    /// The time of the latest packet.
    pub fn now(&self) -> Micros {
        self.clock.now()
    }

    /// Sets the [`crate::Observation::input`] of the flows that begin from now on. The previous input must have ended.
    pub(crate) fn start_input(&mut self, index: u32) {
        (self.input, self.pool.annotator.input) = (index, index);
    }

    #[inline]
    fn meter_packet(&mut self, time: Micros, link: LinkType, bytes: &[u8], length: u32, sink: &mut dyn Sink) {
        let context = &PacketContext { time, ..PacketContext::default() };
        let body = PacketSlice { bytes, length: length.max(bytes.len() as u32) };
        // The usual frame has a path of its own, on which it stays in registers.
        let result = if link == LinkType::Ethernet
            && let Ok(frame) = link::strip_link_headers(link::ETHERNET, body)
            && frame.is_ip_or_arp()
        {
            self.process_frame(context, frame, sink)
        } else {
            link::decode(link, body).and_then(|frame| self.process_uncommon_frame(context, frame, sink))
        };
        if result.is_err() {
            self.skipped.add(SkipReason::Malformed, 1);
        }
    }

    #[inline(always)]
    fn process_frame(&mut self, context: &PacketContext, frame: Frame, sink: &mut dyn Sink) -> Result<(), Malformed> {
        let context = &PacketContext { macs: [frame.src, frame.dst], vlan: frame.vlan, ..*context };
        let datagram = match frame.ethertype {
            link::IPV4 => ip::decode_v4(frame.body)?,
            link::IPV6 => ip::decode_v6(frame.body)?,
            link::ARP => return self.process_arp(context, frame.body, sink),
            _ => return self.process_other_frame(context, frame, sink),
        };
        match datagram.fragment {
            None => self.process_datagram(context, &datagram, sink),
            Some(fragment) => self.process_fragment(context, &datagram, fragment, sink),
        }
    }

    /// [`Self::process_frame`], without being inlined.
    #[inline(never)]
    fn process_uncommon_frame(
        &mut self,
        context: &PacketContext,
        frame: Frame,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        self.process_frame(context, frame, sink)
    }

    #[inline(never)]
    fn process_fragment(
        &mut self,
        context: &PacketContext,
        fragment_datagram: &Datagram,
        fragment: ip::Fragment,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        let Some(reassembled) = self.fragments.add(context.time, fragment_datagram, fragment) else { return Ok(()) };
        let body = PacketSlice { bytes: &reassembled.bytes, length: 0 }.with_length(reassembled.body_size);
        let length = reassembled.header_size.saturating_add(reassembled.body_size);
        let joined = Datagram { protocol: reassembled.protocol, length, fragment: None, body, ..*fragment_datagram };
        let joined = if joined.src.as_v4().is_some() { joined } else { ip::skip_extensions(joined)? };
        self.process_datagram(context, &joined, sink)
    }

    #[inline(always)]
    fn process_datagram(
        &mut self,
        context: &PacketContext,
        datagram: &Datagram,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        if let Some(inner) = tunnel::decapsulate_ip(datagram) {
            return self.process_ip_tunnel(context, datagram, inner, sink);
        }
        let segment = transport::decode(datagram)?;
        match datagram.protocol {
            Protocol::UDP => return self.process_udp(context, datagram, &segment, sink),
            Protocol::ICMP6 if NEIGHBOR_DISCOVERY_TYPES.contains(&segment.src_port) => {
                self.mark_on_link(datagram.src, sink);
                if let Ok(&target) = segment.payload.first_bytes() {
                    self.mark_on_link(Addr::v6(target), sink);
                }
            }
            _ => {}
        }
        self.dispatch_segment(context, datagram, &segment, Service::None, sink);
        Ok(())
    }

    #[inline(always)]
    fn dispatch_segment(
        &mut self,
        context: &PacketContext,
        datagram: &Datagram,
        segment: &Segment,
        tunnel: Service,
        sink: &mut dyn Sink,
    ) {
        let (now, sequence, input) = (self.clock.now(), self.pool.next_sequence, self.input);
        self.pool.add_packet(&MeteredPacket { context, now, sequence, input, tunnel, datagram, segment }, sink);
    }

    #[inline(never)]
    fn process_arp(
        &mut self,
        context: &PacketContext,
        body: PacketSlice,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        let Some(claim) = arp::decode(body)? else { return Ok(()) };
        if !claim.addr.is_unspecified() && !claim.mac.is_multicast() {
            self.mark_on_link(claim.addr, sink);
        }
        let (time, now, destination) = (context.time, self.clock.now(), context.get_macs()[1]);
        self.pool.add_link_event(now, Event::Arp { time, now, claim, destination }, sink);
        Ok(())
    }

    #[inline(never)]
    fn mark_on_link(&mut self, addr: Addr, sink: &mut dyn Sink) {
        if !addr.is_private() && !addr.is_multicast() {
            self.neighbors.mark_on_link(addr);
            self.pool.add_link_event(self.clock.now(), Event::OnLink(addr), sink);
        }
    }
}

/// The identifier of the flow that started at `start` and has the sequence number `number` in its input.
pub(crate) fn generate_uid(start: Micros, number: u64) -> compact_str::CompactString {
    connection::format_uid(compute_fixed_hash((start, number)))
}

pub(crate) fn compute_fixed_hash(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
