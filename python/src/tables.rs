//! Reading and auditing tables.

use flowwarden::tables::{ReadSummary, format_names};
use flowwarden::{Class, Column};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use serde_json::json;

use crate::error::to_exception;
use crate::input::Input;
use crate::model::list_benign_names;
use crate::runtime::{DEFAULT_THREAD_COUNT, run_detached};

/// A column's name, its values, and its levels if it is categorical.
type ColumnResult<'py> = (String, Bound<'py, PyArray1<f32>>, Option<Vec<String>>);

#[derive(IntoPyObject)]
pub struct TableResult<'py> {
    columns: Vec<ColumnResult<'py>>,
    positions: Bound<'py, PyArray1<u64>>,
    /// Empty if the rows have no labels.
    class_names: Vec<String>,
    labels: Bound<'py, PyArray1<u32>>,
    benign: Vec<String>,
    /// The origin, as JSON.
    origin: String,
    excluded_columns: Vec<String>,
    warnings: Vec<String>,
}

#[pyfunction]
pub fn read_table<'py>(py: Python<'py>, data: &mut Input) -> PyResult<TableResult<'py>> {
    let data = data.take(None)?;
    let (table, summary) = run_detached(py, DEFAULT_THREAD_COUNT, |control| flowwarden::read_table(data, control))?;
    let has_labels = table.classes.iter().any(|class| class.name != Class::UNLABELLED_NAME);
    let convert_column = |Column { field, values }| (field.name, values.into_pyarray(py), field.levels);
    Ok(TableResult {
        columns: table.columns.into_iter().map(convert_column).collect(),
        positions: table.positions.into_pyarray(py),
        benign: list_benign_names(&table.classes),
        class_names: table.classes.into_iter().filter(|_| has_labels).map(|class| class.name).collect(),
        labels: table.labels.into_pyarray(py),
        origin: serde_json::to_string(&table.origin).map_err(to_exception)?,
        warnings: list_warnings(&summary.reading, &[]),
        excluded_columns: summary.reading.excluded_columns,
    })
}

/// Returns the audit as JSON, and the warnings.
#[pyfunction]
pub fn inspect(py: Python<'_>, data: &mut Input) -> PyResult<(String, Vec<String>)> {
    let data = data.take(None)?;
    let result = run_detached(py, DEFAULT_THREAD_COUNT, |control| flowwarden::inspect(data, control))?;
    let report =
        json!({ "data_set": result.table.origin.data_set, "classes": result.table.classes, "audit": result.audit });
    Ok((report.to_string(), list_warnings(&result.summary.reading, &[])))
}

/// The reader's warnings, and one each for capped classes and for the `missing_columns` of a portable model.
pub fn list_warnings(reading: &ReadSummary, missing_columns: &[String]) -> Vec<String> {
    let mut warnings = reading.warnings.clone();
    if !reading.capped.is_empty() {
        let classes = format_names(&Vec::from_iter(reading.capped.iter().map(|(name, _)| name)));
        warnings.push(format!("the classes {classes} were downsampled to {} rows each; see `cap`", reading.cap));
    }
    if !missing_columns.is_empty() {
        warnings
            .push(format!("the input has no column {}, so those values are missing", format_names(missing_columns)));
    }
    warnings
}
