//! Errors of a detector.

use std::io;

use flowwarden_flows::standard::FeatureSetName;

/// The result of creating or running a detector.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A model, baseline or input that cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("this model needs columns that cannot be computed from traffic: {}", .0.join(", "))]
    NotPortable(Vec<String>),
    #[error("this model needs feature set {0}, which a later release added\n  upgrade flowwarden")]
    UnknownFeatureSet(u32),
    #[error("this model needs the feature set {0:?}, which a later release added\n  upgrade flowwarden")]
    UnknownFeatureSetName(String),
    #[error("this model has the feature set {0}, and workers and retraining from a store need the native one")]
    NotNative(FeatureSetName),
    #[error("the new model needs the feature set {0}, and the meter computes another\n  restart the sensor")]
    FeatureSetChanged(FeatureSetName),
    #[error(transparent)]
    Model(#[from] flowwarden_models::Error),
    #[error("cannot use the indicators in {file}")]
    IndicatorFile { file: String, source: io::Error },
    #[error("cannot use the baseline {file}")]
    BaselineFile { file: String, source: io::Error },
}
