//! Packet counts for the TCP sessions of a firewall that counts only payload. Most features are ratios of packets, and
//! without them a failing channel or a scan goes unnoticed.

use crate::{Observation, Protocol};

const MAX_SEGMENT_BYTES: u64 = 1460;
const HEADER_BYTES: u64 = 40;
/// The SYN, the ACK and the FIN of each side.
const CONTROL_PACKETS: u64 = 3;

/// A copy of `observation` with the fewest packets that can carry its payload, if it has no other counters and no state.
#[inline]
pub(super) fn add_packet_counts(observation: &Observation) -> Option<Box<Observation>> {
    let flow = &observation.flow;
    if flow.state.is_some() || flow.protocol != Protocol::TCP || flow.orig.packets.or(flow.orig.ip_bytes).is_some() {
        return None;
    }
    let payloads = [flow.orig.bytes?, flow.resp.bytes?];
    // A session without any payload is taken for an unanswered SYN.
    let packets = if payloads == [0, 0] {
        [1, 0]
    } else {
        payloads.map(|bytes| CONTROL_PACKETS + bytes.div_ceil(MAX_SEGMENT_BYTES))
    };
    let mut estimated = Box::new(observation.clone());
    for (index, side) in [&mut estimated.flow.orig, &mut estimated.flow.resp].into_iter().enumerate() {
        side.packets = Some(packets[index]);
        side.ip_bytes = Some(payloads[index].saturating_add(packets[index] * HEADER_BYTES));
    }
    Some(estimated)
}
