//! An alert names the right party and the right kind.

use serde_json::Value;

use crate::devices::{build_row, detect};
use crate::support::*;

const DEVICE: [&str; 2] = ["192.168.1.125", "02:00:00:00:00:7d"];
const GATEWAY_MAC: &str = "02:00:00:00:00:01";

/// A flow without payload, with its state, history and the packets of each side.
fn build_probe(time: f64, src: [&str; 2], (dst, port): (&str, u16), state: [&str; 2], packets: [u32; 2]) -> Value {
    let mut row = build_row(time, src, [dst, ""], port);
    (row["conn_state"], row["history"], row["duration"]) = (state[0].into(), state[1].into(), 0.0001.into());
    for (side, count) in ["orig", "resp"].into_iter().zip(packets) {
        row[format!("{side}_pkts")] = count.into();
        row[format!("{side}_ip_bytes")] = (44 * count).into();
        row[format!("{side}_bytes")] = 0.into();
    }
    row
}

#[track_caller]
fn assert_one_incident(rows: Vec<Value>, kind: &str, expected_text: &str) {
    let found = detect(&TestDirectory::new(), rows, "--threads 1");
    assert!(matches!(&found[..], [it] if it.starts_with(kind) && it.contains(expected_text)), "{found:#?}");
}

#[test]
fn the_victim_of_reflected_replies_is_not_a_scanner() {
    let build_reply = |n: u32| {
        let reflector = format!("198.{}.{}.7", 30 + n / 250, n % 250);
        build_probe(START + 0.002 * f64::from(n), DEVICE, (&reflector, 80), ["OTH", "^h"], [0, 1])
    };
    assert_one_incident((0..3000).map(build_reply).collect(), "flood 2", "replies that it never asked for");
}

#[test]
fn a_flood_from_forged_sources_names_the_device_by_its_mac_address() {
    let mut healthy = build_row(START, DEVICE, ["192.0.2.1", ""], 443);
    healthy["resp_l2_addr"] = GATEWAY_MAC.into();
    let build_syn = |n: u32| {
        let forged = format!("{}.{}.{}.9", 11 + n % 80, n % 251, n % 241);
        build_probe(START + 60.0 + 0.001 * f64::from(n), [&forged, DEVICE[1]], ("203.0.113.5", 80), ["S0", "S"], [1, 0])
    };
    assert_one_incident([healthy].into_iter().chain((0..8000).map(build_syn)).collect(), "flood", DEVICE[0]);
}

#[test]
fn a_fast_scan_of_closed_ports_is_no_flood_and_a_retry_loop_is_no_incident() {
    let build_refusal =
        |time: f64, port: u16| build_probe(START + time, DEVICE, ("192.168.1.9", port), ["REJ", "Sr"], [1, 1]);
    assert_one_incident(
        (1..=1000).map(|port| build_refusal(0.0001 * f64::from(port), port)).collect(),
        "scan",
        "ports on",
    );
    let retries = (0..3000).map(|n| build_refusal(0.1 * f64::from(n), 1883)).collect();
    assert_eq!(detect(&TestDirectory::new(), retries, "--threads 1"), [""; 0]);
}

#[test]
fn a_configuration_tool_that_is_served_does_not_notify() {
    let build_session = |n: u32| {
        let mut row = build_row(START + 0.7 * f64::from(n), DEVICE, ["192.168.1.9", ""], 22);
        let size = 3000 + n * 7919 % 9000;
        (row["service"], row["duration"]) = ("ssh".into(), 0.4.into());
        (row["orig_bytes"], row["orig_ip_bytes"], row["orig_pkts"]) = (size.into(), (size + 1040).into(), 20.into());
        row
    };
    let directory = TestDirectory::new();
    let found = detect(&directory, (0..300).map(build_session).collect(), "--threads 1");
    assert!(found.iter().all(|incident| incident.contains(" 3: ")), "{found:#?}");
    assert!(directory.run("detect after.json").1.contains("in 300 flows"));
}
