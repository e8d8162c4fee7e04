//! The workbench's commands through the real binary, and the library under them.

mod commands;
mod comparing;
mod defaults;
mod explaining;
mod exporting;
mod library;
mod real_data;
mod shrinking;

use std::fs;

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::Value;
use tempfile::TempDir;

/// A temporary directory in which commands run.
struct TestDirectory(TempDir);

impl TestDirectory {
    /// Creates a directory with `flows.csv`: 600 distinct rows of three classes, followed by duplicates of the first
    /// 100.
    fn new() -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        directory.write("flows.csv", &generate_flows((0..600).chain(0..100)));
        directory
    }

    fn without_duplicates() -> Self {
        let directory = Self::new();
        directory.write("flows.csv", &generate_flows(0..600));
        directory
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.path().join(name)).unwrap()).into()
    }

    fn command(&self, arguments: &str) -> assert_cmd::Command {
        let mut command = cargo_bin_cmd!("flowwarden");
        command.current_dir(&self.0).args(arguments.split(' '));
        command
    }

    /// Runs a command, asserts that it succeeds and returns its standard output.
    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        String::from_utf8(self.command(arguments).assert().success().get_output().stdout.clone()).unwrap()
    }

    #[track_caller]
    fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --format json"))).unwrap()
    }

    /// Asserts that a command exits with status 1 and prints `message`.
    #[track_caller]
    fn assert_fails(&self, arguments: &str, message: &str) {
        self.command(arguments).assert().code(1).stderr(predicates::str::contains(message));
    }
}

const CLASSES: [&str; 4] = ["Normal", "Flood", "Normal", "Scan"];

/// Floods have many packets and scans are ICMP. `duration` is noise.
fn generate_flows(rows: impl Iterator<Item = usize>) -> String {
    rows.fold("ts,src_ip,duration,orig_pkts,proto,ttl,label\n".into(), |text, row| {
        let (class, duration) = (CLASSES[row % 4], (row * 7919 % 1009) as f64 / 100.0);
        let (packets, proto) =
            (row % 37 + if class == "Flood" { 100 } else { 0 }, if class == "Scan" { "icmp" } else { "tcp" });
        text + &format!("{row},10.0.0.{},{duration},{packets},{proto},{},{class}\n", row % 9, 60 + row % 5)
    })
}
