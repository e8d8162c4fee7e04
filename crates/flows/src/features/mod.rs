//! The model's input: features of the flow itself and of the recent activity of its source, its destination and the
//! pair. Training and detection both get their rows from a [`FeatureExtractor`].
//!
//! No address, absolute time or source port is a feature. A value that the input cannot provide is NaN.

mod cache;
mod catalog;
mod context;
mod estimate;
mod feature_set;
mod fill;
mod records;
mod summary;

pub use self::catalog::{FEATURE_COUNT, FEATURES, Feature, FeatureType, FeatureUnit, Features};
pub use self::context::{ChannelTotals, Context};
pub use self::feature_set::{FeatureSet, NamedFeatures};
use self::fill::fill_flow_features;
use self::summary::ConnectionSummary;
pub use self::summary::{Direction, Outcome};
use crate::{AlignedTime, Observation, Timeline};

/// Computes features from the observations of any number of sources.
#[derive(Default)]
pub struct FeatureExtractor {
    /// The time that the context is kept in.
    pub timeline: Timeline,
    /// The recent activity of each host, pair and channel.
    pub context: Context,
}

/// The features of an observation, and the facts that detectors use beside them.
#[derive(Clone, Debug)]
pub struct FeatureRecord {
    /// The model's input row.
    pub features: Features,
    /// The direction of the flow relative to the local networks.
    pub direction: Direction,
    /// Whether it was answered; `None` if the input cannot show that or no answer is expected.
    pub outcome: Option<Outcome>,
    /// Whether the originator completed a TCP handshake, which shows that its address is not spoofed.
    pub completed_handshake: bool,
    /// The exact counts of its channel: the flows between these two hosts to this port.
    pub channel: ChannelTotals,
}

impl FeatureExtractor {
    /// Adds `observation` to the context and returns its features. Returns `None` if it must not be scored: it has no
    /// new packets, or its flow is a tunnel or a link event.
    pub fn extract(&mut self, observation: &Observation) -> Option<FeatureRecord> {
        let time = self.timeline.align(observation);
        self.extract_at(observation, time)
    }

    /// As [`Self::extract`], for an observation that [`Self::timeline`] has aligned to `time`.
    pub fn extract_at(&mut self, observation: &Observation, time: AlignedTime) -> Option<FeatureRecord> {
        let flow = &observation.flow;
        if !observation.has_new_data() || flow.service.is_tunnel() || flow.service.is_link_event() {
            return None;
        }
        let estimated = estimate::add_packet_counts(observation);
        let observation = estimated.as_deref().unwrap_or(observation);
        let flow = &observation.flow;
        let summary = ConnectionSummary::from_flow(flow);
        let mut features = Features::default();
        let (replies_visible, channel) = self.context.update(observation, time, &summary, &mut features);
        fill_flow_features(flow, &summary, replies_visible, &mut features);
        let outcome = summary.get_outcome(replies_visible);
        Some(FeatureRecord {
            features,
            direction: summary.direction,
            outcome,
            completed_handshake: summary.has_completed_handshake(),
            channel,
        })
    }

    /// Clears all context, as [`crate::Sink::restart`] requires.
    pub fn reset(&mut self) {
        self.context.clear();
        self.timeline.reset();
    }

    /// The number of host, pair and channel entries evicted at capacity.
    pub fn eviction_count(&self) -> u64 {
        self.context.eviction_count()
    }
}
