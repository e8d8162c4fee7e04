//! Scores that rank columns for feature selection. Higher is better, and a constant column scores 0.

use flowwarden_tables::statistics::{finite_range, mean_and_std};
use rayon::prelude::*;

use super::WorkContext;
use super::select::count_components;
use crate::trees::{BinnedMatrix, ForestConfig};
use crate::{Covariance, Result, Samples};

/// The overall and per-class statistics of one column.
struct ColumnStatistics {
    mean: f64,
    deviation: f64,
    min: f64,
    /// For each class that has rows: its fraction of all rows, and its mean minus the overall mean.
    classes: Vec<(f64, f64)>,
}

impl ColumnStatistics {
    /// The covariance of the standardized column with each class indicator.
    fn covariances(&self) -> impl Iterator<Item = f64> {
        self.classes
            .iter()
            .map(|(fraction, offset)| if self.deviation > 0.0 { fraction * offset / self.deviation } else { 0.0 })
    }
}

fn compute_statistics(samples: &Samples) -> Vec<ColumnStatistics> {
    let classes = samples.rows_by_class();
    let describe = |column: usize| {
        let values = samples.x.column(column);
        let (mean, deviation) = mean_and_std(values);
        let offset = |rows: &[u32]| {
            rows.iter().map(|&row| f64::from(values[row as usize]) - mean).sum::<f64>() / rows.len() as f64
        };
        let classes = classes
            .iter()
            .filter(|rows| !rows.is_empty())
            .map(|rows| (rows.len() as f64 / values.len() as f64, offset(rows)));
        ColumnStatistics { mean, deviation, min: finite_range(values).0.into(), classes: classes.collect() }
    };
    (0..samples.x.column_count()).into_par_iter().map(describe).collect()
}

fn score_columns(samples: &Samples, score: impl Fn(&ColumnStatistics, f64) -> f64) -> Vec<f64> {
    let between_variance =
        |column: &ColumnStatistics| column.classes.iter().map(|(fraction, offset)| fraction * offset * offset).sum();
    compute_statistics(samples)
        .iter()
        .map(|column| if column.deviation > 0.0 { score(column, between_variance(column)) } else { 0.0 })
        .collect()
}

/// The F statistic of a one-way analysis of variance.
pub(super) fn score_anova(samples: &Samples) -> Vec<f64> {
    score_columns(samples, |column, between_variance| {
        let (variance, classes) = (column.deviation.powi(2), column.classes.len() as f64);
        between_variance / (classes - 1.0).max(1.0) * (samples.len() as f64 - classes)
            / (variance - between_variance).max(variance * 1e-15)
    })
}

/// The chi-squared statistic of a column's per-class sums. A column with negative values is first shifted to be
/// non-negative.
pub(super) fn score_chi_squared(samples: &Samples) -> Vec<f64> {
    score_columns(samples, |column, between_variance| {
        samples.len() as f64 * between_variance / (column.mean - column.min.min(0.0))
    })
}

/// The largest absolute correlation with a class indicator.
pub(super) fn score_pearson(samples: &Samples) -> Vec<f64> {
    score_columns(samples, |column, _| {
        let correlations = column
            .covariances()
            .zip(&column.classes)
            .map(|(c, (fraction, _))| c / (fraction * (1.0 - fraction)).sqrt());
        correlations.map(f64::abs).fold(0.0, f64::max)
    })
}

/// The summed absolute coefficients of a standardized column in Lasso regressions on each class indicator.
pub(super) fn score_lasso(samples: &Samples, covariance: &Covariance, alpha: f64) -> Vec<f64> {
    let width = samples.x.column_count();
    let targets: Vec<Vec<f64>> =
        compute_statistics(samples).iter().map(|column| column.covariances().collect()).collect();
    let correlations: Vec<Vec<f64>> =
        (0..width).map(|a| (0..width).map(|b| covariance.correlation(a, b)).collect()).collect();
    let regress = |class: usize| {
        // Coordinate descent needs only the correlations, so its cost does not grow with the rows.
        let (mut coefficients, mut residual_correlations) =
            (vec![0.0; width], targets.iter().map(|t| t[class]).collect::<Vec<_>>());
        for _ in 0..10_000 {
            let mut max_change = 0.0_f64;
            for column in 0..width {
                let unpenalized: f64 = residual_correlations[column] + coefficients[column];
                let change = (unpenalized.abs() - alpha).max(0.0).copysign(unpenalized) - coefficients[column];
                if change != 0.0 {
                    coefficients[column] += change;
                    residual_correlations
                        .iter_mut()
                        .zip(&correlations[column])
                        .for_each(|(residual, r)| *residual -= change * r);
                    max_change = max_change.max(change.abs());
                }
            }
            if max_change < 1e-7 {
                break;
            }
        }
        coefficients
    };
    // With two classes, one regression is the negation of the other.
    let classes = targets[0].len();
    let fits: Vec<Vec<f64>> = (usize::from(classes == 2)..classes).into_par_iter().map(regress).collect();
    (0..width).map(|column| fits.iter().map(|coefficients| coefficients[column].abs()).sum()).collect()
}

/// A column's absolute loadings on the components that explain 95% of the variance, weighted by explained variance.
pub(super) fn score_loadings(components: &[(f64, Vec<f64>)]) -> Vec<f64> {
    let leading = &components[..count_components(components, 0.95)];
    (0..components.len())
        .map(|column| leading.iter().map(|(fraction, weights)| fraction * weights[column].abs()).sum())
        .collect()
}

/// A column's mean decrease in impurity in a random forest.
pub(super) fn score_forest_importance(samples: &Samples, context: WorkContext<'_>) -> Result<Vec<f64>> {
    let columns = (0..samples.x.column_count() as u32).collect();
    let (_, importance) =
        ForestConfig::default().grow_forest(samples, &BinnedMatrix::new(samples), columns, context)?;
    Ok(importance.into_iter().map(f64::from).collect())
}
