//! Scoring a model, or another tool's predictions, on labelled rows.

use std::path::{Path, PathBuf};

use flowwarden_models::evaluation::{Evaluation, Predictions};
use flowwarden_models::experiment::{EvasionResult, NoiseResult, evaluate_evasion, evaluate_noise};
use flowwarden_tables::LabelMode;
use flowwarden_tables::split::Split;

use crate::error::check_option;
use crate::{Control, Data, DataSummary, Error, Model, Result, Table};

/// The options of [`evaluate`] and [`evaluate_predictions`].
#[derive(Clone, Debug, Default)]
pub struct EvaluateOptions {
    /// A saved split, of which only the test rows are scored. By default every row is.
    pub split_file: Option<PathBuf>,
    /// Also score the model with Gaussian noise of this many standard deviations in every numeric column.
    pub noise: Option<f64>,
    /// Also run the evasion test on these features, or if there are none, on those that the known data set declares.
    pub evasion: Option<Vec<String>>,
}

/// The result of [`evaluate`] and [`evaluate_predictions`].
#[derive(Clone, Debug)]
pub struct EvaluateResult {
    /// The metrics and their baselines.
    pub evaluation: Evaluation,
    /// The estimated fraction of the distinct rows that the model was trained on, if there are enough to estimate it.
    pub training_overlap: Option<f64>,
    /// The results of the noise test on benign rows and on attacks, if it was requested.
    pub noise: Vec<NoiseResult>,
    /// The results of the evasion test, if it was requested.
    pub evasion: Vec<EvasionResult>,
    /// The input as it was loaded.
    pub summary: DataSummary,
}

/// Scores `model` on the labelled rows of `data`.
///
/// ```
/// use flowwarden::{Control, EvaluateOptions};
///
/// # let table = include!("doctest_table.rs");
/// # let model = flowwarden::train(table.clone(), &Default::default(), &Control::default())?.experiment.model;
/// let result = flowwarden::evaluate(&model, table, &EvaluateOptions::default(), &Control::default())?;
/// assert_eq!(result.evaluation.rows, 200);
/// assert!(result.evaluation.accuracy > 0.95);
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn evaluate(
    model: &Model,
    data: impl Into<Data>,
    options: &EvaluateOptions,
    control: &Control,
) -> Result<EvaluateResult> {
    let (table, summary) = data.into().load_for_model(model, LabelMode::Required, control)?;
    let split = options.load_split(&table)?;
    let predictions = Predictions::from_model(model, &table, &split.test)?;
    let noise = options.noise.map(|noise| test_with_noise(model, &table, &split.test, noise, 0)).transpose()?;
    let evasion = options.evasion.as_ref().map(|columns| evaluate_evasion(model, &table, &split.test, columns, 0));
    Ok(EvaluateResult {
        evaluation: Evaluation::new(&predictions, &table),
        evasion: evasion.transpose()?.unwrap_or_default(),
        training_overlap: model.estimate_training_overlap(&table, &split.test)?,
        noise: noise.unwrap_or_default(),
        summary,
    })
}

/// Scores the `prediction` column of `predictions_file` on the labelled rows of `data`. The file has one prediction for
/// each row in order, or a column `row`. `model`, if given, only determines how `data` is read.
pub fn evaluate_predictions(
    predictions_file: &Path,
    model: Option<&Model>,
    data: impl Into<Data>,
    options: &EvaluateOptions,
    control: &Control,
) -> Result<EvaluateResult> {
    check_option(
        options.noise.is_none() && options.evasion.is_none(),
        "`noise` and `evasion` need a model to run, not a file of predictions",
    )?;
    let (table, summary) = match model {
        Some(model) => data.into().load_for_model(model, LabelMode::Required, control)?,
        None => data.into().load(|options| options, control)?,
    };
    let split = options.load_split(&table)?;
    let predictions = Predictions::read(predictions_file, &table, &split.test)?;
    let evaluation = Evaluation::new(&predictions, &table);
    Ok(EvaluateResult { evaluation, training_overlap: None, noise: Vec::new(), evasion: Vec::new(), summary })
}

impl EvaluateOptions {
    fn load_split(&self, table: &Table) -> Result<Split> {
        let split = match &self.split_file {
            Some(path) => Split::load(path, table)?,
            None => Split::from_fn(table.len(), |_| true),
        };
        if split.test.is_empty() { Err(Error::NoTestRows) } else { Ok(split) }
    }
}

pub(crate) fn test_with_noise(
    model: &Model,
    table: &Table,
    rows: &[u32],
    noise: f64,
    seed: u64,
) -> Result<Vec<NoiseResult>> {
    check_option(noise.is_finite() && noise > 0.0, "`noise` must be a positive number")?;
    Ok(evaluate_noise(model, table, rows, noise, seed)?)
}
