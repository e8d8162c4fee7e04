use crate::support::*;

const CAMERA: &str = "192.168.1.30";

/// A camera that reports to its cloud every ten minutes.
fn build_normal_rows(days: std::ops::Range<u32>) -> String {
    (days.start * 144..days.end * 144)
        .map(|n| {
            build_exchange_row(START + 600.0 * f64::from(n), CAMERA, "203.0.113.7", 443, 2000 + u64::from(n % 5) * 100)
        })
        .collect()
}

fn learn_baseline(extra: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("before.log", format!("{HEADER}{}{extra}", build_normal_rows(0..2)));
    directory.run("baseline before.log -o home.baseline");
    directory
}

fn detect_departures(directory: &TestDirectory, rows: &str) -> String {
    directory.write("after.log", format!("{HEADER}{}{rows}", build_normal_rows(2..3)));
    directory.run("detect after.log --baseline home.baseline --dry-run").0
}

#[test]
fn new_behaviour_is_reported_and_normal_behaviour_is_not() {
    let (directory, later) = (learn_baseline(""), START + 3.0 * DAY);
    assert_eq!(detect_departures(&directory, ""), "");
    assert_eq!(
        detect_departures(&directory, &build_exchange_row(later, CAMERA, "203.0.200.1", 443, 2100)),
        "",
        "its cloud's next address"
    );

    let stdout = detect_departures(&directory, &build_exchange_row(later, CAMERA, "198.51.100.9", 23, 300));
    assert!(
        stdout.contains("ALERT anomaly, severity 3")
            && stdout.contains("it has never used Telnet or spoken to the network 198.51.0.0/16"),
        "{stdout}"
    );
    assert_eq!(list_dry_run_blocks(&stdout), [""; 0]);
    let visits: String =
        (0..4).map(|n| build_exchange_row(later + 60.0 * f64::from(n), CAMERA, "198.51.100.9", 443, 2000)).collect();
    assert!(detect_departures(&directory, &visits).contains("it has never spoken to the network 198.51.0.0/16"));
    assert!(
        detect_departures(&directory, &build_exchange_row(later, CAMERA, "203.0.113.7", 443, 44_000))
            .contains("sent 44 kB in one flow")
    );
}

#[test]
fn a_baseline_is_private_and_is_written_through_a_link_or_to_a_pipe() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let directory = learn_baseline("");
    let original = directory.read("home.baseline");
    assert_eq!(directory.path("home.baseline").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    directory.write("home.baseline", "");
    symlink("home.baseline", directory.path("link")).unwrap();
    symlink("/dev/stdout", directory.path("pipe")).unwrap();
    directory.run("baseline before.log -o link");
    assert_eq!(directory.read("home.baseline").len(), original.len());
    assert!(directory.run("baseline before.log -o pipe").0.contains("flowwarden-baseline"));
    assert!(directory.path("link").is_symlink() && directory.path("pipe").is_symlink());
}

#[test]
fn an_attack_is_not_learned_as_normal() {
    let spreading = build_syn_rows(
        START + 2.0 * DAY,
        0.01,
        CAMERA,
        (0..2000).map(|n| (format!("{}.{}.7.7", 11 + n % 80, n / 80), 23)),
    );
    let stdout = detect_departures(
        &learn_baseline(&spreading),
        &build_exchange_row(START + 3.0 * DAY, CAMERA, "11.0.7.7", 23, 300),
    );
    assert!(stdout.contains("it has never used Telnet"), "{stdout}");
}

#[test]
fn a_device_is_followed_to_its_next_address() {
    let directory = TestDirectory::new();
    let log =
        |rows: String| format!("{}\torig_l2_addr\n{}", HEADER.trim_end(), rows.replace('\n', "\t02:00:00:00:00:30\n"));
    directory.write("before.log", log(build_normal_rows(0..2)));
    directory.run("baseline before.log -o home.baseline");
    let moved = build_normal_rows(2..3) + &build_exchange_row(START + 3.0 * DAY, CAMERA, "198.51.100.9", 22, 300);
    directory.write("after.log", log(moved.replace(CAMERA, "192.168.1.99")));
    assert_eq!(
        summarize_incidents(&directory.detect_alerts("after.log --baseline home.baseline")),
        ["anomaly 192.168.1.99"]
    );
}

#[test]
fn a_change_that_lasts_is_one_alert_and_then_drift() {
    let directory = learn_baseline("");
    directory.write("after.log", format!("{HEADER}{}", build_normal_rows(2..7).replace("203.0.113.7", "198.51.100.9")));
    let (stdout, stderr) = directory.run("detect after.log --baseline home.baseline");
    assert_eq!(stdout.matches("ALERT").count(), 1, "{stdout}");
    assert!(stderr.contains("warning: drift: on 3 days now, 192.168.1.30 keeps contacting 198.51.100.9"), "{stderr}");
}

#[test]
fn a_general_computer_has_wider_limits() {
    let browsing: String = (0..100)
        .map(|n| {
            build_exchange_row(START + 2.0 * DAY + 90.0 * f64::from(n), CAMERA, &format!("{}.1.1.1", 11 + n), 443, 900)
        })
        .collect();
    let (directory, later) = (learn_baseline(&browsing), START + 3.0 * DAY);
    assert_eq!(detect_departures(&directory, &build_exchange_row(later, CAMERA, "198.51.100.9", 5228, 300)), "");
    assert!(
        detect_departures(&directory, &build_exchange_row(later, CAMERA, "198.51.100.9", 23, 300))
            .contains("never used Telnet")
    );
}
