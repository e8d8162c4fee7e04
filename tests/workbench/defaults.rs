//! Results under default settings on input with duplicates, conflicting labels, or the layout of `flows`.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use crate::{TestDirectory, generate_flows};

#[test]
fn conflicting_labels_are_decided_by_their_counts() {
    // Each feature vector has 9 rows of its class and one of the other.
    let format_row = |row: usize| {
        let (size, is_mislabelled) = (row / 10, row.is_multiple_of(10));
        format!("{size},{}\n", if (size < 120) == is_mislabelled { "dos" } else { "benign" })
    };
    let directory = TestDirectory::new();
    directory.write("rows.csv", &format!("size,label\n{}", (0..2000).map(format_row).collect::<String>()));
    let trained = directory.run_json("train rows.csv -o model");
    assert_eq!([&trained["rows"]["conflicting"], &trained["accuracy_ceiling"]], [&json!(2000), &json!(0.9)]);
    assert_eq!(trained["test"]["distinct"]["accuracy"], 0.5);
    let evaluated = directory.run_json("evaluate model rows.csv");
    assert!([&trained, &evaluated].iter().all(|result| result["test"]["accuracy"].as_f64() > Some(0.85)), "{trained}");
    assert_eq!(trained["all_rows"]["accuracy"], evaluated["test"]["accuracy"]);
}

#[test]
fn model_worse_than_the_majority_class_is_reported() {
    let directory = TestDirectory::new();
    let swapped = generate_flows(600..800).replace("Normal", "x").replace("Flood", "Normal").replace(",x", ",Flood");
    directory.write("swapped.csv", &swapped);
    let warning = predicates::str::contains("less accurate than predicting the majority class");
    directory.command("train flows.csv -o model --test swapped.csv").assert().success().stderr(warning);
    assert_eq!(directory.run_json("train flows.csv -o model")["test"]["worse_than_majority"], false);
}

/// Simulates `lab/network-1.pcap`, and trains `capture.model` on it.
fn train_on_capture() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run("simulate -o lab --devices 3 --hours 0.3 --attacks port-scan,guessing");
    directory.run("train lab -o capture.model --set learner.rounds=10");
    directory
}

#[test]
fn exports_of_flows_train_a_model_for_detect() {
    let directory = train_on_capture();
    for (file, options) in [("flows.csv", "csv"), ("flows.parquet", "parquet")] {
        let export = directory.command(&format!("flows lab/network-1.pcap --format {options}")).unwrap().stdout;
        std::fs::write(directory.0.path().join(file), export).unwrap();
        let result = directory.run_json(&format!("train {file} --labels lab/network-1.labels.csv -o model"));
        assert!(result["split"].as_str().unwrap().starts_with("by time"), "{file}: {}", result["split"]);
        assert!(directory.run("detect lab/network-1.pcap --model model").contains("scan"), "{file}");
    }
}

#[test]
fn export_with_a_named_label_column_is_traffic() {
    let directory = train_on_capture();
    let export = directory.run("flows lab/network-1.pcap --format csv");
    let get_label = |line: &str| {
        if line.starts_with("ts,") {
            "verdict"
        } else if line.contains(",S0,") {
            "scan"
        } else {
            "ok"
        }
    };
    directory
        .write("labelled.csv", &export.lines().map(|line| format!("{line},{}\n", get_label(line))).collect::<String>());
    let result = directory.run_json("train labelled.csv --label verdict --benign ok -o model");
    assert!(result["split"].as_str().unwrap().starts_with("by time") && result["data_set"].is_null(), "{result}");
    assert!(directory.run_json("evaluate model labelled.csv")["test"]["accuracy"].as_f64() > Some(0.95));
    directory.run("detect lab/network-1.pcap --model model");
    directory.assert_fails("train labelled.csv --label missing -o model", "`missing`");
}

#[test]
fn predictions_join_to_flows_by_uid() {
    let directory = train_on_capture();
    let parse_records = |arguments: &str| -> Vec<HashMap<String, String>> {
        let text = directory.run(arguments);
        let mut lines = text.lines().map(|line| line.split(',').map(String::from));
        let header = lines.next().unwrap();
        lines.map(|cells| header.clone().zip(cells).collect()).collect()
    };
    let flows = parse_records("flows lab/network-1.pcap --format csv");
    let flows: HashMap<_, _> = flows.iter().map(|flow| (&flow["uid"], flow)).collect();
    let predictions = parse_records("predict capture.model lab/network-1.pcap");
    let scored_uids: HashSet<_> = predictions.iter().map(|row| &row["uid"]).collect();
    assert!(scored_uids.len() * 100 > flows.len() * 99, "{} of {}", scored_uids.len(), flows.len());
    for row in &predictions {
        assert!(["id.orig_h", "id.resp_h"].iter().all(|&host| row[host] == flows[&row["uid"]][host]), "{row:?}");
    }

    let features = directory.run("flows lab/network-1.pcap --features --format csv");
    directory.write("features.csv", &features);
    let get_key = |row: &HashMap<String, String>| (row["uid"].clone(), row["stage"].clone());
    let expected: HashMap<_, _> = predictions.iter().map(|row| (get_key(row), &row["prediction"])).collect();
    let exported = parse_records("flows lab/network-1.pcap --features --format csv");
    let actual = parse_records("predict capture.model features.csv");
    assert!(actual.iter().map(|row| &row["prediction"]).eq(exported.iter().map(|row| expected[&get_key(row)])));
}

#[test]
fn constant_columns_are_plotted_without_nan() {
    let directory = TestDirectory::new();
    let rows: String =
        (0..200).map(|row| format!("0,0,{row},{}\n", if row < 120 { "benign" } else { "dos" })).collect();
    directory.write("rows.csv", &format!("a,b,size,label\n{rows}"));
    for arguments in ["train rows.csv -o model", "explain model rows.csv", "compare rows.csv --recipes tree,knn"] {
        directory.run(&format!("{arguments} --report page.html"));
        assert!(!directory.read("page.html").contains("NaN"), "{arguments}");
    }
}
