//! Classification metrics.

use flowwarden_tables::Class;
use serde::Serialize;

/// A confusion matrix.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct ConfusionMatrix {
    /// For each true class, the number of rows predicted as each class.
    pub counts: Vec<Vec<u64>>,
}

/// Precision, recall and F1. Each is 0 where its denominator is 0.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ClassScores {
    /// The fraction of the rows predicted as a class that belong to it.
    pub precision: f64,
    /// The fraction of a class's rows that were predicted as it.
    pub recall: f64,
    /// Their harmonic mean.
    pub f1: f64,
}

pub(crate) fn ratio(numerator: u64, denominator: u64) -> f64 {
    if denominator == 0 { 0.0 } else { numerator as f64 / denominator as f64 }
}

/// The 95% Wilson score interval of a proportion.
pub fn wilson_interval(successes: u64, trials: u64) -> [f64; 2] {
    compute_wilson_interval(ratio(successes, trials), trials as f64)
}

/// The 95% Wilson score interval of `proportion` in a sample of effective size `sample_size`.
pub(super) fn compute_wilson_interval(proportion: f64, sample_size: f64) -> [f64; 2] {
    const Z: f64 = 1.959_963_984_540_054;
    let n = sample_size.max(1.0);
    let half_width = Z * (proportion * (1.0 - proportion) / n + Z * Z / (4.0 * n * n)).sqrt();
    let [low, high] =
        [-half_width, half_width].map(|half_width| (proportion + Z * Z / (2.0 * n) + half_width) / (1.0 + Z * Z / n));
    // At a proportion of 0 or 1, rounding can put the bound just inside it.
    [low.clamp(0.0, proportion), high.clamp(proportion, 1.0)]
}

impl ConfusionMatrix {
    /// Counts pairs of true and predicted class.
    pub fn new(class_count: usize, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        Self::from_counts(class_count, pairs.into_iter().map(|(truth, predicted)| (truth, predicted, 1)))
    }

    /// Sums triples of true class, predicted class and row count.
    pub fn from_counts(class_count: usize, cells: impl IntoIterator<Item = (usize, usize, u64)>) -> Self {
        let mut counts = vec![vec![0; class_count]; class_count];
        for (truth, predicted, count) in cells {
            counts[truth][predicted] += count;
        }
        Self { counts }
    }

    /// The Matthews correlation coefficient, in Gorodkin's form for any number of classes. It is 0 if the labels or the
    /// predictions are constant.
    pub fn compute_mcc(&self) -> f64 {
        let total = self.row_count() as f64;
        let (mut covariance, mut variances) = (self.correct_count() as f64 * total, [total * total; 2]);
        for class in 0..self.counts.len() {
            let true_count = self.support(class) as f64;
            let predicted_count = self.counts.iter().map(|row| row[class]).sum::<u64>() as f64;
            covariance -= true_count * predicted_count;
            variances = [variances[0] - true_count * true_count, variances[1] - predicted_count * predicted_count];
        }
        let denominator = (variances[0] * variances[1]).sqrt();
        if denominator > 0.0 { covariance / denominator } else { 0.0 }
    }

    /// Merges the classes into benign (0) and attack (1).
    pub fn to_binary(&self, classes: &[Class]) -> Self {
        let mut counts = vec![vec![0; 2]; 2];
        for (row, truth) in self.counts.iter().zip(classes) {
            for (count, predicted) in row.iter().zip(classes) {
                counts[usize::from(!truth.benign)][usize::from(!predicted.benign)] += count;
            }
        }
        Self { counts }
    }

    /// The number of rows of one true class.
    pub fn support(&self, class: usize) -> u64 {
        self.counts[class].iter().sum()
    }

    /// The total number of rows.
    pub fn row_count(&self) -> u64 {
        self.counts.iter().flatten().sum()
    }

    /// The number of correctly classified rows.
    pub fn correct_count(&self) -> u64 {
        (0..self.counts.len()).map(|class| self.counts[class][class]).sum()
    }

    /// The fraction of correctly classified rows.
    pub fn accuracy(&self) -> f64 {
        ratio(self.correct_count(), self.row_count())
    }

    /// The scores of one class.
    pub fn class_scores(&self, class: usize) -> ClassScores {
        let (true_positives, rows, predicted_count) =
            (self.counts[class][class], self.support(class), self.counts.iter().map(|row| row[class]).sum());
        ClassScores {
            precision: ratio(true_positives, predicted_count),
            recall: ratio(true_positives, rows),
            f1: ratio(2 * true_positives, rows + predicted_count),
        }
    }

    fn average_scores(&self, weight: impl Fn(u64) -> u64) -> ClassScores {
        let weights: Vec<u64> = (0..self.counts.len()).map(|class| weight(self.support(class))).collect();
        let total = weights.iter().sum();
        weights.iter().enumerate().fold(ClassScores::default(), |mean, (class, &weight)| {
            let (scores, proportion) = (self.class_scores(class), ratio(weight, total));
            ClassScores {
                precision: mean.precision + proportion * scores.precision,
                recall: mean.recall + proportion * scores.recall,
                f1: mean.f1 + proportion * scores.f1,
            }
        })
    }

    /// The unweighted mean over the classes that have rows.
    pub fn macro_scores(&self) -> ClassScores {
        self.average_scores(|rows| rows.min(1))
    }

    /// The mean over the classes, weighted by support.
    pub fn weighted_scores(&self) -> ClassScores {
        self.average_scores(|rows| rows)
    }
}

/// The false and true positive counts at every decision threshold.
#[derive(Clone, Debug)]
pub struct ThresholdCurve {
    /// For each distinct score in descending order: the score, and the negatives and positives at or above it.
    points: Vec<(f32, [u64; 2])>,
    totals: [u64; 2],
}

impl ThresholdCurve {
    /// Builds the curve from `(score, is_positive)` pairs. Returns `None` unless both positives and negatives occur.
    pub fn new(rows: impl IntoIterator<Item = (f32, bool)>) -> Option<Self> {
        Self::from_counts(rows.into_iter().map(|(score, is_positive)| (score, is_positive, 1)))
    }

    /// Like [`Self::new`], with the number of rows that each pair represents.
    pub fn from_counts(rows: impl IntoIterator<Item = (f32, bool, u32)>) -> Option<Self> {
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let mut totals = [0; 2];
        let point = |tied: &[(f32, bool, u32)]| {
            tied.iter().for_each(|row| totals[usize::from(row.1)] += u64::from(row.2));
            (tied[0].0, totals)
        };
        let points = rows.chunk_by(|a, b| a.0 == b.0).map(point).collect();
        (!totals.contains(&0)).then_some(Self { points, totals })
    }

    /// The ROC curve as `[false positive rate, recall]` points, starting at the origin.
    pub fn roc_curve(&self) -> Vec<[f64; 2]> {
        let rates = self.points.iter().map(|(_, counts)| [0, 1].map(|side| ratio(counts[side], self.totals[side])));
        [[0.0; 2]].into_iter().chain(rates).collect()
    }

    /// The precision-recall curve as `[recall, precision]` points.
    pub fn precision_recall_curve(&self) -> Vec<[f64; 2]> {
        self.points
            .iter()
            .map(|&(_, [false_positives, true_positives])| {
                [ratio(true_positives, self.totals[1]), ratio(true_positives, true_positives + false_positives)]
            })
            .collect()
    }

    /// The area under the ROC curve.
    pub fn roc_auc(&self) -> f64 {
        self.roc_curve().windows(2).map(|pair| (pair[1][0] - pair[0][0]) * pair[0][1].midpoint(pair[1][1])).sum()
    }

    /// The area under the precision-recall curve as average precision, which does not interpolate.
    pub fn average_precision(&self) -> f64 {
        self.precision_recall_curve().iter().fold((0.0, 0.0), |(area, last), &[r, p]| (area + (r - last) * p, r)).0
    }

    /// A threshold that exactly the scores of the first `count` points exceed.
    fn threshold_after(&self, count: usize) -> f32 {
        let below = self.points.get(count).map_or(0.0, |point| point.0);
        let above = count.checked_sub(1).map_or(1.0, |index| self.points[index].0);
        Some(below.midpoint(above)).filter(|&middle| middle < above).unwrap_or(below)
    }

    /// The threshold that maximizes Youden's index: recall minus false positive rate.
    pub fn youden_threshold(&self) -> f32 {
        let youden_index = |point: &[f64; 2]| point[1] - point[0];
        let roc = self.roc_curve();
        self.threshold_after((0..roc.len()).fold(0, |best, point_index| {
            if youden_index(&roc[point_index]) > youden_index(&roc[best]) { point_index } else { best }
        }))
    }

    /// The threshold with the highest recall whose false positive rate is at most `max_rate`.
    pub fn threshold_for_false_positive_rate(&self, max_rate: f64) -> f32 {
        let roc = self.roc_curve();
        let recall = roc[roc.partition_point(|point| point[0] <= max_rate) - 1][1];
        self.threshold_after(roc.partition_point(|point| point[1] < recall))
    }
}
