//! Quiet compromises without a baseline, and the healthy programs that resemble them.

use std::process::Command;

use flowwarden_simulate::{Attack, ScenarioConfig};
use serde_json::{Value, json};

use crate::devices::{add_facts, build_row, build_rows, detect};
use crate::support::*;

const DEVICE: [&str; 2] = ["192.168.1.125", ""];

fn build_config(seed: u64, attacks: Vec<Attack>) -> ScenarioConfig {
    ScenarioConfig {
        seed,
        devices: Some(1),
        hours: Some(2.0),
        attacks: Some(attacks),
        outage: Some(false),
        ..ScenarioConfig::default()
    }
}

#[test]
fn simulated_payload_attacks_get_their_kind_and_their_look_alikes_raise_nothing() {
    let directory = TestDirectory::new();
    for attack in [
        Attack::DnsTunnel,
        Attack::DnsUpload,
        Attack::IcmpTunnel,
        Attack::Mining,
        Attack::WebScan,
        Attack::RegisterScan,
    ] {
        let recording = build_config(1, vec![attack]).record();
        directory.write_capture("attack.pcap", &recording);
        let (expected, alerts) = (recording.rules()[0].class.name(), directory.detect_alerts("attack.pcap"));
        assert!(
            alerts.iter().any(|alert| alert["alert"]["metadata"]["kind"][0] == expected),
            "{attack:?}: {alerts:#?}"
        );
    }
    let config = build_config(1, Vec::new());
    let recording = ScenarioConfig { look_alikes: true, ..config.clone() }.record();
    assert!(recording.packet_count() > config.record().packet_count() + 1000);
    directory.write_capture("healthy.pcap", &recording);
    assert_eq!(directory.detect_alerts("healthy.pcap"), [Value::Null; 0]);
}

#[test]
fn a_polling_agent_is_found_and_a_cloud_client_with_its_rhythm_is_not() {
    let detect_polling = |name: &str, facts: Value| {
        let mut rows = build_rows(60, 5.0, DEVICE, ["198.51.100.7", name], 80);
        let common = json!({
            "service": "http", "first_speaker": "orig", "orig_messages": 1, "resp_messages": 1, "http_requests": 1,
            "http_method": "GET", "http_status": 200, "http_headers": 3,
        });
        for row in &mut rows {
            add_facts(row, &common);
            row.as_object_mut().unwrap().extend(facts.as_object().unwrap().clone());
        }
        detect(&TestDirectory::new(), rows, "--threads 1")
    };
    let agent =
        json!({"http_host": "198.51.100.7", "http_agent": "Mozilla/5.0 like Gecko", "http_content_type": "text/html"});
    let found = detect_polling("", agent);
    assert!(
        matches!(&found[..], [it] if it.starts_with("command-and-control 1") && it.contains("claims to be a browser")),
        "{found:#?}"
    );
    let client = json!({
        "http_host": "api.vendor.example", "http_agent": "plug/1.2", "http_content_type": "application/json", "resp_name_source": "dns",
    });
    assert_eq!(detect_polling("api.vendor.example", client), [""; 0]);
}

#[test]
fn a_dead_server_is_reported_only_if_it_has_no_name() {
    let detect_attempts = |name: &str| {
        // As a log has each attempt of Windows: two SYNs, and the third as a flow of its own.
        let build_attempt = |n: u32| {
            let time = START + 300.0 + 23.0 * f64::from(n / 2) + 9.0 * f64::from(n % 2);
            let (mut row, packets) = (build_row(time, DEVICE, ["198.51.100.7", name], 2345), 2 - n % 2);
            let fields = json!({
                "conn_state": "S0", "history": "S", "duration": 3 * (packets - 1), "orig_bytes": 0, "resp_bytes": 0, "orig_pkts": packets,
                "orig_ip_bytes": 52 * packets, "resp_pkts": 0, "resp_ip_bytes": 0,
            });
            row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
            row
        };
        let healthy = (0..40)
            .map(|n| build_row(START + 61.0 * f64::from(n), DEVICE, [&format!("192.0.2.{}", 1 + n % 9), ""], 443));
        let found = detect(&TestDirectory::new(), healthy.chain((0..220).map(build_attempt)).collect(), "--threads 1");
        found.iter().filter(|incident| incident.starts_with("command-and-control")).count()
    };
    assert_eq!([detect_attempts(""), detect_attempts("cloud.vendor.example")], [1, 0]);
}

#[test]
#[ignore = "needs root, iproute2, tcpdump and the programs that tests/benign/record runs"]
fn real_healthy_programs_raise_no_alert() {
    let directory = TestDirectory::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/benign/record");
    assert!(Command::new(script).arg(directory.path("")).status().unwrap().success());
    for row in directory.read("TRUTH.tsv").lines().skip(1) {
        let file = row.split('\t').next().unwrap();
        assert!(directory.run(&format!("flows {file} --format json")).0.lines().count() >= 15, "{file}");
        assert_eq!(directory.detect_alerts(file), [Value::Null; 0], "{file}");
    }
}
