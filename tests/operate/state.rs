//! A live sensor's state through restarts, rotation and damage, and its standard output.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use flowwarden_store::{IncidentFilter, Review, Store, StoredIncident};

use crate::devices::{add_facts, build_rows};
use crate::live::{NO_METRICS, http_get, log_scan_and_wait};
use crate::processes::*;
use crate::receiver::WebhookReceiver;
use crate::support::*;

const SENSOR: &str = "detect --follow conn.log --config sensor.toml --format eve --store store";

fn create_directory(settings: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("sensor.toml", settings);
    directory.write("conn.log", HEADER);
    directory
}

fn start_sensor(directory: &TestDirectory) -> Process {
    Process::start_sensor(directory, directory.build_command(SENSOR))
}

fn open_store(directory: &TestDirectory) -> Store {
    Store::open(&directory.path("store")).unwrap()
}

pub fn list_stored_incidents(directory: &TestDirectory) -> Vec<StoredIncident> {
    open_store(directory).list_incidents(&IncidentFilter { limit: Some(500), ..IncidentFilter::default() }).unwrap()
}

fn count_stored_flows(directory: &TestDirectory, site: Option<&str>) -> u64 {
    open_store(directory).get_timeline(site, 1 << 50).unwrap().iter().map(|bucket| bucket.flows as u64).sum()
}

/// Renames the log to an archive, gzipped if `name` says so, and starts a new one.
pub fn rotate_log(directory: &TestDirectory, name: &str) {
    let plain_name = name.trim_end_matches(".gz");
    std::fs::rename(directory.path("conn.log"), directory.path(plain_name)).unwrap();
    directory.write("conn.log", HEADER);
    if plain_name != name {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(directory.read(plain_name).as_bytes()).unwrap();
        directory.write(name, encoder.finish().unwrap());
        std::fs::remove_file(directory.path(plain_name)).unwrap();
    }
    // Archives are ordered by their modification times, which the kernel rounds to a few milliseconds.
    std::thread::sleep(std::time::Duration::from_millis(20));
}

/// A device that reports to its cloud every minute, and retries a dead command server every ten seconds.
pub fn build_command_channel_rows(start: f64, minutes: u32, src: &str) -> String {
    let build_rows = |minute: u32| {
        let time = start + 60.0 * f64::from(minute);
        let build_retry = |time: f64| {
            let port = 33_000 + time as u64 % 9000;
            format!("{time:.6}\tC{time}\t{src}\t{port}\t198.51.100.23\t6667\ttcp\t-\t3.0\t-\t-\tS0\tS\t3\t180\t0\t0\n")
        };
        let retries = (0..6).map(|retry| build_retry(time + 5.0 + 10.0 * f64::from(retry)));
        build_exchange_row(time, src, "203.0.113.7", 443, 2000) + &retries.collect::<String>()
    };
    (0..minutes).map(build_rows).collect()
}

#[test]
fn restarts_do_not_split_an_incident_or_lower_its_severity() {
    let (directory, port) = (create_directory(""), find_free_port());
    directory.write("whole.log", HEADER.to_owned() + &build_command_channel_rows(START, 9, "192.168.1.44"));
    let expected = directory.detect_alerts("whole.log").pop().unwrap();
    assert_eq!(expected["alert"]["severity"], 2);
    directory.write("sensor.toml", format!("metrics.listen = '127.0.0.1:{port}'"));
    // No part is evidence enough for that severity by itself.
    for part in 0..3 {
        let sensor = start_sensor(&directory);
        let rows = build_command_channel_rows(START + 180.0 * f64::from(part), 3, "192.168.1.44");
        append_to_file(&directory, "conn.log", &rows);
        wait_until("the rows were read", || http_get(port, "/metrics").contains("flows_total 21\n"));
        sensor.stop();
    }
    let [incident] = &list_stored_incidents(&directory)[..] else { panic!("{:?}", list_stored_incidents(&directory)) };
    assert_eq!((expected["flow_id"].as_u64(), incident.report.severity), (Some(incident.report.id), 2));
}

#[test]
fn a_slow_agent_is_found_although_no_run_sees_enough_of_it() {
    let port = find_free_port();
    let directory = create_directory(&format!("metrics.listen = '127.0.0.1:{port}'"));
    directory.write("conn.log", "");
    let facts = serde_json::json!({
        "service": "http", "first_speaker": "orig", "orig_messages": 1, "resp_messages": 1, "http_requests": 1,
        "http_method": "GET", "http_headers": 3, "http_host": "198.51.100.7", "http_agent": "Mozilla/5.0 like Gecko",
    });
    // A channel is scored from its sixth contact on.
    for part in build_rows(8, 120.0, ["192.168.1.125", ""], ["198.51.100.7", ""], 80).chunks_mut(4) {
        let sensor = start_sensor(&directory);
        for row in part {
            add_facts(row, &facts);
            append_to_file(&directory, "conn.log", &format!("{row}\n"));
        }
        wait_until("the rows were read", || http_get(port, "/metrics").contains("flows_total 4\n"));
        sensor.stop();
    }
    let [incident] = &list_stored_incidents(&directory)[..] else { panic!("{:?}", list_stored_incidents(&directory)) };
    assert!(incident.report.summary.contains("claims to be a browser"), "{}", incident.report.summary);
}

#[test]
fn an_incident_id_is_the_documented_hash() {
    let directory = TestDirectory::new();
    let row = format!(
        "{START}\tC1\t192.168.1.9\t0\t192.168.1.1\t0\tunknown_transport\tarp-conflict\t-\t-\t-\tOTH\t-\t-\t-\t-\t-\n"
    );
    directory.write("in.log", HEADER.to_owned() + &row);
    // The reference implementation's XXH3 of "spoofing victim:192.168.1.9 192.168.1.1 1700000000000000"
    assert_eq!(directory.detect_alerts("in.log")[0]["flow_id"], 0x2fed_92a2_836d_e76f_u64 >> 13);
}

#[test]
fn a_missing_log_is_waited_for_and_rotations_while_the_sensor_is_down_lose_and_repeat_nothing() {
    let directory = create_directory(NO_METRICS);
    std::fs::remove_file(directory.path("conn.log")).unwrap();
    let sensor = start_sensor(&directory);
    wait_until("the log was missed", || directory.read("sensor.err").contains("conn.log does not exist"));
    directory.write("conn.log", HEADER);
    log_scan_and_wait(&directory, 60);
    sensor.stop();
    for (host, archive) in [(61, "conn.log.3.gz"), (62, "conn.log.2.gz"), (63, "conn.log.1")] {
        let rows = build_port_scan_rows(get_epoch_seconds(), &format!("192.168.1.{host}"), "192.168.1.9");
        append_to_file(&directory, "conn.log", &rows);
        rotate_log(&directory, archive);
    }
    let sensor = start_sensor(&directory);
    log_scan_and_wait(&directory, 64);
    sensor.stop();
    assert_eq!((list_stored_incidents(&directory).len(), count_stored_flows(&directory, None)), (5, 3000));
}

#[test]
fn a_kill_repeats_no_earlier_alert() {
    let directory = create_directory(NO_METRICS);
    let sensor = start_sensor(&directory);
    log_scan_and_wait(&directory, 66);
    let has_position =
        |entry: std::io::Result<std::fs::DirEntry>| entry.unwrap().file_name().to_str().unwrap().starts_with("place");
    wait_until("the offset was saved", || directory.path("store").read_dir().unwrap().any(has_position));
    drop(sensor);
    let sensor = start_sensor(&directory);
    log_scan_and_wait(&directory, 67);
    sensor.stop();
    assert_eq!(summarize_incidents(&parse_json_lines(&directory.read("sensor.out"))), ["scan 192.168.1.67"]);
}

#[test]
fn damaged_state_is_set_aside_and_reported() {
    let port = find_free_port();
    let directory = create_directory(&format!("metrics.listen = '127.0.0.1:{port}'"));
    let sensor = start_sensor(&directory);
    log_scan_and_wait(&directory, 66);
    sensor.stop();
    let retrained =
        format!("models/{}/1.model", open_store(&directory).get_model_card(None).unwrap().unwrap().fingerprint);
    std::fs::create_dir(directory.path("store").join(&retrained).parent().unwrap()).unwrap();
    let names = ["baseline.json", "flowwarden.db", "incidents.json.gz", &retrained];
    for name in names {
        directory.write(&format!("store/{name}"), "damaged ".repeat(999));
    }
    let _sensor = start_sensor(&directory);
    log_scan_and_wait(&directory, 67);
    let health = http_get(port, "/health");
    for name in names {
        let moved_to = format!("store/{name}.damaged");
        assert!(health.starts_with("HTTP/1.0 503") && health.contains(&moved_to), "{health}");
        assert!(directory.read("sensor.err").contains(&moved_to) && directory.read(&moved_to).starts_with("damaged"));
        std::fs::remove_file(directory.path(&moved_to)).unwrap();
    }
    assert_eq!(list_stored_incidents(&directory).len(), 1);
    wait_until("the health recovered", || http_get(port, "/health").starts_with("HTTP/1.0 200"));
}

#[test]
fn a_state_directory_that_cannot_be_written_stops_neither_detection_nor_a_webhook() {
    let (port, receiver) = (find_free_port(), WebhookReceiver::start());
    let directory = create_directory(&format!("metrics.listen = '127.0.0.1:{port}'\n{}", receiver.format_settings()));
    // Even root cannot create a directory where a file is.
    directory.write("store", "");
    let sensor = start_sensor(&directory);
    log_scan_and_wait(&directory, 66);
    wait_until("the webhook was called", || receiver.list_sources() == ["192.168.1.66"]);
    let health = http_get(port, "/health");
    assert!(health.contains("cannot keep state in store") && health.contains("cannot open the store"), "{health}");
    std::fs::remove_file(directory.path("store")).unwrap();
    wait_until("the health recovered", || http_get(port, "/health").starts_with("HTTP/1.0 200"));
    sensor.stop();
    assert_eq!(list_stored_incidents(&directory).len(), 1);
}

#[test]
fn files_leave_a_live_sensors_data_alone() {
    let directory = create_directory(NO_METRICS);
    let _sensor = start_sensor(&directory);
    append_to_file(
        &directory,
        "conn.log",
        &build_exchange_row(get_epoch_seconds(), "192.168.1.5", "203.0.113.7", 443, 500),
    );
    log_scan_and_wait(&directory, 66);
    let list_devices = || open_store(&directory).list_devices(Some("local"), "", 0).unwrap();
    let (before, devices) = (list_stored_incidents(&directory).remove(0), list_devices().len());
    directory.write("old.log", HEADER.to_owned() + &build_port_scan_rows(START, "10.0.0.1", "10.0.0.2"));
    directory.run("detect old.log --store store");
    let stored: Vec<_> = list_stored_incidents(&directory).into_iter().map(|it| (it.site, it.ongoing)).collect();
    assert_eq!(stored, [("files".into(), false), (before.site, true)]);
    assert!(devices > 0 && list_devices().iter().all(|device| device.record.id.starts_with("192.168.1.")));
    assert!(list_devices().len() >= devices);
}

#[test]
fn files_add_to_a_private_store_and_the_same_one_changes_nothing() {
    let directory = TestDirectory::new();
    std::fs::create_dir(directory.path("store")).unwrap();
    directory.write("first.log", HEADER.to_owned() + &build_command_channel_rows(START, 60, "192.168.1.44"));
    directory.write(
        "second.log",
        HEADER.to_owned() + &build_exchange_row(START + 90.0, "10.0.0.1", "203.0.113.7", 443, 500),
    );
    directory.run("detect first.log --store store");
    open_store(&directory).set_review(1, Review::Acknowledged).unwrap();
    let (incidents, sample_count) =
        (list_stored_incidents(&directory), open_store(&directory).count_benign_samples().unwrap());
    directory.run("detect first.log --store store");
    assert_eq!(list_stored_incidents(&directory), incidents);
    assert_eq!(open_store(&directory).count_benign_samples().unwrap(), sample_count);
    directory.run("detect second.log --store store");
    assert_eq!((count_stored_flows(&directory, None), open_store(&directory).count_devices(None).unwrap()), (421, 2));
    assert_eq!(directory.path("store/flowwarden.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_standard_output_that_is_unread_or_closed_stops_neither_the_store_nor_a_signal() {
    for is_closed in [false, true] {
        let directory = create_directory(NO_METRICS);
        let mut sensor =
            Process(directory.build_command(SENSOR).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        drop(sensor.0.stdout.take_if(|_| is_closed));
        // These alerts fill a pipe several times over.
        for host in 1..=200 {
            let rows = build_port_scan_rows(
                START + 2.0 * f64::from(host),
                &format!("10.1.0.{host}"),
                &format!("10.2.0.{host}"),
            );
            append_to_file(&directory, "conn.log", &rows);
        }
        let count_incidents =
            || Store::open(&directory.path("store")).ok().map(|_| list_stored_incidents(&directory).len());
        wait_until("every incident was stored", || count_incidents() == Some(200));
        sensor.stop();
    }
}

#[test]
fn a_sensor_whose_only_destination_is_closed_fails() {
    let directory = create_directory(NO_METRICS);
    append_to_file(&directory, "conn.log", &build_port_scan_rows(START, "192.168.1.66", "192.168.1.9"));
    let mut command = directory.build_command("detect --follow conn.log --config sensor.toml");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("error: standard output was closed"));
}
