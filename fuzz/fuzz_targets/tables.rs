//! CSV, ARFF and Parquet tables, and files of label rules.
#![no_main]

use std::sync::LazyLock;

use flowwarden_tables::{LabelMode, ReadOptions};
use flowwarden_training::traffic;
use tempfile::NamedTempFile;

static INPUT_FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(init: flowwarden_fuzz::use_one_thread(), |bytes: &[u8]| {
    std::fs::write(INPUT_FILE.path(), bytes).unwrap();
    let is_set = |bit: usize| bytes.len() >> bit & 1 == 1;
    if bytes.starts_with(b"start") {
        _ = traffic::LabelRules::default().read_file(INPUT_FILE.path());
    }
    let options = ReadOptions {
        labels: LabelMode::Optional,
        skip_bad_rows: true,
        logs_as_tables: is_set(0),
        identifiers: is_set(1),
        portable: is_set(2) && is_set(3),
        times: is_set(2) && is_set(4),
        ..ReadOptions::default()
    };
    if let Ok((table, _)) = traffic::read(&[INPUT_FILE.path().into()], &options) {
        table.validate().unwrap();
        table.distinct_rows();
    }
});
