//! The store under a running sensor.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// A sensor that follows `conn.log` and serves its console. It only says what it would block.
pub fn start_following_sensor(directory: &Path, store: &str) -> BackgroundProcess {
    std::fs::write(directory.join("conn.log"), "").unwrap();
    std::fs::write(directory.join("sensor.toml"), "[metrics]\nenabled = false\n[console]\nlisten = '127.0.0.1:0'")
        .unwrap();
    let arguments =
        format!("detect --follow conn.log --config sensor.toml --store {store} --serve --dry-run --format eve");
    let sensor = BackgroundProcess::start(build_command(directory, &arguments));
    sensor.wait_for_log("watching ");
    sensor
}

pub fn append_rows(directory: &Path, rows: &str) {
    std::fs::File::options().append(true).open(directory.join("conn.log")).unwrap().write_all(rows.as_bytes()).unwrap();
}

pub fn find_alert_for(sensor: &BackgroundProcess, host: u8) -> Option<Value> {
    let mut alerts =
        sensor.read_stdout().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).collect::<Vec<_>>();
    alerts.retain(|alert| alert["src_ip"] == format!("192.168.1.{host}"));
    alerts.pop()
}

#[test]
fn an_incident_that_was_reported_survives_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let mut sensor = start_following_sensor(directory.path(), "store");
    append_rows(directory.path(), &build_scan_rows(7, START));
    let alert = wait_until("an alert", || find_alert_for(&sensor, 7));
    sensor.kill();
    assert!(
        list_stored_incidents(&directory.path().join("store"), None).iter().any(|it| alert["flow_id"] == it.report.id)
    );
}

#[test]
fn a_rule_from_the_console_hides_stored_incidents_and_new_ones() {
    let directory = tempfile::tempdir().unwrap();
    let sensor = start_following_sensor(directory.path(), "store");
    let client = sensor.connect_to_console();
    append_rows(directory.path(), &build_scan_rows(7, START));
    wait_until("an alert", || find_alert_for(&sensor, 7));
    assert!(client.post("rules", &json!({"allow": {"device": "192.168.1.0/28"}}))["covered"].as_u64() > Some(0));
    assert_eq!(client.list_incidents("status=new"), [(); 0].map(|()| Value::Null));

    // The sensor takes rules before requests, so an answered request shows that it has the rule.
    wait_until("the sensor's health report", || client.get("blocks")["obstacle"].is_null().then_some(()));
    client.post("blocks/lift", &json!({"target": {"type": "source", "src": "192.0.2.1"}}));
    wait_until("the answer", || client.get("blocks")["actions"][0]["succeeded"].as_bool());
    append_rows(directory.path(), &(build_scan_rows(8, START + 40.0) + &build_scan_rows(99, START + 80.0)));
    wait_until("an alert on a host outside the rule", || find_alert_for(&sensor, 99));
    assert_eq!(find_alert_for(&sensor, 8), None);
}

#[test]
fn the_sensor_answers_requests_to_block() {
    let directory = tempfile::tempdir().unwrap();
    let sensor = start_following_sensor(directory.path(), "store");
    let client = sensor.connect_to_console();
    append_rows(directory.path(), &build_scan_rows(7, START));
    wait_until("an alert", || find_alert_for(&sensor, 7));
    wait_until("the sensor's health report", || client.get("blocks")["obstacle"].is_null().then_some(()));
    client.post("incidents/1/block", &json!({}));
    let outcome = || Some(client.get("incidents/1")["blocking"]["actions"][0]["outcome"].as_str()?.to_owned());
    let outcome = wait_until("the answer", outcome);
    assert!(outcome.contains("192.168.1.7"), "{outcome}");
    let blocking = &client.get("incidents/1")["blocking"];
    assert_eq!((&blocking["mode"], &blocking["actions"][0]["succeeded"]), (&json!("dry-run"), &json!(false)));
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_disk_is_reported_and_nothing_is_lost() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("disk")).unwrap();
    let script = format!("mount -t tmpfs -o size=8m tmpfs disk && exec {BINARY} detect - --store disk --format eve");
    let mut command = Command::new("unshare");
    command.current_dir(directory.path()).args(["--map-root-user", "--mount", "sh", "-c", &script]);
    let mut sensor = BackgroundProcess::start(command);
    let disk = Path::new("/proc").join(format!("{}/cwd/disk", sensor.child.id()));
    let mut input = sensor.child.stdin.take().unwrap();
    let mut attack = |host: u8| {
        // A log's rows are scored once later ones have arrived.
        let time = START + 2000.0 * f64::from(host);
        let later = [500.0, 1000.0].map(|wait| build_syn_row(time + wait, "192.168.1.200", "192.168.1.201", 443));
        input.write_all((build_scan_rows(host, time) + &later.concat()).as_bytes()).unwrap();
        wait_until("an alert", || find_alert_for(&sensor, host));
    };
    attack(1);
    assert!(std::fs::write(disk.join("ballast"), vec![0; 9 << 20]).is_err());
    attack(2);
    sensor.wait_for_log("disk is full");
    std::fs::remove_file(disk.join("ballast")).unwrap();
    attack(3);

    // SQLite would resolve the path that leads into the namespace, and miss the files.
    for name in ["flowwarden.db", "flowwarden.db-wal"] {
        std::fs::copy(disk.join(name), directory.path().join(name)).unwrap();
    }
    let mut hosts: Vec<_> =
        list_stored_incidents(directory.path(), None).iter().map(|it| it.report.src.addr.to_string()).collect();
    hosts.dedup();
    assert_eq!(hosts, ["192.168.1.1", "192.168.1.2", "192.168.1.3"]);
}
