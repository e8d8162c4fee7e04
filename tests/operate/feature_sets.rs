use std::collections::BTreeMap;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use serde_json::Value;

use crate::support::*;

type CsvRow = BTreeMap<String, String>;

/// No cell of `text` may be quoted.
fn parse_csv(text: &str) -> Vec<CsvRow> {
    let mut lines = text.lines().map(|line| line.split(',').map(String::from));
    let header: Vec<_> = lines.next().unwrap().collect();
    lines.map(|cells| header.iter().cloned().zip(cells).collect()).collect()
}

fn are_cells_equal(first: &str, second: &str) -> bool {
    let numbers = first.parse::<f64>().ok().zip(second.parse::<f64>().ok());
    first == second || numbers.is_some_and(|(first, second)| (first - second).abs() <= 1e-9 * first.abs().max(1.0))
}

/// Two captures of one scanner and one client, a minute apart, and a rule for the scanner.
fn create_lab() -> TestDirectory {
    let directory = TestDirectory::new();
    for (name, second, source) in [("a.pcap", 0, 5), ("=b.pcap", 60, 6)] {
        let mut capture = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
        for microsecond in [0, 500] {
            let mut frame = Vec::new();
            let builder =
                etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, source], [10, 0, 0, 9], 64);
            builder.tcp(40_000, 23, 1, 1024).syn().write(&mut frame, &[]).unwrap();
            capture.extend([1_700_000_000 + second, microsecond, 54, 54].map(u32::to_le_bytes).concat());
            capture.extend(frame);
        }
        directory.write(name, capture);
    }
    directory.write("rules.csv", "src,class\n10.0.0.5,scan\n");
    directory
}

#[test]
fn rows_have_their_tools_labels_and_name_their_files() {
    let directory = create_lab();
    for (set, label_column, benign) in [
        ("netflow-v2", "Attack", "Benign"),
        ("netflow-v3", "Attack", "Benign"),
        ("cicflowmeter-2017", "Label", "BENIGN"),
        ("packet-sequence:3", "label", "benign"),
        ("conn-log", "label", "benign"),
        ("native", "label", "benign"),
    ] {
        let command = format!("flows =b.pcap a.pcap --feature-set {set} --labels rules.csv");
        let rows = parse_csv(&directory.run(&format!("{command} --format csv")).0);
        let actual: Vec<_> = rows.iter().map(|row| [&row[label_column], &row["source_file"]]).collect();
        assert_eq!(actual, [["scan", "a.pcap"], [benign, r"\x3db.pcap"]], "{set}");

        let parquet = directory.build_command(&format!("{command} --format parquet")).assert().success();
        directory.write("rows.parquet", &parquet.get_output().stdout);
        assert!(directory.run("inspect rows.parquet").0.contains("scan"), "{set}");
    }
}

#[test]
fn the_rows_of_logs_name_their_files() {
    let directory = TestDirectory::new();
    directory.write("1.log", HEADER.to_owned() + &build_exchange_row(START, "10.0.0.5", "10.0.0.9", 443, 100));
    directory.write("2.log", HEADER.to_owned() + &build_exchange_row(START + 9.0, "10.0.0.6", "10.0.0.9", 443, 100));
    let rows = parse_json_lines(&directory.run("flows 1.log 2.log --feature-set native --format json").0);
    assert_eq!(rows.iter().map(|row| &row["source_file"]).collect::<Vec<_>>(), ["1.log", "2.log"]);

    let error = directory.run_expecting_failure("flows 1.log --feature-set netflow-v2");
    assert!(error.contains("1.log is a flow log, and the feature set netflow-v2 is computed from packets"), "{error}");
    let error = directory.build_command("flows 1.log --feature-set packet-sequence:0").assert().code(2).to_string();
    assert!(error.contains("from 1 to 255"), "{error}");
}

#[test]
#[ignore = "needs the captures and CICFlowMeter's tables in FLOWWARDEN_DATA"]
fn cicflowmeter_rows_equal_those_of_the_java_tool() {
    let (mut cell_count, mut differences) = (0, Vec::new());
    for entry in std::fs::read_dir(get_data_path("cicflowmeter")).unwrap() {
        let path = entry.unwrap().path().display().to_string();
        let Some(capture) = path.strip_suffix("_Flow.csv") else { continue };
        // One capture is damaged, which fails the command after its rows.
        let output = Command::new(BINARY).args(["flows", capture, "--feature-set", "cicflowmeter-2018"]).output();
        let mut actual_rows = parse_csv(&String::from_utf8(output.unwrap().stdout).unwrap());
        for mut expected in parse_csv(&std::fs::read_to_string(&path).unwrap()) {
            // The tool decodes some IPv6 frames as IPv4, so that their EtherType becomes the start of an address.
            if expected["Src IP"].starts_with("134.221.96.") {
                continue;
            }
            // It is in the local time and language of the machine that ran the tool.
            expected.remove("Timestamp");
            let is_same_flow =
                |row: &CsvRow| ["Flow ID", "Flow Duration"].iter().all(|key| row[*key] == expected[*key]);
            let index = actual_rows.iter().position(is_same_flow);
            let actual = actual_rows.remove(index.unwrap_or_else(|| panic!("{path}: no row for {expected:?}")));
            cell_count += expected.len();
            for (name, cell) in expected.iter().filter(|(name, cell)| !are_cells_equal(cell, &actual[*name])) {
                differences.push(format!("{}, {name}: {} for {cell}", expected["Flow ID"], actual[name]));
            }
        }
        assert_eq!(actual_rows, [], "{path}");
    }
    println!("{} of {cell_count} cells differ", differences.len());
    // The last packet of the damaged capture has an IP length beyond its frame, so its flow differs.
    assert!(cell_count > 30_000 && differences.len() < cell_count / 1000, "{differences:#?}");
}

#[test]
#[ignore = "needs tshark, Python and the captures in FLOWWARDEN_DATA"]
fn netflow_columns_agree_with_tshark() {
    const KEY: [&str; 5] = ["FLOW_START_MILLISECONDS", "IPV4_SRC_ADDR", "L4_SRC_PORT", "IPV4_DST_ADDR", "L4_DST_PORT"];
    let get_key = |row: &Value| KEY.map(|name| row[name].to_string());
    let (directory, mut counts) = (TestDirectory::new(), BTreeMap::<String, [u32; 2]>::new());
    for name in [
        "cicflowmeter/netdetect-b0c8b403.pcap",
        "traffic/benign/ndpi/nest_log_sink.pcap.gz",
        "traffic/benign/ndpi/alexa-app.pcap.gz",
        "field-traffic/attack/zeek-ftp-bruteforce.pcap.gz",
    ] {
        let capture = get_data_path(name).display().to_string();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operate/netflow_reference.py");
        let reference = Command::new("python3").args([script, &capture]).assert().success();
        let rows =
            parse_json_lines(&directory.run(&format!("flows {capture} --feature-set netflow-v3 --format json")).0);
        let rows: BTreeMap<_, _> = rows.iter().map(|row| (get_key(row), row)).collect();
        for expected in parse_json_lines(str::from_utf8(&reference.get_output().stdout).unwrap()) {
            let actual = rows.get(&get_key(&expected)).unwrap_or_else(|| panic!("{name}: no row for {expected}"));
            for (column, cell) in expected.as_object().unwrap() {
                let [equal_count, total] = counts.entry(column.clone()).or_default();
                *equal_count += u32::from(are_cells_equal(&cell.to_string(), &actual[column].to_string()));
                *total += 1;
            }
        }
    }
    println!("equal and compared cells: {counts:?}");
    assert_eq!(counts.len(), 53);
    for (column, [equal_count, total]) in counts {
        // tshark tells retransmissions from reordering by timing, and protocols by other rules than nDPI.
        let min_percent = if column.starts_with("RETRANSMITTED") || column == "L7_PROTO" { 95 } else { 99 };
        assert!(100 * equal_count >= min_percent * total, "{column}: {equal_count} of {total}");
    }
}
