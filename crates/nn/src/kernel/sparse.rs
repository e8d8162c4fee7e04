//! The matrix product for a sparse left operand, such as the output of a ReLU.
//!
//! It adds the same terms in the same order as the dense product, so the results are identical. A single row gains
//! most: its time is dominated by reading the weights, and the weights of a zero input are not read.
#![allow(unsafe_code, clippy::needless_range_loop)]

use pulp::Simd;

use super::panels::vectors_per_tile;
use super::{AlignedBuffer, Gemm, LaneRange, SharedSlice, Vector, dispatch, parallel_for};

/// The depth per pass: this many rows of two panels fit the L1 cache.
const DEPTH_TILE: usize = 64;
/// The floats in the nonzero list of one row and depth tile: a count, then each value with its offset in the panel.
const LIST_LEN: usize = 2 + 2 * DEPTH_TILE;

impl Gemm<'_> {
    /// As [`Self::write_to`], for a single product with a row-major left operand. Skips zeros when that is faster.
    pub fn write_skipping_zeros(&self, out: &mut [f32], scratch: &mut AlignedBuffer) {
        let (left, layout) = (self.left.data, self.layout);
        let rows = left.len() / layout.rows;
        // The cost of listing the nonzeros must be recovered, by unread weights or by skipped products over many
        // columns.
        let (min_columns, min_zero_fraction) = if rows < 3 { (0, 0.1) } else { (256, 0.4) };
        if layout.rows < 256 || layout.columns < min_columns || !layout.columns.is_multiple_of(2 * layout.width) {
            return self.write_to(out);
        }
        let sample = &left[..left.len().min(4 * layout.rows)];
        let zero_count = dispatch!(|_simd| sample.iter().map(|&value| u32::from(value == 0.0)).sum::<u32>());
        if (zero_count as f32) < sample.len() as f32 * min_zero_fraction {
            return self.write_to(out);
        }
        let lists = scratch.resize(layout.rows.div_ceil(DEPTH_TILE) * rows * LIST_LEN);
        for (depth_tile, lists) in lists.chunks_mut(rows * LIST_LEN).enumerate() {
            for (row, list) in left.chunks(layout.rows).zip(lists.chunks_mut(LIST_LEN)) {
                list_nonzeros(
                    &row[depth_tile * DEPTH_TILE..layout.rows.min((depth_tile + 1) * DEPTH_TILE)],
                    layout.width,
                    list,
                );
            }
        }
        let (out, lists) = (SharedSlice::new(out), &*lists);
        parallel_for(layout.panel_count() / 2, self.estimate_cost(rows) / 2, &|pair| {
            // SAFETY: tasks write disjoint columns, and `list_nonzeros` built the lists for this layout.
            dispatch!(|simd| unsafe {
                match vectors_per_tile(simd) {
                    4 => self.compute_panel_pair::<_, 4>(simd, pair, rows, lists, &out),
                    _ => self.compute_panel_pair::<_, 2>(simd, pair, rows, lists, &out),
                }
            })
        });
    }

    /// Computes the result columns of two adjacent panels.
    ///
    /// # Safety
    /// The caller must have exclusive access to those columns of `out`, and every offset in `lists` must be the offset
    /// of a row within its depth tile.
    #[inline(always)]
    unsafe fn compute_panel_pair<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        pair: usize,
        rows: usize,
        lists: &[f32],
        out: &SharedSlice,
    ) {
        let (layout, lane, width) = (self.layout, LaneRange::full(simd), VECTORS * S::F32_LANES);
        assert_eq!(width, layout.width);
        let (panels, depth_tile_count) =
            (&self.right[2 * pair * layout.panel_len()..][..2 * layout.panel_len()], lists.len() / rows / LIST_LEN);
        for row in 0..rows {
            // SAFETY: guaranteed by the caller.
            let out = unsafe { out.slice_mut(row * layout.columns + 2 * pair * width, 2 * width) };
            match self.bias {
                Some(bias) => out.copy_from_slice(&bias[2 * pair * width..][..2 * width]),
                None => out.fill(0.0),
            }
        }
        for (depth_tile, lists) in lists.chunks_exact(rows * LIST_LEN).enumerate() {
            let starts =
                [0, layout.panel_len()].map(|panel| panels[panel + depth_tile * DEPTH_TILE * width..].as_ptr());
            for (row, list) in lists.chunks_exact(LIST_LEN).enumerate() {
                // SAFETY: guaranteed by the caller.
                let out = unsafe { out.slice_mut(row * layout.columns + 2 * pair * width, 2 * width) };
                let mut sums = [[Vector::splat(simd, 0.0); VECTORS]; 2];
                for index in 0..2 * VECTORS {
                    sums[index / VECTORS][index % VECTORS] = lane.load(out, index * S::F32_LANES);
                }
                for &[value, offset] in &list.as_chunks().0[1..=list[0].to_bits() as usize] {
                    let (value, offset) = (Vector::splat(simd, value), offset.to_bits() as usize);
                    for panel in 0..2 {
                        for vector in 0..VECTORS {
                            // SAFETY: the offset is that of a row of this depth tile, which is `VECTORS` vectors wide.
                            let weight = unsafe { Vector::read(simd, starts[panel].add(offset), vector) };
                            sums[panel][vector] = value.mul_add(weight, sums[panel][vector]);
                        }
                    }
                }
                for index in 0..2 * VECTORS {
                    let sum = sums[index / VECTORS][index % VECTORS];
                    lane.store(
                        out,
                        index * S::F32_LANES,
                        if depth_tile + 1 == depth_tile_count { sum.leaky_relu(self.slope) } else { sum },
                    );
                }
            }
        }
    }
}

/// Lists the nonzero values and their panel offsets, without branches.
fn list_nonzeros(values: &[f32], width: usize, list: &mut [f32]) {
    let (entries, mut count) = (&mut list.as_chunks_mut().0[1..=DEPTH_TILE], 0);
    for (index, &value) in values.iter().enumerate() {
        entries[count % DEPTH_TILE] = [value, f32::from_bits((index * width) as u32)];
        count += usize::from(value.to_bits() << 1 != 0);
    }
    list[0] = f32::from_bits(count as u32);
}
