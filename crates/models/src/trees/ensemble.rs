//! An additive ensemble of trees.

use serde::{Deserialize, Serialize};

use super::bin_mapper::{BinMapper, MAX_THRESHOLDS};
use super::coded::{BLOCK_ROWS, CodeBlock, CodedTree};
use super::{SplitRule, Tree};
use crate::error::require_consistent;
use crate::math::vectorized;
use crate::{Matrix, Result};

/// Trees whose leaf values sum to `base.len()` scores per row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ensemble {
    /// The initial scores.
    pub base: Vec<f32>,
    /// The values per leaf: either one for every score, or 1, in which case tree `t` adds to score `t % base.len()`.
    pub leaf_width: usize,
    /// The trees.
    pub trees: Vec<Tree>,
    #[serde(skip)]
    pub(super) mappers: Vec<BinMapper>,
    #[serde(skip)]
    coded_trees: Vec<CodedTree>,
}

/// Buffers that prediction reuses.
#[derive(Default)]
pub(crate) struct EnsembleScratch {
    codes: Vec<u8>,
    scores: Vec<[f32; BLOCK_ROWS]>,
}

impl Ensemble {
    pub(crate) fn new(base: Vec<f32>, leaf_width: usize, trees: Vec<Tree>, input_count: usize) -> Result<Self> {
        let mut ensemble = Self { base, leaf_width, trees, mappers: Vec::new(), coded_trees: Vec::new() };
        ensemble.prepare(input_count)?;
        Ok(ensemble)
    }

    /// Validates the trees, and converts their thresholds to tests on bin codes.
    pub(crate) fn prepare(&mut self, input_count: usize) -> Result<()> {
        require_consistent(!self.base.is_empty() && [1, self.base.len()].contains(&self.leaf_width), "scores")?;
        require_consistent(self.trees.iter().all(|tree| tree.is_valid(input_count, self.leaf_width)), "trees")?;
        let mut mappers = vec![None::<BinMapper>; input_count];
        for (column, rule, threshold) in
            self.trees.iter().flat_map(|tree| (0..tree.node_count()).filter_map(|n| tree.get_split(n)))
        {
            let is_categorical = rule == SplitRule::Equal;
            let mappers = mappers[column].get_or_insert(BinMapper { thresholds: Vec::new(), is_categorical });
            let index = mappers.thresholds.partition_point(|&other| other < threshold);
            // No value exceeds infinity, so such a split only separates missing values and needs no bin boundary.
            if threshold < f32::INFINITY && mappers.thresholds.get(index) != Some(&threshold) {
                mappers.thresholds.insert(index, threshold);
            }
            require_consistent(
                mappers.is_categorical == is_categorical && mappers.thresholds.len() <= MAX_THRESHOLDS,
                "thresholds",
            )?;
        }
        let unused = || BinMapper { thresholds: Vec::new(), is_categorical: true };
        self.mappers = mappers.into_iter().map(|mappers| mappers.unwrap_or_else(unused)).collect();
        self.coded_trees = self.trees.iter().map(|tree| CodedTree::new(tree, &self.mappers)).collect();
        Ok(())
    }

    /// Whether any tree tests this column.
    pub(crate) fn uses_column(&self, column: usize) -> bool {
        self.mappers[column].code_count() > 1
    }

    /// Returns the scores of each row of `x`, row-major.
    pub fn predict_scores(&self, x: &Matrix) -> Vec<f32> {
        let mut scores = vec![0.0; x.row_count() * self.base.len()];
        self.write_scores(x, &mut EnsembleScratch::default(), &mut scores);
        scores
    }

    /// Writes the scores of each row of `x` to that row of `out`.
    pub(crate) fn write_scores(&self, x: &Matrix, scratch: &mut EnsembleScratch, out: &mut [f32]) {
        let output_count = self.base.len();
        // A vector load that spans two cache lines costs double.
        scratch.codes.resize(self.mappers.len() * BLOCK_ROWS + 64, 0);
        let aligned = scratch.codes.as_ptr().align_offset(64);
        let codes = scratch.codes[aligned..].as_chunks_mut::<BLOCK_ROWS>().0;
        for (index, out) in out.chunks_mut(BLOCK_ROWS * output_count).enumerate() {
            let row_count = out.len() / output_count;
            vectorized(
                #[inline(always)]
                || {
                    for column in (0..self.mappers.len()).filter(|&column| self.uses_column(column)) {
                        self.mappers[column]
                            .encode(&x.column(column)[index * BLOCK_ROWS..][..row_count], &mut codes[column]);
                    }
                },
            );
            let block = CodeBlock { codes, stride: 1, row_count };
            if self.leaf_width == 1 {
                scratch.scores.clear();
                scratch.scores.extend(self.base.iter().map(|&base| [base; BLOCK_ROWS]));
                for round in self.coded_trees.chunks(output_count) {
                    round.iter().zip(&mut scratch.scores).for_each(|(tree, scores)| tree.add_scores(block, scores));
                }
                for (output, scores) in scratch.scores.iter().enumerate() {
                    out.chunks_exact_mut(output_count).zip(scores).for_each(|(row, &score)| row[output] = score);
                }
            } else {
                out.chunks_exact_mut(output_count).for_each(|row| row.copy_from_slice(&self.base));
                vectorized(
                    #[inline(always)]
                    || {
                        for tree in &self.coded_trees {
                            // A constant width for the binary case unrolls the loop over a leaf's values.
                            if output_count == 2 {
                                tree.add_rows(block, 2, out)
                            } else {
                                tree.add_rows(block, output_count, out)
                            }
                        }
                    },
                );
            }
        }
    }
}
