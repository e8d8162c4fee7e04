//! Training rows as one-byte bin codes.

use flowwarden_tables::take;
use rayon::prelude::*;

use super::bin_mapper::BinMapper;
use super::coded::{BLOCK_ROWS, CodeBlock, CodedTree};
use super::{Ensemble, Tree};
use crate::math::vectorized;
use crate::{FeatureKind, Matrix, Samples};

/// The maximum number of rows that the bins are fitted on.
const BINNING_SAMPLE_SIZE: usize = 200_000;

/// A column-major matrix of bin codes.
pub(crate) struct BinnedMatrix {
    pub(super) mappers: Vec<BinMapper>,
    codes: Vec<[u8; BLOCK_ROWS]>,
    row_count: usize,
}

impl BinnedMatrix {
    /// Fits bins on training rows, and encodes those rows.
    pub fn new(samples: &Samples) -> Self {
        Self::extending(None, samples)
    }

    /// As [`Self::new`], with bins that also contain the thresholds of `initial_ensemble`.
    pub fn extending(initial_ensemble: Option<&Ensemble>, samples: &Samples) -> Self {
        // A uniform sample of a large table could miss a rare class, so the sample is stratified.
        let mut sample: Vec<u32> = Vec::new();
        let quota = if samples.len() > BINNING_SAMPLE_SIZE {
            BINNING_SAMPLE_SIZE / samples.class_count + 1
        } else {
            BINNING_SAMPLE_SIZE
        };
        for rows in samples.rows_by_class() {
            sample.extend(rows.iter().step_by(rows.len().div_ceil(quota).max(1)));
        }
        sample.sort_unstable();
        let mappers = samples.features.par_iter().enumerate().map(|(index, feature)| {
            let column = samples.x.column(index);
            let values = sample.iter().map(|&row| column[row as usize]);
            let mappers = match feature.kind {
                FeatureKind::Categorical(_) => BinMapper::fit_categorical(values),
                FeatureKind::Numeric | FeatureKind::Indicator => BinMapper::fit_numeric(values),
            };
            initial_ensemble
                .iter()
                .fold(mappers, |mappers, initial_ensemble| mappers.merge(&initial_ensemble.mappers[index]))
        });
        Self::with_mappers(mappers.collect(), &samples.x)
    }

    /// Encodes other rows with the same bins.
    pub fn bin_rows(&self, x: &Matrix) -> Self {
        Self::with_mappers(self.mappers.clone(), x)
    }

    fn with_mappers(mappers: Vec<BinMapper>, x: &Matrix) -> Self {
        let block_count = x.row_count().div_ceil(BLOCK_ROWS);
        let mut codes = vec![[0; BLOCK_ROWS]; block_count * mappers.len()];
        codes.par_chunks_mut(block_count.max(1)).zip(&mappers).enumerate().for_each(|(index, (codes, mappers))| {
            vectorized(
                #[inline(always)]
                || {
                    for (values, codes) in x.column(index).chunks(BLOCK_ROWS).zip(codes) {
                        mappers.encode(values, codes);
                    }
                },
            );
        });
        Self { mappers, codes, row_count: x.row_count() }
    }

    /// Returns each column's most frequent code and its approximate frequency.
    pub(super) fn find_mode_codes(&self) -> Vec<(u8, f32)> {
        let find_mode = |column: usize| {
            let mut counts = [0_u32; 256];
            self.column(column)
                .iter()
                .step_by(self.row_count / 4096 + 1)
                .for_each(|&code| counts[usize::from(code)] += 1);
            let code = (0..=255).max_by_key(|&code| counts[usize::from(code)]).unwrap_or(0);
            (code, counts[usize::from(code)] as f32 / counts.iter().sum::<u32>() as f32)
        };
        (0..self.column_count()).map(find_mode).collect()
    }

    /// Sorts the rows by their number of non-mode codes, and returns their original indices. Consecutive rows then have
    /// equal loop counts, which the branch predictor learns.
    pub fn sort_by_density(&mut self) -> Vec<u32> {
        let mut counts = vec![0_u32; self.row_count];
        for (column, (mode_code, _)) in self.find_mode_codes().into_iter().enumerate() {
            counts
                .iter_mut()
                .zip(self.column(column))
                .for_each(|(count, &code)| *count += u32::from(code != mode_code));
        }
        let mut order: Vec<u32> = (0..self.row_count as u32).collect();
        order.sort_by_key(|&row| counts[row as usize].div_ceil(super::bands::BINS_PER_GROUP as u32));
        let block_count = self.block_count();
        self.codes.par_chunks_mut(block_count).map(<[_]>::as_flattened_mut).for_each(|codes| {
            let sorted = take(codes, &order);
            codes[..sorted.len()].copy_from_slice(&sorted);
        });
        order
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn column_count(&self) -> usize {
        self.mappers.len()
    }

    /// The number of row blocks. The last may be partial.
    pub fn block_count(&self) -> usize {
        self.row_count.div_ceil(BLOCK_ROWS)
    }

    pub(super) fn column(&self, index: usize) -> &[u8] {
        &self.codes[index * self.block_count()..].as_flattened()[..self.row_count]
    }

    pub fn block(&self, index: usize) -> CodeBlock<'_> {
        CodeBlock {
            codes: &self.codes[index..],
            stride: self.block_count(),
            row_count: BLOCK_ROWS.min(self.row_count - index * BLOCK_ROWS),
        }
    }

    /// Converts a tree that was grown on these bins to run on their blocks.
    pub fn encode_tree(&self, tree: &Tree) -> CodedTree {
        CodedTree::new(tree, &self.mappers)
    }
}
