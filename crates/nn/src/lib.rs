//! Neural networks over rows of floats. This crate has no knowledge of traffic, tables or files.
//!
//! A [`NetworkConfig`] lists [`Layer`]s and the training hyperparameters. A [`Network`] is those layers with their
//! weights, as plain data. A [`TrainingLoop`] trains a network over epochs through a [`Trainer`], which takes one
//! optimizer step at a time, and can be resumed from a [`Checkpoint`]. A [`Predictor`] is a network compiled for
//! inference.
//!
//! A trained network can be [pruned](Network::prune) or converted to a [`QuantizedNetwork`]. A [`RelevancePropagator`]
//! attributes its outputs to its inputs.
//!
//! A seed determines the weights for any thread count, and a row's prediction does not depend on the other rows of its
//! batch. Work runs on the current rayon pool.
//!
//! ```
//! use flowwarden_nn::{LabeledRows, Layer, NetworkConfig, Predictor, TrainingLoop};
//!
//! let layers = vec![Layer::dense(16), Layer::Relu {}];
//! let config = NetworkConfig { layers, epochs: 200, rate: 0.02, ..NetworkConfig::default() };
//! let xor = LabeledRows { rows: &[0., 0., 0., 1., 1., 0., 1., 1.], labels: &[0, 1, 1, 0], ..Default::default() };
//!
//! let mut training = TrainingLoop::new(&config, 2, 2, 7)?;
//! while !training.is_finished() {
//!     training.step(xor, None)?;
//! }
//! let mut probabilities = [0.0; 2];
//! Predictor::new(&training.best_network()?).predict(&[1., 0.], &mut probabilities);
//! assert!(probabilities[1] > 0.9);
//! # Ok::<(), flowwarden_nn::Error>(())
//! ```

mod config;
mod engine;
mod error;
mod fold;
mod kernel;
mod layer;
mod loss;
mod network;
mod ops;
mod optimizer;
mod plan;
mod predictor;
mod prune;
mod quantization;
mod quantized_layer;
mod relevance;
mod trainer;
mod training;

pub use config::{Loss, NetworkConfig, Schedule};
pub use error::{Error, Result};
pub use kernel::exp;
pub use layer::{Layer, Recurrence, Shape};
pub use loss::Targets;
pub use network::{Network, Tensor};
pub use optimizer::Optimizer;
pub use predictor::{MAX_INPUT_MAGNITUDE, Predictor};
pub use quantization::QuantizedNetwork;
pub use quantized_layer::{QuantizationParams, QuantizedLayer};
pub use relevance::RelevancePropagator;
pub use trainer::Trainer;
pub use training::{Checkpoint, EpochMetrics, LabeledRows, TrainingLoop, TrainingProgress};
