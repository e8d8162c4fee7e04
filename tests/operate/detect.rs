use std::process::Stdio;

use flowwarden_simulate::{Attack, ScenarioConfig, record_smart_home};

use crate::support::*;

fn create_directory_with_scan() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("scan.log", format!("{HEADER}{}", build_port_scan_rows(START, "192.168.1.66", "192.168.1.9")));
    directory
}

#[test]
fn the_demo_finds_every_step_of_its_story_and_nothing_else() {
    let alerts = parse_json_lines(&TestDirectory::new().run("demo --format eve").0);
    let found = summarize_incidents(&alerts);
    let kinds: Vec<_> = found.iter().map(|incident| incident.split(' ').next().unwrap()).collect();
    assert_eq!(kinds, ["command-and-control", "flood", "password-guessing", "scan", "scan"]);
    let attackers: Vec<_> = record_smart_home().rules().iter().filter_map(|rule| Some(rule.src?.to_string())).collect();
    assert!(alerts.iter().all(|alert| attackers.iter().any(|attacker| alert["src_ip"] == *attacker)));
}

#[test]
fn scan_of_many_flows_is_one_text_alert() {
    let (stdout, stderr) = create_directory_with_scan().run("detect scan.log");
    assert_eq!(stdout.matches("severity").count(), 1, "{stdout}");
    assert!(
        stdout.contains("ALERT scan, severity 2")
            && stdout.contains("ports on 192.168.1.9 in 1 s; 100% went unanswered"),
        "{stdout}"
    );
    assert!(stdout.contains("    - ports tried on this host"), "{stdout}");
    assert_eq!(stderr, "read 600 log rows\n1 incident (1 scan) in 600 flows over 1 s\n");
}

#[test]
fn eve_alerts_have_suricatas_keys_and_no_others() {
    let [alert] = &create_directory_with_scan().detect_alerts("scan.log")[..] else { panic!("one alert") };
    let keys = |value: &serde_json::Value| {
        value
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        keys(alert),
        "alert community_id dest_ip dest_port event_type flow flow_id proto src_ip src_port timestamp"
    );
    assert_eq!(keys(&alert["alert"]), "action category gid metadata rev severity signature signature_id");
    assert_eq!(keys(&alert["flow"]), "bytes_toclient bytes_toserver pkts_toclient pkts_toserver start");
    assert!(
        alert["alert"]["metadata"].as_object().unwrap().values().all(|list| list
            .as_array()
            .unwrap()
            .iter()
            .all(|item| item.is_string()))
    );
    assert_eq!(alert["alert"]["metadata"]["mitre_technique_id"][0], "T1046");
    assert_eq!(alert["timestamp"], "2023-11-14T22:13:21.198000+0000");
    assert!(alert["flow_id"].as_u64().unwrap() < 1 << 51);
    // It never completed a handshake, so it may be forged.
    assert_ne!(alert["alert"]["severity"], 1);
}

#[test]
fn any_thread_count_and_standard_input_give_the_same_bytes() {
    let directory = TestDirectory::new();
    directory.write_capture("home.pcap", &record_smart_home());
    let one = directory.run("detect home.pcap --threads 1");
    assert_eq!(directory.run("detect home.pcap --threads 4"), one);
    let piped = directory
        .build_command("detect -")
        .stdin(std::fs::File::open(directory.path("home.pcap")).unwrap())
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(piped.stdout).unwrap(), one.0);
}

#[test]
fn a_sharded_meter_that_reads_ahead_gives_the_same_bytes() {
    let directory = TestDirectory::new();
    let attacks = Some(vec![Attack::ArpSpoofing, Attack::FloodIn]);
    let config = ScenarioConfig { seed: 5, devices: Some(20), hours: Some(2.0), attacks, ..ScenarioConfig::default() };
    directory.write_capture("net.pcap", &config.record());
    let capture = std::fs::read(directory.path("net.pcap")).unwrap();
    assert!(capture.len() > 2 << 20);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, &capture).unwrap();
    let compressed = encoder.finish().unwrap();
    directory.write("cut.pcap.gz", &compressed[..compressed.len() - 1000]);
    for command in
        ["detect net.pcap --format eve", "flows cut.pcap.gz --format json", "flows net.pcap --feature-set netflow-v2"]
    {
        let expected = directory.run(&format!("{command} --threads 1"));
        assert!(expected.0.len() > 1000);
        for thread_count in [2, 6, 16] {
            assert!(
                directory.run(&format!("{command} --threads {thread_count}")) == expected,
                "{command} {thread_count}"
            );
        }
    }
}

#[test]
fn a_capture_and_its_log_give_the_same_incidents() {
    let directory = TestDirectory::new();
    let spoofed = ScenarioConfig {
        seed: 3,
        devices: Some(3),
        hours: Some(1.0),
        attacks: Some(vec![Attack::ArpSpoofing, Attack::FloodIn]),
        ..ScenarioConfig::default()
    };
    for recording in [record_smart_home(), spoofed.record()] {
        directory.write_capture("net.pcap", &recording);
        let of_capture = summarize_incidents(&directory.detect_alerts("net.pcap"));
        assert!(of_capture.len() >= 2, "{of_capture:?}");
        for format in ["zeek", "json", "csv"] {
            directory.write("net.log", directory.run(&format!("flows net.pcap --format {format}")).0);
            assert_eq!(summarize_incidents(&directory.detect_alerts("net.log")), of_capture, "{format}");
        }
    }
}

#[test]
fn healthy_networks_raise_nothing_severe_and_block_nothing_even_in_an_outage() {
    let directory = TestDirectory::new();
    directory.run("simulate -o healthy --networks 12 --seed 9000 --attacks none --outage true --faulty-sensor");
    directory.assert_nothing_severe("healthy");
}

#[test]
fn a_quiet_scan_is_found_during_a_flood_of_forged_sources() {
    let directory = TestDirectory::new();
    directory.run("simulate -o . --forged-sources 400000");
    assert_eq!(
        summarize_incidents(&directory.detect_alerts("forged.pcap")),
        ["flood 192.168.1.9", "scan 192.168.1.66"]
    );
    let (stdout, _) = directory.run("detect forged.pcap --dry-run");
    assert!(stdout.contains("did not block excess traffic to TCP port 80 of 192.168.1.9"), "{stdout}");
    let blocks = list_dry_run_blocks(&stdout);
    assert!(
        matches!(blocks[..], [block] if block.starts_with("traffic between 192.168.1.66 and 192.168.1.77")),
        "{stdout}"
    );
}

#[test]
fn each_scanner_in_the_internets_probing_is_blocked_on_its_own_evidence() {
    let directory = TestDirectory::new();
    let scanners = ["45.9.1.1", "45.9.2.2", "45.9.3.3"];
    let scans = scanners.map(|src| build_syn_rows(START, 0.5, src, (1..=600).map(|port| ("192.168.1.9".into(), port))));
    let one_time_probes = (0..200).map(|n| {
        build_syn_rows(
            START + 1.5 * f64::from(n),
            0.0,
            &format!("46.1.{n}.7"),
            [(format!("192.168.1.{}", 20 + n), 23)].into_iter(),
        )
    });
    directory.write("probed.log", [HEADER.into(), scans.concat(), one_time_probes.collect()].concat());
    let (stdout, _) = directory.run("detect probed.log --dry-run");
    let mut blocked: Vec<_> =
        stdout.lines().filter_map(|arguments| arguments.split_once("would block ")).map(|it| it.1).collect();
    blocked.sort_unstable();
    assert_eq!(blocked, scanners.map(|src| format!("traffic between {src} and 192.168.1.9 for 60 min")), "{stdout}");
    assert_eq!(stdout.matches("ALERT").count(), 1, "{stdout}");
}

#[test]
fn an_allow_rule_hides_only_what_it_names_and_counts_it() {
    let directory = create_directory_with_scan();
    directory.write("other.toml", "[[allow]]\ndevice = '192.168.1.66'\nkind = 'flood'\n");
    assert_eq!(directory.detect_alerts("scan.log --config other.toml").len(), 1);
    directory.write("this.toml", "[[allow]]\ndevice = '192.168.1.66'\npeer = '192.168.1.0/24'\n");
    let (stdout, stderr) = directory.run("detect scan.log --config this.toml");
    assert!(
        stdout.is_empty() && stderr.contains("the allow rule for device 192.168.1.66, peer 192.168.1.0/24 hid 5"),
        "{stderr}"
    );
}

#[test]
fn a_model_trained_on_labelled_captures_runs_in_detect_with_its_classes_as_kinds() {
    let directory = create_directory_with_scan();
    directory.run("simulate -o lab --networks 8 --devices 3 --hours 1 --attacks port-scan,flood-out");
    for labels in std::fs::read_dir(directory.path("lab"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "csv")
    {
        std::fs::write(&labels, std::fs::read_to_string(&labels).unwrap().replace("scan", "Recon")).unwrap();
    }
    directory.write("more.csv", "src,class\n203.0.113.250,unused\n");
    let (stdout, _) = directory.run("train lab --labels more.csv -o lab.model --set learner.rounds=20");
    assert!(
        stdout.contains("flows matched no rule and count as benign")
            && stdout.contains("the first is more.csv, line 2"),
        "{stdout}"
    );
    assert_eq!(stdout.matches("Warning").count(), 2, "{stdout}");
    assert_eq!(summarize_incidents(&directory.detect_alerts("scan.log --model lab.model")), ["scan 192.168.1.66"]);
}

#[test]
fn a_model_that_needs_other_columns_is_refused_by_name() {
    let directory = create_directory_with_scan();
    let rows: String = (0..60).map(|n| format!("{n},{},{}\n", n % 7, if n < 30 { "benign" } else { "dos" })).collect();
    directory.write("table.csv", format!("min_ttl,duration,label\n{rows}"));
    directory.run("train table.csv -o table.model");
    let error = directory.run_expecting_failure("detect scan.log --model table.model");
    assert!(error.contains("cannot be computed from traffic: min_ttl") && error.contains("--portable"), "{error}");
}

#[test]
fn bad_input_is_named() {
    let directory = create_directory_with_scan();
    directory.write("notes.txt", "hello\n");
    directory.write("bad.toml", "\n[block]\nsecnods = 5\n");
    for (arguments, message) in [
        ("detect scan.log notes.txt", "notes.txt is neither a capture"),
        ("flows missing.pcap", "cannot read missing.pcap"),
        ("detect", "no input was given"),
        ("detect scan.log --block", "blocking needs a live input\n  use --dry-run"),
        ("detect scan.log --baseline notes.txt", "cannot use the baseline notes.txt"),
        ("baseline scan.log -o scan.log", "it is also an input"),
        ("config --check bad.toml", "bad.toml, line 3: unknown field `secnods`"),
    ] {
        let error = directory.run_expecting_failure(arguments);
        assert!(error.contains(message), "{arguments}: {error}");
    }
    directory.write("default.toml", directory.run("config").0);
    assert_eq!(directory.run("config --check default.toml").0, "default.toml is valid\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let directory = TestDirectory::new();
    directory.write_capture("home.pcap", &record_smart_home());
    let mut child = directory.build_command("flows home.pcap").stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success());
}

#[test]
fn check_reports_each_visibility_problem() {
    let directory = TestDirectory::new();
    let run_check = |rows: String| {
        directory.write("seen.log", format!("{HEADER}{rows}"));
        directory.run("check seen.log").0
    };
    let rows = |from: &str, to: &str| {
        (0..20)
            .map(|n| build_exchange_row(START + f64::from(n), "192.168.1.5", "203.0.113.7", 443, 500).replace(from, to))
            .collect()
    };
    assert!(run_check(rows("", "")).ends_with("This is a useful place to listen.\n"));
    assert!(run_check(rows("203.0.113.7", "224.0.0.251")).contains("broadcast-only"));
    assert!(run_check(rows("SF\tShADadFf\t10\t1020\t10\t4720", "SH\tSADF\t9\t1020\t0\t0")).contains("one-way"));
    assert!(run_check(rows("ShADadFf", "ShADTadtFf")).contains("doubled"));
}

#[test]
fn training_takes_the_local_networks_as_detection_does() {
    let directory = TestDirectory::new();
    let build_rows = |src| (0..200).map(move |n| build_exchange_row(START + f64::from(n), src, "192.0.2.9", 443, 900));
    // The two hosts differ only in whether they are local.
    let mut rows: Vec<_> = build_rows("198.51.100.1").chain(build_rows("203.0.113.1")).collect();
    rows.sort();
    directory.write("conn.log", format!("{HEADER}{}", rows.concat()));
    directory.write("labels.csv", "src,class\n203.0.113.1,scan\n");
    directory.run("train conn.log --labels labels.csv --local-net 198.51.100.0/24 --recipe logistic -o local.model");
    let count_scans = |network| {
        directory.run(&format!("predict local.model conn.log --local-net {network}")).0.matches("\nscan,").count()
    };
    assert_eq!([count_scans("198.51.100.0/24"), count_scans("0.0.0.0/1,198.51.100.0/24,203.0.113.0/24")], [200, 0]);
}
