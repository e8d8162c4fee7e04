//! A bootstrap confidence interval for macro F1, which has no closed form.

use rand::RngExt;
use rand_distr::Poisson;
use rayon::prelude::*;

use super::scored_rows::ScoredRows;
use crate::math::new_rng;

/// The Poisson bootstrap: resampling the number of clusters of each kind is equivalent to resampling the distinct rows.
pub(super) fn bootstrap_macro_f1(ScoredRows { confusion, cluster_counts, .. }: &ScoredRows) -> [f64; 2] {
    const RESAMPLE_COUNT: usize = 1000;
    let cells: Vec<_> =
        cluster_counts.iter().filter_map(|(&kind, &count)| Some((kind, Poisson::new(count as f64).ok()?))).collect();
    let draw = |draw: usize| {
        let (mut rng, mut classes) = (new_rng(0, draw), vec![[0.0; 3]; confusion.counts.len()]);
        for &((truth, predicted, size), cluster_count) in &cells {
            let rows = size as f64 * rng.sample::<f64, _>(cluster_count);
            classes[truth][0] += if truth == predicted { rows } else { 0.0 };
            classes[truth][1] += rows;
            classes[predicted][2] += rows;
        }
        classes.retain(|[_, rows, _]| *rows > 0.0);
        classes
            .iter()
            .map(|[true_positives, rows, predicted_count]| 2.0 * true_positives / (rows + predicted_count))
            .sum::<f64>()
            / classes.len().max(1) as f64
    };
    let mut scores: Vec<f64> = (0..RESAMPLE_COUNT).into_par_iter().map(draw).collect();
    scores.sort_by(f64::total_cmp);
    // A class with one row is absent from a third of the resamples, which can shift the interval past the point
    // estimate.
    let measured = confusion.macro_scores().f1;
    [scores[RESAMPLE_COUNT / 40].min(measured), scores[RESAMPLE_COUNT - 1 - RESAMPLE_COUNT / 40].max(measured)]
}
