//! Reductions over a batch whose results do not depend on the thread count.

use std::ops::Range;

use super::{AlignedBuffer, dispatch, for_each_vector, parallel_for_chunks};

const MAX_SHARDS: usize = 16;
const MIN_SHARD_COST: usize = 32_768;

/// Divides `0..item_count` into shards based only on `cost`, calls `accumulate` to sum each shard into `width` zeroed
/// floats, and adds the partial sums in order.
pub(crate) fn sum_shards<'a>(
    item_count: usize,
    width: usize,
    cost: usize,
    scratch: &'a mut AlignedBuffer,
    accumulate: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
) -> &'a mut [f32] {
    let shard_len = item_count.div_ceil((cost / MIN_SHARD_COST).clamp(1, MAX_SHARDS));
    let partial = scratch.resize(item_count.div_ceil(shard_len) * width);
    parallel_for_chunks(partial, width, cost, &|index, sums| {
        sums.fill(0.0);
        accumulate(index * shard_len..item_count.min((index + 1) * shard_len), sums);
    });
    let (total, rest) = partial.split_at_mut(width);
    for sums in rest.chunks_exact(width) {
        total.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
    }
    total
}

/// The sum of `term` over the pairs of `a` and `b`. Its 16 accumulators vectorize, and round identically on every
/// processor.
#[inline(always)]
pub(crate) fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..16 {
            sums[lane] += term(a[lane], b[lane]);
        }
    }
    for ((sum, &a), &b) in sums.iter_mut().zip(a_rest).zip(b_rest) {
        *sum += term(a, b);
    }
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            sums[lane] += sums[lane + width];
        }
    }
    sums[0]
}

/// The sum of each column of a row-major matrix.
pub(crate) fn sum_columns<'a>(matrix: &[f32], columns: usize, scratch: &'a mut AlignedBuffer) -> &'a [f32] {
    sum_shards(matrix.len() / columns, columns, matrix.len() / 2, scratch, &|rows, sums| {
        add_columns(&matrix[rows.start * columns..rows.end * columns], sums);
    })
}

/// Adds the sum of each column of a row-major matrix to `sums`.
pub(crate) fn add_columns(matrix: &[f32], sums: &mut [f32]) {
    const ROWS_PER_BLOCK: usize = 8;
    let (row_count, columns) = (matrix.len() / sums.len(), sums.len());
    dispatch!(|simd| for first in (0..row_count).step_by(ROWS_PER_BLOCK) {
        for_each_vector(
            simd,
            columns,
            #[inline(always)]
            |lane| {
                let mut sum = lane.load(matrix, first * columns);
                for row in first + 1..row_count.min(first + ROWS_PER_BLOCK) {
                    sum = sum + lane.load(matrix, row * columns);
                }
                lane.accumulate(sums, 0, sum);
            },
        );
    })
}
