//! Steps that impute, encode, scale or transform each column independently.

use flowwarden_tables::name_key;
use flowwarden_tables::statistics::{finite_range, finite_values, mean_and_std, median, quantile, sorted_finite};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::Deserialize;

use super::transform::{ColumnMap, Transform, box_cox};
use crate::{FeatureKind, Samples};

/// The value that replaces a missing number.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImputeStrategy {
    /// The column's median.
    #[default]
    Median,
    /// The column's mean.
    Mean,
    /// Zero.
    Zero,
}

/// Fits one map to each numeric column, and leaves the other columns unchanged.
pub(super) fn fit_numeric_maps(samples: &Samples, fit: impl Fn(&[f32]) -> ColumnMap + Sync) -> Transform {
    let fit_column = |column: usize| match samples.features[column].kind {
        FeatureKind::Numeric => fit(samples.x.column(column)),
        FeatureKind::Indicator | FeatureKind::Categorical(_) => ColumnMap::Identity,
    };
    Transform::Map((0..samples.x.column_count()).into_par_iter().map(fit_column).collect())
}

pub(super) fn fit_imputer(values: &[f32], strategy: ImputeStrategy) -> ColumnMap {
    let (low, high) = finite_range(values);
    let missing = match strategy {
        ImputeStrategy::Median => median(values),
        ImputeStrategy::Mean => mean_and_std(values).0,
        ImputeStrategy::Zero => 0.0,
    };
    ColumnMap::Fill { missing: missing as f32, low, high }
}

/// A constant column is centered but not scaled.
fn make_scale_map(center: f64, spread: f64) -> ColumnMap {
    let scale = (1.0 / spread) as f32;
    ColumnMap::Scale { center: center as f32, scale: if scale.is_finite() { scale } else { 1.0 } }
}

pub(super) fn fit_min_max(values: &[f32]) -> ColumnMap {
    let (low, high) = finite_range(values);
    make_scale_map(low.into(), f64::from(high) - f64::from(low))
}

pub(super) fn fit_standard(values: &[f32]) -> ColumnMap {
    let (mean, deviation) = mean_and_std(values);
    make_scale_map(mean, deviation)
}

pub(super) fn fit_robust(values: &[f32]) -> ColumnMap {
    let sorted = sorted_finite(values);
    make_scale_map(quantile(&sorted, 0.5), quantile(&sorted, 0.75) - quantile(&sorted, 0.25))
}

/// Clips the lowest and the highest `fraction` of the values to the nearest remaining value.
pub(super) fn fit_winsorizer(values: &[f32], fraction: f64) -> ColumnMap {
    let sorted = sorted_finite(values);
    let clipped_count = (sorted.len() as f64 * fraction) as usize;
    match sorted.get(clipped_count..sorted.len() - clipped_count) {
        Some(&[low, .., high]) => ColumnMap::Clip { low, high },
        _ => ColumnMap::Identity,
    }
}

/// Finds the Box-Cox power that maximizes the normal log-likelihood.
pub(super) fn fit_box_cox(values: &[f32]) -> ColumnMap {
    let (low, high) = finite_range(values);
    if low == high {
        return ColumnMap::Identity;
    }
    let shift = if low > 0.0 { 0.0 } else { 1.0 - f64::from(low) };
    let runs: Vec<(f64, f64)> = sorted_finite(values)
        .chunk_by(|a, b| a == b)
        .map(|run| ((f64::from(run[0]) + shift).ln(), run.len() as f64))
        .collect();
    let count = finite_values(values).count() as f64;
    let mean_log = runs.iter().map(|(log, repeats)| log * repeats).sum::<f64>() / count;
    // After division by their geometric mean, the likelihood of the values depends only on their variance.
    let variance = |power: f64| {
        let add = |(sum, squares), &(log, repeats): &(f64, f64)| {
            let value = box_cox(log - mean_log, power);
            (sum + value * repeats, squares + value * value * repeats)
        };
        let (sum, squares) = runs.iter().fold((0.0, 0.0), add);
        squares - sum * sum / count
    };
    // The search is bounded, because a nearly constant column favors an extreme power, which would overflow.
    let (mut lower, mut upper) = (-5.0, 5.0);
    while upper - lower > 1e-5 {
        let middle = f64::midpoint(lower, upper);
        if variance(middle + 1e-6) < variance(middle - 1e-6) { lower = middle } else { upper = middle }
    }
    ColumnMap::BoxCox { low, shift, power: lower }
}

/// Creates one indicator for each of the `max_categories` most frequent training categories. Any other category sets
/// none.
///
/// A numeric column in `numeric_names` is kept, and also gets such indicators for its integer values.
pub(super) fn fit_one_hot(samples: &Samples, max_categories: usize, numeric_names: &[String]) -> Transform {
    let mut selections = Vec::new();
    for (column, feature) in samples.features.iter().enumerate() {
        let is_categorical = matches!(feature.kind, FeatureKind::Categorical(_));
        if !is_categorical {
            selections.push((column, None));
        }
        if !is_categorical && !numeric_names.iter().any(|name| name_key(name) == name_key(&feature.name)) {
            continue;
        }
        let mut counts = HashMap::<u32, usize>::default();
        let integers = samples.x.column(column).iter().filter(|&&value| value as u32 as f32 == value);
        integers.for_each(|&value| *counts.entry(value as u32).or_default() += 1);
        let mut present: Vec<u32> = counts.keys().copied().collect();
        present.sort_unstable_by_key(|level| (std::cmp::Reverse(counts[level]), *level));
        present.truncate(max_categories);
        present.extend((present.is_empty() && is_categorical).then_some(0));
        present.sort_unstable();
        selections.extend(present.into_iter().map(|level| (column, Some(level))));
    }
    Transform::Pick(selections)
}

pub(super) fn fit_ordinal(samples: &Samples) -> Transform {
    let map = |kind: &FeatureKind| {
        if matches!(kind, FeatureKind::Categorical(_)) { ColumnMap::AsNumber } else { ColumnMap::Identity }
    };
    Transform::Map(samples.features.iter().map(|feature| map(&feature.kind)).collect())
}
