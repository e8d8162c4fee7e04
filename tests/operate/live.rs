//! A running sensor, fed by a growing log or by NetFlow on loopback.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::process::Command;

use crate::processes::*;
use crate::support::*;

pub const NO_METRICS: &str = "metrics.enabled = false\n";

/// A sensor that follows `conn.log` with these settings.
pub fn start_following_sensor(directory: &TestDirectory, settings: &str) -> Process {
    append_to_file(directory, "conn.log", HEADER);
    directory.write("sensor.toml", settings);
    Process::start_sensor(
        directory,
        directory.build_command("detect --follow conn.log --config sensor.toml --format eve"),
    )
}

/// Logs a scan by a new host, and waits for the sensor to alert on it.
pub fn log_scan_and_wait(directory: &TestDirectory, last_octet: u8) {
    let src = format!("192.168.1.{last_octet}");
    append_to_file(directory, "conn.log", &build_port_scan_rows(get_epoch_seconds(), &src, "192.168.1.9"));
    wait_until("the scan was found", || directory.read("sensor.out").contains(&format!("\"{src}\"")));
}

pub fn http_get(port: u16, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn renaming_truncation_and_half_written_lines_lose_and_repeat_nothing() {
    let directory = TestDirectory::new();
    let row = |n: u16| build_exchange_row(START + f64::from(n), "192.168.1.5", "203.0.113.7", n, 500);
    let ports = || {
        parse_json_lines(&directory.read("sensor.out"))
            .iter()
            .map(|flow| flow["id.resp_p"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let wait_for_rows =
        |count| wait_until("the rows were read", || directory.read("sensor.out").matches('\n').count() >= count);
    directory.write("conn.log", format!("{HEADER}{}{}", row(1), &row(2)[..40]));
    let sensor = Process::start_sensor(&directory, directory.build_command("flows --follow conn.log --format json"));
    wait_for_rows(1);
    append_to_file(&directory, "conn.log", &row(2)[40..]);
    std::fs::rename(directory.path("conn.log"), directory.path("conn.1.log")).unwrap();
    append_to_file(&directory, "conn.1.log", &row(3));
    directory.write("conn.log", format!("{HEADER}{}", row(4)));
    wait_for_rows(4);
    append_to_file(&directory, "conn.1.log", &row(5));
    wait_for_rows(5);
    // Truncated, and grown past where it was before the follower looks again.
    sensor.send_signal("STOP");
    directory.write("conn.log", format!("{HEADER}{}{}", row(6), row(7)));
    sensor.send_signal("CONT");
    wait_for_rows(7);
    sensor.stop();
    assert_eq!(ports(), [1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn restart_keeps_the_baselines_and_the_log_position() {
    let directory = TestDirectory::new();
    let sensor = start_following_sensor(&directory, NO_METRICS);
    append_to_file(
        &directory,
        "conn.log",
        &build_exchange_row(get_epoch_seconds() - 3600.0, "192.168.1.5", "203.0.113.7", 443, 500),
    );
    append_to_file(
        &directory,
        "conn.log",
        &build_exchange_row(get_epoch_seconds() - 2.0, "192.168.1.5", "203.0.113.7", 443, 500),
    );
    log_scan_and_wait(&directory, 66);
    sensor.stop();
    assert!(
        directory.read("sensor.err").contains("1 incident (1 scan) in 602 flows"),
        "{}",
        directory.read("sensor.err")
    );

    let sensor = start_following_sensor(&directory, NO_METRICS);
    log_scan_and_wait(&directory, 67);
    sensor.stop();
    let log = directory.read("sensor.err");
    assert!(
        log.contains("baselines of 2 devices: 2% learned") && log.contains("1 incident (1 scan) in 600 flows"),
        "{log}"
    );
}

#[test]
fn sighup_takes_good_settings_and_keeps_the_old_when_the_new_are_bad() {
    let directory = TestDirectory::new();
    let output = |name| format!("{NO_METRICS}[[output]]\ntype = 'eve'\npath = '{name}'\n");
    let sensor = start_following_sensor(&directory, &output("first.json"));
    let reload = |settings: String, response: &str| {
        directory.write("sensor.toml", settings);
        sensor.send_signal("HUP");
        wait_until(response, || directory.read("sensor.err").contains(response));
    };
    reload(format!("model = 'conn.log'\n{}", output("never.json")), "keeping the old settings and model");
    log_scan_and_wait(&directory, 66);
    // As logrotate does it.
    std::fs::rename(directory.path("first.json"), directory.path("first.json.1")).unwrap();
    log_scan_and_wait(&directory, 67);
    reload(output("second.json"), "reloaded the settings");
    log_scan_and_wait(&directory, 68);
    sensor.stop();
    let sources = ["first.json.1", "first.json", "second.json", "never.json"]
        .map(|name| summarize_incidents(&parse_json_lines(&directory.read(name))).concat());
    assert_eq!(sources, ["scan 192.168.1.66", "scan 192.168.1.67", "scan 192.168.1.68", ""]);
}

#[test]
fn metrics_and_health_are_served() {
    let (directory, port) = (TestDirectory::new(), find_free_port());
    let _sensor = start_following_sensor(&directory, &format!("metrics.listen = '127.0.0.1:{port}'"));
    log_scan_and_wait(&directory, 66);
    wait_until("the incident was counted", || {
        http_get(port, "/metrics").contains("\nflowwarden_incidents_total{kind=\"scan\"} 1\n")
    });
    assert!(http_get(port, "/metrics").contains("\nflowwarden_flows_total 600\n"));
    assert!(http_get(port, "/health").starts_with("HTTP/1.0 200"));
}

#[test]
fn only_listed_exporters_are_accepted() {
    let (directory, port) = (TestDirectory::new(), find_free_port());
    let sensor = Process::start_sensor(
        &directory,
        directory.build_command(&format!("flows --netflow 127.0.0.1:{port} --exporter 127.0.0.2 --format json")),
    );
    for (exporter, last_octet) in [("127.0.0.3", 3), ("127.0.0.2", 2)] {
        let mut datagram = [0; 72];
        (datagram[1], datagram[3], datagram[62]) = (5, 1, 17);
        datagram[24..32].copy_from_slice(&[10, 0, 0, last_octet, 10, 0, 0, 9]);
        UdpSocket::bind((exporter, 0)).unwrap().send_to(&datagram, ("127.0.0.1", port)).unwrap();
    }
    wait_until("the flow was printed", || !directory.read("sensor.out").is_empty());
    sensor.stop();
    assert_eq!(parse_json_lines(&directory.read("sensor.out"))[0]["id.orig_h"], "10.0.0.2");
    assert!(
        directory.read("sensor.err").contains("1 flow from 1 exported records, 1 datagrams from unlisted exporters")
    );
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA and softflowd"]
fn softflowd_shows_the_same_scans_and_floods() {
    for (capture, version, expected) in [
        ("hcrl-syn-flood-4", "5", "flood 192.168.0.24"),
        ("hcrl-syn-flood-5", "9", "flood 192.168.0.24"),
        ("westermo-first-hour", "10", "scan 198.18.134.99"),
    ] {
        let (directory, port) = (TestDirectory::new(), find_free_port());
        directory.write("sensor.toml", NO_METRICS);
        directory.write(
            "in.pcap",
            Command::new("gzip")
                .arg("-dc")
                .arg(get_data_path(&format!("traffic/attack/{capture}.pcap.gz")))
                .output()
                .unwrap()
                .stdout,
        );
        let sensor = Process::start_sensor(
            &directory,
            directory.build_command(&format!("detect --netflow 127.0.0.1:{port} --config sensor.toml --format eve")),
        );
        let mut softflowd = Command::new("softflowd");
        softflowd
            .args(["-d", "-a", "-c", "none", "-r", "in.pcap", "-v", version, "-n", &format!("127.0.0.1:{port}")])
            .current_dir(directory.0.path());
        assert!(softflowd.output().unwrap().status.success());
        wait_until("an alert came", || !directory.read("sensor.out").is_empty());
        sensor.stop();
        let mut found = summarize_incidents(&parse_json_lines(&directory.read("sensor.out")));
        found.retain(|incident| incident.starts_with("scan") || incident.starts_with("flood"));
        assert_eq!(found, [expected], "{capture}");
    }
}
