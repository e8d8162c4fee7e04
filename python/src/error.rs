//! Conversion of errors to Python exceptions.

use std::error::Error;
use std::io;

use flowwarden::{models, tables};
use pyo3::PyErr;
use pyo3::exceptions::PyValueError;

/// Returns the `OSError` subclass of an I/O error among the causes of `error`, and otherwise a `ValueError`.
pub fn to_exception(error: impl Error + 'static) -> PyErr {
    let error: &(dyn Error + 'static) = &error;
    let causes = || std::iter::successors(Some(error), |&cause| cause.source());
    let mut message = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
    if let Some(hint) = error.downcast_ref().and_then(find_hint) {
        message = format!("{message}\n  {hint}");
    }
    match causes().find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => io::Error::new(cause.kind(), message).into(),
        None => PyValueError::new_err(message),
    }
}

/// The parameter that resolves `error`, if there is one.
fn find_hint(error: &flowwarden::Error) -> Option<&'static str> {
    use flowwarden::Error::{BadRow, Model, Table};
    Some(match error {
        BadRow { may_be_categorical: true, .. } => "pass skip_bad_rows=True, or list the column in `categorical`",
        BadRow { .. } => "pass skip_bad_rows=True to skip such rows",
        Model(models::Error::MissingBenignOrAttack { .. }) => "the parameter `benign` lists the benign classes",
        Table(tables::Error::MixedInputs { .. }) => "pass portable=True to keep the columns that both have",
        Table(tables::Error::LabelRulesWithoutTraffic) => "the parameter `label` names the label column of a table",
        _ => return None,
    })
}
