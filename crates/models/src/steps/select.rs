//! Feature selection and principal component analysis.

use rayon::prelude::*;
use serde::Deserialize;

use super::{Transform, WorkContext, scores, swarm};
use crate::error::require;
use crate::math::vectorized;
use crate::{Covariance, Result, Samples, Tensor};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum SelectionMethod {
    Correlation,
    Vif,
    YsgaPso,
    Pca,
    Anova,
    Chi2,
    Pearson,
    Lasso,
    Forest,
}

/// The configuration of one feature selector. Each option applies to some of the methods.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    #[serde(rename = "by")]
    method: SelectionMethod,
    keep: Option<usize>,
    above: Option<f64>,
    limit: Option<f64>,
    alpha: Option<f64>,
    population: Option<usize>,
    iterations: Option<usize>,
}

impl Selector {
    pub(super) fn validate(&self) -> Result<()> {
        let (is_filter, is_swarm) = (
            matches!(self.method, SelectionMethod::Correlation | SelectionMethod::Vif),
            self.method == SelectionMethod::YsgaPso,
        );
        require(
            !(is_filter || is_swarm) || (self.keep, self.above) == (None, None),
            "`keep` and `above` apply only to selectors that rank columns",
        )?;
        require(self.keep != Some(0), "`keep` must be at least 1")?;
        require(
            self.limit.is_none_or(|limit| is_filter && limit > 0.0),
            "`limit` is for correlation and vif, and above 0",
        )?;
        require(
            self.alpha.is_none_or(|alpha| self.method == SelectionMethod::Lasso && alpha > 0.0),
            "`alpha` is for lasso, and above 0",
        )?;
        let is_count = |count: Option<usize>| count.is_none_or(|count| is_swarm && (1..=10_000).contains(&count));
        require(
            is_count(self.population) && is_count(self.iterations),
            "`population` and `iterations` are for ysga-pso, from 1 to 10000",
        )
    }

    fn select_columns(&self, samples: &Samples, context: WorkContext<'_>) -> Result<Vec<usize>> {
        let covariance = || Covariance::from_columns(&samples.x.columns().collect::<Vec<_>>());
        let scores = match self.method {
            SelectionMethod::Correlation => {
                return Ok(filter_by_correlation(&covariance()?, self.limit.unwrap_or(0.95)));
            }
            SelectionMethod::Vif => return Ok(filter_by_vif(&covariance()?, self.limit.unwrap_or(10.0))),
            SelectionMethod::YsgaPso => {
                return swarm::select_columns(
                    samples,
                    self.population.unwrap_or(10),
                    self.iterations.unwrap_or(50),
                    context,
                );
            }
            SelectionMethod::Pca => scores::score_loadings(&covariance()?.principal_components()),
            SelectionMethod::Anova => scores::score_anova(samples),
            SelectionMethod::Chi2 => scores::score_chi_squared(samples),
            SelectionMethod::Pearson => scores::score_pearson(samples),
            SelectionMethod::Lasso => scores::score_lasso(samples, &covariance()?, self.alpha.unwrap_or(0.001)),
            SelectionMethod::Forest => scores::score_forest_importance(samples, context)?,
        };
        let mut order: Vec<usize> = (0..scores.len()).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let passing_count = order.partition_point(|&column| self.above.is_none_or(|above| scores[column] > above));
        order.truncate(
            self.keep.unwrap_or(if self.above.is_some() { usize::MAX } else { 10 }).min(passing_count).max(1),
        );
        Ok(order)
    }
}

/// Selects the union of the selectors' columns, in their original order. At least one column is selected.
pub(super) fn fit_selection(selectors: &[Selector], samples: &Samples, context: WorkContext<'_>) -> Result<Transform> {
    let mut columns = std::collections::BTreeSet::new();
    for selector in selectors {
        columns.extend(selector.select_columns(samples, context)?);
    }
    columns.extend(columns.is_empty().then_some(0));
    Ok(Transform::Pick(columns.into_iter().map(|column| (column, None)).collect()))
}

fn non_constant_columns(covariance: &Covariance) -> impl Iterator<Item = usize> {
    (0..covariance.means.len()).filter(|&column| covariance.standard_deviation(column) > 0.0)
}

/// Keeps each non-constant column whose absolute correlation with every earlier kept column is at most `limit`.
fn filter_by_correlation(covariance: &Covariance, limit: f64) -> Vec<usize> {
    let mut kept = Vec::new();
    for column in non_constant_columns(covariance) {
        if kept.iter().all(|&other| covariance.correlation(column, other).abs() <= limit) {
            kept.push(column);
        }
    }
    kept
}

/// Drops the column with the highest variance inflation factor until none is above `limit`.
fn filter_by_vif(covariance: &Covariance, limit: f64) -> Vec<usize> {
    // The factors are the diagonal of the inverse correlation matrix. The sweep operator adds a column to that inverse,
    // and a second sweep removes it, up to sign. The small ridge keeps the factors finite for exactly dependent
    // columns, such as one-hot indicators.
    let columns: Vec<usize> = non_constant_columns(covariance).collect();
    let cell = |a: usize, b: usize| covariance.correlation(a, b) + if a == b { 1e-7 } else { 0.0 };
    let mut matrix: Vec<Vec<f64>> = columns.iter().map(|&a| columns.iter().map(|&b| cell(a, b)).collect()).collect();
    let sweep = |matrix: &mut [Vec<f64>], pivot: usize| {
        let mut pivot_row = matrix[pivot].clone();
        let scale = 1.0 / pivot_row[pivot];
        matrix.par_iter_mut().with_min_len(256).for_each(|row| {
            let factor = row[pivot] * scale;
            vectorized(
                #[inline(always)]
                || row.iter_mut().zip(&pivot_row).for_each(|(cell, pivot_row)| *cell -= factor * pivot_row),
            );
            row[pivot] = factor;
        });
        pivot_row[pivot] = -1.0;
        matrix[pivot] = pivot_row.into_iter().map(|cell| cell * scale).collect();
    };
    (0..columns.len()).for_each(|pivot| sweep(&mut matrix, pivot));
    let mut kept: Vec<usize> = (0..columns.len()).collect();
    loop {
        let factor = |index: usize| -matrix[kept[index]][kept[index]];
        match (0..kept.len()).max_by(|&a, &b| factor(a).total_cmp(&factor(b))) {
            Some(worst) if kept.len() > 1 && factor(worst) > limit => sweep(&mut matrix, kept.remove(worst)),
            _ => return kept.into_iter().map(|index| columns[index]).collect(),
        }
    }
}

/// The number of leading components whose explained variance ratio exceeds `variance`.
pub(super) fn count_components(components: &[(f64, Vec<f64>)], variance: f64) -> usize {
    let sums = components.iter().scan(0.0, |sum, component| Some(*sum + component.0).inspect(|next| *sum = *next));
    (sums.take_while(|&sum| sum <= variance).count() + 1).min(components.len())
}

/// Fits the projection on the first `keep` principal components, or on as many as explain `variance`.
pub(super) fn fit_pca(samples: &Samples, keep: Option<usize>, variance: f64) -> Result<Transform> {
    let covariance = Covariance::from_columns(&samples.x.columns().collect::<Vec<_>>())?;
    let components = covariance.principal_components();
    let weights =
        components.iter().take(keep.unwrap_or_else(|| count_components(&components, variance))).flat_map(|c| &c.1);
    let means = Tensor(covariance.means.iter().map(|&mean| mean as f32).collect());
    Ok(Transform::Project { means, components: Tensor(weights.map(|&weight| weight as f32).collect()) })
}
