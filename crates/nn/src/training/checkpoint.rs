//! Checkpoints, from which a training run resumes bit-identically.

use super::{TrainingLoop, TrainingProgress, pretrain};
use crate::{Error, Network, Result, Trainer};

/// The state of a training run between two steps. Each list of tensors is in the order of [`Network::tensors`].
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// The counters and the history.
    pub progress: TrainingProgress,
    /// The current weights.
    pub weights: Vec<Vec<f32>>,
    /// The optimizer's moments.
    pub moments: [Vec<Vec<f32>>; 2],
    /// The best weights so far, once an epoch has ended.
    pub best_weights: Option<Vec<Vec<f32>>>,
}

impl TrainingLoop {
    /// Returns the current state.
    pub fn checkpoint(&mut self) -> Checkpoint {
        Checkpoint {
            progress: self.progress.clone(),
            weights: self.trainer.export_network().tensor_values(),
            moments: self.trainer.export_moments(),
            best_weights: self.best_network.as_ref().map(Network::tensor_values),
        }
    }

    /// Restores the state of a run with the same configuration, seed and rows. The number of epochs may differ.
    pub fn restore(&mut self, Checkpoint { progress, weights, moments, best_weights }: Checkpoint) -> Result<()> {
        let layers = match progress.is_pretraining {
            true => pretrain::build_autoencoder(&self.initial_network, self.seed)?.layers().to_vec(),
            false => self.initial_network.layers().to_vec(),
        };
        let get_sizes = |tensors: &[Vec<f32>]| tensors.iter().map(Vec::len).collect::<Vec<_>>();
        if moments.iter().any(|moment| get_sizes(moment) != get_sizes(&weights)) {
            return Err(Error::InvalidData("the shapes of the optimizer's state do not match the weights".into()));
        }
        let build_network = |values| Network::with_values(self.initial_network.input_count(), layers.clone(), values);
        let (current, best_weights) = (build_network(weights)?, best_weights.map(build_network).transpose()?);
        self.trainer = Trainer::new(&current, self.config.optimizer, self.seed);
        self.trainer.set_moments([&moments[0], &moments[1]]);
        (self.trainer.step_count, self.progress, self.best_network) = (progress.step_count, progress, best_weights);
        Ok(())
    }
}
