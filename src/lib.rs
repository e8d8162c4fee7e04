//! Detect intrusions, and train, evaluate, explain and shrink the models that do it.
//!
//! [`detect`] finds the incidents in captures and logs, [`read_flows`] returns their rows in any feature set, and [`retrain`]
//! learns from an operator's reviews. [`score`] says what a model does on labelled traffic, and [`adapt`] fits it to a network.
//!
//! Each command of the workbench is one function: [`train`], [`evaluate`], [`predict`], [`explain`], [`shrink`],
//! [`compare`], [`inspect`] and [`export_onnx`]. They share three kinds of parameter:
//!
//! - [`Data`] is the input: files with their [`FileOptions`], or a [`Table`] in memory.
//! - An options struct, such as [`TrainOptions`], whose `Default` is what the command does without flags.
//! - A [`Control`] receives progress [`Event`]s and carries the request to stop.
//!
//! They return a result struct or an [`Error`], and never print. A [`Model`] is saved with [`Model::to_bytes`] and
//! loaded with [`Model::load`]. The lower layers are re-exported as [`flows`], [`detection`], [`training`],
//! [`tables`], [`models`], [`attribution`] and [`compression`].
//!
//! ```
//! use flowwarden::{Control, Model, PredictOptions, TrainOptions};
//!
//! # let directory = tempfile::tempdir()?;
//! # let (flows, model_file) = (directory.path().join("flows.csv"), directory.path().join("flows.model"));
//! # let rows = (0..200).map(|row| if row < 100 { format!("{row},benign\n") } else { format!("{row}0,flood\n") });
//! # std::fs::write(&flows, format!("packets,label\n{}", String::from_iter(rows)))?;
//! let control = Control::default();
//! let result = flowwarden::train(&flows, &TrainOptions::default(), &control)?;
//! std::fs::write(&model_file, result.experiment.model.to_bytes())?;
//!
//! let model = Model::load(&model_file)?;
//! let predictions = flowwarden::predict(&model, &flows, &PredictOptions::default(), &control)?;
//! assert_eq!(model.classes[predictions.classes[199]].name, "flood");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod compare;
mod control;
mod data;
mod deploy;
mod detect;
mod error;
mod evaluate;
mod explain;
mod export;
mod fit;
mod inspect;
mod origin;
mod predict;
mod read_flows;
mod read_table;
mod retrain;
mod shrink;
mod split;
mod train;

pub use flowwarden_detect as detection;
pub use flowwarden_explain as attribution;
pub use flowwarden_flows as flows;
pub use flowwarden_models as models;
pub use flowwarden_models::{Model, Recipe, Task};
pub use flowwarden_shrink as compression;
pub use flowwarden_store::Store;
pub use flowwarden_tables as tables;
pub use flowwarden_tables::{Class, Column, Table};
pub use flowwarden_training as training;
pub use flowwarden_training::scenario::ScoreOptions;

pub use self::compare::{CompareOptions, CompareResult, compare};
pub use self::control::{Control, Event, EventCallback};
pub use self::data::{Data, DataSummary, FileOptions};
pub use self::deploy::{AdaptOptions, ScoreResult, adapt, score};
pub use self::detect::{DetectOptions, DetectResult, detect};
pub use self::error::{Error, Result};
pub use self::evaluate::{EvaluateOptions, EvaluateResult, evaluate, evaluate_predictions};
pub use self::explain::{ExplainOptions, ExplainResult, RetrainOptions, RetrainResult, RowSelection, explain};
pub use self::export::export_onnx;
pub use self::fit::{FitResult, fit};
pub use self::inspect::{InspectResult, inspect};
pub use self::origin::infer_origin;
pub use self::predict::{PredictOptions, PredictResult, PredictionSummary, predict, predict_batches};
pub use self::read_flows::{ReadFlowsOptions, ReadFlowsResult, read_flows};
pub use self::read_table::read_table;
pub use self::retrain::retrain;
pub use self::shrink::{Rejection, ShrinkOptions, ShrinkResult, shrink};
pub use self::split::{SplitData, SplitOptions};
pub use self::train::{Checkpoints, TrainOptions, TrainResult, train};
