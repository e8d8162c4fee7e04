//! Gradient histograms for boosting.

use std::ops::{Add, AddAssign, Range, Sub};
use std::sync::Mutex;

use rayon::prelude::*;

use super::BinnedMatrix;
use super::bands::{BINS_PER_GROUP, DENSE_BAND_WIDTH, DenseBand, SPARSE_BAND_WIDTH, SparseBand};

/// The first and second derivative of the loss, of one row or summed over many.
///
/// Each row's pair is a multiple of one small power of two, so every sum is exact. Threads can therefore add in any
/// order, and histogram subtraction has no rounding error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(16))]
pub(crate) struct GradientPair {
    pub gradient: f64,
    pub hessian: f64,
}

impl Add for GradientPair {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { gradient: self.gradient + other.gradient, hessian: self.hessian + other.hessian }
    }
}

impl Sub for GradientPair {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { gradient: self.gradient - other.gradient, hessian: self.hessian - other.hessian }
    }
}

impl AddAssign for GradientPair {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[inline(always)]
pub(super) fn sum_pairs(pairs: &[GradientPair]) -> GradientPair {
    let ((vectors, rest), mut sums) = (pairs.as_chunks::<8>(), [GradientPair::default(); 8]);
    for vector in vectors {
        sums.iter_mut().zip(vector).for_each(|(sum, &pair)| *sum += pair);
    }
    sums.iter().chain(rest).copied().fold(GradientPair::default(), Add::add)
}

/// The maximum number of rows per parallel task.
const ROWS_PER_TASK: usize = 16_384;
/// The number of rows that are added to one dense band before the next band.
const DENSE_CHUNK_ROWS: usize = 2048;
/// A column is dense if its most frequent code has at most this frequency.
const MAX_DENSE_MODE_FREQUENCY: f32 = 0.25;

/// Builds the histogram of any subset of the training rows.
pub(crate) struct HistogramBuilder {
    /// The range of each column's bins in a histogram.
    pub(super) bin_ranges: Vec<Range<usize>>,
    pub(super) mode_codes: Vec<u8>,
    sparse: Vec<SparseBand>,
    dense: Vec<DenseBand>,
    /// Histogram buffers to reuse.
    pool: Mutex<Vec<Vec<GradientPair>>>,
}

impl HistogramBuilder {
    pub fn new(binned: &BinnedMatrix) -> Self {
        let mut bins: Vec<Range<usize>> = Vec::new();
        for (column, mapper) in binned.mappers.iter().enumerate() {
            let start = bins.last().map_or(0, |last| last.end)
                + if column % SPARSE_BAND_WIDTH == 0 { BINS_PER_GROUP } else { 0 };
            bins.push(start..start + mapper.code_count());
        }
        let (mode_codes, mode_frequencies): (Vec<u8>, Vec<f32>) = binned.find_mode_codes().into_iter().unzip();
        let mut dense = Vec::from_iter(
            (0..binned.column_count()).filter(|&column| mode_frequencies[column] <= MAX_DENSE_MODE_FREQUENCY),
        );
        // Dense bands are faster only if they cover most of the work. A few more columns cost a sparse band little.
        dense.truncate(match dense.len() {
            few if few < (2 * DENSE_BAND_WIDTH).max(binned.column_count() / 2) => 0,
            all if all == binned.column_count() => all,
            most => most / DENSE_BAND_WIDTH * DENSE_BAND_WIDTH,
        });
        let sparse = (0..binned.column_count()).step_by(SPARSE_BAND_WIDTH).filter_map(|first| {
            let all = first..binned.column_count().min(first + SPARSE_BAND_WIDTH);
            let columns = Vec::from_iter(all.filter(|column| dense.binary_search(column).is_err()));
            (!columns.is_empty())
                .then(|| SparseBand::new(binned, bins[first].start - BINS_PER_GROUP, &columns, &bins, &mode_codes))
        });
        let sparse = sparse.collect();
        let dense = dense.par_chunks(DENSE_BAND_WIDTH).map(|columns| DenseBand::new(binned, columns, &bins)).collect();
        Self { bin_ranges: bins, mode_codes, sparse, dense, pool: Mutex::default() }
    }

    /// Returns the histogram of `rows`, which may omit each column's most frequent code, and their total.
    pub(super) fn build(&self, rows: &[u32], pairs: &[GradientPair]) -> (Vec<GradientPair>, GradientPair) {
        if rows.len() > ROWS_PER_TASK && rayon::current_num_threads() > 1 {
            let (first, second) = rows.split_at(rows.len() / 2);
            let (mut a, b) = rayon::join(|| self.build(first, pairs), || self.build(second, pairs));
            a.0.iter_mut().zip(&b.0).for_each(|(a, &b)| *a += b);
            self.recycle(b.0);
            return (a.0, a.1 + b.1);
        }
        let mut histogram = self.pool.lock().ok().and_then(|mut pool| pool.pop()).unwrap_or_default();
        histogram.clear();
        histogram.resize(self.bin_ranges.last().map_or(0, |last| last.start + 256), GradientPair::default());
        let mut total =
            self.sparse.iter().fold(GradientPair::default(), |_, band| band.accumulate(rows, pairs, &mut histogram));
        if !self.dense.is_empty() {
            let (mut chunk_pairs, mut codes) = (Vec::new(), Vec::new());
            total = GradientPair::default();
            for rows in rows.chunks(DENSE_CHUNK_ROWS) {
                chunk_pairs.clear();
                chunk_pairs.extend(rows.iter().map(|&row| pairs[row as usize]));
                total += sum_pairs(&chunk_pairs);
                self.dense.iter().for_each(|band| band.accumulate(rows, &chunk_pairs, &mut codes, &mut histogram));
            }
        }
        (histogram, total)
    }

    pub(super) fn recycle(&self, histogram: Vec<GradientPair>) {
        if let (false, Ok(mut pool)) = (histogram.is_empty(), self.pool.lock()) {
            pool.push(histogram);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::math::new_rng;
    use crate::{Feature, FeatureKind, Matrix, Samples};

    #[test]
    fn every_band_layout_matches_naive_sums() {
        const ROWS: usize = 5000;
        // The column count, the number of uniformly distributed columns, and the expected number of dense bands.
        for (width, uniform_count, bands) in [(5, 5, 0), (40, 17, 0), (19, 19, 3), (30, 21, 2), (300, 260, 32)] {
            let mut rng = new_rng(1, width);
            let mut value =
                |column| if column < uniform_count || rng.random_bool(0.2) { rng.random_range(0..90) } else { 7 };
            let binned = BinnedMatrix::new(&Samples {
                features: vec![Feature { name: String::new(), kind: FeatureKind::Numeric }; width],
                x: Matrix::from_row_major(
                    &Vec::from_iter((0..ROWS * width).map(|cell| value(cell % width) as f32)),
                    width,
                ),
                labels: vec![0; ROWS],
                weights: vec![1.0; ROWS],
                class_count: 1,
            });
            let pairs =
                Vec::from_iter((0..ROWS).map(|row| GradientPair { gradient: row as f64 - 99.0, hessian: 0.25 }));
            let rows = Vec::from_iter((0..ROWS as u32).filter(|_| rng.random_bool(0.6)));

            let builder = HistogramBuilder::new(&binned);
            let (histogram, total) = builder.build(&rows, &pairs);
            assert_eq!((builder.dense.len(), total.hessian), (bands, rows.len() as f64 / 4.0));
            for (column, bins) in builder.bin_ranges.iter().enumerate() {
                let mut expected = vec![GradientPair::default(); bins.len()];
                rows.iter()
                    .for_each(|&row| expected[binned.column(column)[row as usize] as usize] += pairs[row as usize]);
                let mut actual = histogram[bins.clone()].to_vec();
                let rest = total - sum_pairs(&actual);
                actual[usize::from(builder.mode_codes[column])] += rest;
                assert_eq!(actual, expected, "column {column} of {width}");
            }
        }
    }
}
