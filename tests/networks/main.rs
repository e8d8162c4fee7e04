//! The neural recipes, through the binary.

mod detecting;
mod interrupting;
mod recipes;

use std::fmt::Write;
use std::fs;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use serde_json::Value;
use tempfile::TempDir;

/// A temporary directory that contains `rows.csv`, in which the binary runs.
struct TestDirectory(TempDir);

impl TestDirectory {
    fn new(rows: usize) -> Self {
        let directory = Self(TempDir::new().unwrap());
        directory.write("rows.csv", &generate_table(rows, 1));
        directory
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn exists(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flowwarden"));
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command
    }

    fn run(&self, arguments: &str) -> Vec<u8> {
        self.command(arguments).assert().success().get_output().stdout.clone()
    }

    fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_slice(&self.run(&format!("{arguments} --format json"))).unwrap()
    }

    fn run_failing(&self, arguments: &str) -> String {
        String::from_utf8_lossy(&self.command(arguments).assert().failure().get_output().stderr).into()
    }
}

/// Flows of three classes of unequal size, with a category, noise and a few empty cells.
fn generate_table(rows: usize, mut state: u64) -> String {
    let mut noise = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f64 / f64::from(1 << 24)
    };
    let mut text = "a,b,c,d,e,f,g,h,i,j,k,l,jitter,proto,label\n".to_string();
    for row in 0..rows {
        let (label, center) = match row % 7 {
            0..4 => ("benign", [1.0, 5.0, 1.0]),
            4..6 => ("flood", [6.0, 1.0, 1.0]),
            _ => ("scan", [3.0, 1.0, 6.0]),
        };
        for scale in [1.0, 1e3, 0.1, 20.0] {
            center.iter().for_each(|center| write!(text, "{},", scale * (center + 1.5 * noise())).unwrap());
        }
        let jitter = if row % 50 == 3 { String::new() } else { noise().to_string() };
        writeln!(text, "{jitter},{},{label}", ["tcp", "udp"][row % 2]).unwrap();
    }
    text
}

fn get_accuracy(result: &Value) -> f64 {
    result["test"]["accuracy"].as_f64().unwrap()
}
