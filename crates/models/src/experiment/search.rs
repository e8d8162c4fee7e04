//! Random search over a recipe's hyperparameters, by cross-validation on a sample of the training rows.

use flowwarden_tables::Table;
use flowwarden_tables::split::{SplitMethod, stratified};
use serde::Serialize;

use super::take_subset;
use crate::evaluation::{ConfusionMatrix, Predictions};
use crate::math::new_rng;
use crate::{FitOptions, Recipe, Result, TrainingControl, fit};

/// The minimum sample size, so that small tables are searched on all their rows.
const MIN_SAMPLE_ROWS: usize = 5000;

/// One trial of a search.
#[derive(Clone, Debug, Serialize)]
pub struct SearchTrial {
    /// Its settings, as `key=value`. Empty for the unchanged recipe, which is always the first trial.
    pub settings: Vec<String>,
    /// Its mean macro-F1 over the folds.
    pub macro_f1: f64,
    /// Whether it was the best.
    pub chosen: bool,
}

/// Returns the recipe with the best settings found, and every trial.
pub fn run_search(table: &Table, recipe: &Recipe, options: &FitOptions<'_>) -> Result<(Recipe, Vec<SearchTrial>)> {
    let search = recipe.get_search_config()?;
    if search.trials == 0 {
        return Ok((recipe.clone(), Vec::new()));
    }
    let excluded_fraction = 1.0 - search.sample.max(MIN_SAMPLE_ROWS as f64 / table.len() as f64);
    let sample = if excluded_fraction > 0.0 {
        &take_subset(table, &stratified(&table.labels, excluded_fraction, options.seed).train)
    } else {
        table
    };
    let folds =
        SplitMethod::default_for(sample).fold_groups(sample, &sample.first_equal_rows(), search.folds, options.seed)?;
    let silent_options = FitOptions {
        control: TrainingControl {
            stop_requested: options.control.stop_requested.clone(),
            ..TrainingControl::default()
        },
        ..options.clone()
    };
    let (mut rng, mut trials) = (new_rng(options.seed, 0), Vec::new());
    for trial in 0..search.trials {
        let (mut candidate, mut settings) = (recipe.with_value("search.trials", 0.into())?, Vec::new());
        for (key, space) in search.space.iter().filter(|_| trial > 0) {
            let value = space.sample(&mut rng);
            settings.push(format!("{key}={value}"));
            candidate = candidate.with_value(key, value)?;
        }
        let mut macro_f1 = 0.0;
        for (index, fold) in folds.iter().enumerate() {
            options.control.report_progress(
                "random search",
                trial * folds.len() + index,
                search.trials * folds.len(),
                "",
            );
            let model = fit(&sample.take(&fold.train), &candidate, &silent_options)?.0;
            options.control.check_interrupted()?;
            let predictions = Predictions::from_model(&model, sample, &fold.test)?;
            macro_f1 += ConfusionMatrix::from_predictions(&predictions, sample).macro_scores().f1 / folds.len() as f64;
        }
        trials.push((candidate, SearchTrial { settings, macro_f1, chosen: false }));
    }
    let best =
        (0..trials.len()).rev().max_by(|&a, &b| trials[a].1.macro_f1.total_cmp(&trials[b].1.macro_f1)).unwrap_or(0);
    trials[best].1.chosen = true;
    Ok((trials[best].0.clone(), trials.into_iter().map(|trial| trial.1).collect()))
}
