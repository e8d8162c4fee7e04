use std::num::NonZeroUsize;

use flowwarden_common::time::SECOND;
use flowwarden_flows::{ReadSettings, Service, SkipReason, Stage};
use proptest::prelude::*;

use crate::support::*;

fn summarize_flows(packets: &[Packet]) -> Vec<String> {
    meter_packets(packets).iter().map(summarize_flow).collect()
}

#[test]
fn a_connection_is_one_flow_through_both_fins() {
    let [flow] = &meter_packets(&build_http_connection(0.0, CLIENT, SERVER))[..] else { panic!("one flow") };
    assert_eq!(summarize_flow(flow), "SF ShADadFf 16/6 100/4");
    assert_eq!(
        (flow.duration, flow.service, flow.orig.local, flow.resp.local),
        (Some(800_000), Service::Http, true, false)
    );
}

#[test]
fn a_reset_ends_a_connection_and_a_new_syn_begins_another() {
    let refused = [
        (0.0, build_tcp_frame(CLIENT, SERVER, "S", 7, 0, b"")),
        (0.1, build_tcp_frame(SERVER, CLIENT, "RA", 0, 8, b"")),
    ];
    let packets = [&refused[..], &build_http_connection(1.0, CLIENT, SERVER)].concat();
    assert_eq!(summarize_flows(&packets), ["REJ Sr 0/1 0/1", "SF ShADadFf 16/6 100/4"]);
}

#[test]
fn an_unanswered_syn_ends_five_seconds_after_the_first() {
    let packets = [0.0, 1.0, 3.0, 7.0].map(|time| (time, build_tcp_frame(CLIENT, SERVER, "S", 7, 0, b"")));
    assert_eq!(summarize_flows(&packets), ["S0 S 0/3 0/0", "S0 S -/1 -/0"]);
}

#[test]
fn flow_that_starts_with_a_reply_is_flipped() {
    let [flow] = &meter_packets(&build_http_connection(0.0, CLIENT, SERVER)[1..])[..] else { panic!("one flow") };
    assert_eq!((flow.resp.port, flow.history.as_str()), (80, "^hADadFf"));
}

#[test]
fn a_lost_segment_is_a_gap_and_a_repeated_one_a_retransmission() {
    let mut packets = build_http_connection(0.0, CLIENT, SERVER);
    packets.remove(5);
    packets.insert(4, packets[3].clone());
    let flow = &meter_packets(&packets)[0];
    assert_eq!((summarize_flow(flow).as_str(), flow.missed_bytes), ("SF ShADTagFf 16/7 100/3", Some(100)));
}

#[test]
fn a_vlan_tag_on_one_direction_does_not_split_a_flow() {
    let mut packets = build_http_connection(0.0, CLIENT, SERVER);
    for (_, frame) in packets.iter_mut().filter(|(_, frame)| frame[11] == SERVER.0[3]) {
        frame.splice(12..12, [0x81, 0, 0, 5]);
    }
    let mut expected = meter_packets(&build_http_connection(0.0, CLIENT, SERVER));
    expected[0].vlan = Some(5);
    assert_eq!(meter_packets(&packets), expected);
}

#[test]
fn zero_ip_length_falls_back_to_the_frame_length() {
    let mut frame = build_tcp_frame(CLIENT, SERVER, "A", 1, 1, &[0; 3000]);
    frame[16..18].fill(0);
    assert_eq!(meter_packets(&[(0.0, frame)])[0].orig.ip_bytes, Some(3040));
}

#[test]
fn fragments_count_as_one_packet_in_any_order() {
    let whole = build_udp_frame(CLIENT, (SERVER.0, 9999), &[1; 2000]);
    let fragment = |range: std::ops::Range<usize>, more: u16| {
        let mut frame = [&whole[..34], &whole[34..][range.clone()]].concat();
        frame[16..18].copy_from_slice(&(20 + range.len() as u16).to_be_bytes());
        frame[20..22].copy_from_slice(&((more << 13) | (range.start as u16 / 8)).to_be_bytes());
        (0.0, frame)
    };
    let (joined, summary) = read_flows(build_pcap(&[
        fragment(1600..2008, 0),
        fragment(0..800, 1),
        fragment(800..1600, 1),
        fragment(0..800, 1),
    ]))
    .unwrap();
    assert_eq!(joined, meter_packets(&[(0.0, whole)]));
    assert_eq!(summary.skipped.get(&SkipReason::IncompleteFragment), 1);
}

#[test]
fn a_tunnel_gives_an_inner_flow_and_too_deep_a_one_is_skipped() {
    let wrap = |frame: Vec<u8>| {
        build_udp_frame(([10, 0, 0, 1], 5000), ([10, 0, 0, 2], 4789), &[&[8, 0, 0, 0, 0, 0, 1, 0], &frame[..]].concat())
    };
    let found = meter_packets(
        &build_http_connection(0.0, CLIENT, SERVER)
            .into_iter()
            .map(|(time, frame)| (time, wrap(frame)))
            .collect::<Vec<_>>(),
    );
    let [inner, outer] =
        [Service::Http, Service::Vxlan].map(|service| found.iter().find(|flow| flow.service == service).unwrap());
    assert_eq!(
        (summarize_flow(inner).as_str(), inner.get_extra(|extra| &extra.tunnel_parents)),
        ("SF ShADadFf 16/6 100/4", outer.uid.as_str())
    );

    let deep = (0..6).fold(build_udp_frame(CLIENT, SERVER, b""), |frame, _| wrap(frame));
    assert!(read_flows(build_pcap(&[(0.0, deep)])).unwrap_err().to_string().contains("1 of 1 are malformed"));
}

#[test]
fn names_from_dns_and_dhcp_are_kept_as_printable_text() {
    let resolver = ([192, 168, 1, 1], 53);
    let answer = b"\0\x01\x81\x80\0\x01\0\x01\0\0\0\0\x03api\x07example\0\0\x01\0\x01\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\xcb\0\x71\x07";
    let mut request = vec![1, 1, 6];
    request.resize(28, 0);
    request.extend([2, 0, 0, 0, 0, 20]);
    request.resize(236, 0);
    request.extend(b"\x63\x82\x53\x63\x0c\x07cam\x1b[2J\xff");
    let named = [
        (0.0, build_udp_frame((CLIENT.0, 68), ([255; 4], 67), &request)),
        (0.1, build_udp_frame(resolver, CLIENT, answer)),
    ];
    let found = meter_packets(&[&named[..], &build_http_connection(1.0, CLIENT, SERVER)].concat());
    let flow = found.iter().find(|flow| flow.service == Service::Http).unwrap();
    assert_eq!((flow.orig.name.as_deref(), flow.resp.name.as_deref()), (Some("cam\\x1b[2J"), Some("api.example")));
}

#[test]
fn arp_conflict_needs_a_change_back_to_the_previous_mac() {
    let claim = |time: f64, station: u8| {
        let (mac, addr) = ([2, 0, 0, 0, 0, station], [192, 168, 1, 1]);
        (time, [&[0xff; 6][..], &mac, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 2], &mac, &addr, &[0; 6], &CLIENT.0].concat())
    };
    assert_eq!(meter_packets(&[claim(0.0, 1), claim(10.0, 2), claim(20.0, 2), claim(2000.0, 1)]), []);
    let [conflict] = &meter_packets(&[claim(0.0, 1), claim(10.0, 2), claim(20.0, 1), claim(21.0, 2)])[..] else {
        panic!("one record")
    };
    assert_eq!(
        (conflict.service, conflict.orig.mac.unwrap().0[5], conflict.resp.mac.unwrap().0[5]),
        (Service::ArpConflict, 2, 1)
    );
}

#[test]
fn an_endless_stream_is_observed_as_it_runs_and_logged_once() {
    let packets: Vec<_> =
        (0..30_000).map(|n| (f64::from(n) / 500.0, build_udp_frame(CLIENT, (SERVER.0, 9999), b"x"))).collect();
    let (observations, _) = read_observations(build_pcap(&packets), &ReadSettings::default()).unwrap();
    assert_eq!((observations[0].stage, observations[0].time - START), (Stage::Opened, 5 * SECOND));
    assert!(observations.windows(2).all(|pair| pair[1].time - pair[0].time <= 6 * SECOND));
    assert_eq!(observations.iter().map(|observation| observation.new_packets()).sum::<u64>(), 30_000);
    assert_eq!(meter_packets(&packets).len(), 1);
}

#[test]
fn beyond_the_cap_flows_end_early_and_none_is_lost() {
    let packets: Vec<_> = (0..1000).map(|port| (0.0, build_udp_frame(CLIENT, (SERVER.0, 1000 + port), b"x"))).collect();
    let settings = ReadSettings { max_flows: NonZeroUsize::new(100).unwrap(), ..ReadSettings::default() };
    let (observations, summary) = read_observations(build_pcap(&packets), &settings).unwrap();
    // The capacity is checked after every third packet.
    assert_eq!((observations.len(), summary.meter.evictions[flowwarden_flows::CappedTable::OpenFlows]), (1000, 899));
}

proptest! {
    #![proptest_config(build_seeded_config())]

    /// For any flags, timestamps and sequence numbers, each segment is counted once and observation times never
    /// decrease.
    #[test]
    fn every_packet_is_in_exactly_one_flow(segments in prop::collection::vec((0.0..40.0, any::<bool>(), "[SAFR]{0,3}", any::<u32>(), 0..3u16, 0..20usize), 1..80)) {
        let mut time = 0.0;
        let packets: Vec<_> = segments.iter().map(|(gap, is_reply, flags, seq, port, size)| {
            time += if *gap < 35.0 { gap / 20.0 } else { gap * 10.0 };
            let (from, to) = if *is_reply { (SERVER, (CLIENT.0, *port)) } else { ((CLIENT.0, *port), SERVER) };
            (time, build_tcp_frame(from, to, flags, seq >> (seq % 32), *seq, &vec![0; *size]))
        }).collect();
        let (observations, _) = read_observations(build_pcap(&packets), &ReadSettings::default()).unwrap();
        prop_assert_eq!(observations.iter().map(|observation| observation.new_packets()).sum::<u64>(), packets.len() as u64);
        prop_assert!(observations.is_sorted_by_key(|observation| observation.time));
        let mut finals: Vec<_> = observations.into_iter().filter(|seen| seen.stage == Stage::Final).map(|seen| seen.flow).collect();
        let mut records = meter_packets(&packets);
        [&mut finals, &mut records].into_iter().for_each(|flows| flows.sort_by_key(|flow| flow.uid.clone()));
        prop_assert_eq!(finals, records);
    }

    #[test]
    fn a_damaged_packet_never_stops_the_ones_after_it(at in 0..90usize, byte: u8, cut in 0..120usize, link in prop::sample::select(vec![0, 1, 101, 113, 276])) {
        let mut frame = build_udp_frame(CLIENT, (SERVER.0, [53, 67, 4789, 6081, 4754][at % 5]), &build_tcp_frame(CLIENT, SERVER, "S", 0, 0, b""));
        frame[at] = byte;
        frame.truncate(cut);
        match read_flows(build_pcap_with(link, START, &[(0.0, frame.clone()), (1.0, frame)])) {
            Ok((_, summary)) => prop_assert_eq!(summary.meter.packets, 2),
            Err(error) => prop_assert!(error.to_string().contains("2 of 2 are"), "{}", error),
        }
    }
}
