//! A pipeline: the preprocessing steps and the learner of one recipe.

mod plan;
mod preprocess;

use std::time::Instant;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub(crate) use self::plan::{Plan, ThresholdRule};
pub use self::preprocess::{PreprocessedData, StepLog};
use crate::learners::{self, FitContext, FittedLearner, LearningCurve};
use crate::math::normalize;
use crate::steps::Transform;
use crate::{Error, Matrix, Result, Samples, Stage, TrainingControl};

/// The rows per prediction batch: enough to fill SIMD vectors, and few enough to stay in the cache.
pub(crate) const BATCH_ROWS: usize = 256;

/// Fitted transforms and a fitted learner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pipeline {
    /// The number of input columns.
    #[serde(rename = "inputs")]
    pub input_count: usize,
    transforms: Vec<Transform>,
    learner: FittedLearner,
    /// The number of classes.
    #[serde(rename = "classes")]
    pub class_count: usize,
    /// The transforms that prediction applies, if the scaling was folded into a network's weights.
    #[serde(skip)]
    inference_transforms: Option<Vec<Transform>>,
}

/// The training log of a pipeline.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PipelineLog {
    /// The input rows, followed by each step.
    pub steps: Vec<StepLog>,
    /// The learner's input columns.
    pub features: Vec<String>,
    /// The learner's passes over the rows.
    pub epochs: usize,
    /// The duration of the learner's fit.
    pub seconds: f64,
    /// The learner's curves.
    #[serde(skip)]
    pub curves: Vec<LearningCurve>,
    /// The normalized importance of each input column. Empty if the learner has no such measure.
    #[serde(skip)]
    pub importance: Vec<f32>,
}

/// The inputs of a pipeline's fit, other than the rows.
#[derive(Clone, Copy)]
pub(crate) struct PipelineContext<'a> {
    pub stage: Stage,
    pub name: &'a str,
    pub seed: u64,
    pub control: &'a TrainingControl,
    /// A saved pipeline whose transforms are reused and whose learner is trained further.
    pub warm_start: Option<&'a Pipeline>,
}

/// Buffers that prediction reuses.
#[derive(Default)]
pub(crate) struct PipelineScratch {
    /// The rows to predict. Prediction overwrites them.
    pub x: Matrix,
    transform_buffer: Matrix,
    learner: learners::LearnerScratch,
}

impl Pipeline {
    /// Builds a pipeline from fitted transforms and a fitted learner.
    pub fn new(input_count: usize, transforms: Vec<Transform>, learner: FittedLearner, class_count: usize) -> Self {
        let mut pipeline = Self { input_count, transforms, learner, class_count, inference_transforms: None };
        pipeline.build_network_predictor();
        pipeline
    }

    fn build_network_predictor(&mut self) {
        if let FittedLearner::Network(network) = &mut self.learner {
            self.inference_transforms = network.build_predictor(&self.transforms);
        }
    }

    /// The fitted transforms, in order.
    pub fn transforms(&self) -> &[Transform] {
        &self.transforms
    }

    /// The fitted learner.
    pub fn learner(&self) -> &FittedLearner {
        &self.learner
    }

    pub(crate) fn fit(
        plan: &Plan,
        train: Samples,
        validation: Option<Samples>,
        context: PipelineContext<'_>,
    ) -> Result<(Self, PipelineLog)> {
        let (input_count, class_count) = (train.x.column_count(), train.class_count);
        if context.warm_start.is_some() && !plan.learner.supports_warm_start() {
            return Err(Error::Fit(
                "only networks and boosted trees can be trained further\n  train a new model on the old and new rows together"
                    .into(),
            ));
        }
        let PreprocessedData { train, validation, transforms, steps } =
            PreprocessedData::new(plan, train, validation, context)?;
        let start_time = Instant::now();
        let PipelineContext { stage, name, seed, control, warm_start } = context;
        let warm_start = warm_start.map(|warm_start| &warm_start.learner);
        let fit_context =
            FitContext { train: &train, validation: validation.as_ref(), stage, name, seed, control, warm_start };
        let result = plan.learner.fit(&fit_context)?;
        let seconds = start_time.elapsed().as_secs_f64();
        let pipeline = Self::new(input_count, transforms, result.fitted, class_count);
        let mut importance = result.importance;
        if !importance.is_empty() {
            importance = pipeline.map_importance_to_inputs(importance);
            normalize(&mut importance);
        }
        let features = train.features.into_iter().map(|feature| feature.name).collect();
        Ok((
            pipeline,
            PipelineLog { steps, features, epochs: result.epochs, seconds, curves: result.curves, importance },
        ))
    }

    /// The pipeline of a stage that has one class.
    pub(crate) fn one_class(input_count: usize) -> Self {
        Self::new(input_count, Vec::new(), FittedLearner::OneClass, 1)
    }

    /// Validates a deserialized pipeline, and builds the state that is not stored.
    pub(crate) fn prepare(&mut self, input_count: usize, class_count: usize) -> Result<()> {
        crate::error::require_consistent(
            (self.input_count, self.class_count) == (input_count, class_count),
            "columns and classes",
        )?;
        let width = self.transforms.iter().try_fold(input_count, |width, transform| transform.validate(width))?;
        self.learner.prepare(width, class_count).map(|()| self.build_network_predictor())
    }

    /// Maps the importance of the learner's features back to the input columns.
    fn map_importance_to_inputs(&self, importance: Vec<f32>) -> Vec<f32> {
        let mut widths = vec![self.input_count];
        self.transforms
            .iter()
            .for_each(|transform| widths.push(transform.validate(widths[widths.len() - 1]).unwrap_or(0)));
        self.transforms.iter().zip(widths).rev().fold(importance, |importance, (transform, input_count)| {
            transform.map_importance_to_inputs(importance, input_count)
        })
    }

    /// Whether this input column can affect a prediction.
    pub(crate) fn uses_column(&self, column: usize) -> bool {
        !self.transforms.is_empty() || self.learner.ensemble().is_none_or(|ensemble| ensemble.uses_column(column))
    }

    /// Writes the class probabilities of each row of `scratch.x` to that row of `out`.
    pub(crate) fn predict_batch(&self, scratch: &mut PipelineScratch, out: &mut [f32]) {
        let transforms = self.inference_transforms.as_ref().unwrap_or(&self.transforms);
        transforms.iter().for_each(|transform| transform.apply(&mut scratch.x, &mut scratch.transform_buffer));
        self.learner.predict(&scratch.x, &mut scratch.learner, out);
    }

    /// Returns the class probabilities of each row, row-major, computed on all threads.
    pub fn predict(&self, x: &Matrix) -> Vec<f32> {
        self.predict_with(x.row_count(), |column, start, target| {
            target.copy_from_slice(&x.column(column)[start..][..target.len()])
        })
    }

    /// As [`Self::predict`], for rows that `fill(column, first_row, target)` supplies, at most 256 values at a time.
    pub fn predict_with(&self, row_count: usize, fill: impl Fn(usize, usize, &mut [f32]) + Sync) -> Vec<f32> {
        let mut out = vec![0.0; row_count * self.class_count];
        out.par_chunks_mut(BATCH_ROWS * self.class_count).enumerate().for_each_init(
            PipelineScratch::default,
            |scratch, (batch, out)| {
                scratch.x.reshape(out.len() / self.class_count, self.input_count);
                for (column, target) in
                    scratch.x.columns_mut().enumerate().filter(|(column, _)| self.uses_column(*column))
                {
                    fill(column, batch * BATCH_ROWS, target);
                }
                self.predict_batch(scratch, out);
            },
        );
        out
    }
}
