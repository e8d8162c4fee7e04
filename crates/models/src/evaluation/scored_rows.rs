//! The rows that an evaluation scores, and the sample size that their duplicates leave.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::ConfusionMatrix;
use super::metrics::compute_wilson_interval;

/// One prediction with its label.
#[derive(Clone, Copy)]
pub(super) struct ScoredRow {
    /// Its index among the predictions.
    pub index: usize,
    /// The index of the first prediction whose row has the same features.
    pub group: u32,
    /// The true and the predicted class.
    pub truth: usize,
    pub predicted: usize,
    /// The number of input rows that it represents.
    pub count: u32,
}

/// Scored rows, with duplicates as clusters: they are right or wrong together, so they are one observation.
pub(super) struct ScoredRows {
    pub rows: Vec<ScoredRow>,
    pub confusion: ConfusionMatrix,
    /// The number of clusters of each true class, predicted class and size.
    pub cluster_counts: BTreeMap<(usize, usize, u64), u64>,
}

impl ScoredRows {
    pub fn new(rows: Vec<ScoredRow>, class_count: usize) -> Self {
        let mut cluster_sizes = HashMap::<_, u64>::default();
        for row in &rows {
            *cluster_sizes.entry((row.group, row.truth, row.predicted)).or_default() += u64::from(row.count);
        }
        let mut cluster_counts = BTreeMap::new();
        for ((_, truth, predicted), size) in cluster_sizes {
            *cluster_counts.entry((truth, predicted, size)).or_default() += 1;
        }
        let cells = rows.iter().map(|row| (row.truth, row.predicted, row.count.into()));
        Self { confusion: ConfusionMatrix::from_counts(class_count, cells), rows, cluster_counts }
    }

    /// The 95% interval of `proportion` among the rows of the classes that satisfy `is_included`, with Kish's effective
    /// sample size.
    pub fn compute_interval(&self, proportion: f64, is_included: impl Fn(usize) -> bool) -> [f64; 2] {
        let (mut sum, mut squares) = (0.0, 0.0);
        for (&(_, _, size), &count) in self.cluster_counts.iter().filter(|((truth, ..), _)| is_included(*truth)) {
            sum += (count * size) as f64;
            squares += (count * size) as f64 * size as f64;
        }
        compute_wilson_interval(proportion, sum * sum / f64::max(squares, 1.0))
    }
}
