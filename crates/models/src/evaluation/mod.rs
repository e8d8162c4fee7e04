//! Evaluation of predictions.
//!
//! [`Predictions`] come from a model or from another tool's file. An [`Evaluation`] holds their metrics with confidence
//! intervals, and the [`Baselines`] to compare them with. An [`InferenceCost`] is a model's size, time, memory and
//! energy.

mod baselines;
mod bootstrap;
mod calibration;
mod cost;
mod heap;
mod metrics;
mod predictions;
mod scored_rows;

use flowwarden_tables::{Class, Table, name_key};
use foldhash::HashSet;
use rayon::prelude::*;
use serde::Serialize;

pub use self::baselines::{Baseline, Baselines};
use self::bootstrap::bootstrap_macro_f1;
pub use self::calibration::{Calibration, ReliabilityBin};
pub use self::cost::InferenceCost;
pub use self::heap::CountingAllocator;
use self::metrics::ratio;
pub use self::metrics::{ClassScores, ConfusionMatrix, ThresholdCurve, wilson_interval};
pub use self::predictions::Predictions;
use self::scored_rows::{ScoredRow, ScoredRows};
use crate::TestMetrics;

/// The metrics of one class.
#[derive(Clone, Debug, Serialize)]
pub struct ClassMetrics {
    /// The class.
    #[serde(flatten)]
    pub class: Class,
    /// Whether the model can predict this class, which requires that it was in the training data.
    #[serde(rename = "known")]
    pub is_known: bool,
    /// Its support.
    pub rows: u64,
    /// Its precision, recall and F1.
    #[serde(flatten)]
    pub scores: ClassScores,
    /// The 95% interval of its recall.
    pub recall_interval: [f64; 2],
    /// The fraction of its rows that were predicted as any attack class.
    #[serde(rename = "flagged")]
    pub attack_rate: f64,
    /// The area under its ROC curve against all other classes.
    pub roc_area: Option<f64>,
    /// Its average precision.
    pub pr_area: Option<f64>,
}

/// The metrics of attack against benign, for any set of classes.
#[derive(Clone, Debug, Serialize)]
pub struct BinaryMetrics {
    /// The fraction of rows that were correctly predicted as attack or benign.
    pub accuracy: f64,
    /// Its 95% interval.
    pub accuracy_interval: [f64; 2],
    /// The precision, recall and F1 of attack.
    #[serde(flatten)]
    pub scores: ClassScores,
    /// The false positive rate. `None` if there are no benign rows.
    pub false_alarm_rate: Option<f64>,
    /// Its 95% interval.
    pub false_alarm_interval: [f64; 2],
    /// The false negative rate. `None` if there are no attack rows.
    pub miss_rate: Option<f64>,
    /// Its 95% interval.
    pub miss_interval: [f64; 2],
    /// The area under the ROC curve.
    pub roc_area: Option<f64>,
    /// The average precision.
    pub pr_area: Option<f64>,
    /// The Brier score and the reliability of the attack probabilities.
    #[serde(flatten)]
    pub calibration: Option<Calibration>,
    /// The source of the ROC and precision-recall curves.
    #[serde(skip)]
    pub threshold_curve: Option<ThresholdCurve>,
}

/// All metrics of a set of predictions, per original row: a row that occurs ten times counts ten times. The intervals
/// treat those ten as one observation.
#[derive(Clone, Debug, Serialize)]
pub struct Evaluation {
    /// The number of scored rows.
    pub rows: u64,
    /// The fraction of correctly classified rows.
    pub accuracy: f64,
    /// Its 95% interval, by Wilson's method.
    pub accuracy_interval: [f64; 2],
    /// The mean F1 of the classes that have rows.
    pub macro_f1: f64,
    /// Its 95% interval, by the bootstrap.
    pub macro_f1_interval: [f64; 2],
    /// The Matthews correlation coefficient.
    pub mcc: f64,
    /// The unweighted means over those classes.
    #[serde(rename = "macro")]
    pub macro_scores: ClassScores,
    /// The means weighted by support.
    pub weighted: ClassScores,
    /// Attack against benign, unless the model predicts only attack classes.
    pub binary: Option<BinaryMetrics>,
    /// The fraction of attack rows whose most probable attack class is correct, whether or not they were detected.
    pub attack_type_accuracy: Option<f64>,
    /// Whether the true classes differ so much from the predicted ones that only attack against benign was scored.
    #[serde(rename = "other_classes")]
    pub has_foreign_classes: bool,
    /// The metrics of each class.
    pub classes: Vec<ClassMetrics>,
    /// The confusion matrix.
    pub confusion: ConfusionMatrix,
    /// The baseline classifiers on the same rows.
    pub baselines: Baselines,
    /// Whether always predicting the majority class is more accurate.
    #[serde(rename = "worse_than_majority")]
    pub is_worse_than_majority: bool,
    /// The time to predict a row, in a batch on all threads.
    pub microseconds_per_row: Option<f64>,
    /// The same metrics with each distinct row counted once. `None` in that evaluation itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    distinct: Option<Box<Evaluation>>,
    /// Whether each scored row was predicted correctly.
    #[serde(skip)]
    pub is_correct: Vec<bool>,
}

/// The scored classes, and the index among them of each predicted class and of each class of the table.
struct ClassAlignment {
    classes: Vec<Class>,
    predicted_indices: Vec<usize>,
    true_indices: Vec<usize>,
    has_foreign_classes: bool,
}

impl ClassAlignment {
    fn new(predictions: &Predictions, table: &Table) -> Self {
        let mut classes = predictions.classes.clone();
        let mut get_index = |class: &Class| {
            classes.iter().position(|known| name_key(&known.name) == name_key(&class.name)).unwrap_or_else(|| {
                classes.push(class.clone());
                classes.len() - 1
            })
        };
        let truth: Vec<usize> = table.classes.iter().map(&mut get_index).collect();
        let mut has_test_rows = vec![false; classes.len()];
        predictions.rows.iter().for_each(|&row| has_test_rows[truth[table.labels[row as usize] as usize]] = true);
        let is_foreign = |benign: bool| {
            let mut classes_of_side =
                (0..classes.len()).filter(|&class| has_test_rows[class] && classes[class].benign == benign).peekable();
            classes_of_side.peek().is_some() && classes_of_side.all(|class| class >= predictions.classes.len())
        };
        let has_benign_class = predictions.classes.iter().any(|class| class.benign);
        let has_foreign_classes = !predictions.is_binary && has_benign_class && (is_foreign(true) || is_foreign(false));
        if predictions.is_binary || has_foreign_classes {
            let to_binary = |classes: &[Class]| classes.iter().map(|class| usize::from(!class.benign)).collect();
            return Self {
                classes: Class::binary_classes(),
                predicted_indices: to_binary(&predictions.classes),
                true_indices: to_binary(&table.classes),
                has_foreign_classes,
            };
        }
        Self {
            classes,
            predicted_indices: (0..predictions.classes.len()).collect(),
            true_indices: truth,
            has_foreign_classes,
        }
    }
}

impl ConfusionMatrix {
    /// Counts predictions against the table's labels.
    pub fn from_predictions(predictions: &Predictions, table: &Table) -> Self {
        let alignment = ClassAlignment::new(predictions, table);
        let truth = predictions.rows.iter().map(|&row| alignment.true_indices[table.labels[row as usize] as usize]);
        Self::new(
            alignment.classes.len(),
            truth.zip(predictions.predicted.iter().map(|&class| alignment.predicted_indices[class as usize])),
        )
    }
}

impl Evaluation {
    /// Scores predictions against the labels of `table`.
    pub fn new(predictions: &Predictions, table: &Table) -> Self {
        let alignment = ClassAlignment::new(predictions, table);
        let is_whole_table = predictions.rows.iter().copied().eq(0..table.len() as u32);
        let subset = (!is_whole_table).then(|| table.take(&predictions.rows));
        let table = subset.as_ref().unwrap_or(table);
        let to_scored_row = |(index, group): (usize, u32)| ScoredRow {
            index,
            group,
            truth: alignment.true_indices[table.labels[index] as usize],
            predicted: alignment.predicted_indices[predictions.predicted[index] as usize],
            count: table.get_count(index as u32),
        };
        let rows: Vec<ScoredRow> = table.first_equal_rows().into_iter().enumerate().map(to_scored_row).collect();
        let mut seen = HashSet::default();
        let distinct_rows = rows.iter().filter(|row| seen.insert((row.group, table.labels[row.index])));
        let distinct_rows: Vec<ScoredRow> = distinct_rows.map(|row| ScoredRow { count: 1, ..*row }).collect();

        let score_rows =
            |rows| Self::from_rows(predictions, table, &alignment, &ScoredRows::new(rows, alignment.classes.len()));
        let original = score_rows(rows);
        let distinct =
            if distinct_rows.len() as u64 == original.rows { original.clone() } else { score_rows(distinct_rows) };
        Self { distinct: Some(Self { microseconds_per_row: None, ..distinct }.into()), ..original }
    }

    /// The metrics with each distinct row counted once.
    pub fn get_distinct(&self) -> &Self {
        self.distinct.as_deref().unwrap_or(self)
    }

    /// `table` has one row for each prediction.
    fn from_rows(predictions: &Predictions, table: &Table, alignment: &ClassAlignment, scored: &ScoredRows) -> Self {
        let (classes, confusion) = (&alignment.classes, &scored.confusion);
        let known_count = if alignment.has_foreign_classes { 2 } else { predictions.classes.len() };
        let probabilities = predictions.probabilities.as_ref().filter(|_| !alignment.has_foreign_classes);
        let class_metrics = |class: usize| {
            let threshold_curve = probabilities.filter(|_| class < known_count).and_then(|all| {
                let to_point = |row: &ScoredRow| (all[row.index * known_count + class], row.truth == class, row.count);
                ThresholdCurve::from_counts(scored.rows.iter().map(to_point))
            });
            let (counts, rows, scores) =
                (&confusion.counts[class], confusion.support(class), confusion.class_scores(class));
            ClassMetrics {
                class: classes[class].clone(),
                is_known: class < known_count,
                rows,
                scores,
                recall_interval: scored.compute_interval(scores.recall, |other| other == class),
                attack_rate: ratio(counts.iter().zip(classes).filter(|(_, c)| !c.benign).map(|(n, _)| n).sum(), rows),
                roc_area: threshold_curve.as_ref().map(ThresholdCurve::roc_auc),
                pr_area: threshold_curve.as_ref().map(ThresholdCurve::average_precision),
            }
        };
        let names: Vec<&str> = classes.iter().map(|class| class.name.as_str()).collect();
        let baselines = Baselines::new(&table.columns, scored, &names);
        let has_benign_class = predictions.classes.iter().any(|class| class.benign);
        Self {
            rows: confusion.row_count(),
            accuracy: confusion.accuracy(),
            accuracy_interval: scored.compute_interval(confusion.accuracy(), |_| true),
            macro_f1: confusion.macro_scores().f1,
            macro_f1_interval: bootstrap_macro_f1(scored),
            mcc: confusion.compute_mcc(),
            macro_scores: confusion.macro_scores(),
            weighted: confusion.weighted_scores(),
            binary: has_benign_class.then(|| BinaryMetrics::new(scored, classes, predictions.attack_scores.as_deref())),
            attack_type_accuracy: probabilities.and_then(|all| {
                attack_type_accuracy(
                    classes,
                    scored.rows.iter().map(|row| (&all[row.index * known_count..][..known_count], row)),
                )
            }),
            has_foreign_classes: alignment.has_foreign_classes,
            classes: (0..classes.len()).into_par_iter().map(class_metrics).collect(),
            is_worse_than_majority: confusion.accuracy() < baselines.majority.accuracy,
            baselines,
            microseconds_per_row: predictions.seconds.map(|seconds| seconds * 1e6 / predictions.rows.len() as f64),
            confusion: confusion.clone(),
            distinct: None,
            is_correct: scored.rows.iter().map(|row| row.truth == row.predicted).collect(),
        }
    }
}

impl TestMetrics {
    /// Extracts the headline metrics of an evaluation on the split that `split` describes.
    pub fn new(test: &Evaluation, split: String) -> Self {
        Self {
            rows: test.rows as usize,
            split,
            accuracy: test.accuracy,
            macro_f1: test.macro_f1,
            false_alarm_rate: test.binary.as_ref().and_then(|binary| binary.false_alarm_rate),
            miss_rate: test.binary.as_ref().and_then(|binary| binary.miss_rate),
        }
    }
}

impl BinaryMetrics {
    fn new(scored: &ScoredRows, classes: &[Class], attack_scores: Option<&[f32]>) -> Self {
        let confusion = scored.confusion.to_binary(classes);
        let [(false_alarm_rate, false_alarm_interval), (miss_rate, miss_interval)] = [0, 1].map(|side| {
            let (rows, is_on_side) = (confusion.support(side), |class: usize| classes[class].benign == (side == 0));
            let error_rate = ratio(confusion.counts[side][1 - side], rows);
            ((rows > 0).then_some(error_rate), scored.compute_interval(error_rate, is_on_side))
        });
        let points = attack_scores
            .map(|scores| scored.rows.iter().map(|row| (scores[row.index], !classes[row.truth].benign, row.count)));
        let threshold_curve = points.clone().and_then(ThresholdCurve::from_counts);
        Self {
            accuracy: confusion.accuracy(),
            accuracy_interval: scored.compute_interval(confusion.accuracy(), |_| true),
            scores: confusion.class_scores(1),
            false_alarm_rate,
            false_alarm_interval,
            miss_rate,
            miss_interval,
            roc_area: threshold_curve.as_ref().map(ThresholdCurve::roc_auc),
            pr_area: threshold_curve.as_ref().map(ThresholdCurve::average_precision),
            calibration: points.and_then(Calibration::new),
            threshold_curve,
        }
    }
}

/// Returns `None` unless there are attack rows and at least two attack classes.
fn attack_type_accuracy<'a>(classes: &[Class], rows: impl Iterator<Item = (&'a [f32], &'a ScoredRow)>) -> Option<f64> {
    let (mut correct_count, mut attack_count) = (0, 0);
    for (probabilities, row) in rows.filter(|(_, row)| !classes[row.truth].benign) {
        let attacks = || (0..probabilities.len()).filter(|&class| !classes[class].benign);
        attacks().nth(1)?;
        let predicted = attacks().rev().max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]));
        correct_count += u64::from(predicted == Some(row.truth)) * u64::from(row.count);
        attack_count += u64::from(row.count);
    }
    (attack_count > 0).then(|| ratio(correct_count, attack_count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macro_f1_interval_contains_the_estimate_with_one_row_per_class() {
        let make_row =
            |index| ScoredRow { index, group: index as u32, truth: index, predicted: index / 2 * 2, count: 1 };
        let scored = ScoredRows::new((0..60).map(make_row).collect(), 60);
        let ([low, high], measured) = (bootstrap_macro_f1(&scored), scored.confusion.macro_scores().f1);
        assert!((measured - 1.0 / 3.0).abs() < 1e-12 && low <= measured && measured < high, "{low} to {high}");
    }

    #[test]
    fn wilson_interval_contains_zero_and_one() {
        for trials in 1..2000 {
            assert_eq!([wilson_interval(0, trials)[0], wilson_interval(trials, trials)[1]], [0.0, 1.0], "{trials}");
        }
    }
}
