//! The error type of this crate.

/// The result of building or training a network.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in building or training a network. Each message states the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A training setting is out of range.
    #[error("{0}")]
    InvalidConfig(String),
    /// A layer has a parameter out of range, or is invalid at its position.
    #[error("layer {} (`{kind}`): {reason}", .index + 1)]
    InvalidLayer {
        /// The zero-based index of the layer.
        index: usize,
        /// The layer's `type` in a recipe.
        kind: &'static str,
        /// The violated constraint.
        reason: String,
    },
    /// Input rows or saved weights do not match the network.
    #[error("{0}")]
    InvalidData(String),
    /// The loss or the weights diverged.
    #[error(
        "training diverged in epoch {epoch} at a learning rate of {learning_rate}\n  \
         lower `rate`, or scale the inputs: the largest is {largest_input:e}"
    )]
    Diverged {
        /// The one-based epoch number.
        epoch: usize,
        /// The learning rate of the failing step.
        learning_rate: f32,
        /// The largest absolute value in the training rows.
        largest_input: f32,
    },
}
