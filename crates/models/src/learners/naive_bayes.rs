//! Gaussian naive Bayes.

use flowwarden_tables::statistics::mean_and_std;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{FitContext, FitResult, FittedLearner};
use crate::error::{require, require_consistent};
use crate::math::{softmax, vectorized};
use crate::{Matrix, Result, Tensor};

/// The bounds of a variance, and the log prior of a class without rows. They keep every log-likelihood finite.
const VARIANCE_RANGE: [f64; 2] = [1e-30, 1e80];
const ABSENT_CLASS_SCORE: f64 = -1e200;

/// The hyperparameters of Gaussian naive Bayes.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NaiveBayesConfig {
    /// The fraction of the largest column variance that is added to every variance: scikit-learn's `var_smoothing`.
    smoothing: f64,
}

impl Default for NaiveBayesConfig {
    fn default() -> Self {
        Self { smoothing: 1e-9 }
    }
}

/// A fitted naive Bayes classifier. A class's score is its offset minus the sum of `precision * (x - mean)^2`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NaiveBayes {
    /// For each class, its log prior plus the logarithm of its normalizing constant.
    pub offsets: Tensor<f64>,
    /// For each column, the mean of each class.
    pub means: Tensor<f64>,
    /// For each column, half the reciprocal variance of each class.
    pub precisions: Tensor<f64>,
}

impl NaiveBayesConfig {
    pub(super) fn validate(&self) -> Result<()> {
        require((0.0..=1.0).contains(&self.smoothing), "`smoothing` must be from 0 to 1")
    }

    pub(super) fn fit(&self, FitContext { train, .. }: &FitContext<'_>) -> FitResult {
        let (columns, totals): (Vec<&[f32]>, _) = (train.x.columns().collect(), train.class_weight_totals());
        let largest_variance = columns.iter().map(|column| mean_and_std(column).1.powi(2)).fold(0.0, f64::max);
        let compute_class_means = |column: &[f32], term: &dyn Fn(f64, usize) -> f64| {
            let mut means = vec![0.0; train.class_count];
            for ((&value, &label), &weight) in column.iter().zip(&train.labels).zip(&train.weights) {
                means[label as usize] +=
                    f64::from(weight) * term(value.into(), label as usize) / totals[label as usize];
            }
            means
        };
        let fit_column = |column: &&[f32]| {
            let means = compute_class_means(column, &|value, _| value);
            let mut variances = compute_class_means(column, &|value, class| (value - means[class]).powi(2));
            for variance in &mut variances {
                *variance = (*variance + self.smoothing * largest_variance).clamp(VARIANCE_RANGE[0], VARIANCE_RANGE[1]);
            }
            (means, variances)
        };
        let (means, variances): (Vec<_>, Vec<_>) = columns.par_iter().map(fit_column).unzip();
        let compute_offset = |class: usize| {
            let log_determinant: f64 = variances.iter().map(|variances| variances[class].ln()).sum();
            (totals[class].ln() - log_determinant / 2.0).max(ABSENT_CLASS_SCORE)
        };
        FitResult::new(FittedLearner::NaiveBayes(NaiveBayes {
            offsets: Tensor((0..train.class_count).map(compute_offset).collect()),
            means: Tensor(means.concat()),
            precisions: Tensor(variances.iter().flatten().map(|variance| 0.5 / variance).collect()),
        }))
    }
}

impl NaiveBayes {
    pub(super) fn validate(&self, input_count: usize, class_count: usize) -> Result<()> {
        let lengths = [self.offsets.len(), self.means.len(), self.precisions.len()];
        require_consistent(lengths == [class_count, input_count * class_count, input_count * class_count], "means")
    }

    pub(super) fn predict(&self, x: &Matrix, out: &mut [f32]) {
        let (class_count, row_count) = (self.offsets.len(), x.row_count());
        let mut scores: Vec<f64> =
            self.offsets.iter().flat_map(|&offset| std::iter::repeat_n(offset, row_count)).collect();
        vectorized(
            #[inline(always)]
            || {
                for (index, (mean, precision)) in self.means.iter().zip(self.precisions.iter()).enumerate() {
                    let scores = &mut scores[index % class_count * row_count..];
                    for (score, &value) in scores.iter_mut().zip(x.column(index / class_count)) {
                        *score -= precision * (f64::from(value) - mean) * (f64::from(value) - mean);
                    }
                }
            },
        );
        for (row, out) in out.chunks_exact_mut(class_count).enumerate() {
            let get_scores = || scores[row..].iter().step_by(row_count);
            let max_score = get_scores().copied().fold(f64::MIN, f64::max);
            for (out, score) in out.iter_mut().zip(get_scores()) {
                *out = (score - max_score).max(-100.0) as f32;
            }
            softmax(out);
        }
    }
}
