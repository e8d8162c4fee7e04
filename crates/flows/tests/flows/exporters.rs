//! NetFlow as particular exporters send it, and as nfdump prints it.

use flowwarden_common::time::{MINUTE, Micros, SECOND};
use flowwarden_flows::features::FeatureExtractor;
use flowwarden_flows::netflow::{Collector, FlowJoiner};
use flowwarden_flows::{Flow, Observation};

use crate::support::*;

const WAN: [u8; 4] = [198, 51, 100, 2];
const SCANNER: SocketEndpoint = ([192, 168, 1, 66], 55_555);
/// The id of an element of the reverse direction has this bit.
const REVERSE: u16 = 0x8000;

/// Element ids with their values.
type Fields = Vec<(u16, u64)>;

fn encode_addr(addr: [u8; 4]) -> u64 {
    u32::from_be_bytes(addr).into()
}

/// The addresses, ports and times of a record that lasts for one second, and `more`.
fn build_fields(protocol: u64, from: SocketEndpoint, to: SocketEndpoint, more: &[(u16, u64)]) -> Fields {
    let start = START as u64 / 1000;
    let addrs = [(8, encode_addr(from.0)), (12, encode_addr(to.0)), (7, from.1.into()), (11, to.1.into())];
    [&addrs[..], &[(4, protocol), (152, start), (153, start + 1000)], more].concat()
}

fn build_tcp_fields(from: SocketEndpoint, to: SocketEndpoint, flags: u64, packets: u64, more: &[(u16, u64)]) -> Fields {
    build_fields(6, from, to, &[&[(6, flags), (2, packets), (1, 40 * packets)], more].concat())
}

/// An IPFIX message with a template and one record. A record with no addresses is one of options.
fn build_ipfix_message(fields: &Fields, exported: Micros) -> Vec<u8> {
    let is_options = fields[0].0 != 8;
    let (mut template, mut record) = (vec![256, fields.len() as u16], Vec::new());
    template.extend(is_options.then_some(1));
    for &(id, value) in fields {
        let size = if matches!(id, 8 | 12 | 225 | 226) { 4 } else { 8 };
        template.extend([id, size]);
        template.extend(if id & REVERSE != 0 { &[0, 29_305][..] } else { &[] });
        record.extend(&value.to_be_bytes()[8 - size as usize..]);
    }
    let encode_set =
        |id: u16, body: Vec<u8>| [[id, body.len() as u16 + 4].map(u16::to_be_bytes).concat(), body].concat();
    let template =
        encode_set(if is_options { 3 } else { 2 }, template.into_iter().flat_map(u16::to_be_bytes).collect());
    [[0x000a_0000, (exported / SECOND) as u32, 0, 0].map(u32::to_be_bytes).concat(), template, encode_set(256, record)]
        .concat()
}

/// The flows of records that arrive `gap` apart, the first just after its end.
fn join_records(records: &[Fields], gap: Micros) -> (Vec<Flow>, FlowJoiner) {
    let (mut collector, mut joiner, mut flows) = (Collector::default(), FlowJoiner::default(), Vec::new());
    for (fields, index) in records.iter().zip(0..) {
        let now = START + SECOND + index * gap;
        collector.decode(([127, 0, 0, 1], 2055).into(), &build_ipfix_message(fields, now), &mut |record| {
            joiner.push(now, record, &mut |flow| flows.push(flow));
        });
    }
    joiner.flush(&mut |flow| flows.push(flow));
    (flows, joiner)
}

fn describe_flow(flow: &Flow) -> String {
    let [orig, resp] = [&flow.orig, &flow.resp].map(|side| {
        format!("{}:{}/{}", side.addr, side.port, side.packets.map_or("-".into(), |count| count.to_string()))
    });
    format!("{orig} {resp} {}", flow.state.map_or("-", |state| state.name()))
}

fn describe_joined(records: &[Fields]) -> Vec<String> {
    join_records(records, 0).0.iter().map(describe_flow).collect()
}

#[test]
fn pfsense_nat_events_are_no_flows_and_its_first_record_is_the_initiators() {
    let (client, server) = ((CLIENT.0, 1100), (SERVER.0, 48_101));
    let build_direction = |from, to, packets| {
        let build_event = |event| build_fields(6, from, to, &[(230, event), (225, encode_addr(WAN))]);
        [build_fields(6, from, to, &[(2, packets), (1, 60 * packets)]), build_event(4), build_event(5)]
    };
    let (flows, joiner) =
        join_records(&[build_direction(client, server, 6), build_direction(server, client, 4)].concat(), 0);
    assert_eq!(Vec::from_iter(flows.iter().map(describe_flow)), ["192.168.1.20:1100/6 203.0.113.7:48101/4 -"]);
    assert_eq!(joiner.skipped.describe(), ["4 NAT and firewall events without counters"]);
}

#[test]
fn the_events_of_an_asa_session_count_its_payload_once() {
    let build_event = |event, bytes: u64| {
        build_fields(
            6,
            CLIENT,
            SERVER,
            &[(233, event), (231, bytes), (232, 2 * bytes), (298, bytes / 100), (299, bytes / 100)],
        )
    };
    let events =
        [build_fields(6, CLIENT, SERVER, &[(233, 1)]), build_event(5, 100), build_event(5, 200), build_event(2, 700)];
    let list_sizes = |gap| {
        Vec::from_iter(
            join_records(&events, gap).0.iter().map(|flow| (flow.orig.bytes, flow.resp.bytes, flow.orig.ip_bytes)),
        )
    };
    assert_eq!(list_sizes(SECOND), [(Some(700), Some(1400), Some(980))]);
    // A session that stays open is emitted in parts.
    assert_eq!(list_sizes(3 * MINUTE), [(Some(300), Some(600), Some(420)), (Some(400), Some(800), Some(560))]);
    assert_eq!(
        describe_joined(&[build_fields(6, CLIENT, SERVER, &[(233, 3)])]),
        ["192.168.1.20:40000/1 203.0.113.7:80/0 S0"]
    );
}

#[test]
fn a_session_without_packet_counts_is_answered_if_it_carried_payload() {
    let extract_outcome = |bytes| {
        let answered = build_fields(6, CLIENT, (SERVER.0, 443), &[(233, 2), (231, 9), (232, 9)]);
        let mut extractor = FeatureExtractor::default();
        let flows =
            join_records(&[answered, build_fields(6, CLIENT, SERVER, &[(233, 2), (231, bytes), (232, 0)])], 0).0;
        let extract = |flow| extractor.extract(&Observation::from_finished_flow(START, flow)).unwrap().features.outcome;
        Vec::from_iter(flows.into_iter().map(extract))
    };
    let (with_payload, without_payload) = (extract_outcome(20), extract_outcome(0));
    assert_eq!(with_payload[1], with_payload[0]);
    assert!(without_payload[1] > without_payload[0], "{without_payload:?}");
}

#[test]
fn translated_directions_join_at_the_inside_host_with_or_without_their_ports() {
    let (outside, camera) = ((SERVER.0, 50_000), (CLIENT.0, 80));
    for has_ports in [true, false] {
        let translate = |src: SocketEndpoint, dst: SocketEndpoint| {
            let fields =
                [(225, encode_addr(src.0)), (226, encode_addr(dst.0)), (227, src.1.into()), (228, dst.1.into())];
            fields[..if has_ports { 4 } else { 2 }].to_vec()
        };
        let records = [
            build_tcp_fields(CLIENT, SERVER, 0x1b, 6, &translate((WAN, 1024), SERVER)),
            build_tcp_fields(SERVER, (WAN, 1024), 0x1b, 4, &translate(SERVER, CLIENT)),
            build_tcp_fields(outside, (WAN, 8082), 0x1b, 5, &translate(outside, camera)),
            build_tcp_fields(camera, outside, 0x1b, 3, &translate((WAN, 8082), outside)),
        ];
        let expected = ["192.168.1.20:40000/6 203.0.113.7:80/4 SF", "203.0.113.7:50000/5 192.168.1.20:80/3 SF"];
        assert_eq!(describe_joined(&records), expected, "{has_ports}");
    }
}

#[test]
fn the_scanner_is_the_originator_whatever_the_order_of_addresses_and_records() {
    // A victim's port above the scanner's, and a scanner's port of a server.
    for (scanner, victim) in [(SCANNER, (CLIENT.0, 60_000)), ((SCANNER.0, 53), (CLIENT.0, 3000))] {
        for probe in [0x02, 0x01, 0x00, 0x29] {
            let refusal = build_tcp_fields(victim, scanner, 0x14, 1, &[]);
            let biflow = build_tcp_fields(
                victim,
                scanner,
                0x14,
                1,
                &[(REVERSE | 2, 1), (REVERSE | 1, 40), (REVERSE | 6, probe)],
            );
            for records in [vec![refusal, build_tcp_fields(scanner, victim, probe, 1, &[])], vec![biflow]] {
                let ports =
                    Vec::from_iter(join_records(&records, 0).0.iter().map(|flow| (flow.orig.port, flow.resp.port)));
                assert_eq!(ports, [(scanner.1, victim.1)], "{records:?}");
            }
        }
    }
    let unanswered =
        build_tcp_fields((CLIENT.0, 23), SCANNER, 0, 0, &[(REVERSE | 2, 1), (REVERSE | 1, 40), (REVERSE | 6, 2)]);
    assert_eq!(describe_joined(&[unanswered]), ["192.168.1.66:55555/1 192.168.1.20:23/0 S0"]);
    let stated = build_tcp_fields(CLIENT, SERVER, 0x1b, 4, &[(REVERSE | 2, 6), (REVERSE | 6, 0x1b), (239, 2)]);
    assert_eq!(describe_joined(&[stated]), ["203.0.113.7:80/6 192.168.1.20:40000/4 SF"]);
}

#[test]
fn sampling_of_packets_scales_counts_and_sampling_of_flows_does_not() {
    let describe_sampled = |options: &[(u16, u64)]| {
        describe_joined(&[[&[(149, 1)], options].concat(), build_tcp_fields(CLIENT, SERVER, 2, 3, &[])])
    };
    assert_eq!(describe_sampled(&[(304, 3), (309, 2), (310, 200)]), ["192.168.1.20:40000/300 203.0.113.7:80/- -"]);
    for options in [[(302, 1), (390, 3), (309, 1), (310, 100)], [(302, 1), (390, 1), (396, 1), (397, 99)]] {
        assert_eq!(describe_sampled(&options), ["192.168.1.20:40000/3 203.0.113.7:80/- -"]);
    }
}

#[test]
fn a_direction_that_is_reported_at_ingress_and_egress_counts_once() {
    let [request, reply] = [(CLIENT, SERVER, 6), (SERVER, CLIENT, 4)].map(|(from, to, packets)| {
        [0, 1].map(|direction| build_tcp_fields(from, to, 0x1b, packets, &[(61, direction)]))
    });
    for order in [[&request[0], &request[1], &reply[0], &reply[1]], [&request[0], &reply[1], &reply[0], &request[1]]] {
        assert_eq!(describe_joined(&order.map(Clone::clone)), ["192.168.1.20:40000/6 203.0.113.7:80/4 SF"]);
    }
    assert_eq!(describe_joined(&[request[0].clone(), request[0].clone()]).len(), 2);
}

#[test]
fn a_reply_is_joined_up_to_an_inactive_timeout_later() {
    let records = [build_tcp_fields(CLIENT, SERVER, 0x1b, 6, &[]), build_tcp_fields(SERVER, CLIENT, 0x1b, 4, &[])];
    assert_eq!([4, 16, 25].map(|seconds| join_records(&records, seconds * SECOND).0.len()), [1, 1, 2]);
}

#[test]
fn pings_are_joined_if_the_template_has_no_icmp_type() {
    let build_ping = |from: SocketEndpoint, to: SocketEndpoint| build_fields(1, (from.0, 0), (to.0, 0), &[(2, 1)]);
    let expected = ["192.168.1.20:8/1 203.0.113.7:0/1 OTH", "192.168.1.66:8/1 203.0.113.7:0/0 OTH"];
    assert_eq!(
        describe_joined(&[build_ping(CLIENT, SERVER), build_ping(SERVER, CLIENT), build_ping(SCANNER, SERVER)]),
        expected
    );
}

#[test]
fn long_timeouts_are_noticed() {
    let records = Vec::from_iter((1..=8).map(|port| build_tcp_fields(CLIENT, (SERVER.0, port), 2, 1, &[])));
    let find_inactive = |gap| join_records(&records, gap).1.timeouts.find_long_inactive_timeout();
    assert_eq!([2 * SECOND, 5 * MINUTE].map(find_inactive), [None, Some(5 * MINUTE)]);
    let long = build_tcp_fields(CLIENT, SERVER, 0x10, 9, &[(152, (START - 29 * MINUTE - 59 * SECOND) as u64 / 1000)]);
    assert_eq!(join_records(&[long], 0).1.timeouts.find_long_active_timeout(), Some(30 * MINUTE));
}

#[test]
fn each_output_format_of_nfdump_gives_the_flow_at_its_own_time() {
    let json_record = |src: &str, dst: &str, packets: u8| {
        let [(src, src_port), (dst, dst_port)] = [src, dst].map(|socket| socket.split_once(':').unwrap());
        format!(
            "{{\n\t\"first\" : \"2023-11-14T22:13:20.000\",\n\t\"last\" : \"2023-11-14T22:13:21.500\",\n\t\"in_packets\" : {packets},\n\t\
             \"in_bytes\" : 400,\n\t\"proto\" : 6,\n\t\"tcp_flags\" : \"...AP.SF\",\n\t\"src_port\" : {src_port},\n\t\
             \"dst_port\" : {dst_port},\n\t\"src4_addr\" : \"{src}\",\n\t\"dst4_addr\" : \"{dst}\"\n}}"
        )
    };
    let json = [
        json_record("192.168.1.20:40000", "203.0.113.7:80", 6),
        json_record("203.0.113.7:80", "192.168.1.20:40000", 4),
    ];
    for text in [
        format!("[\n{}\n]\n", json.join(",\n")),
        json.map(|record| record.replace('\n', "") + "\n").concat(),
        "ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n\
         2023-11-14 22:13:20,2023-11-14 22:13:21,1.500,203.0.113.7,192.168.1.20,80,40000,TCP,...AP.SF,4,400,0,0\n\
         2023-11-14 22:13:20,2023-11-14 22:13:21,1.500,192.168.1.20,203.0.113.7,40000,80,TCP,...AP.SF,6,400,0,0\n\
         Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n2,800,10,1,1,80\n"
            .into(),
        "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flags\n\
         2023-11-14 22:13:20.000,1.500,6,192.168.1.20,40000,203.0.113.7,80,6,400,...AP.SF\n\
         2023-11-14 22:13:20.000,1.500,6,203.0.113.7,80,192.168.1.20,40000,4,400,...AP.SF\n"
            .into(),
    ] {
        let (flows, summary) = read_flows(text.clone()).unwrap();
        let described = Vec::from_iter(flows.iter().map(|flow| (describe_flow(flow), flow.start, flow.duration)));
        assert_eq!(described, [("192.168.1.20:40000/6 203.0.113.7:80/4 SF".into(), START, Some(1_500_000))], "{text}");
        assert_eq!((summary.rows, summary.skipped.total()), (2, 0), "{text}");
    }
}
