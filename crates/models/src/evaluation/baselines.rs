//! Baseline classifiers that a model is compared with.

use flowwarden_tables::{Column, SingleFeatureClassifier};
use rayon::prelude::*;
use serde::Serialize;

use super::ConfusionMatrix;
use super::scored_rows::{ScoredRow, ScoredRows};
use crate::sample_evenly;

/// The maximum number of rows that a baseline is fitted on.
const MAX_FIT_ROWS: usize = 50_000;

/// The metrics of one baseline.
#[derive(Clone, Debug, Serialize)]
pub struct Baseline {
    /// The class that it always predicts, or the single column that it uses.
    pub name: String,
    /// Its accuracy.
    pub accuracy: f64,
    /// Its macro-F1.
    pub macro_f1: f64,
}

/// Baseline classifiers. They depend only on the scored rows, so every command gives the same ones for the same rows.
#[derive(Clone, Debug, Serialize)]
pub struct Baselines {
    /// Always predicts the most frequent class.
    pub majority: Baseline,
    /// The most accurate classifier that uses a single column, by two-fold cross-validation.
    pub single_feature: Option<Baseline>,
}

impl Baselines {
    /// `columns` has one value for each prediction.
    pub(super) fn new(columns: &[Column], scored: &ScoredRows, class_names: &[&str]) -> Self {
        let score_baseline = |name: &str, pairs: &mut dyn Iterator<Item = (&ScoredRow, u32)>| {
            let cells = pairs.map(|(row, class)| (row.truth, class as usize, row.count.into()));
            let confusion = ConfusionMatrix::from_counts(class_names.len(), cells);
            Baseline { name: name.into(), accuracy: confusion.accuracy(), macro_f1: confusion.macro_scores().f1 }
        };
        let majority_class =
            (0..class_names.len()).rev().max_by_key(|&class| scored.confusion.support(class)).unwrap_or(0);
        let majority = score_baseline(
            class_names[majority_class],
            &mut scored.rows.iter().map(|row| (row, majority_class as u32)),
        );

        let index_count = scored.rows.iter().map(|row| row.index + 1).max().unwrap_or(0);
        let (mut labels, mut group_folds) = (vec![0; index_count], vec![None; index_count]);
        let (mut next_folds, mut folds) = (vec![0; class_names.len()], [Vec::new(), Vec::new()]);
        // The groups of duplicates of each class alternate between the folds.
        for row in &scored.rows {
            labels[row.index] = row.truth as u32;
            let fold = group_folds[row.group as usize].get_or_insert_with(|| {
                next_folds[row.truth] ^= 1;
                next_folds[row.truth]
            });
            folds[*fold].push(row);
        }
        let indices = folds.each_ref().map(|rows| Vec::from_iter(rows.iter().map(|row| row.index as u32)));
        let samples = indices.each_ref().map(|rows| sample_evenly(rows, MAX_FIT_ROWS));
        let class_weights = vec![1.0; class_names.len()];
        let score_column = |column: &Column| {
            let mut pairs = (0..2).flat_map(|fold| {
                let rule = SingleFeatureClassifier::fit(column, &labels, &class_weights, &samples[1 - fold]);
                folds[fold].iter().copied().zip(rule.predict(&indices[fold]))
            });
            score_baseline(&column.field.name, &mut pairs)
        };
        let candidates: Vec<Baseline> = columns.par_iter().map(score_column).collect();
        Self { majority, single_feature: candidates.into_iter().rev().max_by(|a, b| a.accuracy.total_cmp(&b.accuracy)) }
    }
}
