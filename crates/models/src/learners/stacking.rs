//! Stacked generalization: a final learner is fitted on the out-of-fold class probabilities of other recipes.

use flowwarden_tables::first_equal_rows;
use flowwarden_tables::split::Split;
use serde::{Deserialize, Serialize};

use super::logistic::LogisticConfig;
use super::{FitContext, FitResult, FittedLearner, LearnerConfig};
use crate::error::{require, require_consistent};
use crate::math::derive_seed;
use crate::pipeline::{PipelineContext, PipelineScratch, Plan};
use crate::{Error, Feature, FeatureKind, Matrix, Pipeline, Result, Samples};

const DEFAULT_FOLD_COUNT: usize = 5;

/// The hyperparameters of stacking.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StackingConfig {
    pub(super) members: Vec<Plan>,
    /// The number of cross-validation folds that produce the final learner's rows.
    folds: Option<usize>,
    /// The final learner. The default is logistic regression.
    #[serde(rename = "final")]
    final_learner: Option<Box<LearnerConfig>>,
}

/// A fitted stacking ensemble.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stacking {
    /// The members, each fitted on all training rows.
    pub members: Vec<Pipeline>,
    /// The final learner. Its columns are each member's class probabilities, without the first of two classes.
    pub final_pipeline: Box<Pipeline>,
}

/// Buffers that prediction reuses.
#[derive(Default)]
pub(super) struct StackingScratch {
    /// One for each member, and one for the final pipeline.
    pipelines: Vec<PipelineScratch>,
    probabilities: Vec<f32>,
}

/// The classes whose probabilities are columns of the final learner. With two classes, one determines the other.
pub fn get_stacked_classes(class_count: usize) -> std::ops::Range<usize> {
    usize::from(class_count == 2)..class_count
}

/// Writes row-major `probabilities` to the `rows` of the columns of `member`.
fn write_member_columns(
    x: &mut Matrix,
    member: usize,
    rows: impl Iterator<Item = usize> + Clone,
    probabilities: &[f32],
    class_count: usize,
) {
    let classes = get_stacked_classes(class_count);
    for (column, class) in x.columns_mut().skip(member * classes.len()).zip(classes) {
        for (row, probabilities) in rows.clone().zip(probabilities.chunks_exact(class_count)) {
            column[row] = probabilities[class];
        }
    }
}

/// Distributes the rows of each class round-robin over `fold_count` folds. Rows with equal features share a fold.
fn assign_folds(train: &Samples, fold_count: usize) -> Vec<usize> {
    let first_rows = first_equal_rows(&Vec::from_iter(train.x.columns()), train.len());
    let (mut folds, mut class_counts) = (Vec::with_capacity(train.len()), vec![0; train.class_count]);
    for (&first_row, &label) in first_rows.iter().zip(&train.labels) {
        let fold = folds.get(first_row as usize).copied().unwrap_or_else(|| {
            class_counts[label as usize] += 1;
            (class_counts[label as usize] + label as usize) % fold_count
        });
        folds.push(fold);
    }
    folds
}

impl StackingConfig {
    pub(super) fn validate(&self) -> Result<()> {
        require((1..=100).contains(&self.members.len()), "stacking needs from 1 to 100 `members`")?;
        require(self.folds.is_none_or(|folds| (2..=100).contains(&folds)), "`folds` must be from 2 to 100")?;
        self.final_learner.iter().try_for_each(|learner| learner.validate())?;
        self.members.iter().try_for_each(Plan::validate)
    }

    pub(super) fn fit(&self, context: &FitContext<'_>) -> Result<FitResult> {
        let (train, class_count, fold_count) =
            (context.train, context.train.class_count, self.folds.unwrap_or(DEFAULT_FOLD_COUNT));
        let folds = assign_folds(train, fold_count);
        if folds.iter().all(|&fold| fold == folds[0]) {
            return Err(Error::Fit(
                "stacking needs rows with different features, to cross-validate its members".into(),
            ));
        }
        let mut x = Matrix::zeros(train.len(), self.members.len() * get_stacked_classes(class_count).len());
        let (mut members, mut epochs) = (Vec::new(), 0);
        for (index, plan) in self.members.iter().enumerate() {
            let fit_member = |samples: Samples, part: String| {
                let name = format!("{}, member {} ({}), {part}", context.name, index + 1, plan.name);
                let (seed, FitContext { stage, control, .. }) = (derive_seed(context.seed, index), *context);
                let pipeline_context = PipelineContext { stage, name: &name, seed, control, warm_start: None };
                Pipeline::fit(plan, samples, context.validation.cloned(), pipeline_context)
            };
            for fold in (0..fold_count).filter(|fold| folds.contains(fold)) {
                let split = Split::from_fn(train.len(), |row| folds[row] == fold);
                let pipeline = fit_member(train.take_rows(&split.train), format!("fold {}", fold + 1))?.0;
                let probabilities = pipeline.predict(&train.x.take_rows(&split.test));
                write_member_columns(
                    &mut x,
                    index,
                    split.test.iter().map(|&row| row as usize),
                    &probabilities,
                    class_count,
                );
            }
            let (member, log) = fit_member(train.clone(), "all rows".into())?;
            members.push(member);
            epochs = epochs.max(log.epochs);
        }

        let make_feature =
            |column: usize| Feature { name: format!("probability {column}"), kind: FeatureKind::Numeric };
        let (features, input_count) = ((0..x.column_count()).map(make_feature).collect(), x.column_count());
        let stacked =
            Samples { features, x, labels: train.labels.clone(), weights: train.weights.clone(), class_count };
        let default_learner = LearnerConfig::Logistic(LogisticConfig::default());
        let final_context = FitContext { train: &stacked, validation: None, ..*context };
        let result = self.final_learner.as_deref().unwrap_or(&default_learner).fit(&final_context)?;
        let final_pipeline = Pipeline::new(input_count, Vec::new(), result.fitted, class_count).into();
        let fitted = FittedLearner::Stacking(Stacking { members, final_pipeline });
        Ok(FitResult { epochs, curves: result.curves, ..FitResult::new(fitted) })
    }
}

impl Stacking {
    pub(super) fn prepare(&mut self, input_count: usize, class_count: usize) -> Result<()> {
        require_consistent(!self.members.is_empty(), "members")?;
        self.members.iter_mut().try_for_each(|member| member.prepare(input_count, class_count))?;
        self.final_pipeline.prepare(self.members.len() * get_stacked_classes(class_count).len(), class_count)
    }

    pub(super) fn predict(&self, x: &Matrix, scratch: &mut StackingScratch, out: &mut [f32]) {
        let StackingScratch { pipelines, probabilities } = scratch;
        pipelines.resize_with(pipelines.len().max(self.members.len() + 1), Default::default);
        probabilities.resize(out.len(), 0.0);
        let [final_scratch, member_scratches @ ..] = &mut pipelines[..] else { return };
        final_scratch.x.reshape(x.row_count(), self.final_pipeline.input_count);
        for (index, (member, member_scratch)) in self.members.iter().zip(member_scratches).enumerate() {
            member_scratch.x.copy_from(x);
            member.predict_batch(member_scratch, probabilities);
            write_member_columns(&mut final_scratch.x, index, 0..x.row_count(), probabilities, member.class_count);
        }
        self.final_pipeline.predict_batch(final_scratch, out);
    }
}
