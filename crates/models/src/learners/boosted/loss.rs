//! The log loss that boosting minimizes, and its derivatives.

use rayon::prelude::*;

use crate::math::{exp, sigmoid, vectorized};
use crate::trees::{BLOCK_ROWS, BinnedMatrix, CodedTree, GradientPair};

/// The raw scores of rows under the trees so far, and their probabilities: one array per block and output.
pub(super) struct RunningScores<'a> {
    labels: &'a [u32],
    binned: &'a BinnedMatrix,
    output_count: usize,
    scores: Vec<[f32; BLOCK_ROWS]>,
    probabilities: Vec<[f32; BLOCK_ROWS]>,
}

impl<'a> RunningScores<'a> {
    pub fn new(labels: &'a [u32], binned: &'a BinnedMatrix, base: &[f32], trees: &[CodedTree]) -> Self {
        let scores: Vec<_> =
            (0..binned.block_count()).flat_map(|_| base.iter().map(|&base| [base; BLOCK_ROWS])).collect();
        let mut running_scores =
            Self { labels, binned, output_count: base.len(), probabilities: scores.clone(), scores };
        running_scores.add_trees(trees);
        running_scores
    }

    /// Adds whole boosting rounds of trees, and returns the mean loss.
    pub fn add_trees(&mut self, trees: &[CodedTree]) -> f32 {
        let blocks =
            self.scores.par_chunks_mut(self.output_count).zip(self.probabilities.par_chunks_mut(self.output_count));
        let losses = blocks.enumerate().with_min_len(16).map(|(index, (scores, probabilities))| {
            let block = self.binned.block(index);
            trees
                .iter()
                .enumerate()
                .for_each(|(index, tree)| tree.add_scores(block, &mut scores[index % self.output_count]));
            vectorized(
                #[inline(always)]
                || to_probabilities(scores, probabilities),
            );
            // Taking the logarithm of a product of 32 probabilities saves 31 logarithms.
            let labels = &self.labels[index * BLOCK_ROWS..][..block.row_count];
            let likelihood = |row: usize| match (probabilities.len(), labels[row]) {
                (1, label) => (1.0 - label as f32 - probabilities[0][row]).abs(),
                (_, label) => probabilities[label as usize][row],
            };
            let product = |start: usize| {
                (start..block.row_count.min(start + 32)).map(|r| f64::from(likelihood(r).max(1e-7))).product::<f64>()
            };
            (0..block.row_count).step_by(32).map(|start| -product(start).ln()).sum::<f64>()
        });
        (losses.collect::<Vec<_>>().iter().sum::<f64>() / self.labels.len() as f64) as f32
    }

    /// Writes the gradient and hessian for one output, lists the rows with a nonzero gradient in `rows`, and returns
    /// their count.
    pub fn compute_derivatives(
        &self,
        output: usize,
        sampling: &RowSampling,
        pairs: &mut [GradientPair],
        rows: &mut [u32],
    ) -> usize {
        let class = if self.output_count == 1 { 1 } else { output as u32 };
        // Each class's tree is fitted with the other classes' scores fixed, so the steps are halved.
        let hessian_scale = if self.output_count == 1 { 1.0 } else { 2.0 };
        let RowSampling { rounding_bias, trim_threshold, .. } = *sampling;
        let mut count = 0;
        for (index, pairs) in pairs.chunks_mut(BLOCK_ROWS).enumerate() {
            let (start, length) = (index * BLOCK_ROWS, pairs.len());
            let (labels, weights) = (&self.labels[start..][..length], &sampling.weights[start..][..length]);
            let (uniforms, probabilities) =
                (&sampling.uniforms[start..][..length], &self.probabilities[index * self.output_count + output]);
            let (mut gradients, mut hessians) = ([0.0; BLOCK_ROWS], [0.0; BLOCK_ROWS]);
            vectorized(
                #[inline(always)]
                || {
                    for row in 0..length.min(BLOCK_ROWS) {
                        let p = probabilities[row];
                        let gradient = weights[row] * (p - f32::from(labels[row] == class));
                        let keep_probability =
                            if gradient.abs() < trim_threshold { gradient.abs() / trim_threshold } else { 1.0 };
                        let factor = if uniforms[row] <= keep_probability { 1.0 / keep_probability } else { 0.0 };
                        gradients[row] = gradient * factor;
                        hessians[row] = weights[row] * hessian_scale * p * (1.0 - p) * factor;
                    }
                },
            );
            let first = count;
            for (row, gradient) in gradients[..length].iter().enumerate() {
                rows[count] = (start + row) as u32;
                count += usize::from(gradient.to_bits() << 1 != 0);
            }
            for row in rows[first..count].iter().map(|&row| row as usize % BLOCK_ROWS) {
                let [gradient, hessian] =
                    [gradients[row], hessians[row]].map(|value| f64::from(value) + rounding_bias - rounding_bias);
                pairs[row] = GradientPair { gradient, hessian };
            }
        }
        count
    }
}

/// The row sampling of one boosting round.
pub(super) struct RowSampling {
    /// A positive random number per row. A row is used if this is at most its keep probability, which is at most 1.
    pub uniforms: Vec<f32>,
    /// The sample weights.
    pub weights: Vec<f32>,
    /// A row with a smaller absolute gradient is kept with a proportional probability, and weighted by its inverse.
    pub trim_threshold: f32,
    /// A number whose unit in the last place is the quantum that derivatives are rounded to.
    pub rounding_bias: f64,
}

#[inline(always)]
fn to_probabilities(scores: &[[f32; BLOCK_ROWS]], probabilities: &mut [[f32; BLOCK_ROWS]]) {
    if let ([scores], [probabilities]) = (scores, &mut *probabilities) {
        return probabilities.iter_mut().zip(scores).for_each(|(p, &score)| *p = sigmoid(score));
    }
    let (mut max_scores, mut sums) = ([f32::NEG_INFINITY; BLOCK_ROWS], [0.0; BLOCK_ROWS]);
    for scores in scores {
        max_scores.iter_mut().zip(scores).for_each(|(max_score, &score)| *max_score = max_score.max(score));
    }
    for (scores, probabilities) in scores.iter().zip(probabilities.iter_mut()) {
        for row in 0..BLOCK_ROWS {
            probabilities[row] = exp(scores[row] - max_scores[row]);
            sums[row] += probabilities[row];
        }
    }
    for probabilities in probabilities {
        probabilities.iter_mut().zip(&sums).for_each(|(p, sum)| *p /= sum);
    }
}
