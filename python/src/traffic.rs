//! Reading traffic, and detecting incidents in it.

use std::path::PathBuf;

use flowwarden::flows::features::FEATURES;
use flowwarden::flows::standard::FeatureSetName;
use flowwarden::flows::{ColumnValues, ReadSummary};
use flowwarden::tables::mark_identifier_columns;
use flowwarden::{DetectOptions, ReadFlowsOptions};
use foldhash::HashMap;
use numpy::IntoPyArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use rayon::prelude::*;

use crate::error::to_exception;
use crate::input::parse_local_networks;
use crate::model::Model;
use crate::runtime::{DEFAULT_THREAD_COUNT, run_detached};

/// A column's name, its values, its strings if the values are indices into those, and whether it is a feature.
type ColumnResult<'py> = (&'static str, Bound<'py, PyAny>, Option<Bound<'py, PyList>>, bool);

/// A column in a type that NumPy has.
enum DenseColumn {
    Integer(Vec<i64>),
    Float(Vec<f64>),
    Boolean(Vec<bool>),
    /// Indices into the distinct strings, or -1 for a missing value.
    Dictionary(Vec<i32>, Vec<String>),
}

impl From<ColumnValues> for DenseColumn {
    fn from(values: ColumnValues) -> Self {
        match values {
            ColumnValues::Integer(values) if values.contains(&None) => {
                Self::Float(values.iter().map(|value| value.map_or(f64::NAN, |integer| integer as f64)).collect())
            }
            ColumnValues::Integer(values) => Self::Integer(values.iter().map(|value| value.unwrap_or(0)).collect()),
            ColumnValues::Float(values) => Self::Float(values),
            ColumnValues::Boolean(values) => Self::Boolean(values),
            ColumnValues::Text(values) => {
                let (mut known_indices, mut strings) = (HashMap::from_iter([("", -1)]), Vec::new());
                let indices = values.iter().map(|text| {
                    *known_indices.entry(text.as_str()).or_insert_with(|| {
                        strings.push(text.to_string());
                        strings.len() as i32 - 1
                    })
                });
                Self::Dictionary(indices.collect(), strings)
            }
        }
    }
}

/// Returns the columns and the warnings.
#[pyfunction]
#[pyo3(signature = (paths, *, feature_set, labels, local_networks))]
pub fn read_flows<'py>(
    py: Python<'py>,
    paths: Vec<PathBuf>,
    feature_set: &str,
    labels: Option<PathBuf>,
    local_networks: Vec<String>,
) -> PyResult<(Vec<ColumnResult<'py>>, Vec<String>)> {
    let options = ReadFlowsOptions {
        feature_set: feature_set.parse().map_err(PyValueError::new_err)?,
        labels,
        local_networks: parse_local_networks(&local_networks)?,
    };
    let (columns, reading) = run_detached(py, DEFAULT_THREAD_COUNT, |control| {
        let result = flowwarden::read_flows(&paths, &options, control)?;
        if result.table.row_count() == 0 {
            result.reading.ensure_complete()?;
        }
        let columns =
            result.table.columns.into_par_iter().map(|column| (column.name, DenseColumn::from(column.values)));
        Ok((columns.collect::<Vec<_>>(), result.reading))
    })?;
    let is_identifier = mark_identifier_columns(&Vec::from_iter(columns.iter().map(|(name, _)| name.to_string())));
    let mut results = Vec::new();
    for ((name, column), is_identifier) in columns.into_iter().zip(is_identifier) {
        let (values, strings) = match column {
            DenseColumn::Integer(values) => (values.into_pyarray(py).into_any(), None),
            DenseColumn::Float(values) => (values.into_pyarray(py).into_any(), None),
            DenseColumn::Boolean(values) => (values.into_pyarray(py).into_any(), None),
            DenseColumn::Dictionary(indices, strings) => {
                (indices.into_pyarray(py).into_any(), Some(PyList::new(py, strings)?))
            }
        };
        let is_feature = match options.feature_set {
            FeatureSetName::Native => FEATURES.iter().any(|feature| feature.name == name),
            _ => !is_identifier,
        };
        results.push((name, values, strings, is_feature));
    }
    Ok((results, list_warnings(reading)))
}

/// Returns the incidents as JSON, and the warnings. `allow` is a JSON array of rules.
#[pyfunction]
#[pyo3(signature = (paths, *, model, baseline, indicators, allow, local_networks))]
pub fn detect(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    model: Option<&Model>,
    baseline: Option<PathBuf>,
    indicators: Vec<PathBuf>,
    allow: &str,
    local_networks: Vec<String>,
) -> PyResult<(String, Vec<String>)> {
    let options = DetectOptions {
        model: model.map(|model| model.0.clone()),
        baseline,
        indicators,
        allow: serde_json::from_str(allow).map_err(|error| PyValueError::new_err(format!("`allow`: {error}")))?,
        local_networks: parse_local_networks(&local_networks)?,
    };
    if options.allow.iter().any(|rule| rule.is_empty()) {
        return Err(PyValueError::new_err("a rule in `allow` needs at least one of device, peer, port and kind"));
    }
    let result = run_detached(py, DEFAULT_THREAD_COUNT, |control| flowwarden::detect(&paths, &options, control))?;
    Ok((serde_json::to_string(&result.incidents).map_err(to_exception)?, list_warnings(result.reading)))
}

fn list_warnings(reading: ReadSummary) -> Vec<String> {
    [reading.failures, reading.warnings].concat()
}
