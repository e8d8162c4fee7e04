//! What a detector returns for one batch of observations.

use crate::{DeviceRecord, Drift, Event, HistoryRow, SampledFlow, TrafficBucket};

/// The results of one batch. Outputs, the firewall, the store and the cluster consume it, and never call the detector.
#[derive(Clone, Debug, Default)]
pub struct DetectionBatch {
    /// Changes to incidents, in time order.
    pub events: Vec<Event>,
    /// Lasting changes in the traffic.
    pub drifts: Vec<Drift>,
    /// The traffic of each minute; empty unless recording is enabled.
    pub traffic: Vec<TrafficBucket>,
    /// A sample of the scored flows, for retraining; empty unless recording is enabled.
    pub samples: Vec<SampledFlow>,
    /// The flows and lookups; empty unless history is enabled.
    pub history: Vec<HistoryRow>,
    /// Every device with a baseline, periodically and at the end of a timeline, if recording is enabled.
    pub devices: Option<Vec<DeviceRecord>>,
}
