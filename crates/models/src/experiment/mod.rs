//! Experiments: training and testing on a split, without leakage.
//!
//! A [`PreparedDataset`] splits a table. [`run_experiment`] tunes and fits a recipe on the training
//! rows, and evaluates it on the test rows. [`evaluate_unseen_attacks`] and [`evaluate_noise`] are the zero-day tests,
//! [`evaluate_evasion`] changes the fields that an attacker controls, and a [`Comparison`] repeats runs over recipes and splits.

mod compare;
mod dataset;
mod evasion;
mod search;
pub mod significance;
mod zero_day;

use flowwarden_tables::Table;
use flowwarden_tables::split::Split;
use serde::Serialize;

pub use self::compare::{
    Candidate, Comparison, FriedmanResult, METRICS, McNemarResult, Metric, PairedDifference, SampleStatistics, Trial,
};
pub use self::dataset::{PreparedDataset, SplitConfig};
pub use self::evasion::{EvasionResult, evaluate_evasion};
pub use self::search::{SearchTrial, run_search};
pub use self::zero_day::{NoiseResult, UnseenAttackResult, evaluate_noise, evaluate_unseen_attacks};
use crate::evaluation::{Evaluation, Predictions};
use crate::{FitOptions, Model, Recipe, Result, StageLog, TestMetrics, fit};

/// The time of each phase of an experiment, in seconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PhaseSeconds {
    /// Random search.
    pub search: f64,
    /// The steps other than resampling.
    pub prepare: f64,
    /// Oversampling and edited nearest neighbors.
    pub resample: f64,
    /// The learners.
    pub fit: f64,
    /// Predicting the test rows.
    pub predict: f64,
}

/// A model with its training logs and test metrics.
pub struct ExperimentResult {
    /// The model, with its test metrics.
    pub model: Model,
    /// The log of each stage that had more than one class.
    pub stages: Vec<StageLog>,
    /// The trials of the random search, if the recipe has one.
    pub search: Vec<SearchTrial>,
    /// The metrics on the test rows.
    pub test: Evaluation,
    /// The number of training rows after duplicates were merged.
    pub training_row_count: usize,
    /// The time of each phase.
    pub seconds: PhaseSeconds,
}

impl ExperimentResult {
    /// The number of rows per epoch after resampling, summed over the stages.
    pub fn fitted_row_count(&self) -> usize {
        self.stages.iter().filter_map(|stage| stage.pipeline.steps.last()).flat_map(|step| &step.rows).sum()
    }

    /// The largest number of epochs of any stage.
    pub fn max_epochs(&self) -> usize {
        self.stages.iter().map(|stage| stage.pipeline.epochs).max().unwrap_or(0)
    }
}

/// Returns `rows` as a table without the unused categories and classes, so that nothing leaks from the other rows.
fn take_subset(table: &Table, rows: &[u32]) -> Table {
    let mut subset = table.take(rows);
    subset.drop_unused_levels();
    subset
}

/// Tunes and fits a recipe on the training rows of a split, and evaluates it on the test rows.
pub fn run_experiment(
    dataset: &PreparedDataset,
    split: &Split,
    recipe: &Recipe,
    options: &FitOptions<'_>,
) -> Result<ExperimentResult> {
    let (train, start_time) = (dataset.take_training_rows(&split.train), std::time::Instant::now());
    let (recipe, search) = run_search(&train, recipe, options)?;
    let mut seconds = PhaseSeconds { search: start_time.elapsed().as_secs_f64(), ..PhaseSeconds::default() };
    let (mut model, stages) = fit(&train, &recipe, options)?;
    let training_row_count = train.len();
    drop(train);
    for log in stages.iter().map(|stage| &stage.pipeline) {
        seconds.fit += log.seconds;
        for step in &log.steps {
            *if step.is_resampling { &mut seconds.resample } else { &mut seconds.prepare } += step.seconds;
        }
    }
    options.control.report_progress("testing", 0, 1, "");
    let predictions = Predictions::from_model(&model, &dataset.table, &split.test)?;
    seconds.predict = predictions.seconds.unwrap_or(0.0);
    let test = Evaluation::new(&predictions, &dataset.table);
    model.test = Some(TestMetrics::new(&test, dataset.description()));
    Ok(ExperimentResult { model, stages, search, test, training_row_count, seconds })
}
