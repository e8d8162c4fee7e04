//! Applying a model to rows.

use flowwarden_tables::{LabelMode, ReadOptions, ReadSummary};

use crate::data::{align_columns, get_read_options};
use crate::{Control, Data, Error, Model, Result, Table};

/// The options of [`predict`].
#[derive(Clone, Debug, Default)]
pub struct PredictOptions {
    /// Whether to return [`PredictResult::probabilities`].
    pub probabilities: bool,
}

/// The result of [`predict`], with one entry for each row that was not skipped.
#[derive(Clone, Debug)]
pub struct PredictResult {
    /// Each row's 0-based position in the input.
    pub positions: Vec<u64>,
    /// Each row's predicted class, as an index into [`Model::classes`].
    pub classes: Vec<usize>,
    /// The probability of each of [`Model::classes`] for each row, in row-major order, if they were requested.
    pub probabilities: Option<Vec<f32>>,
    /// The counts and warnings of the input.
    pub summary: PredictionSummary,
}

/// The counts and warnings of an input that was predicted on.
#[derive(Clone, Debug)]
pub struct PredictionSummary {
    /// The files, and the rows that were read and skipped.
    pub reading: ReadSummary,
    /// The columns of a portable model that the last file lacks, and that were filled with missing values.
    pub missing_columns: Vec<String>,
}

/// Predicts the class of every row of `data`. Columns are matched by name, labels are ignored and no cap applies.
///
/// ```
/// use flowwarden::{Column, Control, PredictOptions, Table};
///
/// # let table = include!("doctest_table.rs");
/// # let model = flowwarden::train(table.clone(), &Default::default(), &Control::default())?.experiment.model;
/// let columns = vec![Column::numeric("packets", vec![3.0, 5000.0]), Column::numeric("ttl", vec![64.0, 64.0])];
/// let options = PredictOptions { probabilities: true };
/// let result = flowwarden::predict(&model, Table::unlabelled(columns)?, &options, &Control::default())?;
/// let names: Vec<&str> = result.classes.iter().map(|&class| model.classes[class].name.as_str()).collect();
/// assert_eq!(names, ["benign", "flood"]);
/// assert!(model.attack_probability(&result.probabilities.unwrap()[2..]) > 0.9);
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn predict(
    model: &Model,
    data: impl Into<Data>,
    options: &PredictOptions,
    control: &Control,
) -> Result<PredictResult> {
    let (mut positions, mut classes, mut probabilities) =
        (Vec::new(), Vec::new(), options.probabilities.then(Vec::new));
    let summary = predict_batches(model, data, control, |rows, batch_probabilities| {
        positions.extend(&rows.positions);
        classes.extend(batch_probabilities.chunks(model.classes.len()).map(|row| model.predict_class(row)));
        if let Some(probabilities) = &mut probabilities {
            probabilities.extend(batch_probabilities);
        }
        Result::Ok(())
    })?;
    Ok(PredictResult { positions, classes, probabilities, summary })
}

/// Like [`predict`], in bounded memory: calls `on_batch` with each batch of rows and their class probabilities in
/// row-major order. An error from `on_batch` stops the call, which returns it.
pub fn predict_batches<E: From<Error> + Send>(
    model: &Model,
    data: impl Into<Data>,
    control: &Control,
    mut on_batch: impl FnMut(&Table, &[f32]) -> std::result::Result<(), E> + Send,
) -> std::result::Result<PredictionSummary, E> {
    let configure = |options| get_read_options(model, ReadOptions { labels: LabelMode::Ignored, ..options });
    let mut missing_columns = Vec::new();
    let reading = data.into().for_each_batch(configure, control, |input, mut rows| {
        missing_columns = align_columns(model, &mut rows, input)?;
        on_batch(&rows, &model.predict_proba(&rows.columns).map_err(Error::from)?)
    })?;
    Ok(PredictionSummary { reading, missing_columns })
}
