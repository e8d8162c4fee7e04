//! The first stage of detection: the time and the features of each observation. It must see them in order.

use flowwarden_common::time::Micros;
use flowwarden_flows::features::{FeatureExtractor, FeatureRecord};
use flowwarden_flows::{AlignedTime, Observation, ObservationBatch};

/// The number of observations whose context entries are loaded into the processor's cache together.
const PREFETCHED_OBSERVATIONS: usize = 32;

#[derive(Default)]
pub struct ContextStage {
    pub extractor: FeatureExtractor,
    /// The context of a standard set's flows, by which the model's findings on them are reviewed and attributed.
    standard_extractor: Option<FeatureExtractor>,
    /// See [`crate::DetectorCounts::duration`].
    pub duration: Micros,
}

/// The result of [`ContextStage::extract`], with one item for each observation.
#[derive(Default)]
pub struct BatchFeatures {
    pub records: Vec<Option<FeatureRecord>>,
    pub times: Vec<AlignedTime>,
}

impl ContextStage {
    /// Adds `observations` to the context, and replaces the contents of `features`.
    pub fn extract(&mut self, observations: &[Observation], features: &mut BatchFeatures) {
        features.records.clear();
        features.times.clear();
        for observations in observations.chunks(PREFETCHED_OBSERVATIONS) {
            self.extractor.context.prefetch(observations);
            for observation in observations {
                let time = self.align_observation(observation);
                let extractor = match observation.standard {
                    Some(_) => self.standard_extractor.get_or_insert_default(),
                    None => &mut self.extractor,
                };
                features.times.push(time);
                features.records.push(extractor.extract_at(observation, time));
            }
        }
    }

    /// Applies what follows the observations of `batch`. Returns the time on the timeline, if the batch has advanced it.
    pub fn end_batch(&mut self, batch: &ObservationBatch) -> Option<Micros> {
        let previous = self.extractor.timeline.now();
        let now = batch.now.and_then(|now| self.extractor.timeline.tick(now)).map(|time| time.now);
        self.duration += now.zip(previous).map_or(0, |(now, previous)| now - previous.now);
        if batch.ends_timeline {
            self.extractor.reset();
            self.standard_extractor.iter_mut().for_each(FeatureExtractor::reset);
        }
        now
    }

    pub fn eviction_count(&self) -> u64 {
        self.extractor.eviction_count() + self.standard_extractor.as_ref().map_or(0, FeatureExtractor::eviction_count)
    }

    #[inline]
    fn align_observation(&mut self, observation: &Observation) -> AlignedTime {
        let timeline = &mut self.extractor.timeline;
        let (previous, step_count) = (timeline.now(), timeline.step_count());
        let time = timeline.align(observation);
        if timeline.step_count() == step_count {
            let since = previous.map_or_else(|| time.align_start(&observation.flow), |previous| previous.now);
            self.duration += time.now - since;
        }
        time
    }
}
