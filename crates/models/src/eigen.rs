//! Eigendecomposition of a symmetric matrix, by Householder tridiagonalization and implicit QR steps.

use crate::math::vectorized;

/// The dot product of two slices of equal length.
#[inline(always)]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let sums: [f64; 16] =
        a.iter().zip(b).fold([0.0; 16], |sums, (a, b)| std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]));
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

#[inline(always)]
fn subtract_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target -= factor * source);
}

/// Returns each eigenvalue with its eigenvector, in descending order.
pub(crate) fn decompose_symmetric(mut matrix: Vec<Vec<f64>>) -> Vec<(f64, Vec<f64>)> {
    let size = matrix.len();
    let mut basis: Vec<Vec<f64>> = (0..size).map(|a| (0..size).map(|b| f64::from(a == b)).collect()).collect();
    let values = vectorized(
        #[inline(always)]
        || {
            let mut off_diagonal = Vec::new();
            for row in 1..size {
                off_diagonal.push(apply_householder(&mut matrix, &mut basis, row));
            }
            diagonalize((0..size).map(|row| matrix[row][row]).collect(), off_diagonal, &mut basis)
        },
    );
    let mut pairs: Vec<_> = values.into_iter().zip(basis).collect();
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
    pairs
}

/// Applies the Householder reflection that zeroes row `first - 1` after column `first`, and returns the remaining
/// off-diagonal element.
#[inline(always)]
fn apply_householder(matrix: &mut [Vec<f64>], basis: &mut [Vec<f64>], first: usize) -> f64 {
    let mut normal = matrix[first - 1][first..].to_vec();
    let subdiagonal = -dot(&normal, &normal).sqrt().copysign(normal[0]);
    if subdiagonal.abs() < 1e-100 {
        return 0.0;
    }
    normal[0] -= subdiagonal;
    let scale = (2.0 / dot(&normal, &normal)).sqrt();
    normal.iter_mut().for_each(|value| *value *= scale);
    let (mut image, mut basis_projection) = (Vec::new(), vec![0.0; basis.len()]);
    for ((row, vector), &component) in matrix[first..].iter().zip(&basis[first..]).zip(&normal) {
        image.push(dot(&row[first..], &normal));
        subtract_scaled(&mut basis_projection, -component, vector);
    }
    let correction = dot(&image, &normal) / 2.0;
    subtract_scaled(&mut image, correction, &normal);
    for (index, (row, vector)) in matrix[first..].iter_mut().zip(&mut basis[first..]).enumerate() {
        subtract_scaled(&mut row[first..], normal[index], &image);
        subtract_scaled(&mut row[first..], image[index], &normal);
        subtract_scaled(vector, normal[index], &basis_projection);
    }
    subdiagonal
}

/// Applies Givens rotations with Wilkinson's shift until `off_diagonal` is negligible, and returns the diagonal.
#[inline(always)]
fn diagonalize(mut diagonal: Vec<f64>, mut off_diagonal: Vec<f64>, basis: &mut [Vec<f64>]) -> Vec<f64> {
    let tolerance = f64::EPSILON * diagonal.iter().chain(&off_diagonal).fold(0.0, |max, value| value.abs().max(max));
    while let Some(last) = off_diagonal.iter().rposition(|value| value.abs() > tolerance) {
        let first = off_diagonal[..last].iter().rposition(|value| value.abs() <= tolerance).map_or(0, |gap| gap + 1);
        let half = (diagonal[last] - diagonal[last + 1]) / 2.0;
        let shift =
            diagonal[last + 1] - off_diagonal[last].powi(2) / (half + half.hypot(off_diagonal[last]).copysign(half));
        let (mut pivot, mut bulge) = (diagonal[first] - shift, off_diagonal[first]);
        for index in first..=last {
            let length = pivot.hypot(bulge);
            let (cos, sin) = if length > 0.0 { (pivot / length, bulge / length) } else { (1.0, 0.0) };
            if index > first {
                off_diagonal[index - 1] = length;
            }
            let (a, b, coupling) = (diagonal[index], diagonal[index + 1], off_diagonal[index]);
            let delta = sin * (sin * (b - a) + 2.0 * cos * coupling);
            (diagonal[index], diagonal[index + 1]) = (a + delta, b - delta);
            off_diagonal[index] = cos * sin * (b - a) + (cos * cos - sin * sin) * coupling;
            if index < last {
                (pivot, bulge, off_diagonal[index + 1]) =
                    (off_diagonal[index], sin * off_diagonal[index + 1], cos * off_diagonal[index + 1]);
            }
            let (upper, lower) = basis.split_at_mut(index + 1);
            for (a, b) in upper[index].iter_mut().zip(&mut lower[0]) {
                (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a);
            }
        }
    }
    diagonal
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 60, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// A few rows of small integers give repeated and zero eigenvalues.
        #[test]
        fn eigenvectors_are_orthonormal_and_satisfy_the_eigenvalue_equation(size in 1_usize..40, cells in prop::collection::vec(-1_i8..2, 40..900)) {
            let product = |a: usize, b: usize| cells.chunks_exact(size).map(|row| f64::from(row[a] * row[b])).sum();
            let matrix: Vec<Vec<f64>> = (0..size).map(|a| (0..size).map(|b| product(a, b)).collect()).collect();
            let pairs = decompose_symmetric(matrix.clone());
            for (index, (value, vector)) in pairs.iter().enumerate() {
                prop_assert!(matrix.iter().zip(vector).all(|(row, element)| (dot(row, vector) - value * element).abs() < 1e-9));
                prop_assert!(pairs.iter().enumerate().all(|(other, pair)| (dot(&pair.1, vector) - f64::from(other == index)).abs() < 1e-9));
            }
        }
    }
}
