use std::io::Cursor;

use etherparse::PacketBuilder;
use flowwarden_common::time::Micros;
use flowwarden_flows::{Flow, Inputs, Observation, OutputMode, ReadSettings, ReadSummary, Result};
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

pub const CLIENT: SocketEndpoint = ([192, 168, 1, 20], 40_000);
pub const SERVER: SocketEndpoint = ([203, 0, 113, 7], 80);
pub const START: Micros = 1_700_000_000_000_000;

pub type SocketEndpoint = ([u8; 4], u16);
/// Seconds from [`START`], and an Ethernet frame.
pub type Packet = (f64, Vec<u8>);

pub fn build_seeded_config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, failure_persistence: None, ..ProptestConfig::default() }
}

fn derive_mac(end: SocketEndpoint) -> [u8; 6] {
    [2, 0, 0, 0, 0, end.0[3]]
}

/// `flags` is made of the letters S, A, F and R.
pub fn build_tcp_frame(
    from: SocketEndpoint,
    to: SocketEndpoint,
    flags: &str,
    seq: u32,
    ack: u32,
    payload: &[u8],
) -> Vec<u8> {
    let mut builder =
        PacketBuilder::ethernet2(derive_mac(from), derive_mac(to)).ipv4(from.0, to.0, 64).tcp(from.1, to.1, seq, 1000);
    for flag in flags.chars() {
        builder = match flag {
            'S' => builder.syn(),
            'A' => builder.ack(ack),
            'F' => builder.fin(),
            _ => builder.rst(),
        };
    }
    let mut frame = Vec::new();
    builder.write(&mut frame, payload).unwrap();
    frame
}

pub fn build_udp_frame(from: SocketEndpoint, to: SocketEndpoint, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(derive_mac(from), derive_mac(to))
        .ipv4(from.0, to.0, 64)
        .udp(from.1, to.1)
        .write(&mut frame, payload)
        .unwrap();
    frame
}

/// A whole HTTP connection of 16 bytes up and 100 down, in 0.8 seconds.
pub fn build_http_connection(time: f64, client: SocketEndpoint, server: SocketEndpoint) -> Vec<Packet> {
    let frames = [
        build_tcp_frame(client, server, "S", 100, 0, b""),
        build_tcp_frame(server, client, "SA", 500, 101, b""),
        build_tcp_frame(client, server, "A", 101, 501, b""),
        build_tcp_frame(client, server, "A", 101, 501, b"GET / HTTP/1.0\r\n"),
        build_tcp_frame(server, client, "A", 501, 117, b""),
        build_tcp_frame(server, client, "A", 501, 117, &[b'x'; 100]),
        build_tcp_frame(client, server, "A", 117, 601, b""),
        build_tcp_frame(client, server, "FA", 117, 601, b""),
        build_tcp_frame(server, client, "FA", 601, 118, b""),
        build_tcp_frame(client, server, "A", 118, 602, b""),
    ];
    frames.into_iter().enumerate().map(|(n, frame)| (time + 0.1 * n as f64, frame)).collect()
}

pub fn build_pcap_with(link: u32, start: Micros, packets: &[Packet]) -> Vec<u8> {
    let mut bytes = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, link].map(u32::to_le_bytes).concat();
    for (seconds, frame) in packets {
        let (time, length) = (start + (seconds * 1e6).round() as Micros, frame.len() as u32);
        bytes.extend(
            [(time / 1_000_000) as u32, (time % 1_000_000) as u32, length, length].map(u32::to_le_bytes).concat(),
        );
        bytes.extend(frame);
    }
    bytes
}

pub fn build_pcap(packets: &[Packet]) -> Vec<u8> {
    build_pcap_with(1, START, packets)
}

pub fn read_observations(
    bytes: impl Into<Vec<u8>>,
    settings: &ReadSettings,
) -> Result<(Vec<Observation>, ReadSummary)> {
    let mut observations = Vec::new();
    let summary = Inputs::read_from("input", Cursor::new(bytes.into()), settings, &mut |observation| {
        observations.push(observation)
    })?;
    Ok((observations, summary))
}

pub fn read_flows(bytes: impl Into<Vec<u8>>) -> Result<(Vec<Flow>, ReadSummary)> {
    let (observations, summary) =
        read_observations(bytes, &ReadSettings { mode: OutputMode::Records, ..ReadSettings::default() })?;
    Ok((observations.into_iter().map(|observation| observation.flow).collect(), summary))
}

pub fn meter_packets(packets: &[Packet]) -> Vec<Flow> {
    read_flows(build_pcap(packets)).unwrap().0
}

/// State, history, and each side's bytes and packets.
pub fn summarize_flow(flow: &Flow) -> String {
    let [orig, resp] = [&flow.orig, &flow.resp]
        .map(|side| format!("{}/{}", side.bytes.map_or("-".into(), |bytes| bytes.to_string()), side.packets.unwrap()));
    format!("{} {} {orig} {resp}", flow.state.unwrap(), flow.history)
}
