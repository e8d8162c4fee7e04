//! The public data sets.

use serde_json::json;

use crate::TestDirectory;

fn directory_with_tables() -> TestDirectory {
    let (directory, data) =
        (TestDirectory::new(), std::env::var("FLOWWARDEN_DATA").expect("FLOWWARDEN_DATA names the data directory"));
    std::os::unix::fs::symlink(std::path::Path::new(&data).join("tables"), directory.0.path().join("t")).unwrap();
    directory
}

/// The distinct row counts, where given, were computed independently.
#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn every_table_is_recognized_and_learned() {
    let directory = directory_with_tables();
    for (file, data_set, distinct, accuracy) in [
        ("rt-iot2022/RT_IOT2022.csv.gz", "RT-IoT2022", Some(23_834), 0.99),
        ("nf-bot-iot-v2/botiot_reduced.csv.gz", "NF-v2", Some(30_330), 0.99),
        ("edge-iiotset/edge_iiotset_1000.csv.gz", "Edge-IIoTset", None, 0.7),
        ("unsw-nb15/UNSW_NB15_testing-set.csv.gz", "UNSW-NB15", None, 0.95),
        ("cicids2017/cicids2017-combined.csv.gz", "CICIDS2017", Some(67_171), 0.99),
        ("kddcup99/kddcup.data_10_percent.gz", "KDD Cup 99", Some(145_553), 0.99),
        ("nsl-kdd/KDDTrain+.txt.gz", "NSL-KDD", Some(125_940), 0.99),
        ("nsl-kdd/KDDTest+.arff.gz", "NSL-KDD", None, 0.97),
        ("unsw-nb15/UNSW-NB15_1.head3000.csv.gz", "UNSW-NB15 (raw)", None, 0.98),
        ("ton-iot/train_test_network.csv.gz", "ToN-IoT", None, 0.98),
        ("iot23/raw-sample.csv.gz", "IoT-23", None, 0.98),
        ("iot23/iot23_combined.csv.gz", "IoT-23", None, 0.85),
    ] {
        let result = directory
            .run_json(&format!("train t/{file} -o model --task binary --min-class-rows 10 --set learner.rounds=40"));
        let rows = ["distinct_train", "distinct_test"].map(|part| result["rows"][part].as_u64().unwrap()).iter().sum();
        assert_eq!((&result["data_set"], distinct.unwrap_or(rows)), (&json!(data_set), rows));
        assert!(result["test"]["accuracy"].as_f64() > Some(accuracy), "{file}: {}", result["test"]["accuracy"]);
    }
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn the_known_leaks_are_found() {
    let directory = directory_with_tables();
    for (path, column) in
        [("nf-unsw-nb15-v2", "MIN_TTL"), ("ton-iot", "src_ip"), ("unsw-nb15/UNSW_NB15_testing-set.csv.gz", "id")]
    {
        assert!(
            directory.run_json(&format!("inspect t/{path}"))["leaks"].as_array().unwrap().contains(&json!(column)),
            "{column}"
        );
    }
    assert_eq!(directory.run_json("inspect t/nsl-kdd/KDDTrain+.txt.gz")["leaks"], json!([]));
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn a_model_reads_the_other_forms_of_its_data_set() {
    let directory = directory_with_tables();
    for (trained, other, rows) in [
        ("cicids2017/cicids2017-combined.csv.gz", "cicids2017/labelled-flows-xss.csv.gz", 652),
        ("edge-iiotset/edge_iiotset_1000.csv.gz", "edge-iiotset/MITM_attack.csv.gz", 1229),
        ("nsl-kdd/KDDTest+.txt.gz", "nsl-kdd/KDDTest+.arff.gz", 22_544),
        ("iot23/raw-sample.csv.gz", "iot23/34-1-all-tabs.conn.log.labeled.gz", 23_145),
        ("iot23/34-1-all-tabs.conn.log.labeled.gz", "iot23/34-1-all-tabs.conn.log.labeled.gz", 23_145),
        ("ton-iot --portable", "rt-iot2022", 123_117),
    ] {
        directory.run(&format!("train t/{trained} -o model --set learner.rounds=5"));
        assert_eq!(directory.run(&format!("predict model t/{other}")).lines().count(), rows + 1, "{other}");
        assert_eq!(directory.run_json(&format!("evaluate model t/{other}"))["test"]["rows"], rows);
    }
}
