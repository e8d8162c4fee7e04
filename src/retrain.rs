//! Retraining a model on the reviews in a store.

use flowwarden_store::{Review, Store};
use flowwarden_training::retrain::{Comparison, FeedbackData, ReviewedIncident};

use crate::{Model, Result};

const MAX_SAMPLES_PER_INCIDENT: u32 = 1000;

/// Continues training `old` on the incidents of `store` that were marked true or false, and compares the two models.
/// The store is not changed. `on_progress` receives a description of each step as it starts.
///
/// ```
/// use flowwarden::detection::load_built_in_model;
///
/// # let directory = tempfile::tempdir()?;
/// let store = flowwarden::Store::create(directory.path())?;
/// let result = flowwarden::retrain(&store, load_built_in_model()?, &|step| println!("{step}"));
/// assert!(matches!(result, Err(flowwarden::Error::Training(flowwarden::training::Error::NoReviews))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn retrain(store: &Store, old: Model, on_progress: &dyn Fn(&str)) -> Result<(Model, Comparison)> {
    let mut reviewed = Vec::new();
    for stored in store.list_reviewed_incidents(flowwarden_store::MAX_REVIEWED_INCIDENTS)? {
        let samples = store.list_flagged_samples(&stored, MAX_SAMPLES_PER_INCIDENT)?;
        reviewed.push(ReviewedIncident { is_attack: stored.review == Review::True, incident: stored.report, samples });
    }
    let benign = store.list_benign_samples()?.into_iter().map(|sample| sample.features).collect();
    Ok(flowwarden_training::retrain::retrain(old, &FeedbackData::new(reviewed, benign)?, on_progress)?)
}
