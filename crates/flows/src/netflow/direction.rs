//! Determines the originator of an exported record. Timestamps are often too coarse to show who sent first.

use std::cmp::Ordering;

use super::record::{Orientation, Record, Sampling};
use crate::Protocol;
use crate::meter::is_server_port;
use crate::wire::transport::{ACK, FIN, RST, SYN};

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// Whether the destination of a record with both directions is the originator. `start_order` compares the first packet
/// of the source with that of the destination.
pub fn is_reversed(record: &Record, start_order: Ordering) -> bool {
    let (protocol, ports) = (record.protocol, [record.src.1, record.dst.1]);
    let flags = record.flags.map(|flags| flags.unwrap_or(0));
    // Each rule names the one side that has a property of an originator, or abstains.
    let select =
        |is_originator: &dyn Fn(usize) -> bool| (is_originator(0) != is_originator(1)).then(|| is_originator(1));
    let select_source = |orientation| (record.orientation == orientation).then_some(false);
    let select_earlier = || start_order.is_ne().then(|| start_order.is_gt());
    let has_handshake = flags[0] & flags[1] & SYN != 0;
    // The periodic records of a long connection start with a packet of either side.
    let is_midstream = !has_handshake && flags[0] & flags[1] & ACK != 0;
    select_source(Orientation::Initiator)
        .or_else(|| select(&|side| flags[side] & (SYN | ACK) == SYN))
        .or_else(|| select(&|side| protocol.is_icmp() && is_icmp_request(ports[side])))
        // A FIN, NULL or Xmas probe, and its refusal.
        .or_else(|| select(&|side| flags[side] & (ACK | RST) == 0 && is_reset(flags[1 - side])))
        .or_else(|| select_source(Orientation::FirstSender).filter(|_| !is_midstream))
        .or_else(|| select(&|side| !is_server_port(protocol, ports[side])))
        .or_else(|| select(&|side| !is_reset(flags[side])))
        .or_else(|| select_earlier().filter(|_| has_handshake))
        .or_else(|| select(&|side| protocol.has_ports() && ports[side] >= FIRST_UNPRIVILEGED_PORT))
        .or_else(|| select_earlier().filter(|_| !is_midstream))
        .or_else(|| select_source(Orientation::FirstRecord))
        .unwrap_or(protocol.has_ports() && ports[1] > ports[0])
}

/// Whether a record whose reverse direction had no packets, or was not exported, is a reply.
pub fn is_lone_reply(record: &Record) -> bool {
    let flags = record.flags[0].filter(|_| record.protocol == Protocol::TCP).unwrap_or(0) & (SYN | ACK | FIN | RST);
    let is_probe = flags & (SYN | ACK) == SYN || flags == FIN;
    let [from_server, to_server] = [record.src.1, record.dst.1].map(|port| is_server_port(record.protocol, port));
    match record.orientation {
        Orientation::Initiator => false,
        _ if to_server || is_probe => false,
        _ => from_server || flags == RST | ACK || (flags == SYN | ACK && record.sampling != Sampling::Complete),
    }
}

fn is_reset(flags: u8) -> bool {
    flags & !ACK == RST
}

/// An echo or timestamp request, or a neighbour solicitation.
fn is_icmp_request(icmp_type: u16) -> bool {
    matches!(icmp_type, 8 | 13 | 128 | 135)
}
