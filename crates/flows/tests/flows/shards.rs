//! The meter's output does not depend on the number of its shards.

use std::num::NonZeroUsize;

use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::{CappedTable, Observation, OutputMode, ReadSettings, ReadSummary};
use proptest::prelude::*;

use crate::analyzers::list_reference_packets;
use crate::support::*;

const RESOLVER: SocketEndpoint = ([192, 168, 1, 1], 53);

fn build_dns_answer(client: SocketEndpoint, letter: u8, addr: [u8; 4]) -> Vec<u8> {
    let question = [&[0, 1, 0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0, 1, letter][..], b"\x03com\0\0\x01\0\x01"].concat();
    build_udp_frame(RESOLVER, client, &[&question[..], &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4], &addr].concat())
}

/// A reply, in which the MAC address that ends in `owner` claims `addr`.
fn build_arp_reply(owner: u8, addr: [u8; 4]) -> Vec<u8> {
    let (from, to) = ([2, 0, 0, 0, 0, owner], [2, 0, 0, 0, 0, 1]);
    [&to[..], &from, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 2], &from, &addr, &to, &RESOLVER.0].concat()
}

/// Packets of many host pairs, with everything that one pair's packets tell about another's: names, locality, ARP,
/// DHCP and tunnels. The clock sometimes pauses or steps back.
fn generate_packets(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Packet>> {
    let reference = list_reference_packets();
    prop::collection::vec((0..2000u32, 0..12u8, any::<[u8; 3]>()), count).prop_map(move |choices| {
        let (mut time, mut packets) = (1000.0, Vec::new());
        for (index, (gap, kind, [first, second, third])) in choices.into_iter().enumerate() {
            time += match gap {
                0 => -200.0,
                1..4 => 70.0,
                _ => f64::from(gap % 4) / 100.0,
            };
            let client = ([192, 168, 1, 10 + first % 8], 40_000 + u16::from(third % 8));
            let server = ([203, 0, 113, second % 8], 80);
            let frame = match kind {
                0 => build_dns_answer(client, b'a' + third % 26, server.0),
                1 => build_arp_reply(first % 4, if third < 8 { server.0 } else { client.0 }),
                2 => {
                    let inner = build_udp_frame(client, server, b"inner");
                    let carrier = ([10, 0, 0, third % 4], 5000);
                    build_udp_frame(carrier, ([10, 0, 0, 9], 4789), &[&[8, 0, 0, 0, 0, 0, 1, 0], &inner[..]].concat())
                }
                3 => build_udp_frame(server, client, b"x"),
                4 => build_tcp_frame(client, server, "S", 0, 0, b""),
                5 => build_tcp_frame(server, client, "SA", 0, 1, b""),
                6 => build_tcp_frame(
                    client,
                    server,
                    "A",
                    1,
                    1,
                    format!("GET /{} HTTP/1.0\r\n\r\n", index % 5).as_bytes(),
                ),
                7 => build_tcp_frame(client, server, "RA", 1, 1, b""),
                _ => reference[index % reference.len()].1.clone(),
            };
            packets.push((time, frame));
        }
        packets
    })
}

fn read_with_threads(capture: &[u8], settings: &ReadSettings, thread_count: usize) -> (Vec<Observation>, ReadSummary) {
    read_observations(capture, &ReadSettings { thread_count, ..settings.clone() }).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, max_shrink_iters: 0, ..build_seeded_config() })]

    /// Small capacities give rounds that run on the caller's thread, and large ones give rounds for the workers.
    #[test]
    fn any_thread_count_gives_the_same_observations(
        packets in generate_packets(600..10_000),
        max_flows in prop::sample::select(&[1, 40, 200, 20_000, 131_072][..]),
        set in prop::sample::select(&["conn-log", "conn-log", "netflow-v3", "cicflowmeter", "cicflowmeter-2017"][..]),
        mode in prop::sample::select(&[OutputMode::Records, OutputMode::Observations][..]),
        thread_count in 4..20usize,
    ) {
        let (max_flows, standard_set) = (NonZeroUsize::new(max_flows).unwrap(), set.parse::<FeatureSetName>().unwrap().to_standard());
        let (capture, settings) = (build_pcap(&packets), ReadSettings { mode, max_flows, standard_set, ..ReadSettings::default() });
        let [(expected, expected_summary), (actual, summary)] =
            [1, thread_count].map(|thread_count| read_with_threads(&capture, &settings, thread_count));
        prop_assert_eq!((actual.len(), summary.meter), (expected.len(), expected_summary.meter));
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
        }
    }
}

#[test]
fn one_host_pair_may_fill_the_whole_capacity_and_evictions_ignore_shards() {
    let settings = ReadSettings { max_flows: NonZeroUsize::new(20_000).unwrap(), ..ReadSettings::default() };
    let build_probe = |port: u16, host: u8| (0.0, build_udp_frame(CLIENT, ([203, 0, 113, host], 1000 + port), b"x"));
    let mut packets: Vec<_> = (0..20_000).map(|port| build_probe(port, 1)).collect();
    assert_eq!(read_with_threads(&build_pcap(&packets), &settings, 16).1.meter.evictions.total(), 0);

    packets.extend((0..5000).map(|port| build_probe(port, 2 + (port % 50) as u8)));
    let (observations, summary) = read_with_threads(&build_pcap(&packets), &settings, 16);
    assert_eq!(summary.meter.evictions[CappedTable::OpenFlows], 5000);
    let ports = observations.iter().map(|observation| observation.flow.resp.port);
    assert!(ports.eq((1000..21_000).chain(1000..6000)));
}

#[test]
fn a_flow_gets_the_name_that_another_shard_had_learned_when_it_began() {
    let mut packets = Vec::new();
    for index in 0..1300u16 {
        let server = ([203, 0, 113, (index % 50) as u8], 1000 + index);
        packets.push((0.0, build_dns_answer(CLIENT, b'a' + (index % 26) as u8, server.0)));
        packets.push((0.0, build_udp_frame(CLIENT, server, b"x")));
    }
    let (observations, _) = read_with_threads(&build_pcap(&packets), &ReadSettings::default(), 8);
    let servers: Vec<_> =
        observations.iter().map(|observation| &observation.flow.resp).filter(|resp| resp.port != 53).collect();
    assert_eq!(servers.len(), 1300);
    for server in servers {
        let letter = char::from(b'a' + ((server.port - 1000) % 26) as u8);
        assert_eq!(server.name.as_deref(), Some(format!("{letter}.com").as_str()));
    }
}
