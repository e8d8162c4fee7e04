//! A network's benign traffic in memory, as the observations that one model scores.

use std::ops::Range;
use std::sync::Arc;

use flowwarden_common::time::HOUR;
use flowwarden_detect::{BoundModel, Detector};
use flowwarden_flows::features::FeatureExtractor;
use flowwarden_flows::{Inputs, LocalNetworks, Observation, ObservationBatch, ReadSettings};
use flowwarden_models::Model;
use rayon::prelude::*;

use crate::Result;
use crate::scenario::{GroundTruth, IncidentScore};

pub struct BenignTraffic {
    /// None is empty.
    recordings: Vec<ObservationBatch>,
}

impl BenignTraffic {
    /// Also returns the warnings of reading.
    pub fn read(inputs: &Inputs, model: &BoundModel, local: &LocalNetworks) -> Result<(Self, Vec<String>)> {
        let standard_set = model.feature_set.to_standard();
        let settings = ReadSettings { local: local.clone(), standard_set, ..ReadSettings::default() };
        let (mut recordings, mut observations) = (Vec::new(), Vec::new());
        let summary = inputs.read_batches(&settings, &mut |batch, _| {
            observations.extend(batch.observations.drain(..).filter(|observation| model.is_input(observation)));
            if batch.ends_timeline && !observations.is_empty() {
                recordings.push(ObservationBatch::from_recording(std::mem::take(&mut observations)));
            }
            Ok(())
        })?;
        summary.ensure_complete()?;
        Ok((Self { recordings }, summary.warnings))
    }

    pub fn is_empty(&self) -> bool {
        self.recordings.is_empty()
    }

    /// The part of each recording that lies between these fractions of its duration.
    pub fn select_span(&self, fractions: Range<f64>) -> Self {
        let select = |ObservationBatch { observations, .. }: &ObservationBatch| {
            let (first, last) = (observations.first()?.time, observations.last()?.time);
            let find_index = |fraction: f64| {
                let is_later =
                    |observation: &Observation| (observation.time - first) as f64 >= fraction * (last - first) as f64;
                observations.iter().position(is_later).filter(|_| fraction < 1.0).unwrap_or(observations.len())
            };
            let part = observations.get(find_index(fractions.start)..find_index(fractions.end))?;
            (!part.is_empty()).then(|| ObservationBatch::from_recording(part.into()))
        };
        Self { recordings: self.recordings.iter().filter_map(select).collect() }
    }

    /// The input rows of `model`, row-major.
    pub fn encode_rows(&self, model: &mut BoundModel) -> Vec<f32> {
        let mut rows = Vec::new();
        for recording in &self.recordings {
            let mut extractor = FeatureExtractor::default();
            for observation in &recording.observations {
                if let Some(record) = extractor.extract(observation) {
                    model.encode_rows([(observation, &record.features)].into_iter(), &mut rows);
                }
            }
        }
        rows
    }

    /// The attack probability of each row.
    pub fn compute_scores(&self, model: &Arc<Model>) -> Result<Vec<f32>> {
        let (mut bound, mut scores) = (BoundModel::new(model.clone())?, Vec::new());
        let rows = self.encode_rows(&mut bound);
        bound.scorer.predict_attack_probabilities(&rows, &mut scores);
        Ok(scores)
    }

    pub fn count_false_alerts(&self, model: &Arc<Model>) -> Result<IncidentScore> {
        let score_recording = |recording| {
            let mut detector = Detector::for_scoring(model.clone(), false)?;
            let events = detector.process(recording).events;
            let hours = detector.counts().duration as f64 / HOUR as f64;
            Ok(IncidentScore::from_events("held out", &events, &GroundTruth::new([]), hours))
        };
        Ok(self.recordings.par_iter().map(score_recording).collect::<Result<Vec<_>>>()?.into_iter().sum())
    }
}
