//! The state of an open flow in the meter.

use std::hash::{Hash, Hasher};

use compact_str::CompactString;
use flowwarden_common::time::{HOUR, MINUTE, Micros, SECOND};

use super::history::History;
use super::table::{TableEntry, Timer};
use super::tcp::TcpTracker;
use crate::analyzers::Inspector;
use crate::analyzers::service::is_dns_port;
use crate::wire::ip::Datagram;
use crate::wire::transport::{ACK, FIN, RST, SYN, Segment};
use crate::{Addr, ConnState, Flow, FlowEndpoint, Mac, PreviousCounters, Protocol, Service};

/// The timeout of an unanswered SYN, and of a closed connection that may still receive late packets.
pub const GRACE_PERIOD: Micros = 5 * SECOND;
/// The timeout of a flow that is neither TCP nor DNS.
pub const DATAGRAM_TIMEOUT: Micros = MINUTE;

/// The direction-independent 5-tuple of a flow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FlowKey {
    /// The lesser endpoint comes first.
    addrs: [Addr; 2],
    /// Both ports, the protocol, and the direction of an ICMP message that has no reply.
    ports_and_protocol: u64,
}

impl FlowKey {
    /// The key of a packet, and the index of its sender in `addrs`.
    #[inline]
    pub fn from_packet(datagram: &Datagram, segment: &Segment) -> (Self, usize) {
        let (from, to) = ((datagram.src, segment.src_port), (datagram.dst, segment.dst_port));
        let sender = usize::from(from > to);
        let (low, high) = if sender == 0 { (from, to) } else { (to, from) };
        let direction_tag = if segment.is_one_way { 1 + sender as u64 } else { 0 };
        let ports_and_protocol =
            u64::from(low.1) | u64::from(high.1) << 16 | u64::from(datagram.protocol.0) << 32 | direction_tag << 40;
        (Self { addrs: [low.0, high.0], ports_and_protocol }, sender)
    }

    pub fn addr(&self, index: usize) -> Addr {
        self.addrs[index]
    }

    pub fn port(&self, index: usize) -> u16 {
        (self.ports_and_protocol >> (16 * index)) as u16
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        Protocol((self.ports_and_protocol >> 32) as u8)
    }
}

impl Hash for FlowKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [a, b] = self.addrs;
        (a.1, b.1, self.ports_and_protocol).hash(state);
        if a.0 | b.0 != 0 {
            (a.0, b.0).hash(state);
        }
    }
}

/// Sides are numbered: 0 is the originator and 1 the responder.
#[derive(Default)]
#[repr(C)] // The fields that every packet touches come first, to share cache lines.
pub struct Connection {
    pub key: FlowKey,
    /// The time at which the flow ends if no further packet arrives.
    pub deadline: Micros,
    pub last_seen: Micros,
    /// The earliest time at which a packet triggers an interim observation.
    pub next_report: Micros,
    pub packets: [u64; 2],
    pub ip_bytes: [u64; 2],
    /// The originator's index in the key.
    pub orig_index: u8,
    /// How many more payloads may be inspected to recognize the service.
    pub inspections_left: u8,
    pub service: Service,
    /// Whether its only packet is a SYN-ACK, whose sender was taken for the originator.
    pub is_lone_syn_ack: bool,
    /// The VLAN id of its first tagged frame, or zero.
    pub vlan: u16,
    /// Created at the first payload.
    pub inspector: Option<Box<Inspector>>,
    pub history: History,
    pub tcp: TcpTracker,
    /// Payload bytes, for all but TCP.
    pub bytes: [u64; 2],
    pub start: Micros,
    pub timer: Timer,
    /// The index of the file that has its first packet.
    pub input: u32,
    pub previous: Option<PreviousCounters>,
    pub hop_limit: Option<u8>,
    pub macs: [Option<Mac>; 2],
}

impl TableEntry for Connection {
    #[inline]
    fn key(&self) -> &FlowKey {
        &self.key
    }

    #[inline]
    fn timer_mut(&mut self) -> &mut Timer {
        &mut self.timer
    }

    fn last_seen(&self) -> Micros {
        self.last_seen
    }
}

impl Connection {
    fn get_key_index(&self, side: usize) -> usize {
        side ^ usize::from(self.orig_index)
    }

    pub fn addr(&self, side: usize) -> Addr {
        self.key.addr(self.get_key_index(side))
    }

    pub fn port(&self, side: usize) -> u16 {
        self.key.port(self.get_key_index(side))
    }

    /// Swaps the roles if `segment`, which follows a lone SYN-ACK, continues that handshake: an ACK, data, or the SYN
    /// that was captured out of order.
    #[cold]
    pub fn resolve_lone_syn_ack(&mut self, side: usize, segment: &Segment) {
        let flags = segment.flags & (SYN | ACK | FIN | RST);
        // The SYN-ACK may be retransmitted.
        self.is_lone_syn_ack = side == 0 && flags == SYN | ACK;
        let is_late_syn = flags == SYN && side == 1 && self.tcp.is_acknowledged_syn(segment);
        if !(is_late_syn || flags == ACK || (flags == 0 && segment.payload.length > 0)) {
            return;
        }
        self.is_lone_syn_ack = false;
        (self.orig_index, self.hop_limit) = (self.orig_index ^ 1, None);
        self.packets.reverse();
        self.ip_bytes.reverse();
        self.macs.reverse();
        self.tcp.swap_roles(is_late_syn);
        self.history = History::default();
        self.history.mark_flipped();
        self.history.add(1, b'H');
    }

    /// Counts a packet from `side` and updates the deadline.
    #[inline]
    pub fn count_packet(&mut self, side: usize, time: Micros, length: u32, segment: &Segment) {
        self.packets[side] += 1;
        self.ip_bytes[side] += u64::from(length);
        if !self.tcp.are_both_closed() {
            self.last_seen = self.last_seen.max(time);
        }
        self.deadline = match self.key.protocol() {
            Protocol::TCP => self.count_tcp_segment(side, segment),
            protocol => {
                self.bytes[side] += u64::from(segment.payload.length);
                if protocol == Protocol::UDP {
                    self.history.add_once(side, b'D');
                }
                if protocol == Protocol::UDP && is_dns_port(self.port(1)) {
                    self.compute_dns_deadline()
                } else {
                    self.last_seen + DATAGRAM_TIMEOUT
                }
            }
        };
    }

    #[inline]
    fn count_tcp_segment(&mut self, side: usize, segment: &Segment) -> Micros {
        let (finished, both_closed) = (self.tcp.is_finished, self.tcp.are_both_closed());
        self.tcp.update(side, segment, &mut self.history);
        let is_interactive = |port| matches!(port, 21..=23 | 513);
        if self.tcp.is_finished {
            // Only a side's closing restarts the grace period.
            if finished && both_closed == self.tcp.are_both_closed() {
                self.deadline
            } else {
                self.last_seen + GRACE_PERIOD
            }
        } else if self.tcp.is_attempt() {
            self.start + GRACE_PERIOD
        } else if (is_interactive(self.port(1)) || self.service == Service::Ssh) && self.tcp.was_accepted() {
            self.last_seen + HOUR
        } else {
            self.last_seen + 5 * MINUTE
        }
    }

    /// Zeek checks a DNS flow every ten seconds, and ends it if it has been idle for nine.
    fn compute_dns_deadline(&self) -> Micros {
        const PERIOD: Micros = 10 * SECOND;
        self.start + (self.last_seen - self.start + 9 * SECOND + PERIOD - 1) / PERIOD * PERIOD
    }

    /// The current counters, to be stored as those of the previous observation.
    pub fn snapshot_counters(&self) -> PreviousCounters {
        PreviousCounters {
            duration: self.last_seen - self.start,
            orig_packets: self.packets[0],
            orig_ip_bytes: self.ip_bytes[0],
            resp_packets: self.packets[1],
            resp_ip_bytes: self.ip_bytes[1],
        }
    }

    pub fn compute_id(&self) -> u64 {
        super::compute_fixed_hash((self.start, self.timer.sequence))
    }

    /// The record of the flow so far, without the annotator's part.
    pub fn to_flow(&self) -> Flow {
        let protocol = self.key.protocol();
        let history = self.history.to_text();
        let state = match (protocol, self.packets) {
            (Protocol::TCP, _) => self.tcp.conn_state(&history),
            (Protocol::UDP, [0, _]) => ConnState::Shr,
            (Protocol::UDP, [_, 0]) => ConnState::S0,
            (Protocol::UDP, _) => ConnState::Sf,
            _ => ConnState::Oth,
        };
        let duration = Some(self.last_seen - self.start).filter(|&duration| duration > 0);
        let side = |side: usize| FlowEndpoint {
            addr: self.addr(side),
            port: self.port(side),
            local: false,
            mac: self.macs[side],
            name: None,
            name_source: None,
            bytes: duration
                .map(|_| if protocol == Protocol::TCP { self.tcp.payload_bytes(side) } else { self.bytes[side] }),
            packets: Some(self.packets[side]),
            ip_bytes: Some(self.ip_bytes[side]),
        };
        let mut flow = Flow {
            start: self.start,
            uid: format_uid(self.compute_id()),
            orig: side(0),
            resp: side(1),
            protocol,
            service: self.service,
            duration,
            state: Some(state),
            missed_bytes: Some(self.tcp.missed_bytes),
            history,
            hop_limit: self.hop_limit,
            vlan: (self.vlan != 0).then_some(self.vlan),
            extra: None,
            facts: None,
        };
        if let Some(inspector) = &self.inspector {
            inspector.export(&mut flow);
        }
        flow
    }
}

/// An identifier in the style of Zeek's: `C`, then letters and digits.
pub fn format_uid(id: u64) -> CompactString {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let text: [u8; 14] =
        std::array::from_fn(|n| if n == 0 { b'C' } else { DIGITS[(id >> (5 * (n - 1))) as usize & 31] });
    CompactString::from_utf8(text).unwrap_or_default()
}
