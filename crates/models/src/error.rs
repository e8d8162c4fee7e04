//! The error type of this crate.

use flowwarden_tables::format_names;

const MAX_NEIGHBORS: usize = 1000;

/// The result of reading a recipe, or of fitting, loading or applying a model.
pub type Result<T> = std::result::Result<T, Error>;

/// An error in a recipe, a fit or a model. Each message states the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A recipe cannot be read, or a setting is out of range.
    #[error("{0}")]
    Recipe(String),
    /// The data does not support the recipe or the task.
    #[error("{0}")]
    Fit(String),
    /// The task needs benign and attack rows, but the table has only one of the two.
    #[error(
        "none of the classes {} is {}\n  mark the benign classes as benign, or use the task multiclass",
        format_names(classes),
        if *has_benign { "an attack" } else { "benign" }
    )]
    MissingBenignOrAttack {
        /// The names of the classes that have rows.
        classes: Vec<String>,
        /// Whether those classes are the benign ones.
        has_benign: bool,
    },
    /// The bytes are not a model that this release can load.
    #[error("{0}")]
    File(String),
    /// The input lacks these columns, which the model needs.
    #[error("no column {}, which this model needs", format_names(.0))]
    MissingColumns(Vec<String>),
    /// The input does not match the model.
    #[error("{0}")]
    Input(String),
    /// The evasion test has no column to change.
    #[error("the model has no feature that an attacker is known to control")]
    UnknownControlledColumns,
    /// Training was interrupted before it had produced a model.
    #[error("interrupted before training had produced a model")]
    Interrupted,
    /// Reading or splitting the table failed.
    #[error(transparent)]
    Table(#[from] flowwarden_tables::Error),
}

/// Returns a recipe error with `message` unless `condition` is true.
pub(crate) fn require(condition: bool, message: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Recipe(message.into())) }
}

/// Returns a recipe error if the setting `neighbours` is out of range.
pub(crate) fn validate_neighbor_count(count: usize) -> Result<()> {
    require((1..=MAX_NEIGHBORS).contains(&count), &format!("`neighbours` must be from 1 to {MAX_NEIGHBORS}"))
}

/// Returns a model file error that names `component` unless `condition` is true.
pub(crate) fn require_consistent(condition: bool, component: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::File(format!("the model is damaged: its {component} are inconsistent"))) }
}
