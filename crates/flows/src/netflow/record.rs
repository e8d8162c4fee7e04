//! One exported record, and its conversion to a flow.

use compact_str::CompactString;
use flowwarden_common::time::Micros;

use crate::meter::generate_uid;
use crate::{Addr, Flow, FlowEndpoint, Mac, Protocol, Service, flags};

/// An address and a port. For ICMP the ports are Zeek's.
pub type Socket = (Addr, u16);
/// The protocol, the source and the destination.
pub(super) type RecordKey = (Protocol, Socket, Socket);

/// An exporter's counters of the packets from `src` to `dst`, and optionally of the reverse direction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The sender, before any address translation.
    pub src: Socket,
    /// The receiver, before any address translation.
    pub dst: Socket,
    /// The IP protocol.
    pub protocol: Protocol,
    /// The time of the first packet.
    pub start: Micros,
    /// The time of the last packet.
    pub end: Micros,
    /// The exporter's time when it sent the record.
    pub exported: Micros,
    /// The packet counts: forward and reverse.
    pub packets: [Option<u64>; 2],
    /// Their IP bytes.
    pub bytes: [Option<u64>; 2],
    /// Their payload bytes.
    pub payload_bytes: [Option<u64>; 2],
    /// The union of their TCP flags.
    pub flags: [Option<u8>; 2],
    pub(crate) macs: [Option<Mac>; 2],
    pub(crate) vlan: Option<u16>,
    pub(crate) sampling: Sampling,
    pub(crate) record_type: RecordType,
    pub(crate) orientation: Orientation,
    /// The receiver after destination NAT.
    pub(crate) translated_dst: Option<Socket>,
    /// For the source and the destination, whether the record of the reverse direction may have another port.
    pub(crate) has_uncertain_port: [bool; 2],
    /// Whether an ICMP type of zero may stand for a type that was not exported.
    pub(crate) has_unknown_icmp_type: bool,
    /// A hash of the exporter, the interfaces and the direction at which the packets were counted.
    pub(crate) observation_point: u64,
    /// The identifier that the source gives the flow, if any.
    pub(crate) uid: CompactString,
    pub(crate) service: Service,
}

/// Which part of the traffic an exporter counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sampling {
    #[default]
    Complete,
    /// One packet in this many.
    Packets(u64),
    /// Some flows, each with all its packets. The two directions are selected independently.
    Flows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RecordType {
    #[default]
    Flow,
    /// An event without counters, whose traffic is in another record.
    Event,
    /// What a firewall session has carried since its previous update.
    SessionUpdate,
    /// The end of a firewall session, with its totals.
    SessionEnd,
}

/// What the exporter's format says about who started the connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Orientation {
    #[default]
    Unknown,
    /// If both directions have the same start time, the initiator's record comes first.
    FirstRecord,
    /// The source sent the first packet that the exporter saw.
    FirstSender,
    /// The source is the initiator.
    Initiator,
}

impl Record {
    pub(super) fn get_key(&self) -> RecordKey {
        (self.protocol, self.src, self.dst)
    }

    /// Whether it counts the reverse direction too.
    pub(super) fn is_bidirectional(&self) -> bool {
        self.packets[1].or(self.bytes[1]).or(self.payload_bytes[1]).is_some()
    }

    /// Whether the direction `side` is known to have had no packets.
    pub(super) fn is_empty(&self, side: usize) -> bool {
        self.packets[side].or(self.bytes[side]) == Some(0) && self.bytes[side].unwrap_or(0) == 0
    }

    pub(super) fn get_counters_mut(&mut self) -> impl Iterator<Item = &mut Option<u64>> {
        self.packets.iter_mut().chain(&mut self.bytes).chain(&mut self.payload_bytes)
    }

    pub(super) fn swap_directions(&mut self) {
        (self.src, self.dst) = (self.dst, self.src);
        for counters in [&mut self.packets, &mut self.bytes, &mut self.payload_bytes] {
            counters.reverse();
        }
        self.flags.reverse();
        self.macs.reverse();
    }

    /// The flow whose originator is `src`. `sequence_number` makes its identifier unique.
    pub(super) fn into_flow(self, sequence_number: u64) -> Flow {
        let has_both_sides =
            [0, 1].map(|side| self.packets[side].or(self.bytes[side]).or(self.payload_bytes[side]).is_some());
        // A session's only counter is the sum of both directions, and sampling may have missed a direction.
        let is_absence_known = self.sampling == Sampling::Complete && self.record_type == RecordType::Flow;
        let scale = if let Sampling::Packets(interval) = self.sampling { interval } else { 1 };
        let read_counter = |counters: [Option<u64>; 2], side: usize| {
            let absent = (is_absence_known && counters != [None; 2]).then_some(0);
            counters[side].or(absent).map(|count| count.saturating_mul(scale))
        };
        let build_endpoint = |side: usize, (addr, port): Socket| {
            let [packets, ip_bytes, bytes] =
                [self.packets, self.bytes, self.payload_bytes].map(|counters| read_counter(counters, side));
            // A firewall counts payload. Headers without options are added to it.
            let header_size = addr.as_v4().map_or(40, |_| 20) + if self.protocol == Protocol::TCP { 20 } else { 8 };
            let add_headers = |(bytes, packets): (u64, u64)| bytes.saturating_add(packets.saturating_mul(header_size));
            let ip_bytes = ip_bytes.or(bytes.zip(packets).map(add_headers));
            FlowEndpoint { addr, port, packets, ip_bytes, bytes, mac: self.macs[side], ..FlowEndpoint::default() }
        };
        let mut flow = Flow {
            start: self.start,
            orig: build_endpoint(0, self.src),
            resp: build_endpoint(1, self.dst),
            uid: if self.uid.is_empty() { generate_uid(self.start, sequence_number) } else { self.uid.clone() },
            protocol: self.protocol,
            service: self.service,
            duration: Some(self.end - self.start),
            vlan: self.vlan,
            ..Flow::default()
        };
        if scale == 1 && (is_absence_known || has_both_sides == [true; 2]) {
            let has_flags = |side: usize| self.flags[side].is_some() || !has_both_sides[side] || self.is_empty(side);
            let flags = (has_flags(0) && has_flags(1)).then(|| self.flags.map(|flags| flags.unwrap_or(0)));
            flags::infer_state_and_history(&mut flow, flags);
        }
        flow
    }
}
