//! The payloads of one flow, so that mutations reach the protocol analyzers and not the packet headers.
//!
//! An input is the IP protocol and the server's port, then records of a flags byte, a two-byte length and a payload.
//! The flags are: 1, from the server; 2, the capture cuts it short; 4, after a gap; 8, overlapping; 16, after a pause.
#![no_main]

use flowwarden_common::time::{Micros, SECOND};
use flowwarden_flows::{LinkType, Meter, ReadSettings};

const ADDRS: [[u8; 4]; 2] = [[192, 168, 1, 20], [203, 0, 113, 7]];
const CLIENT_PORT: u16 = 40_000;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;
/// The bytes that a cut, a gap or an overlap spans.
const SHIFT_BYTES: u32 = 7;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[protocol, high, low], mut rest)) = bytes.split_first_chunk() else { return };
    let ports = [CLIENT_PORT, u16::from_be_bytes([high, low])];
    let (mut meter, mut observations) = (Meter::new(ReadSettings::default()), Vec::new());
    let sink = &mut |observation| observations.push(observation);
    let mut send = |time: Micros, side: usize, flags: u8, sequences: [u32; 2], payload: &[u8], missing_count: u32| {
        let ports = [ports[side], ports[1 - side]].map(u16::to_be_bytes).concat();
        let header = match protocol {
            ICMP => vec![if side == 0 { 8 } else { 0 }, 0, 0, 0, 0, 1, 0, 1],
            TCP => {
                let numbers = [sequences[side], sequences[1 - side]].map(u32::to_be_bytes).concat();
                [&ports[..], &numbers, &[0x50, flags, 1, 0, 0, 0, 0, 0]].concat()
            }
            _ => [&ports[..], &[0; 4]].concat(),
        };
        let length = (20 + header.len() + payload.len()) as u32 + missing_count;
        let [high, low] = (length as u16).to_be_bytes();
        let ip_header = [0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0];
        let frame = [&[2; 12][..], &[8, 0], &ip_header, &ADDRS[side], &ADDRS[1 - side], &header, payload].concat();
        meter.process_packet(time, LinkType::Ethernet, &frame, 14 + length, sink);
    };
    let (mut time, mut sequences) = (1_700_000_000 * SECOND, [1u32; 2]);
    send(time, 0, SYN, [0, 0], &[], 0);
    send(time, 1, SYN | ACK, [1, 0], &[], 0);
    while let Some((&[flags, high, low], tail)) = rest.split_first_chunk() {
        let payload;
        (payload, rest) = tail.split_at(usize::from(u16::from_be_bytes([high, low])).min(tail.len()));
        let (side, get_shift) = (usize::from(flags & 1), |flag: u8| if flags & flag != 0 { SHIFT_BYTES } else { 0 });
        time += if flags & 16 != 0 { 6 * SECOND } else { 1000 };
        sequences[side] = sequences[side].wrapping_add(get_shift(4)).wrapping_sub(get_shift(8));
        send(time, side, ACK, sequences, payload, get_shift(2));
        sequences[side] = sequences[side].wrapping_add(payload.len() as u32 + get_shift(2));
    }
    meter.finish(sink);
    flowwarden_fuzz::consume_observations(bytes, observations);
});
