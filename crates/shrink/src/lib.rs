//! Model compression by distillation, pruning and quantization.
//!
//! [`shrink`] compresses the stages of a model in turn. For each stage it builds candidates with every allowed
//! [`CompressionMethod`], in ascending order of size, and keeps the smallest with which the whole model stays within
//! the tolerance of [`ShrinkSettings`]. The [`CompressionResult`] holds that model and a [`CandidateResult`] for each
//! candidate.
//!
//! Candidates are trained on the training rows. Half of the held-out rows select among them, and the other half only
//! yields the [`ModelMetrics`] before and after.

mod acceptance;
mod candidates;
mod distillation_set;
mod search;

use flowwarden_models::evaluation::{Evaluation, InferenceCost, Predictions};
use flowwarden_models::{Model, Stage, TestMetrics, TrainingControl};
use flowwarden_tables::split::Split;
use flowwarden_tables::{Table, format_names};
use serde::Serialize;

use self::acceptance::AcceptanceTest;
pub use self::acceptance::ClassRecall;
use self::distillation_set::DistillationSet;
use self::search::StageSearch;

/// An error in compressing a model.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The split has fewer than two test rows that the model's task covers.
    #[error("there are too few rows to hold any out")]
    TooFewRows,
    /// The data has no rows of these classes of the model, and losing a class is not allowed.
    #[error("the data has no rows of {}, so a smaller model could lose them unnoticed", format_names(.0))]
    MissingClasses(Vec<String>),
    /// Training or applying a model failed, or was interrupted.
    #[error(transparent)]
    Model(#[from] flowwarden_models::Error),
}

/// A result with this crate's error.
pub type Result<T> = std::result::Result<T, Error>;

/// A model compression method.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompressionMethod {
    /// Knowledge distillation into a small network or a few small trees.
    Distill,
    /// Structured pruning of a network's least relevant units and filters, followed by fine-tuning.
    Prune,
    /// Quantization of a network's weights and activations to 8 bits.
    Int8,
}

impl CompressionMethod {
    /// Every method.
    pub const ALL: [Self; 3] = [Self::Distill, Self::Prune, Self::Int8];
}

/// The allowed methods and the acceptable loss.
#[derive(Clone, Debug)]
pub struct ShrinkSettings {
    /// The methods to try.
    pub methods: Vec<CompressionMethod>,
    /// The maximum decrease in accuracy and increase in false positive rate, as a fraction.
    pub tolerance: f64,
    /// Whether a class may be lost.
    pub allow_class_loss: bool,
    /// The number of training steps of a student network. A pruned network is fine-tuned for a quarter as many.
    pub steps: usize,
    /// The seed of every random choice.
    pub seed: u64,
}

/// One candidate for one stage, and its result on the validation rows.
#[derive(Clone, Debug, Serialize)]
pub struct CandidateResult {
    /// The stage.
    pub stage: Stage,
    /// A description, such as `pruned to 1/4, int8`.
    pub name: String,
    /// The size of the whole model with it.
    pub model_bytes: usize,
    /// The whole model's accuracy with it, minus the original's.
    pub accuracy_change: f64,
    /// Why it was rejected.
    #[serde(rename = "fault")]
    pub rejection_reason: Option<String>,
    /// Whether it is in the result.
    pub kept: bool,
}

/// A model's metrics on the test rows, which took no part in compression, and its resource cost.
#[derive(Clone, Debug, Serialize)]
pub struct ModelMetrics {
    /// The classification metrics.
    pub test: Evaluation,
    /// The recall of each class of the data, even for a binary model.
    pub classes: Vec<ClassRecall>,
    /// Size, time, memory and energy.
    #[serde(flatten)]
    pub cost: InferenceCost,
}

/// A compressed model and the record of its search.
pub struct CompressionResult {
    /// The compressed model, or the original if no candidate was accepted.
    pub model: Model,
    /// Every candidate.
    pub candidates: Vec<CandidateResult>,
    /// The original's metrics.
    pub before: ModelMetrics,
    /// The compressed model's metrics.
    pub after: ModelMetrics,
    /// The classes that were lost on the test rows.
    pub lost_classes: Vec<String>,
    /// Whether test accuracy fell by more than the tolerance plus one standard error.
    pub exceeds_tolerance: bool,
    /// The estimated fraction of the held-out rows that the original was trained on.
    pub training_overlap: Option<f64>,
}

impl CompressionResult {
    /// Whether a candidate was kept, so that the model is not the original.
    pub fn is_smaller(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.kept)
    }
}

/// Finds the smallest acceptable compression of `model`. It should not have been trained on the test rows of `split`.
pub fn shrink(
    model: &Model,
    table: &Table,
    split: &Split,
    settings: &ShrinkSettings,
    control: &TrainingControl,
) -> Result<CompressionResult> {
    let (table, split) = &split.merge_duplicates(&Table { columns: model.encode_columns(table)?, ..table.clone() });
    let [validation, test] = AcceptanceTest::validation_and_test(model, table, split)?;
    let missing_classes = acceptance::find_missing_classes(model, table);
    if !missing_classes.is_empty() && !settings.allow_class_loss {
        return Err(Error::MissingClasses(missing_classes));
    }
    let (original, mut best, mut candidates) =
        (validation.score(model)?, (model.clone(), model.to_bytes().len()), Vec::new());
    let stage_indices: Vec<usize> = (0..model.stage_models().len())
        .filter(|&stage_index| model.stage_models()[stage_index].pipeline.class_count > 1)
        .collect();
    for (position, &stage_index) in stage_indices.iter().enumerate() {
        let Some(training_set) = DistillationSet::new(model, stage_index, table, &split.train, settings, control)
        else {
            continue;
        };
        let tolerance = settings.tolerance * (position + 1) as f64 / stage_indices.len() as f64;
        let mut search = StageSearch {
            settings,
            validation: &validation,
            original: &original,
            tolerance,
            stage_index,
            best,
            candidates: Vec::new(),
        };
        search.run(&model.stage_models()[stage_index].pipeline, &training_set, control)?;
        best = search.best;
        candidates.extend(search.candidates);
    }
    control.report_progress("testing", 0, 1, "");
    let mut compressed = best.0;
    let [scores_before, scores_after] = [test.score(model)?, test.score(&compressed)?];
    let evaluate =
        |model: &Model| Result::Ok(Evaluation::new(&Predictions::from_model(model, table, &test.rows)?, table));
    let [tested_before, tested_after] = [evaluate(model)?, evaluate(&compressed)?];
    if compressed.is_shrunk {
        compressed.test = Some(TestMetrics::new(&tested_after, "held out while shrinking".into()));
    }
    let (loss, standard_error) = scores_after.accuracy_loss(&scores_before);
    Ok(CompressionResult {
        exceeds_tolerance: loss - standard_error > settings.tolerance,
        lost_classes: scores_after.find_lost_classes(&scores_before, acceptance::LOST_CLASS_RECALL_DROP),
        training_overlap: model.estimate_training_overlap(table, &split.test)?,
        before: ModelMetrics {
            test: tested_before,
            classes: scores_before.classes,
            cost: InferenceCost::measure(model, table, &test.rows)?,
        },
        after: ModelMetrics {
            test: tested_after,
            classes: scores_after.classes,
            cost: InferenceCost::measure(&compressed, table, &test.rows)?,
        },
        model: compressed,
        candidates,
    })
}
