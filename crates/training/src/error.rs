//! Errors of training on traffic.

use std::io;
use std::path::PathBuf;

/// The result of training or scoring.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be trained or scored.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("there is nothing to learn from yet\n  mark incidents as true or false in the console first")]
    NoReviews,
    #[error(
        "the marked incidents came from baselines or protocol checks, which the model has no part in\n  \
         allow their behaviour in the console instead"
    )]
    NoModelReviews,
    #[error(
        "the store holds {available} sampled benign flows, and retraining needs {required}\n  \
         let the sensor run for longer"
    )]
    TooFewSamples { available: usize, required: usize },
    #[error("the benign traffic has too few flows to adapt a model and to test it\n  record for longer")]
    TooLittleTraffic,
    #[error("cannot read {path}")]
    Read { path: PathBuf, source: io::Error },
    #[error("{path}: {message}")]
    InvalidInput { path: PathBuf, message: String },
    #[error(transparent)]
    Model(#[from] flowwarden_models::Error),
    #[error(transparent)]
    Network(#[from] flowwarden_nn::Error),
    #[error(transparent)]
    Table(#[from] flowwarden_tables::Error),
    #[error(transparent)]
    Detector(#[from] flowwarden_detect::Error),
    #[error(transparent)]
    Traffic(#[from] flowwarden_flows::Error),
    #[error(transparent)]
    Simulation(#[from] io::Error),
}
