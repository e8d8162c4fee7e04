//! Errors of this crate.

use flowwarden_tables::format_names;

/// The result of preparing or computing an explanation.
pub type Result<T> = std::result::Result<T, Error>;

/// An error in explaining a model.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The requested class is not one of the model's.
    #[error("the model has no class `{name}`\n  its classes are {}", format_names(classes))]
    UnknownClass {
        /// The requested name or index.
        name: String,
        /// The names of the model's classes.
        classes: Vec<String>,
    },
    /// The model's output is constant.
    #[error("the model has only one class")]
    SingleClass,
    /// The method needs background rows, and there are none.
    #[error("the model stores no background rows")]
    MissingBackground,
    /// LRP was requested for a learner that is not a network.
    #[error("LRP explains networks, and this model is not a network")]
    NotANetwork,
    /// LRP was requested for a network with a layer of this type.
    #[error("LRP has no rule for the layer `{0}` of this network")]
    UnsupportedLayer(&'static str),
    /// The sample count is outside the range that LIME accepts. The range is empty if there are too many columns.
    #[error("for {column_count} columns, LIME takes at least {min} and at most {max} samples")]
    LimeSampleCount {
        /// The number of columns that the model uses.
        column_count: usize,
        /// The minimum sample count.
        min: usize,
        /// The maximum sample count.
        max: usize,
    },
    /// Training or applying the model failed, or was interrupted.
    #[error(transparent)]
    Model(#[from] flowwarden_models::Error),
}
