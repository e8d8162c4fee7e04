//! A capture too large to hold in memory, for testing a sensor's table limits.

use std::io::{self, Write};
use std::net::Ipv4Addr;

use crate::packet::{Host, Packet, Payload, SYN, TcpStack, Transport};
use crate::recording::write_pcap;
use crate::scenario::DEFAULT_EPOCH;

const DURATION_SECONDS: u64 = 200;

/// Writes 200 seconds in which 192.168.1.9 receives one SYN from each of `sources` spoofed addresses, while
/// 192.168.1.66 probes one port of 192.168.1.77 per second.
pub fn write_spoofed_flood(sources: u32, out: impl Write) -> io::Result<()> {
    let syn = |src: Ipv4Addr, dst: u8, port: u16| Packet {
        time: 0.0,
        from: Host {
            addr: src.into(),
            mac: [2, 0, 0, 0, 0, u8::from(src.is_private())],
            is_remote: false,
            round_trip: 0.0,
            stack: TcpStack::Raw,
        },
        to: ([192, 168, 1, dst].into(), [2, 0, 0, 0, 0, dst]),
        transport: Transport::Tcp { ports: (src.to_bits() as u16 | 1024, port), flags: SYN, seq: 1, ack: 0 },
        payload: Payload::NONE,
    };
    let second = |second: u64| {
        let (start, indices) = (
            (DEFAULT_EPOCH as u64 + second) * 1_000_000,
            u64::from(sources) * second / DURATION_SECONDS..u64::from(sources) * (second + 1) / DURATION_SECONDS,
        );
        let (first, count) = (indices.start, indices.end - indices.start);
        // Multiplying by an odd factor permutes the 2^30 addresses from 16.0.0.0.
        let spoofed_address =
            move |index: u64| Ipv4Addr::from_bits((16 << 24) + (index as u32).wrapping_mul(0x9e37_79b1) % (1 << 30));
        let flood =
            indices.map(move |index| (start + (index - first) * 1_000_000 / count, syn(spoofed_address(index), 9, 80)));
        [(start, syn(Ipv4Addr::new(192, 168, 1, 66), 77, 1 + second as u16))].into_iter().chain(flood)
    };
    write_pcap((0..DURATION_SECONDS).flat_map(second), &[Vec::new()], 96, out)
}
