//! Row-major layouts of the binned training rows, for fast histogram construction.

use std::cell::Cell;
use std::ops::Range;

use super::{BinnedMatrix, GradientPair};

/// The number of bins that are updated per group. This many dummy bins precede a sparse band's bins and absorb its
/// padding.
pub(super) const BINS_PER_GROUP: usize = 4;
/// The maximum number of columns in a sparse band, so that a bin index fits in two bytes.
pub(super) const SPARSE_BAND_WIDTH: usize = 255;
/// The number of columns in a dense band, so that their bins stay in the L1 cache.
pub(super) const DENSE_BAND_WIDTH: usize = 8;
/// The number of rows that are prefetched before any of them is accumulated.
const PREFETCH_ROWS: usize = 32;

/// Adjacent columns, stored as each row's bin indices without each column's most frequent bin. Flow features mostly
/// have one value, and the sum of that bin follows from the node's total.
pub(super) struct SparseBand {
    /// The histogram index that the band's bin indices are relative to.
    base: usize,
    /// Row `r` is `groups[starts[r]..starts[r + 1]]`.
    starts: Vec<u32>,
    groups: Vec<[u16; BINS_PER_GROUP]>,
}

impl SparseBand {
    pub fn new(
        binned: &BinnedMatrix,
        base: usize,
        columns: &[usize],
        bins: &[Range<usize>],
        mode_codes: &[u8],
    ) -> Self {
        const PADDING: [u16; BINS_PER_GROUP] = [0, 1, 2, 3];
        let columns: Vec<_> =
            columns.iter().map(|&c| (binned.column(c), mode_codes[c], (bins[c].start - base) as u16)).collect();
        let (mut starts, mut groups) =
            (vec![0], Vec::with_capacity(binned.row_count() * columns.len().div_ceil(BINS_PER_GROUP) + 1));
        let mut row_bins = [0; SPARSE_BAND_WIDTH + BINS_PER_GROUP];
        for row in 0..binned.row_count() {
            let mut count = 0;
            for &(codes, mode_codes, first) in &columns {
                row_bins[count] = first + u16::from(codes[row]);
                count += usize::from(codes[row] != mode_codes);
            }
            row_bins[count..count + BINS_PER_GROUP].copy_from_slice(&PADDING);
            groups.extend_from_slice(&row_bins.as_chunks::<BINS_PER_GROUP>().0[..count.div_ceil(BINS_PER_GROUP)]);
            starts.push(groups.len() as u32);
        }
        groups.push(PADDING);
        Self { base, starts, groups }
    }

    /// Adds `rows` to a histogram, and returns their total.
    pub fn accumulate(&self, rows: &[u32], pairs: &[GradientPair], histogram: &mut [GradientPair]) -> GradientPair {
        let (bins, mut total) = (&mut histogram[self.base..], GradientPair::default());
        let mut fetched = [(GradientPair::default(), &self.groups[..0]); PREFETCH_ROWS];
        for rows in rows.chunks(PREFETCH_ROWS) {
            // A node's rows are scattered in memory. Loading them in a separate loop lets the cache misses overlap.
            let mut touched = 0;
            for (fetched, row) in fetched.iter_mut().zip(rows.iter().map(|&row| row as usize)) {
                let (start, end) = (self.starts[row] as usize, self.starts[row + 1] as usize);
                touched ^= self.groups[start][0] ^ self.groups[end][0];
                *fetched = (pairs[row], &self.groups[start..end]);
            }
            std::hint::black_box(touched);
            for &(pair, groups) in &fetched[..rows.len()] {
                total += pair;
                for group in groups {
                    group.iter().for_each(|&bin| bins[usize::from(bin)] += pair);
                }
            }
        }
        total
    }
}

/// Columns without a dominant code, stored as each row's codes.
pub(super) struct DenseBand {
    /// The histogram index of each column's first bin.
    first_bins: [usize; DENSE_BAND_WIDTH],
    width: usize,
    codes: Vec<[u8; DENSE_BAND_WIDTH]>,
}

impl DenseBand {
    /// Takes from one to [`DENSE_BAND_WIDTH`] columns.
    pub fn new(binned: &BinnedMatrix, columns: &[usize], bins: &[Range<usize>]) -> Self {
        let padded: [_; DENSE_BAND_WIDTH] = std::array::from_fn(|index| columns[index % columns.len()]);
        let codes = padded.map(|column| binned.column(column));
        let codes = (0..binned.row_count()).map(|row| codes.map(|codes| codes[row])).collect();
        Self { first_bins: padded.map(|column| bins[column].start), width: columns.len(), codes }
    }

    /// Adds `rows` to a histogram, which must have 256 bins from each column's first, so that no code needs a bounds
    /// check. `pairs` has one entry for each of `rows`.
    #[inline(never)]
    pub fn accumulate(
        &self,
        rows: &[u32],
        pairs: &[GradientPair],
        fetched: &mut Vec<[u8; DENSE_BAND_WIDTH]>,
        histogram: &mut [GradientPair],
    ) {
        let histogram = Cell::from_mut(histogram).as_slice_of_cells();
        let columns = self.first_bins.map(|first| histogram[first..].first_chunk().expect("the histogram is padded"));
        let all_codes = &self.codes[..];
        fetched.clear();
        fetched.extend(rows.iter().map(|&row| all_codes[row as usize]));
        match self.width {
            DENSE_BAND_WIDTH => add_codes(&columns, fetched, pairs),
            width => add_codes(&columns[..width], fetched, pairs),
        }
    }
}

#[inline(always)]
fn add_codes(columns: &[&[Cell<GradientPair>; 256]], codes: &[[u8; DENSE_BAND_WIDTH]], pairs: &[GradientPair]) {
    for (codes, &pair) in codes.iter().zip(pairs) {
        for (bins, &code) in columns.iter().zip(codes) {
            bins[usize::from(code)].update(|sum| sum + pair);
        }
    }
}
