//! What the fuzz targets share. Whatever a parser accepts is also consumed, because an invalid value that it let through
//! causes its failure downstream.

use std::io::Cursor;
use std::sync::{Arc, LazyLock};

use flowwarden_detect::{Baselines, Detector, LearningMode, load_built_in_model};
use flowwarden_flows::{FlowWriter, Inputs, Observation, ObservationBatch, ReadSettings, TextFormat};
use flowwarden_models::Model;

static BUILT_IN: LazyLock<Arc<Model>> = LazyLock::new(|| Arc::new(load_built_in_model().unwrap()));

/// Keeps all work on the fuzzer's own thread, so that an input always takes the same path.
pub fn use_one_thread() {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
}

/// The parts of `bytes` between the separators `NEXT`.
pub fn split_at_separators(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = bytes.windows(4).position(|window| window == b"NEXT").unwrap_or(bytes.len());
        let part = (!bytes.is_empty()).then(|| &bytes[..end]);
        bytes = bytes.get(end + 4..).unwrap_or_default();
        part
    })
}

/// The observations of a capture or log, up to its first error.
pub fn parse_observations(bytes: &[u8]) -> Vec<Observation> {
    let mut observations = Vec::new();
    let sink = &mut |observation| observations.push(observation);
    match Inputs::read_from("input", Cursor::new(bytes.to_vec()), &ReadSettings::default(), sink) {
        Ok(summary) => {
            let messages = [summary.warnings, summary.failures, summary.skipped.describe()].concat();
            messages.iter().flat_map(|message| message.lines()).for_each(assert_printable);
        }
        Err(error) => error.to_string().lines().for_each(assert_printable),
    }
    observations
}

/// Writes an input's observations in every text format. Detection is slow, and runs for one input in sixteen.
pub fn consume_observations(input: &[u8], observations: Vec<Observation>) {
    for (format, header_lines) in [(TextFormat::Zeek, 7), (TextFormat::Json, 0), (TextFormat::Csv, 1)] {
        let mut out = Vec::new();
        let mut writer = FlowWriter::new(format, &mut out);
        observations.iter().for_each(|observation| writer.write_flow(&observation.flow));
        writer.finish().unwrap();
        let text = String::from_utf8(out).unwrap();
        text.split(['\n', '\t']).for_each(assert_printable);
        assert_eq!(text.lines().count(), header_lines + observations.len());
    }
    if crc32fast::hash(input).is_multiple_of(16) {
        run_detection(observations, Baselines::new(LearningMode::For(1_000_000)));
    }
}

/// Runs the built-in model and `baselines` on `observations`.
pub fn run_detection(observations: Vec<Observation>, baselines: Baselines) {
    if observations.is_empty() {
        return;
    }
    let mut detector = Detector::new(BUILT_IN.clone()).unwrap();
    detector.set_baselines(baselines);
    let results = detector.process(&ObservationBatch::from_recording(observations));
    for event in &results.events {
        assert_printable(&event.incident.summary);
        event.incident.reasons.iter().for_each(|reason| assert_printable(&reason.text));
    }
    results.drifts.iter().for_each(|drift| assert_printable(&drift.text));
}

/// Displayed text must contain no terminal escape and no line break.
pub fn assert_printable(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}
