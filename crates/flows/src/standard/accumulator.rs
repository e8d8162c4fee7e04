//! The interface between the meter and a feature set's per-flow state.

use flowwarden_common::time::Micros;

use crate::Protocol;
use crate::wire::ip::Datagram;
use crate::wire::transport::Segment;

/// One packet, as a tool sees it.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub time: Micros,
    pub datagram: Datagram<'a>,
    /// Its ports are 0 unless the protocol is TCP or UDP.
    pub segment: Segment<'a>,
    /// The length of the TCP or UDP header.
    pub header_length: u32,
}

/// What every set counts of a flow. Side 0 is the tool's source and side 1 its destination.
#[derive(Clone, Copy, Default)]
pub struct FlowTotals {
    pub start: Micros,
    pub last_seen: Micros,
    pub packets: [u64; 2],
    pub ip_bytes: [u64; 2],
    pub payload_bytes: [u64; 2],
    pub ports: [u16; 2],
    /// The union of the TCP flags.
    pub flags: [u8; 2],
    pub protocol: Protocol,
}

impl FlowTotals {
    #[inline]
    pub fn add_packet(&mut self, side: usize, packet: &Packet) {
        self.last_seen = packet.time;
        self.packets[side] += 1;
        self.ip_bytes[side] += u64::from(packet.datagram.length);
        self.payload_bytes[side] += u64::from(packet.segment.payload.length);
        self.flags[side] |= packet.segment.flags;
    }

    #[inline]
    pub fn packet_count(&self) -> u64 {
        self.packets[0] + self.packets[1]
    }
}

/// What a packet does to its flow.
#[derive(Clone, Copy, PartialEq)]
pub enum PacketEffect {
    Counted,
    /// It is counted, and the flow ends.
    Ended,
    Ignored,
}

/// How one tool cuts flows and computes their rows.
pub trait Accumulator: Send + 'static {
    /// The state of one open flow.
    type State: Default + Send;

    /// A flow ends when it is older than this.
    const ACTIVE_TIMEOUT: Micros;
    /// Whether the flow that follows a timeout has the source of the flow before it.
    const INHERITS_SOURCE: bool = false;

    /// A flow ends after this long without a packet.
    fn get_idle_timeout(&self) -> Micros;

    /// Changes `packet` to what the tool decodes. Returns false if the tool skips it.
    fn decode_packet(&mut self, _packet: &mut Packet) -> bool {
        true
    }

    /// Adds a packet from `side`, which `totals` does not include yet.
    fn add_packet(&self, state: &mut Self::State, totals: &FlowTotals, side: usize, packet: &Packet) -> PacketEffect;

    /// The value of each column; `None` if the tool discards the flow.
    fn compute_values(&self, state: &Self::State, totals: &FlowTotals) -> Option<Vec<f64>>;
}
