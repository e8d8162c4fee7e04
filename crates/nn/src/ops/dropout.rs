//! Dropout. The mask is a hash of the step's seed and each value's index, so it is never stored.

use rand::{Rng, SeedableRng};
use rand_xoshiro::SplitMix64;

use super::{BackwardPass, ForwardPass, Mode, Op};
use crate::kernel::{dispatch, parallel_for_chunks};

pub(crate) struct Dropout {
    pub rate: f32,
    /// Makes this layer's masks independent of those of other dropout layers.
    pub salt: u64,
}

impl Dropout {
    fn apply(&self, input: &[f32], mode: Mode, output: &mut [f32]) {
        const CHUNK_LEN: usize = 16_384;
        let Mode::Training(seed) = mode else { return output.copy_from_slice(input) };
        let key = SplitMix64::seed_from_u64(seed ^ self.salt).next_u64();
        let (start, step) = (key as u32, (key >> 32) as u32 | 1);
        let (threshold, scale) = ((f64::from(self.rate) * f64::from(u32::MAX)) as u32, 1.0 / (1.0 - self.rate));
        parallel_for_chunks(output, CHUNK_LEN, input.len(), &|chunk, output| {
            let counter = start.wrapping_add(step.wrapping_mul((chunk * CHUNK_LEN) as u32));
            dispatch!(|_simd| apply_mask(&input[chunk * CHUNK_LEN..], [counter, step], threshold, scale, output));
        });
    }
}

#[inline(always)]
fn apply_mask(input: &[f32], [mut counter, step]: [u32; 2], threshold: u32, scale: f32, output: &mut [f32]) {
    for (output, input) in output.iter_mut().zip(input) {
        *output = input * if hash_u32(counter) < threshold { 0.0 } else { scale };
        counter = counter.wrapping_add(step);
    }
}

/// The finalizer of MurmurHash3: every input bit affects every output bit.
#[inline(always)]
fn hash_u32(mut bits: u32) -> u32 {
    bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
    bits ^ bits >> 16
}

impl Op for Dropout {
    fn forward(&self, ForwardPass { x, y, mode, .. }: ForwardPass) {
        self.apply(x, mode, y);
    }

    fn backward(&mut self, BackwardPass { dy, dx, mode, .. }: BackwardPass) {
        if let Some(dx) = dx {
            self.apply(dy, mode, dx);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_at_the_configured_rate_independently_and_preserves_the_mean() {
        let ones = vec![1.0; 100_000];
        let masks = [(1, 0), (2, 0), (1, 4)].map(|(seed, salt)| {
            let mut mask = ones.clone();
            Dropout { rate: 0.25, salt }.apply(&ones, Mode::Training(seed), &mut mask);
            mask
        });
        let joint_drop_rate =
            |a: &[f32], b: &[f32]| a.iter().zip(b).filter(|&(a, b)| a + b == 0.0).count() as f32 / 1e5;
        assert!((joint_drop_rate(&masks[0], &masks[0]) - 0.25).abs() < 0.005);
        assert!((masks[0].iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.01);
        for other in [&masks[1], &masks[2], &masks[0][1..], &masks[0][256..]] {
            assert!((joint_drop_rate(&masks[0], other) - 0.0625).abs() < 0.004);
        }
    }
}
