//! Steps that remove outlying training rows. Each marks rows, and [`remove_marked`] exempts a class that would lose too
//! many.

use flowwarden_tables::statistics::{finite_range, mean_and_std, quantile, sorted_finite};
use flowwarden_tables::take;
use rand::RngExt;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::WorkContext;
use crate::math::{SeededRng, new_rng};
use crate::neighbors::KdTree;
use crate::{FeatureKind, Matrix, Result, Samples};

/// The number of rows that each isolation tree is grown on.
const ISOLATION_SAMPLE_SIZE: usize = 256;

/// Removes the marked rows, except in a class where all rows or more than `max_fraction` are marked: there they are
/// typical of the class.
pub(super) fn remove_marked(samples: &mut Samples, is_marked: &[bool], max_fraction: f64) {
    let is_exempt = |rows: &Vec<u32>| {
        let marked_count = rows.iter().filter(|&&row| is_marked[row as usize]).count();
        marked_count == rows.len() || marked_count as f64 > max_fraction * rows.len() as f64
    };
    let is_exempt: Vec<bool> = samples.rows_by_class().iter().map(is_exempt).collect();
    let is_kept = |&row: &u32| !is_marked[row as usize] || is_exempt[samples.labels[row as usize] as usize];
    let kept: Vec<u32> = (0..samples.len() as u32).filter(is_kept).collect();
    if kept.len() < samples.len() {
        *samples = samples.take_rows(&kept);
    }
}

fn numeric_columns(samples: &Samples) -> Vec<&[f32]> {
    samples
        .x
        .columns()
        .zip(&samples.features)
        .filter(|(_, feature)| feature.kind == FeatureKind::Numeric)
        .map(|pair| pair.0)
        .collect()
}

/// Marks the rows with a missing or infinite number.
pub(super) fn mark_missing(samples: &Samples) -> Vec<bool> {
    let mut is_marked = vec![false; samples.len()];
    for column in numeric_columns(samples) {
        is_marked.iter_mut().zip(column).for_each(|(is_marked, value)| *is_marked |= !value.is_finite());
    }
    is_marked
}

/// Marks the rows with a number outside its column's fences. A column with zero spread has no outliers.
fn mark_outside_fences(samples: &Samples, per_class: bool, fences: impl Fn(&[f32]) -> [f64; 2] + Sync) -> Vec<bool> {
    let groups = if per_class { samples.rows_by_class() } else { vec![(0..samples.len() as u32).collect()] };
    let find_outliers = |column: &[f32]| {
        let mut outliers = Vec::new();
        for rows in &groups {
            let values = take(column, rows);
            let [low, high] = fences(&values);
            let is_outside = |value: f64| low < high && (value < low || value > high);
            outliers.extend(rows.iter().zip(values).filter(|&(_, value)| is_outside(value.into())).map(|pair| *pair.0));
        }
        outliers
    };
    let mut is_marked = vec![false; samples.len()];
    let outliers: Vec<Vec<u32>> = numeric_columns(samples).into_par_iter().map(find_outliers).collect();
    outliers.iter().flatten().for_each(|&row| is_marked[row as usize] = true);
    is_marked
}

pub(super) fn mark_by_z_score(samples: &Samples, limit: f64, per_class: bool) -> Vec<bool> {
    mark_outside_fences(samples, per_class, |values| {
        let (mean, deviation) = mean_and_std(values);
        [mean - limit * deviation, mean + limit * deviation]
    })
}

pub(super) fn mark_by_iqr(samples: &Samples, factor: f64, per_class: bool) -> Vec<bool> {
    mark_outside_fences(samples, per_class, |values| {
        let sorted = sorted_finite(values);
        let [low, high] = [0.25, 0.75].map(|fraction| quantile(&sorted, fraction));
        [low - factor * (high - low), high + factor * (high - low)]
    })
}

/// Marks the rows whose local outlier factor, the ratio of their neighbors' density to their own, is above `limit`.
pub(super) fn mark_by_lof(
    x: &Matrix,
    neighbor_count: usize,
    limit: f64,
    context: WorkContext<'_>,
) -> Result<Vec<bool>> {
    let k = neighbor_count.min(x.row_count() - 1);
    if k == 0 {
        return Ok(vec![false]);
    }
    let neighbors =
        KdTree::new(x).find_nearest_within(x, &(0..x.row_count() as u32).collect::<Vec<_>>(), k, context)?;
    let k_distances: Vec<f32> = neighbors.chunks(k).map(|nearest| nearest[k - 1].squared_distance).collect();
    let reachability_sum = |nearest: &[crate::neighbors::Neighbor]| -> f64 {
        nearest.iter().map(|n| f64::from(n.squared_distance.max(k_distances[n.row as usize])).sqrt()).sum()
    };
    let densities: Vec<f64> =
        neighbors.chunks(k).map(|nearest| 1.0 / (reachability_sum(nearest) / k as f64 + 1e-10)).collect();
    let neighbor_density =
        neighbors.chunks(k).map(|nearest| nearest.iter().map(|n| densities[n.row as usize]).sum::<f64>() / k as f64);
    Ok(neighbor_density.zip(&densities).map(|(neighbor_density, density)| neighbor_density / density > limit).collect())
}

/// The expected path length in an isolation tree of `rows` rows.
fn average_path_length(rows: usize) -> f32 {
    match rows as f32 {
        ..=1.0 => 0.0,
        2.0 => 1.0,
        n => 2.0 * ((n - 1.0).ln() + 0.577_215_7) - 2.0 * (n - 1.0) / n,
    }
}

/// Grows an isolation tree on `sample`, and writes the path length of each of `rows` to `depths`.
fn grow_isolation_tree(
    x: &Matrix,
    [sample, rows]: [Vec<u32>; 2],
    [depth, max_depth]: [u32; 2],
    rng: &mut SeededRng,
    depths: &mut [f32],
) {
    let mut columns: Vec<usize> =
        (0..if depth < max_depth && sample.len() > 1 { x.column_count() } else { 0 }).collect();
    columns.shuffle(rng);
    let ranges = columns.into_iter().map(|column| (x.column(column), finite_range(&take(x.column(column), &sample))));
    let Some((values, (low, high))) = ranges.into_iter().find(|(_, (low, high))| low < high) else {
        return rows.iter().for_each(|&row| depths[row as usize] = depth as f32 + average_path_length(sample.len()));
    };
    let fraction: f32 = rng.random();
    let threshold = low * (1.0 - fraction) + high * fraction;
    let [sample, rows] =
        [sample, rows].map(|rows| rows.into_iter().partition::<Vec<u32>, _>(|&row| values[row as usize] <= threshold));
    grow_isolation_tree(x, [sample.0, rows.0], [depth + 1, max_depth], rng, depths);
    grow_isolation_tree(x, [sample.1, rows.1], [depth + 1, max_depth], rng, depths);
}

/// Marks the `fraction` of the rows with the shortest mean path length.
pub(super) fn mark_by_isolation_forest(
    x: &Matrix,
    tree_count: usize,
    fraction: f64,
    context: WorkContext<'_>,
) -> Result<Vec<bool>> {
    let size = ISOLATION_SAMPLE_SIZE.min(x.row_count());
    let compute_depths = |tree: usize| {
        let (mut rng, mut depths) = (new_rng(context.seed, tree), vec![0.0; x.row_count()]);
        let rows: Vec<u32> = (0..x.row_count() as u32).collect();
        let sample = rows.clone().partial_shuffle(&mut rng, size).0.to_vec();
        grow_isolation_tree(x, [sample, rows], [0, size.next_power_of_two().ilog2()], &mut rng, &mut depths);
        depths
    };
    let mut sums = vec![0.0; x.row_count()];
    for first in (0..tree_count).step_by(8) {
        context.control.check_interrupted()?;
        context.control.report_progress(context.task_name, first, tree_count, "");
        for depths in (first..tree_count.min(first + 8)).into_par_iter().map(compute_depths).collect::<Vec<_>>() {
            crate::math::add_scaled(&mut sums, 1.0, &depths);
        }
    }
    let limit = quantile(&sorted_finite(&sums), fraction);
    Ok(sums.into_iter().map(|sum| f64::from(sum) < limit).collect())
}
