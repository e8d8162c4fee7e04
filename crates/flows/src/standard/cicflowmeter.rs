//! CICFlowMeter's rows. Its defects are reproduced, because the published tables hold them; `docs/feature-sets.md` lists
//! them by revision.

use std::sync::LazyLock;

use flowwarden_common::cicflowmeter::list_columns;
use flowwarden_common::time::{Micros, SECOND};

use super::accumulator::{Accumulator, FlowTotals, Packet, PacketEffect};
use super::statistics::Statistics;
use super::{ColumnType, StandardColumn, is_same_name};
use crate::Protocol;
use crate::wire::ip;
use crate::wire::transport::{self, ACK, CWR, ECE, FIN, PSH, RST, SYN, URG};

/// A longer inter-arrival time is an idle period.
const ACTIVITY_TIMEOUT: Micros = 5 * SECOND;
/// A longer inter-arrival time separates subflows, and bulk transfers.
const MAX_BURST_GAP: Micros = SECOND;
const MIN_BULK_PACKETS: u64 = 4;
/// Ethernet pads a shorter IP packet to this length.
const MIN_ETHERNET_PAYLOAD: u32 = 46;
const MIN_TCP_HEADER_LENGTH: u32 = 20;
/// The flag in each of the columns from FIN to ECE.
const FLAG_ORDER: [u8; 8] = [FIN, SYN, RST, PSH, ACK, URG, CWR, ECE];
/// The 2017 revision writes them in the iteration order of a hash map, under the same header.
const FLAG_ORDER_2017: [u8; 8] = [RST, PSH, ECE, SYN, ACK, FIN, URG, CWR];
const FORWARD: usize = 0;
const BACKWARD: usize = 1;

/// A revision of CICFlowMeter, in the order of `flowwarden_common::cicflowmeter::CicColumn::names`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CicRevision {
    /// The build that made CICIDS2017.
    Of2017,
    /// From June 2018 to October 2019.
    Of2018,
    /// Since July 2021.
    Latest,
}

impl CicRevision {
    pub(super) fn columns(self) -> &'static [StandardColumn] {
        static COLUMNS: LazyLock<[Vec<StandardColumn>; 3]> = LazyLock::new(|| {
            [CicRevision::Of2017, CicRevision::Of2018, CicRevision::Latest].map(CicRevision::build_columns)
        });
        &COLUMNS[self as usize]
    }

    fn build_columns(self) -> Vec<StandardColumn> {
        let mut columns = Vec::new();
        for column in list_columns() {
            let column_type = match column.type_name {
                "flow-id" => ColumnType::FlowId,
                "source" => ColumnType::Source,
                "destination" => ColumnType::Destination,
                "timestamp" => ColumnType::Timestamp,
                "real" => ColumnType::Real,
                _ => ColumnType::Integer,
            };
            let name = column.names[self as usize];
            columns.push(StandardColumn { name, column_type });
            // That revision repeats a column here. The suffix is the one that pandas and the table reader give it.
            if self == Self::Of2017 && name == "Avg Bwd Segment Size" {
                columns.push(StandardColumn::integer("Fwd Header Length.1"));
            }
        }
        columns
    }

    /// This revision's name of the column that any revision calls `name`.
    pub(super) fn translate_name(self, name: &str) -> Option<&'static str> {
        let column = list_columns().find(|column| column.names.iter().any(|known| is_same_name(known, name)))?;
        Some(column.names[self as usize])
    }
}

pub struct CicAccumulator {
    revision: CicRevision,
    /// The tool skips IPv6, which a detector must not.
    skips_ipv6: bool,
    /// The 2017 revision reports this as the header length of a UDP packet.
    last_tcp_header_length: u32,
}

#[derive(Default)]
pub struct CicState {
    directions: [DirectionState; 2],
    inter_arrival: Statistics,
    active: Statistics,
    idle: Statistics,
    active_since: Micros,
    bulk: BulkState,
    /// The number of packets with each flag, by its bit index.
    flag_counts: [u32; 8],
    first_payload_length: u32,
    first_flags: u8,
    has_forward_fin: bool,
    subflow_count: u32,
    forward_data_packets: u32,
    min_forward_header_length: u32,
}

#[derive(Default)]
struct DirectionState {
    payload_length: Statistics,
    inter_arrival: Statistics,
    last_seen: Micros,
    header_bytes: u64,
    /// The first forward TCP window, or the last backward one.
    window: Option<u16>,
}

/// The tool assigns the payloads of both directions to the backward bulk.
#[derive(Default)]
struct BulkState {
    run: BulkTotals,
    completed: BulkTotals,
    completed_count: u32,
    last_payload_at: Micros,
}

#[derive(Clone, Copy, Default)]
struct BulkTotals {
    packets: u64,
    bytes: u64,
    duration: Micros,
}

impl BulkState {
    #[inline]
    fn add_payload(&mut self, time: Micros, length: u32) {
        let gap = time - std::mem::replace(&mut self.last_payload_at, time);
        if self.run.packets == 0 || gap > MAX_BURST_GAP {
            (self.completed_count, self.completed) = self.sum_bulks();
            self.run = BulkTotals::default();
        } else {
            self.run.duration += gap;
        }
        self.run.packets += 1;
        self.run.bytes += u64::from(length);
    }

    /// The number of bulks and their totals, with the current run if it is long enough.
    fn sum_bulks(&self) -> (u32, BulkTotals) {
        let Self { run, completed, completed_count, .. } = *self;
        if run.packets < MIN_BULK_PACKETS {
            return (completed_count, completed);
        }
        let (packets, bytes) = (completed.packets + run.packets, completed.bytes + run.bytes);
        (completed_count + 1, BulkTotals { packets, bytes, duration: completed.duration + run.duration })
    }

    /// The bytes and the packets of a bulk, and the bytes per second.
    fn compute_averages(&self) -> [f64; 3] {
        let (count, totals) = self.sum_bulks();
        let [bytes, packets] = [totals.bytes as f64, totals.packets as f64];
        let seconds = totals.duration as f64 / 1e6;
        [divide_whole(bytes, count.into()), divide_whole(packets, count.into()), divide_whole(bytes, seconds)]
    }
}

/// The truncated quotient, or 0 for the divisor 0.
#[inline]
fn divide_whole(dividend: f64, divisor: f64) -> f64 {
    if divisor == 0.0 { 0.0 } else { (dividend / divisor) as i64 as f64 }
}

impl CicAccumulator {
    pub fn new(revision: CicRevision, skips_ipv6: bool) -> Self {
        Self { revision, skips_ipv6, last_tcp_header_length: MIN_TCP_HEADER_LENGTH }
    }

    /// The effect of a packet other than a flow's first.
    #[inline]
    fn find_effect(&self, state: &mut CicState, direction: usize, flags: u8) -> PacketEffect {
        match (self.revision, flags & FIN != 0) {
            (CicRevision::Latest, true) if direction == FORWARD => {
                let is_repeated = std::mem::replace(&mut state.has_forward_fin, true);
                if is_repeated { PacketEffect::Ignored } else { PacketEffect::Counted }
            }
            (CicRevision::Latest, false) if flags & RST != 0 => PacketEffect::Ended,
            (_, true) => PacketEffect::Ended,
            (_, false) => PacketEffect::Counted,
        }
    }

    /// The direction that a flow's first packet is counted in, whoever sent it.
    fn get_first_direction(&self) -> usize {
        if self.revision == CicRevision::Of2018 { BACKWARD } else { FORWARD }
    }
}

/// Replaces an ICMP error by the UDP datagram that it quotes, under the outer addresses.
fn decode_quoted_udp<'a>(packet: &Packet<'a>) -> Option<transport::Segment<'a>> {
    const ERROR_TYPES: [u8; 5] = [3, 4, 5, 11, 12];
    packet.datagram.body.bytes.first().filter(|icmp_type| ERROR_TYPES.contains(icmp_type))?;
    let quote = packet.segment.payload;
    let mut quoted = ip::decode_v4(quote).ok().filter(|quoted| quoted.protocol == Protocol::UDP)?;
    let missing_length = quoted.length.saturating_sub(quote.length);
    quoted.body = quoted.body.with_length(quoted.body.length.saturating_sub(missing_length));
    transport::decode(&quoted).ok()
}

impl Accumulator for CicAccumulator {
    type State = CicState;

    const ACTIVE_TIMEOUT: Micros = 120 * SECOND;
    const INHERITS_SOURCE: bool = true;

    /// The tool has none.
    fn get_idle_timeout(&self) -> Micros {
        2 * Self::ACTIVE_TIMEOUT
    }

    #[inline]
    fn decode_packet(&mut self, packet: &mut Packet) -> bool {
        if self.skips_ipv6 && packet.datagram.src.as_v4().is_none() {
            return false;
        }
        if packet.datagram.protocol == Protocol::ICMP
            && let Some(segment) = decode_quoted_udp(packet)
        {
            (packet.datagram.protocol, packet.segment) = (Protocol::UDP, segment);
            packet.header_length = transport::UDP_HEADER_LENGTH;
        }
        if !packet.datagram.protocol.has_ports() {
            (packet.datagram.protocol, packet.segment.payload.length) = (Protocol(0), 0);
        } else if self.revision == CicRevision::Of2017 {
            packet.segment.payload.length += MIN_ETHERNET_PAYLOAD.saturating_sub(packet.datagram.length);
            if packet.datagram.protocol == Protocol::TCP {
                self.last_tcp_header_length = packet.header_length;
            }
            packet.header_length = self.last_tcp_header_length;
        }
        true
    }

    #[inline]
    fn add_packet(&self, state: &mut CicState, totals: &FlowTotals, side: usize, packet: &Packet) -> PacketEffect {
        let Packet { time, datagram, segment, header_length } = packet;
        let (is_first, is_latest) = (totals.packet_count() == 0, self.revision == CicRevision::Latest);
        // The tool tells the directions apart by address only.
        let mut direction = if datagram.src == datagram.dst { FORWARD } else { side };
        let mut effect = PacketEffect::Counted;
        if is_first {
            direction = self.get_first_direction();
            (state.first_payload_length, state.first_flags) = (segment.payload.length, segment.flags);
            state.active_since = *time;
        } else {
            effect = self.find_effect(state, direction, segment.flags);
            if effect == PacketEffect::Ignored {
                return effect;
            }
            let gap = time - totals.last_seen;
            state.inter_arrival.add(gap);
            state.subflow_count += u32::from(gap > MAX_BURST_GAP);
            if gap > ACTIVITY_TIMEOUT && (is_latest || effect != PacketEffect::Ended) {
                if totals.last_seen > state.active_since {
                    state.active.add(totals.last_seen - state.active_since);
                }
                state.idle.add(gap);
                state.active_since = *time;
            }
        }
        if is_first || is_latest {
            for (bit, count) in state.flag_counts.iter_mut().enumerate() {
                *count = count.wrapping_add(u32::from(segment.flags >> bit & 1));
            }
        }
        if is_latest && segment.payload.length > 0 {
            state.bulk.add_payload(*time, segment.payload.length);
        }
        if direction == FORWARD && is_first {
            state.min_forward_header_length = *header_length;
        } else if direction == FORWARD {
            state.min_forward_header_length = state.min_forward_header_length.min(*header_length);
            state.forward_data_packets = state.forward_data_packets.saturating_add((segment.payload.length > 0).into());
        }
        let sender = &mut state.directions[direction];
        if sender.payload_length.count() > 0.0 {
            sender.inter_arrival.add(time - sender.last_seen);
        }
        sender.last_seen = *time;
        sender.payload_length.add(segment.payload.length.into());
        sender.header_bytes += u64::from(*header_length);
        if datagram.protocol == Protocol::TCP && (is_first || direction == BACKWARD) {
            sender.window = Some(segment.window);
        }
        effect
    }

    fn compute_values(&self, state: &CicState, totals: &FlowTotals) -> Option<Vec<f64>> {
        if totals.packet_count() < 2 {
            return None;
        }
        let is_latest = self.revision == CicRevision::Latest;
        let [forward, backward] = state.directions.each_ref().map(|direction| &direction.payload_length);
        let header_bytes = state.directions.each_ref().map(|direction| direction.header_bytes as f64);
        let duration = (totals.last_seen - totals.start) as f64;
        let (seconds, packet_count) = (duration / 1e6, forward.count() + backward.count());
        // The first payload enters these statistics twice.
        let mut lengths = forward.merge(backward);
        lengths.add(state.first_payload_length.into());
        let summarize = |series: &Statistics| [series.mean(), series.standard_deviation(), series.max(), series.min()];

        let mut values = Vec::with_capacity(self.revision.columns().len());
        let ([source_port, destination_port], text) = (totals.ports.map(f64::from), f64::NAN);
        values.extend([text, text, source_port, text, destination_port, totals.protocol.0.into(), text, duration]);
        values.extend([forward.count(), backward.count(), forward.sum(), backward.sum()]);
        for series in [forward, backward] {
            values.extend([series.max(), series.min(), series.mean(), series.standard_deviation()]);
        }
        values.extend([(forward.sum() + backward.sum()) / seconds, packet_count / seconds]);
        values.extend(summarize(&state.inter_arrival));
        for DirectionState { inter_arrival, .. } in &state.directions {
            values.push(inter_arrival.sum());
            values.extend(summarize(inter_arrival));
        }
        for flag in [PSH, URG] {
            let is_set = |direction| direction == self.get_first_direction() && state.first_flags & flag != 0;
            values.extend([FORWARD, BACKWARD].map(|direction| f64::from(is_set(direction))));
        }
        values.extend(header_bytes);
        values.extend([forward, backward].map(|series| if duration > 0.0 { series.count() / seconds } else { 0.0 }));
        let variance = lengths.variance();
        values.extend([lengths.min(), lengths.max(), lengths.mean(), variance.sqrt(), variance]);
        let flag_order = if self.revision == CicRevision::Of2017 { FLAG_ORDER_2017 } else { FLAG_ORDER };
        values.extend(flag_order.map(|flag| f64::from(state.flag_counts[flag.trailing_zeros() as usize])));
        values.push(divide_whole(backward.count(), forward.count()));
        values.extend([lengths.sum() / packet_count, forward.mean(), backward.mean()]);
        values.extend((self.revision == CicRevision::Of2017).then_some(header_bytes[FORWARD]));
        values.extend([0.0; 3]);
        values.extend(state.bulk.compute_averages());
        let subflow_count = if is_latest { state.subflow_count.into() } else { 1.0 };
        for series in [forward, backward] {
            values.extend([series.count(), series.sum()].map(|total| divide_whole(total, subflow_count)));
        }
        let absent_window = if is_latest { 0.0 } else { -1.0 };
        values.extend(state.directions.each_ref().map(|direction| direction.window.map_or(absent_window, f64::from)));
        values.extend([state.forward_data_packets, state.min_forward_header_length].map(f64::from));
        values.extend(summarize(&state.active));
        values.extend(summarize(&state.idle));
        Some(values)
    }
}
