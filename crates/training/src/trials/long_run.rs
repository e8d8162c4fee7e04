//! False alerts on a large healthy network over many days.

use std::path::PathBuf;
use std::sync::Arc;

use flowwarden_common::time::{DAY, Micros, SECOND};
use flowwarden_detect::{Detector, Incident};
use flowwarden_flows::{Inputs, ObservationBatch, ReadSettings};
use flowwarden_models::Model;
use flowwarden_simulate::ScenarioConfig;

use crate::Result;
use crate::scenario::SensorView;

const START: Micros = 1_800_000_000 * SECOND;
/// Disjoint from the seeds of training.
const FIRST_SEED: u64 = 9 << 48;
/// Real captures start at least this many days before the end, so that one of a week fits.
const MAX_CAPTURE_DAYS: i64 = 8;

/// The result of [`run_long_trial`].
#[derive(Clone, Debug)]
pub struct LongRunResult {
    /// Every alert; all are false.
    pub false_alerts: Vec<Incident>,
    /// The number of flows.
    pub flow_count: u64,
}

/// Runs one detector for `day_count` days on simulated devices, overlaid with the healthy `captures`. Each day has
/// `device_count` newly drawn devices, which gives far more variety than one network would.
pub fn run_long_trial(
    model: &Arc<Model>,
    captures: &[PathBuf],
    day_count: i64,
    device_count: u32,
) -> Result<LongRunResult> {
    let mut real = Vec::new();
    for (index, path) in (0..).zip(captures) {
        let mut observations =
            Inputs::find(std::slice::from_ref(path))?.collect_observations(&ReadSettings::default())?;
        let start = START + index % (day_count - MAX_CAPTURE_DAYS).max(1) * DAY;
        let offset = start - observations.first().map_or(0, |first| first.time);
        for observation in &mut observations {
            observation.time += offset;
            observation.flow.start += offset;
        }
        real.extend(observations);
    }
    let (mut detector, mut false_alerts) = (Detector::new(model.clone())?, Vec::new());
    for day in 0..day_count {
        let start = START + day * DAY;
        let config = ScenarioConfig {
            seed: FIRST_SEED + day as u64,
            devices: Some(device_count),
            hours: Some(24.0),
            attacks: Some(Vec::new()),
            look_alikes: false,
            outage: Some(day % 10 == 4),
            faulty_sensor: false,
            start: Some((start / SECOND) as f64),
        };
        let mut observations = SensorView::Capture.read_observations(&config.record())?;
        observations.extend(real.extract_if(.., |observation| observation.time < start + DAY));
        observations.sort_by_key(|observation| observation.time);
        let ends_timeline = day == day_count - 1;
        let results =
            detector.process(&ObservationBatch { observations, ends_timeline, ..ObservationBatch::default() });
        false_alerts
            .extend(results.events.into_iter().filter(|event| event.change.is_alert()).map(|event| event.incident));
    }
    Ok(LongRunResult { false_alerts, flow_count: detector.counts().flows })
}
