//! The detection loop, which files, live inputs and cluster workers all run.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use flowwarden_common::parallel::map_in_order;
use flowwarden_common::time::Micros;
use flowwarden_flows::standard::StandardSet;
use flowwarden_flows::{
    CappedTable, EvictionCounts, InputBatch, Inputs, Observation, ObservationBatch, ReadSettings, ReadSummary,
};
use flowwarden_models::Model;

use crate::allow::AllowList;
use crate::context_stage::{BatchFeatures, ContextStage};
use crate::detectors::Detectors;
use crate::detectors::model::ModelDetector;
use crate::finding_stage::{FindingStage, Recording};
use crate::incidents::{EventSink, IncidentTracker};
use crate::sampler::FlowSampler;
use crate::scoring_stage::{BatchScores, ScoringStage};
use crate::{
    AllowRule, Baselines, BoundModel, DetectionBatch, Error, Event, Incident, IndicatorSet, Result, Rule, RuleSet,
};

/// In a flood, scoring is most of the work while the reader waits, so even two cores need two threads for it.
const MIN_SCORING_THREADS: usize = 2;
/// The scored batches that may wait for the last stage, beside one for each scoring thread.
const MAX_WAITING_BATCHES: usize = 4;

/// A detector's counters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DetectorCounts {
    /// Flows seen.
    pub flows: u64,
    /// Their IP bytes.
    pub bytes: u64,
    /// Observations that the gate flagged.
    pub flagged: u64,
    /// Each allow rule, and the number of findings that it suppressed.
    pub suppressed: Vec<(AllowRule, u64)>,
    /// Context entries, incidents and devices evicted at capacity.
    pub evictions: EvictionCounts,
    /// The steps of the sources' clocks, and the differences between them, that were bridged.
    pub clock_steps: u64,
    /// The incidents that are open now.
    pub open_incidents: usize,
    /// The time that the traffic spans, without clock steps and the gaps between unrelated recordings.
    pub duration: Micros,
}

/// A batch of the input of [`Detector::process_inputs`], with its results.
pub struct ProcessedBatch<'a> {
    /// The observations.
    pub batch: &'a ObservationBatch,
    /// What was found in them.
    pub results: DetectionBatch,
    /// The input bytes read so far.
    pub bytes_read: u64,
    /// The flows seen so far.
    pub flow_count: u64,
}

/// Finds incidents in observations.
pub struct Detector {
    pub(crate) context: ContextStage,
    scoring: ScoringStage,
    pub(crate) findings: FindingStage,
    /// Buffers that every batch reuses.
    buffers: (BatchFeatures, BatchScores),
}

impl Detector {
    /// Creates a detector with no context. Fails if `model` needs columns that cannot be computed from traffic.
    pub fn new(model: impl Into<Arc<Model>>) -> Result<Self> {
        let bound = BoundModel::new(model.into())?;
        let detectors = Detectors {
            model: ModelDetector::new(bound.clone()),
            rules: Rule::ALL.iter().copied().collect(),
            baselines: None,
            indicators: None,
            protocols: Default::default(),
            channels: Default::default(),
        };
        let findings = FindingStage {
            detectors,
            is_model_only: false,
            allow_list: AllowList::default(),
            incidents: IncidentTracker::new(),
            recording: None,
            counts: DetectorCounts::default(),
        };
        Ok(Self {
            context: ContextStage::default(),
            scoring: ScoringStage::new(bound),
            findings,
            buffers: Default::default(),
        })
    }

    /// Creates a detector whose alerts are only counted, and so have no reasons. Without `all_detectors`, only the
    /// model has findings.
    pub fn for_scoring(model: Arc<Model>, all_detectors: bool) -> Result<Self> {
        let mut detector = Self::new(model)?;
        detector.findings.is_model_only = !all_detectors;
        detector.findings.detectors.model.explainer = None;
        detector.skip_count_updates();
        Ok(detector)
    }

    /// The set that the input must be read with, as [`flowwarden_flows::ReadSettings::standard_set`].
    pub fn standard_set(&self) -> Option<StandardSet> {
        self.findings.detectors.model.bound.feature_set.to_standard()
    }

    /// Fails unless `model` can replace the model in use, on the same input.
    pub fn check_model(&self, model: &Arc<Model>) -> Result<()> {
        let feature_set = BoundModel::new(model.clone())?.feature_set;
        if feature_set.to_standard() == self.standard_set() {
            Ok(())
        } else {
            Err(Error::FeatureSetChanged(feature_set))
        }
    }

    /// The model in use.
    pub fn model(&self) -> &Model {
        self.findings.detectors.model.model()
    }

    /// Replaces the model. Context and open incidents are kept.
    pub fn set_model(&mut self, model: impl Into<Arc<Model>>) -> Result<()> {
        let model = model.into();
        self.check_model(&model)?;
        let bound = BoundModel::new(model)?;
        (self.findings.detectors.model, self.scoring) = (ModelDetector::new(bound.clone()), ScoringStage::new(bound));
        Ok(())
    }

    /// Applies only `rules`, in place of all of them.
    pub fn set_rules(&mut self, rules: RuleSet) {
        self.findings.detectors.rules = rules;
    }

    /// Replaces the allow rules.
    pub fn set_allow_rules(&mut self, rules: Vec<AllowRule>) {
        self.findings.allow_list.replace_rules(rules);
    }

    /// Replaces the indicators of compromise.
    pub fn set_indicators(&mut self, indicators: Arc<IndicatorSet>) {
        self.findings.detectors.indicators = (indicators.entry_count() > 0).then_some(indicators);
    }

    /// The baselines, with all that they have learned.
    pub fn baselines(&mut self) -> Option<&mut Baselines> {
        self.findings.detectors.baselines.as_mut()
    }

    /// Sets the baselines that learn from, or check, the flows that the gate does not flag.
    pub fn set_baselines(&mut self, baselines: Baselines) {
        self.findings.detectors.baselines = Some(baselines);
    }

    /// Omits the updates that have only new counts. Nothing reads them during a file, and they are most of the work.
    pub fn skip_count_updates(&mut self) {
        self.findings.incidents.emits_count_updates = false;
    }

    /// Adds traffic counts and samples to every batch of results, and the devices once in each `device_interval`.
    pub fn enable_recording(&mut self, device_interval: Duration) {
        self.findings.recording = Some(Recording {
            sampler: FlowSampler::new(),
            device_interval,
            devices_listed_at: None,
            keeps_history: false,
        });
    }

    /// Adds the history of flows to what [`Self::enable_recording`] records.
    pub fn enable_history(&mut self) {
        if let Some(recording) = &mut self.findings.recording {
            recording.keeps_history = true;
        }
    }

    /// The counters.
    pub fn counts(&self) -> DetectorCounts {
        let mut evictions = self.findings.incidents.evictions;
        evictions[CappedTable::Context] = self.context.eviction_count();
        evictions[CappedTable::ProtocolEvidence] = self.findings.detectors.protocols.eviction_count()
            + self.findings.detectors.channels.tracker.eviction_count();
        evictions[CappedTable::Devices] =
            self.findings.detectors.baselines.as_ref().map_or(0, Baselines::eviction_count);
        DetectorCounts {
            suppressed: self.findings.allow_list.list_counts(),
            evictions,
            duration: self.context.duration,
            clock_steps: self.context.extractor.timeline.step_count(),
            open_incidents: self.findings.incidents.open_count(),
            ..self.findings.counts
        }
    }

    /// The time of the latest observation or batch, by the clock of its source; 0 at the start of a timeline.
    pub fn now(&self) -> Micros {
        self.context.extractor.timeline.now().map_or(0, |time| time.now - time.offset)
    }

    /// The open incidents.
    pub fn list_open_incidents(&self) -> Vec<Incident> {
        let open = self.findings.incidents.list_states().into_iter().filter(|incident| incident.is_open());
        open.map(|incident| incident.to_snapshot()).collect()
    }

    /// Runs detection on `batch`. If it ends the timeline, every incident closes and all context is discarded.
    pub fn process(&mut self, batch: &ObservationBatch) -> DetectionBatch {
        let ((features, scores), mut results) = (&mut self.buffers, DetectionBatch::default());
        for observations in batch.observations.chunks(ObservationBatch::CAPACITY) {
            self.context.extract(observations, features);
            self.scoring.score(observations, features, scores);
            self.findings.inspect(observations, features, scores, &mut results);
        }
        self.findings.end_batch(batch, self.context.end_batch(batch), &mut results);
        results
    }

    /// Reads `inputs` to their end, and calls `on_batch` on this thread with the results of [`Self::process`] for each
    /// batch. An error from `on_batch` stops the reading. The caller must report the [`ReadSummary::failures`].
    ///
    /// With several threads, some read and meter, one has the findings, and at least two score. Those take turns with the
    /// context.
    pub fn process_inputs(
        &mut self,
        inputs: &Inputs,
        settings: &ReadSettings,
        on_batch: &mut dyn FnMut(ProcessedBatch) -> io::Result<()>,
    ) -> flowwarden_flows::Result<ReadSummary> {
        if !inputs.is_worth_threads(settings) {
            return inputs.read_batches(settings, &mut |batch, bytes_read| {
                let results = self.process(batch);
                on_batch(ProcessedBatch { batch, results, bytes_read, flow_count: self.findings.counts.flows })
            });
        }
        let (Self { context, scoring, findings, .. }, (recycler, recycled)) = (self, channel());
        let scoring_count = (settings.thread_count / 2).max(MIN_SCORING_THREADS);
        let workers = (0..scoring_count).map(|_| {
            let mut scoring = ScoringStage::new(scoring.bound.clone());
            move |(input, now, (features, mut scores)): (InputBatch, _, (BatchFeatures, BatchScores))| {
                scoring.score(&input.batch.observations, &features, &mut scores);
                (input, now, (features, scores))
            }
        });
        inputs.stream_batches(settings, |batches| {
            let extracted = batches.map(move |input| {
                let mut buffers: (BatchFeatures, BatchScores) = recycled.try_recv().unwrap_or_default();
                context.extract(&input.batch.observations, &mut buffers.0);
                let now = context.end_batch(&input.batch);
                (input, now, buffers)
            });
            std::thread::scope(|scope| {
                for (input, now, buffers) in
                    map_in_order(scope, extracted, workers, MAX_WAITING_BATCHES + scoring_count)
                {
                    let (InputBatch { batch, bytes_read, .. }, mut results) = (&input, DetectionBatch::default());
                    findings.inspect(&batch.observations, &buffers.0, &buffers.1, &mut results);
                    findings.end_batch(batch, now, &mut results);
                    _ = recycler.send(buffers);
                    on_batch(ProcessedBatch {
                        batch,
                        results,
                        bytes_read: *bytes_read,
                        flow_count: findings.counts.flows,
                    })?;
                }
                Ok(())
            })
        })
    }

    /// Returns the alerts that are still delayed and the devices, before a stop that leaves the incidents open.
    pub fn flush(&mut self) -> DetectionBatch {
        if let Some(recording) = &mut self.findings.recording {
            recording.devices_listed_at = None;
        }
        let mut results = self.process(&ObservationBatch::default());
        let sink = &mut EventSink { model: &mut self.findings.detectors.model, events: &mut results.events };
        self.findings.incidents.emit_delayed_alerts(sink);
        results
    }

    /// Runs detection on a whole recording, and returns the events that raise an alert.
    pub fn find_alerts(&mut self, observations: Vec<Observation>) -> Vec<Event> {
        self.skip_count_updates();
        let mut events = self.process(&ObservationBatch::from_recording(observations)).events;
        events.retain(|event| event.change.is_alert());
        events
    }
}
