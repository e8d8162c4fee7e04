use serde_json::Value;

use crate::support::*;

/// Two networks with a port scan and a flood in `lab`, and six benign hours of another in `quiet`.
fn create_lab() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run("simulate -o lab --seed 1 --networks 2 --devices 3 --hours 1 --attacks port-scan,flood-out");
    directory.run("simulate -o quiet --seed 9 --devices 3 --hours 6 --attacks none");
    directory
}

fn run_json(directory: &TestDirectory, arguments: &str) -> Value {
    serde_json::from_str(&directory.run(&format!("{arguments} --format json")).0).unwrap()
}

/// Trains `table.model` on a table in which benign DNS is called an attack, as if it came from another network.
fn train_mismatched_model(directory: &TestDirectory, feature_set: &str) {
    let rules = directory.read("lab/network-1.labels.csv");
    let columns: Vec<_> = rules.lines().next().unwrap().split(',').collect();
    let to_cell = |name: &&str| match *name {
        "dst_port" => "53",
        "class" => "Backdoor",
        _ => "",
    };
    directory.write("rules.csv", format!("{rules}{}\n", Vec::from_iter(columns.iter().map(to_cell)).join(",")));
    let table = directory.run(&format!("flows lab/network-1.pcap --feature-set {feature_set} --labels rules.csv")).0;
    directory.write("table.csv", table);
    directory.run("train table.csv -o table.model --set learner.rounds=20");
}

#[test]
fn a_model_of_each_feature_set_detects_in_a_capture_with_no_further_flag() {
    let directory = create_lab();
    for set in ["netflow-v2", "netflow-v2-published", "netflow-v3", "cicflowmeter-2017", "packet-sequence:4"] {
        let export = format!("flows lab/network-1.pcap --feature-set {set} --labels lab/network-1.labels.csv");
        directory.write("table.csv", directory.run(&export).0);
        let log = directory.run("train table.csv -o table.model --set learner.rounds=20").1;
        assert!(log.contains(&format!("the feature set {set}\n")), "{log}");

        let alerts = directory.detect_alerts("lab/network-1.pcap --model table.model");
        let kinds = summarize_incidents(&alerts).join(" ");
        assert!(kinds.contains("scan"), "{set}: {kinds}");

        // The capture gives the model the rows that the table does.
        let on_table = run_json(&directory, "evaluate table.model table.csv");
        let on_capture = run_json(&directory, "evaluate table.model lab/network-1.pcap");
        assert!(on_table["test"]["binary"]["brier_score"].is_f64(), "{on_table}");
        assert_eq!(on_table["test"]["binary"], on_capture["test"]["binary"], "{set}");
    }
    directory.write("conn.log", directory.run("flows lab/network-1.pcap").0);
    let error = directory.run_expecting_failure("detect conn.log --model table.model");
    assert!(error.contains("is computed from packets"), "{error}");
}

#[test]
fn a_model_of_conn_log_columns_detects_in_a_log() {
    let directory = TestDirectory::new();
    let to_row = |n| match n % 2 {
        0 => format!("{},S,1,0,44,0,PartOfAHorizontalPortScan\n", 1 + n),
        _ => format!("{},ShADadFf,10,10,{},4720,Benign\n", 1 + n, 600 + n),
    };
    let header = "id.resp_p,history,orig_pkts,resp_pkts,orig_ip_bytes,resp_ip_bytes,label\n";
    directory.write("table.csv", header.to_owned() + &String::from_iter((0..400).map(to_row)));
    directory.run("train table.csv -o table.model");
    directory.write("scan.log", HEADER.to_owned() + &build_port_scan_rows(START, "192.168.1.66", "192.168.1.9"));
    assert_eq!(summarize_incidents(&directory.detect_alerts("scan.log --model table.model")), ["scan 192.168.1.66"]);
}

#[test]
fn score_counts_attacks_and_false_alerts_by_each_form_of_truth() {
    let directory = TestDirectory::new();
    let scans = [(0.0, "192.168.1.66"), (DAY / 2.0, "192.168.1.67")];
    let rows = scans.map(|(offset, source)| build_port_scan_rows(START + offset, source, "192.168.1.9"));
    directory.write("scans.log", HEADER.to_owned() + &rows.concat());
    let summarize = |arguments: &str| {
        let score = run_json(&directory, &format!("score {arguments}"));
        let rate = score["false_alerts_per_day"].as_f64().map(f64::round);
        (["attacks", "found", "right_kind", "false_alerts"].map(|name| score[name].as_u64().unwrap()), rate)
    };
    assert_eq!(summarize("scans.log"), ([0, 0, 0, 2], Some(4.0)));
    directory.write("rules.csv", "src,class\n192.168.1.66,PortScan\n");
    assert_eq!(summarize("scans.log --labels rules.csv"), ([1, 1, 1, 1], Some(2.0)));
    let header = "file\tkind\thost\tpeer\thours\n";
    directory.write("TRUTH.tsv", format!("{header}scans.log\tflood\t192.168.1.66\nscans.log\tscan\t192.168.1.5\t\t\n"));
    assert_eq!(summarize("."), ([2, 1, 0, 0], None));

    directory.write("TRUTH.tsv", format!("{header}scans.log\tscan\t\t\t\n"));
    assert!(directory.run_expecting_failure("score TRUTH.tsv").contains("line 2: \"\" is not an IP address"));
}

#[test]
fn further_training_removes_false_alerts_and_only_then_does_the_model_block() {
    let directory = create_lab();
    train_mismatched_model(&directory, "netflow-v2");
    let run_dry = |arguments: &str| {
        let (stdout, stderr) = directory.run(&format!("detect lab/network-1.pcap --dry-run {arguments}"));
        (list_dry_run_blocks(&stdout).len(), stderr.contains("has not passed a check on benign traffic"))
    };
    assert_eq!(run_dry("--model table.model"), (0, true));
    directory.write("unchecked.toml", "[block]\nunchecked_model = true\n");
    assert!(run_dry("--model table.model --config unchecked.toml").0 > 0);

    let report = run_json(&directory, "adapt quiet --model table.model -o home.model --method train --attacks lab");
    let (before, after) = (&report["before"], &report["after"]);
    assert!(before["held_out"]["false_alerts"].as_u64() > Some(0), "{report}");
    assert_eq!([&after["held_out"]["false_alerts"], &after["attacks"]["found"]], [0, 4], "{report}");
    let (block_count, has_warning) = run_dry("--model home.model");
    assert!(block_count > 0 && !has_warning);
}

#[test]
fn a_threshold_is_raised_until_the_target_is_met() {
    let directory = create_lab();
    train_mismatched_model(&directory, "netflow-v3");
    let report = run_json(&directory, "adapt quiet --model table.model -o home.model");
    let (before, after) = (&report["before"], &report["after"]);
    assert!(after["threshold"].as_f64() > before["threshold"].as_f64(), "{report}");
    assert!(
        before["held_out"]["false_alerts"].as_u64() > Some(0) && after["held_out"]["false_alerts"] == 0,
        "{report}"
    );
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root and iproute2"]
fn a_model_of_netflow_columns_scores_an_interface() {
    use crate::processes::{Namespace, Process};

    let (directory, namespace) = (TestDirectory::new(), Namespace::new());
    let to_row = |n| if n % 2 == 0 { format!("7,{n},echo\n") } else { format!("{},{n},benign\n", n % 4 * 443 - 443) };
    directory.write("table.csv", "L4_DST_PORT,IN_BYTES,label\n".to_owned() + &String::from_iter((0..400).map(to_row)));
    directory.run("train table.csv -o table.model");
    directory.write("sensor.toml", crate::live::NO_METRICS);
    let command = directory.build_command("detect -i lo --model table.model --config sensor.toml");
    let sensor = Process::start_sensor(&directory, namespace.wrap_command(&command));
    namespace.run_script("bash -c 'for n in $(seq 20); do echo hello > /dev/udp/127.0.0.1/7; done'");
    sensor.stop();
    let alerts = directory.read("sensor.out");
    assert!(alerts.contains("echo") && alerts.contains("L4_DST_PORT: 7"), "{alerts}");
}
