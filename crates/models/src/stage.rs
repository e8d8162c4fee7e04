//! Fitting one stage of a task: its rows, the validation split, the choice among alternatives and the threshold.

use std::time::Instant;

use flowwarden_tables::split::{Split, SplitMethod};
use flowwarden_tables::{Class, Table, take};
use serde::Serialize;

use crate::evaluation::{ConfusionMatrix, ThresholdCurve};
use crate::math::argmax;
use crate::model::attack_probability;
use crate::pipeline::{PipelineContext, Plan, ThresholdRule};
use crate::recipe::ConditionContext;
use crate::{Error, Matrix, Pipeline, PipelineLog, Recipe, Result, Samples, Stage};

/// The fraction of rows held out if validation rows are needed and the recipe does not set `validation`.
const DEFAULT_VALIDATION_FRACTION: f64 = 0.1;

/// The validation metrics of one alternative of a recipe.
#[derive(Clone, Debug, Serialize)]
pub struct AlternativeResult {
    /// Its name in the recipe.
    pub name: String,
    /// Its accuracy.
    pub accuracy: f64,
    /// Its macro-F1, by which the best is chosen.
    pub macro_f1: f64,
    /// Its time to predict one row.
    pub microseconds_per_row: f64,
    /// Whether it was chosen.
    pub chosen: bool,
    /// Its learner's input columns.
    pub features: Vec<String>,
}

/// The training log of one stage of a model.
#[derive(Clone, Debug, Serialize)]
pub struct StageLog {
    /// The stage.
    pub stage: Stage,
    /// The names of its classes.
    pub classes: Vec<String>,
    /// The number of validation rows.
    pub validation_rows: usize,
    /// The log of the chosen pipeline.
    #[serde(flatten)]
    pub pipeline: PipelineLog,
    /// Every alternative, if the recipe has any.
    pub alternatives: Vec<AlternativeResult>,
}

/// The importance of each of `column_count` input columns, summed over the stages.
pub fn sum_importance(stages: &[StageLog], column_count: usize) -> Vec<f64> {
    let sum = |column: usize| stages.iter().filter_map(|stage| stage.pipeline.importance.get(column)).sum::<f32>();
    (0..column_count).map(|column| sum(column).into()).collect()
}

/// One stage's view of a table.
pub(crate) struct StageDataset<'a> {
    table: &'a Table,
    stage: Stage,
    pub classes: Vec<Class>,
    pub model_classes: Vec<usize>,
    /// For each class of the table, its index in this stage, if the stage includes it.
    class_indices: Vec<Option<u32>>,
}

/// Held-out rows, with the number of input rows that each represents. Thresholds and alternatives are chosen per input
/// row.
pub(crate) struct ValidationRows {
    pub samples: Samples,
    counts: Vec<u32>,
}

pub(crate) struct StageFit {
    pub pipeline: Pipeline,
    pub alternative: String,
    pub threshold: Option<f32>,
    pub log: StageLog,
}

impl<'a> StageDataset<'a> {
    pub fn new(table: &'a Table, model_classes: &[Class], stage: Stage) -> Self {
        if stage == Stage::Binary {
            let class_indices = table.classes.iter().map(|class| Some(u32::from(!class.benign))).collect();
            let classes = Class::binary_classes();
            return Self { table, stage, classes, model_classes: Vec::new(), class_indices };
        }
        let is_in_stage = |class: &Class| stage == Stage::Multiclass || class.benign == (stage == Stage::BenignType);
        let (model_classes, classes): (_, Vec<_>) =
            model_classes.iter().cloned().enumerate().filter(|(_, c)| is_in_stage(c)).unzip();
        let class_indices = table
            .classes
            .iter()
            .map(|class| classes.iter().position(|stage_class| stage_class == class).map(|n| n as u32))
            .collect();
        Self { table, stage, classes, model_classes, class_indices }
    }

    pub fn has_rows(&self) -> bool {
        self.table.labels.iter().any(|&label| self.class_indices[label as usize].is_some())
    }

    pub fn get_plans(&self, recipe: &Recipe) -> Result<Vec<Plan>> {
        recipe.resolve_plans(ConditionContext { stage: self.stage, data_tags: Some(&self.table.origin.tags) })
    }

    /// Each row's sample weight times its count. The counts of each group of equal features are scaled to sum to their
    /// total to the `power`, which preserves the proportions of conflicting labels.
    fn compute_weights(&self, first_equal_rows: &[u32], power: f64) -> Vec<f32> {
        let mut weights = self.table.weights.clone().unwrap_or_else(|| vec![1.0; self.table.len()]);
        let Some(counts) = &self.table.counts else { return weights };
        let mut totals = vec![0.0; counts.len()];
        for (&group, &count) in first_equal_rows.iter().zip(counts) {
            totals[group as usize] += f64::from(count);
        }
        for ((weight, &group), &count) in weights.iter_mut().zip(first_equal_rows).zip(counts) {
            *weight *= (f64::from(count) * totals[group as usize].powf(power - 1.0)) as f32;
        }
        weights
    }

    fn get_class_index(&self, row: u32) -> Option<u32> {
        self.class_indices[self.table.labels[row as usize] as usize]
    }

    fn gather_samples(&self, rows: &[u32], weights: &[f32]) -> Samples {
        let table = self.table;
        Samples {
            features: table.columns.iter().map(|column| (&column.field).into()).collect(),
            x: Matrix::gather(&table.columns.iter().map(|column| &column.values[..]).collect::<Vec<_>>(), rows),
            labels: rows.iter().filter_map(|&row| self.get_class_index(row)).collect(),
            weights: take(weights, rows),
            class_count: self.classes.len(),
        }
    }

    /// Returns the training rows, and validation rows if they are needed and the table is large enough.
    pub fn split_validation(&self, plans: &[Plan], seed: u64) -> (Samples, Option<ValidationRows>) {
        let tunes_threshold =
            matches!(plans[0].threshold, Some(ThresholdRule::Youden(_) | ThresholdRule::FalseAlarms { .. }));
        let needs_validation = plans.len() > 1
            || (tunes_threshold && self.has_benign_and_attack())
            || plans[0].learner.requires_validation();
        let fraction = plans[0].validation.unwrap_or(if needs_validation { DEFAULT_VALIDATION_FRACTION } else { 0.0 });
        let table = self.table;
        let groups = if table.counts.is_some() { table.first_equal_rows() } else { (0..table.len() as u32).collect() };
        let split = (fraction > 0.0)
            .then(|| SplitMethod::default_for(table).split_groups(table, &groups, fraction, !seed).ok())
            .flatten();
        let Split { mut train, mut test } = split.unwrap_or_else(|| Split::from_fn(table.len(), |_| false));
        for rows in [&mut train, &mut test] {
            rows.retain(|&row| self.get_class_index(row).is_some());
        }
        let weights = self.compute_weights(&groups, plans[0].get_count_power());
        let validation = (!test.is_empty()).then(|| ValidationRows {
            samples: self.gather_samples(&test, &weights),
            counts: test.iter().map(|&row| table.get_count(row)).collect(),
        });
        (self.gather_samples(&train, &weights), validation)
    }

    fn has_benign_and_attack(&self) -> bool {
        self.classes.iter().any(|class| class.benign != self.classes[0].benign)
    }

    /// Fits each plan, and keeps the one with the best macro-F1 on the validation rows.
    pub fn fit(&self, plans: &[Plan], split_seed: u64, context: PipelineContext<'_>) -> Result<StageFit> {
        let (train, validation) = self.split_validation(plans, split_seed);
        if train.is_empty() {
            return Err(Error::Fit(format!("there are no rows for the {} stage", self.stage)));
        }
        let mut alternatives = Vec::new();
        let (plan, (pipeline, log)) = if let [plan] = plans {
            (plan, Pipeline::fit(plan, train, validation.as_ref().map(|rows| rows.samples.clone()), context)?)
        } else {
            let validation =
                validation.as_ref().ok_or_else(|| make_validation_error("choose among the alternatives"))?;
            let mut fitted = Vec::new();
            for plan in plans {
                let name = format!("{}, {}", context.name, plan.name);
                let (pipeline, log) = match Pipeline::fit(
                    plan,
                    train.clone(),
                    Some(validation.samples.clone()),
                    PipelineContext { name: &name, ..context },
                ) {
                    Err(Error::Interrupted) if !fitted.is_empty() => break,
                    result => result?,
                };
                alternatives.push(evaluate_alternative(plan, &pipeline, &log, validation));
                fitted.push((pipeline, log));
                if context.control.is_stop_requested() {
                    break;
                }
            }
            let best = argmax(&alternatives.iter().map(|alternative| alternative.macro_f1 as f32).collect::<Vec<_>>());
            alternatives[best].chosen = true;
            (&plans[best], fitted.swap_remove(best))
        };
        let threshold = plan.threshold.filter(|_| self.has_benign_and_attack());
        let threshold =
            threshold.map(|rule| self.choose_threshold(rule, &pipeline, validation.as_ref())).transpose()?;
        let classes = self.classes.iter().map(|class| class.name.clone()).collect();
        let validation_rows = validation.map_or(0, |rows| rows.samples.len());
        let log = StageLog { stage: self.stage, classes, validation_rows, pipeline: log, alternatives };
        Ok(StageFit { pipeline, alternative: plan.name.clone(), threshold, log })
    }

    fn choose_threshold(
        &self,
        rule: ThresholdRule,
        pipeline: &Pipeline,
        validation: Option<&ValidationRows>,
    ) -> Result<f32> {
        let build_curve = |ValidationRows { samples, counts }: &ValidationRows| {
            let probabilities = pipeline.predict(&samples.x);
            let scores = probabilities.chunks(self.classes.len()).map(|row| attack_probability(&self.classes, row));
            let rows = scores.zip(&samples.labels).zip(counts);
            ThresholdCurve::from_counts(
                rows.map(|((score, &label), &count)| (score, !self.classes[label as usize].benign, count)),
            )
        };
        let get_curve = || validation.and_then(build_curve).ok_or_else(|| make_validation_error("choose a threshold"));
        Ok(match rule {
            ThresholdRule::Fixed(threshold) => threshold,
            ThresholdRule::Youden(_) => get_curve()?.youden_threshold(),
            ThresholdRule::FalseAlarms { false_alarms } => get_curve()?.threshold_for_false_positive_rate(false_alarms),
        })
    }
}

fn make_validation_error(purpose: &str) -> Error {
    Error::Fit(format!("there are too few validation rows to {purpose}\n  provide more rows, or raise `validation`"))
}

fn evaluate_alternative(
    plan: &Plan,
    pipeline: &Pipeline,
    log: &PipelineLog,
    ValidationRows { samples: validation, counts }: &ValidationRows,
) -> AlternativeResult {
    let start_time = Instant::now();
    let probabilities = pipeline.predict(&validation.x);
    let microseconds_per_row = start_time.elapsed().as_secs_f64() * 1e6 / validation.len() as f64;
    let rows = validation.labels.iter().zip(probabilities.chunks(pipeline.class_count)).zip(counts);
    let cells = rows.map(|((&label, probabilities), &count)| (label as usize, argmax(probabilities), count.into()));
    let confusion = ConfusionMatrix::from_counts(pipeline.class_count, cells);
    AlternativeResult {
        name: plan.name.clone(),
        accuracy: confusion.accuracy(),
        macro_f1: confusion.macro_scores().f1,
        microseconds_per_row,
        chosen: false,
        features: log.features.clone(),
    }
}
