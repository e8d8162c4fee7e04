//! Link types, switch tags and mirrors: each gives the flow of the plain Ethernet capture, or says what it skipped.

use flowwarden_flows::{Flow, Service, SkipReason};
use proptest::prelude::*;

use crate::support::*;

const SNAP: [u8; 6] = [0xaa, 0xaa, 3, 0, 0, 0];
const RADIOTAP: [u8; 8] = [0, 0, 8, 0, 0, 0, 0, 0];
const COLLECTOR: [u8; 4] = [192, 168, 1, 99];

/// Converts an Ethernet frame.
type Encoder = fn(&[u8]) -> Vec<u8>;

fn insert_tag(frame: &[u8], tag: &[u8]) -> Vec<u8> {
    [&frame[..12], tag, &frame[12..]].concat()
}

fn prefix_packet(header: &[u8], frame: &[u8]) -> Vec<u8> {
    [header, &frame[14..]].concat()
}

fn pad_header(start: &[u8], size: usize) -> Vec<u8> {
    [start, &vec![0; size - start.len()]].concat()
}

/// A data frame to the access point.
fn encode_wifi(frame: &[u8]) -> Vec<u8> {
    [&[0x08, 0x01, 0, 0], &[2; 6][..], &frame[6..12], &frame[..6], &[0, 0], &SNAP, &frame[12..]].concat()
}

fn encode_in_udp(port: u16, header: &[u8], frame: &[u8]) -> Vec<u8> {
    build_udp_frame(([192, 168, 1, 1], 50_000), (COLLECTOR, port), &[header, frame].concat())
}

fn encode_pcap_record(frame: &[u8], radio_header: &[u8]) -> Vec<u8> {
    let wifi = encode_wifi(frame);
    let header = [0, 0, wifi.len() as u32, wifi.len() as u32].map(u32::to_be_bytes).concat();
    encode_in_udp(5555, &[&header, radio_header].concat(), &wifi)
}

/// The name, the link type, whether both MAC addresses survive, and the conversion.
const ENCODINGS: [(&str, u32, bool, Encoder); 32] = [
    ("PPP", 9, false, |frame| prefix_packet(&[0xff, 3, 0, 0x21], frame)),
    ("compressed PPP", 9, false, |frame| prefix_packet(&[0x21], frame)),
    ("PPP with direction", 204, false, |frame| prefix_packet(&[1, 0, 0x21], frame)),
    ("PPPoE", 51, false, |frame| prefix_packet(&[0x11, 0, 0, 1, 0, 0, 0, 0x21], frame)),
    ("Cisco HDLC", 104, false, |frame| prefix_packet(&[0x0f, 0, 8, 0], frame)),
    ("NFLOG", 239, false, |frame| prefix_packet(&[2, 0, 0, 5, 6, 0, 10, 0, b'a', 0, 0, 0, 255, 0, 9, 0], frame)),
    ("big-endian NFLOG", 239, false, |frame| prefix_packet(&[2, 0, 0, 5, 0, 8, 0, 1, 8, 0, 2, 0, 0, 255, 0, 9], frame)),
    ("pflog", 117, false, |frame| prefix_packet(&pad_header(&[61, 2], 64), frame)),
    ("OpenBSD pflog", 117, false, |frame| prefix_packet(&pad_header(&[100, 2], 100), frame)),
    ("FreeBSD pflog", 117, false, |frame| prefix_packet(&pad_header(&[68, 2], 72), frame)),
    ("PKTAP", 258, true, |frame| [&pad_header(&[108, 0, 0, 0, 1, 0, 0, 0, 1], 108), frame].concat()),
    ("PKTAP of raw IP", 149, false, |frame| prefix_packet(&pad_header(&[108, 0, 0, 0, 1, 0, 0, 0, 12], 108), frame)),
    ("802.11", 105, true, encode_wifi),
    ("802.11 labelled as Ethernet", 1, true, encode_wifi),
    ("PPI", 192, true, |frame| [vec![0, 0, 8, 0, 105, 0, 0, 0], encode_wifi(frame)].concat()),
    ("Prism", 119, true, |frame| [pad_header(&[0x44], 144), encode_wifi(frame)].concat()),
    ("radiotap", 127, true, |frame| [&RADIOTAP, &encode_wifi(frame)[..]].concat()),
    ("padded QoS from the access point, with a checksum", 127, true, |frame| {
        let radiotap = [0, 0, 17, 0, 3, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 0x30];
        [&radiotap[..], &[0x88, 2, 0, 0], &frame[..6], &[2; 6], &frame[6..12], &[0; 6], &SNAP, &frame[12..], &[9; 4]]
            .concat()
    }),
    ("A-MSDU", 105, true, |frame| {
        let other = [&[4; 12][..], &[0, 9], &SNAP, &[0x88, 0xcc, 0, 0]].concat();
        let length = (frame.len() as u16 - 6).to_be_bytes();
        [&pad_header(&[0x88, 2], 24)[..], &[0x80, 0], &other, &frame[..12], &length, &SNAP, &frame[12..]].concat()
    }),
    ("DSA", 284, true, |frame| insert_tag(frame, &[0xc0, 8, 0, 1])),
    ("EDSA", 285, true, |frame| insert_tag(frame, &[0xda, 0xda, 0, 0, 0xc0, 8, 0, 1])),
    ("Broadcom prefix", 282, true, |frame| [&[0, 0, 0x20, 1], frame].concat()),
    ("MediaTek tag labelled as Ethernet", 1, true, |frame| insert_tag(frame, &[0, 2, 0, 0])),
    ("Realtek tag", 1, true, |frame| insert_tag(frame, &[0x88, 0x99, 4, 0, 0, 0, 0, 1])),
    ("TrustSec", 1, true, |frame| insert_tag(frame, &[0x89, 0x09, 1, 1, 0, 1, 0, 7])),
    ("TTAG and VN-Tag", 1, true, |frame| insert_tag(frame, &[0x89, 0x88, 0, 0, 0, 0, 0, 0, 0x89, 0x26, 0, 0, 0, 1])),
    ("TZSP", 1, true, |frame| encode_in_udp(37_008, &[1, 0, 0, 1, 1], frame)),
    ("TZSP of 802.11 with tags", 1, true, |frame| {
        encode_in_udp(9000, &[1, 0, 0, 18, 0, 10, 1, 200, 1], &encode_wifi(frame))
    }),
    ("Aruba switch", 1, true, |frame| encode_in_udp(9999, &[0; 12], frame)),
    ("Aruba type 0", 1, true, |frame| encode_pcap_record(frame, &[])),
    ("Aruba type 3", 1, true, |frame| encode_pcap_record(frame, &[0, 12, 6, 80])),
    ("Aruba type 6", 1, true, |frame| encode_in_udp(5555, &RADIOTAP, &encode_wifi(frame))),
];

fn build_capture(link: u32, encode: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let packets = build_http_connection(0.0, CLIENT, SERVER).into_iter().map(|(time, frame)| (time, encode(&frame)));
    build_pcap_with(link, START, &Vec::from_iter(packets))
}

#[test]
fn every_encapsulation_gives_the_flow_of_the_plain_capture() {
    let expected = &meter_packets(&build_http_connection(0.0, CLIENT, SERVER))[0];
    for (name, link, has_macs, encode) in ENCODINGS {
        let (mut flows, summary) =
            read_flows(build_capture(link, encode)).unwrap_or_else(|error| panic!("{name}: {error}"));
        flows.retain(|flow| flow.service != Service::Mirror);
        let [flow] = &mut flows[..] else { panic!("{name}: {flows:?}") };
        if !has_macs {
            (flow.orig.mac, flow.resp.mac) = (expected.orig.mac, expected.resp.mac);
        }
        assert_eq!(&Flow { uid: expected.uid.clone(), extra: None, ..flow.clone() }, expected, "{name}");
        assert_eq!(summary.failures, [""; 0], "{name}");
    }
}

#[test]
fn a_capture_that_is_not_understood_is_an_error_with_its_cause() {
    let cases: [(u32, Encoder, &str); 4] = [
        (
            105,
            |frame| [&[0x08, 0x41], &[7; 22][..], frame].concat(),
            "encrypted 802.11 frames; capture on the access point",
        ),
        (105, |_| pad_header(&[0x80], 60), "link control frames"),
        (1, |frame| insert_tag(frame, &[0x88, 0xe5, 1, 2, 3, 4, 5, 6]), "frames of EtherType 0x88e5"),
        (1, |frame| encode_in_udp(5247, &[7; 9], &frame[14..]), "packets inside an unknown tunnel on UDP port 5247"),
    ];
    for (link, encode, cause) in cases {
        let error = read_flows(build_capture(link, encode)).unwrap_err().to_string();
        assert!(error.contains(&format!("10 of 10 are {cause}")), "{error}");
    }
}

#[test]
fn a_capture_of_netflow_datagrams_warns_that_their_records_are_not_read() {
    let (flows, summary) = read_flows(build_capture(1, |_| encode_in_udp(2055, &[0, 5, 0, 1], &[0; 68]))).unwrap();
    assert!(flows.len() == 1 && summary.warnings[0].contains("records are not read from a capture"));
}

#[test]
fn unread_frames_are_a_failure_only_if_they_are_the_majority() {
    let read_with = |ethertype: u16, count: usize| {
        let frame = [&[2; 12][..], &ethertype.to_be_bytes(), &[0; 46]].concat();
        read_flows(build_pcap(&[build_http_connection(0.0, CLIENT, SERVER), vec![(1.0, frame); count]].concat()))
            .unwrap()
            .1
    };
    assert_eq!(read_with(0x8892, 10).skipped.describe(), ["10 frames of EtherType 0x8892"]);
    assert!(read_with(0x8892, 10).failures.is_empty());
    assert_eq!(read_with(0x8892, 11).failures, ["most of input was not read: 11 of 21 are frames of EtherType 0x8892"]);
    let with_lldp = read_with(0x88cc, 50);
    assert_eq!((with_lldp.skipped.get(&SkipReason::LinkControl), with_lldp.failures.len()), (50, 0));
}

#[test]
fn a_mirror_header_to_a_remote_host_does_not_hide_its_flow() {
    let encode = |frame: &[u8]| build_udp_frame(CLIENT, ([203, 0, 113, 9], 9999), &[&[0; 12], frame].concat());
    let packets =
        [build_http_connection(0.0, CLIENT, SERVER), vec![(1.0, encode(&build_udp_frame(CLIENT, SERVER, b"x")))]];
    let flows = meter_packets(&packets.concat());
    assert_eq!(
        Vec::from_iter(flows.iter().map(|flow| (flow.resp.port, flow.service))),
        [(80, Service::Http), (9999, Service::None)]
    );
}

#[test]
fn a_syn_ack_that_is_seen_first_is_a_reply_once_the_handshake_goes_on() {
    let packets = build_http_connection(0.0, CLIENT, (SERVER.0, 9000));
    let summarize = |packets: &[Packet]| {
        Vec::from_iter(meter_packets(packets).iter().map(|flow| (flow.resp.port, summarize_flow(flow))))
    };
    assert_eq!(summarize(&packets[1..]), [(9000, "SF ^hADadFf 16/5 100/4".into())]);
    assert_eq!(summarize(&packets[1..2]), [(CLIENT.1, "OTH H -/1 -/0".into())]);
    let reordered = [&[(0.0, packets[1].1.clone()), (0.1, packets[0].1.clone())], &packets[2..]].concat();
    assert_eq!(summarize(&reordered), [(9000, "SF ^hSADadFf 16/6 100/4".into())]);
}

#[test]
fn an_ntp_reply_that_is_seen_first_flips_the_flow() {
    let read_originator = |first_byte: u8| {
        let frame = build_udp_frame((SERVER.0, 123), (CLIENT.0, 123), &pad_header(&[first_byte], 48));
        let flow = &meter_packets(&[(0.0, frame)])[0];
        (flow.orig.addr.as_v4().unwrap(), flow.history.to_string())
    };
    assert_eq!([0x24, 0x23].map(read_originator), [(CLIENT.0, "^d".into()), (SERVER.0, "D".into())]);
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn a_damaged_frame_of_any_encapsulation_leaves_the_others_readable(
        encoding in 0..ENCODINGS.len(),
        changes in prop::collection::vec((0..130usize, any::<u8>()), 1..5),
        length in 0..300usize,
    ) {
        let (_, link, _, encode) = ENCODINGS[encoding];
        let mut damaged = encode(&build_udp_frame(CLIENT, SERVER, &[0; 80]));
        let size = damaged.len();
        for (offset, byte) in changes {
            damaged[offset % size] = byte;
        }
        damaged.truncate(length);
        let intact = build_http_connection(0.0, CLIENT, SERVER).into_iter().map(|(time, frame)| (time, encode(&frame)));
        let (flows, _) = read_flows(build_pcap_with(link, START, &Vec::from_iter(intact.chain([(1.0, damaged)])))).unwrap();
        prop_assert!(flows.iter().any(|flow| flow.history == "ShADadFf"));
    }
}
