//! Networks of 10,000 devices, and more.

use std::collections::BTreeSet;

use crate::support::*;

fn format_device(index: u32) -> String {
    format!("10.{}.{}.{}", 1 + index / 62_500, index / 250 % 250, 1 + index % 250)
}

/// The number of distinct sources of the alerts of `arguments`, and its log.
fn count_alerted_sources(directory: &TestDirectory, arguments: &str) -> (usize, String) {
    let (stdout, stderr) = directory.run(&format!("detect --format eve {arguments}"));
    let sources: BTreeSet<_> = parse_json_lines(&stdout).iter().map(|alert| alert["src_ip"].to_string()).collect();
    (sources.len(), stderr)
}

#[test]
fn every_one_of_many_scanning_devices_is_found_and_most_beyond_the_capacity() {
    let directory = TestDirectory::new();
    let write_scans = |device_count: u32| {
        let mut log = HEADER.to_owned() + &build_exchange_row(START - 9.0, "10.0.0.2", "203.0.113.7", 443, 500);
        for (round, device) in (0..30).flat_map(|round| (0..device_count).map(move |device| (round, device))) {
            let time = START + 20.0 * (f64::from(round) + f64::from(device) / f64::from(device_count));
            let target = format!("{}.{}.{}.7", 11 + round, device / 250, device % 250);
            log += &build_syn_rows(time, 0.0, &format_device(device), [(target, 23)].into_iter());
        }
        directory.write("scans.log", log);
    };
    write_scans(10_000);
    let (found_count, log) = count_alerted_sources(&directory, "scans.log");
    assert!(found_count == 10_000 && log.contains("10,000 incidents"), "{found_count}: {log}");
    write_scans(20_000);
    let (found_count, log) = count_alerted_sources(&directory, "scans.log");
    assert!(found_count > 15_000, "{found_count}: {log}");
    assert!(log.contains("the table of incidents that are gathering evidence was full"), "{log}");
}

#[test]
fn departures_are_found_among_ten_thousand_devices() {
    let directory = TestDirectory::new();
    let build_row = |round: u32, device: u32, peer, port| {
        build_exchange_row(
            START + 3600.0 * f64::from(round) + 0.3 * f64::from(device),
            &format_device(device),
            peer,
            port,
            900,
        )
    };
    let rounds = (0..3).flat_map(|round| (0..10_000).map(move |device| build_row(round, device, "203.0.113.7", 443)));
    directory.write("before.log", HEADER.to_owned() + &rounds.collect::<String>());
    directory.run("baseline before.log -o plant.baseline");
    let departures = (0..10_000).step_by(100).map(|device| build_row(3, device, "198.51.100.9", 23));
    directory.write("after.log", HEADER.to_owned() + &departures.collect::<String>());
    assert_eq!(count_alerted_sources(&directory, "after.log --baseline plant.baseline").0, 100);
}
