//! Column profiles and data-quality checks: duplicates, conflicting labels, invalid values and label leakage.

use rayon::prelude::*;
use serde::Serialize;

use crate::data_sets::DataSet;
use crate::statistics::{finite_values, mean_and_std, quantile, sorted_finite};
use crate::{Column, LabelConflicts, SingleFeatureClassifier, Table, name_key, portable, split, take};

/// A feature leaks the label if a single-feature classifier on it reaches this mean recall.
pub const LEAK_THRESHOLD: f64 = 0.97;
/// The leakage threshold for an identifier column, which should carry no information about the label.
pub const IDENTIFIER_LEAK_THRESHOLD: f64 = 0.9;

/// Summary statistics and leakage scores of one column.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnProfile {
    /// The column's name.
    pub name: String,
    /// Whether it is a feature, rather than an identifier that is left out of training.
    pub feature: bool,
    /// The number of distinct finite values.
    pub distinct: usize,
    /// The number of missing values.
    pub missing: usize,
    /// The number of values that are infinite or overflow `f32`.
    pub infinite: usize,
    /// Summary statistics of a numeric column.
    pub numbers: Option<NumericSummary>,
    /// The most frequent level of a categorical column.
    #[serde(rename = "commonest")]
    pub mode: Option<String>,
    /// The held-out mean recall of a benign-or-attack classifier that uses only this column.
    pub attack_score: Option<f64>,
    /// The held-out mean recall of a multiclass classifier that uses only this column.
    pub class_score: Option<f64>,
    /// Whether either score reaches [`LEAK_THRESHOLD`], or [`IDENTIFIER_LEAK_THRESHOLD`] for an identifier.
    pub leaks: bool,
}

/// Summary statistics of the finite values of a numeric column.
#[derive(Clone, Debug, Serialize)]
pub struct NumericSummary {
    /// The minimum, the three quartiles and the maximum.
    pub quartiles: [f64; 5],
    /// The mean.
    pub mean: f64,
    /// The standard deviation.
    pub deviation: f64,
    /// The skewness.
    pub skewness: f64,
}

/// The rows that violate one validity rule.
#[derive(Clone, Debug, Serialize)]
pub struct InvalidRows {
    /// The rule that is violated.
    #[serde(rename = "problem")]
    pub message: String,
    /// The number of rows.
    pub rows: usize,
    /// The 1-based position of the first such row in the input.
    pub first_row: u64,
}

/// The data-quality report of a table.
#[derive(Clone, Debug, Serialize)]
pub struct Audit {
    /// The number of rows.
    pub rows: usize,
    /// The number of rows that equal an earlier row in every feature and the label.
    pub duplicates: usize,
    /// The row count and the distinct row count of each class.
    pub class_rows: Vec<[usize; 2]>,
    /// The rows whose features also occur with another label.
    #[serde(flatten)]
    pub label_conflicts: LabelConflicts,
    /// The violations of validity rules.
    pub invalid: Vec<InvalidRows>,
    /// Every feature, then every identifier.
    pub columns: Vec<ColumnProfile>,
}

impl Audit {
    /// Audits `table`.
    pub fn from_table(table: &Table) -> Self {
        let distinct = table.distinct_rows();
        let mut class_rows: Vec<[usize; 2]> = table.class_counts().into_iter().map(|rows| [rows, 0]).collect();
        distinct.iter().for_each(|&row| class_rows[table.labels[row as usize] as usize][1] += 1);

        let binary_labels: Vec<u32> =
            table.labels.iter().map(|&label| u32::from(!table.classes[label as usize].benign)).collect();
        let leakage_tests = [LeakageTest::new(&binary_labels, &distinct), LeakageTest::new(&table.labels, &distinct)];
        let all_columns: Vec<&Column> = table.columns.iter().chain(&table.identifiers).collect();
        Self {
            rows: table.len(),
            duplicates: table.len() - distinct.len(),
            class_rows,
            label_conflicts: LabelConflicts::find(table, &table.first_equal_rows()),
            invalid: find_invalid_rows(table),
            columns: all_columns
                .par_iter()
                .enumerate()
                .map(|(i, column)| profile_column(column, i < table.columns.len(), &leakage_tests))
                .collect(),
        }
    }
}

/// For each feature of `table`, its [`ColumnProfile::class_score`], or 0 if the table has one class.
pub fn compute_class_scores(table: &Table) -> Vec<f64> {
    let test = LeakageTest::new(&table.labels, &table.distinct_rows());
    table.columns.par_iter().map(|column| test.compute_mean_recall(column).unwrap_or(0.0)).collect()
}

/// Scores how well single columns predict `labels`, on a 50/50 train/test split.
struct LeakageTest<'a> {
    labels: &'a [u32],
    split: split::Split,
    /// The reciprocal of each class's row count, in the training half and in the test half.
    class_weights: [Vec<f64>; 2],
}

impl<'a> LeakageTest<'a> {
    /// Uses only the `distinct` rows, because a flood of identical rows would make any column look predictive.
    fn new(labels: &'a [u32], distinct: &[u32]) -> Self {
        let halves = split::stratified(&take(labels, distinct), 0.5, 0);
        let split = split::Split { train: take(distinct, &halves.train), test: take(distinct, &halves.test) };
        let class_weights = [&split.train, &split.test].map(|rows| {
            let mut counts = vec![0.0; labels.iter().max().map_or(0, |&last| last as usize + 1)];
            rows.iter().for_each(|&row| counts[labels[row as usize] as usize] += 1.0);
            counts.into_iter().map(|count| if count > 0.0 { 1.0 / count } else { 0.0 }).collect()
        });
        Self { labels, split, class_weights }
    }

    fn compute_mean_recall(&self, column: &Column) -> Option<f64> {
        let classes = self.class_weights[1].iter().filter(|&&weight| weight > 0.0).count();
        let rule = (classes > 1)
            .then(|| SingleFeatureClassifier::fit(column, self.labels, &self.class_weights[0], &self.split.train))?;
        let labels = self.split.test.iter().map(|&row| self.labels[row as usize]);
        let weighted_hit = |(label, predicted): (u32, u32)| {
            f64::from(u8::from(label == predicted)) * self.class_weights[1][label as usize]
        };
        let recalls: f64 = labels.zip(rule.predict(&self.split.test)).map(weighted_hit).sum();
        Some(recalls / classes as f64)
    }
}

fn profile_column(column: &Column, feature: bool, leakage_tests: &[LeakageTest<'_>; 2]) -> ColumnProfile {
    let values = sorted_finite(&column.values);
    let runs = || values.chunk_by(|a, b| a == b);
    let (mean, deviation) = mean_and_std(&values);
    let cubed_z_scores: f64 = finite_values(&values).map(|value| ((f64::from(value) - mean) / deviation).powi(3)).sum();
    let numeric_summary = NumericSummary {
        quartiles: [0.0, 0.25, 0.5, 0.75, 1.0].map(|fraction| quantile(&values, fraction)),
        mean,
        deviation,
        skewness: if deviation > 0.0 { cubed_z_scores / values.len() as f64 } else { 0.0 },
    };
    let mode = runs().max_by_key(|run| run.len()).zip(column.field.levels.as_ref());
    let missing = column.values.iter().filter(|value| value.is_nan()).count();
    let [attack_score, class_score] = leakage_tests.each_ref().map(|test| test.compute_mean_recall(column));
    ColumnProfile {
        name: column.field.name.clone(),
        feature,
        distinct: runs().count(),
        missing,
        infinite: column.values.len() - values.len() - missing,
        numbers: (column.field.levels.is_none() && !values.is_empty()).then_some(numeric_summary),
        mode: mode.map(|(run, levels)| levels[run[0] as usize].clone()),
        attack_score,
        class_score,
        leaks: [attack_score, class_score]
            .into_iter()
            .flatten()
            .any(|score| score >= if feature { LEAK_THRESHOLD } else { IDENTIFIER_LEAK_THRESHOLD }),
    }
}

fn find_invalid_rows(table: &Table) -> Vec<InvalidRows> {
    let mut invalid = Vec::new();
    let mut check = |message: String, is_invalid: &dyn Fn(usize) -> bool| {
        if let Some(first) = (0..table.len()).find(|&row| is_invalid(row)) {
            let rows = (first..table.len()).filter(|&row| is_invalid(row)).count();
            invalid.push(InvalidRows { message, rows, first_row: table.positions[first] + 1 });
        }
    };
    let flags = &DataSet::from_name(table.origin.data_set.as_deref()).tcp_flags;
    let flags: Vec<&Column> = flags.iter().filter_map(|name| table.column(name)).collect();
    if let Some(proto) = portable::derive_column(table, "proto").filter(|_| !flags.is_empty()) {
        let has_flags = |row: usize| flags.iter().any(|column| column.values[row] > 0.0);
        check("TCP flags on a flow that is not TCP".into(), &|row| has_flags(row) && proto.format_value(row) != "tcp");
    }
    for column in table.columns.iter().filter(|column| column.field.levels.is_none()) {
        let (name, key, values) = (&column.field.name, name_key(&column.field.name), &column.values);
        let has_word = |words: &[&str]| key.split('_').any(|word| words.contains(&word));
        // CICFlowMeter writes -1 for a TCP window size that it did not observe.
        if has_word(&["duration", "dur", "bytes", "pkts", "packets", "length", "iat", "count"]) && !has_word(&["win"]) {
            check(format!("`{name}` is negative"), &|row| values[row] < 0.0);
        }
        if key.ends_with("_port") || ["id_resp_p", "dsport", "dport"].contains(&key.as_str()) {
            check(format!("`{name}` is not a port number"), &|row| values[row] < 0.0 || values[row] > 65_535.0);
        }
    }
    invalid
}
