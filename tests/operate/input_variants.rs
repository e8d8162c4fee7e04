//! Files as spreadsheets and editors save them, and injection attempts in text fields.

use crate::support::*;

/// Three classes that `rate` and `proto` separate.
fn build_table() -> String {
    let row = |n: usize| {
        format!("{}.{},{},{},{}\n", n % 3 * 5, n % 97 + 1, ["tcp", "udp"][n % 2], n, ["benign", "scan", "dos"][n % 3])
    };
    (0..120).map(row).fold("rate,proto,bytes,label\n".into(), |text, row| text + &row)
}

#[test]
fn a_table_as_spreadsheets_save_it_trains_and_predicts_as_the_clean_one() {
    let (directory, clean) = (TestDirectory::new(), build_table());
    let train_and_predict = |trained_on: &str, predicted_on: &str| {
        directory.run(&format!("train {trained_on} --set learner.rounds=5 -o model"));
        directory.run(&format!("predict model {predicted_on} --probabilities")).0.to_lowercase()
    };
    directory.write("clean.csv", &clean);
    let expected = train_and_predict("clean.csv", "clean.csv");
    let reordered: String =
        clean.lines().map(|arguments| arguments.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect();
    directory.write("reordered.csv", reordered);
    assert_eq!(train_and_predict("clean.csv", "reordered.csv"), expected);

    let european = clean.replace(',', ";").replace('.', ",");
    let everything = format!("\u{feff}Flows of Monday;;;\n\n{}", european.replace(';', " ; ")).replace('\n', "\r\n");
    let texts = [
        european,
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace(',', " , "),
        clean.to_uppercase(),
        clean.replacen("scan", " Scan", 7).replacen("tcp", "TCP", 7),
        clean.replace('\n', "\n\n,,,\n"),
        format!("Flows of Monday,,,\n{clean}"),
    ];
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes].map(|order| everything.encode_utf16().flat_map(order).collect());
    for saved in texts.map(String::into_bytes).into_iter().chain(utf16) {
        directory.write("saved.csv", &saved);
        assert_eq!(train_and_predict("saved.csv", "saved.csv"), expected, "{:.80}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn too_little_data_gets_a_result_or_its_cause() {
    let directory = TestDirectory::new();
    directory.write("empty", "");
    directory.write("header.csv", "rate,label\n");
    directory.write("one-class.csv", build_table().replace("scan", "benign").replace("dos", "benign"));
    directory.write("one-row.csv", build_table() + "99.5,icmp,1,worm\n");
    for (arguments, cause) in [
        ("detect empty", "empty is empty"),
        ("flows empty", "empty is empty"),
        ("baseline empty -o out", "empty is empty"),
        ("inspect empty", "empty has no rows"),
        ("train empty -o out", "empty has no rows"),
        ("train header.csv -o out", "there are no rows"),
        ("train one-class.csv -o out", "class"),
        ("predict empty header.csv", "not a flowwarden model"),
    ] {
        assert!(
            directory.run_expecting_failure(arguments).contains(cause),
            "{arguments}: {}",
            directory.run_expecting_failure(arguments)
        );
        assert!(!directory.path("out").exists());
    }
    assert!(directory.run("inspect one-class.csv").0.contains("120"));
    for recipe in ["boosted", "logistic", "knn", "cnn --epochs 1"] {
        let (stdout, stderr) = directory.run(&format!("train one-row.csv --recipe {recipe} -o model"));
        assert!((stdout + &stderr).contains("worm"), "{recipe}");
    }
}

#[test]
fn label_rules_may_have_any_line_ends_and_a_column_of_remarks() {
    let directory = TestDirectory::new();
    directory.write("conn.log", format!("{HEADER}{}", build_port_scan_rows(START, "10.0.0.1", "10.0.0.2")));
    directory.write("rules.csv", "Port;Class;Remarks\r1-150;probe;the first quarter\r");
    assert!(directory.run("inspect conn.log --labels rules.csv").0.contains("450 flows matched no rule"));
}

#[test]
fn the_largest_counts_and_times_overflow_nothing() {
    let (directory, max_count) = (TestDirectory::new(), u64::MAX);
    let row = |(time, duration)| {
        format!(
            "{time}\tC\t10.0.0.1\t1\t10.0.0.2\t2\ttcp\t-\t{duration}\t{max_count}\t{max_count}\tSF\tShADadFf{}\n",
            format!("\t{max_count}").repeat(4)
        )
    };
    let rows = [(0.0, 0.000_001), (START, 0.000_001), (START, 1e9), (2e11, 1.0)].map(row).concat().repeat(30);
    directory.write("conn.log", format!("{HEADER}{rows}"));
    directory.run("baseline conn.log -o baseline");
    assert!(directory.run("detect conn.log --baseline baseline --store store --dry-run").1.contains("log rows"));
}

#[test]
fn no_command_writes_over_what_it_reads() {
    let directory = TestDirectory::new();
    let (log, settings) =
        (format!("{HEADER}{}", build_port_scan_rows(START, "10.0.0.1", "10.0.0.2")), "learning_hours = 1");
    std::fs::create_dir(directory.path("logs")).unwrap();
    directory.write("logs/conn.log", &log);
    directory.write("sensor.toml", settings);
    for arguments in [
        "baseline logs/conn.log -o logs/conn.log",
        "baseline logs -o logs/../logs/conn.log",
        "baseline --follow logs/conn.log -o logs/conn.log",
        "baseline logs --config sensor.toml -o sensor.toml",
        "train logs --labels sensor.toml -o sensor.toml",
    ] {
        assert!(directory.run_expecting_failure(arguments).contains("it is also an input"), "{arguments}");
    }
    assert_eq!((directory.read("logs/conn.log"), directory.read("sensor.toml")), (log, settings.into()));
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_leaves_the_old_file_whole() {
    let directory = TestDirectory::new();
    directory.write("table.csv", build_table());
    directory.write("conn.log", format!("{HEADER}{}", build_exchange_row(START, "10.0.0.1", "10.0.0.2", 443, 1)));
    for arguments in ["train table.csv -o", "inspect table.csv --report", "baseline conn.log -o"] {
        directory.write("old", "precious");
        let script = format!("trap '' XFSZ; ulimit -f 1; {BINARY} {arguments} old");
        let output = std::process::Command::new("sh").args(["-c", &script]).current_dir(&directory.0).output().unwrap();
        assert_eq!((output.status.code(), directory.read("old").as_str()), (Some(1), "precious"), "{arguments}");
        assert_eq!(std::fs::read_dir(&directory.0).unwrap().count(), 3, "{arguments}");
    }
}

#[cfg(unix)]
#[test]
fn names_cannot_drive_a_terminal_forge_a_line_or_become_a_formula() {
    const NAME: &str = "=1+1\u{1b}[2J\u{9b}2J\u{7}\r\nFORGED";
    let directory = TestDirectory::new();
    directory.write("scan.log", format!("{HEADER}{}", build_port_scan_rows(START, "10.0.0.1", "10.0.0.2")));
    let mut rows = parse_json_lines(&directory.run("flows scan.log --format json").0);
    for (row, key) in rows.iter_mut().zip(["uid", "service", "history", "proto", "conn_state", "label"].iter().cycle())
    {
        (row["orig_name"], row["resp_name"], row[key]) = (NAME.into(), NAME.into(), NAME.into());
    }
    std::fs::create_dir(directory.path("logs")).unwrap();
    directory.write(&format!("logs/{NAME}"), rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    directory.write(
        "table.csv",
        build_table().replace("scan", &format!("\"{NAME}\"")).replacen("rate", &format!("\"{NAME}\""), 1),
    );
    directory.write("bad.csv", build_table() + &format!("\"{NAME}\",tcp,1,dos\n"));
    std::fs::create_dir(directory.path("broken")).unwrap();
    directory.write(&format!("broken/{NAME}"), format!("{HEADER}{NAME}\n"));
    for arguments in [
        "detect logs",
        "detect logs --format eve",
        "detect broken",
        "check logs",
        "baseline logs -o baseline",
        "flows logs",
        "flows logs --format csv",
        "flows logs --format csv --features",
        "inspect logs",
        "inspect table.csv",
        "train bad.csv -o model",
        "train bad.csv --skip-bad-rows -o model",
        "train table.csv -o model",
        "predict model table.csv --probabilities",
    ] {
        let output = directory.build_command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(stdout.contains("FORGED") || stderr.contains("FORGED"), "{arguments}: {stderr}");
        for printed in stdout.split('\n').chain(stderr.split('\n')) {
            assert!(!printed.contains(|c: char| c.is_control() && c != '\t'), "{arguments}: {printed:?}");
            assert!(!printed.starts_with("FORGED"), "{arguments}");
        }
        if arguments.starts_with("predict") || arguments.contains("--format csv") {
            assert!(
                !stdout.split([',', '\n']).any(|cell| cell.trim_start_matches('"').starts_with('=')),
                "{arguments}"
            );
        }
    }
}
