//! Baseline files. One that loads continues learning, or checks flows, on the first flows of the network that the seeds are from.
#![no_main]

use std::sync::LazyLock;

use flowwarden_common::time::DAY;
use flowwarden_detect::{Baselines, LearningMode};
use flowwarden_flows::Observation;

static TRAFFIC: LazyLock<Vec<Observation>> = LazyLock::new(|| {
    let log = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/baselines.log"));
    flowwarden_fuzz::parse_observations(&log.expect("seed.py writes it"))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let learning = [LearningMode::Never, LearningMode::For(DAY)][bytes.len() % 2];
    if let Ok(baselines) = Baselines::from_bytes(bytes, learning) {
        baselines.devices().iter().for_each(|device| _ = baselines.get_progress(device));
        flowwarden_fuzz::run_detection(TRAFFIC.clone(), baselines);
    }
});
