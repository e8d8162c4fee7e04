//! The GEMM microkernel: a few rows times one panel, accumulated in registers.
#![allow(unsafe_code, clippy::needless_range_loop)]

use std::mem::MaybeUninit;
use std::ops::Range;

use pulp::Simd;

use super::panels::MAX_PANEL_WIDTH;
use super::{LeftOperand, SharedSlice, Vector, dispatch, for_each_vector};

/// The maximum number of rows in a block.
pub(super) const MAX_BLOCK_ROWS: usize = 144;
/// The panel depth per pass. That part of a panel takes at most 128 KiB, which stays in the L2 cache.
const DEPTH_TILE: usize = 512;

/// The multiply-add operation of a matrix product.
pub(super) trait MultiplyAdd {
    /// `left * right + sum`, in each lane.
    fn multiply_add<S: Simd>(left: Vector<S>, right: Vector<S>, sum: Vector<S>) -> Vector<S>;
}

struct FloatMultiplyAdd;

impl MultiplyAdd for FloatMultiplyAdd {
    #[inline(always)]
    fn multiply_add<S: Simd>(left: Vector<S>, right: Vector<S>, sum: Vector<S>) -> Vector<S> {
        left.mul_add(right, sum)
    }
}

/// The product of a range of rows of the left operand and one panel of the right operand.
pub(super) struct GemmBlock<'a> {
    pub left: LeftOperand<'a>,
    pub rows: Range<usize>,
    pub panel: &'a [f32],
    pub width: usize,
    /// The number of result columns to write.
    pub columns: usize,
    pub bias: Option<&'a [f32]>,
    pub slope: f32,
    pub is_int8: bool,
    pub out: &'a SharedSlice<'a>,
    pub out_start: usize,
    pub out_stride: usize,
    /// Up to four memory ranges to prefetch, each as long as the block's result. If `None`, the memory after the panel
    /// is prefetched, though only with AVX-512.
    pub prefetch: Option<[*const f32; 4]>,
}

/// One depth tile of a block, with all bounds already checked.
///
/// Every sum of a row offset and a depth offset is within `left`. `panel` has a row of `width` floats for each depth
/// offset. `initial` and `output` have a row of whole vectors for each row offset, with exclusive access.
#[derive(Clone, Copy)]
struct DepthTile<'a> {
    left: *const f32,
    rows: &'a [usize],
    depth: &'a [usize],
    panel: *const f32,
    width: usize,
    /// The initial values of the accumulators, and their row stride in floats.
    initial: (*const f32, usize),
    output: (*mut f32, usize),
    slope: f32,
    /// The addresses to prefetch, and the bytes by which they advance per depth step.
    prefetch: ([*const f32; 4], usize),
    /// Whether those addresses are of arrays in the shape of the result.
    prefetches_results: bool,
}

impl GemmBlock<'_> {
    /// # Safety
    /// The caller must have exclusive access to the block's part of `out`.
    pub unsafe fn run(&self) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            if self.is_int8 { self.run_int8() } else { dispatch!(|simd| self.compute::<_, FloatMultiplyAdd>(simd)) }
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    pub(super) unsafe fn compute<S: Simd, M: MultiplyAdd>(&self, simd: S) {
        // Zeroing these arrays would take as long as a small product.
        let (mut rows, mut depth) = ([MaybeUninit::uninit(); MAX_BLOCK_ROWS], [MaybeUninit::uninit(); DEPTH_TILE]);
        let (mut bias, vectors) = ([0.0; MAX_PANEL_WIDTH], self.columns.div_ceil(S::F32_LANES));
        assert!(vectors * S::F32_LANES <= self.width && self.width <= MAX_PANEL_WIDTH && !self.panel.is_empty());
        let (rows, max_row_offset) = self.left.rows.write_offsets(self.rows.start, &mut rows[..self.rows.len()]);
        if let Some(block_bias) = self.bias {
            for_each_vector(
                simd,
                self.columns,
                #[inline(always)]
                |lane| lane.store(&mut bias, 0, lane.load(block_bias, 0)),
            );
        }
        // Tiles write whole vectors, so rows that end in a partial vector go through a staging buffer.
        let has_partial_vector = vectors * S::F32_LANES != self.columns;
        let mut staging = MaybeUninit::<[f32; MAX_BLOCK_ROWS * MAX_PANEL_WIDTH]>::uninit();
        let output = match has_partial_vector {
            true => (staging.as_mut_ptr().cast::<f32>(), vectors * S::F32_LANES),
            false => (
                self.out.get_pointer(self.out_start, (rows.len() - 1) * self.out_stride + self.columns),
                self.out_stride,
            ),
        };
        let depth_tile_count = self.panel.len().div_ceil(DEPTH_TILE * self.width);
        for (index, panel) in self.panel.chunks(DEPTH_TILE * self.width).enumerate() {
            let (depth, max_depth_offset) =
                self.left.depth.write_offsets(index * DEPTH_TILE, &mut depth[..panel.len() / self.width]);
            assert!(max_row_offset.saturating_add(max_depth_offset) < self.left.data.len());
            let (prefetch_addresses, prefetch_len) =
                self.prefetch.map_or(([panel.as_ptr_range().end; 4], panel.len()), |prefetch_addresses| {
                    (prefetch_addresses, rows.len() * self.width)
                });
            let prefetch_stride =
                (prefetch_len * size_of::<f32>()).div_ceil(rows.len().div_ceil(6) * depth.len()).min(64);
            let depth_tile = DepthTile {
                prefetch: (prefetch_addresses, prefetch_stride),
                prefetches_results: self.prefetch.is_some(),
                left: self.left.data.as_ptr(),
                rows,
                depth,
                panel: panel.as_ptr(),
                width: self.width,
                initial: if index == 0 { (bias.as_ptr(), 0) } else { (output.0.cast_const(), output.1) },
                output,
                slope: if index + 1 == depth_tile_count { self.slope } else { 1.0 },
            };
            // SAFETY: the assertions above and the caller's guarantee establish the invariants of `DepthTile`.
            unsafe {
                match vectors {
                    1 => depth_tile.compute_tiles::<S, M, 8, 1>(simd),
                    2 if S::REGISTER_COUNT >= 32 => depth_tile.compute_tiles::<S, M, 8, 2>(simd),
                    2 => depth_tile.compute_tiles::<S, M, 6, 2>(simd),
                    3 if S::REGISTER_COUNT >= 32 => depth_tile.compute_tiles::<S, M, 6, 3>(simd),
                    4 if S::REGISTER_COUNT >= 32 => depth_tile.compute_tiles::<S, M, 6, 4>(simd),
                    _ => unreachable!("a panel is never wider than a tile"),
                }
            }
        }
        if has_partial_vector {
            // SAFETY: the first depth tile initialized all of these floats.
            let staging = unsafe { std::slice::from_raw_parts(output.0, rows.len() * output.1) };
            for row in 0..rows.len() {
                // SAFETY: guaranteed by the caller.
                let out = unsafe { self.out.slice_mut(self.out_start + row * self.out_stride, self.columns) };
                for_each_vector(
                    simd,
                    self.columns,
                    #[inline(always)]
                    |lane| lane.store(out, 0, lane.load(staging, row * output.1)),
                );
            }
        }
    }
}

impl DepthTile<'_> {
    /// # Safety
    /// The invariants of [`DepthTile`] must hold, with rows of at least `VECTORS` vectors.
    #[inline(always)]
    unsafe fn compute_tiles<S: Simd, M: MultiplyAdd, const ROWS: usize, const VECTORS: usize>(self, simd: S) {
        let mut row = 0;
        while row < self.rows.len() {
            // SAFETY: guaranteed by the caller, and no tile has more rows than remain.
            row += unsafe {
                match self.rows.len() - row {
                    left if left >= ROWS => self.compute_tile::<S, M, ROWS, VECTORS>(simd, row),
                    4.. => self.compute_tile::<S, M, 4, VECTORS>(simd, row),
                    2.. => self.compute_tile::<S, M, 2, VECTORS>(simd, row),
                    _ => self.compute_tile::<S, M, 1, VECTORS>(simd, row),
                }
            };
        }
    }

    /// Each element is a single chain of multiply-adds in depth order, for any tile size, so a row's result does not
    /// depend on the other rows of the batch.
    ///
    /// # Safety
    /// As for [`Self::compute_tiles`], and at least `ROWS` rows must remain from `first`.
    #[inline(always)]
    unsafe fn compute_tile<S: Simd, M: MultiplyAdd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        first: usize,
    ) -> usize {
        let (zero, mut starts, mut panel_row) = (Vector::splat(simd, 0.0), [self.left; ROWS], self.panel);
        let mut sums = [[zero; VECTORS]; ROWS];
        let (mut next_starts, mut prefetch_offset) =
            ([self.left; 8], first / ROWS * self.depth.len() * self.prefetch.1);
        for row in 0..8 {
            next_starts[row] = self.left.wrapping_add(self.rows[(first + ROWS + row).min(self.rows.len() - 1)]);
        }
        if S::REGISTER_COUNT < 32 && self.prefetches_results {
            for array in &self.prefetch.0[..3] {
                for row in first..first + ROWS {
                    prefetch(array.wrapping_add(row * self.width));
                }
            }
        }
        // SAFETY: the invariants of `DepthTile` cover every access below.
        unsafe {
            for row in 0..ROWS {
                starts[row] = self.left.add(*self.rows.get_unchecked(first + row));
                for vector in 0..VECTORS {
                    sums[row][vector] = Vector::read(simd, self.initial.0.add((first + row) * self.initial.1), vector);
                }
            }
            for (step, &offset) in self.depth.iter().enumerate() {
                // Only full-size tiles can hide the cost of prefetching. With 16 registers it slows even those by a
                // sixth.
                if ROWS == 6 && S::REGISTER_COUNT >= 32 {
                    prefetch(next_starts[step % 8].wrapping_add(offset));
                    prefetch(self.prefetch.0[step % 4].wrapping_byte_add(prefetch_offset));
                    prefetch_offset += self.prefetch.1;
                }
                let mut right = [zero; VECTORS];
                for vector in 0..VECTORS {
                    right[vector] = Vector::read(simd, panel_row, vector);
                }
                for row in 0..ROWS {
                    let left = Vector::splat(simd, *starts[row].add(offset));
                    for vector in 0..VECTORS {
                        sums[row][vector] = M::multiply_add(left, right[vector], sums[row][vector]);
                    }
                }
                panel_row = panel_row.add(self.width);
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let sum =
                        if self.slope == 1.0 { sums[row][vector] } else { sums[row][vector].leaky_relu(self.slope) };
                    sum.write(self.output.0.add((first + row) * self.output.1), vector);
                }
            }
        }
        ROWS
    }
}

#[inline(always)]
fn prefetch(_address: *const f32) {
    // SAFETY: a prefetch is only a hint, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}
