//! The support vector machine, with one binary machine for each pair of classes.
//!
//! A sigmoid converts each pair's decision value to a probability, and the pairs are coupled as by Price et al. (1994).
//! The sigmoid has no intercept, so the predicted class of two is the sign of the decision value.

mod kernel;
mod solver;

use std::sync::atomic::{AtomicUsize, Ordering};

use flowwarden_tables::statistics::mean_and_std;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::kernel::{Kernel, KernelKind};
use self::solver::BinaryProblem;
use super::{FitContext, FitResult, FittedLearner};
use crate::error::{require, require_consistent};
use crate::math::{add_scaled, exp, normalize};
use crate::{Error, Matrix, Result, Samples, Tensor, sample_balanced};

/// The maximum number of classes, whose pairs each need a machine.
const MAX_CLASSES: usize = 100;

/// The hyperparameters of a support vector machine.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SvmConfig {
    kernel: KernelKind,
    /// The cost of a margin violation: scikit-learn's `C`.
    cost: f64,
    /// The RBF kernel's coefficient. The default is the reciprocal of the column count times the variance of all values.
    gamma: Option<f32>,
    tolerance: f64,
    /// The maximum number of training rows, because the time grows with their square.
    max_rows: usize,
}

impl Default for SvmConfig {
    fn default() -> Self {
        Self { kernel: KernelKind::Rbf, cost: 1.0, gamma: None, tolerance: 1e-3, max_rows: 20_000 }
    }
}

/// A fitted support vector machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Svm {
    kernel: Kernel,
    /// The support vectors, row-major, and the class of each.
    vectors: Tensor,
    labels: Tensor<u32>,
    /// For each support vector, its coefficient in the machine of its class against each class.
    coefficients: Tensor,
    /// For each pair of classes at its [`get_pair_index`], the bias of its decision value and the slope of its sigmoid. A
    /// positive value predicts the higher class.
    biases: Tensor,
    slopes: Tensor,
}

fn get_pair_index(a: usize, b: usize) -> usize {
    a.max(b) * (a.max(b) - 1) / 2 + a.min(b)
}

/// Fits the slope of Platt's sigmoid to the `decisions` of `problem`, by bisection of the likelihood's derivative.
fn fit_sigmoid_slope(problem: &BinaryProblem, decisions: &[f64]) -> f64 {
    let positive_count = (0..decisions.len()).filter(|&row| problem.get_target(row) > 0.0).count();
    // Platt's smoothed targets keep the slope finite on separable rows.
    let error_rates = [decisions.len() - positive_count, positive_count].map(|count| 1.0 / (count as f64 + 2.0));
    let compute_derivative = |slope: f64| {
        let compute_term = |(row, decision): (usize, &f64)| {
            let target = problem.get_target(row);
            let margin = target * decision;
            margin * (1.0 / (1.0 + (slope * margin).exp()) - error_rates[usize::from(target > 0.0)])
        };
        decisions.iter().enumerate().map(compute_term).sum::<f64>()
    };
    let [mut low, mut high] = [0.1, 100.0];
    for _ in 0..20 {
        let middle = f64::sqrt(low * high);
        *if compute_derivative(middle) > 0.0 { &mut low } else { &mut high } = middle;
    }
    low
}

impl SvmConfig {
    pub(super) fn validate(&self) -> Result<()> {
        require(self.cost > 0.0 && self.cost <= 1e9, "`cost` must be above 0 and at most 1e9")?;
        require(self.gamma.is_none_or(|gamma| gamma > 0.0 && gamma.is_finite()), "`gamma` must be above 0")?;
        require(self.tolerance > 0.0 && self.tolerance < 1.0, "`tolerance` must be between 0 and 1")?;
        require(self.max_rows >= 2, "`max_rows` must be at least 2")
    }

    /// Samples the largest classes down to `max_rows` rows in all. Each class keeps its total weight.
    fn sample_rows(&self, train: &Samples) -> Samples {
        let mut sample =
            train.take_rows(&sample_balanced(&train.labels, &Vec::from_iter(0..train.len() as u32), self.max_rows));
        let (totals, sample_totals) = (train.class_weight_totals(), sample.class_weight_totals());
        for (weight, &label) in sample.weights.iter_mut().zip(&sample.labels) {
            *weight *= (totals[label as usize] / sample_totals[label as usize]) as f32;
        }
        sample
    }

    pub(super) fn fit(&self, context: &FitContext<'_>) -> Result<FitResult> {
        let (train, class_count) = (self.sample_rows(context.train), context.train.class_count);
        if class_count > MAX_CLASSES {
            return Err(Error::Fit(format!("`svm` takes at most {MAX_CLASSES} classes, not {class_count}")));
        }
        let variance = mean_and_std(train.x.values()).1.powi(2) * train.x.column_count() as f64;
        let default_gamma = Some(variance.recip() as f32).filter(|gamma| gamma.is_normal()).unwrap_or(1.0);
        let kernel = Kernel { kind: self.kernel, gamma: self.gamma.unwrap_or(default_gamma) };
        let pairs: Vec<[usize; 2]> = (1..class_count).flat_map(|high| (0..high).map(move |low| [low, high])).collect();
        let (class_rows, completed, task_name) =
            (train.rows_by_class(), AtomicUsize::new(0), format!("{}: svm", context.name));

        let fit_pair = |&[low, high]: &[usize; 2]| {
            if class_rows[low].is_empty() || class_rows[high].is_empty() {
                return Ok((Vec::new(), if class_rows[high].is_empty() { -1.0 } else { 1.0 }, 100.0));
            }
            let rows = [&class_rows[low][..], &class_rows[high]].concat();
            let get_bounds = |&row: &u32| {
                let cost = self.cost * f64::from(train.weights[row as usize]);
                if train.labels[row as usize] as usize == high { [0.0, cost] } else { [-cost, 0.0] }
            };
            let problem = BinaryProblem { x: train.x.take_rows(&rows), bounds: rows.iter().map(get_bounds).collect() };
            let solution = problem.solve(kernel, self.tolerance, context.control)?;
            context.control.report_progress(&task_name, completed.fetch_add(1, Ordering::Relaxed) + 1, pairs.len(), "");
            let slope = fit_sigmoid_slope(&problem, &solution.decisions);
            Ok((rows.into_iter().zip(solution.coefficients).collect(), solution.bias as f32, slope as f32))
        };
        let machines =
            pairs.par_iter().with_max_len(1).map(fit_pair).collect::<Result<Vec<(Vec<(u32, f64)>, _, _)>>>()?;

        let mut coefficients = vec![0.0; train.len() * class_count];
        for ([low, high], (pair_coefficients, ..)) in pairs.iter().zip(&machines) {
            for &(row, coefficient) in pair_coefficients {
                let other_class = low + high - train.labels[row as usize] as usize;
                coefficients[row as usize * class_count + other_class] = coefficient as f32;
            }
        }
        let get_coefficients = |&row: &u32| &coefficients[row as usize * class_count..][..class_count];
        let is_support_vector = |row: &u32| get_coefficients(row).iter().any(|&coefficient| coefficient != 0.0);
        let rows: Vec<u32> = (0..train.len() as u32).filter(is_support_vector).collect();
        let support = train.take_rows(&rows);
        Ok(FitResult::new(FittedLearner::Svm(Svm {
            kernel,
            vectors: Tensor(support.x.to_row_major()),
            labels: Tensor(support.labels),
            coefficients: Tensor(rows.iter().flat_map(get_coefficients).copied().collect()),
            biases: Tensor(machines.iter().map(|machine| machine.1).collect()),
            slopes: Tensor(machines.iter().map(|machine| machine.2).collect()),
        })))
    }
}

impl Svm {
    pub(super) fn validate(&self, input_count: usize, class_count: usize) -> Result<()> {
        let (vector_count, pair_count) = (self.labels.len(), class_count * class_count.saturating_sub(1) / 2);
        let lengths = [self.vectors.len(), self.coefficients.len(), self.biases.len(), self.slopes.len()];
        require_consistent(
            lengths == [vector_count * input_count, vector_count * class_count, pair_count, pair_count]
                && (2..=MAX_CLASSES).contains(&class_count)
                && self.labels.iter().all(|&label| (label as usize) < class_count),
            "support vectors",
        )
    }

    /// Replaces the contents of `decisions` with the decision value of each row of `x`, for one pair of classes after
    /// another: (0, 1), (0, 2), (1, 2), and so on. A positive value predicts the higher class.
    pub fn compute_decisions(&self, x: &Matrix, decisions: &mut Vec<f32>) {
        let (row_count, class_count) = (x.row_count(), self.coefficients.len() / self.labels.len().max(1));
        decisions.clear();
        decisions.extend(self.biases.iter().flat_map(|&bias| std::iter::repeat_n(bias, row_count)));
        let mut kernel_values = vec![0.0; row_count];
        for (index, &label) in self.labels.iter().enumerate() {
            self.kernel.evaluate(&self.vectors[index * x.column_count()..][..x.column_count()], x, &mut kernel_values);
            for (class, &coefficient) in self.coefficients[index * class_count..][..class_count].iter().enumerate() {
                if coefficient != 0.0 && class != label as usize {
                    add_scaled(
                        &mut decisions[get_pair_index(class, label as usize) * row_count..],
                        coefficient,
                        &kernel_values,
                    );
                }
            }
        }
    }

    pub(super) fn predict(&self, x: &Matrix, decisions: &mut Vec<f32>, out: &mut [f32]) {
        self.compute_decisions(x, decisions);
        let class_count = out.len() / x.row_count().max(1);
        for (row, out) in out.chunks_exact_mut(class_count).enumerate() {
            // A class's probability is the reciprocal of 1 plus the odds of every other class against it.
            out.fill(1.0);
            for (low, high) in (1..class_count).flat_map(|high| (0..high).map(move |low| (low, high))) {
                let pair = get_pair_index(low, high);
                let logit = self.slopes[pair] * decisions[pair * x.row_count() + row];
                // Unscaled columns can overflow a linear kernel.
                let logit = if logit.is_nan() { 0.0 } else { logit.clamp(-50.0, 50.0) };
                out[low] += exp(logit);
                out[high] += exp(-logit);
            }
            for probability in out.iter_mut() {
                *probability = probability.recip();
            }
            normalize(out);
        }
    }
}
