//! Second-order gradient boosting of trees.

mod loss;

use std::collections::BTreeMap;

use flowwarden_tables::{name_key, take};
use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::loss::{RowSampling, RunningScores};
use super::{FitContext, FitResult, FittedLearner, LearningCurve};
use crate::error::require;
use crate::math::{derive_seed, new_rng, sigmoid, softmax, vectorized};
use crate::trees::{
    self, BinnedMatrix, CodedTree, Ensemble, GradientPair, HistogramBuilder, NewtonConfig, NewtonCriterion, grow_tree,
};
use crate::{Error, FeatureKind, Matrix, Result};

/// The hyperparameters of gradient boosting.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BoostingConfig {
    /// The number of rounds. Each adds one tree, or one per class if there are more than two classes.
    rounds: usize,
    depth: usize,
    #[serde(rename = "rate")]
    learning_rate: f64,
    l2: f64,
    min_hessian: f64,
    min_gain: f64,
    /// The maximum magnitude of a leaf value before the learning rate is applied (XGBoost's `max_delta_step`).
    max_step: f64,
    #[serde(rename = "row_share")]
    row_fraction: f64,
    #[serde(rename = "column_share")]
    column_fraction: f64,
    /// The absolute gradient below which a row is subsampled, because it is already well fitted.
    #[serde(rename = "trim")]
    trim_threshold: f32,
    /// The number of rounds without a lower validation loss after which to stop. 0 disables early stopping.
    pub(super) patience: usize,
    /// Monotone constraints by column name: 1 if the attack score must not decrease with the column, -1 if it must not
    /// increase.
    monotone: BTreeMap<String, i8>,
}

impl Default for BoostingConfig {
    fn default() -> Self {
        Self {
            rounds: 100,
            depth: 6,
            learning_rate: 0.3,
            l2: 1.0,
            min_hessian: 1.0,
            min_gain: 0.0,
            max_step: f64::INFINITY,
            row_fraction: 1.0,
            column_fraction: 1.0,
            trim_threshold: 0.0,
            patience: 0,
            monotone: BTreeMap::new(),
        }
    }
}

/// Boosted trees, with one raw score for two classes and otherwise one per class.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoostedTrees {
    /// The trees.
    pub ensemble: Ensemble,
}

impl BoostedTrees {
    pub(super) fn class_count(&self) -> usize {
        self.ensemble.base.len().max(2)
    }

    pub(super) fn predict(&self, x: &Matrix, scratch: &mut trees::EnsembleScratch, out: &mut [f32]) {
        let output_count = self.ensemble.base.len();
        self.ensemble.write_scores(x, scratch, &mut out[..x.row_count() * output_count]);
        vectorized(
            #[inline(always)]
            || {
                if output_count > 1 {
                    return out.chunks_exact_mut(output_count).for_each(softmax);
                }
                out[..x.row_count()].iter_mut().for_each(|score| *score = sigmoid(*score));
                for row in (0..x.row_count()).rev() {
                    (out[2 * row + 1], out[2 * row]) = (out[row], 1.0 - out[row]);
                }
            },
        );
    }
}

impl BoostingConfig {
    pub(super) fn validate(&self) -> Result<()> {
        let is_fraction = |is_fraction: f64| is_fraction > 0.0 && is_fraction <= 1.0;
        require((1..=100_000).contains(&self.rounds), "`rounds` must be from 1 to 100000")?;
        require((1..=32).contains(&self.depth), "`depth` must be from 1 to 32")?;
        require(
            [self.learning_rate, self.row_fraction, self.column_fraction].into_iter().all(is_fraction),
            "`rate`, `row_share` and `column_share` must be above 0 and at most 1",
        )?;
        require(
            [self.l2, self.min_hessian, self.min_gain].iter().all(|v| (0.0..1e30).contains(v)),
            "`l2`, `min_hessian` and `min_gain` must not be negative",
        )?;
        require((0.0..=0.5).contains(&self.trim_threshold), "`trim` must be from 0 to 0.5")?;
        require(self.max_step > 0.0, "`max_step` must be above 0")?;
        require(
            self.monotone.values().all(|direction| (-1..=1).contains(direction)),
            "a `monotone` direction is 1, 0 or -1",
        )
    }

    /// Monotone constraints refer to attack against benign, so they apply only to the binary stage.
    fn get_monotone_directions(&self, context: &FitContext<'_>) -> Result<Vec<i8>> {
        let mut directions = vec![0; context.train.features.len()];
        for (name, &direction) in self.monotone.iter().filter(|_| context.stage == crate::Stage::Binary) {
            let column = context
                .train
                .features
                .iter()
                .position(|f| f.kind == FeatureKind::Numeric && name_key(&f.name) == name_key(name));
            let unknown = || Error::Fit(format!("`monotone` names `{name}`, which is not a numeric column here"));
            directions[column.ok_or_else(unknown)?] = direction;
        }
        Ok(directions)
    }

    pub(super) fn fit(&self, context: &FitContext<'_>) -> Result<FitResult> {
        let train = context.train;
        let split_config = NewtonConfig {
            learning_rate: self.learning_rate,
            l2: self.l2.max(1e-9),
            min_hessian: self.min_hessian.max(1e-9),
            min_gain: self.min_gain,
            max_step: self.max_step,
            column_fraction: self.column_fraction,
            directions: self.get_monotone_directions(context)?,
        };
        let initial_ensemble = match context.warm_start {
            Some(FittedLearner::Boosted(warm_start)) => Some(&warm_start.ensemble),
            Some(_) => {
                return Err(Error::Fit("this recipe boosts trees, but the saved model has another learner".into()));
            }
            None => None,
        };
        let mut binned = BinnedMatrix::extending(initial_ensemble, train);
        let order = binned.sort_by_density();
        let labels = take(&train.labels, &order);
        let histograms = HistogramBuilder::new(&binned);
        let totals = train.class_weight_totals();
        let total_weight: f64 = totals.iter().sum();
        let prior = |class: usize| (totals[class] / total_weight).max(1e-9).ln() as f32;
        let base = match initial_ensemble {
            Some(initial_ensemble) => initial_ensemble.base.clone(),
            None if train.class_count == 2 => vec![prior(1) - prior(0)],
            None => vec![0.0; train.class_count],
        };
        let mut trees = initial_ensemble.map_or_else(Vec::new, |initial_ensemble| initial_ensemble.trees.clone());
        let initial_trees: Vec<CodedTree> = trees.iter().map(|tree| binned.encode_tree(tree)).collect();
        let rounding_bias = 3.0 * (total_weight + train.len() as f64).log2().ceil().exp2();
        let mut sampling = RowSampling {
            uniforms: vec![1.0; train.len()],
            weights: take(&train.weights, &order),
            trim_threshold: self.trim_threshold,
            rounding_bias,
        };

        let mut scores = RunningScores::new(&labels, &binned, &base, &initial_trees);
        let validation_scores = context.validation.map(|samples| (samples, binned.bin_rows(&samples.x)));
        let mut validation_scores = validation_scores
            .as_ref()
            .map(|(samples, binned)| RunningScores::new(&samples.labels, binned, &base, &initial_trees));
        let worker_count = rayon::current_num_threads().min(base.len());
        let buffers = std::sync::Mutex::new(Vec::with_capacity(worker_count));
        let mut curve = LearningCurve { name: "log loss".into(), unit: "round".into(), ..LearningCurve::default() };
        let (mut importance, mut best_round_count) = (vec![0.0; binned.column_count()], 0);
        let task_name = format!("{}: boosting", context.name);
        for round in 0..self.rounds {
            if self.row_fraction < 1.0 || self.trim_threshold > 0.0 {
                let mut rng = new_rng(context.seed, round);
                sampling.uniforms.fill_with(|| (1.0 - rng.random::<f32>()) / self.row_fraction as f32);
            }
            let grow_output_tree = |output: usize| {
                let reused = buffers.lock().ok().and_then(|mut buffers| buffers.pop());
                let (mut pairs, mut rows) =
                    reused.unwrap_or_else(|| (vec![GradientPair::default(); train.len()], vec![0; 2 * train.len()]));
                let count = scores.compute_derivatives(output, &sampling, &mut pairs, &mut rows);
                let seed = derive_seed(derive_seed(context.seed, round), output);
                let criterion = NewtonCriterion {
                    binned: &binned,
                    histogram_builder: &histograms,
                    config: &split_config,
                    pairs: &pairs,
                    seed,
                };
                let (active_rows, scratch) = rows.split_at_mut(count);
                let grown = grow_tree(&binned, &criterion, self.depth, active_rows, scratch);
                if let Ok(mut buffers) = buffers.lock() {
                    buffers.push((pairs, rows));
                }
                grown
            };
            let grown: Vec<_> = (0..base.len()).into_par_iter().with_max_len(1).map(grow_output_tree).collect();
            let coded: Vec<_> = grown.iter().map(|grown| binned.encode_tree(&grown.tree)).collect();
            grown.iter().flat_map(|grown| &grown.gains).for_each(|&(column, gain)| importance[column] += gain as f32);
            trees.extend(grown.into_iter().map(|grown| grown.tree));
            curve.train.push(scores.add_trees(&coded));
            curve.validation.extend(validation_scores.as_mut().map(|scores| scores.add_trees(&coded)));
            context.control.report_progress(
                &task_name,
                round + 1,
                self.rounds,
                &format!("loss {:.4}", curve.train[round]),
            );

            let uses_early_stopping = self.patience > 0 && best_round_count > 0 && validation_scores.is_some();
            if !uses_early_stopping || curve.validation[round] < curve.validation[best_round_count - 1] {
                best_round_count = round + 1;
            }
            if context.control.is_stop_requested()
                || (uses_early_stopping && round + 1 - best_round_count >= self.patience)
            {
                break;
            }
        }
        trees.truncate(initial_trees.len() + best_round_count * base.len());
        let fitted =
            FittedLearner::Boosted(BoostedTrees { ensemble: Ensemble::new(base, 1, trees, binned.column_count())? });
        Ok(FitResult { epochs: curve.train.len(), curves: vec![curve], importance, ..FitResult::new(fitted) })
    }
}
