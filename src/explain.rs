//! Attributing a model's outputs to its input columns.

use std::num::NonZeroUsize;
use std::time::Instant;

use flowwarden_explain::{
    Agreement, Explainer, ExplainerSettings, ExplanationMethod, Explanations, Target, TopFeatureComparison,
    retrain_on_top_features, sample_rows,
};
use flowwarden_models::{FitOptions, Matrix, TrainingControl, sample_evenly, select_background_rows};
use flowwarden_tables::LabelMode;

use crate::train::parse_model_recipe;
use crate::{Control, Data, DataSummary, Error, Event, Model, Result, SplitData, SplitOptions, Table};

/// The size of [`RowSelection::DefaultSample`] for an exact method.
const EXACT_SAMPLE_ROWS: usize = 2000;
/// The size of [`RowSelection::DefaultSample`] for a sampling method.
const SAMPLING_SAMPLE_ROWS: usize = 200;
/// The maximum number of rows on which methods are compared.
const AGREEMENT_ROWS: usize = 100;

/// The options of [`explain`].
#[derive(Clone, Debug)]
pub struct ExplainOptions {
    /// The attribution method. The default is SHAP.
    pub method: ExplanationMethod,
    /// The model output to explain. The default is the probability of an attack.
    pub target: Target,
    /// The rows to explain.
    pub rows: RowSelection,
    /// The approximate number of model evaluations per row, for a sampling method. The default is 5000.
    pub samples: usize,
    /// The data to take background rows from. The default is the rows stored in the model.
    pub background: Option<Data>,
    /// Whether to also run every method that applies, and measure their agreement.
    pub agreement: bool,
    /// Also retrain the model's recipe on its top-ranked columns. The input must then have labels.
    pub retrain: Option<RetrainOptions>,
    /// The seed of every random choice. The default is the model's.
    pub seed: Option<u64>,
}

impl Default for ExplainOptions {
    fn default() -> Self {
        Self {
            method: ExplanationMethod::Shap,
            target: Target::Attack,
            rows: RowSelection::DefaultSample,
            samples: 5000,
            background: None,
            agreement: false,
            retrain: None,
            seed: None,
        }
    }
}

/// The rows that [`explain`] explains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowSelection {
    /// A random sample of 2000 rows, or of 200 for a sampling method.
    DefaultSample,
    /// A random sample of at most this many rows.
    Sample(NonZeroUsize),
    /// Every row.
    All,
    /// The row at this 0-based position in the input.
    Position(u64),
}

/// The options of retraining on the top-ranked columns.
#[derive(Clone, Debug)]
pub struct RetrainOptions {
    /// The number of columns to keep.
    pub column_count: NonZeroUsize,
    /// Which rows are held out for testing.
    pub split: SplitOptions,
}

/// The result of [`explain`].
pub struct ExplainResult {
    /// The explained rows, with the model's columns in its order but with their own levels.
    pub rows: Table,
    /// Each row's predicted class, as an index into [`Model::classes`].
    pub predictions: Vec<usize>,
    /// Each row's base value and contributions.
    pub explanations: Explanations,
    /// The time that computing `explanations` took.
    pub seconds: f64,
    /// The agreement of each pair of methods, if it was requested.
    pub agreements: Vec<Agreement>,
    /// The number of rows on which the methods were compared.
    pub agreement_rows: usize,
    /// The result of retraining, if it was requested.
    pub retrained: Option<RetrainResult>,
    /// The input as it was loaded.
    pub summary: DataSummary,
}

/// The result of retraining on the top-ranked columns.
pub struct RetrainResult {
    /// The test results with all columns and with the top-ranked ones.
    pub comparison: TopFeatureComparison,
    /// The rows that both were trained and tested on, with all columns.
    pub data: SplitData,
}

/// Attributes the outputs of `model` on rows of `data` to its input columns.
///
/// ```
/// use flowwarden::{Control, ExplainOptions, RowSelection};
///
/// # let table = include!("doctest_table.rs");
/// # let model = flowwarden::train(table.clone(), &Default::default(), &Control::default())?.experiment.model;
/// let options = ExplainOptions { rows: RowSelection::Position(150), ..Default::default() };
/// let explanations = flowwarden::explain(&model, table, &options, &Control::default())?.explanations;
/// assert_eq!(model.fields[explanations.rank_row(0)[0]].name, "packets");
/// let total = explanations.base_values[0] + explanations.row(0).iter().sum::<f32>();
/// assert!((total - explanations.outputs[0]).abs() < 1e-3);
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn explain(
    model: &Model,
    data: impl Into<Data>,
    options: &ExplainOptions,
    control: &Control,
) -> Result<ExplainResult> {
    let seed = options.seed.unwrap_or(model.seed);
    let settings = ExplainerSettings { method: options.method, target: options.target, samples: options.samples, seed };
    let background = match options.background.clone() {
        Some(data) => {
            let table = load_input(data, model, LabelMode::Optional, control)?.0;
            select_background_rows(&Table { columns: model.encode_columns(&table)?, ..table })
        }
        None => model.background_rows.to_vec(),
    };
    let mut explainer = Explainer::new(model, &background, settings)?;
    let select_rows = |table: &Table| options.rows.select(table, explainer.is_sampling(), seed, control);
    let (mut rows, summary, retrained) = match &options.retrain {
        Some(retrain_options) => {
            let retrained = retrain(model, data.into(), retrain_options, settings, control)?;
            (select_rows(&retrained.data.dataset.table)?, retrained.data.summary.clone(), Some(retrained))
        }
        None => {
            let (table, summary) = load_input(data.into(), model, LabelMode::Ignored, control)?;
            (select_rows(&table)?, summary, None)
        }
    };

    rows.columns = model.select_columns(&rows)?;
    let (x, training_control) = (Matrix::from_columns(&model.encode_columns(&rows)?), control.to_training_control());
    let start_time = Instant::now();
    let explanations = explainer.explain(&x, &training_control)?;
    let seconds = start_time.elapsed().as_secs_f64();
    let probabilities = model.predict_proba(&rows.columns)?;
    let predictions = probabilities.chunks(model.classes.len()).map(|row| model.predict_class(row)).collect();

    let (mut agreements, mut agreement_rows) = (Vec::new(), 0);
    if options.agreement {
        let x = x.take_rows(&sample_evenly(&Vec::from_iter(0..x.row_count() as u32), AGREEMENT_ROWS));
        agreements = compare_methods(model, &background, settings, &x, &training_control)?;
        agreement_rows = x.row_count();
    }
    Ok(ExplainResult { rows, predictions, explanations, seconds, agreements, agreement_rows, retrained, summary })
}

fn load_input(data: Data, model: &Model, labels: LabelMode, control: &Control) -> Result<(Table, DataSummary)> {
    let (table, summary) = data.load_for_model(model, labels, control)?;
    control.emit(Event::InputLoaded(&summary));
    Ok((table, summary))
}

fn retrain(
    model: &Model,
    data: Data,
    options: &RetrainOptions,
    settings: ExplainerSettings,
    control: &Control,
) -> Result<RetrainResult> {
    let (recipe, seed) = (parse_model_recipe(model)?, settings.seed);
    let mut data = options.split.split_for_model(data, model, &recipe, seed, control)?;
    let fit_options =
        FitOptions { task: model.task, seed, control: control.to_training_control(), ..FitOptions::default() };
    // Retraining removes the other columns from the data set.
    let all_columns = data.dataset.table.columns.clone();
    let (count, dataset_and_split) = (options.column_count.get(), (&mut data.dataset, &data.split));
    let comparison = retrain_on_top_features(count, dataset_and_split, &recipe, &fit_options, settings)?;
    data.dataset.table.columns = all_columns;
    Ok(RetrainResult { comparison, data })
}

/// The pairwise agreement on the rows `x` of every method that can explain `model` with these settings.
fn compare_methods(
    model: &Model,
    background: &[f32],
    settings: ExplainerSettings,
    x: &Matrix,
    control: &TrainingControl,
) -> Result<Vec<Agreement>> {
    let mut results = Vec::new();
    for method in ExplanationMethod::ALL {
        if let Ok(mut explainer) = Explainer::new(model, background, ExplainerSettings { method, ..settings }) {
            results.push(explainer.explain(x, control)?);
        }
    }
    Ok(Agreement::compare_all(&results))
}

impl RowSelection {
    fn select(self, table: &Table, is_sampling_method: bool, seed: u64, control: &Control) -> Result<Table> {
        let count = match self {
            Self::DefaultSample if is_sampling_method => SAMPLING_SAMPLE_ROWS,
            Self::DefaultSample => EXACT_SAMPLE_ROWS,
            Self::Sample(count) => count.get(),
            Self::All => table.len(),
            Self::Position(position) => {
                let last = table.positions.iter().copied().max().unwrap_or(0);
                let row = table.positions.iter().position(|&other| other == position);
                return Ok(table.take(&[row.ok_or(Error::RowNotFound { position, last })? as u32]));
            }
        };
        if count < table.len() {
            control.emit(Event::RowsSampled { sampled: count, total: table.len() });
        }
        Ok(table.take(&sample_rows(table.len(), count, seed)))
    }
}
