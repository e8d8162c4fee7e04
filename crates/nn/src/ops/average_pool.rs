//! Average pooling.

use super::{BackwardPass, ForwardPass, Op, PoolWindows, rows_per_task};
use crate::kernel::{Vector, dispatch, for_each_vector, parallel_for_chunks};

pub(crate) struct AveragePool(pub PoolWindows);

impl Op for AveragePool {
    fn forward(&self, ForwardPass { x, y, .. }: ForwardPass) {
        let PoolWindows { offsets: ref window_offsets, channels, input_len, output_len } = self.0;
        let rows_per_chunk = rows_per_task(input_len);
        parallel_for_chunks(y, rows_per_chunk * output_len, x.len(), &|task, y| {
            dispatch!(|simd| for (row, y) in y.chunks_exact_mut(output_len).enumerate() {
                let x = &x[(task * rows_per_chunk + row) * input_len..];
                for (position, window) in window_offsets.iter().enumerate() {
                    let scale = Vector::splat(simd, 1.0 / window.len() as f32);
                    for_each_vector(
                        simd,
                        channels,
                        #[inline(always)]
                        |lane| {
                            let mut sum = Vector::splat(simd, 0.0);
                            for &offset in window {
                                sum = sum + lane.load(x, offset);
                            }
                            lane.store(y, position * channels, sum * scale);
                        },
                    );
                }
            })
        });
    }

    fn backward(&mut self, BackwardPass { x, dy, dx, .. }: BackwardPass) {
        let Some(dx) = dx else { return };
        let PoolWindows { offsets: ref window_offsets, channels, input_len, output_len } = self.0;
        let rows_per_chunk = rows_per_task(input_len);
        parallel_for_chunks(dx, rows_per_chunk * input_len, x.len(), &|task, dx| {
            dispatch!(|simd| for (row, dx) in dx.chunks_exact_mut(input_len).enumerate() {
                let dy = &dy[(task * rows_per_chunk + row) * output_len..];
                for (position, window) in window_offsets.iter().enumerate() {
                    let scale = Vector::splat(simd, 1.0 / window.len() as f32);
                    for &offset in window {
                        for_each_vector(
                            simd,
                            channels,
                            #[inline(always)]
                            |lane| {
                                lane.store(dx, offset, lane.load(dy, position * channels) * scale);
                            },
                        );
                    }
                }
            })
        });
    }
}
