//! The split criterion of single trees and forests: Gini impurity.

use std::cell::RefCell;

use rand::{Rng, RngExt};

use super::grow::{Criterion, Split};
use super::{BinnedMatrix, SplitRule};
use crate::math::new_rng;

/// Most rows of a flow table have one value in a column, and consecutive additions to one bin wait for each other. So
/// the rows of a node of at least this size take turns on several copies of the histogram, if those fit the L1 cache.
const MIN_ROWS_FOR_COPIES: usize = 2048;
const MAX_CLASSES_FOR_COPIES: usize = 3;
const HISTOGRAM_COPIES: usize = 4;

/// The constraints on a classification tree.
pub(crate) struct GiniConfig {
    /// The columns that a tree may use.
    pub columns: Vec<u32>,
    /// The number of columns to try at each node, not counting those that are constant there.
    pub max_features: usize,
    /// The minimum weight of a leaf, in the units of the row weights.
    pub min_leaf: u64,
    /// Whether each column gets one random split, as in extra trees, rather than its best.
    pub has_random_splits: bool,
}

/// The criterion for one tree.
pub(crate) struct GiniCriterion<'a> {
    pub binned: &'a BinnedMatrix,
    pub config: &'a GiniConfig,
    pub labels: &'a [u32],
    /// Integer weights, so that sums are exact and fast.
    pub weights: &'a [u64],
    pub class_count: usize,
    pub seed: u64,
}

pub(crate) struct GiniNode {
    /// The weight of each class.
    totals: Vec<u64>,
    /// The weight of each class in the left child of the best split.
    left: Vec<u64>,
    /// The columns not yet known to be constant.
    columns: Vec<u32>,
    seed: u64,
}

/// Per-thread buffers. Classes are renumbered to those present in the node, which are few in deep nodes.
#[derive(Default)]
struct SplitBuffers {
    /// For each copy and class, a weight for each code. All zero between uses.
    histogram: Vec<[u64; 256]>,
    /// Each row's index in `histogram`, and its weight.
    rows: Vec<(u32, u64)>,
    totals: Vec<u64>,
    left: Vec<u64>,
    best_left: Vec<u64>,
}

thread_local!(static BUFFERS: RefCell<SplitBuffers> = RefCell::default());

/// The number of copies of the histogram of a node with `rows` and `class_count` classes, which is a power of two.
fn count_copies(rows: &[u32], class_count: usize) -> usize {
    if rows.len() >= MIN_ROWS_FOR_COPIES && class_count <= MAX_CLASSES_FOR_COPIES { HISTOGRAM_COPIES } else { 1 }
}

/// Adds each row's weight, which is positive, to the bin of its class and code. Returns 1 for each code that occurs.
#[inline(never)]
fn fill_histogram(
    codes: &[u8],
    rows: &[u32],
    weights: &[(u32, u64)],
    histogram: &mut [[u64; 256]],
    class_count: usize,
) -> [u8; 256] {
    let (mut has_code, copy_count) = ([0; 256], count_copies(rows, class_count));
    for (&row, &(index, weight)) in rows.iter().zip(weights) {
        let code = usize::from(codes[row as usize]);
        histogram[index as usize][code] += weight;
        if copy_count == 1 {
            has_code[code] = 1;
        }
    }
    if copy_count > 1 {
        let (histogram, copies) = histogram[..copy_count * class_count].split_at_mut(class_count);
        for (class, sums) in histogram.iter_mut().enumerate() {
            for bins in copies.iter_mut().skip(class).step_by(class_count) {
                for (sum, bin) in sums.iter_mut().zip(bins) {
                    *sum += std::mem::take(bin);
                }
            }
            for (has_code, &sum) in has_code.iter_mut().zip(&*sums) {
                *has_code |= u8::from(sum > 0);
            }
        }
    }
    has_code
}

/// The sum over both children of their squared class weights divided by their total weight. Higher is purer.
#[inline(always)]
fn compute_purity(left: &[u64], totals: &[u64], min_leaf: u64) -> f64 {
    let (mut squares, mut weights) = ([0.0; 2], [0; 2]);
    for (&left, &total) in left.iter().zip(totals) {
        for (side, weight) in [left, total - left].into_iter().enumerate() {
            squares[side] += weight as i64 as f64 * weight as i64 as f64;
            weights[side] += weight;
        }
    }
    let [a, b] = weights.map(|weight| weight as i64 as f64);
    if weights[0].min(weights[1]) < min_leaf { 0.0 } else { (squares[0] * b + squares[1] * a) / (a * b) }
}

impl GiniCriterion<'_> {
    /// The index among the ascending `codes` of one category, or of the last code below a threshold that is `fraction`
    /// of the way from the lowest value to the highest.
    fn locate_random_split(&self, column: usize, codes: &[u8], fraction: f64) -> usize {
        let mapper = &self.binned.mappers[column];
        if mapper.is_categorical || codes.len() < 3 {
            let candidate_count = if mapper.is_categorical { codes.len() } else { 1 };
            return (fraction * candidate_count as f64) as usize;
        }
        // A bin's value is the middle of its thresholds. The outer bins have only one.
        let get_value = |code: u8| {
            let bounds =
                [usize::from(code).saturating_sub(2), (usize::from(code) - 1).min(mapper.thresholds.len() - 1)];
            bounds.map(|index| f64::from(mapper.thresholds[index].clamp(f32::MIN, f32::MAX))).iter().sum::<f64>() / 2.0
        };
        let (low, high) = (get_value(codes[0]), get_value(codes[codes.len() - 1]));
        codes[1..codes.len() - 1].partition_point(|&code| get_value(code) <= low + fraction * (high - low))
    }

    /// Evaluates every split of one column, or only the one at `random_fraction` of its range. Returns whether the column
    /// varies among `rows`.
    fn scan_column(
        &self,
        (column, random_fraction): (usize, Option<f64>),
        rows: &[u32],
        buffers: &mut SplitBuffers,
        best: &mut Split,
    ) -> bool {
        let SplitBuffers { histogram, rows: classes, totals, left, best_left } = buffers;
        let has_code = fill_histogram(self.binned.column(column), rows, classes, histogram, totals.len());
        let (mut present, mut count) = ([0_u8; 256], 0);
        for (word, bytes) in has_code[..self.binned.mappers[column].code_count().next_multiple_of(8)]
            .as_chunks::<8>()
            .0
            .iter()
            .enumerate()
        {
            let mut bits = u64::from_le_bytes(*bytes);
            while bits != 0 {
                present[count] = word as u8 * 8 + (bits.trailing_zeros() / 8) as u8;
                count += 1;
                bits &= bits - 1;
            }
        }
        let (present, histogram) = (&present[..count], &mut histogram[..totals.len()]);
        let mut evaluate_split = |left: &[u64], rule: SplitRule, code: u8| {
            let gain = compute_purity(left, totals, self.config.min_leaf);
            if gain > best.gain {
                // If training has no missing value here, missing values go to the larger child.
                let is_left_smaller = has_code[0] == 0 && left.iter().sum::<u64>() * 2 < totals.iter().sum();
                let rule = if rule == SplitRule::Above && is_left_smaller { SplitRule::AboveOrMissing } else { rule };
                *best = Split { column, rule, code, gain };
                best_left.copy_from_slice(left);
            }
        };
        let non_missing = &present[usize::from(has_code[0])..];
        let random_index = random_fraction.map(|fraction| self.locate_random_split(column, non_missing, fraction));
        if count > 1 && self.binned.mappers[column].is_categorical {
            for &code in random_index.map_or(non_missing, |index| &non_missing[index..=index]) {
                (0..totals.len()).for_each(|class| left[class] = totals[class] - histogram[class][usize::from(code)]);
                evaluate_split(left, SplitRule::Equal, code);
            }
        } else if count > 1 {
            for &rule in &[SplitRule::Above, SplitRule::AboveOrMissing][..=usize::from(has_code[0])] {
                left.iter_mut()
                    .zip(histogram.iter())
                    .for_each(|(l, h)| *l = if rule == SplitRule::Above { h[0] } else { 0 });
                for (index, &code) in non_missing.iter().enumerate() {
                    left.iter_mut().zip(histogram.iter()).for_each(|(left, bins)| *left += bins[usize::from(code)]);
                    match non_missing.get(index + 1) {
                        _ if random_index.is_some_and(|random_index| random_index != index) => {}
                        Some(&next) => evaluate_split(left, rule, code.midpoint(next - 1)),
                        None if rule == SplitRule::AboveOrMissing => evaluate_split(left, rule, code),
                        None => {}
                    }
                }
            }
        }
        histogram.iter_mut().for_each(|bins| present.iter().for_each(|&code| bins[usize::from(code)] = 0));
        count > 1
    }
}

impl Criterion for GiniCriterion<'_> {
    type Node = GiniNode;

    fn make_root(&self, rows: &[u32]) -> GiniNode {
        let mut totals = vec![0; self.class_count];
        rows.iter().for_each(|&row| totals[self.labels[row as usize] as usize] += self.weights[row as usize]);
        GiniNode { totals, left: Vec::new(), columns: self.config.columns.clone(), seed: self.seed }
    }

    fn find_best_split(&self, node: &mut GiniNode, rows: &[u32]) -> Option<Split> {
        let present = || (0..self.class_count).filter(|&class| node.totals[class] > 0);
        present().nth(1)?;
        BUFFERS.with_borrow_mut(|buffers| {
            let mut renumbered = vec![0; self.class_count];
            present().enumerate().for_each(|(index, class)| renumbered[class] = index as u64);
            buffers.totals.clear();
            buffers.totals.extend(present().map(|class| node.totals[class]));
            buffers.left.resize(buffers.totals.len(), 0);
            buffers.best_left.resize(buffers.totals.len(), 0);
            buffers.histogram.resize(
                buffers.histogram.len().max(self.class_count).max(HISTOGRAM_COPIES * MAX_CLASSES_FOR_COPIES),
                [0; 256],
            );
            buffers.rows.clear();
            let (copy_mask, class_count) = (count_copies(rows, buffers.totals.len()) - 1, buffers.totals.len());
            buffers.rows.extend(rows.iter().enumerate().map(|(index, &row)| {
                let class = renumbered[self.labels[row as usize] as usize] as usize;
                (((index & copy_mask) * class_count + class) as u32, self.weights[row as usize])
            }));

            let mut best = Split { column: 0, rule: SplitRule::Above, code: 0, gain: 0.0 };
            let (mut rng, mut tried_count) = (new_rng(node.seed, 0), 0);
            while tried_count < self.config.max_features.min(node.columns.len()) {
                let pick = rng.random_range(tried_count..node.columns.len());
                node.columns.swap(tried_count, pick);
                let random_fraction = self.config.has_random_splits.then(|| rng.random());
                if self.scan_column((node.columns[tried_count] as usize, random_fraction), rows, buffers, &mut best) {
                    tried_count += 1;
                } else {
                    node.columns.swap_remove(tried_count);
                }
            }
            node.seed = rng.next_u64();
            node.left = renumbered;
            present().zip(&buffers.best_left).for_each(|(class, &weight)| node.left[class] = weight);
            let squares: f64 = buffers.totals.iter().map(|&weight| (weight as f64).powi(2)).sum();
            let parent_purity = squares / buffers.totals.iter().sum::<u64>() as f64;
            (best.gain > 0.0).then_some(Split { gain: (best.gain - parent_purity).max(0.0), ..best })
        })
    }

    fn make_children(&self, node: GiniNode, _: Split, _: Option<[&[u32]; 2]>) -> [GiniNode; 2] {
        let GiniNode { mut totals, left, columns, seed } = node;
        totals.iter_mut().zip(&left).for_each(|(total, left)| *total -= left);
        [
            GiniNode { totals: left, left: Vec::new(), columns: columns.clone(), seed },
            GiniNode { totals, left: Vec::new(), columns, seed: seed.wrapping_add(1) },
        ]
    }

    fn get_cover(&self, node: &GiniNode) -> f32 {
        node.totals.iter().sum::<u64>() as f32
    }

    fn make_leaf_values(&self, node: GiniNode) -> impl IntoIterator<Item = f32> {
        let weight = self.get_cover(&node);
        node.totals.into_iter().map(move |total| total as f32 / weight)
    }
}
