//! The last stage of detection: findings, incidents, and what a store records. It must see the observations in order.

use std::time::{Duration, Instant};

use flowwarden_common::prefetch::prefetch;
use flowwarden_common::time::{Micros, is_due};
use flowwarden_flows::{Observation, ObservationBatch};

use crate::allow::AllowList;
use crate::context_stage::BatchFeatures;
use crate::detectors::{Detectors, ScoredRecord, reflection};
use crate::finding::Finding;
use crate::incidents::{EventSink, IncidentTracker};
use crate::sampler::FlowSampler;
use crate::scoring_stage::BatchScores;
use crate::{DetectionBatch, DetectorCounts, HistoryRow, Rule, TrafficBucket};

/// The facts of an observation are prefetched this many observations ahead.
const PREFETCH_DISTANCE: usize = 4;

pub struct FindingStage {
    pub detectors: Detectors,
    pub is_model_only: bool,
    pub allow_list: AllowList,
    pub incidents: IncidentTracker,
    pub recording: Option<Recording>,
    /// Only the flows, the bytes and the flagged observations.
    pub counts: DetectorCounts,
}

/// The state for the results that only a store needs.
pub struct Recording {
    pub sampler: FlowSampler,
    pub device_interval: Duration,
    pub devices_listed_at: Option<Instant>,
    pub keeps_history: bool,
}

impl FindingStage {
    pub fn inspect(
        &mut self,
        observations: &[Observation],
        features: &BatchFeatures,
        scores: &BatchScores,
        results: &mut DetectionBatch,
    ) {
        let scores_standard_rows = self.detectors.model.bound.feature_set.to_standard().is_some();
        let mut verdicts = scores.iter_verdicts();
        let finds_reflections = self.detectors.rules.contains(Rule::Reflection);
        let is_reflected =
            |observation: &Observation| finds_reflections && reflection::is_unsolicited(&observation.flow);
        let reflected = observations.iter().filter(|observation| is_reflected(observation));
        let reversed: Vec<_> = reflected.map(reflection::reverse_observation).collect();
        let (mut reversed, mut findings) = (reversed.iter(), Vec::new());
        for (index, observation) in observations.iter().enumerate() {
            if let Some(facts) = observations.get(index + PREFETCH_DISTANCE).and_then(|next| next.flow.facts.as_deref())
            {
                prefetch(facts);
            }
            let time = features.times[index];
            let scored = features.records[index].as_ref().map(|record| {
                let is_scored = observation.standard.is_some() == scores_standard_rows;
                ScoredRecord { record, verdict: is_scored.then(|| verdicts.next()).flatten().unwrap_or_default() }
            });
            let reversed = is_reflected(observation).then(|| reversed.next()).flatten();
            self.detectors.inspect(observation, time, scored, &|addr| self.incidents.is_suspect(addr), &mut findings);
            if let Some((reversed, scored)) = reversed.zip(scored) {
                // The model's verdict would accuse the receiver of these replies.
                findings.retain(|finding| !finding.is_from_model());
                findings.extend(reflection::inspect(reversed, time, scored));
            }
            if self.is_model_only {
                findings.retain(Finding::is_from_model);
            }
            self.counts.flagged += u64::from(scored.is_some_and(|scored| scored.verdict.is_flagged()));
            // The packets of a standard set's row are recorded with their connection.
            if observation.standard.is_none() {
                self.record_observation(observation, scored, results);
                if scored.is_none() && findings.is_empty() {
                    continue;
                }
            }
            let sink = &mut EventSink { model: &mut self.detectors.model, events: &mut results.events };
            self.incidents.advance(time.now, sink);
            while let Some(finding) = findings.pop() {
                if !self.allow_list.suppress(&finding.observation.flow, &finding.kind) {
                    self.incidents.add(&finding, sink);
                }
            }
        }
    }

    #[inline]
    fn record_observation(
        &mut self,
        observation: &Observation,
        scored: Option<ScoredRecord>,
        results: &mut DetectionBatch,
    ) {
        let traffic = TrafficBucket::from_observation(observation);
        self.counts.flows += traffic.flows;
        self.counts.bytes = self.counts.bytes.saturating_add(traffic.bytes);
        if let Some(scored) = scored {
            self.incidents.senders.learn(&observation.flow, scored.record);
        }
        let Some(recording) = &mut self.recording else { return };
        if (traffic.flows, traffic.bytes) != (0, 0) {
            traffic.append_to(&mut results.traffic);
        }
        let is_answered = observation.flow.resp.bytes > Some(0);
        // A final observation without new packets has no features, but completes its flow's row.
        let is_kept = scored.map_or(is_answered, |ScoredRecord { record, verdict }| {
            let is_sampled = recording.sampler.add(observation, &record.features, verdict.is_flagged(), results);
            // The probes of one scan or flood must not displace the history of everything else.
            is_sampled || is_answered || !verdict.is_flagged()
        });
        if recording.keeps_history && is_kept {
            results.history.extend(HistoryRow::from_observation(observation));
        }
    }

    /// Applies what follows the observations of `batch`. `now` is the time to which the batch has advanced the timeline.
    pub fn end_batch(&mut self, batch: &ObservationBatch, now: Option<Micros>, results: &mut DetectionBatch) {
        let sink = &mut EventSink { model: &mut self.detectors.model, events: &mut results.events };
        if let Some(now) = now {
            self.incidents.advance(now, sink);
        }
        if batch.ends_timeline {
            self.incidents.close_all(sink);
            self.detectors.protocols.clear();
            self.detectors.channels.tracker = Default::default();
            self.incidents.senders = Default::default();
        }
        if let Some(baselines) = &mut self.detectors.baselines {
            results.drifts = baselines.take_drifts();
            if let Some(recording) = &mut self.recording
                && (batch.ends_timeline || is_due(recording.devices_listed_at, recording.device_interval))
            {
                recording.devices_listed_at = (!baselines.devices().is_empty()).then(Instant::now);
                results.devices = Some(baselines.list_device_records());
            }
        }
    }
}
