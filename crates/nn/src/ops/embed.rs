//! The feature tokenizer of Gorishniy et al. (2021): each input value scales and shifts a vector of its own.

use super::{BackwardPass, ForwardPass, Op, rows_per_task};
use crate::Tensor;
use crate::kernel::{dispatch, parallel_for_chunks, sum_columns, sum_pairs, sum_shards};
use crate::optimizer::Parameter;

pub(crate) struct Embed {
    weight: Parameter,
    bias: Parameter,
    channels: usize,
}

impl Embed {
    pub fn new(tensors: &[&Tensor]) -> Self {
        let [weight, bias] = [0, 1].map(|index| Parameter::unpacked(&tensors[index].values));
        Self { weight, bias, channels: tensors[0].shape[1] }
    }
}

impl Op for Embed {
    fn forward(&self, ForwardPass { x, y, .. }: ForwardPass) {
        let (channels, row_len, cost) = (self.channels, self.weight.values.len(), y.len());
        let chunk_len = rows_per_task(row_len) * row_len;
        parallel_for_chunks(y, chunk_len, cost, &|task, y| {
            let vectors = self.weight.values.chunks_exact(channels).zip(self.bias.values.chunks_exact(channels));
            let tokens = y.chunks_exact_mut(channels).zip(&x[task * chunk_len / channels..]).zip(vectors.cycle());
            dispatch!(|_simd| for ((token, x), (weights, biases)) in tokens {
                for ((y, weight), bias) in token.iter_mut().zip(weights).zip(biases) {
                    *y = x * weight + bias;
                }
            });
        });
    }

    fn backward(&mut self, BackwardPass { x, dy, dx, row_count, update, scratch, .. }: BackwardPass) {
        let (channels, row_len) = (self.channels, self.weight.values.len());
        let tokens = dy.chunks_exact(channels).zip(self.weight.values.chunks_exact(channels).cycle());
        for (dx, (dy, weights)) in dx.into_iter().flatten().zip(tokens) {
            *dx = sum_pairs(dy, weights, |dy, weight| dy * weight);
        }
        let weight_gradient = sum_shards(row_count, row_len, dy.len(), &mut scratch[0], &|rows, sums| {
            dispatch!(|_simd| for row in rows {
                let tokens = dy[row * row_len..].chunks_exact(channels).zip(&x[row * row_len / channels..]);
                for (sums, (dy, x)) in sums.chunks_exact_mut(channels).zip(tokens) {
                    for (sum, dy) in sums.iter_mut().zip(dy) {
                        *sum += x * dy;
                    }
                }
            });
        });
        self.weight.apply_gradient(weight_gradient, update);
        self.bias.apply_gradient(sum_columns(dy, row_len, &mut scratch[0]), update);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        vec![&mut self.weight, &mut self.bias]
    }
}
