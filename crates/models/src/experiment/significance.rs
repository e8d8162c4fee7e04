//! Significance tests for comparing classifiers. Every p-value is two-sided.

use statrs::distribution::{Binomial, ChiSquared, ContinuousCDF, DiscreteCDF, Normal, StudentsT};

/// The p-value of Student's `t`.
pub fn compute_t_test_p_value(t: f64, degrees_of_freedom: usize) -> Option<f64> {
    Some(2.0 * StudentsT::new(0.0, 1.0, degrees_of_freedom as f64).ok()?.sf(t.abs()))
}

/// The p-value of McNemar's exact test, from the number of rows that only each of two classifiers predicts correctly.
pub fn compute_mcnemar_p_value([first, second]: [u64; 2]) -> f64 {
    Binomial::new(0.5, first + second).map_or(1.0, |binomial| (2.0 * binomial.cdf(first.min(second))).min(1.0))
}

/// Adjusts a family of `p_values` by Holm's step-down method, which bounds the probability of any false rejection.
pub fn adjust_by_holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut running_max) = (vec![0.0; p_values.len()], 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        running_max = running_max.max(p_values[index] * (p_values.len() - rank) as f64);
        adjusted[index] = running_max.min(1.0);
    }
    adjusted
}

/// Friedman's rank test of several classifiers on the same blocks.
#[derive(Clone, Debug, serde::Serialize)]
pub struct FriedmanTest {
    /// The chi-squared statistic, corrected for ties.
    pub statistic: f64,
    /// Its p-value.
    pub p_value: f64,
    /// Each classifier's mean rank, where 1 is the highest score.
    pub mean_ranks: Vec<f64>,
    /// For each classifier after the first, the p-value of Dunn's z-test of its mean rank against the first's, adjusted
    /// by Holm's method.
    pub holm_p_values: Vec<f64>,
}

impl FriedmanTest {
    /// `blocks` has one score per classifier for each block. Returns `None` with fewer than three classifiers or two
    /// blocks, or if all scores tie in every block.
    pub fn new(blocks: &[Vec<f64>]) -> Option<Self> {
        let classifier_count = blocks.first().map(Vec::len).filter(|&count| count >= 3 && blocks.len() >= 2)?;
        let (k, n) = (classifier_count as f64, blocks.len() as f64);
        let (mut mean_ranks, mut tie_sum) = (vec![0.0; classifier_count], 0.0);
        for scores in blocks {
            for (mean_rank, score) in mean_ranks.iter_mut().zip(scores) {
                let higher_count = scores.iter().filter(|&other| other > score).count() as f64;
                let tied_count = scores.iter().filter(|&other| other == score).count() as f64;
                *mean_rank += (higher_count + tied_count.midpoint(1.0)) / n;
                tie_sum += tied_count * tied_count - 1.0;
            }
        }
        let tie_correction = Some(1.0 - tie_sum / (n * k * (k * k - 1.0))).filter(|&correction| correction > 0.0)?;
        let squares: f64 = mean_ranks.iter().map(|rank| (rank - k.midpoint(1.0)).powi(2)).sum();
        let statistic = 12.0 * n / (k * (k + 1.0)) * squares / tie_correction;
        let standard_error = (k * (k + 1.0) / (6.0 * n)).sqrt();
        let compare_ranks = |rank: &f64| 2.0 * Normal::standard().sf((rank - mean_ranks[0]).abs() / standard_error);
        let holm_p_values = adjust_by_holm(&Vec::from_iter(mean_ranks[1..].iter().map(compare_ranks)));
        Some(Self { statistic, p_value: ChiSquared::new(k - 1.0).ok()?.sf(statistic), mean_ranks, holm_p_values })
    }
}
