//! Fits the preprocessing steps of a plan, and applies them to the training and validation rows.

use std::time::Instant;

use serde::Serialize;

use super::{PipelineContext, Plan};
use crate::math::derive_seed;
use crate::steps::{Step, Transform, WorkContext};
use crate::{Error, FeatureKind, Matrix, Result, Samples};

/// The effect of one step on the training rows.
#[derive(Clone, Debug, Serialize)]
pub struct StepLog {
    /// The step's type.
    pub step: String,
    /// The number of rows of each class after the step.
    pub rows: Vec<usize>,
    /// The number of columns after the step.
    pub columns: usize,
    /// The duration of the step.
    pub seconds: f64,
    /// Whether it counts as resampling.
    #[serde(skip)]
    pub is_resampling: bool,
}

/// The rows after the preprocessing steps, as the learner receives them.
pub struct PreprocessedData {
    /// The training rows.
    pub train: Samples,
    /// The validation rows.
    pub validation: Option<Samples>,
    /// The fitted transforms, to apply to other rows.
    pub transforms: Vec<Transform>,
    /// The input rows, followed by each step.
    pub steps: Vec<StepLog>,
}

impl PreprocessedData {
    pub(crate) fn new(
        plan: &Plan,
        train: Samples,
        validation: Option<Samples>,
        context: PipelineContext<'_>,
    ) -> Result<Self> {
        let mut data = Self { train, validation, transforms: Vec::new(), steps: Vec::new() };
        data.log_step("input".into(), Instant::now(), false);
        let mut is_imputed = false;
        for step in plan.steps.iter().map(Some).chain([None]) {
            if step.map_or(plan.learner.requires_finite_numbers(), Step::requires_finite_numbers) {
                let [impute, one_hot] = Step::NUMERIC_CONVERSION;
                if !std::mem::replace(&mut is_imputed, true) {
                    data.run_step(&impute, context)?;
                }
                if data.train.features.iter().any(|feature| matches!(feature.kind, FeatureKind::Categorical(_))) {
                    data.run_step(&one_hot, context)?;
                }
            }
            if let Some(step) = step {
                // An unseen category has no index, so `ordinal` can introduce new missing values.
                is_imputed = matches!(step, Step::Impute { .. }) || (is_imputed && !matches!(step, Step::Ordinal {}));
                data.run_step(step, context)?;
            }
        }
        Ok(data)
    }

    fn run_step(&mut self, step: &Step, context: PipelineContext<'_>) -> Result<()> {
        let (start_time, task_name) = (Instant::now(), format!("{}: {}", context.name, step.name()));
        context.control.report_progress(&task_name, 0, 1, "");
        let transform = match context.warm_start.filter(|_| step.produces_transform()) {
            Some(warm_start) => {
                let saved = warm_start
                    .transforms
                    .get(self.transforms.len())
                    .filter(|t| t.validate(self.train.x.column_count()).is_ok());
                Some(
                    saved.ok_or_else(|| Error::Fit("the saved model has other steps than this recipe".into()))?.clone(),
                )
            }
            None => {
                let seed = derive_seed(context.seed, self.steps.len());
                step.fit(&mut self.train, WorkContext { seed, task_name: &task_name, control: context.control })?
            }
        };
        if let Some(transform) = transform {
            for samples in [Some(&mut self.train), self.validation.as_mut()].into_iter().flatten() {
                transform.apply(&mut samples.x, &mut Matrix::default());
                samples.features = transform.output_features(&samples.features);
            }
            self.transforms.push(transform);
        }
        self.log_step(step.name(), start_time, step.is_resampling());
        Ok(())
    }

    fn log_step(&mut self, step: String, start_time: Instant, is_resampling: bool) {
        let mut rows = vec![0; self.train.class_count];
        self.train.labels.iter().for_each(|&label| rows[label as usize] += 1);
        let (columns, seconds) = (self.train.x.column_count(), start_time.elapsed().as_secs_f64());
        self.steps.push(StepLog { step, rows, columns, seconds, is_resampling });
    }
}
