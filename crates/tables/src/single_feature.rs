//! A one-rule (OneR) classifier, which measures how well one column predicts the label.

use std::hint::select_unpredictable;

use crate::statistics::sorted_finite;
use crate::{Column, take};

/// The maximum number of bins of a numeric column.
const MAX_BINS: usize = 256;

/// A classifier on one column: each level, or each numeric bin, predicts its weighted majority class.
pub struct SingleFeatureClassifier<'a> {
    column: &'a Column,
    /// The lower edge of each bin after the first, padded with infinity to a power of two.
    edges: Vec<f32>,
    /// The class of each bin; the last bin is for missing values.
    classes: Vec<u32>,
}

impl<'a> SingleFeatureClassifier<'a> {
    /// Fits the classifier on `rows`. `labels` has one class for every row of `column`, and `class_weights` has the
    /// weight of a row of each class.
    pub fn fit(column: &'a Column, labels: &[u32], class_weights: &[f64], rows: &[u32]) -> Self {
        let mut edges = Vec::new();
        if column.field.levels.is_none() {
            let sample: Vec<u32> = rows.iter().copied().step_by(rows.len() / 20_000 + 1).collect();
            let values = sorted_finite(&take(&column.values, &sample));
            let runs: Vec<&[f32]> = values.chunk_by(|a, b| a == b).collect();
            // Bins of only a few rows would overfit.
            let min_bin_rows =
                if runs.len() * 4 <= values.len().min(4 * MAX_BINS) { 1 } else { (values.len() / MAX_BINS).max(4) };
            let mut bin_rows = 0;
            for pair in runs.windows(2) {
                bin_rows += pair[0].len();
                if bin_rows >= min_bin_rows || pair[1].len() >= min_bin_rows {
                    edges.push(pair[0][0].midpoint(pair[1][0]));
                    bin_rows = 0;
                }
            }
        }
        let bin_count = column.field.levels.as_ref().map_or(edges.len() + 1, Vec::len) + 1;
        edges.resize((edges.len() + 1).next_power_of_two(), f32::INFINITY);
        let mut classifier = Self { column, edges, classes: vec![0; bin_count] };
        let mut by_class = vec![Vec::new(); class_weights.len()];
        rows.iter()
            .zip(classifier.assign_bins(rows))
            .for_each(|(&row, bin)| by_class[labels[row as usize] as usize].push(bin));
        // An empty bin predicts the overall majority class.
        let mut order: Vec<usize> = (0..class_weights.len()).collect();
        order.sort_by(|&a, &b| {
            (by_class[b].len() as f64 * class_weights[b]).total_cmp(&(by_class[a].len() as f64 * class_weights[a]))
        });
        classifier.classes.fill(order.first().map_or(0, |&class| class as u32));
        let (mut best, mut counts) = (vec![0.0; bin_count], vec![0_u32; bin_count]);
        for class in order {
            by_class[class].iter().for_each(|&bin| counts[bin as usize] += 1);
            for bin in by_class[class].iter().map(|&bin| bin as usize) {
                let weight = f64::from(std::mem::take(&mut counts[bin])) * class_weights[class];
                if weight > best[bin] {
                    (best[bin], classifier.classes[bin]) = (weight, class as u32);
                }
            }
        }
        classifier
    }

    fn assign_bins(&self, rows: &[u32]) -> Vec<u32> {
        let (values, missing) = (take(&self.column.values, rows), self.classes.len() as u32 - 1);
        let mut bins = vec![0; rows.len()];
        // The binary searches run in lockstep, which hides the latency of each comparison.
        for (bins, values) in bins.chunks_mut(256).zip(values.chunks(256)) {
            for step in (0..self.edges.len().ilog2()).rev().map(|power| 1 << power) {
                let edges = &self.edges[step as usize - 1..];
                for (bin, &value) in bins.iter_mut().zip(values) {
                    *bin = select_unpredictable(edges[*bin as usize] < value, *bin + step, *bin);
                }
            }
        }
        let is_category = self.column.field.levels.is_some();
        for (bin, value) in bins.iter_mut().zip(values) {
            let present_bin = if is_category { value as u32 } else { *bin };
            *bin = if value.is_nan() { missing } else { present_bin };
        }
        bins
    }

    /// The predicted class of each of `rows`.
    pub fn predict(&self, rows: &[u32]) -> Vec<u32> {
        take(&self.classes, &self.assign_bins(rows))
    }
}
