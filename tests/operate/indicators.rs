//! Lists of known-bad addresses and domains.

use crate::support::*;

const DEVICE: &str = "192.168.1.30";

/// A log of one exchange with each of these servers, which have a name or `-`.
fn build_named_log(servers: &[(&str, &str)]) -> String {
    let build_row = |(n, (addr, name)): (u32, &(&str, &str))| {
        build_exchange_row(START + 9.0 * f64::from(n), DEVICE, addr, 443, 900).replace('\n', &format!("\t{name}\n"))
    };
    format!("{}\tresp_name\n{}", HEADER.trim_end(), (0..).zip(servers).map(build_row).collect::<String>())
}

#[test]
fn listed_addresses_networks_and_domains_notify_and_nothing_else_does() {
    let directory = TestDirectory::new();
    let filler: String =
        (0..200_000).map(|n| format!("host-{n}.filler.example\n11.{}.{}.1\n", n / 1000, n % 250)).collect();
    directory.write("list.txt", format!("192.168.0.0/16\n198.51.100.7\n203.0.113.128/25\nnot an entry\n{filler}"));
    let hosts = "\u{feff}0.0.0.0 bad.example\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    directory.write("hosts", hosts.collect::<Vec<_>>());
    let servers = [
        ("198.51.100.7", "-"),
        ("203.0.113.200", "-"),
        ("192.0.2.1", "a.bad.example"),
        ("203.0.113.7", "notbad.example"),
        ("192.168.1.1", "-"),
    ];
    directory.write("conn.log", build_named_log(&servers));
    let (stdout, stderr) = directory.run("detect conn.log --indicators list.txt --indicators hosts --format eve");
    let alerts = parse_json_lines(&stdout);
    assert!(
        alerts
            .iter()
            .all(|alert| alert["alert"]["severity"] == 2 && alert["alert"]["metadata"]["kind"][0] == "indicator")
    );
    let get_entry = |alert: &serde_json::Value| {
        alert["alert"]["metadata"]["reason"][0].as_str().unwrap().split("; ").nth(1).unwrap().to_owned()
    };
    assert_eq!(
        alerts.iter().map(get_entry).collect::<Vec<_>>(),
        [
            "198.51.100.7 is listed in list.txt",
            "203.0.113.128/25 is listed in list.txt",
            "bad.example is listed in hosts"
        ]
    );
    assert!(stderr.contains("list.txt: 1 lines have no address, network or domain, such as line 4"), "{stderr}");
    assert!(directory.run_expecting_failure("detect conn.log --indicators missing").contains("indicators in missing"));
    directory.write("notes.txt", "some words\n");
    assert!(directory.run_expecting_failure("detect conn.log --indicators notes.txt").contains("it has no address"));
}

#[test]
fn a_listed_host_that_probes_is_ignored_and_one_that_has_a_session_is_minor() {
    let directory = TestDirectory::new();
    directory.write("list.txt", "198.51.100.0/24");
    let probe = build_syn_rows(START, 0.0, "198.51.100.7", [(DEVICE.into(), 23)].into_iter());
    directory
        .write("conn.log", format!("{HEADER}{probe}{}", build_exchange_row(START, "198.51.100.8", DEVICE, 443, 900)));
    let [alert] = &directory.detect_alerts("conn.log --indicators list.txt")[..] else { panic!("not one alert") };
    assert!(alert["src_ip"] == "198.51.100.8" && alert["alert"]["severity"] == 3, "{alert}");
}

#[test]
#[cfg(target_os = "linux")]
fn sighup_reloads_the_lists() {
    use crate::live::{NO_METRICS, start_following_sensor};
    use crate::processes::{append_to_file, wait_until};

    let directory = TestDirectory::new();
    directory.write("list.txt", "");
    let sensor = start_following_sensor(&directory, &format!("indicators = ['list.txt']\n{NO_METRICS}"));
    directory.write("list.txt", "198.51.100.7");
    sensor.send_signal("HUP");
    wait_until("the lists were reloaded", || {
        directory.read("sensor.err").contains("reloaded the settings and the model\n")
    });
    append_to_file(&directory, "conn.log", &build_exchange_row(START, DEVICE, "198.51.100.7", 443, 900));
    wait_until("the contact was reported", || directory.read("sensor.out").contains("is listed in list.txt"));
}
