//! The covariance matrix of a set of columns.

use flowwarden_tables::statistics::mean_and_std;
use rayon::prelude::*;

use crate::eigen::{decompose_symmetric, dot};
use crate::math::vectorized;
use crate::{Error, Result};

/// The maximum number of columns, because the matrix is quadratic in it.
const MAX_COLUMNS: usize = 2000;
/// The number of rows that are multiplied per block.
const BLOCK_ROWS: usize = 256;

/// The means and covariances of columns. A non-finite value is replaced by its column's mean.
pub struct Covariance {
    /// Each column's mean.
    pub means: Vec<f64>,
    /// For each column, its covariance with each earlier column and with itself.
    lower_triangle: Vec<Vec<f64>>,
}

impl Covariance {
    /// Computes the statistics of columns of equal length.
    pub fn from_columns(columns: &[&[f32]]) -> Result<Self> {
        let (width, row_count) = (columns.len(), columns.first().map_or(0, |column| column.len()));
        if width > MAX_COLUMNS {
            return Err(Error::Fit(format!(
                "{width} columns exceed the limit of {MAX_COLUMNS} for a covariance matrix\n  select by anova first"
            )));
        }
        let means: Vec<f64> = columns.par_iter().map(|column| mean_and_std(column).0).collect();
        let mut lower_triangle: Vec<Vec<f64>> = (1..=width).map(|length| vec![0.0; length]).collect();
        for start in (0..row_count).step_by(BLOCK_ROWS) {
            let center_column = |(column, &mean): (&&[f32], &f64)| -> [f64; BLOCK_ROWS] {
                std::array::from_fn(|row| {
                    column.get(start + row).filter(|v| v.is_finite()).map_or(0.0, |&v| f64::from(v) - mean)
                })
            };
            let block: Vec<[f64; BLOCK_ROWS]> = columns.iter().zip(&means).map(center_column).collect();
            lower_triangle.par_iter_mut().zip(&block).with_min_len(16).for_each(|(sums, column)| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (sum, other) in sums.iter_mut().zip(&block) {
                            *sum += dot(column, other) / row_count as f64;
                        }
                    },
                );
            });
        }
        Ok(Self { means, lower_triangle })
    }

    fn get(&self, a: usize, b: usize) -> f64 {
        self.lower_triangle[a.max(b)][a.min(b)]
    }

    /// A column's standard deviation.
    pub fn standard_deviation(&self, column: usize) -> f64 {
        self.get(column, column).sqrt()
    }

    /// Pearson's correlation of two columns; 0 if either is constant.
    pub fn correlation(&self, a: usize, b: usize) -> f64 {
        let scale = self.standard_deviation(a) * self.standard_deviation(b);
        if scale > 0.0 { self.get(a, b) / scale } else { 0.0 }
    }

    /// Returns the principal components by decreasing variance, each as its explained variance ratio and its loadings.
    /// The loading with the largest magnitude is positive.
    pub(crate) fn principal_components(&self) -> Vec<(f64, Vec<f64>)> {
        let width = self.means.len();
        let total = (0..width).map(|column| self.get(column, column)).sum::<f64>().max(f64::MIN_POSITIVE);
        let component = |(variance_ratio, weights): (f64, Vec<f64>)| {
            let largest = weights.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(1.0);
            (variance_ratio.max(0.0), weights.iter().map(|weight| weight * largest.signum()).collect())
        };
        let normalized = (0..width).map(|a| (0..width).map(|b| self.get(a, b) / total).collect());
        decompose_symmetric(normalized.collect()).into_iter().map(component).collect()
    }
}
