use std::io::Write;

use flate2::write::GzEncoder;
use flowwarden_flows::{Flow, Inputs, Observation, ReadSettings, Sink};

use crate::support::*;

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// `resolution` is pcapng's `if_tsresol`.
fn build_pcapng(packets: &[Packet], encode_u32: fn(u32) -> [u8; 4], resolution: u8) -> Vec<u8> {
    let halves = |first: u32, second: u32| {
        encode_u32(if encode_u32(1)[0] == 1 { second << 16 | first } else { first << 16 | second })
    };
    let block = |kind: u32, mut body: Vec<u8>| {
        body.resize(body.len().next_multiple_of(4), 0);
        let length = encode_u32(body.len() as u32 + 12);
        [&encode_u32(kind)[..], &length, &body, &length].concat()
    };
    let mut bytes = block(0x0a0d_0d0a, [encode_u32(0x1a2b_3c4d), halves(1, 0), [0xff; 4], [0xff; 4]].concat());
    bytes.extend(block(1, [halves(1, 0), encode_u32(0), halves(9, 1), [resolution, 0, 0, 0], [0; 4]].concat()));
    let per_second = if resolution < 128 { 10u128.pow(resolution.into()) } else { 1 << (resolution - 128) };
    for (seconds, frame) in packets {
        let ticks = ((START as u128 + (seconds * 1e6).round() as u128) * per_second).div_ceil(1_000_000);
        let header =
            [0, (ticks >> 32) as u32, ticks as u32, frame.len() as u32, frame.len() as u32].map(encode_u32).concat();
        bytes.extend(block(6, [&header[..], frame].concat()));
    }
    bytes
}

#[test]
fn every_container_gives_the_same_flows() {
    let packets = build_http_connection(0.0, CLIENT, SERVER);
    let halves = build_pcap(&packets).split_at(100).0.to_vec();
    for bytes in [
        build_pcapng(&packets, u32::to_le_bytes, 6),
        build_pcapng(&packets, u32::to_be_bytes, 9),
        build_pcapng(&packets, u32::to_le_bytes, 128 + 30),
        compress_gzip(&build_pcapng(&packets, u32::to_le_bytes, 6)),
        [compress_gzip(&halves), compress_gzip(&build_pcap(&packets)[100..])].concat(),
    ] {
        assert_eq!(read_flows(bytes).unwrap().0, meter_packets(&packets));
    }
}

#[test]
fn truncated_capture_yields_complete_packets_and_a_warning() {
    let packets = build_http_connection(0.0, CLIENT, SERVER);
    for mut bytes in
        [build_pcap(&packets), build_pcapng(&packets, u32::to_le_bytes, 6), compress_gzip(&build_pcap(&packets))]
    {
        bytes.truncate(bytes.len() - 20);
        let (found, summary) = read_flows(bytes).unwrap();
        assert_eq!(found, meter_packets(&packets[..9]));
        assert_eq!(summary.warnings, ["input is cut off after 9 packets; all of those were read"]);
    }
}

#[test]
fn unsupported_input_is_refused_with_its_name() {
    let error = |bytes: &[u8]| read_flows(bytes).unwrap_err().to_string();
    assert_eq!(error(b""), "input is empty");
    assert!(error(b"\x89PNG\r\n\x1a\n and so on, and so on").starts_with("input is neither a capture"));
    assert!(error(&build_pcap_with(189, START, &[])).starts_with("input has link type 189"));
}

#[derive(Default)]
struct Timelines(Vec<Vec<Flow>>);

impl Sink for Timelines {
    fn on_observation(&mut self, observation: Observation) {
        self.0.last_mut().unwrap().push(observation.flow);
    }

    fn restart(&mut self) {
        self.0.push(Vec::new());
    }
}

#[test]
fn rotated_captures_are_one_timeline_and_overlapping_ones_are_not() {
    let (directory, packets) = (tempfile::tempdir().unwrap(), build_http_connection(0.0, CLIENT, SERVER));
    let timelines = || {
        let mut sink = Timelines(vec![Vec::new()]);
        Inputs::find(&[directory.path().into()]).unwrap().read(&ReadSettings::default(), &mut sink).unwrap();
        sink.0
    };
    // The file names are not in time order, and an unrelated file is among them.
    for (name, bytes) in
        [("b", build_pcap(&packets[..4])), ("a", build_pcap(&packets[4..])), ("notes", b"hello".to_vec())]
    {
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    assert_eq!(timelines(), [meter_packets(&packets)]);

    std::fs::write(
        directory.path().join("c"),
        build_pcap(&[(-500.0, build_udp_frame(CLIENT, SERVER, b"")), (500.0, build_udp_frame(CLIENT, SERVER, b""))]),
    )
    .unwrap();
    assert_eq!(timelines().len(), 2);
}
