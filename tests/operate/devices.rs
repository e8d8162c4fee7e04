//! Baselines that know a device's identity, its peers with their services, and its clients; and a device's risk.

use serde_json::{Value, json};

use crate::support::*;

const PLUG: [&str; 2] = ["192.168.1.125", "02:00:00:00:00:7d"];
const CLOUD: [&str; 2] = ["192.0.2.1", "tenant-a.s3.amazonaws.com"];
const PANEL: [&str; 2] = ["192.168.1.5", "02:00:00:00:00:05"];
const CONTROLLER: &str = "192.168.1.6";

/// One answered connection from the address and MAC address `src` to the address and name `dst`.
pub fn build_row(time: f64, src: [&str; 2], dst: [&str; 2], port: u16) -> Value {
    let optional = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    json!({
        "ts": time, "uid": format!("C{time}"), "id.orig_h": src[0], "id.orig_p": 40_000, "id.resp_h": dst[0], "id.resp_p": port,
        "proto": "tcp", "duration": 1.2, "orig_bytes": 900, "resp_bytes": 3000, "conn_state": "SF", "history": "ShADadFf",
        "orig_pkts": 8, "orig_ip_bytes": 1316, "resp_pkts": 8, "resp_ip_bytes": 3416,
        "orig_l2_addr": optional(src[1]), "resp_name": optional(dst[1]),
    })
}

/// `count` such connections, `gap` seconds apart, after the learning period.
pub fn build_rows(count: u32, gap: f64, src: [&str; 2], dst: [&str; 2], port: u16) -> Vec<Value> {
    (0..count).map(|n| build_row(START + 3.0 * DAY + gap * f64::from(n), src, dst, port)).collect()
}

/// Adds protocol facts to `row`. A reader takes a group of facts only with all its counts, so the others are zero.
pub fn add_facts(row: &mut Value, facts: &Value) {
    let counts = "orig_messages resp_messages exchanges resp_exchanges answered_exchanges regular_exchanges same_size_exchanges \
                  http_errors http_new_paths http_missing_paths http_injections ics_controls ics_errors ics_new_targets ics_invalid_targets";
    for name in counts.split_whitespace() {
        row[name] = 0.into();
    }
    row.as_object_mut().unwrap().extend(facts.as_object().unwrap().clone());
}

fn write_rows(directory: &TestDirectory, name: &str, mut rows: Vec<Value>) {
    rows.sort_by(|a, b| a["ts"].as_f64().unwrap().total_cmp(&b["ts"].as_f64().unwrap()));
    directory.write(name, rows.iter().map(|row| format!("{row}\n")).collect::<String>());
}

fn learn_baseline() -> TestDirectory {
    let directory = TestDirectory::new();
    let build_period = |n: u32| {
        let time = START + 1800.0 * f64::from(n);
        let other_service = build_row(time + 5.0, PLUG, ["203.0.113.9", "updates.vendor.example"], 80);
        [build_row(time, PLUG, CLOUD, 443), other_service, build_row(time + 9.0, PANEL, [CONTROLLER, ""], 502)]
    };
    write_rows(&directory, "before.json", (0..100).flat_map(build_period).collect());
    directory.run("baseline before.json -o home.baseline");
    directory
}

/// The kind, the last severity and the first summary of each incident.
pub fn detect(directory: &TestDirectory, rows: Vec<Value>, options: &str) -> Vec<String> {
    write_rows(directory, "after.json", rows);
    let alerts = directory.detect_alerts(&format!("after.json {options}"));
    let describe = |first: &Value| {
        let last = alerts.iter().rfind(|alert| alert["flow_id"] == first["flow_id"]).unwrap();
        let [kind, summary] = ["kind", "reason"].map(|name| first["alert"]["metadata"][name][0].as_str().unwrap());
        format!("{kind} {}: {summary}", last["alert"]["severity"])
    };
    let is_first =
        |(index, alert): &(usize, &Value)| alerts[..*index].iter().all(|it| it["flow_id"] != alert["flow_id"]);
    alerts.iter().enumerate().filter(is_first).map(|(_, alert)| describe(alert)).collect()
}

#[track_caller]
fn assert_departures(directory: &TestDirectory, rows: Vec<Value>, expected: &[[&str; 2]]) {
    let found = detect(directory, rows, "--baseline home.baseline");
    let is_match = |(found, [start, end]): (&String, &[&str; 2])| found.starts_with(start) && found.contains(end);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_match), "{found:#?}");
}

#[test]
fn a_peer_is_one_tenant_with_its_services() {
    let directory = learn_baseline();
    assert_departures(&directory, build_rows(5, 60.0, PLUG, ["198.51.100.7", CLOUD[1]], 443), &[]);
    let other_tenant = build_rows(5, 60.0, PLUG, ["192.0.2.2", "tenant-b.s3.amazonaws.com"], 443);
    assert_departures(&directory, other_tenant, &[["anomaly 3", "never spoken to tenant-b.s3.amazonaws.com"]]);
    assert_departures(&directory, build_rows(5, 60.0, PLUG, CLOUD, 80), &[["anomaly 3", "amazonaws.com that way"]]);
}

#[test]
fn new_devices_and_new_clients_are_reported() {
    let directory = learn_baseline();
    let newcomer = build_rows(2, 60.0, ["192.168.1.99", "02:00:00:00:00:63"], [CONTROLLER, ""], 502);
    assert_departures(
        &directory,
        newcomer,
        &[["anomaly 3", "that host has never used it"], ["new-device 3", "02:00:00:00:00:63"]],
    );
    let remote = build_rows(1, 60.0, ["198.51.100.7", ""], [CONTROLLER, ""], 502);
    assert_departures(&directory, remote, &[["anomaly 3", "never served that to the Internet"]]);
}

#[test]
fn a_device_keeps_its_profile_under_a_new_mac_address_and_its_incident_under_new_leases() {
    let (directory, peer) = (learn_baseline(), ["198.51.100.7", ""]);
    let changed_mac = build_rows(2, 60.0, [PLUG[0], "02:00:00:00:99:99"], peer, 4444);
    assert_departures(&directory, changed_mac, &[["anomaly 3", "never used TCP port 4444"], ["new-device 3", ""]]);
    let build_lease = |n: u32| {
        build_row(START + 3.0 * DAY + 5.0 * f64::from(n), [&format!("192.168.1.{}", 130 + n), PLUG[1]], peer, 4444)
    };
    assert_departures(&directory, (0..42).map(build_lease).collect(), &[["anomaly 3", "never used TCP port 4444"]]);
}

#[test]
fn a_new_channel_notifies_once_it_lasts_unless_it_is_a_named_site_of_a_known_service() {
    let directory = learn_baseline();
    for (minutes, peer, port, severity) in [
        (5, ["198.51.100.7", ""], 4444, "3"),
        (15, ["198.51.100.7", ""], 4444, "2"),
        (15, ["198.51.100.7", ""], 443, "2"),
        (15, ["198.51.100.7", "new.vendor.test"], 443, "3"),
    ] {
        assert_departures(
            &directory,
            build_rows(minutes, 60.0, PLUG, peer, port),
            &[[&format!("anomaly {severity}"), ""]],
        );
    }
}

#[test]
fn a_long_telnet_session_from_the_internet_is_reported_without_a_baseline() {
    let directory = TestDirectory::new();
    for (duration, count) in [(30, 0), (300, 1)] {
        let mut rows = build_rows(1, 0.0, ["198.51.100.7", ""], [PLUG[0], ""], 23);
        rows[0]["duration"] = duration.into();
        assert_eq!(detect(&directory, rows, "--threads 1").len(), count);
    }
}

#[test]
fn a_server_name_that_the_client_chose_passes_neither_a_baseline_nor_an_allow_rule() {
    let directory = learn_baseline();
    let name_rows = |source: &str, peer| {
        let mut rows = build_rows(5, 60.0, PLUG, ["198.51.100.7", peer], 443);
        for row in &mut rows {
            row["resp_name_source"] = source.into();
        }
        rows
    };
    assert_departures(&directory, name_rows("dns", CLOUD[1]), &[]);
    assert_departures(&directory, name_rows("server-name", CLOUD[1]), &[["anomaly 3", "198.51.100.7"]]);
    directory.write("allow.toml", "[[allow]]\npeer = \"cdn.allowed.example\"\n");
    let options = "--baseline home.baseline --config allow.toml";
    assert_eq!(detect(&directory, name_rows("dns", "cdn.allowed.example"), options).len(), 0);
    assert_eq!(detect(&directory, name_rows("server-name", "cdn.allowed.example"), options).len(), 1);
}

#[test]
fn a_first_write_to_a_controller_is_reported() {
    let directory = TestDirectory::new();
    let build_request = |time: f64, write_count: u32| {
        let mut row = build_row(time, PANEL, [CONTROLLER, ""], 502);
        add_facts(&mut row, &json!({"ics_protocol": "modbus", "ics_requests": 5, "ics_writes": write_count}));
        row
    };
    write_rows(&directory, "before.json", (0..100).map(|n| build_request(START + 1800.0 * f64::from(n), 0)).collect());
    directory.run("baseline before.json -o home.baseline");
    assert_departures(&directory, vec![build_request(START + 3.0 * DAY, 0)], &[]);
    assert_departures(
        &directory,
        vec![build_request(START + 3.0 * DAY, 1)],
        &[["anomaly 3", "only ever read from it"]],
    );
}

#[test]
fn two_minor_findings_about_one_device_notify() {
    let directory = learn_baseline();
    let mut rows = build_rows(2, 60.0, PLUG, ["198.51.100.7", ""], 4444);
    assert_departures(&directory, rows.clone(), &[["anomaly 3", ""]]);
    let mut upload = build_row(START + 3.0 * DAY + 600.0, PLUG, ["203.0.113.200", ""], 4444);
    add_facts(&mut upload, &json!({"first_speaker": "orig", "orig_messages": 1, "orig_content": "archive"}));
    assert!(
        matches!(&detect(&directory, vec![upload.clone()], "--threads 1")[..], [found] if found.starts_with("exfiltration 3"))
    );
    rows.push(upload);
    assert_departures(&directory, rows, &[["anomaly 3", ""], ["exfiltration 2", ""]]);
}
