//! Scaled dot-product attention, between the two projections of an attention layer.
//!
//! Each position of the input holds its query, key and value, in that order. Training stores the attention
//! matrices if they are small. Otherwise the backward pass computes them again, one head at a time.

use super::{BackwardPass, ForwardPass, Mode, Op, rows_per_task};
use crate::kernel::{
    AlignedBuffer, AxisOffsets, Gemm, LeftOperand, PanelLayout, SharedSlice, dispatch, for_each_vector,
    parallel_for_chunks, sum_pairs,
};
use crate::loss::softmax;

/// The most floats of attention matrices that are stored for a batch.
const MAX_STORED_LEN: usize = 1 << 22;

pub(crate) struct Attention {
    pub length: usize,
    pub channels: usize,
    pub heads: usize,
}

/// A strided view of a matrix.
#[derive(Clone, Copy)]
struct MatrixView<'a> {
    data: &'a [f32],
    /// The numbers of rows and of columns, and the distance between adjacent ones.
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> MatrixView<'a> {
    fn square(data: &'a [f32], side: usize) -> Self {
        Self { data, shape: [side; 2], strides: [side, 1] }
    }

    fn transposed(self) -> Self {
        Self { data: self.data, shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]] }
    }
}

/// The buffers of the matrix products of one task.
#[derive(Default)]
struct Multiplier {
    packed: AlignedBuffer,
    product: AlignedBuffer,
}

impl Multiplier {
    /// Returns `left * right`, row-major.
    fn multiply(&mut self, left: MatrixView, right: MatrixView) -> &mut [f32] {
        let layout = PanelLayout::new(right.shape[0], right.shape[1]);
        match right.strides {
            [row_stride, 1] => layout.pack_strided(right.data, row_stride, &mut self.packed),
            [1, column_stride] => layout.pack_transposed(right.data, column_stride, &mut self.packed),
            _ => unreachable!("a view is row-major or its transpose"),
        }
        let [rows, depth] = left.strides.map(AxisOffsets::with_stride);
        let product = self.product.resize(left.shape[0] * right.shape[1]);
        Gemm::new(LeftOperand { data: left.data, rows, depth }, &self.packed, layout).write_to(product);
        product
    }

    /// Writes `left * right` to `out`, whose rows are `stride` apart.
    fn multiply_into(&mut self, left: MatrixView, right: MatrixView, out: &mut [f32], stride: usize) {
        let (product, width) = (self.multiply(left, right), right.shape[1]);
        dispatch!(|simd| for row in 0..left.shape[0] {
            for_each_vector(
                simd,
                width,
                #[inline(always)]
                |lane| lane.store(out, row * stride, lane.load(product, row * width)),
            );
        });
    }
}

impl Attention {
    fn head_size(&self) -> usize {
        self.channels / self.heads
    }

    fn score_scale(&self) -> f32 {
        (self.head_size() as f32).sqrt().recip()
    }

    /// One head's columns of `data`, which starts at them and has `stride` values per position.
    fn view_head<'a>(&self, data: &'a [f32], stride: usize) -> MatrixView<'a> {
        MatrixView { data, shape: [self.length, self.head_size()], strides: [stride, 1] }
    }

    /// The queries, keys and values of the head that starts at `x`.
    fn split_head<'a>(&self, x: &'a [f32]) -> [MatrixView<'a>; 3] {
        [0, 1, 2].map(|part| self.view_head(&x[part * self.channels..], 3 * self.channels))
    }

    /// Writes a head's attention matrix.
    fn attend(&self, [queries, keys]: [MatrixView; 2], multiplier: &mut Multiplier, weights: &mut [f32]) {
        if self.length == 1 {
            return weights.fill(1.0);
        }
        let (scores, scale) = (multiplier.multiply(queries, keys.transposed()), self.score_scale());
        dispatch!(|_simd| for score in scores.iter_mut() {
            *score *= scale;
        });
        softmax(scores, self.length, weights);
    }

    /// The length of a batch's attention matrices, or 0 if they are not stored.
    fn get_stored_len(&self, mode: Mode, row_count: usize) -> usize {
        let len = row_count * self.heads * self.length * self.length;
        if matches!(mode, Mode::Training(_)) && len <= MAX_STORED_LEN { len } else { 0 }
    }

    /// Calls `process_head` with the row's index, the head's first channel, the row of `out` and the head's matrix, in
    /// parallel over rows. That matrix is a part of `stored`, unless that is empty.
    #[allow(unsafe_code)]
    fn for_each_head(
        &self,
        out: &mut [f32],
        stored: &mut [f32],
        row_count: usize,
        process_head: impl Fn([usize; 2], &mut [f32], &mut Multiplier, &mut [f32]) + Sync,
    ) {
        let (row_len, matrix_len) = (out.len() / row_count, self.length * self.length);
        let (task_rows, is_stored, stored) =
            (rows_per_task(matrix_len * self.heads), !stored.is_empty(), SharedSlice::new(stored));
        parallel_for_chunks(out, task_rows * row_len, 8 * row_count * self.heads * matrix_len, &|task, out| {
            let (mut multiplier, mut weights) = (Multiplier::default(), vec![0.0; matrix_len]);
            for (row, out) in out.chunks_exact_mut(row_len).enumerate() {
                let row = task * task_rows + row;
                for head in 0..self.heads {
                    let weights = match is_stored {
                        // SAFETY: each head of each row is visited once.
                        true => unsafe { stored.slice_mut((row * self.heads + head) * matrix_len, matrix_len) },
                        false => &mut weights[..],
                    };
                    process_head([row, head * self.head_size()], out, &mut multiplier, weights);
                }
            }
        });
    }
}

/// Replaces the rows of softmax outputs `weights` by the gradient of their scores, times `scale`.
#[inline(always)]
fn backpropagate_softmax(weights: &mut [f32], gradients: &[f32], length: usize, scale: f32) {
    for (weights, gradients) in weights.chunks_exact_mut(length).zip(gradients.chunks_exact(length)) {
        let mean = sum_pairs(weights, gradients, |weight, gradient| weight * gradient);
        for (weight, gradient) in weights.iter_mut().zip(gradients) {
            *weight *= scale * (gradient - mean);
        }
    }
}

impl Op for Attention {
    fn forward(&self, ForwardPass { x, y, row_count, mode, saved: [stored, _], .. }: ForwardPass) {
        let Self { length, channels, .. } = *self;
        self.for_each_head(
            y,
            stored.resize(self.get_stored_len(mode, row_count)),
            row_count,
            |[row, channel], y, multiplier, weights| {
                let [queries, keys, values] = self.split_head(&x[row * length * 3 * channels + channel..]);
                self.attend([queries, keys], multiplier, weights);
                multiplier.multiply_into(MatrixView::square(weights, length), values, &mut y[channel..], channels);
            },
        );
    }

    fn backward(&mut self, BackwardPass { x, dy, dx, row_count, saved: [stored, _], .. }: BackwardPass) {
        let (Some(dx), Self { length, channels, .. }) = (dx, &*self) else { return };
        let (length, channels, stride) = (*length, *channels, 3 * *channels);
        let is_stored = !stored.is_empty();
        self.for_each_head(dx, stored, row_count, |[row, channel], dx, multiplier, weights| {
            let [queries, keys, values] = self.split_head(&x[row * length * stride + channel..]);
            if !is_stored {
                self.attend([queries, keys], multiplier, weights);
            }
            let dy = self.view_head(&dy[row * length * channels + channel..], channels);
            let attention = MatrixView::square(weights, length);
            multiplier.multiply_into(attention.transposed(), dy, &mut dx[2 * channels + channel..], stride);
            let weight_gradients = multiplier.multiply(dy, values.transposed());
            dispatch!(|_simd| backpropagate_softmax(weights, weight_gradients, length, self.score_scale()));
            let score_gradients = MatrixView::square(weights, length);
            multiplier.multiply_into(score_gradients, keys, &mut dx[channel..], stride);
            multiplier.multiply_into(score_gradients.transposed(), queries, &mut dx[channels + channel..], stride);
        });
    }
}
