//! Retrains the running model on its operator's reviews.
//!
//! [`retrain`] continues training on the flows of reviewed incidents and on a sample of local benign flows. Rows of
//! simulated networks are rehearsed with them, against catastrophic forgetting. Both models then take an acceptance
//! test on local flows and simulated networks that were not trained on, and the [`Comparison`] says whether the new
//! model may replace the old.

mod acceptance;
mod feedback;
mod training_set;

use std::sync::Arc;

use flowwarden_detect::bind_model;
use flowwarden_models::learners::FittedLearner;
use flowwarden_models::{FitOptions, Model, Recipe};

use self::acceptance::AcceptanceTest;
pub use self::acceptance::{Comparison, Metric};
pub use self::feedback::{FeatureValues, FeedbackData, ReviewedIncident};
use self::training_set::TrainingSet;
use crate::Result;
use crate::scenario::{ATTACK_FAMILIES, Scenario};

/// The weight of the rehearsed rows in each attempt. A later attempt is made only if the previous model was worse.
const REHEARSAL_WEIGHTS: [f32; 3] = [1.0, 4.0, 16.0];

/// Continues training `old` on `feedback`, and compares the two models. `on_progress` receives a description of each
/// step as it starts.
pub fn retrain(old: Model, feedback: &FeedbackData, on_progress: &dyn Fn(&str)) -> Result<(Model, Comparison)> {
    let old = Arc::new(old);
    let mut scorer = bind_model(old.clone())?;
    on_progress("simulating networks to rehearse");
    let training_set = TrainingSet::new(&mut scorer, feedback)?;
    on_progress("simulating the standard attacks");
    let acceptance_test = AcceptanceTest::new(&old, feedback)?;
    let recipe = derive_recipe(&old)?;
    let options = FitOptions { task: old.task, seed: old.seed, warm_start: Some(&old), ..FitOptions::default() };
    let train_and_compare = |rehearsal_weight| -> Result<_> {
        on_progress("training");
        let (mut new, _) = flowwarden_models::fit(&training_set.to_table(rehearsal_weight)?, &recipe, &options)?;
        (new.recipe_name, new.recipe) = (old.recipe_name.clone(), old.recipe.clone());
        // It replaces the old model only if it is no worse on local traffic.
        (new.chosen_threshold, new.traffic_check) = (old.chosen_threshold, old.traffic_check);
        on_progress("comparing the old model and the new");
        let comparison = acceptance_test.compare(&Arc::new(new.clone()))?;
        Ok((new, comparison))
    };
    let mut attempt = train_and_compare(REHEARSAL_WEIGHTS[0])?;
    for &rehearsal_weight in &REHEARSAL_WEIGHTS[1..] {
        if attempt.1.is_worse() {
            attempt = train_and_compare(rehearsal_weight)?;
        }
    }
    Ok(attempt)
}

/// The model's own recipe. Boosting gets a few rounds of small trees, without the monotonic constraints that would
/// prevent it from accepting one device's high rate.
pub(crate) fn derive_recipe(model: &Model) -> Result<Recipe> {
    let mut document: toml::Table =
        Recipe::parse(&model.recipe_name, &model.recipe)?.to_toml().parse().unwrap_or_default();
    let mut learners = model.stage_models().iter().map(|stage| stage.pipeline.learner());
    if learners.all(|learner| matches!(learner, FittedLearner::Boosted(_) | FittedLearner::OneClass)) {
        document.retain(|key, _| key == "steps");
        document.extend(include_str!("further.toml").parse::<toml::Table>().unwrap_or_default());
    }
    Ok(Recipe::parse(&model.recipe_name, &document.to_string())?)
}

fn simulate_single_attack(seed: u64) -> Result<Scenario> {
    Scenario::simulate_single_attack(seed, &ATTACK_FAMILIES, None)
}
