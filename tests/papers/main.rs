//! `flowwarden reproduce`, on small tables with the columns of known data sets.

use std::fmt::Write;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use assert_cmd::assert::OutputAssertExt;
use tempfile::TempDir;

const IOT: &str = "id.resp_p,duration,orig_pkts,orig_ip_bytes,resp_ip_bytes,proto,history,label";
const NETFLOW: &str = "L4_DST_PORT,DURATION_IN,IN_PKTS,IN_BYTES,OUT_BYTES,PROTOCOL,L7_PROTO,Attack";
const EDGE: &str = "tcp.dstport,tcp.len,mbtcp.len,mqtt.hdrflags,tcp.connection.synack,tcp.flags,udp.port,Attack_type";

/// Each class has a distinct port and size. Every row occurs twice.
fn generate_table(header: &str, classes: &[&str], rows: usize) -> String {
    let (mut text, categorical_cells) = (format!("{header}\n"), if header == IOT { "tcp,S" } else { "6,0" });
    for row in (0..rows).map(|row| row / 2) {
        let (class, noise) = (row % classes.len(), row * 7919 % 1009);
        let (port, size) = (1000 * class + 80, 10_usize.pow(class as u32 + 2) + noise % 50);
        writeln!(text, "{port},{noise},{},{size},{size},{categorical_cells},{}", class + 1, classes[class]).unwrap();
    }
    text
}

struct TestDirectory(TempDir);

impl TestDirectory {
    fn new() -> Self {
        let directory = Self(TempDir::new().unwrap());
        fs::create_dir_all(directory.0.path().join("data/deep")).unwrap();
        // IoT-23 is split into parts, and no file name identifies its data set.
        directory.write("data/deep/1.csv", &generate_table(IOT, &["Benign", "Okiru", "DDoS"], 600));
        directory.write(
            "data/deep/2.csv",
            &generate_table(IOT, &["Benign", "Okiru", "DDoS", "C&C", "Attack"], 500).replace("Okiru", "DDoS"),
        );
        directory.write("data/3.csv", &generate_table(NETFLOW, &["Benign", "Theft", "DDoS"], 600));
        directory.write("data/4.csv", &generate_table(EDGE, &["Normal", "XSS", "Backdoor"], 600));
        directory.write("data/other.csv", "a,label\n1,x\n");
        directory
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flowwarden"));
        command.current_dir(self.0.path()).arg("reproduce").args(arguments.split(' '));
        command
    }

    /// Runs the command and returns the names of the experiments that it ran.
    fn run(&self, options: &str) -> Vec<String> {
        let output = self.command(&format!("data -o out {options}")).assert().success().get_output().stderr.clone();
        let name = |line: &str| Some(line.split_once("  ")?.1.split_once(": ")?.0.to_owned());
        String::from_utf8(output).unwrap().lines().filter_map(name).collect()
    }

    /// The cells of the first table row after `marker` whose first cell is `first`.
    fn find_row(&self, marker: &str, first: &str) -> Vec<String> {
        let page = fs::read_to_string(self.0.path().join("out/results.md")).unwrap();
        let cells = |line: &str| line.split('|').skip(1).map(|cell| cell.trim().to_owned()).collect::<Vec<_>>();
        let mut rows = page.split_once(marker).unwrap().1.lines().map(cells);
        rows.find(|cells| cells.first().is_some_and(|cell| cell == first)).unwrap_or_else(|| panic!("{first}: {page}"))
    }
}

#[test]
fn discovers_data_sets_and_writes_each_kind_of_table() {
    let directory = TestDirectory::new();
    directory.run("--only boosted,hybrid/iot-23/binary/autoencoder");
    assert_eq!(directory.find_row("", "IoT-23")[2..5], ["1.csv, 2.csv", "1,100", "a sample; in all about 325,000,000"]);
    assert_eq!(directory.find_row("", "NF-BoT-IoT-v2")[2], "3.csv");
    assert_eq!(directory.find_row("", "NF-ToN-IoT-v2")[4], "not found");

    let network = directory.find_row("**IoT-23**", "binary, autoencoder");
    assert!(network[1] == "84.02" && network[2].starts_with("100.00 (") && network[3] == "yes", "{network:?}");
    assert_eq!(directory.find_row("**IoT-23**", "binary, cnn")[2], "-");
    // Of 600 rows, 300 are distinct, and a fifth is tested on.
    let boosted = directory.find_row("**NF-BoT-IoT-v2**", "binary, boosted");
    assert!(
        boosted.iter().any(|cell| cell.starts_with("480, ")) && boosted.iter().any(|cell| cell.starts_with("240, "))
    );
    assert!(directory.find_row("**Zero-day", "boosted, unseen Okiru")[2].contains(" to "));
    // 71.43%, 0.789% and 1.258% of 480 rows.
    assert!(directory.find_row("the paper's class shares", "boosted").iter().any(|cell| cell.starts_with("354, ")));
    assert_eq!(directory.find_row("**Balanced accuracy**", "IoT-23")[1..7], ["100.00", "-", "-", "-", "-", "100.00"]);
}

#[test]
fn only_missing_truncated_or_stale_runs_are_repeated() {
    let (directory, only) = (TestDirectory::new(), "--only hybrid/nf-bot-iot-v2/binary/autoencoder");
    let [paper, honest] =
        ["paper", "honest"].map(|protocol| format!("hybrid/nf-bot-iot-v2/binary/autoencoder/{protocol}"));
    assert_eq!(directory.run(&format!("{only}/paper --rows 60 --epochs 2")), [paper.as_str()]);
    let row = directory.find_row("**NF-BoT-IoT-v2**", "binary, autoencoder");
    assert!(row[2].contains('†') && row[4].starts_with("60 × 2, "), "{row:?}");
    assert_eq!(directory.run(&format!("{only} --rows 60 --epochs 1")), [honest.as_str()]);
    assert!(directory.run(&format!("{only} --rows 30")).is_empty(), "more epochs on fewer rows are no larger budget");
    assert_eq!(directory.run(only), [paper.as_str(), &honest]);
    assert!(!directory.find_row("**NF-BoT-IoT-v2**", "binary, autoencoder").concat().contains('†'));
    assert!(directory.run(only).is_empty() && directory.run(&format!("{only} --rows 60")).is_empty());
    directory.write("data/3.csv", &generate_table(NETFLOW, &["Benign", "DDoS", "Theft"], 600));
    assert_eq!(directory.run(only).len(), 2);
}

#[test]
fn resumed_run_matches_an_uninterrupted_run() {
    let ([stopped, uninterrupted], options) =
        ([TestDirectory::new(), TestDirectory::new()], "--only hybrid/iot-23/dnn/paper --epochs 8");
    let mut child = stopped.command(&format!("data -o out {options}")).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with("1/3")).unwrap();
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).assert().success();
    let finished = 1 + lines.filter(|line| line.contains("/3  ")).count();
    assert_eq!(child.wait().unwrap().success(), finished == 3);
    assert_eq!((stopped.run(options).len(), uninterrupted.run(options).len()), (3 - finished, 3));
    for row in ["binary, dnn", "attack-type, dnn", "multiclass, dnn"] {
        assert_eq!(stopped.find_row("**IoT-23**", row)[..4], uninterrupted.find_row("**IoT-23**", row)[..4]);
    }
}

#[test]
fn invalid_arguments_fail_with_the_cause() {
    let directory = TestDirectory::new();
    for (arguments, expected) in [
        ("data -o out --only cnn-mpl", "no experiment matches `cnn-mpl`"),
        ("data -o out --only nsl-kdd", "were not found"),
        ("data/other.csv -o out", "no file has the columns and classes of `IoT-23`"),
        ("nowhere -o out", "nowhere is not a file or directory"),
        ("data -o data/3.csv", "cannot write in"),
    ] {
        directory.command(arguments).assert().failure().stderr(predicates::str::contains(expected));
    }
    directory.command("--list --only ablation/binary/paper").assert().stdout("ablation/iot-23/binary/cnn-mlp/paper\n");
}
