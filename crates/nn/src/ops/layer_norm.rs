//! Layer normalization.

use pulp::Simd;

use super::{BackwardPass, ForwardPass, Op, rows_per_task};
use crate::Tensor;
use crate::kernel::{Vector, dispatch, for_each_vector, parallel_for_chunks, sum_columns, sum_pairs, sum_shards};
use crate::optimizer::Parameter;

/// The mean of one position's channels, and the reciprocal of their standard deviation.
type Statistics = [f32; 2];

pub(crate) struct LayerNorm {
    scale: Parameter,
    shift: Parameter,
    epsilon: f32,
}

impl LayerNorm {
    pub fn new(tensors: &[&Tensor], epsilon: f32) -> Self {
        Self { scale: Parameter::unpacked(&tensors[0].values), shift: Parameter::unpacked(&tensors[1].values), epsilon }
    }

    /// Each statistic has a loop of its own, so that the reductions of consecutive positions overlap in the processor.
    #[inline(always)]
    fn compute_statistics(&self, x: &[f32], statistics: &mut [Statistics]) {
        let channels = self.scale.values.len();
        for ([mean, _], x) in statistics.iter_mut().zip(x.chunks_exact(channels)) {
            *mean = sum_pairs(x, x, |x, _| x) / channels as f32;
        }
        for ([mean, inverse_std], x) in statistics.iter_mut().zip(x.chunks_exact(channels)) {
            let variance = sum_pairs(x, x, |x, _| (x - *mean) * (x - *mean)) / channels as f32;
            *inverse_std = (variance + self.epsilon).sqrt().recip();
        }
    }

    #[inline(always)]
    fn normalize<S: Simd>(&self, simd: S, x: &[f32], statistics: &[Statistics], y: &mut [f32]) {
        let (scale, shift, channels) = (&*self.scale.values, &*self.shift.values, self.scale.values.len());
        for (offset, &[mean, inverse_std]) in (0..y.len()).step_by(channels).zip(statistics) {
            for_each_vector(
                simd,
                channels,
                #[inline(always)]
                |lane| {
                    let normalized =
                        (lane.load(x, offset) - Vector::splat(simd, mean)) * Vector::splat(simd, inverse_std);
                    lane.store(y, offset, normalized * lane.load(scale, 0) + lane.load(shift, 0));
                },
            );
        }
    }

    #[inline(always)]
    fn backpropagate<S: Simd>(&self, simd: S, [x, dy]: [&[f32]; 2], statistics: &[Statistics], dx: &mut [f32]) {
        let (scale, channels) = (&*self.scale.values, self.scale.values.len());
        for offset in (0..dx.len()).step_by(channels) {
            for_each_vector(
                simd,
                channels,
                #[inline(always)]
                |lane| lane.store(dx, offset, lane.load(dy, offset) * lane.load(scale, 0)),
            );
        }
        for ((dx, x), &[mean, inverse_std]) in
            dx.chunks_exact_mut(channels).zip(x.chunks_exact(channels)).zip(statistics)
        {
            let mean_gradient = Vector::splat(simd, sum_pairs(dx, x, |dx, _| dx) / channels as f32);
            let projection = sum_pairs(dx, x, |dx, x| dx * (x - mean)) * inverse_std * inverse_std / channels as f32;
            for_each_vector(
                simd,
                channels,
                #[inline(always)]
                |lane| {
                    let projected = (lane.load(x, 0) - Vector::splat(simd, mean)) * Vector::splat(simd, projection);
                    lane.store(
                        dx,
                        0,
                        (lane.load(dx, 0) - mean_gradient - projected) * Vector::splat(simd, inverse_std),
                    );
                },
            );
        }
    }
}

#[inline(always)]
fn accumulate_scale_gradient<S: Simd>(simd: S, [x, dy]: [&[f32]; 2], statistics: &[Statistics], sums: &mut [f32]) {
    for (offset, &[mean, inverse_std]) in (0..).step_by(sums.len()).zip(statistics) {
        for_each_vector(
            simd,
            sums.len(),
            #[inline(always)]
            |lane| {
                let normalized = (lane.load(x, offset) - Vector::splat(simd, mean)) * Vector::splat(simd, inverse_std);
                lane.accumulate(sums, 0, normalized * lane.load(dy, offset));
            },
        );
    }
}

impl Op for LayerNorm {
    fn forward(&self, ForwardPass { x, y, saved: [statistics, _], .. }: ForwardPass) {
        let channels = self.scale.values.len();
        let (task_rows, chunk_len) = (rows_per_task(channels), rows_per_task(channels) * channels);
        parallel_for_chunks(
            statistics.resize(2 * x.len() / channels),
            2 * task_rows,
            2 * x.len(),
            &|task, statistics| {
                dispatch!(|_simd| self.compute_statistics(&x[task * chunk_len..], statistics.as_chunks_mut().0));
            },
        );
        let statistics = statistics.as_chunks().0;
        parallel_for_chunks(y, chunk_len, 2 * x.len(), &|task, y| {
            dispatch!(|simd| self.normalize(simd, &x[task * chunk_len..], &statistics[task * task_rows..], y));
        });
    }

    fn backward(&mut self, BackwardPass { x, dy, dx, update, saved: [statistics, _], scratch, .. }: BackwardPass) {
        let (channels, statistics) = (self.scale.values.len(), statistics.as_chunks().0);
        let (task_rows, skip_rows) =
            (rows_per_task(channels), |count: usize| [&x[count * channels..], &dy[count * channels..]]);
        if let Some(dx) = dx {
            parallel_for_chunks(dx, task_rows * channels, 6 * x.len(), &|task, dx| {
                dispatch!(|simd| self.backpropagate(
                    simd,
                    skip_rows(task * task_rows),
                    &statistics[task * task_rows..],
                    dx
                ));
            });
        }
        let scale_gradient = sum_shards(statistics.len(), channels, 2 * x.len(), &mut scratch[0], &|rows, sums| {
            dispatch!(|simd| accumulate_scale_gradient(simd, skip_rows(rows.start), &statistics[rows.clone()], sums));
        });
        self.scale.apply_gradient(scale_gradient, update);
        self.shift.apply_gradient(sum_columns(dy, channels, &mut scratch[0]), update);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        vec![&mut self.scale, &mut self.shift]
    }
}
