//! The split criterion of gradient boosting: the second-order approximation of the loss.

use rand::{Rng, RngExt};

use super::grow::{Criterion, Split};
use super::histogram::{GradientPair, HistogramBuilder, sum_pairs};
use super::{BinnedMatrix, SplitRule};
use crate::math::{new_rng, vectorized};

/// The number of candidate splits that are screened per SIMD vector.
const SPLITS_PER_VECTOR: usize = 16;

/// The learning rate, regularization and constraints of a boosted tree.
pub(crate) struct NewtonConfig {
    pub learning_rate: f64,
    pub l2: f64,
    pub min_hessian: f64,
    pub min_gain: f64,
    pub max_step: f64,
    pub column_fraction: f64,
    /// The monotone constraint of each column: 1 for non-decreasing, -1 for non-increasing, and otherwise 0.
    pub directions: Vec<i8>,
}

/// The criterion for one tree.
pub(crate) struct NewtonCriterion<'a> {
    pub binned: &'a BinnedMatrix,
    pub histogram_builder: &'a HistogramBuilder,
    pub config: &'a NewtonConfig,
    pub pairs: &'a [GradientPair],
    pub seed: u64,
}

pub(crate) struct NewtonNode {
    /// Empty in a node that will be a leaf.
    histogram: Vec<GradientPair>,
    total: GradientPair,
    /// The total of the left child of the best split.
    left: GradientPair,
    /// The minimum and maximum step that `max_step` and the monotone constraints allow.
    bounds: [f64; 2],
    seed: u64,
}

/// The best split so far, the summed score of its children, and its left child's total.
struct BestSplit {
    split: Option<Split>,
    score: f64,
    left: GradientPair,
}

impl NewtonCriterion<'_> {
    fn newton_step(&self, pair: GradientPair, [low, high]: [f64; 2]) -> f64 {
        (-pair.gradient / (pair.hessian + self.config.l2)).clamp(low, high)
    }

    /// Twice the loss reduction of a leaf with this gradient pair.
    fn leaf_score(&self, pair: GradientPair, bounds: [f64; 2]) -> f64 {
        let step = self.newton_step(pair, bounds);
        -step * (2.0 * pair.gradient + (pair.hessian + self.config.l2) * step)
    }

    /// Whether a split could exceed `score`. It tests the unconstrained score, which is an upper bound and needs no
    /// division.
    #[inline(always)]
    fn may_exceed(&self, total: GradientPair, left: GradientPair, score: f64) -> bool {
        let (right, &NewtonConfig { l2, min_hessian, .. }) = (total - left, self.config);
        let (a, b) = (left.hessian + l2, right.hessian + l2);
        (left.gradient * left.gradient * b + right.gradient * right.gradient * a > score * a * b)
            & (left.hessian >= min_hessian)
            & (right.hessian >= min_hessian)
    }

    #[inline(always)]
    fn evaluate_split(
        &self,
        node: &NewtonNode,
        left: GradientPair,
        column: usize,
        rule: SplitRule,
        code: usize,
        best: &mut BestSplit,
    ) {
        if !self.may_exceed(node.total, left, best.score) {
            return;
        }
        let right = node.total - left;
        let score = self.leaf_score(left, node.bounds) + self.leaf_score(right, node.bounds);
        let step_difference = self.newton_step(right, node.bounds) - self.newton_step(left, node.bounds);
        if score > best.score && step_difference * f64::from(self.config.directions[column]) >= 0.0 {
            *best = BestSplit { split: Some(Split { column, rule, code: code as u8, gain: score }), score, left };
        }
    }

    fn get_bins<'a>(&self, node: &'a NewtonNode, column: usize) -> &'a [GradientPair] {
        &node.histogram[self.histogram_builder.bin_ranges[column].clone()]
    }

    /// `prefix_sums` is a buffer for the cumulative gradient and hessian at each code.
    #[inline(always)]
    fn scan_column(&self, node: &NewtonNode, column: usize, prefix_sums: &mut [[f64; 256]; 2], best: &mut BestSplit) {
        let bins = self.get_bins(node, column);
        if self.binned.mappers[column].is_categorical {
            for (code, &bin) in bins.iter().enumerate().skip(1) {
                self.evaluate_split(node, node.total - bin, column, SplitRule::Equal, code, best);
            }
            return;
        }
        let passes = [
            (bins[0], SplitRule::Above, bins.len() - 1),
            (GradientPair::default(), SplitRule::AboveOrMissing, bins.len()),
        ];
        let [gradients, hessians] = prefix_sums;
        for &(mut left, rule, end) in &passes[..1 + usize::from(bins[0] != GradientPair::default())] {
            for ((gradient, hessian), &bin) in gradients.iter_mut().zip(&mut *hessians).zip(&bins[1..end]) {
                left += bin;
                (*gradient, *hessian) = (left.gradient, left.hessian);
            }
            // Few splits exceed the best so far, so each vector of them is screened first.
            let vectors =
                gradients.as_chunks::<SPLITS_PER_VECTOR>().0.iter().zip(hessians.as_chunks::<SPLITS_PER_VECTOR>().0);
            for (first, (gradients, hessians)) in (1..end).step_by(SPLITS_PER_VECTOR).zip(vectors) {
                let mut any_may_exceed = 0;
                for lane in 0..SPLITS_PER_VECTOR {
                    let left = GradientPair { gradient: gradients[lane], hessian: hessians[lane] };
                    any_may_exceed |= u64::from(self.may_exceed(node.total, left, best.score));
                }
                for code in (first..end).take(SPLITS_PER_VECTOR * any_may_exceed as usize) {
                    let left = GradientPair { gradient: gradients[code - first], hessian: hessians[code - first] };
                    self.evaluate_split(node, left, column, rule, code, best);
                }
            }
        }
    }
}

impl Criterion for NewtonCriterion<'_> {
    type Node = NewtonNode;

    fn make_root(&self, rows: &[u32]) -> NewtonNode {
        let (histogram, total) = self.histogram_builder.build(rows, self.pairs);
        let limit = self.config.max_step;
        NewtonNode { histogram, total, left: GradientPair::default(), bounds: [-limit, limit], seed: self.seed }
    }

    fn find_best_split(&self, node: &mut NewtonNode, _: &[u32]) -> Option<Split> {
        if node.histogram.is_empty() || node.total.hessian < 2.0 * self.config.min_hessian {
            return None;
        }
        let parent_score = self.leaf_score(node.total, node.bounds);
        let mut best = BestSplit {
            split: None,
            score: parent_score + 2.0 * self.config.min_gain + 1e-6,
            left: GradientPair::default(),
        };
        let (width, mut rng) = (self.binned.column_count(), new_rng(node.seed, 0));
        let mut columns_to_sample = (width as f64 * self.config.column_fraction).ceil() as usize;
        let mut prefix_sums = [[0.0; 256]; 2];
        vectorized(
            #[inline(always)]
            || {
                for column in 0..width {
                    if rng.random_range(0..width - column) < columns_to_sample {
                        columns_to_sample -= 1;
                        let mode_sum = node.total - sum_pairs(self.get_bins(node, column));
                        node.histogram[self.histogram_builder.bin_ranges[column].start
                            + usize::from(self.histogram_builder.mode_codes[column])] += mode_sum;
                        self.scan_column(node, column, &mut prefix_sums, &mut best);
                    }
                }
            },
        );
        (node.left, node.seed) = (best.left, rng.next_u64());
        let mut split = Split { gain: (best.score - parent_score) / 2.0, ..best.split? };
        if split.rule != SplitRule::Equal {
            let bins = self.get_bins(node, split.column);
            // All thresholds within a run of empty bins fit equally well. The middle one generalizes best.
            let empty_bins =
                bins[usize::from(split.code) + 1..].iter().take_while(|&&bin| bin == GradientPair::default()).count();
            split.code += (empty_bins / 2) as u8;
            // If training has no missing value here, missing values go to the larger child.
            if bins[0] == GradientPair::default() && best.left.hessian * 2.0 < node.total.hessian {
                split.rule = SplitRule::AboveOrMissing;
            }
        }
        Some(split)
    }

    fn make_children(&self, node: NewtonNode, split: Split, rows: Option<[&[u32]; 2]>) -> [NewtonNode; 2] {
        let totals = [node.left, node.total - node.left];
        let mut bounds = [node.bounds; 2];
        let middle = self.newton_step(totals[0], node.bounds).midpoint(self.newton_step(totals[1], node.bounds));
        match self.config.directions[split.column] {
            0 => {}
            1 => (bounds[0][1], bounds[1][0]) = (middle, middle),
            _ => (bounds[0][0], bounds[1][1]) = (middle, middle),
        }
        let mut histograms = [Vec::new(), Vec::new()];
        let mut larger = node.histogram;
        match rows {
            Some(rows) if totals.iter().any(|total| total.hessian >= 2.0 * self.config.min_hessian) => {
                let side = usize::from(rows[1].len() < rows[0].len());
                histograms[side] = self.histogram_builder.build(rows[side], self.pairs).0;
                vectorized(
                    #[inline(always)]
                    || larger.iter_mut().zip(&histograms[side]).for_each(|(bin, &smaller)| *bin = *bin - smaller),
                );
                histograms[1 - side] = larger;
            }
            _ => self.histogram_builder.recycle(larger),
        }
        std::array::from_fn(|side| NewtonNode {
            histogram: std::mem::take(&mut histograms[side]),
            total: totals[side],
            left: GradientPair::default(),
            bounds: bounds[side],
            seed: node.seed.wrapping_add(side as u64),
        })
    }

    fn get_cover(&self, node: &NewtonNode) -> f32 {
        node.total.hessian as f32
    }

    fn make_leaf_values(&self, node: NewtonNode) -> impl IntoIterator<Item = f32> {
        let value = self.config.learning_rate * self.newton_step(node.total, node.bounds);
        self.histogram_builder.recycle(node.histogram);
        [value as f32]
    }
}
