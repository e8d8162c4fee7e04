//! Scores a channel, the flows from one client to one port of one server, over its whole history.
//!
//! No single fact shows a working command channel: healthy devices also poll, use odd ports and skip DNS. A
//! [`ChannelTracker`] turns the protocol facts of a channel into [`ChannelEvidence`], and a [`ChannelModel`] weighs it.

mod evidence;
mod history;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::evidence::{ChannelEvidence, EVIDENCE_COUNT, EVIDENCE_NAMES};
pub(crate) use self::history::SavedChannels;
pub use self::history::{ChannelReport, ChannelTracker};

/// A logistic regression on [`ChannelEvidence`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelModel {
    /// The log odds without any evidence.
    pub bias: f32,
    /// The log odds that each piece of evidence adds, by its name.
    pub weights: BTreeMap<String, f32>,
}

impl ChannelModel {
    /// From these log odds on, a channel is reported.
    pub const REPORT_THRESHOLD: f32 = 1.0;
    /// From these log odds on, it notifies.
    pub const NOTIFY_THRESHOLD: f32 = 2.0;

    /// The model that ships in the binary.
    pub fn load_built_in() -> Self {
        serde_json::from_str(include_str!("model.json")).expect("the built-in channel model is valid")
    }

    /// The weights in the order of [`EVIDENCE_NAMES`].
    pub fn list_weights(&self) -> [f32; EVIDENCE_COUNT] {
        EVIDENCE_NAMES.map(|name| self.weights.get(name).copied().unwrap_or(0.0))
    }

    /// The log odds that `evidence` is of a command channel.
    pub fn score(&self, evidence: &ChannelEvidence) -> f32 {
        self.bias + self.list_weights().iter().zip(evidence.values()).map(|(weight, value)| weight * value).sum::<f32>()
    }
}
