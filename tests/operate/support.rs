use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use flowwarden_simulate::Recording;
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_flowwarden");
pub const HEADER: &str = "#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tservice\tduration\torig_bytes\tresp_bytes\t\
                          conn_state\thistory\torig_pkts\torig_ip_bytes\tresp_pkts\tresp_ip_bytes\n";
pub const DAY: f64 = 86_400.0;
pub const START: f64 = 1_700_000_000.0;

/// A temporary directory to run the binary in.
pub struct TestDirectory(pub tempfile::TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write_capture(&self, name: &str, recording: &Recording) {
        recording.write_pcap(std::fs::File::create(self.path(name)).unwrap()).unwrap();
    }

    /// `arguments` is split at its spaces.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments.split(' ')).current_dir(self.0.path()).env("XDG_STATE_HOME", self.path("state"));
        command
    }

    /// The standard output and error of a run that must succeed.
    pub fn run(&self, arguments: &str) -> (String, String) {
        let output = self.build_command(arguments).assert().success().get_output().clone();
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    /// The standard error of a run that must fail.
    pub fn run_expecting_failure(&self, arguments: &str) -> String {
        String::from_utf8(self.build_command(arguments).assert().code(1).get_output().stderr.clone()).unwrap()
    }

    pub fn detect_alerts(&self, arguments: &str) -> Vec<Value> {
        parse_json_lines(&self.run(&format!("detect --format eve {arguments}")).0)
    }

    /// Asserts that `detect` reads flows from `input`, and raises only alerts of severity 3 that block nothing. Returns
    /// the number of alerts.
    pub fn assert_nothing_severe(&self, input: &str) -> usize {
        let (stdout, stderr) = self.run(&format!("detect --format eve --dry-run {input}"));
        let flow_count = stderr.lines().last().and_then(|summary| summary.rsplit_once(" in ")?.1.split(' ').next());
        assert!(flow_count.unwrap().replace(',', "").parse::<u64>().unwrap() > 0, "{input}: {stderr}");
        let alerts = parse_json_lines(&stdout);
        assert!(alerts.iter().all(|alert| alert["alert"]["severity"] == 3), "{input}: {stdout}");
        assert_eq!(list_dry_run_blocks(&stderr), [""; 0], "{input}");
        alerts.len()
    }
}

/// The traffic that a dry run would block, from its output.
pub fn list_dry_run_blocks(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| Some(line.split_once("would block ")?.1)).collect()
}

pub fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each incident once, as its first kind and its party, in order.
pub fn summarize_incidents(alerts: &[Value]) -> Vec<String> {
    let field = |alert: &Value, name: &str| alert["alert"]["metadata"][name][0].as_str().unwrap().to_owned();
    let mut seen = std::collections::BTreeSet::new();
    let first = alerts.iter().filter(|alert| seen.insert(field(alert, "incident_id")));
    let mut found: Vec<_> = first.map(|alert| format!("{} {}", field(alert, "kind"), field(alert, "party"))).collect();
    found.sort();
    found
}

/// Log rows of SYNs that get no answer, `gap` seconds apart.
pub fn build_syn_rows(start: f64, gap: f64, src: &str, targets: impl Iterator<Item = (String, u16)>) -> String {
    targets.enumerate().fold(String::new(), |mut rows, (n, (dst, port))| {
        let (time, own_port) = (start + gap * n as f64, 33_000 + n % 20_000);
        writeln!(
            rows,
            "{time:.6}\tC{start}x{n}\t{src}\t{own_port}\t{dst}\t{port}\ttcp\t-\t-\t-\t-\tS0\tS\t1\t44\t0\t0"
        )
        .unwrap();
        rows
    })
}

/// Log rows of a port scan.
pub fn build_port_scan_rows(start: f64, src: &str, dst: &str) -> String {
    build_syn_rows(start, 0.002, src, (1..=600).map(|port| (dst.into(), port)))
}

/// A log row of one TLS exchange.
pub fn build_exchange_row(time: f64, src: &str, dst: &str, port: u16, sent: u64) -> String {
    let (packets, service) = (10 + sent / 1400, if port == 443 { "ssl" } else { "-" });
    let ip_bytes = sent + 52 * packets;
    format!(
        "{time:.6}\tC{time}\t{src}\t40000\t{dst}\t{port}\ttcp\t{service}\t1.5\t{sent}\t4200\tSF\tShADadFf\t{packets}\t{ip_bytes}\t10\t4720\n"
    )
}

pub fn get_data_path(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("FLOWWARDEN_DATA").expect("FLOWWARDEN_DATA names the data directory")).join(path)
}
