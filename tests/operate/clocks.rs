//! Wrong timestamps, clock steps and rows out of order.

use std::net::UdpSocket;

use rand::SeedableRng;
use rand::seq::SliceRandom;

use crate::live::{NO_METRICS, http_get, start_following_sensor};
use crate::processes::*;
use crate::support::*;

const CAMERA: &str = "192.168.1.30";
const SCANNER: &str = "192.168.1.66";
const YEAR: f64 = 365.0 * DAY;

/// A camera's reports, one a minute from `start`.
fn build_benign_rows(start: f64, count: u32) -> String {
    (0..count).map(|n| build_exchange_row(start + 60.0 * f64::from(n), CAMERA, "203.0.113.7", 443, 2000)).collect()
}

fn wait_for_alert(directory: &TestDirectory, src: &str) -> serde_json::Value {
    let find = || parse_json_lines(&directory.read("sensor.out")).into_iter().find(|alert| alert["src_ip"] == src);
    wait_until("the attack was found", || find().is_some());
    find().unwrap()
}

#[test]
fn a_scan_is_found_after_any_step_or_outlier_and_keeps_the_time_of_its_log() {
    let directory = TestDirectory::new();
    let detect = |rows: String| {
        directory.write("in.log", format!("{HEADER}{rows}"));
        let (stdout, stderr) = directory.run("detect in.log --format eve");
        let alerts = parse_json_lines(&stdout);
        assert_eq!(summarize_incidents(&alerts), [format!("scan {SCANNER}")], "{stderr}");
        (alerts[0]["flow"]["start"].as_str().unwrap().to_owned(), stderr)
    };
    let scan = build_port_scan_rows(START, SCANNER, "192.168.1.9");
    let (expected_start, _) = detect(build_benign_rows(START - 3600.0, 60) + &scan);
    for step in [600.0, 1800.0, 7200.0, 2.0 * DAY, YEAR] {
        let (start, _) = detect(build_benign_rows(START - 3600.0 + step, 60) + &scan);
        assert_eq!(start, expected_start, "a step back by {step} s");
        for position in [0, 30] {
            let (before, after) = (START - 60.0 * f64::from(position), build_benign_rows(START + step, 1));
            let (start, stderr) = detect(build_benign_rows(before, position) + &after + &scan);
            assert_eq!(start, expected_start, "a row {step} s ahead");
            assert!(stderr.contains("dated far ahead of their neighbours") && stderr.contains("(1)"), "{stderr}");
        }
    }
}

#[test]
fn a_capture_with_a_packet_from_next_year_or_a_step_back_gives_the_same_incidents() {
    let directory = TestDirectory::new();
    directory.write_capture("clean.pcap", &flowwarden_simulate::record_smart_home());
    let expected = summarize_incidents(&directory.detect_alerts("clean.pcap"));
    let clean = std::fs::read(directory.path("clean.pcap")).unwrap();
    for (shifted, seconds) in [(0..1, YEAR as u32), (3000..3001, YEAR as u32), (0..3000, 2700)] {
        let (mut bytes, mut offset) = (clean.clone(), 24);
        for index in 0..shifted.end {
            let read = |at: usize| u32::from_le_bytes(clean[at..at + 4].try_into().unwrap());
            if shifted.contains(&index) {
                bytes[offset..offset + 4].copy_from_slice(&(read(offset) + seconds).to_le_bytes());
            }
            offset += 16 + read(offset + 8) as usize;
        }
        directory.write("shifted.pcap", bytes);
        assert_eq!(summarize_incidents(&directory.detect_alerts("shifted.pcap")), expected, "{shifted:?}");
    }
    assert_eq!(expected.len(), 5);
}

#[test]
fn a_log_that_is_newest_first_or_shuffled_gives_the_same_incidents() {
    let directory = TestDirectory::new();
    directory.write_capture("home.pcap", &flowwarden_simulate::record_smart_home());
    let expected = summarize_incidents(&directory.detect_alerts("home.pcap"));
    let log = directory.run("flows home.pcap").0;
    let (header, mut rows): (Vec<_>, Vec<_>) = log.lines().partition(|line| line.starts_with('#'));
    rows.reverse();
    for seed in 0..3 {
        directory.write("in.log", [&header[..], &rows].concat().join("\n"));
        assert_eq!(summarize_incidents(&directory.detect_alerts("in.log")), expected, "order {seed}");
        rows.shuffle(&mut rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed));
    }
}

#[test]
fn the_summary_gives_the_span_of_the_traffic_or_none() {
    let directory = TestDirectory::new();
    for (rows, expected) in [
        (build_syn_rows(START, 0.0, CAMERA, [("192.168.1.9".into(), 80)].into_iter()), "in 1 flow\n"),
        (build_benign_rows(START, 1), "in 1 flow over 2 s\n"),
        (build_benign_rows(0.0, 1) + &build_benign_rows(START, 31), "in 32 flows over 30 min\n"),
    ] {
        directory.write("in.log", format!("{HEADER}{rows}"));
        let (_, stderr) = directory.run("detect in.log");
        assert!(stderr.ends_with(expected), "{stderr}");
    }
}

#[test]
fn a_followed_row_from_the_future_hides_nothing_and_is_counted() {
    let (directory, port) = (TestDirectory::new(), find_free_port());
    let _sensor = start_following_sensor(&directory, &format!("metrics.listen = '127.0.0.1:{port}'"));
    for (count, time) in [(1, START), (2, START + 2700.0)] {
        append_to_file(&directory, "conn.log", &build_benign_rows(time, 1));
        wait_until("the row was read", || http_get(port, "/metrics").contains(&format!("flows_total {count}\n")));
    }
    append_to_file(&directory, "conn.log", &build_port_scan_rows(START + 5.0, SCANNER, "192.168.1.9"));
    assert!(wait_for_alert(&directory, SCANNER)["timestamp"].as_str().unwrap().starts_with("2023-11-14T22:1"));
    assert!(http_get(port, "/metrics").contains("clock_corrections_total{type=\"outlier\"} 1\n"));
}

#[test]
fn each_input_has_its_own_clock() {
    let directory = TestDirectory::new();
    directory.write("sensor.toml", NO_METRICS);
    directory
        .write("ahead.log", format!("{HEADER}{}", build_port_scan_rows(START + 2700.0, "192.168.1.67", "192.168.1.8")));
    directory.write("conn.log", HEADER);
    let arguments = "detect --follow ahead.log --follow conn.log --config sensor.toml --format eve";
    let _sensor = Process::start_sensor(&directory, directory.build_command(arguments));
    assert!(wait_for_alert(&directory, "192.168.1.67")["timestamp"].as_str().unwrap().starts_with("2023-11-14T22:5"));
    append_to_file(&directory, "conn.log", &build_port_scan_rows(START, SCANNER, "192.168.1.9"));
    assert!(wait_for_alert(&directory, SCANNER)["timestamp"].as_str().unwrap().starts_with("2023-11-14T22:1"));
}

#[test]
fn a_netflow_record_from_the_future_hides_nothing() {
    let (directory, port) = (TestDirectory::new(), find_free_port());
    directory.write("sensor.toml", NO_METRICS);
    let arguments = format!("detect --netflow 127.0.0.1:{port} --config sensor.toml --format eve");
    let _sensor = Process::start_sensor(&directory, directory.build_command(&arguments));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    // Version 5 records of one TCP flow each. Their times are milliseconds of the exporter's uptime.
    /// The source, the destination, the server port, the TCP flags and the time.
    type Record = ([u8; 4], [u8; 4], u16, u8, u32);
    let send_records = |records: &[Record]| {
        let mut datagram = [5, records.len() as u16].map(u16::to_be_bytes).concat();
        datagram.extend([10_000, get_epoch_seconds() as u32, 0, 0, 0].map(u32::to_be_bytes).concat());
        for &(src, dst, port, flags, time) in records {
            let (src_port, dst_port) = if flags == 2 { (50_000, port) } else { (port, 50_000) };
            datagram.extend([src, dst, [0; 4], [0; 4]].concat());
            datagram.extend(
                [1, 44, time, time, u32::from(src_port) << 16 | u32::from(dst_port)].map(u32::to_be_bytes).concat(),
            );
            datagram.extend([0, flags, 6, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        }
        socket.send_to(&datagram, ("127.0.0.1", port)).unwrap();
    };
    let (scanner, target) = ([192, 168, 1, 66], [192, 168, 1, 9]);
    send_records(&[([192, 168, 1, 30], target, 443, 2, 2_710_000)]);
    for first_port in (1..600).step_by(15) {
        let build_pair =
            |port: u16| [(scanner, target, port, 2, port.into()), (target, scanner, port, 0x14, port.into())];
        send_records(&(first_port..first_port + 15).flat_map(build_pair).collect::<Vec<_>>());
    }
    assert_eq!(wait_for_alert(&directory, SCANNER)["dest_ip"], "192.168.1.9");
}

#[test]
fn learned_baselines_survive_wrong_times() {
    let long_row = build_benign_rows(START + 2.0 * DAY, 1).replace("\t1.5\t", "\t4294967.296\t");
    let other_rows = |start| build_benign_rows(start, 20).replace(CAMERA, "192.168.1.31");
    for disturbance in [other_rows(5.0), other_rows(START + YEAR), build_benign_rows(START + YEAR, 1), long_row] {
        let directory = TestDirectory::new();
        let run_until_departure = |rows: String, port: u16, time: f64| {
            let sensor = start_following_sensor(&directory, NO_METRICS);
            append_to_file(&directory, "conn.log", &(rows + &other_rows(time)));
            append_to_file(
                &directory,
                "conn.log",
                &build_exchange_row(time + 1200.0, CAMERA, "198.51.100.9", port, 300),
            );
            assert_eq!(wait_for_alert(&directory, CAMERA)["dest_port"], port);
            sensor.stop();
        };
        run_until_departure(build_benign_rows(START, 1800), 23, START + 1.5 * DAY);
        run_until_departure(disturbance, 6667, START + 2.5 * DAY);
    }
}
