//! Growing random forests, for the learner and for the steps that select features.

use std::sync::atomic::{AtomicUsize, Ordering};

use rand::{Rng, RngExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{BinnedMatrix, Ensemble, EnsembleScratch, GiniConfig, GiniCriterion, MAX_TREE_DEPTH, grow_tree};
use crate::control::WorkContext;
use crate::error::require;
use crate::math::{new_rng, normalize};
use crate::{Matrix, Result, Samples};

/// The integer weight of a row of average weight.
const MEAN_ROW_WEIGHT: f64 = 65_536.0;

/// The hyperparameters of a random forest.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ForestConfig {
    pub(crate) trees: usize,
    pub(crate) depth: usize,
    /// The minimum weight of a leaf, in rows of average weight. 0 means no minimum.
    pub(crate) min_leaf: usize,
    /// The fraction of the columns that each node considers. The default is the square root of the column count.
    #[serde(rename = "column_share")]
    pub(crate) column_fraction: Option<f64>,
    /// Whether each tree gets a bootstrap sample. The default is true, except with `has_random_splits`.
    pub(crate) bootstrap: Option<bool>,
    /// Whether the trees are extremely randomized trees.
    #[serde(skip)]
    pub(crate) has_random_splits: bool,
}

impl Default for ForestConfig {
    fn default() -> Self {
        Self {
            trees: 100,
            depth: MAX_TREE_DEPTH,
            min_leaf: 0,
            column_fraction: None,
            bootstrap: None,
            has_random_splits: false,
        }
    }
}

/// The hyperparameters of a single decision tree.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TreeConfig {
    depth: usize,
    min_leaf: usize,
}

impl Default for TreeConfig {
    fn default() -> Self {
        Self { depth: MAX_TREE_DEPTH, min_leaf: 0 }
    }
}

impl TreeConfig {
    pub(crate) fn to_forest_config(&self) -> ForestConfig {
        ForestConfig {
            trees: 1,
            depth: self.depth,
            min_leaf: self.min_leaf,
            column_fraction: Some(1.0),
            bootstrap: Some(false),
            has_random_splits: false,
        }
    }
}

/// Trees whose leaves hold class frequencies, divided by the number of trees.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forest {
    /// The trees.
    pub ensemble: Ensemble,
}

impl Forest {
    pub(crate) fn predict(&self, x: &Matrix, scratch: &mut EnsembleScratch, out: &mut [f32]) {
        self.ensemble.write_scores(x, scratch, out);
        out.chunks_exact_mut(self.ensemble.base.len()).for_each(normalize);
    }
}

impl ForestConfig {
    pub(crate) fn validate(&self) -> Result<()> {
        require((1..=100_000).contains(&self.trees), "`trees` must be from 1 to 100000")?;
        require((1..=MAX_TREE_DEPTH).contains(&self.depth), "`depth` must be from 1 to 128")?;
        require(
            self.column_fraction.is_none_or(|s| s > 0.0 && s <= 1.0),
            "`column_share` must be above 0 and at most 1",
        )
    }

    /// Grows the forest on `columns`. Also returns each column's mean decrease in impurity, normalized to sum to 1.
    pub(crate) fn grow_forest(
        &self,
        train: &Samples,
        binned: &BinnedMatrix,
        columns: Vec<u32>,
        WorkContext { seed, task_name, control }: WorkContext<'_>,
    ) -> Result<(Forest, Vec<f32>)> {
        let width = columns.len() as f64;
        let max_features = self.column_fraction.map_or(width.sqrt(), |fraction| width * fraction).max(1.0) as usize;
        let min_leaf = (self.min_leaf as u64).saturating_mul(MEAN_ROW_WEIGHT as u64).max(1);
        let split_config = GiniConfig { columns, max_features, min_leaf, has_random_splits: self.has_random_splits };
        let bootstrap = self.bootstrap.unwrap_or(!self.has_random_splits);
        let weight_scale = MEAN_ROW_WEIGHT * train.len() as f64 / train.class_weight_totals().iter().sum::<f64>();
        let weights: Vec<u64> =
            train.weights.iter().map(|&w| (f64::from(w) * weight_scale).round().max(1.0) as u64).collect();
        let completed = AtomicUsize::new(0);
        let grow_member = |index: usize| {
            control.check_interrupted()?;
            let mut rng = new_rng(seed, index);
            let mut draw_counts = vec![u8::from(!bootstrap); train.len()];
            for _ in 0..if bootstrap { train.len() } else { 0 } {
                let count = &mut draw_counts[rng.random_range(0..train.len() as u32) as usize];
                *count = count.saturating_add(1);
            }
            let weights: Vec<u64> =
                weights.iter().zip(&draw_counts).map(|(weight, &count)| weight * u64::from(count)).collect();
            let (mut rows, mut count) = (vec![0; 2 * train.len()], 0);
            for (row, &draw_count) in draw_counts.iter().enumerate() {
                rows[count] = row as u32;
                count += usize::from(draw_count > 0);
            }
            let (labels, class_count, seed) = (&train.labels[..], train.class_count, rng.next_u64());
            let criterion =
                GiniCriterion { binned, config: &split_config, labels, weights: &weights, class_count, seed };
            let (rows, scratch) = rows.split_at_mut(count);
            let mut grown = grow_tree(binned, &criterion, self.depth, rows, scratch);
            grown.tree.values.iter_mut().for_each(|fraction| *fraction /= self.trees as f32);
            control.report_progress(task_name, completed.fetch_add(1, Ordering::Relaxed) + 1, self.trees, "");
            Ok(grown)
        };
        let grown = (0..self.trees).into_par_iter().with_max_len(1).map(grow_member).collect::<Result<Vec<_>>>()?;
        let mut importance = vec![0.0; binned.column_count()];
        for gains in grown.iter().map(|grown| &grown.gains) {
            let total = gains.iter().map(|gain| gain.1).sum::<f64>().max(f64::MIN_POSITIVE);
            gains.iter().for_each(|&(column, gain)| importance[column] += (gain / total) as f32);
        }
        normalize(&mut importance);
        let trees = grown.into_iter().map(|grown| grown.tree).collect();
        let ensemble = Ensemble::new(vec![0.0; train.class_count], train.class_count, trees, binned.column_count())?;
        Ok((Forest { ensemble }, importance))
    }
}
