//! The matrices of Winograd's minimal filtering, F(4, 3) and F(6, 3).
//!
//! They evaluate and interpolate polynomials at 0, 1, -1, 2, -2, for the larger also 1/2 and -1/2, and infinity.

use pulp::Simd;

use crate::kernel::Vector;

/// For a tile of `P` inputs `d` and a kernel `g`, the `P - 2` outputs are `output * ((kernel * g) . (input * d))`.
/// The matrices are padded with zeros to be square.
pub(super) struct Matrices<const P: usize> {
    pub input: [[f32; P]; P],
    pub kernel: [[f32; P]; P],
    pub output: [[f32; P]; P],
}

pub(super) trait Scheme<const P: usize>: Send + Sync + 'static {
    const MATRICES: Matrices<P>;
}

/// Builds the kernel and output matrices from the input matrix and each finite interpolation point with its kernel
/// factor.
const fn build_matrices<const P: usize>(input: [[f32; P]; P], points: &[(f32, f32)]) -> Matrices<P> {
    let (mut kernel, mut output) = ([[0.0; P]; P], [[0.0; P]; P]);
    let mut plane = 0;
    while plane < P - 1 {
        let ((point, factor), mut power, mut exponent) = (points[plane], 1.0, 0);
        while exponent < P - 2 {
            output[exponent][plane] = power;
            if exponent < 3 {
                kernel[plane][exponent] = power * factor;
            }
            (power, exponent) = (power * point, exponent + 1);
        }
        plane += 1;
    }
    (kernel[P - 1][2], output[P - 3][P - 1]) = (1.0, 1.0);
    Matrices { input, kernel, output }
}

pub(super) struct F4x3;

impl Scheme<6> for F4x3 {
    const MATRICES: Matrices<6> = build_matrices(
        [
            [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
            [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
            [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
            [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
            [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
            [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
        ],
        &[(0.0, 0.25), (1.0, -1.0 / 6.0), (-1.0, -1.0 / 6.0), (2.0, 1.0 / 24.0), (-2.0, 1.0 / 24.0)],
    );
}

pub(super) struct F6x3;

impl Scheme<8> for F6x3 {
    const MATRICES: Matrices<8> = build_matrices(
        [
            [1.0, 0.0, -5.25, 0.0, 5.25, 0.0, -1.0, 0.0],
            [0.0, 1.0, 1.0, -4.25, -4.25, 1.0, 1.0, 0.0],
            [0.0, -1.0, 1.0, 4.25, -4.25, -1.0, 1.0, 0.0],
            [0.0, 0.5, 0.25, -2.5, -1.25, 2.0, 1.0, 0.0],
            [0.0, -0.5, 0.25, 2.5, -1.25, -2.0, 1.0, 0.0],
            [0.0, 2.0, 4.0, -2.5, -5.0, 0.5, 1.0, 0.0],
            [0.0, -2.0, 4.0, 2.5, -5.0, -0.5, 1.0, 0.0],
            [0.0, -1.0, 0.0, 5.25, 0.0, -5.25, 0.0, 1.0],
        ],
        &[
            (0.0, 1.0),
            (1.0, -2.0 / 9.0),
            (-1.0, -2.0 / 9.0),
            (2.0, 1.0 / 90.0),
            (-2.0, 1.0 / 90.0),
            (0.5, 32.0 / 45.0),
            (-0.5, 32.0 / 45.0),
        ],
    );
}

pub(super) const fn transpose_matrix<const P: usize>(matrix: [[f32; P]; P]) -> [[f32; P]; P] {
    let (mut result, mut index) = (matrix, 0);
    while index < P * P {
        result[index / P][index % P] = matrix[index % P][index / P];
        index += 1;
    }
    result
}

/// Computes `matrix * vectors`. The matrix is a constant, so this compiles to one instruction per nonzero entry.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(super) fn apply_matrix<S: Simd, const P: usize>(
    simd: S,
    matrix: &[[f32; P]; P],
    vectors: [Vector<S>; P],
) -> [Vector<S>; P] {
    let mut sums = [Vector::splat(simd, 0.0); P];
    for row in 0..P {
        for column in 0..P {
            if matrix[row][column] != 0.0 {
                sums[row] = vectors[column].mul_add(Vector::splat(simd, matrix[row][column]), sums[row]);
            }
        }
    }
    sums
}
