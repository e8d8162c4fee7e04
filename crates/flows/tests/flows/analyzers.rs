//! The facts that the protocol analyzers state.

use std::collections::BTreeMap;

use flowwarden_common::time::SECOND;
use flowwarden_flows::facts::{Content, Dialogue, FACT_GROUPS, FactValue, Message, NameSource, Side};
use flowwarden_flows::{CappedTable, Flow, FlowWriter, Service, TextFormat};
use proptest::prelude::*;

use crate::sessions::*;
use crate::support::*;

/// Written by `make_protocols.py`.
const CAPTURE: &[u8] = include_bytes!("protocols.pcap");
const TSHARK_VALUES: &str = include_str!("protocols.json");
const FORMATS: [TextFormat; 3] = [TextFormat::Zeek, TextFormat::Json, TextFormat::Csv];

fn get_fact(flow: &Flow, name: &str) -> Option<String> {
    let column = FACT_GROUPS.iter().flat_map(|group| group.columns).find(|column| column.name == name).unwrap();
    Some(match (column.get_value)(flow.facts.as_ref()?)? {
        FactValue::Count(count) => count.to_string(),
        FactValue::Seconds(duration) => duration.to_string(),
        FactValue::Text(text) => text.into(),
    })
}

fn write_log(flows: &[Flow], format: TextFormat) -> String {
    let mut out = Vec::new();
    let mut writer = FlowWriter::new(format, &mut out);
    for flow in flows {
        writer.write_flow(flow);
    }
    writer.finish().unwrap();
    String::from_utf8(out).unwrap()
}

fn assert_round_trip(flows: &[Flow]) {
    let expected: Vec<_> = flows.iter().map(|flow| &flow.facts).collect();
    for format in FORMATS {
        let log = write_log(flows, format);
        assert!(log.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n')));
        let found = read_flows(log).unwrap().0;
        assert_eq!(found.iter().map(|flow| &flow.facts).collect::<Vec<_>>(), expected, "{format:?}");
    }
}

fn meter_single_flow(packets: &[Packet]) -> Flow {
    let [flow] = meter_packets(packets).try_into().unwrap();
    flow
}

/// The frames of [`CAPTURE`].
pub fn list_reference_packets() -> Vec<Packet> {
    let (mut rest, mut packets) = (&CAPTURE[24..], Vec::new());
    while let Some((header, body)) = rest.split_first_chunk::<16>() {
        let (frame, tail) = body.split_at(u32::from_le_bytes(header[8..12].try_into().unwrap()) as usize);
        packets.push((packets.len() as f64 / 1000.0, frame.to_vec()));
        rest = tail;
    }
    packets
}

/// What each side sent in the reference connection from `client_port`, and the server's port.
fn read_reference_streams(client_port: u16) -> ([Vec<u8>; 2], u16) {
    let (mut streams, mut server_port) = ([Vec::new(), Vec::new()], 0);
    for (_, frame) in list_reference_packets() {
        let Some(etherparse::TransportSlice::Tcp(segment)) =
            etherparse::SlicedPacket::from_ethernet(&frame).unwrap().transport
        else {
            continue;
        };
        let ports = [segment.source_port(), segment.destination_port()];
        if let Some(side) = ports.iter().position(|&port| port == client_port) {
            streams[side].extend(segment.payload());
            server_port = ports[1 - side];
        }
    }
    (streams, server_port)
}

#[test]
fn facts_equal_the_values_that_tshark_decodes() {
    let flows = read_flows(CAPTURE).unwrap().0;
    let reference: BTreeMap<u16, BTreeMap<&str, &str>> = serde_json::from_str(TSHARK_VALUES).unwrap();
    assert_eq!(flows.len(), reference.len());
    for flow in &flows {
        for (name, &expected) in &reference[&flow.orig.port] {
            assert_eq!(get_fact(flow, name).as_deref(), Some(expected), "{name} of port {}", flow.orig.port);
        }
    }
    let effects = flows.iter().filter_map(Flow::industrial).map(|facts| (facts.requests, facts.writes, facts.controls));
    assert_eq!(effects.collect::<Vec<_>>(), [(2, 1, 0), (2, 1, 0), (2, 0, 1), (2, 1, 0), (2, 1, 0)]);
}

#[test]
fn facts_survive_every_log_format_and_serde() {
    let flows = read_flows(CAPTURE).unwrap().0;
    assert_round_trip(&flows);
    assert_eq!(serde_json::from_str::<Vec<Flow>>(&serde_json::to_string(&flows).unwrap()).unwrap(), flows);
    let saved: Flow = serde_json::from_str(r#"{"start":5,"resp":{"name":"a.example"},"service":"Tls"}"#).unwrap();
    assert_eq!((saved.start, saved.resp.name_source, saved.facts), (5, None, None));
}

#[test]
fn a_group_that_lacks_a_count_is_missing_and_not_zero() {
    let header = "ts,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,conn_state,dns_queries,tls_version,http_status";
    let flows = read_flows(format!("{header}\n1700000000,10.0.0.2,1,10.0.0.1,53,udp,SF,3,772,teapot\n")).unwrap().0;
    assert_eq!((flows[0].dns(), flows[0].http(), flows[0].dialogue()), (None, None, None));
    assert_eq!(flows[0].tls().unwrap().version, Some(772));
}

#[test]
fn every_column_is_documented() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/protocols.md")).unwrap();
    for group in FACT_GROUPS {
        assert!(group.columns.len() <= 32);
        for column in group.columns {
            assert!(manual.contains(&format!("`{}`", column.name)), "{}", column.name);
        }
    }
}

#[test]
fn a_server_name_does_not_replace_the_name_from_dns() {
    let ([hello, _], port) = read_reference_streams(40_003);
    let connect = || Session::open(1.0, CLIENT, (SERVER.0, port)).send(&hello).close();
    let name_of = |flows: Vec<Flow>| {
        let flow = flows.into_iter().find(|flow| flow.service == Service::Tls).unwrap();
        assert_eq!(flow.tls().unwrap().server_name, "api.example.org");
        (flow.resp.name.unwrap().to_string(), flow.resp.name_source.unwrap())
    };
    assert_eq!(name_of(meter_packets(&connect())), ("api.example.org".into(), NameSource::ServerName));
    let resolved = [build_lookup(0.0, CLIENT, "other.example", 1, &SERVER.0), connect()].concat();
    assert_eq!(name_of(meter_packets(&resolved)), ("other.example".into(), NameSource::Dns));
}

#[test]
fn a_polling_client_has_regular_exchanges_and_retransmissions_do_not_count() {
    let mut session = Session::open(0.0, CLIENT, (SERVER.0, 9000)).send([1; 30]).reply([2; 900]).reply([2; 100]);
    for _ in 0..10 {
        session = session.wait(4.998).send([1; 50]).reply([2; 200]);
    }
    let mut packets = session.close();
    packets.insert(8, packets[6].clone());
    let dialogue = meter_single_flow(&packets).dialogue().unwrap().clone();
    let message = |sender, size, gap_ms| Message { sender, size, gap_ms };
    let expected_start = [message(Side::Orig, 30, 3), message(Side::Resp, 1000, 1), message(Side::Orig, 50, 4999)];
    assert_eq!((&dialogue.first_messages[..3], dialogue.first_messages.len()), (&expected_start[..], 12));
    let expected = Dialogue {
        first_speaker: Some(Side::Orig),
        first_messages: dialogue.first_messages.clone(),
        orig_messages: 11,
        resp_messages: 11,
        orig_content: Some(Content::Binary),
        resp_content: Some(Content::Binary),
        exchanges: 10,
        resp_exchanges: 0,
        answered_exchanges: 10,
        regular_exchanges: 9,
        same_size_exchanges: 9,
        period: Some(5 * SECOND),
        request_bytes: Some(50),
        reply_bytes: Some(200),
    };
    assert_eq!(dialogue, expected);
    assert_eq!(meter_single_flow(&packets[6..]).dialogue().unwrap().first_speaker, None);
}

#[test]
fn the_server_asks_in_a_reverse_shell() {
    let mut session = Session::open(0.0, CLIENT, (SERVER.0, 9000)).send("user@hub:~$ ");
    for (pause, size) in [(4.0, 3), (30.0, 20), (7.0, 9)] {
        session = session.wait(pause).reply("x".repeat(size)).wait(1.0).send("output\n");
    }
    let dialogue = meter_single_flow(&session.close()).dialogue().unwrap().clone();
    assert_eq!((dialogue.exchanges, dialogue.resp_exchanges, dialogue.regular_exchanges), (3, 3, 0));
    assert_eq!((dialogue.orig_content, dialogue.resp_content), (Some(Content::Shell), Some(Content::Text)));
}

#[test]
fn logins_are_counted_and_a_repeated_password_is_no_guess() {
    for (protocol, port) in LOGIN_PORTS {
        let attempts = [("first", false), ("second", false), ("first", false), ("third", true)];
        let build = |((password, is_accepted), index): ((&str, bool), u16)| {
            build_login(index.into(), (CLIENT.0, 40_000 + index), (SERVER.0, port), password, is_accepted)
        };
        let flows = meter_packets(&attempts.into_iter().zip(0..).flat_map(build).collect::<Vec<_>>());
        let logins = flows.iter().map(|flow| flow.login().expect(protocol));
        let counts: Vec<_> =
            logins.map(|login| [login.successes, login.failures, login.guesses, login.repeats]).collect();
        assert_eq!(counts, [[0, 1, 1, 0], [0, 1, 1, 0], [0, 1, 0, 1], [1, 0, 0, 0]], "{protocol}");
        assert_eq!(get_fact(&flows[0], "login_protocol").unwrap(), protocol);
    }
}

#[test]
fn a_challenge_is_not_a_refused_login() {
    let challenge =
        |stale| format!("HTTP/1.1 401 No\r\nWWW-Authenticate: Digest stale={stale}\r\nContent-Length: 0\r\n\r\n");
    let request = "GET / HTTP/1.1\r\nAuthorization: Digest response=1\r\n\r\n";
    let session = Session::open(0.0, CLIENT, SERVER).send("GET / HTTP/1.1\r\n\r\n").reply(challenge("false"));
    let session = session.send(request).reply(challenge("TRUE")).send(request).reply(challenge("false"));
    let login = meter_single_flow(&session.close()).login().unwrap().clone();
    assert_eq!((login.failures, login.guesses, login.repeats), (1, 0, 0));
}

#[test]
fn secrets_reach_no_flow_and_no_log() {
    const SECRET: &str = "opensesame";
    let mut packets = Vec::new();
    for ((_, port), time) in LOGIN_PORTS.into_iter().zip(0..) {
        packets.extend(build_login(time.into(), CLIENT, (SERVER.0, port), SECRET, false));
    }
    let request = format!(
        "POST /{SECRET}/7/{SECRET}1.php?token={SECRET}&q=1%27+or+%27{SECRET}%27=%27 HTTP/1.1\r\nHost: hub:8080\r\n\
         Cookie: id={SECRET}\r\nReferer: http://hub/?{SECRET}\r\nAuthorization: Bearer {SECRET}\r\n\
         Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 19\r\n\r\npassword={SECRET}"
    );
    let response = format!("HTTP/1.1 302 Found\r\nSet-Cookie: id={SECRET}\r\nLocation: /?{SECRET}\r\n\r\n{SECRET}");
    packets.extend(Session::open(10.0, CLIENT, (SERVER.0, 8080)).send(request).reply(response).close());
    let miner_login = format!(r#"{{"method":"login","params":{{"login":"{SECRET}","pass":"{SECRET}"}}}}"#);
    packets.extend(Session::open(11.0, CLIENT, (SERVER.0, 3333)).send(miner_login).close());

    let flows = meter_packets(&packets);
    assert_eq!(flows.iter().filter(|flow| flow.login().is_some() || flow.stratum().is_some()).count(), 8);
    let http = flows.iter().find(|flow| flow.resp.port == 8080).unwrap().http().unwrap();
    assert_eq!((http.host.as_str(), http.path_shape.as_str(), http.injections), ("hub", "/a/9/x.php?2", 1));
    for output in FORMATS.map(|format| write_log(&flows, format)).into_iter().chain([format!("{flows:?}")]) {
        assert!(!output.contains(SECRET), "{output}");
    }
}

#[test]
fn new_subdomains_are_counted_once_under_their_registered_domain() {
    let names = ["aaaa.bb.example.co.uk", "aaaa.bb.example.co.uk", "tenant.cloudfront.net", "7.2.0.192.in-addr.arpa"];
    let build = |(name, index): (&str, u16)| build_lookup(index.into(), (CLIENT.0, 40_000 + index), name, 16, b"\x01x");
    let flows = meter_packets(&names.into_iter().zip(0..).flat_map(build).collect::<Vec<_>>());
    let volumes =
        flows.iter().filter_map(Flow::dns).map(|dns| (dns.domain.as_str(), dns.subdomain_bytes, dns.data_queries));
    assert_eq!(volumes.collect::<Vec<_>>(), [("example.co.uk", 7, 1), ("", 0, 0), ("", 0, 0), ("", 0, 0)]);
}

#[test]
fn discovery_protocols_give_service_types() {
    let query = build_dns_message("Printer 7._ipp._tcp.local", 12, None);
    let notify = b"NOTIFY * HTTP/1.1\r\nNT: upnp:rootdevice\r\nSERVER: =Hub/1.0\r\n\r\n";
    let flows = meter_packets(&[
        (0.0, build_udp_frame((CLIENT.0, 5353), ([224, 0, 0, 251], 5353), &query)),
        (1.0, build_udp_frame(CLIENT, ([239, 255, 255, 250], 1900), notify)),
    ]);
    let found = flows.iter().filter_map(Flow::discovery).map(|facts| (facts.services.as_str(), facts.product.as_str()));
    assert_eq!(found.collect::<Vec<_>>(), [("_ipp._tcp", ""), ("upnp:rootdevice", "\\x3dHub/1.0")]);
}

#[test]
fn echo_replies_are_compared_with_their_requests() {
    let exchanges: [(&[u8], &[u8]); 3] = [(&[1; 56], &[1; 56]), (&[1; 56], &[2; 70]), (&[3; 80], &[3; 64])];
    let build = |((request, reply), index): ((&[u8], &[u8]), u16)| {
        build_ping(index.into(), [CLIENT.0, SERVER.0], index, request, reply)
    };
    let flow = meter_single_flow(&exchanges.into_iter().zip(0..).flat_map(build).collect::<Vec<_>>());
    let echo = flow.echo().unwrap();
    assert_eq!([echo.requests, echo.replies, echo.sizes, echo.max_bytes], [3, 3, 4, 80]);
    assert_eq!((echo.changes, echo.mismatches, flow.dialogue()), (1, 1, None));
}

#[test]
fn an_invalid_address_is_counted_once() {
    let mut session = Session::open(0.0, CLIENT, (SERVER.0, 502));
    for (address, response) in [(1, 3), (2, 0x83), (2, 0x83)] {
        session = session.send(build_modbus_frame(3, &[0, address, 0, 1])).reply(build_modbus_frame(response, &[2]));
    }
    let facts = meter_single_flow(&session.close()).industrial().unwrap().clone();
    assert_eq!([facts.requests, facts.errors, facts.new_targets, facts.invalid_targets], [3, 2, 2, 1]);
}

#[test]
fn link_events_are_records_that_round_trip() {
    let ask = |host: u8| (0.0, build_arp_frame(false, [2; 6], CLIENT.0, BROADCAST_MAC, [192, 168, 2, host]));
    let offer = |server: [u8; 4]| (1.0, build_dhcp_frame([2; 6], Some(server), &[&[3, 4][..], &server].concat()));
    let mut flows = meter_packets(&(1..=110).map(ask).chain([RESOLVER.0, CLIENT.0].map(offer)).collect::<Vec<_>>());
    flows.retain(|flow| flow.service.is_link_event());
    let [sweep, conflict] = &flows[..] else { panic!("expected two records: {flows:?}") };
    assert_eq!((sweep.service, sweep.arp().unwrap().targets), (Service::ArpSweep, Some(100)));
    assert_eq!((conflict.service, conflict.orig.addr.as_v4()), (Service::DhcpConflict, Some(CLIENT.0)));
    assert_eq!(read_flows(write_log(&flows, TextFormat::Zeek)).unwrap().0, flows);
}

#[test]
fn reassembly_buffers_have_a_common_limit() {
    let head = format!("GET / HTTP/1.1\r\nHost: hub\r\nAccept: {}", "x".repeat(12_000));
    let open = |index: u16| Session::open(0.0, (CLIENT.0, 1024 + index), SERVER).send(&head).packets;
    let (flows, summary) = read_flows(build_pcap(&(0..2000).flat_map(open).collect::<Vec<_>>())).unwrap();
    // 16 MiB hold 1,394 such heads, and the limit is checked after every MiB, or 87 of them.
    let buffered_count = 2000 - summary.meter.evictions[CappedTable::ReassemblyBuffers];
    assert!((1394..=1394 + 87).contains(&buffered_count), "{buffered_count}");
    assert_eq!(flows.iter().filter_map(Flow::http).filter(|http| http.host == "hub").count(), 2000);
}

proptest! {
    #![proptest_config(build_seeded_config())]

    /// The first segment must be long enough to show the protocol.
    #[test]
    fn facts_do_not_depend_on_segmentation_or_order(
        client_port in prop::sample::select(vec![40_001, 40_003, 40_008, 40_009, 40_010, 40_011, 40_012, 40_013]),
        sizes in prop::collection::vec(1..90usize, 1..6),
        swapped_index in 4..20usize,
    ) {
        let ([request, response], port) = read_reference_streams(client_port);
        let open = || Session::open(0.0, CLIENT, (SERVER.0, port));
        let mut session = open();
        for (stream, add_segment) in [(&request, Session::send as fn(Session, Vec<u8>) -> Session), (&response, Session::reply)] {
            let (mut rest, mut sizes) = (&stream[..], [12].into_iter().chain(sizes.iter().copied().cycle()));
            while !rest.is_empty() {
                session = add_segment(session, rest.split_off(..sizes.next().unwrap().min(rest.len())).unwrap().to_vec());
            }
        }
        let mut packets = session.packets;
        // Two segments of one sender arrive in the wrong order, and one of them twice.
        if let Some([first, second]) = packets.get_mut(swapped_index..swapped_index + 2) && first.1[..12] == second.1[..12] {
            std::mem::swap(&mut first.1, &mut second.1);
            packets.insert(swapped_index, packets[swapped_index].clone());
        }
        let [found, expected] = [packets, open().send(&request).reply(&response).packets].map(|packets| {
            let mut facts = meter_single_flow(&packets).facts.unwrap();
            facts.dialogue = None;
            facts
        });
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn damaged_payloads_give_printable_facts_that_round_trip(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), any::<u8>()), 1..150),
    ) {
        const HEADER_BYTES: usize = 42;
        let mut packets = list_reference_packets();
        for (packet_index, byte_index, value) in edits {
            let payload = &mut packet_index.get_mut(&mut packets).1[HEADER_BYTES..];
            *byte_index.get_mut(payload) = value;
        }
        assert_round_trip(&meter_packets(&packets));
    }
}
