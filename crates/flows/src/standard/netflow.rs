//! nProbe's rows, with the columns of the NetFlow data sets. IN is from the sender of a flow's first packet.

use std::sync::LazyLock;

use flowwarden_common::time::{Micros, SECOND};

use super::accumulator::{Accumulator, FlowTotals, Packet, PacketEffect};
use super::application::{ApplicationState, QUIC_PROTOCOL, UNKNOWN_PROTOCOL};
use super::statistics::Statistics;
use super::{ColumnType, StandardColumn};
use crate::Protocol;

const MILLISECOND: Micros = SECOND / 1000;
/// The inclusive upper bounds of the histogram of IP lengths.
const LENGTH_BOUNDS: [u32; 5] = [128, 256, 512, 1024, 1514];
/// The published tables hold this minus the duration: 2^32 microseconds, in milliseconds.
const WRAPPED_DURATION: f64 = 4_294_967.0;

const TIME_COLUMNS: &str = "FLOW_START_MILLISECONDS FLOW_END_MILLISECONDS";
const V2_COLUMNS: &str = "IPV4_SRC_ADDR L4_SRC_PORT IPV4_DST_ADDR L4_DST_PORT PROTOCOL L7_PROTO IN_BYTES IN_PKTS \
    OUT_BYTES OUT_PKTS TCP_FLAGS CLIENT_TCP_FLAGS SERVER_TCP_FLAGS FLOW_DURATION_MILLISECONDS DURATION_IN DURATION_OUT \
    MIN_TTL MAX_TTL LONGEST_FLOW_PKT SHORTEST_FLOW_PKT MIN_IP_PKT_LEN MAX_IP_PKT_LEN SRC_TO_DST_SECOND_BYTES \
    DST_TO_SRC_SECOND_BYTES RETRANSMITTED_IN_BYTES RETRANSMITTED_IN_PKTS RETRANSMITTED_OUT_BYTES RETRANSMITTED_OUT_PKTS \
    SRC_TO_DST_AVG_THROUGHPUT DST_TO_SRC_AVG_THROUGHPUT NUM_PKTS_UP_TO_128_BYTES NUM_PKTS_128_TO_256_BYTES \
    NUM_PKTS_256_TO_512_BYTES NUM_PKTS_512_TO_1024_BYTES NUM_PKTS_1024_TO_1514_BYTES TCP_WIN_MAX_IN TCP_WIN_MAX_OUT \
    ICMP_TYPE ICMP_IPV4_TYPE DNS_QUERY_ID DNS_QUERY_TYPE DNS_TTL_ANSWER FTP_COMMAND_RET_CODE";
const INTER_ARRIVAL_COLUMNS: &str = "SRC_TO_DST_IAT_MIN SRC_TO_DST_IAT_MAX SRC_TO_DST_IAT_AVG SRC_TO_DST_IAT_STDDEV \
    DST_TO_SRC_IAT_MIN DST_TO_SRC_IAT_MAX DST_TO_SRC_IAT_AVG DST_TO_SRC_IAT_STDDEV";

/// A version of the NetFlow feature set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetflowVersion {
    /// 43 columns, as nProbe's manual defines them.
    V2,
    /// The same with the defects of the published version 2 tables, which a model trained on those expects.
    V2Published,
    /// 53 columns, with times and inter-arrival statistics.
    V3,
}

impl NetflowVersion {
    pub(super) fn columns(self) -> &'static [StandardColumn] {
        static V3_COLUMNS: LazyLock<Vec<StandardColumn>> = LazyLock::new(|| {
            let to_column = |name: &'static str| match name {
                "IPV4_SRC_ADDR" => StandardColumn { name, column_type: ColumnType::Source },
                "IPV4_DST_ADDR" => StandardColumn { name, column_type: ColumnType::Destination },
                _ if name.ends_with("_SECOND_BYTES") => StandardColumn::real(name),
                _ => StandardColumn::integer(name),
            };
            let lists = [TIME_COLUMNS, V2_COLUMNS, INTER_ARRIVAL_COLUMNS];
            lists.into_iter().flat_map(str::split_whitespace).map(to_column).collect()
        });
        const V2_RANGE: std::ops::Range<usize> = 2..45;
        if self == Self::V3 { &V3_COLUMNS } else { &V3_COLUMNS[V2_RANGE] }
    }

    /// Whether `value` in `column` occurs only in [`Self::V2Published`].
    pub fn is_published_defect(column: &str, value: f64) -> bool {
        (column.eq_ignore_ascii_case("FLOW_DURATION_MILLISECONDS") && value > WRAPPED_DURATION / 2.0)
            || (column.eq_ignore_ascii_case("MIN_IP_PKT_LEN") && value == 0.0)
    }
}

#[derive(Default)]
pub struct NetflowState {
    directions: [DirectionState; 2],
    length_counts: [u32; LENGTH_BOUNDS.len()],
    ip_length: Option<(u32, u32)>,
    /// The extrema of the source's TTL.
    ttl: Option<(u8, u8)>,
    /// The type and code of the latest ICMP message.
    icmp_header: [u8; 2],
    application: ApplicationState,
}

#[derive(Default)]
struct DirectionState {
    inter_arrival: Statistics,
    last_seen: Micros,
    retransmitted_bytes: u64,
    retransmitted_packets: u32,
    /// The sequence number after the highest byte so far.
    next_sequence: Option<u32>,
    max_window: u16,
}

/// Widens the minimum and the maximum in `extrema` to include `value`.
#[inline]
fn update_extrema<T: Copy + Ord>(extrema: &mut Option<(T, T)>, value: T) {
    *extrema = Some(extrema.map_or((value, value), |(min, max)| (min.min(value), max.max(value))));
}

fn to_whole_milliseconds(microseconds: f64) -> f64 {
    (microseconds as Micros / MILLISECOND) as f64
}

impl Accumulator for NetflowVersion {
    type State = NetflowState;

    const ACTIVE_TIMEOUT: Micros = 120 * SECOND;

    /// nProbe 10 doubled the default, between the two versions of the data sets.
    fn get_idle_timeout(&self) -> Micros {
        if *self == Self::V3 { 60 * SECOND } else { 30 * SECOND }
    }

    #[inline]
    fn add_packet(&self, state: &mut NetflowState, totals: &FlowTotals, side: usize, packet: &Packet) -> PacketEffect {
        let (Packet { time, datagram, segment, .. }, sender) = (packet, &mut state.directions[side]);
        if totals.packets[side] > 0 {
            sender.inter_arrival.add((time - sender.last_seen).max(0));
        }
        sender.last_seen = sender.last_seen.max(*time);
        sender.max_window = sender.max_window.max(segment.window);
        update_extrema(&mut state.ip_length, datagram.length);
        if let Some(index) = LENGTH_BOUNDS.iter().position(|&bound| datagram.length <= bound) {
            state.length_counts[index] = state.length_counts[index].saturating_add(1);
        }
        if side == 0 && (totals.packets[0] > 0 || *self != Self::V2Published) {
            update_extrema(&mut state.ttl, datagram.hop_limit);
        }
        if datagram.protocol.is_icmp() {
            state.icmp_header = datagram.body.first_bytes().copied().unwrap_or_default();
        } else if segment.payload.length > 0 {
            state.application.add_payload(packet);
        }
        if datagram.protocol == Protocol::TCP && segment.payload.length > 0 {
            let end = segment.seq.wrapping_add(segment.payload.length);
            if sender.next_sequence.is_some_and(|next| end.wrapping_sub(next) as i32 <= 0) {
                sender.retransmitted_packets = sender.retransmitted_packets.saturating_add(1);
                sender.retransmitted_bytes += u64::from(datagram.length);
            } else {
                sender.next_sequence = Some(end);
            }
        }
        PacketEffect::Counted
    }

    fn compute_values(&self, state: &NetflowState, totals: &FlowTotals) -> Option<Vec<f64>> {
        let (is_published, application) = (*self == Self::V2Published, &state.application);
        let (directions, bytes) = (state.directions.each_ref(), totals.ip_bytes.map(|bytes| bytes as f64));
        let end = directions[0].last_seen.max(directions[1].last_seen);
        let duration = to_whole_milliseconds((end - totals.start) as f64);
        let durations = directions.map(|direction| to_whole_milliseconds(direction.inter_arrival.sum()));
        let (min_ttl, max_ttl) = state.ttl.unwrap_or_default();
        let (shortest, longest) = state.ip_length.unwrap_or_default();
        let protocol_number = match application.find_protocol_number(totals) {
            // In the published tables, nDPI has classified few flows that are not TCP.
            number if is_published && totals.protocol != Protocol::TCP && number != Some(QUIC_PROTOCOL) => {
                Some(UNKNOWN_PROTOCOL)
            }
            number => number,
        };

        let mut values = Vec::with_capacity(self.columns().len());
        if *self == Self::V3 {
            values.extend([totals.start, end].map(|time| (time / MILLISECOND) as f64));
        }
        let ([source_port, destination_port], address) = (totals.ports.map(f64::from), f64::NAN);
        values.extend([address, source_port, address, destination_port, totals.protocol.0.into()]);
        values.push(protocol_number.map_or(f64::NAN, f64::from));
        values.extend([bytes[0], totals.packets[0] as f64, bytes[1], totals.packets[1] as f64]);
        values.extend([totals.flags[0] | totals.flags[1], totals.flags[0], totals.flags[1]].map(f64::from));
        values.push(if is_published && duration > 0.0 { WRAPPED_DURATION - duration } else { duration });
        values.extend(durations);
        values.extend([min_ttl, max_ttl].map(f64::from));
        let min_ip_length = if is_published && totals.packets[1] == 0 { 0 } else { shortest };
        values.extend([longest, shortest, min_ip_length, longest].map(f64::from));
        let to_bytes_per_second = |side: usize| bytes[side] / (durations[side] / 1000.0).max(1.0);
        values.extend(if is_published { bytes } else { [0, 1].map(to_bytes_per_second) });
        for direction in directions {
            values.extend([direction.retransmitted_bytes as f64, direction.retransmitted_packets.into()]);
        }
        for (bytes, duration) in totals.ip_bytes.into_iter().zip(durations.map(|duration| duration as u64)) {
            let bits_per_second = if is_published {
                (bytes / (duration + 1)).saturating_mul(8000)
            } else {
                bytes.saturating_mul(8000) / duration.max(1)
            };
            values.push(bits_per_second as f64);
        }
        values.extend(state.length_counts.map(f64::from));
        values.extend(directions.map(|direction| f64::from(direction.max_window)));
        let ipv4_type = if totals.protocol == Protocol::ICMP { state.icmp_header[0] } else { 0 };
        values.extend([u16::from_be_bytes(state.icmp_header), ipv4_type.into()].map(f64::from));
        values.extend([application.dns_query_id, application.dns_query_type].map(f64::from));
        values.extend([application.dns_ttl.unwrap_or(0), application.ftp_reply_code.into()].map(f64::from));
        for DirectionState { inter_arrival: series, .. } in directions.into_iter().filter(|_| *self == Self::V3) {
            let statistics = [series.min(), series.max(), series.mean(), series.standard_deviation()];
            values.extend(statistics.map(to_whole_milliseconds));
        }
        Some(values)
    }
}
