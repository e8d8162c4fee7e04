//! Numeric helpers shared by the learners, the steps and dependent crates.

pub(crate) use flowwarden_nn::exp;
pub(crate) use flowwarden_tables::vectorized;
use rand::SeedableRng;

/// The random number generator of every random choice.
pub type SeededRng = rand_xoshiro::Xoshiro256PlusPlus;

/// An independent generator for each `stream`, so that results do not depend on the order of parallel tasks.
pub fn new_rng(seed: u64, stream: usize) -> SeededRng {
    SeededRng::seed_from_u64(derive_seed(seed, stream))
}

/// Derives an independent seed for each `stream`.
pub(crate) fn derive_seed(seed: u64, stream: usize) -> u64 {
    (seed.rotate_left(29) ^ (stream as u64 + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The logistic function.
#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Converts scores to probabilities in place.
#[inline(always)]
pub(crate) fn softmax(scores: &mut [f32]) {
    let max_score = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    scores.iter_mut().for_each(|score| *score = exp(*score - max_score));
    normalize(scores);
}

/// Scales `values` to sum to 1, unless they are all zero.
#[inline(always)]
pub fn normalize(values: &mut [f32]) {
    let sum: f32 = values.iter().sum();
    if sum > 0.0 {
        values.iter_mut().for_each(|value| *value /= sum);
    }
}

/// The index of the first maximum.
pub fn argmax(values: &[f32]) -> usize {
    argmax_among(values, |_| true).unwrap_or(0)
}

/// The index of the first maximum among the indices that satisfy `predicate`.
pub fn argmax_among(values: &[f32], predicate: impl Fn(usize) -> bool) -> Option<usize> {
    (0..values.len())
        .filter(|&index| predicate(index))
        .reduce(|best, index| if values[index] > values[best] { index } else { best })
}

/// The lanes of the widest SIMD vector. Sums use this many accumulators on every processor, so they round identically.
pub(crate) const LANES: usize = 16;

/// One SIMD vector.
pub(crate) type Lanes = [f32; LANES];

/// The sum of a vector's lanes.
#[inline(always)]
pub(crate) fn sum_lanes(lanes: Lanes) -> f32 {
    // Without this barrier, the compiler narrows the loop that produced `lanes` to match the additions below.
    let lanes = std::hint::black_box(lanes);
    let quarter: [f32; 4] = std::array::from_fn(|i| (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]));
    (quarter[0] + quarter[2]) + (quarter[1] + quarter[3])
}

/// The dot product of two slices of equal length.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let sums =
        a.iter().zip(b).fold([0.0; LANES], |sums, (a, b)| std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]));
    sum_lanes(sums) + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// Adds `factor * source` to `target` (BLAS `axpy`).
#[inline(always)]
pub fn add_scaled(target: &mut [f32], factor: f32, source: &[f32]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += factor * source);
}
