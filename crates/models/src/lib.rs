//! Recipes, and the models that they produce.
//!
//! A [`Recipe`] lists preprocessing [`steps`] and one of the [`learners`]. [`fit()`] runs it on a table, once for each
//! [`Stage`] of a [`Task`], and returns a [`Model`]: one fitted [`Pipeline`] per stage, with the input columns and the
//! classes. A model predicts for a table directly, and for a stream of rows through a [`Scorer`].
//!
//! [`experiment`] splits a table, tunes and fits a recipe, and tests it. [`evaluation`] computes the metrics of any
//! predictions. A [`TrainingControl`] receives progress reports and can interrupt a fit. This crate has no knowledge of
//! traffic.
//!
//! ```
//! use flowwarden_models::{FitOptions, Model, Recipe, Task, fit};
//! use flowwarden_tables::{Class, Column, Table};
//!
//! let rates = Column::numeric("rate", vec![1.0, 2.0, 3.0, 90.0, 95.0, 99.0]);
//! let classes = vec![Class::benign("idle"), Class::attack("flood")];
//! let table = Table::new(vec![rates], classes, vec![0, 0, 0, 1, 1, 1])?;
//!
//! let options = FitOptions { task: Task::Multiclass, ..FitOptions::default() };
//! let (model, _logs) = fit(&table, &Recipe::load("tree")?, &options)?;
//!
//! let model = Model::from_bytes(&model.to_bytes())?;
//! let probabilities = model.predict_proba(&[Column::numeric("rate", vec![80.0])])?;
//! assert_eq!(model.classes[model.predict_class(&probabilities)].name, "flood");
//! # Ok::<(), flowwarden_models::Error>(())
//! ```

mod control;
mod covariance;
mod eigen;
mod error;
pub mod evaluation;
pub mod experiment;
mod fit;
pub mod learners;
pub mod math;
mod model;
mod neighbors;
mod pipeline;
mod recipe;
pub mod resampling;
mod samples;
mod stage;
pub mod steps;
mod task;
mod tensor;
pub mod trees;

pub use control::{Progress, ProgressCallback, TrainingControl};
pub use covariance::Covariance;
pub use error::{Error, Result};
pub use fit::{FitOptions, fit, fit_first_stage, preprocess};
pub use flowwarden_tables::Field;
pub use model::{Model, Scorer, StageModel, TestMetrics, TrafficCheck, select_background_rows};
pub use pipeline::{Pipeline, PipelineLog, PreprocessedData, StepLog};
pub use recipe::Recipe;
pub use samples::{Feature, FeatureKind, Matrix, Samples, sample_balanced, sample_evenly};
pub use stage::{AlternativeResult, StageLog, sum_importance};
pub use task::{Stage, Task};
pub use tensor::Tensor;
