//! The local data that a model is retrained on.

use flowwarden_detect::Incident;
use flowwarden_flows::features::FEATURE_COUNT;

use crate::{Error, Result};

/// One row of the current feature set.
pub type FeatureValues = [f32; FEATURE_COUNT];

const MIN_BENIGN_SAMPLES: usize = 50;
/// The most recent share of the benign samples, which is held out for the acceptance test.
const HOLDOUT_FRACTION: f32 = 0.25;

/// An incident that the operator marked true or false.
pub struct ReviewedIncident {
    /// Its latest snapshot, with its evidence.
    pub incident: Incident,
    /// Whether it was marked true.
    pub is_attack: bool,
    /// Further flagged flows of it.
    pub samples: Vec<FeatureValues>,
}

/// An operator's reviews, and benign flows of the same network.
pub struct FeedbackData {
    /// For each reviewed incident of the model: whether it was an attack, and its flows.
    pub(super) reviews: Vec<(bool, Vec<FeatureValues>)>,
    pub(super) benign: Vec<FeatureValues>,
    pub(super) holdout: Vec<FeatureValues>,
}

impl FeedbackData {
    /// `benign` must be in time order. Fails if there is too little to learn from.
    pub fn new(reviewed: Vec<ReviewedIncident>, mut benign: Vec<FeatureValues>) -> Result<Self> {
        if reviewed.is_empty() {
            return Err(Error::NoReviews);
        }
        let mut reviews = Vec::new();
        for ReviewedIncident { incident, is_attack, samples } in reviewed {
            if incident.confidence.is_some() && !incident.evidence.is_empty() {
                let rows = incident.evidence.iter().map(|flow| flow.features.0.values());
                reviews.push((is_attack, rows.chain(samples).collect()));
            }
        }
        if reviews.is_empty() {
            return Err(Error::NoModelReviews);
        }
        if benign.len() < MIN_BENIGN_SAMPLES {
            return Err(Error::TooFewSamples { available: benign.len(), required: MIN_BENIGN_SAMPLES });
        }
        let holdout = benign.split_off(((1.0 - HOLDOUT_FRACTION) * benign.len() as f32) as usize);
        Ok(Self { reviews, benign, holdout })
    }

    /// The flows of each incident with this review.
    pub(super) fn iter_incidents(&self, is_attack: bool) -> impl Iterator<Item = &Vec<FeatureValues>> {
        self.reviews.iter().filter(move |review| review.0 == is_attack).map(|(_, rows)| rows)
    }
}
