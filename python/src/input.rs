//! The input of a library call, built from files, an array or columns.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use flowwarden::flows::{LocalNetworks, parse_network};
use flowwarden::tables::Field;
use flowwarden::{Class, Column, Data, FileOptions, Model, Table};
use numpy::{PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::FloatArray;
use crate::error::to_exception;

/// A column's name, its values, and its levels if it is categorical.
type ColumnArgument<'py> = (String, PyReadonlyArray1<'py, f32>, Option<Vec<String>>);

/// The [`Data`] of one call, which consumes it.
#[pyclass(module = "flowwarden._native")]
pub struct Input(Option<Data>);

#[pymethods]
impl Input {
    #[staticmethod]
    #[pyo3(signature = (
        paths, *, label, labels, benign, local_networks, cap, skip_bad_rows, ignore, keep, categorical, portable,
        families, feature_set
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keyword arguments")]
    fn from_files(
        paths: Vec<PathBuf>,
        label: Option<String>,
        labels: Option<PathBuf>,
        benign: Vec<String>,
        local_networks: Vec<String>,
        cap: Option<NonZeroUsize>,
        skip_bad_rows: bool,
        ignore: Vec<String>,
        keep: Vec<String>,
        categorical: Vec<String>,
        portable: bool,
        families: bool,
        feature_set: Option<&str>,
    ) -> PyResult<Self> {
        let options = FileOptions {
            label,
            benign,
            label_rules: labels,
            local_networks: parse_local_networks(&local_networks)?,
            cap,
            skip_bad_rows,
            ignore,
            keep,
            categorical,
            portable,
            feature_set: feature_set.map(str::parse).transpose().map_err(PyValueError::new_err)?,
            families,
        };
        Ok(Self(Some(Data::Files { paths, options })))
    }

    #[staticmethod]
    fn from_array(py: Python<'_>, array: FloatArray<'_>, names: Vec<String>) -> PyResult<Self> {
        let view = array.view()?;
        if names.len() != view.column_count {
            return Err(PyValueError::new_err("`names` must have one entry per column"));
        }
        let columns = py.detach(|| {
            let mut columns =
                Vec::from_iter(names.into_iter().map(|name| Column::numeric(name, vec![0.0; view.row_count])));
            let mut targets = Vec::from_iter(columns.iter_mut().map(|column| &mut column.values[..]));
            view.transpose_rows(&view.list_rows(), &mut targets);
            columns
        });
        Self::from_table_columns(columns)
    }

    #[staticmethod]
    fn from_columns(columns: Vec<ColumnArgument<'_>>) -> PyResult<Self> {
        let to_column = |(name, values, levels): ColumnArgument<'_>| {
            PyResult::Ok(Column { field: Field { name, levels }, values: values.to_vec()? })
        };
        Self::from_table_columns(columns.into_iter().map(to_column).collect::<PyResult<_>>()?)
    }

    /// Sets the origin from its JSON, or else from the column names and any `feature_set` that is known.
    fn set_origin(&mut self, origin: Option<&str>, feature_set: Option<String>) -> PyResult<()> {
        let table = self.get_table()?;
        table.origin = match origin {
            Some(json) => serde_json::from_str(json).map_err(to_exception)?,
            None => flowwarden::infer_origin(&Vec::from_iter(table.columns.iter().map(|c| c.field.name.clone()))),
        };
        table.origin.feature_set = table.origin.feature_set.take().or(feature_set);
        Ok(())
    }

    /// Sets each row's index in `class_names`. See [`Table::mark_benign_classes`] for the other parameters.
    fn set_labels(
        &mut self,
        class_names: Vec<String>,
        labels: PyReadonlyArray1<'_, u32>,
        benign: Vec<String>,
        extra_benign: Vec<String>,
    ) -> PyResult<()> {
        let table = self.get_table()?;
        (table.classes, table.labels) = (class_names.into_iter().map(Class::attack).collect(), labels.to_vec()?);
        table.mark_benign_classes(benign, extra_benign).map_err(to_exception)
    }

    fn set_weights(&mut self, weights: PyReadonlyArray1<'_, f32>) -> PyResult<()> {
        self.get_table()?.weights = Some(weights.to_vec()?);
        Ok(())
    }
}

impl Input {
    fn from_table_columns(columns: Vec<Column>) -> PyResult<Self> {
        Ok(Self(Some(Table::unlabelled(columns).map_err(to_exception)?.into())))
    }

    fn get_table(&mut self) -> PyResult<&mut Table> {
        match &mut self.0 {
            Some(Data::Table(table)) => Ok(table),
            _ => Err(PyValueError::new_err("the input is not a table in memory")),
        }
    }

    /// Takes the data. A table in memory gets the column names and types of `model`, if there is one.
    pub fn take(&mut self, model: Option<&Model>) -> PyResult<Data> {
        if let Some(Data::Table(table)) = &mut self.0 {
            if let Some(model) = model {
                table.conform_to_fields(&model.fields).map_err(to_exception)?;
            }
            table.fill_missing_levels(&model.map_or(&table.origin, |model| &model.origin).clone());
        }
        self.0.take().ok_or_else(|| PyValueError::new_err("the input was consumed by an earlier call"))
    }
}

/// Parses addresses and CIDR networks.
pub fn parse_local_networks(networks: &[String]) -> PyResult<LocalNetworks> {
    let networks: Result<_, _> = networks.iter().map(|network| parse_network(network)).collect();
    networks.map(LocalNetworks).map_err(PyValueError::new_err)
}
