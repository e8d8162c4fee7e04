//! Counts traffic by the minute, and samples scored flows for retraining.

use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;

use flowwarden_common::time::{HOUR, MINUTE, Micros};
use flowwarden_flows::Observation;
use flowwarden_flows::features::{FeatureSet, Features};
use serde::{Deserialize, Serialize};

use crate::DetectionBatch;

/// Each unflagged behaviour is sampled once in this interval, so that rare and common ones are equally represented.
const SAMPLE_INTERVAL: Micros = 15 * MINUTE;
/// Behaviours hash to this many slots, which also limits the sampling rate.
const UNFLAGGED_SLOTS: usize = 1024;
/// A host's first flagged flows of an hour are all sampled, and later ones with falling probability: about 330 of a
/// million.
const FLAGGED_SAMPLE_SIZE: usize = 28;
const FLAGGED_SLOTS: usize = 64;

/// The traffic of one minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrafficBucket {
    /// The start of the minute.
    pub start: Micros,
    /// The flows first observed in it.
    pub flows: u64,
    /// The IP bytes observed in it.
    pub bytes: u64,
}

impl TrafficBucket {
    /// What `observation` adds to the traffic of its minute.
    pub(crate) fn from_observation(observation: &Observation) -> Self {
        let (time, flows) = (observation.time, u64::from(observation.previous.is_none()));
        Self { start: time - time % MINUTE, flows, bytes: observation.new_bytes() }
    }

    /// Appends this bucket to `buckets`, or adds it to the last one if that has the same minute.
    pub fn append_to(self, buckets: &mut Vec<Self>) {
        match buckets.last_mut().filter(|last| last.start == self.start) {
            Some(last) => {
                last.flows += self.flows;
                last.bytes = last.bytes.saturating_add(self.bytes);
            }
            None => buckets.push(self),
        }
    }
}

/// A sampled flow that the gate has scored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledFlow {
    /// The time of the observation.
    pub at: Micros,
    /// The originator.
    pub src: IpAddr,
    /// The responder.
    pub dst: IpAddr,
    /// The responder's port.
    pub port: u16,
    /// Whether the gate flagged it.
    pub flagged: bool,
    /// The set that `features` belong to.
    #[serde(default)]
    pub feature_set: FeatureSet,
    /// The bit patterns of its features in row order, because JSON has no NaN.
    pub features: Vec<u32>,
}

pub struct FlowSampler {
    /// For each slot, the index of the interval in which it was last sampled.
    last_intervals: [u32; UNFLAGGED_SLOTS],
    /// For each slot, the latest hour and the number of flagged flows in it.
    flagged_counts: [(Micros, usize); FLAGGED_SLOTS],
}

impl FlowSampler {
    pub fn new() -> Self {
        Self { last_intervals: [u32::MAX; UNFLAGGED_SLOTS], flagged_counts: [(0, 0); FLAGGED_SLOTS] }
    }

    /// Adds `observation` to the samples of `results` if it is selected. Returns whether it is.
    pub fn add(
        &mut self,
        observation: &Observation,
        features: &Features,
        flagged: bool,
        results: &mut DetectionBatch,
    ) -> bool {
        let (time, flow) = (observation.time, &observation.flow);
        let is_selected = if flagged {
            self.select_flagged(observation, features)
        } else {
            self.select_unflagged(observation, features)
        };
        if is_selected {
            results.samples.push(SampledFlow {
                at: time,
                src: flow.orig.addr.to_ip(),
                dst: flow.resp.addr.to_ip(),
                port: flow.resp.port,
                flagged,
                feature_set: FeatureSet::CURRENT,
                features: features.values().map(f32::to_bits).into(),
            });
        }
        is_selected
    }

    fn select_unflagged(&mut self, Observation { time, flow, .. }: &Observation, features: &Features) -> bool {
        let behavior = (flow.orig.addr, flow.protocol, features.port_class.to_bits(), features.outcome.to_bits());
        let interval = (time / SAMPLE_INTERVAL) as u32;
        std::mem::replace(&mut self.last_intervals[compute_hash(behavior) % UNFLAGGED_SLOTS], interval) != interval
    }

    fn select_flagged(&mut self, Observation { time, flow, .. }: &Observation, features: &Features) -> bool {
        let host = if flow.orig.local { flow.orig.addr } else { flow.resp.addr };
        let slot = compute_hash((host, features.port_class.to_bits())) % FLAGGED_SLOTS;
        let (hour, count) = &mut self.flagged_counts[slot];
        *count = if std::mem::replace(hour, time / HOUR) == time / HOUR { *count + 1 } else { 1 };
        compute_hash((time, *count)) % *count < FLAGGED_SAMPLE_SIZE
    }
}

fn compute_hash(value: impl Hash) -> usize {
    foldhash::quality::FixedState::default().hash_one(value) as usize
}
