use std::net::SocketAddr;
use std::path::PathBuf;

use flowwarden_common::time::SECOND;
use flowwarden_flows::netflow::{Collector, FlowJoiner, Record};
use flowwarden_flows::{Flow, Protocol, SkipReason};
use proptest::prelude::*;
use serde_json::Value;

use crate::support::*;

fn encode_words(words: &[u16]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// A version 9 datagram from an exporter that has been up for 100 seconds.
fn build_v9_datagram(domain: u32, sets: &[(u16, Vec<u8>)]) -> Vec<u8> {
    let header = [0x0009_0000, 100_000, (START / SECOND) as u32, 0, domain].map(u32::to_be_bytes).concat();
    sets.iter()
        .fold(header, |bytes, (id, set)| [bytes, encode_words(&[*id, set.len() as u16 + 4]), set.clone()].concat())
}

fn build_template_set() -> (u16, Vec<u8>) {
    (0, encode_words(&[256, 9, 8, 4, 12, 4, 7, 2, 11, 2, 4, 1, 6, 1, 2, 2, 22, 4, 21, 4]))
}

fn build_data_set(from: SocketEndpoint, to: SocketEndpoint, flags: u8, packets: u16) -> (u16, Vec<u8>) {
    (
        256,
        [
            &from.0[..],
            &to.0,
            &encode_words(&[from.1, to.1]),
            &[6, flags],
            &encode_words(&[packets, 0, 60_000, 0, 62_000]),
        ]
        .concat(),
    )
}

fn get_exporter_address(last: u8) -> SocketAddr {
    ([127, 0, 0, last], 2055).into()
}

fn decode_datagram(collector: &mut Collector, from: SocketAddr, datagram: &[u8]) -> Vec<Record> {
    let mut records = Vec::new();
    collector.decode(from, datagram, &mut |record| records.push(record));
    records
}

fn decode_and_join(sets: &[(u16, Vec<u8>)]) -> Vec<Flow> {
    let (mut joiner, mut flows) = (FlowJoiner::default(), Vec::new());
    decode_datagram(&mut Collector::default(), get_exporter_address(1), &build_v9_datagram(0, sets))
        .into_iter()
        .for_each(|record| joiner.push(0, record, &mut |flow| flows.push(flow)));
    joiner.flush(&mut |flow| flows.push(flow));
    flows
}

#[test]
fn the_two_directions_become_one_flow_whichever_comes_first() {
    let [flow] = &decode_and_join(&[
        build_template_set(),
        build_data_set(SERVER, CLIENT, 0x1b, 4),
        build_data_set(CLIENT, SERVER, 0x1b, 6),
    ])[..] else {
        panic!("one flow")
    };
    assert_eq!((flow.resp.port, flow.start - START, flow.duration), (80, -40 * SECOND, Some(2 * SECOND)));
    assert_eq!(summarize_flow(flow), "SF ShADadFf -/6 -/4");
}

#[test]
fn sampled_counts_are_scaled_and_an_unseen_reply_is_not_called_missing() {
    let (options, rate) = ((1, encode_words(&[300, 4, 4, 1, 2, 34, 2])), (300, encode_words(&[0, 100])));
    let [flow] = &decode_and_join(&[options, rate, build_template_set(), build_data_set(CLIENT, SERVER, 0x02, 3)])[..]
    else {
        panic!("one flow")
    };
    assert_eq!((flow.orig.packets, flow.resp.packets, flow.state), (Some(300), None, None));
}

#[test]
fn data_waits_for_the_template_of_its_own_exporter_and_domain() {
    let mut collector = Collector::default();
    assert_eq!(
        decode_datagram(
            &mut collector,
            get_exporter_address(1),
            &build_v9_datagram(0, &[build_data_set(CLIENT, SERVER, 2, 1)])
        ),
        []
    );
    let other = (0, encode_words(&[256, 2, 12, 4, 8, 4]));
    assert_eq!(
        decode_datagram(&mut collector, get_exporter_address(2), &build_v9_datagram(0, std::slice::from_ref(&other))),
        []
    );
    assert_eq!(decode_datagram(&mut collector, get_exporter_address(1), &build_v9_datagram(1, &[other])), []);
    let [record] =
        &decode_datagram(&mut collector, get_exporter_address(1), &build_v9_datagram(0, &[build_template_set()]))[..]
    else {
        panic!("one record")
    };
    assert_eq!((record.dst.1, record.protocol), (80, Protocol::TCP));
    assert_eq!((collector.counts().sets_before_template, collector.counts().recovered_sets), (1, 1));
}

#[test]
fn exporters_are_capped() {
    let mut collector = Collector::default();
    (0..1000).for_each(|domain| {
        _ = decode_datagram(
            &mut collector,
            get_exporter_address(1),
            &build_v9_datagram(domain, &[build_template_set()]),
        )
    });
    assert_eq!(collector.counts().evicted, 1000 - 256);
}

/// Collects the flow records in tshark's JSON output.
fn collect_tshark_flows(value: &Value, flows: &mut Vec<serde_json::Map<String, Value>>) {
    match value {
        Value::Object(fields) if fields.contains_key("cflow.srcaddr") || fields.contains_key("cflow.srcaddrv6") => {
            flows.push(fields.clone())
        }
        Value::Object(fields) => fields.values().for_each(|child| collect_tshark_flows(child, flows)),
        Value::Array(items) => items.iter().for_each(|child| collect_tshark_flows(child, flows)),
        _ => {}
    }
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn real_exporters_decode_as_tshark_decodes_them() {
    let directory =
        PathBuf::from(std::env::var_os("FLOWWARDEN_DATA").expect("FLOWWARDEN_DATA names the data directory"))
            .join("netflow");
    let mut compared = 0;
    for case in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let (mut collector, mut reference_flows) = (Collector::default(), Vec::new());
        let datagrams = (0..).map_while(|number| std::fs::read(case.join(format!("{number:02}.dat"))).ok());
        let mut records: Vec<_> = datagrams
            .flat_map(|datagram| decode_datagram(&mut collector, get_exporter_address(1), &datagram))
            .collect();
        collect_tshark_flows(
            &serde_json::from_slice(&std::fs::read(case.join("tshark.json")).unwrap()).unwrap(),
            &mut reference_flows,
        );
        assert_eq!(
            (records.len(), collector.get_skip_counts().get(&SkipReason::Malformed)),
            (reference_flows.len(), 0),
            "{}",
            case.display()
        );
        for flow in reference_flows {
            // A field that a template repeats is given as a list.
            let text = |names: &[&str]| {
                names
                    .iter()
                    .find_map(|name| flow.get(&format!("cflow.{name}")))
                    .map(|value| value.get(0).unwrap_or(value).as_str().unwrap().to_owned())
            };
            let matches_field = |names: &[&str], records: Option<String>| {
                text(names).is_none_or(|reference_flows| Some(reference_flows) == records)
            };
            let equal = |record: &Record| {
                let has_ports = record.protocol.has_ports();
                let flags = text(&["tcpflags"]).map(|flags| u16::from_str_radix(&flags[2..], 16).unwrap() as u8);
                let duration = text(&["timedelta"]).map(|seconds| seconds.parse::<f64>().unwrap());
                matches_field(&["srcaddr", "srcaddrv6"], Some(record.src.0.to_string()))
                    && matches_field(&["dstaddr", "dstaddrv6"], Some(record.dst.0.to_string()))
                    && matches_field(&["protocol"], Some(record.protocol.0.to_string()))
                    && (!has_ports
                        || (matches_field(&["srcport"], Some(record.src.1.to_string()))
                            && matches_field(&["dstport"], Some(record.dst.1.to_string()))))
                    && matches_field(
                        &["packets", "permanent_packets"],
                        record.packets[0].map(|count| count.to_string()),
                    )
                    && matches_field(&["octets", "permanent_octets"], record.bytes[0].map(|count| count.to_string()))
                    && flags.is_none_or(|flags| Some(flags) == record.flags[0])
                    && duration.is_none_or(|seconds| {
                        (seconds.max(0.0) - (record.end - record.start) as f64 / 1e6).abs() < 0.002
                    })
            };
            let index = records
                .iter()
                .position(equal)
                .unwrap_or_else(|| panic!("{}: nothing equals {flow:#?} in {:#?}", case.display(), records.first()));
            records.remove(index);
            compared += 1;
        }
    }
    assert_eq!(compared, 292);
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn a_damaged_datagram_is_counted_and_leaves_the_collector_working(changes in prop::collection::vec((0..94usize, any::<u8>()), 1..6), cut in 0..200usize) {
        let (mut collector, whole) = (Collector::default(), build_v9_datagram(0, &[build_template_set(), build_data_set(CLIENT, SERVER, 2, 1)]));
        let mut damaged = whole.clone();
        changes.iter().for_each(|&(at, byte)| damaged[at % whole.len()] = byte);
        damaged.truncate(cut);
        decode_datagram(&mut collector, get_exporter_address(1), &damaged).into_iter().for_each(|record| FlowJoiner::default().push(0, record, &mut drop));
        prop_assert_eq!(decode_datagram(&mut collector, get_exporter_address(1), &whole).last().map(|record| record.dst.1), Some(80));
    }
}

#[test]
fn a_v9_template_serves_every_source_port_of_its_exporter() {
    let mut collector = Collector::default();
    decode_datagram(&mut collector, ([127, 0, 0, 1], 50_000).into(), &build_v9_datagram(0, &[build_template_set()]));
    let data = build_v9_datagram(0, &[build_data_set(CLIENT, SERVER, 2, 1)]);
    assert_eq!(decode_datagram(&mut collector, ([127, 0, 0, 1], 50_001).into(), &data).len(), 1);
}
