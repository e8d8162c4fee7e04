//! Fitting, applying, explaining and saving a model.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use flowwarden::attribution::{ExplanationMethod, Target, Unit};
use flowwarden::models::sum_importance;
use flowwarden::{Class, ExplainOptions, PredictOptions, Recipe, RowSelection, SplitOptions, TrainOptions};
use flowwarden_common::files::{AtomicFile, FileMode};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::error::to_exception;
use crate::input::Input;
use crate::runtime::run_detached;
use crate::tables::list_warnings;

/// The name of a recipe that is given as TOML text.
const INLINE_RECIPE_NAME: &str = "custom";

/// A fitted model.
#[pyclass(frozen, module = "flowwarden._native")]
pub struct Model(pub Arc<flowwarden::Model>);

#[derive(IntoPyObject)]
struct Predictions<'py> {
    classes: Bound<'py, PyArray1<usize>>,
    probabilities: Bound<'py, PyArray1<f32>>,
    warnings: Vec<String>,
}

#[derive(IntoPyObject)]
struct Attributions<'py> {
    positions: Bound<'py, PyArray1<u64>>,
    contributions: Bound<'py, PyArray1<f32>>,
    base_values: Bound<'py, PyArray1<f32>>,
    outputs: Bound<'py, PyArray1<f32>>,
    importance: Vec<f32>,
    predictions: Vec<usize>,
    method: String,
    target: String,
    unit: &'static str,
    warnings: Vec<String>,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, content: &[u8]) -> PyResult<Self> {
        Ok(Self(py.detach(|| flowwarden::Model::from_bytes(content)).map_err(to_exception)?.into()))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Ok(Self(py.detach(|| flowwarden::Model::load(&path)).map_err(to_exception)?.into()))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> std::io::Result<()> {
        py.detach(|| AtomicFile::for_user_path(&path, FileMode::Default)?.with_contents(&self.0.to_bytes())?.commit())
            .map_err(|error| std::io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Vec<u8>,)) {
        (py.get_type::<Self>(), (self.0.to_bytes(),))
    }

    /// The name of the recipe if it is an unchanged built-in one, and otherwise its TOML text.
    #[getter]
    fn get_recipe(&self) -> &str {
        let flowwarden::Model { recipe_name, recipe, .. } = &*self.0;
        let is_built_in = Recipe::built_in_text(recipe_name).is_ok()
            && Recipe::load(recipe_name).is_ok_and(|built_in| built_in.to_toml() == *recipe);
        if is_built_in { recipe_name } else { recipe }
    }

    #[getter]
    fn get_task(&self) -> String {
        self.0.task.to_string()
    }

    #[getter]
    fn get_seed(&self) -> u64 {
        self.0.seed
    }

    #[getter]
    fn get_threshold(&self) -> f32 {
        self.0.threshold()
    }

    #[getter]
    fn get_column_names(&self) -> Vec<&str> {
        self.0.fields.iter().map(|field| field.name.as_str()).collect()
    }

    /// The names of the predicted classes, in the order of the probabilities.
    #[getter]
    fn get_class_names(&self) -> Vec<&str> {
        self.0.classes.iter().map(|class| class.name.as_str()).collect()
    }

    /// The names of the benign classes of the training data.
    #[getter]
    fn get_benign_labels(&self) -> Vec<String> {
        list_benign_names(&self.0.labels)
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        data: &mut Input,
        with_probabilities: bool,
        thread_count: usize,
    ) -> PyResult<Predictions<'py>> {
        let (data, options) = (data.take(Some(&self.0))?, PredictOptions { probabilities: with_probabilities });
        let result = run_detached(py, thread_count, |control| flowwarden::predict(&self.0, data, &options, control))?;
        Ok(Predictions {
            classes: result.classes.into_pyarray(py),
            probabilities: result.probabilities.unwrap_or_default().into_pyarray(py),
            warnings: list_warnings(&result.summary.reading, &result.summary.missing_columns),
        })
    }

    #[pyo3(signature = (data, *, method, target, max_rows, samples, background, seed, thread_count))]
    #[expect(clippy::too_many_arguments, reason = "they are keyword arguments")]
    fn explain<'py>(
        &self,
        py: Python<'py>,
        data: &mut Input,
        method: &str,
        target: Option<&str>,
        max_rows: Option<NonZeroUsize>,
        samples: usize,
        background: Option<&mut Input>,
        seed: Option<u64>,
        thread_count: usize,
    ) -> PyResult<Attributions<'py>> {
        let known_method = ExplanationMethod::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(method));
        let options = ExplainOptions {
            method: known_method
                .ok_or_else(|| PyValueError::new_err(format!("`method` must be shap, lime or lrp, not {method:?}")))?,
            target: target
                .map_or(Ok(Target::Attack), |name| Target::from_class_name(&self.0, name))
                .map_err(to_exception)?,
            rows: max_rows.map_or(RowSelection::All, RowSelection::Sample),
            samples,
            background: background.map(|background| background.take(Some(&self.0))).transpose()?,
            seed,
            ..ExplainOptions::default()
        };
        let data = data.take(Some(&self.0))?;
        let result = run_detached(py, thread_count, |control| flowwarden::explain(&self.0, data, &options, control))?;
        let explanations = result.explanations;
        Ok(Attributions {
            importance: explanations.importance(),
            positions: result.rows.positions.into_pyarray(py),
            contributions: explanations.contributions.into_pyarray(py),
            base_values: explanations.base_values.into_pyarray(py),
            outputs: explanations.outputs.into_pyarray(py),
            predictions: result.predictions,
            method: explanations.method_description,
            target: explanations.target_description,
            unit: if explanations.unit == Unit::LogOdds { "log-odds" } else { "probability" },
            warnings: list_warnings(&result.summary.reading, &result.summary.missing_columns),
        })
    }
}

/// Returns the model and the importance of each column. `recipe` is a name, a path or TOML text, and `settings` are
/// pairs of a dotted key and a JSON value.
#[pyfunction]
#[pyo3(signature = (data, *, recipe, settings, epochs, task, seed, keep_duplicates, warm_start, thread_count))]
#[expect(clippy::too_many_arguments, reason = "they are keyword arguments")]
pub fn fit(
    py: Python<'_>,
    data: &mut Input,
    recipe: &str,
    settings: Vec<(String, String)>,
    epochs: Option<usize>,
    task: &str,
    seed: u64,
    keep_duplicates: bool,
    warm_start: Option<&Model>,
    thread_count: usize,
) -> PyResult<(Model, Vec<f64>)> {
    let options = TrainOptions {
        recipe: Some(build_recipe(recipe, &settings, epochs)?),
        task: Some(task.parse().map_err(PyValueError::new_err)?),
        seed,
        split: SplitOptions { keep_duplicates, ..SplitOptions::default() },
        warm_start: warm_start.map(|model| (*model.0).clone()),
        ..TrainOptions::default()
    };
    let data = data.take(options.warm_start.as_ref())?;
    let result = run_detached(py, thread_count, |control| flowwarden::fit(data, &options, control))?;
    let importance = sum_importance(&result.stages, result.model.fields.len());
    Ok((Model(result.model.into()), importance))
}

fn build_recipe(source: &str, settings: &[(String, String)], epochs: Option<usize>) -> PyResult<Recipe> {
    let is_inline = source.contains('=') && !std::path::Path::new(source).is_file();
    let mut recipe = if is_inline { Recipe::parse(INLINE_RECIPE_NAME, source) } else { Recipe::load(source) }
        .map_err(to_exception)?;
    for (key, json) in settings {
        let value = serde_json::from_str(json)
            .map_err(|_| PyValueError::new_err(format!("the setting `{key}` cannot have the value {json}")))?;
        recipe = recipe.with_value(key, value).map_err(to_exception)?;
    }
    match epochs {
        Some(epochs) => recipe.with_epochs(epochs).map_err(to_exception),
        None => Ok(recipe),
    }
}

/// The name and description of each built-in recipe.
#[pyfunction]
pub fn list_recipes() -> PyResult<Vec<(&'static str, String)>> {
    let describe = |name| Recipe::load(name).map(|recipe| (name, recipe.description().into())).map_err(to_exception);
    Recipe::built_in_names().into_iter().map(describe).collect()
}

pub fn list_benign_names(classes: &[Class]) -> Vec<String> {
    classes.iter().filter(|class| class.benign).map(|class| class.name.clone()).collect()
}
