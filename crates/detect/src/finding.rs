//! Findings, which detectors produce and incidents aggregate.

use std::sync::Arc;

use flowwarden_flows::features::FeatureRecord;
use flowwarden_flows::{Addr, AlignedTime, Observation};
use serde::{Deserialize, Serialize};

use crate::{IncidentKind, Party};

/// One detector's evidence that an observation is part of an incident.
pub struct Finding<'a> {
    pub source: FindingSource,
    pub kind: IncidentKind,
    /// The party whose incident this belongs to.
    pub owner: Owner,
    pub observation: &'a Observation,
    pub time: AlignedTime,
    /// `None` for a record that has no features, such as an ARP conflict.
    pub record: Option<&'a FeatureRecord>,
    /// The gate's attack probability; `None` if the model did not score the observation.
    pub score: Option<f32>,
}

/// The detector that produced a finding.
pub enum FindingSource {
    /// The model. Its reasons are computed only when an alert needs them.
    Model {
        /// Whether the score is far above the threshold. Only strong evidence raises a severity or leads to a block.
        is_strong: bool,
        /// The input row, unless it is that of the native features.
        row: Option<Arc<[f32]>>,
    },
    /// A protocol check. It has applied its own threshold, so its finding opens an incident.
    Protocol {
        /// A sentence that describes the violation.
        description: String,
        /// Identifies the check and its subject. A later sentence on the same topic replaces the earlier one.
        topic: u64,
        /// Whether the evidence is enough to notify.
        is_conclusive: bool,
    },
    /// A device's baseline.
    Baseline {
        /// A sentence that describes the departure.
        description: String,
        /// If the departure is a lasting channel, a sentence that describes its traffic.
        lasting: Option<String>,
    },
}

impl Finding<'_> {
    pub fn is_strong(&self) -> bool {
        matches!(self.source, FindingSource::Model { is_strong: true, .. })
    }

    pub fn is_from_model(&self) -> bool {
        matches!(self.source, FindingSource::Model { .. })
    }

    /// The sentence of a detector other than the model.
    pub fn description(&self) -> Option<&str> {
        match &self.source {
            FindingSource::Model { .. } => None,
            FindingSource::Baseline { description, .. } | FindingSource::Protocol { description, .. } => {
                Some(description)
            }
        }
    }
}

/// A [`Party`] with the address type that compares fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Owner {
    Actor(Addr),
    Victim(Addr),
    Network,
}

impl From<Owner> for Party {
    fn from(owner: Owner) -> Self {
        match owner {
            Owner::Actor(addr) => Self::Actor(addr.to_ip()),
            Owner::Victim(addr) => Self::Victim(addr.to_ip()),
            Owner::Network => Self::Network,
        }
    }
}
