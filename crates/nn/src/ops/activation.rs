//! Smooth element-wise activations.

use std::f32::consts::FRAC_1_SQRT_2;

use pulp::Simd;

use super::{BackwardPass, ForwardPass, Op};
use crate::kernel::{dispatch, exp, parallel_for_chunks};

const CHUNK_LEN: usize = 16_384;
/// The cost of one value, in element-wise float operations.
const COST_PER_VALUE: usize = 8;
/// The standard normal density at 0.
const NORMAL_DENSITY_PEAK: f32 = 0.398_942_3;

#[derive(Clone, Copy)]
pub(crate) enum Activation {
    Gelu,
    Tanh,
    Sigmoid,
}

/// Horner's rule, from the highest power on. Every instruction set with vectors has fused multiply-add.
#[inline(always)]
fn evaluate_polynomial<S: Simd, const N: usize>(_: S, x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = if S::F32_LANES > 1 { sum.mul_add(x, coefficient) } else { sum * x + coefficient };
    }
    sum
}

/// A rational approximation with an absolute error below 5e-7, which takes half the time of an exponential.
#[inline(always)]
pub(super) fn tanh<S: Simd>(simd: S, x: f32) -> f32 {
    const NUMERATOR: [f32; 7] =
        [-2.760_768_4e-16, 2.000_188e-13, -8.604_672e-11, 5.122_297e-8, 1.485_722_4e-5, 6.372_619_5e-4, 4.893_524_6e-3];
    const DENOMINATOR: [f32; 4] = [1.198_258_4e-6, 1.185_347_1e-4, 2.268_434_7e-3, 4.893_525e-3];
    // Beyond this, the result rounds to 1.
    const SATURATION: f32 = 7.905;
    let x = x.clamp(-SATURATION, SATURATION);
    x * evaluate_polynomial(simd, x * x, NUMERATOR) / evaluate_polynomial(simd, x * x, DENOMINATOR)
}

#[inline(always)]
pub(super) fn sigmoid<S: Simd>(simd: S, x: f32) -> f32 {
    evaluate_polynomial(simd, tanh(simd, 0.5 * x), [0.5, 0.5])
}

/// The standard normal distribution function and density, by formula 7.1.26 of Abramowitz and Stegun. Its absolute error
/// is about 1e-7.
#[inline(always)]
fn compute_normal_cdf_and_density<S: Simd>(simd: S, x: f32) -> (f32, f32) {
    let t = 1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs());
    let polynomial =
        t * evaluate_polynomial(simd, t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]);
    let gaussian = if x.abs() < 8.0 { exp(-0.5 * x * x) } else { 0.0 };
    let tail = 0.5 * polynomial * gaussian;
    (if x > 0.0 { 1.0 - tail } else { tail }, NORMAL_DENSITY_PEAK * gaussian)
}

impl Activation {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &[f32], y: &mut [f32]) {
        let pairs = y.iter_mut().zip(x);
        match self {
            Self::Gelu => {
                for (y, &x) in pairs {
                    *y = x * compute_normal_cdf_and_density(simd, x).0;
                }
            }
            Self::Tanh => {
                for (y, &x) in pairs {
                    *y = tanh(simd, x);
                }
            }
            Self::Sigmoid => {
                for (y, &x) in pairs {
                    *y = sigmoid(simd, x);
                }
            }
        }
    }

    #[inline(always)]
    fn backpropagate<S: Simd>(self, simd: S, x: &[f32], dy: &[f32], dx: &mut [f32]) {
        let triples = dx.iter_mut().zip(x).zip(dy);
        match self {
            Self::Gelu => {
                for ((dx, &x), dy) in triples {
                    let (cdf, density) = compute_normal_cdf_and_density(simd, x);
                    *dx = dy * (cdf + x * density);
                }
            }
            Self::Tanh => {
                for ((dx, &x), dy) in triples {
                    *dx = dy * (1.0 - tanh(simd, x) * tanh(simd, x));
                }
            }
            Self::Sigmoid => {
                for ((dx, &x), dy) in triples {
                    *dx = dy * sigmoid(simd, x) * (1.0 - sigmoid(simd, x));
                }
            }
        }
    }
}

impl Op for Activation {
    fn forward(&self, ForwardPass { x, y, .. }: ForwardPass) {
        parallel_for_chunks(y, CHUNK_LEN, COST_PER_VALUE * x.len(), &|chunk, y| {
            dispatch!(|simd| self.apply(simd, &x[chunk * CHUNK_LEN..], y));
        });
    }

    fn backward(&mut self, BackwardPass { x, dy, dx, .. }: BackwardPass) {
        let Some(dx) = dx else { return };
        parallel_for_chunks(dx, CHUNK_LEN, COST_PER_VALUE * x.len(), &|chunk, dx| {
            dispatch!(|simd| self.backpropagate(simd, &x[chunk * CHUNK_LEN..], &dy[chunk * CHUNK_LEN..], dx));
        });
    }
}

#[cfg(test)]
mod tests {
    use crate::kernel::dispatch;

    #[test]
    fn tanh_and_sigmoid_match_the_standard_library() {
        for step in -30_000..30_000 {
            let x = step as f32 / 1000.0;
            let (tanh, sigmoid) = dispatch!(|simd| (super::tanh(simd, x), super::sigmoid(simd, x)));
            assert!((f64::from(tanh) - f64::from(x).tanh()).abs() < 5e-7 && tanh.abs() <= 1.0, "at {x}");
            assert!((f64::from(sigmoid) - 1.0 / (1.0 + f64::from(-x).exp())).abs() < 5e-7, "at {x}");
        }
    }
}
