//! Reading two-dimensional NumPy arrays.

use std::borrow::Cow;

use flowwarden::models::Matrix;
use flowwarden::models::resampling::RowSource;
use flowwarden::models::steps::MAX_MAGNITUDE;
use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The number of rows that are transposed at a time, so that they stay in the cache.
const TILE_ROWS: usize = 64;

/// A C-contiguous array of either precision.
#[derive(FromPyObject)]
pub enum FloatArray<'py> {
    Single(PyReadonlyArray2<'py, f32>),
    Double(PyReadonlyArray2<'py, f64>),
}

/// The values of a [`FloatArray`].
#[derive(Clone, Copy)]
pub enum Values<'a> {
    Single(&'a [f32]),
    Double(&'a [f64]),
}

/// A view of a [`FloatArray`] that can be used without the GIL.
#[derive(Clone, Copy)]
pub struct RowMajorView<'a> {
    pub values: Values<'a>,
    pub row_count: usize,
    pub column_count: usize,
}

impl FloatArray<'_> {
    pub fn view(&self) -> PyResult<RowMajorView<'_>> {
        let (values, shape, is_row_major) = match self {
            Self::Single(array) => (Values::Single(array.as_slice()?), array.shape(), array.is_c_contiguous()),
            Self::Double(array) => (Values::Double(array.as_slice()?), array.shape(), array.is_c_contiguous()),
        };
        if !is_row_major || shape[0] > u32::MAX as usize {
            return Err(PyValueError::new_err("the array must be C-contiguous, with fewer than 2**32 rows"));
        }
        Ok(RowMajorView { values, row_count: shape[0], column_count: shape[1] })
    }
}

impl RowMajorView<'_> {
    pub fn list_rows(&self) -> Vec<u32> {
        (0..self.row_count as u32).collect()
    }

    /// Writes the given `rows` to `columns`, each of which has one element per row.
    pub fn transpose_rows(&self, rows: &[u32], columns: &mut [&mut [f32]]) {
        match self.values {
            Values::Single(values) => transpose(values, rows, columns, |value| value),
            Values::Double(values) => transpose(values, rows, columns, |value| value as f32),
        }
    }
}

fn transpose<T: Copy>(values: &[T], rows: &[u32], columns: &mut [&mut [f32]], convert: impl Fn(T) -> f32) {
    let column_count = columns.len();
    for (tile, rows) in rows.chunks(TILE_ROWS).enumerate() {
        for (index, column) in columns.iter_mut().enumerate() {
            for (target, &row) in column[tile * TILE_ROWS..].iter_mut().zip(rows) {
                *target = convert(values[row as usize * column_count + index]);
            }
        }
    }
}

impl RowSource for RowMajorView<'_> {
    fn gather_rows(&self, rows: &[u32]) -> Matrix {
        let mut matrix = Matrix::zeros(rows.len(), self.column_count);
        self.transpose_rows(rows, &mut Vec::from_iter(matrix.columns_mut()));
        // Squared distances must stay finite.
        for value in matrix.values_mut() {
            *value = value.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE);
        }
        matrix
    }

    fn to_matrix(&self) -> Cow<'_, Matrix> {
        Cow::Owned(self.gather_rows(&self.list_rows()))
    }
}
