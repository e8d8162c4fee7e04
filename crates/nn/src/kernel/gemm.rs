//! The general matrix product (GEMM) that every layer is built on.
//!
//! The left operand is read through two offset tables, so neither a transpose nor the overlapping windows of a
//! convolution need a copy. The right operand is packed in a [`PanelLayout`].
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use super::panels::MAX_PANEL_WIDTH;
use super::tile::{GemmBlock, MAX_BLOCK_ROWS};
use super::{PanelLayout, SharedSlice, parallel_for};

/// The approximate number of multiply-adds that take as long as one element-wise operation on a float.
const MULTIPLY_ADDS_PER_COST_UNIT: usize = 24;

/// The element offsets along one axis of a matrix: `pattern`, repeated every `stride` floats.
#[derive(Clone, Copy)]
pub(crate) struct AxisOffsets<'a> {
    pub pattern: &'a [usize],
    pub stride: usize,
}

impl AxisOffsets<'_> {
    pub fn with_stride(stride: usize) -> Self {
        Self { pattern: &[0], stride }
    }

    /// Writes the offsets of the elements from index `first` on, and returns them with their maximum.
    #[inline(always)]
    pub(super) fn write_offsets(self, first: usize, offsets: &mut [MaybeUninit<usize>]) -> (&[usize], usize) {
        if let [only] = *self.pattern {
            let mut next = only + first * self.stride;
            for offset in offsets.iter_mut() {
                offset.write(next);
                next += self.stride;
            }
        } else {
            let (mut base, mut skip) = (first / self.pattern.len() * self.stride, first % self.pattern.len());
            let mut rest = &mut *offsets;
            while !rest.is_empty() {
                let (run, after) = rest.split_at_mut(rest.len().min(self.pattern.len() - skip));
                for (offset, within) in run.iter_mut().zip(&self.pattern[skip..]) {
                    offset.write(base + within);
                }
                (rest, base, skip) = (after, base + self.stride, 0);
            }
        }
        // SAFETY: both branches initialize every element.
        let (offsets, mut max_offset) = (unsafe { offsets.assume_init_ref() }, 0);
        for &offset in offsets {
            max_offset = offset.max(max_offset);
        }
        (offsets, max_offset)
    }
}

/// A left operand: element `(i, k)` is at the sum of the `i`th row offset and the `k`th depth offset.
#[derive(Clone, Copy)]
pub(crate) struct LeftOperand<'a> {
    pub data: &'a [f32],
    pub rows: AxisOffsets<'a>,
    pub depth: AxisOffsets<'a>,
}

impl<'a> LeftOperand<'a> {
    pub fn row_major(data: &'a [f32], columns: usize) -> Self {
        Self { data, rows: AxisOffsets::with_stride(columns), depth: AxisOffsets::with_stride(1) }
    }

    pub fn transposed(self) -> Self {
        Self { data: self.data, rows: self.depth, depth: self.rows }
    }
}

/// Computes `leaky_relu(left * right + bias, slope)` for each of `batch_count` consecutive pairs of matrices.
#[derive(Clone, Copy)]
pub(crate) struct Gemm<'a> {
    pub left: LeftOperand<'a>,
    pub right: &'a [f32],
    pub layout: PanelLayout,
    pub batch_count: usize,
    pub bias: Option<&'a [f32]>,
    pub slope: f32,
    /// Whether each operand float holds four 8-bit integers, and each float of the bias and the result an `i32`.
    pub is_int8: bool,
}

impl<'a> Gemm<'a> {
    pub fn new(left: LeftOperand<'a>, right: &'a [f32], layout: PanelLayout) -> Self {
        Self { left, right, layout, batch_count: 1, bias: None, slope: 1.0, is_int8: false }
    }

    /// Writes the result in row-major order. The length of `out` determines the row count.
    pub fn write_to(&self, out: &mut [f32]) {
        let PanelLayout { columns, width, .. } = self.layout;
        let rows = out.len() / (self.batch_count * columns);
        let (blocks, panels) = (rows.div_ceil(MAX_BLOCK_ROWS), self.layout.panel_count());
        // Blocks of equal height, which is a multiple of both tile heights (6 and 8).
        let height = rows.div_ceil(blocks).next_multiple_of(24);
        let blocks = rows.div_ceil(height);
        let out = SharedSlice::new(out);
        parallel_for(self.batch_count * blocks * panels, self.estimate_cost(rows), &|task| {
            let (batch_index, first, panel) = (task / panels / blocks, task / panels % blocks * height, task % panels);
            let start = (batch_index * rows + first) * columns + panel * width;
            let block = self.make_block(batch_index, first..rows.min(first + height), panel, &out);
            // SAFETY: each task writes a disjoint rectangle of the result.
            unsafe { GemmBlock { out_start: start, out_stride: columns, ..block }.run() };
        });
    }

    /// Passes the `rows` rows of the result to `consume` in chunks, each while it is still in the L1 cache.
    ///
    /// Each chunk comes with its offset in the [`PanelLayout`] of the result. Chunks do not overlap. The
    /// same range of each of `prefetch_arrays` is prefetched while the chunk is computed.
    pub fn for_each_chunk(
        &self,
        rows: usize,
        prefetch_arrays: [&SharedSlice; 3],
        consume: &(dyn Fn(usize, &mut [f32]) + Sync),
    ) {
        const CHUNK_LEN: usize = 48 * MAX_PANEL_WIDTH;
        let (width, panels) = (self.layout.width, self.layout.panel_count());
        let height = (CHUNK_LEN / width).min(MAX_BLOCK_ROWS);
        parallel_for(rows.div_ceil(height) * panels, self.estimate_cost(rows) + rows * self.layout.columns, &|task| {
            let (first, panel) = (task / panels * height, task % panels);
            let block = first..rows.min(first + height);
            let chunk = &mut [0.0; CHUNK_LEN][..block.len() * width];
            let (out, offset) = (SharedSlice::new(chunk), (panel * rows + first) * width);
            let prefetch = Some([0, 1, 2, 0].map(|index| prefetch_arrays[index].get_pointer(offset, 0).cast_const()));
            // SAFETY: the chunk is local to this task.
            unsafe { GemmBlock { prefetch, ..self.make_block(0, block, panel, &out) }.run() };
            consume(offset, chunk);
        });
    }

    pub(super) fn estimate_cost(&self, rows: usize) -> usize {
        self.batch_count * ((rows + 4) * self.layout.len() / MULTIPLY_ADDS_PER_COST_UNIT + rows * self.layout.columns)
    }

    /// Returns a block that writes at the start of `out`, with a row stride of one panel width.
    fn make_block(&self, batch_index: usize, rows: Range<usize>, panel: usize, out: &'a SharedSlice) -> GemmBlock<'a> {
        let Self { left, right, layout, batch_count, bias, slope, is_int8 } = *self;
        GemmBlock {
            left: LeftOperand { data: &left.data[batch_index * (left.data.len() / batch_count)..], ..left },
            rows,
            panel: &right[batch_index * layout.len() + panel * layout.panel_len()..][..layout.panel_len()],
            width: layout.width,
            columns: layout.columns_in_panel(panel),
            bias: bias.map(|bias| &bias[panel * layout.width..]),
            slope,
            is_int8,
            out,
            out_start: 0,
            out_stride: layout.width,
            prefetch: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{AlignedBuffer, transpose};

    /// Small integers, so that every sum is exact.
    fn make_test_values(len: usize, seed: usize) -> Vec<f32> {
        (0..len).map(|index| ((index * 7919 + seed) % 13) as f32 - 6.0).collect()
    }

    #[test]
    fn matches_naive_product_across_tile_panel_and_depth_boundaries() {
        for (rows, depth) in [(1, 1), (1, 700), (2, 3), (7, 64), (15, 513), (97, 20), (200, 5)] {
            for columns in [1, 5, 16, 17, 40, 64, 65, 130] {
                let (left, right, bias) = (
                    make_test_values(rows * depth, 1),
                    make_test_values(depth * columns, 2),
                    make_test_values(columns, 3),
                );
                let expected: Vec<f32> = (0..rows * columns)
                    .map(|offset| {
                        let (i, j) = (offset / columns, offset % columns);
                        bias[j] + (0..depth).map(|k| left[i * depth + k] * right[k * columns + j]).sum::<f32>()
                    })
                    .map(|sum| sum.max(sum * 0.5))
                    .collect();
                let (layout, mut packed, mut transposed) =
                    (PanelLayout::new(depth, columns), AlignedBuffer::default(), left.clone());
                transpose(&left, depth, &mut transposed);
                for left in
                    [LeftOperand::row_major(&left, depth), LeftOperand::row_major(&transposed, rows).transposed()]
                {
                    let product = Gemm::new(left, layout.pack(&right, &mut packed), layout);
                    let mut out = vec![f32::NAN; rows * columns];
                    Gemm { bias: Some(&bias), slope: 0.5, ..product }.write_to(&mut out);
                    assert_eq!(out, expected, "{rows} x {depth} x {columns}");
                }
            }
        }
    }
}
