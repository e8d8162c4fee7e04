//! Batch norm, activation and max-pooling fused into one pass. Each of the three may be absent.
//!
//! Only the input is saved for the backward pass, which recomputes each window's maximum, because that is faster than
//! the memory traffic of storing it.

use pulp::Simd;

use super::batch_norm::{BatchNorm, NormTerms};
use super::{BackwardPass, ForwardPass, Mode, Op, PoolWindows, rows_per_task};
use crate::Shape;
use crate::kernel::{AlignedBuffer, LaneRange, Vector, dispatch, for_each_vector, parallel_for_chunks, sum_shards};
use crate::optimizer::Parameter;

pub(crate) struct FusedNorm {
    norm: Option<BatchNorm>,
    slope: f32,
    /// Without pooling, one position here may span several input positions, so that narrow layers fill whole vectors.
    windows: PoolWindows,
    channels: usize,
}

/// The maximum of a pooling window, per lane.
struct WindowMax<S: Simd> {
    normalized: Vector<S>,
    x: Vector<S>,
    /// The position of the maximum in the window. Ties go to the first.
    argmax: Vector<S>,
}

#[inline(always)]
fn find_window_max<S: Simd>(
    simd: S,
    lane: LaneRange<S>,
    x: &[f32],
    window: &[usize],
    [factor, offset]: [&[f32]; 2],
) -> WindowMax<S> {
    let (factor, offset, first) = (lane.load(factor, 0), lane.load(offset, 0), lane.load(x, window[0]));
    let mut max = WindowMax { normalized: first.mul_add(factor, offset), x: first, argmax: Vector::splat(simd, 0.0) };
    let mut position_in_window = max.argmax;
    for &index in &window[1..] {
        let x = lane.load(x, index);
        let normalized = x.mul_add(factor, offset);
        position_in_window = position_in_window + Vector::splat(simd, 1.0);
        max = WindowMax {
            x: normalized.select_if_greater(max.normalized, x, max.x),
            argmax: normalized.select_if_greater(max.normalized, position_in_window, max.argmax),
            normalized: normalized.select_if_greater(max.normalized, normalized, max.normalized),
        };
    }
    max
}

/// Calls `body` with each vector of each window of one row, and the window's offset in the output.
#[inline(always)]
fn for_each_window<S: Simd>(simd: S, windows: &PoolWindows, mut body: impl FnMut(LaneRange<S>, &[usize], usize)) {
    for (position, window) in windows.offsets.iter().enumerate() {
        let index = position * windows.channels;
        // The common window lengths get specialized loops, which the compiler unrolls.
        match window[..] {
            [a] => for_each_vector(
                simd,
                windows.channels,
                #[inline(always)]
                |lane| body(lane, &[a], index),
            ),
            [a, b] => for_each_vector(
                simd,
                windows.channels,
                #[inline(always)]
                |lane| body(lane, &[a, b], index),
            ),
            _ => for_each_vector(
                simd,
                windows.channels,
                #[inline(always)]
                |lane| body(lane, window, index),
            ),
        }
    }
}

impl FusedNorm {
    pub fn new(norm: Option<BatchNorm>, slope: f32, mut windows: PoolWindows) -> Self {
        let channels = windows.channels;
        if windows.input_len == windows.output_len && channels < 64 {
            windows = PoolWindows::new(Shape::Flat(windows.input_len), None);
        }
        Self { norm, slope, windows, channels }
    }

    /// Accumulates two rows of sums over the batch, and reduces each to one value per channel.
    fn sum_per_channel<'a>(
        &self,
        x: &[f32],
        scratch: &'a mut AlignedBuffer,
        accumulate: &(dyn Fn(usize, &mut [f32]) + Sync),
    ) -> [&'a mut [f32]; 2] {
        let width = self.windows.channels;
        let sums = sum_shards(x.len() / self.windows.input_len, 2 * width, x.len(), scratch, &|rows, sums| {
            rows.for_each(|row| accumulate(row, sums));
        });
        <[_; 2]>::from(sums.split_at_mut(width)).map(|sums| {
            let (total, rest) = sums.split_at_mut(self.channels);
            for part in rest.chunks_exact(self.channels) {
                total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
            }
            total
        })
    }

    /// Repeats the per-channel values at the start of `terms` over its whole length.
    fn broadcast_channels(&self, terms: &mut [f32]) {
        let mut filled_len = self.channels;
        while filled_len < terms.len() {
            terms.copy_within(..filled_len.min(terms.len() - filled_len), filled_len);
            filled_len *= 2;
        }
    }

    fn compute_batch_statistics(&self, x: &[f32], terms: &mut NormTerms, scratch: &mut AlignedBuffer) {
        // Deviations are taken from a value of the batch, to avoid cancellation when the mean is large and the variance
        // small.
        terms.mean[..self.channels].copy_from_slice(&x[..self.channels]);
        self.broadcast_channels(terms.mean);
        let (shift, PoolWindows { channels: width, input_len, .. }) = (&*terms.mean, &self.windows);
        let (width, input_len) = (*width, *input_len);
        let [sums, squares] = self.sum_per_channel(x, scratch, &|row, sums| {
            dispatch!(|simd| for first in (0..input_len).step_by(8 * width) {
                let x = &x[row * input_len..];
                for_each_vector(
                    simd,
                    width,
                    #[inline(always)]
                    |lane| {
                        let (shift, zero) = (lane.load(shift, 0), Vector::splat(simd, 0.0));
                        let (mut sum, mut square, mut index) = (zero, zero, first);
                        while index < input_len.min(first + 8 * width) {
                            let deviation = lane.load(x, index) - shift;
                            (sum, square, index) =
                                (sum + deviation, deviation.mul_add(deviation, square), index + width);
                        }
                        lane.accumulate(sums, 0, sum);
                        lane.accumulate(sums, width, square);
                    },
                );
            })
        });
        let scale = self.channels as f32 / x.len() as f32;
        for c in 0..self.channels {
            terms.mean[c] += sums[c] * scale;
            terms.variance[c] = (squares[c] * scale - (sums[c] * scale).powi(2)).abs();
        }
        self.broadcast_channels(terms.mean);
    }
}

impl Op for FusedNorm {
    fn forward(&self, ForwardPass { x, y, mode, saved: [saved, _], scratch, .. }: ForwardPass) {
        let (windows, slope) = (&self.windows, self.slope);
        let mut terms = NormTerms::new(saved.resize(NormTerms::FIELD_COUNT * windows.channels));
        if let Some(norm) = &self.norm {
            match mode {
                Mode::Training(_) => self.compute_batch_statistics(x, &mut terms, &mut scratch[0]),
                Mode::Inference => norm.load_running_statistics(&mut terms),
            }
            norm.compute_factor_and_offset(&mut terms);
            self.broadcast_channels(terms.factor);
            self.broadcast_channels(terms.offset);
        } else {
            terms.factor.fill(1.0);
        }
        let (affine, rows_per_chunk) = ([&*terms.factor, &*terms.offset], rows_per_task(windows.input_len));
        parallel_for_chunks(y, rows_per_chunk * windows.output_len, x.len(), &|task, y| {
            dispatch!(|simd| for (row, y) in y.chunks_exact_mut(windows.output_len).enumerate() {
                let (x, affine, slope) = (&x[(task * rows_per_chunk + row) * windows.input_len..], affine, slope);
                for_each_window(
                    simd,
                    windows,
                    #[inline(always)]
                    |lane, window, index| {
                        lane.store(
                            y,
                            index,
                            find_window_max(simd, lane, x, window, affine).normalized.leaky_relu(slope),
                        );
                    },
                );
            })
        });
    }

    fn update_running_statistics(&mut self, [saved, _]: &mut [AlignedBuffer; 2], input_len: usize, step: u64) {
        if let Some(norm) = &mut self.norm {
            norm.update_running_statistics(&NormTerms::new(saved), (input_len / self.channels) as f32, step);
        }
    }

    fn backward(&mut self, BackwardPass { x, dy, dx, mode, update, saved: [saved, _], scratch, .. }: BackwardPass) {
        let (mut terms, slope) = (NormTerms::new(saved), self.slope);
        let PoolWindows { channels: width, input_len, output_len, .. } = self.windows;
        if self.norm.is_some() && matches!(mode, Mode::Training(_)) {
            let (affine, mean) = ([&*terms.factor, &*terms.offset], &*terms.mean);
            let sums = self.sum_per_channel(x, &mut scratch[0], &|row, sums| {
                dispatch!(|simd| {
                    let (x, dy, affine, mean, width, slope) =
                        (&x[row * input_len..], &dy[row * output_len..], affine, mean, width, slope);
                    for_each_window(
                        simd,
                        &self.windows,
                        #[inline(always)]
                        |lane, window, index| {
                            let max = find_window_max(simd, lane, x, window, affine);
                            let gradient = max.normalized.leaky_relu_backward(lane.load(dy, index), slope);
                            lane.accumulate(sums, 0, gradient);
                            lane.accumulate(sums, width, gradient * (max.x - lane.load(mean, 0)));
                        },
                    );
                })
            });
            if let Some(norm) = &mut self.norm {
                norm.update_parameters(sums, (x.len() / self.channels) as f32, &mut terms, update);
            }
            self.broadcast_channels(terms.dx_slope);
            self.broadcast_channels(terms.dx_offset);
        }
        let Some(dx) = dx else { return };
        let (rows, rows_per_chunk) =
            ([&*terms.factor, &*terms.offset, &*terms.dx_slope, &*terms.dx_offset], rows_per_task(input_len));
        parallel_for_chunks(dx, rows_per_chunk * input_len, 2 * x.len(), &|task, dx| {
            dispatch!(|simd| for (row, dx) in dx.chunks_exact_mut(input_len).enumerate() {
                let (x, dy) = (
                    &x[(task * rows_per_chunk + row) * input_len..],
                    &dy[(task * rows_per_chunk + row) * output_len..],
                );
                let ([factor, offset, dx_slope, dx_offset], slope) = (rows, slope);
                for_each_window(
                    simd,
                    &self.windows,
                    #[inline(always)]
                    |lane, window, index| {
                        let max = find_window_max(simd, lane, x, window, [factor, offset]);
                        let direct_gradient =
                            max.normalized.leaky_relu_backward(lane.load(dy, index), slope) * lane.load(factor, 0);
                        let (dx_slope, dx_offset, mut position_in_window) =
                            (lane.load(dx_slope, 0), lane.load(dx_offset, 0), Vector::splat(simd, 0.0));
                        for &index in window {
                            let statistics_gradient = lane.load(x, index).mul_add(dx_slope, dx_offset);
                            lane.store(
                                dx,
                                index,
                                position_in_window.select_if_equal(
                                    max.argmax,
                                    statistics_gradient + direct_gradient,
                                    statistics_gradient,
                                ),
                            );
                            position_in_window = position_in_window + Vector::splat(simd, 1.0);
                        }
                    },
                );
            })
        });
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        self.norm.as_mut().map(BatchNorm::parameters).unwrap_or_default()
    }
}
