//! Files that earlier releases wrote, which must always open. `tests/fixtures/make` wrote them.

use std::path::Path;

use flowwarden_store::{IncidentFilter, Store};

use crate::support::*;

/// A copy of each version's directory, since opening a store may change it.
fn copy_fixture_versions() -> Vec<TestDirectory> {
    fn copy_directory(from: &Path, to: &Path) {
        std::fs::create_dir_all(to).unwrap();
        for entry in from.read_dir().unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_dir() { copy_directory(&from, &to) } else { _ = std::fs::copy(from, to).unwrap() }
        }
    }
    let entries = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).read_dir().unwrap();
    let sources = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let copies: Vec<_> = sources.map(|source| (source, TestDirectory::new())).collect();
    assert!(!copies.is_empty());
    copies
        .into_iter()
        .inspect(|(source, directory)| copy_directory(source, directory.0.path()))
        .map(|(_, directory)| directory)
        .collect()
}

#[test]
fn models_predict_what_they_did() {
    for directory in copy_fixture_versions() {
        // 8-bit quantization may round differently on another processor.
        for (name, tolerance) in [("trees", 1e-5), ("network", 1e-4), ("int8", 0.02)] {
            let actual = directory.run(&format!("predict {name}.model rows.log --probabilities")).0;
            let expected = directory.read(&format!("{name}.csv"));
            assert_eq!(actual.lines().count(), expected.lines().count(), "{name}");
            for (actual, expected) in actual.split([',', '\n']).zip(expected.split([',', '\n'])) {
                let is_close = |(actual, expected): (f64, f64)| (actual - expected).abs() <= tolerance;
                assert!(
                    actual == expected || actual.parse().ok().zip(expected.parse().ok()).is_some_and(is_close),
                    "{name}: {actual}, not {expected}"
                );
            }
            assert!(!directory.detect_alerts(&format!("conn.log.gz --model {name}.model")).is_empty(), "{name}");
        }
    }
}

#[test]
fn a_baseline_still_knows_its_devices() {
    for directory in copy_fixture_versions() {
        let anomalies = |log: &str| {
            let found = summarize_incidents(&directory.detect_alerts(&format!("{log} --baseline home.baseline")));
            found.into_iter().filter(|incident| incident.starts_with("anomaly")).collect::<Vec<_>>()
        };
        let rows = (0..20)
            .map(|n| build_exchange_row(1_809_960_000.0 + 70.0 * f64::from(n), "10.197.208.68", "45.9.1.1", 8081, 900));
        directory.write("new.log", HEADER.to_owned() + &rows.collect::<String>());
        assert_eq!(anomalies("new.log"), ["anomaly 10.197.208.68"]);
        assert_eq!(anomalies("conn.log.gz"), ["anomaly 10.197.208.20"]);
    }
}

#[test]
fn a_store_shows_its_incidents_and_takes_more() {
    for directory in copy_fixture_versions() {
        let open = || Store::open(&directory.path("store")).unwrap();
        let kinds = || -> Vec<_> {
            open()
                .list_incidents(&IncidentFilter::default())
                .unwrap()
                .iter()
                .map(|it| it.report.kind.to_string())
                .collect()
        };
        assert_eq!(kinds(), ["scan", "password-guessing"]);
        assert_eq!(open().get_incident(1).unwrap().report.evidence.len(), 16);
        directory.write("later.log", format!("{HEADER}{}", build_port_scan_rows(2e9, "10.0.0.1", "10.0.0.2")));
        directory.run("detect later.log --store store");
        assert_eq!(kinds().len(), 3);
    }
}

#[test]
fn a_gate_without_a_benign_class_and_an_attack_is_refused() {
    let directory = copy_fixture_versions().remove(0);
    for class in 0..2 {
        let mut model = flowwarden_models::Model::load(&directory.path("network.model")).unwrap();
        model.classes[class].benign ^= true;
        directory.write("changed.model", model.to_bytes());
        assert!(directory.run_expecting_failure("explain changed.model rows.log").contains("classes"));
    }
}
