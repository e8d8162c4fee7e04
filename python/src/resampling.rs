//! Resampling the rows of a NumPy array.

use std::ops::{Add, Mul, Sub};

use flowwarden::Control;
use flowwarden::models::resampling::{NeighborEditor, Oversampler, OversamplingMethod};
use flowwarden::models::steps::WorkContext;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadwriteArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::array::{FloatArray, RowMajorView, Values};
use crate::runtime::run_detached;

/// The seed row, the neighbor and the fraction of each synthetic row.
type Interpolations<'py> = (Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<f32>>);

/// The output of [`write_interpolations`].
#[derive(FromPyObject)]
pub enum OutputArray<'py> {
    Single(PyReadwriteArray2<'py, f32>),
    Double(PyReadwriteArray2<'py, f64>),
}

fn with_context<T>(
    seed: u64,
    control: &Control,
    call: impl FnOnce(WorkContext<'_>) -> flowwarden::models::Result<T>,
) -> flowwarden::Result<T> {
    Ok(call(WorkContext { seed, task_name: "resampling", control: &control.to_training_control() })?)
}

fn view_labelled_rows<'a>(x: &'a FloatArray<'_>, labels: &[u32]) -> PyResult<RowMajorView<'a>> {
    let view = x.view()?;
    if view.row_count == labels.len() { Ok(view) } else { Err(PyValueError::new_err("each row must have one label")) }
}

#[pyfunction]
#[pyo3(signature = (x, labels, rows_to_add, *, method, neighbor_count, borderline_neighbor_count, seed, thread_count))]
#[expect(clippy::too_many_arguments, reason = "they are keyword arguments")]
pub fn draw_interpolations<'py>(
    py: Python<'py>,
    x: FloatArray<'py>,
    labels: PyReadonlyArray1<'py, u32>,
    rows_to_add: Vec<usize>,
    method: &str,
    neighbor_count: usize,
    borderline_neighbor_count: usize,
    seed: u64,
    thread_count: usize,
) -> PyResult<Interpolations<'py>> {
    let method = match method {
        "random" => OversamplingMethod::Random,
        "smote" => OversamplingMethod::Smote,
        "borderline" => OversamplingMethod::Borderline,
        "adasyn" => OversamplingMethod::Adasyn,
        _ => return Err(PyValueError::new_err(format!("unknown oversampling method {method:?}"))),
    };
    let (oversampler, labels) = (Oversampler { method, neighbor_count, borderline_neighbor_count }, labels.as_slice()?);
    let view = view_labelled_rows(&x, labels)?;
    let rows = run_detached(py, thread_count, |control| {
        with_context(seed, control, |context| oversampler.sample(&view, labels, &rows_to_add, context))
    })?;
    Ok((
        Vec::from_iter(rows.iter().map(|row| row.from)).into_pyarray(py),
        Vec::from_iter(rows.iter().map(|row| row.to)).into_pyarray(py),
        Vec::from_iter(rows.iter().map(|row| row.fraction)).into_pyarray(py),
    ))
}

/// Writes the synthetic rows to `out`, in the precision of `x`.
#[pyfunction]
pub fn write_interpolations(
    py: Python<'_>,
    x: FloatArray<'_>,
    interpolations: (PyReadonlyArray1<'_, u32>, PyReadonlyArray1<'_, u32>, PyReadonlyArray1<'_, f32>),
    mut out: OutputArray<'_>,
    thread_count: usize,
) -> PyResult<()> {
    let view = x.view()?;
    let rows = (interpolations.0.as_slice()?, interpolations.1.as_slice()?, interpolations.2.as_slice()?);
    match (view.values, &mut out) {
        (Values::Single(values), OutputArray::Single(out)) => {
            interpolate(py, values, view.column_count, rows, out.as_slice_mut()?, thread_count)
        }
        (Values::Double(values), OutputArray::Double(out)) => {
            interpolate(py, values, view.column_count, rows, out.as_slice_mut()?, thread_count)
        }
        _ => Err(PyValueError::new_err("`x` and `out` must have the same dtype")),
    }
}

fn interpolate<T: Copy + Send + Sync + From<f32> + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(
    py: Python<'_>,
    values: &[T],
    column_count: usize,
    rows: (&[u32], &[u32], &[f32]),
    out: &mut [T],
    thread_count: usize,
) -> PyResult<()> {
    let get_row = |row: u32| &values[row as usize * column_count..][..column_count];
    run_detached(py, thread_count, |_| {
        out.par_chunks_mut(column_count).zip(rows).for_each(|(out, (&from, &to, &fraction))| {
            for ((out, &from), &to) in out.iter_mut().zip(get_row(from)).zip(get_row(to)) {
                *out = from + T::from(fraction) * (to - from);
            }
        });
        Ok(())
    })
}

/// Marks the rows that edited nearest neighbors removes.
#[pyfunction]
#[pyo3(signature = (x, labels, is_cleaned, *, neighbor_count, uses_mode, thread_count))]
pub fn mark_noisy_rows<'py>(
    py: Python<'py>,
    x: FloatArray<'py>,
    labels: PyReadonlyArray1<'py, u32>,
    is_cleaned: Vec<bool>,
    neighbor_count: usize,
    uses_mode: bool,
    thread_count: usize,
) -> PyResult<Bound<'py, PyArray1<bool>>> {
    let (editor, labels) = (NeighborEditor { neighbor_count, uses_mode }, labels.as_slice()?);
    let view = view_labelled_rows(&x, labels)?;
    let is_marked = run_detached(py, thread_count, |control| {
        with_context(0, control, |context| editor.mark_rows(&view, labels, &is_cleaned, context))
    })?;
    Ok(is_marked.into_pyarray(py))
}
