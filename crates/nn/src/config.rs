//! The architecture and training hyperparameters of a network, as a recipe specifies them.

use serde::{Deserialize, Serialize};

use crate::plan::plan_layers;
use crate::{Error, Layer, Optimizer, Result, Targets};

/// The hidden layers and the training hyperparameters. The output layer is derived from the class count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkConfig {
    /// The hidden layers.
    pub layers: Vec<Layer>,
    /// The maximum number of epochs.
    pub epochs: usize,
    /// The maximum batch size. An epoch's batches have equal sizes, so that there is no small remainder.
    pub batch: usize,
    /// The training loss.
    pub loss: Loss,
    /// The optimizer.
    pub optimizer: Optimizer,
    /// The initial learning rate.
    pub rate: f32,
    /// The learning rate schedule.
    pub schedule: Schedule,
    /// Stop after this many epochs without a lower validation loss. 0 disables early stopping.
    pub patience: usize,
    /// The maximum number of epochs of autoencoder pre-training of the hidden layers. It is capped at `epochs`.
    pub pretrain: usize,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self {
            layers: Vec::new(),
            epochs: 30,
            batch: 128,
            loss: Loss::CrossEntropy {},
            optimizer: Optimizer::Adam {},
            rate: 0.001,
            schedule: Schedule::Constant {},
            patience: 5,
            pretrain: 0,
        }
    }
}

/// The training loss of a classifier.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Loss {
    /// Cross-entropy.
    CrossEntropy {},
    /// The focal loss of Lin et al. (2017): cross-entropy times `(1 - p)^gamma`, where `p` is the label's probability.
    Focal {
        /// The focusing exponent.
        #[serde(default = "default_gamma")]
        gamma: f32,
    },
}

fn default_gamma() -> f32 {
    2.0
}

impl Loss {
    /// Returns class `targets` under this loss. Other targets are unchanged.
    pub(crate) fn apply_to(self, targets: Targets<'_>) -> Targets<'_> {
        match (self, targets) {
            (Self::Focal { gamma }, Targets::Classes { labels, weights }) => Targets::Focal { labels, weights, gamma },
            _ => targets,
        }
    }
}

/// A learning rate schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Schedule {
    /// A constant learning rate.
    Constant {},
    /// Reduces the learning rate when the validation loss stops improving.
    Plateau {
        /// The factor of each reduction.
        factor: f32,
        /// The number of epochs without a lower loss before a reduction.
        patience: usize,
        /// The minimum learning rate.
        #[serde(default)]
        floor: f32,
    },
    /// Decays the learning rate exponentially, at every step.
    Exponential {
        /// The decay over `steps` steps.
        factor: f32,
        /// The decay period, in steps.
        steps: u64,
    },
    /// Cosine annealing: after each epoch, the learning rate follows half a cosine that would reach `floor` at the epoch
    /// limit.
    Cosine {
        /// The minimum learning rate.
        #[serde(default)]
        floor: f32,
    },
    /// Reduces the learning rate at fixed epoch intervals.
    Step {
        /// The factor of each reduction.
        factor: f32,
        /// The interval, in epochs.
        epochs: usize,
    },
}

impl NetworkConfig {
    /// Rejects hyperparameters that are out of range, and layers that are invalid for every input size.
    pub fn validate(&self) -> Result<()> {
        let require =
            |condition, message: &str| if condition { Ok(()) } else { Err(Error::InvalidConfig(message.into())) };
        require((1..=1_000_000).contains(&self.epochs), "`epochs` must be from 1 to 1000000")?;
        require((1..=65_536).contains(&self.batch), "`batch` must be from 1 to 65536")?;
        require(self.rate > 0.0 && self.rate.is_finite(), "`rate` must be above 0")?;
        if let Optimizer::Sgd { momentum } = self.optimizer {
            require((0.0..1.0).contains(&momentum), "the optimizer's `momentum` must be at least 0 and below 1")?;
        }
        if let Optimizer::Adamw { weight_decay } = self.optimizer {
            require((0.0..=1.0).contains(&weight_decay), "the optimizer's `weight_decay` must be from 0 to 1")?;
        }
        if let Loss::Focal { gamma } = self.loss {
            require((0.0..=10.0).contains(&gamma), "the loss's `gamma` must be from 0 to 10")?;
        }
        let (factor, period, floor) = match self.schedule {
            Schedule::Constant {} => (1.0, 1, 0.0),
            Schedule::Cosine { floor } => (1.0, 1, floor),
            Schedule::Plateau { factor, patience, floor } => (factor, patience as u64, floor),
            Schedule::Exponential { factor, steps } => (factor, steps, 0.0),
            Schedule::Step { factor, epochs } => (factor, epochs as u64, 0.0),
        };
        require(factor > 0.0 && factor <= 1.0, "the schedule's `factor` must be above 0 and at most 1")?;
        require(period > 0, "the schedule's `patience`, `steps` or `epochs` must be at least 1")?;
        require(floor >= 0.0, "the schedule's `floor` must be at least 0")?;
        let has_batch_norm = self.layers.iter().any(|layer| matches!(layer, Layer::BatchNorm { .. }));
        require(self.batch > 1 || !has_batch_norm, "`batch-norm` needs a `batch` of at least 2")?;
        plan_layers(1, &self.layers).map(drop)
    }

    /// Returns the learning rate after the given numbers of steps, epochs and plateau reductions.
    pub(crate) fn get_learning_rate(&self, steps: u64, epochs: usize, plateaus: usize) -> f32 {
        let decayed = |factor: f32, exponent: f64| self.rate * f64::from(factor).powf(exponent) as f32;
        match self.schedule {
            Schedule::Constant {} => self.rate,
            Schedule::Cosine { floor } => {
                let (floor, angle) = (floor.min(self.rate), std::f64::consts::PI * epochs as f64 / self.epochs as f64);
                floor + (self.rate - floor) * angle.cos().midpoint(1.0) as f32
            }
            Schedule::Plateau { factor, floor, .. } => decayed(factor, plateaus as f64).max(floor.min(self.rate)),
            Schedule::Exponential { factor, steps: period } => decayed(factor, steps as f64 / period as f64),
            Schedule::Step { factor, epochs: period } => decayed(factor, (epochs / period) as f64),
        }
    }
}
