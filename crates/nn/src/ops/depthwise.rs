//! The depthwise convolution, with one filter per channel.

use super::linear::{Linear, LinearInit};
use super::padding::PaddedLayout;
use super::{BackwardPass, ForwardPass, Op, rows_per_task};
use crate::kernel::{Vector, dispatch, for_each_vector, parallel_for_chunks, sum_shards};
use crate::optimizer::Parameter;
use crate::plan::LayerPlan;

pub(crate) struct Depthwise {
    linear: Linear,
    paddings: [PaddedLayout; 2],
    kernel: usize,
    channels: usize,
}

impl Depthwise {
    pub fn new(plan: &LayerPlan, kernel: usize, stride: usize, weights: LinearInit) -> Self {
        let paddings = PaddedLayout::for_convolution(plan, kernel, stride);
        Self { linear: Linear::unpacked(weights), paddings, kernel, channels: weights.bias.len() }
    }

    /// If `is_backward`, the kernel is reversed and no bias is added.
    fn convolve(&self, padded_input: &[f32], is_backward: bool, out: &mut [f32]) {
        let (padding, channels, slope) = (&self.paddings[usize::from(is_backward)], self.channels, self.linear.slope);
        let (weight, bias) = (&*self.linear.weight.values, &*self.linear.bias.values);
        let (width, cost) = (padding.window_offsets.len() * channels, out.len() * 2);
        let rows_per_chunk = rows_per_task(width);
        parallel_for_chunks(out, rows_per_chunk * width, cost, &|task, out| {
            dispatch!(|simd| for (row, out) in out.chunks_exact_mut(width).enumerate() {
                let padded_input = &padded_input[(task * rows_per_chunk + row) * padding.row_len..];
                for (position, &window) in padding.window_offsets.iter().enumerate() {
                    for_each_vector(
                        simd,
                        channels,
                        #[inline(always)]
                        |lane| {
                            let mut sum = if is_backward { Vector::splat(simd, 0.0) } else { lane.load(bias, 0) };
                            for tap in 0..self.kernel {
                                let weight =
                                    lane.load(weight, if is_backward { self.kernel - 1 - tap } else { tap } * channels);
                                sum = lane.load(padded_input, window + tap * channels).mul_add(weight, sum);
                            }
                            lane.store(out, position * channels, sum.leaky_relu(slope));
                        },
                    );
                }
            })
        });
    }
}

impl Op for Depthwise {
    fn forward(&self, ForwardPass { x, y, row_count: rows, saved: [padded_input, _], .. }: ForwardPass) {
        self.paddings[0].copy_rows(x, rows, padded_input);
        self.convolve(padded_input, false, y);
    }

    fn backward(
        &mut self,
        BackwardPass { dy, dx, row_count: rows, update, saved: [padded_input, padded_dy], scratch, .. }: BackwardPass,
    ) {
        if let Some(dx) = dx {
            self.paddings[1].copy_rows(dy, rows, padded_dy);
            self.convolve(padded_dy, true, dx);
        }
        let (padding, padded_input, channels, kernel) =
            (&self.paddings[0], &**padded_input, self.channels, self.kernel);
        let gradient = sum_shards(rows, kernel * channels, dy.len() * 2, &mut scratch[0], &|rows, sums| {
            dispatch!(|simd| for row in rows.clone() {
                let (padded_input, dy) =
                    (&padded_input[row * padding.row_len..], &dy[row * padding.window_offsets.len() * channels..]);
                for tap in 0..kernel {
                    for_each_vector(
                        simd,
                        channels,
                        #[inline(always)]
                        |lane| {
                            let mut sum = Vector::splat(simd, 0.0);
                            for (position, window) in padding.window_offsets.iter().enumerate() {
                                let input = lane.load(padded_input, window + tap * channels);
                                sum = input.mul_add(lane.load(dy, position * channels), sum);
                            }
                            lane.accumulate(sums, tap * channels, sum);
                        },
                    );
                }
            })
        });
        self.linear.weight.apply_gradient(gradient, update);
        self.linear.update_bias(dy, update, &mut scratch[0]);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        self.linear.parameters()
    }
}
