//! A false alert is marked, retrained away, and comes back with the old model.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flowwarden_simulate::ScenarioConfig;
use flowwarden_store::{Review, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::sensor::start_following_sensor;
use crate::support::*;

const MONITOR: &str = "192.168.1.10";

/// Three hours of a print server that asks the whole subnet for printers four times an hour. That is a sweep in all but
/// intent, so any useful model flags it.
fn build_printer_discovery_rows(day: u32) -> String {
    let rounds = (0..12).map(|round| START + f64::from(day * 86_400 + round * 900 + (round * day * 7) % 5));
    let attempts = rounds.flat_map(|time| (20..140).map(move |host| (time + 0.25 * f64::from(host), host)));
    attempts.map(|(time, host)| build_syn_row(time, MONITOR, &format!("192.168.1.{host}"), 9100)).collect()
}

/// A store that has seen a healthy network and the print server.
fn create_office_store() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let file = |name| std::io::BufWriter::new(std::fs::File::create(directory.path().join(name)).unwrap());
    let healthy = ScenarioConfig {
        seed: 5,
        devices: Some(6),
        hours: Some(6.0),
        attacks: Some(Vec::new()),
        ..ScenarioConfig::default()
    };
    healthy.record().write_pcap(file("healthy.pcap")).unwrap();
    flowwarden_simulate::record_smart_home().write_pcap(file("attacked.pcap")).unwrap();
    for (day, name) in [(1, "monday.log"), (2, "tuesday.log")] {
        std::fs::write(directory.path().join(name), build_printer_discovery_rows(day)).unwrap();
    }
    for input in ["healthy.pcap", "monday.log"] {
        run_expecting_success(directory.path(), &format!("detect {input} --store store"));
    }
    directory
}

fn mark_false(directory: &Path, source: &str) {
    let (store, incidents) =
        (Store::open(&directory.join("store")).unwrap(), list_stored_incidents(&directory.join("store"), None));
    let marked = incidents.iter().filter(|incident| incident.report.src.addr.to_string() == source);
    assert!(marked.map(|incident| store.set_review(incident.number, Review::False).unwrap()).count() > 0);
}

fn run_retrain(directory: &Path, options: &str) -> Value {
    serde_json::from_str(&run_expecting_success(directory, &format!("retrain --store store --format json {options}")))
        .unwrap()
}

/// The source and kind of each alert.
fn detect_alerts(directory: &Path, arguments: &str) -> BTreeSet<String> {
    let lines = run_expecting_success(directory, &format!("detect --format eve {arguments}"));
    let alerts = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    alerts.map(|alert| json!([alert["src_ip"], alert["alert"]["metadata"]["kind"][0]]).to_string()).collect()
}

#[test]
fn a_false_alert_goes_and_the_attacks_stay() {
    let directory = create_office_store();
    let directory = directory.path();
    assert!(run_expecting_failure(directory, "retrain --store store").contains("nothing to learn from"));
    let (false_alerts, attacks) = (detect_alerts(directory, "tuesday.log"), detect_alerts(directory, "attacked.pcap"));
    mark_false(directory, MONITOR);

    let sensor = start_following_sensor(directory, "store");
    let client = sensor.connect_to_console();
    let get_running_fingerprint = || client.get("model")["model"]["fingerprint"].clone();
    let original = get_running_fingerprint();
    let outcome = run_retrain(directory, "");
    assert_eq!(outcome["replaced"], true, "{outcome:#}");
    wait_until("the sensor to take the new model", || (get_running_fingerprint() != original).then_some(()));
    assert_eq!(client.get("model")["retraining"]["measures"], outcome["measures"]);
    drop(sensor);

    assert!(!false_alerts.is_empty() && detect_alerts(directory, "tuesday.log --store store").is_empty());
    assert!(attacks.len() >= 3 && detect_alerts(directory, "attacked.pcap --store store").is_superset(&attacks));
    // Unlike an allow rule for the host, retraining has suppressed only this behaviour.
    std::fs::write(directory.join("infected.log"), build_scan_rows(10, START)).unwrap();
    assert!(!detect_alerts(directory, "infected.log --store store").is_empty());

    run_expecting_success(directory, "retrain --store store --restore");
    assert_eq!(detect_alerts(directory, "tuesday.log --store store"), false_alerts);
    assert!(run_expecting_failure(directory, "retrain --store store --restore").contains("no retrained model"));
}

#[test]
fn real_attacks_that_are_marked_false_do_not_blind_the_model() {
    let directory = create_office_store();
    let directory = directory.path();
    run_expecting_success(directory, "simulate -o lab --networks 40 --devices 3 --hours 2");
    run_expecting_success(directory, "detect lab --store store");
    let store = Store::open(&directory.join("store")).unwrap();
    for incident in list_stored_incidents(&directory.join("store"), None) {
        store.set_review(incident.number, Review::False).unwrap();
    }
    let (before, outcome) = (store.models().get_current_path().unwrap(), run_retrain(directory, ""));
    assert_eq!(
        (&outcome["replaced"], store.models().get_current_path().unwrap()),
        (&json!(false), before),
        "{outcome:#}"
    );
    assert!(outcome["measures"].as_array().unwrap().iter().any(|measure| measure["worse"] == true));
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn the_scorecards_attacks_are_still_found_after_retraining() {
    let data = PathBuf::from(std::env::var_os("FLOWWARDEN_DATA").expect("FLOWWARDEN_DATA is not set"));
    let directory = create_office_store();
    let directory = directory.path();
    mark_false(directory, MONITOR);
    let retrained = format!("--model {}", run_retrain(directory, "")["model"].as_str().unwrap());
    std::os::unix::fs::symlink(data.join("traffic"), directory.join("traffic")).unwrap();
    let truth = std::fs::read_to_string(directory.join("traffic/TRUTH.tsv")).unwrap();
    let rows = truth.lines().skip(1).map(|row| row.split('\t').collect::<Vec<_>>());
    let mut found = 0;
    for row in rows.filter(|row| row[1] != "benign") {
        let attack = json!([row[2], row[1]]).to_string();
        let [before, after] =
            ["", &retrained].map(|model| detect_alerts(directory, &format!("traffic/{} {model}", row[0])));
        assert!(!before.contains(&attack) || after.contains(&attack), "{row:?}");
        found += usize::from(after.contains(&attack));
    }
    assert!(found > 0);
    println!("{found} attacks found and named");
}
