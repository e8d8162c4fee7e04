//! Logistic regression with an L2 penalty, fitted by L-BFGS.

use std::collections::VecDeque;

use flowwarden_tables::statistics::mean_and_std;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{FitContext, FitResult, FittedLearner, LearningCurve};
use crate::error::{require, require_consistent};
use crate::math::{add_scaled, dot, softmax, vectorized};
use crate::{Matrix, Result, Samples, Tensor};

/// The number of rows whose scores are computed per block.
const BLOCK_ROWS: usize = 256;
/// The number of correction pairs that L-BFGS stores.
const HISTORY_SIZE: usize = 20;

/// The hyperparameters of logistic regression.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogisticConfig {
    /// The L2 penalty relative to the summed loss: the inverse of scikit-learn's `C`.
    l2: f64,
    iterations: usize,
    /// Stop when no gradient component exceeds this magnitude.
    tolerance: f64,
}

impl Default for LogisticConfig {
    fn default() -> Self {
        Self { l2: 1.0, iterations: 200, tolerance: 1e-5 }
    }
}

/// A fitted logistic regression. With two classes, the first class's score is fixed at 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logistic {
    /// For each class, a weight for each column and then the intercept.
    pub weights: Tensor,
}

/// Writes the class probabilities of the rows of `x` from `start` on to `out`, row-major.
#[inline(always)]
fn compute_probabilities(weights: &[f32], x: &Matrix, start: usize, out: &mut [f32]) {
    let class_count = weights.len() / (x.column_count() + 1);
    let rows = out.len() / class_count;
    for (class, weights) in weights.chunks(x.column_count() + 1).enumerate() {
        let mut scores = [weights[x.column_count()]; BLOCK_ROWS];
        for (column, &weight) in x.columns().zip(weights).filter(|(_, weight)| **weight != 0.0) {
            add_scaled(&mut scores, weight, &column[start..start + rows]);
        }
        // Unscaled columns can overflow a score.
        out.chunks_mut(class_count)
            .zip(scores)
            .for_each(|(row, score)| row[class] = if score.is_nan() { 0.0 } else { score.clamp(-1e30, 1e30) });
    }
    out.chunks_mut(class_count).for_each(softmax);
}

impl Logistic {
    pub(super) fn validate(&self, input_count: usize, class_count: usize) -> Result<()> {
        require_consistent(self.weights.len() == class_count * (input_count + 1), "weights")
    }

    pub(super) fn predict(&self, x: &Matrix, out: &mut [f32]) {
        let class_count = self.weights.len() / (x.column_count() + 1);
        for (block, out) in out.chunks_mut(BLOCK_ROWS * class_count).enumerate() {
            vectorized(
                #[inline(always)]
                || compute_probabilities(&self.weights, x, block * BLOCK_ROWS, out),
            );
        }
    }
}

/// Returns the summed loss of one block of rows, and adds its gradient to `gradient`.
#[inline(always)]
fn compute_block_loss(
    weights: &[f32],
    train: &Samples,
    start: usize,
    buffer: &mut Vec<f32>,
    gradient: &mut [f64],
) -> f64 {
    let (rows, class_count) = (BLOCK_ROWS.min(train.len() - start), train.class_count);
    buffer.resize(rows * class_count, 0.0);
    compute_probabilities(weights, &train.x, start, buffer);
    let labeled = || buffer.chunks(class_count).zip(&train.labels[start..]).zip(&train.weights[start..]);
    for (class, gradient) in
        gradient.chunks_mut(train.x.column_count() + 1).enumerate().skip(usize::from(class_count == 2))
    {
        let mut errors = [0.0; BLOCK_ROWS];
        for (error, ((p, &label), weight)) in errors.iter_mut().zip(labeled()) {
            // Negligible probabilities are flushed to zero, because subnormal products are slow.
            *error = weight * (if p[class] < 1e-15 { 0.0 } else { p[class] } - f32::from(label as usize == class));
        }
        for (gradient, column) in gradient.iter_mut().zip(train.x.columns()) {
            *gradient += f64::from(dot(&errors[..rows], &column[start..start + rows]));
        }
        gradient[train.x.column_count()] += f64::from(errors.iter().sum::<f32>());
    }
    labeled().map(|((p, &label), &weight)| -f64::from(weight) * f64::from(p[label as usize]).ln()).sum()
}

fn dot_f64(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled_f64(origin: &[f64], factor: f64, step: &[f64]) -> Vec<f64> {
    origin.iter().zip(step).map(|(origin, step)| origin + factor * step).collect()
}

/// The L-BFGS two-loop recursion: the gradient times the inverse Hessian estimated from `history`.
fn compute_lbfgs_direction(gradient: &[f64], history: &VecDeque<[Vec<f64>; 2]>) -> Vec<f64> {
    let (mut direction, mut factors) = (gradient.to_vec(), Vec::new());
    for [step, gradient_change] in history.iter().rev() {
        factors.push(dot_f64(step, &direction) / dot_f64(step, gradient_change));
        direction = add_scaled_f64(&direction, -factors[factors.len() - 1], gradient_change);
    }
    let scale = history.back().map_or(1.0 / dot_f64(gradient, gradient).sqrt(), |[s, c]| dot_f64(s, c) / dot_f64(c, c));
    direction.iter_mut().for_each(|value| *value *= scale);
    for ([step, gradient_change], factor) in history.iter().zip(factors.into_iter().rev()) {
        direction = add_scaled_f64(
            &direction,
            factor - dot_f64(gradient_change, &direction) / dot_f64(step, gradient_change),
            step,
        );
    }
    direction
}

impl LogisticConfig {
    pub(super) fn validate(&self) -> Result<()> {
        require((0.0..1e30).contains(&self.l2) && self.tolerance >= 0.0, "`l2` and `tolerance` must not be negative")?;
        require(self.iterations > 0, "`iterations` must be at least 1")
    }

    /// Returns the mean penalized loss and its gradient.
    fn evaluate_objective(&self, parameters: &[f64], train: &Samples) -> (f64, Vec<f64>) {
        let weights: Vec<f32> = parameters.iter().map(|&weight| weight as f32).collect();
        // A fixed number of shards, added in order, gives the same sums for any thread count.
        let shard = |shard: usize| {
            let (mut loss, mut gradient, mut buffer) = (0.0, vec![0.0; parameters.len()], Vec::new());
            for start in (0..train.len()).step_by(BLOCK_ROWS).skip(shard).step_by(16) {
                loss += vectorized(
                    #[inline(always)]
                    || compute_block_loss(&weights, train, start, &mut buffer, &mut gradient),
                );
            }
            (loss, gradient)
        };
        let is_intercept = |index: usize| (index + 1).is_multiple_of(train.x.column_count() + 1);
        let mut gradient: Vec<f64> =
            (0..parameters.len()).map(|i| if is_intercept(i) { 0.0 } else { self.l2 * parameters[i] }).collect();
        let mut loss = dot_f64(&gradient, parameters) / 2.0;
        for shard in (0..16).into_par_iter().map(shard).collect::<Vec<_>>() {
            (loss, gradient) = (loss + shard.0, add_scaled_f64(&gradient, 1.0, &shard.1));
        }
        let total: f64 = train.class_weight_totals().iter().sum();
        (loss / total, gradient.into_iter().map(|sum| sum / total).collect())
    }

    pub(super) fn fit(&self, context: &FitContext<'_>) -> FitResult {
        let (train, task_name) = (context.train, format!("{}: logistic regression", context.name));
        let mut parameters = vec![0.0; train.class_count * (train.x.column_count() + 1)];
        let ((mut loss, mut gradient), mut history) = (self.evaluate_objective(&parameters, train), VecDeque::new());
        let mut curve =
            LearningCurve { name: "penalised log loss".into(), unit: "iteration".into(), ..LearningCurve::default() };
        while curve.train.len() < self.iterations && gradient.iter().any(|partial| partial.abs() > self.tolerance) {
            let ascent = compute_lbfgs_direction(&gradient, &history);
            let armijo_bound = |step_size: f64| loss - 1e-4 * step_size * dot_f64(&gradient, &ascent);
            let mut attempts = (0..30).map(|halvings| 0.5_f64.powi(halvings)).map(|step_size| {
                let next = add_scaled_f64(&parameters, -step_size, &ascent);
                (step_size, self.evaluate_objective(&next, train), next)
            });
            let Some((_, (next_loss, next_gradient), next)) =
                attempts.find(|(step_size, (loss, _), _)| *loss < armijo_bound(*step_size))
            else {
                break;
            };
            let pair = [add_scaled_f64(&next, -1.0, &parameters), add_scaled_f64(&next_gradient, -1.0, &gradient)];
            history.extend((dot_f64(&pair[0], &pair[1]) > 0.0).then_some(pair));
            history.drain(..history.len().saturating_sub(HISTORY_SIZE));
            (parameters, loss, gradient) = (next, next_loss, next_gradient);
            curve.train.push(loss as f32);
            context.control.report_progress(&task_name, curve.train.len(), self.iterations, &format!("loss {loss:.4}"));
            if context.control.is_stop_requested() {
                break;
            }
        }
        let weight_magnitude = |column: usize| {
            parameters.chunks(train.x.column_count() + 1).map(|weights| weights[column].abs()).sum::<f64>()
        };
        let importance = train
            .x
            .columns()
            .enumerate()
            .map(|(c, values)| (weight_magnitude(c) * mean_and_std(values).1) as f32)
            .collect();
        let fitted = FittedLearner::Logistic(Logistic {
            weights: Tensor(parameters.iter().map(|&weight| weight as f32).collect()),
        });
        FitResult { epochs: curve.train.len(), curves: vec![curve], importance, ..FitResult::new(fitted) }
    }
}
