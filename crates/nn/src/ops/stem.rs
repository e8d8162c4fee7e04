//! A network's first convolution, with kernel size 3 over one channel, fused with the following batch norm, activation
//! and max-pooling.
//!
//! Its output would be the network's largest activation, but costs only three multiply-adds per value, so it is
//! recomputed and never stored. The batch norm statistics are derived from the moments of the three taps.

use pulp::Simd;

use super::batch_norm::{BatchNorm, NormTerms};
use super::linear::{Linear, LinearInit};
use super::{BackwardPass, ForwardPass, Mode, Op, rows_per_task};
use crate::kernel::{AlignedBuffer, LaneRange, Vector, dispatch, for_each_vector, parallel_for_chunks, sum_shards};
use crate::optimizer::Parameter;

const TAPS: usize = 3;

pub(crate) struct Stem {
    linear: Linear,
    norm: Option<BatchNorm>,
    shape: StemShape,
}

#[derive(Clone, Copy)]
struct StemShape {
    length: usize,
    filters: usize,
    pool: usize,
    slope: f32,
}

/// The mean of each tap over a batch, and their covariances.
type Moments = ([f32; TAPS], [[f32; TAPS]; TAPS]);

impl StemShape {
    fn output_len(self) -> usize {
        self.length.div_ceil(self.pool) * self.filters
    }

    /// Calls `body` for each vector of each pooling window of a padded row, with its output offset, its maximum and the
    /// taps that produced the maximum. `folded` has one row for each tap's weights and one for the bias.
    #[inline(always)]
    fn for_each_window<S: Simd>(
        self,
        simd: S,
        row: &[f32],
        folded: &[f32],
        mut body: impl FnMut(LaneRange<S>, usize, WindowMax<S>),
    ) {
        for (position, first) in (0..self.length).step_by(self.pool).enumerate() {
            let (window, offset) =
                (&row[first..self.length.min(first + self.pool) + TAPS - 1], position * self.filters);
            match *window {
                [a, b, c, d] => for_each_vector(
                    simd,
                    self.filters,
                    #[inline(always)]
                    |lane| {
                        body(lane, offset, self.find_window_max(simd, lane, &[a, b, c, d], folded));
                    },
                ),
                _ => for_each_vector(
                    simd,
                    self.filters,
                    #[inline(always)]
                    |lane| body(lane, offset, self.find_window_max(simd, lane, window, folded)),
                ),
            }
        }
    }

    #[inline(always)]
    fn find_window_max<S: Simd>(self, simd: S, lane: LaneRange<S>, window: &[f32], folded: &[f32]) -> WindowMax<S> {
        let weights = [lane.load(folded, 0), lane.load(folded, self.filters), lane.load(folded, 2 * self.filters)];
        let bias = lane.load(folded, TAPS * self.filters);
        let mut max = WindowMax::at_position(simd, window, weights, bias);
        for first in 1..=window.len() - TAPS {
            let next = WindowMax::at_position(simd, &window[first..], weights, bias);
            for tap in 0..TAPS {
                max.taps[tap] = next.value.select_if_greater(max.value, next.taps[tap], max.taps[tap]);
            }
            max.value = next.value.select_if_greater(max.value, next.value, max.value);
        }
        max
    }

    #[inline(always)]
    fn forward<S: Simd>(self, simd: S, padded: &[f32], folded: &[f32], y: &mut [f32]) {
        for (row, y) in padded.chunks(self.length + TAPS - 1).zip(y.chunks_mut(self.output_len())) {
            self.for_each_window(
                simd,
                row,
                folded,
                #[inline(always)]
                |lane, offset, max| lane.store(y, offset, max.value.leaky_relu(self.slope)),
            );
        }
    }

    /// Accumulates the gradient times each tap, and the gradient itself.
    #[inline(always)]
    fn backward<S: Simd>(self, simd: S, padded: &[f32], folded: &[f32], dy: &[f32], sums: &mut [f32]) {
        for (row, dy) in padded.chunks(self.length + TAPS - 1).zip(dy.chunks(self.output_len())) {
            self.for_each_window(
                simd,
                row,
                folded,
                #[inline(always)]
                |lane, offset, max| {
                    let gradient = max.value.leaky_relu_backward(lane.load(dy, offset), self.slope);
                    for tap in 0..TAPS {
                        lane.accumulate(sums, tap * self.filters, gradient * max.taps[tap]);
                    }
                    lane.accumulate(sums, TAPS * self.filters, gradient);
                },
            );
        }
    }

    fn compute_moments(self, padded: &[f32]) -> Moments {
        let (mut sums, mut products, mut count) = ([0.0; TAPS], [[0.0; TAPS]; TAPS], 0.0);
        for taps in padded.chunks(self.length + TAPS - 1).flat_map(<[f32]>::array_windows::<TAPS>) {
            for (i, tap) in taps.map(f64::from).into_iter().enumerate() {
                sums[i] += tap;
                (0..TAPS).for_each(|j| products[i][j] += tap * f64::from(taps[j]));
            }
            count += 1.0;
        }
        let covariance = |i: usize, j: usize| ((products[i][j] - sums[i] * sums[j] / count) / count) as f32;
        (sums.map(|sum| (sum / count) as f32), [0, 1, 2].map(|i| [0, 1, 2].map(|j| covariance(i, j))))
    }
}

struct WindowMax<S: Simd> {
    value: Vector<S>,
    taps: [Vector<S>; TAPS],
}

impl<S: Simd> WindowMax<S> {
    #[inline(always)]
    fn at_position(simd: S, inputs: &[f32], weights: [Vector<S>; TAPS], bias: Vector<S>) -> Self {
        let taps = [Vector::splat(simd, inputs[0]), Vector::splat(simd, inputs[1]), Vector::splat(simd, inputs[2])];
        Self {
            value: taps[2].mul_add(weights[2], taps[1].mul_add(weights[1], taps[0].mul_add(weights[0], bias))),
            taps,
        }
    }
}

fn dot(a: [f32; TAPS], b: [f32; TAPS]) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

impl Stem {
    /// A `pool` of 1 means no pooling, and a `slope` of 1 no activation.
    pub fn new(length: usize, weights: LinearInit, norm: Option<BatchNorm>, slope: f32, pool: usize) -> Self {
        Self {
            linear: Linear::unpacked(weights),
            norm,
            shape: StemShape { length, filters: weights.bias.len(), pool, slope },
        }
    }

    /// The saved buffer holds the weights and bias with batch norm folded in, followed by the batch norm terms.
    fn split_saved<'a>(&self, saved: &'a mut AlignedBuffer) -> (&'a mut [f32], NormTerms<'a>) {
        let filters = self.shape.filters;
        let (folded, terms) =
            saved.resize((TAPS + 1 + NormTerms::FIELD_COUNT) * filters).split_at_mut((TAPS + 1) * filters);
        (folded, NormTerms::new(terms))
    }

    fn get_filter(&self, index: usize) -> [f32; TAPS] {
        [0, 1, 2].map(|tap| self.linear.weight.values[tap * self.shape.filters + index])
    }
}

impl Op for Stem {
    fn forward(&self, ForwardPass { x, y, row_count: rows, mode, saved: [padded, saved], .. }: ForwardPass) {
        let (shape, StemShape { length, filters, .. }, (folded, mut terms)) =
            (self.shape, self.shape, self.split_saved(saved));
        let padded_len = length + TAPS - 1;
        for (padded, x) in padded.resize(rows * padded_len).chunks_mut(padded_len).zip(x.chunks(length)) {
            padded[1..=length].copy_from_slice(x);
        }
        folded[..TAPS * filters].copy_from_slice(&self.linear.weight.values);
        folded[TAPS * filters..].copy_from_slice(&self.linear.bias.values);
        if let Some(norm) = &self.norm {
            if let Mode::Training(_) = mode {
                let (means, covariances) = shape.compute_moments(padded);
                for (index, filter) in (0..filters).map(|index| (index, self.get_filter(index))) {
                    terms.mean[index] = dot(filter, means) + self.linear.bias.values[index];
                    terms.variance[index] = dot(filter, covariances.map(|row| dot(row, filter))).abs();
                }
            } else {
                norm.load_running_statistics(&mut terms);
            }
            norm.compute_factor_and_offset(&mut terms);
            folded.iter_mut().zip(terms.factor.iter().cycle()).for_each(|(value, factor)| *value *= factor);
            folded[TAPS * filters..].iter_mut().zip(&*terms.offset).for_each(|(bias, offset)| *bias += offset);
        }
        let (rows_per_chunk, padded, folded) = (rows_per_task(length * filters), &**padded, &*folded);
        parallel_for_chunks(y, rows_per_chunk * shape.output_len(), rows * length * filters, &|task, y| {
            dispatch!(|simd| shape.forward(simd, &padded[task * rows_per_chunk * padded_len..], folded, y))
        });
    }

    fn update_running_statistics(&mut self, [_, saved]: &mut [AlignedBuffer; 2], input_len: usize, step: u64) {
        let (_, terms) = self.split_saved(saved);
        if let Some(norm) = &mut self.norm {
            norm.update_running_statistics(&terms, input_len as f32, step);
        }
    }

    fn backward(
        &mut self,
        BackwardPass {
            x, dy, row_count: rows, update, saved: [padded, saved], scratch: [sums, scale_gradient, _], ..
        }: BackwardPass,
    ) {
        let (shape, filters, (folded, mut terms)) = (self.shape, self.shape.filters, self.split_saved(saved));
        let (padded, folded) = (&**padded, &*folded);
        let sums = sum_shards(rows, folded.len(), x.len() * filters, sums, &|rows, sums| {
            let padded = &padded[rows.start * (shape.length + TAPS - 1)..];
            let dy = &dy[rows.start * shape.output_len()..rows.end * shape.output_len()];
            dispatch!(|simd| shape.backward(simd, padded, folded, dy, sums))
        });
        let (weight_gradient, bias_gradient) = sums.split_at_mut(TAPS * filters);
        if self.norm.is_none() {
            self.linear.bias.apply_gradient(bias_gradient, update);
            return self.linear.weight.apply_gradient(weight_gradient, update);
        }
        let ((means, covariances), count, scale_gradient) =
            (shape.compute_moments(padded), x.len() as f32, scale_gradient.resize(filters));
        for index in 0..filters {
            (0..TAPS).for_each(|tap| weight_gradient[tap * filters + index] -= means[tap] * bias_gradient[index]);
            scale_gradient[index] =
                dot(self.get_filter(index), [0, 1, 2].map(|tap| weight_gradient[tap * filters + index]));
        }
        if let Some(norm) = &mut self.norm {
            norm.update_parameters([bias_gradient, scale_gradient], count, &mut terms, update);
        }
        for (tap, weight_gradient) in weight_gradient.chunks_mut(filters).enumerate() {
            for (index, gradient) in weight_gradient.iter_mut().enumerate() {
                let variance_gradient = terms.dx_slope[index] * count * dot(covariances[tap], self.get_filter(index));
                *gradient = terms.factor[index] * *gradient + variance_gradient;
            }
        }
        self.linear.weight.apply_gradient(weight_gradient, update);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        let mut parameters = self.linear.parameters();
        parameters.extend(self.norm.iter_mut().flat_map(BatchNorm::parameters));
        parameters
    }
}
