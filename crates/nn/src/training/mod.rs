//! The training loop: batches, validation, schedules and early stopping.

mod checkpoint;
mod data;
mod pretrain;

pub use checkpoint::Checkpoint;
pub use data::LabeledRows;
use data::{BatchSampler, evaluate_network};
use serde::{Deserialize, Serialize};

use crate::trainer::derive_seed;
use crate::{Error, Layer, Network, NetworkConfig, Optimizer, Result, Schedule, Targets, Trainer};

/// A loss above this factor times `max(first step's loss, 1)` counts as divergence even if it is finite.
const DIVERGENCE_FACTOR: f32 = 1e4;

/// The number of batches over which the batch norm statistics are recomputed after an epoch.
const BATCH_NORM_CALIBRATION_BATCHES: usize = 20;

/// The metrics of one finished epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpochMetrics {
    /// The mean loss of its batches.
    pub loss: f32,
    /// The loss on the validation rows, if there are any.
    pub validation_loss: Option<f32>,
    /// The accuracy on the validation rows. `None` during pre-training.
    pub validation_accuracy: Option<f32>,
    /// The learning rate of its last step.
    #[serde(rename = "rate")]
    pub learning_rate: f32,
}

/// The counters and history of a training run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainingProgress {
    /// Whether the run is in autoencoder pre-training. All other fields are reset when that phase ends.
    #[serde(rename = "pretraining")]
    pub is_pretraining: bool,
    /// The finished epochs.
    pub history: Vec<EpochMetrics>,
    /// The number of finished batches in the current epoch.
    #[serde(rename = "batch")]
    pub batch_index: usize,
    /// The total number of steps.
    #[serde(rename = "steps")]
    pub step_count: u64,
    /// The sum of the current epoch's losses.
    #[serde(rename = "losses")]
    loss_sum: f64,
    first_loss: Option<f32>,
    /// The lowest monitored loss, and the number of epochs since it was reached.
    best_loss: Option<f32>,
    #[serde(rename = "stale")]
    epochs_since_best: usize,
    /// The number of learning rate reductions by the plateau schedule.
    #[serde(rename = "plateaus")]
    plateau_count: usize,
}

impl TrainingProgress {
    /// The mean loss of the current epoch so far, or of the last one if it has just ended.
    pub fn mean_loss(&self) -> Option<f32> {
        if self.batch_index > 0 {
            Some((self.loss_sum / self.batch_index as f64) as f32)
        } else {
            Some(self.history.last()?.loss)
        }
    }
}

/// Trains a classifier. The caller drives the steps, and so decides when to report, checkpoint or stop.
pub struct TrainingLoop {
    config: NetworkConfig,
    seed: u64,
    trainer: Trainer,
    /// The classifier before the first step.
    initial_network: Network,
    /// The weights after the epoch with the lowest validation loss or, without validation rows, after the last.
    best_network: Option<Network>,
    progress: TrainingProgress,
    sampler: BatchSampler,
}

impl TrainingLoop {
    /// Starts a run from randomly initialized weights.
    pub fn new(config: &NetworkConfig, input_count: usize, class_count: usize, seed: u64) -> Result<Self> {
        let mut training =
            Self::from_network(config, Network::classifier(input_count, class_count, &config.layers, seed)?, seed)?;
        if config.pretrain > 0 {
            training.trainer =
                Trainer::new(&pretrain::build_autoencoder(&training.initial_network, seed)?, config.optimizer, seed);
            training.progress.is_pretraining = true;
        }
        Ok(training)
    }

    /// Starts a run that fine-tunes a trained classifier. Its layers replace those of `config`.
    pub fn from_network(config: &NetworkConfig, initial_network: Network, seed: u64) -> Result<Self> {
        config.validate()?;
        let activation_count: usize = initial_network.plans.iter().map(|plan| plan.output.size()).sum();
        if activation_count.saturating_mul(config.batch) > 1 << 30 {
            let message = format!(
                "a batch of this network would take over 4 GiB; set `batch` to {} or less",
                (1 << 30) / activation_count
            );
            return Err(Error::InvalidConfig(message));
        }
        let trainer = Trainer::new(&initial_network, config.optimizer, seed);
        let (progress, sampler) = Default::default();
        Ok(Self { config: config.clone(), seed, trainer, initial_network, best_network: None, progress, sampler })
    }

    /// The counters and history of the run.
    pub fn progress(&self) -> &TrainingProgress {
        &self.progress
    }

    /// The maximum number of epochs in the current phase.
    pub fn max_epochs(&self) -> usize {
        if self.progress.is_pretraining { self.config.pretrain.min(self.config.epochs) } else { self.config.epochs }
    }

    /// Whether the epoch limit or the early-stopping patience has been reached.
    pub fn is_finished(&self) -> bool {
        !self.progress.is_pretraining && self.is_phase_finished()
    }

    fn is_phase_finished(&self) -> bool {
        self.progress.history.len() >= self.max_epochs()
            || (1..=self.progress.epochs_since_best).contains(&self.config.patience)
    }

    /// Trains on the next batch and, if that ends an epoch, validates. Every call must pass the same rows.
    ///
    /// Without validation rows, the schedule and early stopping monitor the training loss, and the last weights are
    /// kept.
    pub fn step(&mut self, train: LabeledRows, validation: Option<LabeledRows>) -> Result<()> {
        let (epoch, validation) = (self.progress.history.len(), validation.filter(|rows| !rows.labels.is_empty()));
        if self.sampler.is_unused() {
            train.validate(&self.initial_network, "training")?;
            validation.map_or(Ok(()), |rows| rows.validate(&self.initial_network, "validation"))?;
        }
        let batch_count = train.labels.len().div_ceil(self.config.batch);
        let shuffle_seed = self.get_shuffle_seed();
        let (rows, class_targets) =
            self.sampler.gather_batch(train, shuffle_seed, self.progress.batch_index.min(batch_count - 1), batch_count);
        let targets =
            if self.progress.is_pretraining { Targets::Values(rows) } else { self.config.loss.apply_to(class_targets) };
        let learning_rate = self.config.get_learning_rate(self.progress.step_count, epoch, self.progress.plateau_count);
        let loss = self.trainer.step(rows, targets, learning_rate);

        let make_divergence_error = || {
            let largest_input = train.rows.iter().fold(0.0, |largest, value| value.abs().max(largest));
            Error::Diverged { epoch: epoch + 1, learning_rate, largest_input }
        };
        let progress = &mut self.progress;
        let loss_limit = DIVERGENCE_FACTOR * progress.first_loss.get_or_insert(loss).max(1.0);
        progress.loss_sum += f64::from(loss);
        (progress.batch_index, progress.step_count) = (progress.batch_index + 1, progress.step_count + 1);
        if !loss.is_finite() {
            return Err(make_divergence_error());
        }
        if progress.batch_index >= batch_count {
            let loss = progress.mean_loss().unwrap_or(loss);
            let network = self.recalibrate_batch_norm(train);
            if loss > loss_limit || network.validate_values().is_err() {
                return Err(make_divergence_error());
            }
            let metrics = validation.map(|rows| evaluate_network(&network, rows, self.progress.is_pretraining));
            if metrics.is_some_and(|(loss, _)| !loss.is_finite()) {
                return Err(make_divergence_error());
            }
            let (validation_loss, validation_accuracy) = (metrics.map(|s| s.0), metrics.and_then(|s| s.1));
            self.end_epoch(EpochMetrics { loss, validation_loss, validation_accuracy, learning_rate }, network);
        }
        Ok(())
    }

    /// The seed that shuffles the rows of the current epoch.
    fn get_shuffle_seed(&self) -> u64 {
        derive_seed(!self.seed, 2 * self.progress.history.len() as u64 + u64::from(self.progress.is_pretraining))
    }

    /// Returns the current network with its batch norm statistics recomputed under frozen weights.
    ///
    /// The running statistics lag behind changing weights. After a wide layer that lag can exceed the standard
    /// deviation of the activations, and a network with a low training loss then predicts at random.
    fn recalibrate_batch_norm(&mut self, train: LabeledRows) -> Network {
        let network = self.trainer.export_network();
        if !network.layers().iter().any(|layer| matches!(layer, Layer::BatchNorm { .. })) {
            return network;
        }
        let mut frozen_trainer = Trainer::new(&network, Optimizer::Sgd { momentum: 0.0 }, self.seed);
        let (batch_count, shuffle_seed) = (train.labels.len().div_ceil(self.config.batch), self.get_shuffle_seed());
        for batch in 0..batch_count.min(BATCH_NORM_CALIBRATION_BATCHES) {
            frozen_trainer.run_forward(self.sampler.gather_batch(train, shuffle_seed, batch, batch_count).0);
        }
        frozen_trainer.export_network()
    }

    fn end_epoch(&mut self, epoch: EpochMetrics, network: Network) {
        let (progress, monitored_loss) = (&mut self.progress, epoch.validation_loss.unwrap_or(epoch.loss));
        progress.history.push(epoch);
        (progress.batch_index, progress.loss_sum, progress.epochs_since_best) =
            (0, 0.0, progress.epochs_since_best + 1);
        let improved = progress.best_loss.is_none_or(|best| monitored_loss < best);
        if improved || epoch.validation_loss.is_none() {
            self.best_network = Some(network);
        }
        if improved {
            (progress.best_loss, progress.epochs_since_best) = (Some(monitored_loss), 0);
        } else if let Schedule::Plateau { patience, .. } = self.config.schedule {
            progress.plateau_count += usize::from(progress.epochs_since_best.is_multiple_of(patience));
        }
        if self.progress.is_pretraining && self.is_phase_finished() {
            self.end_pretraining();
        }
    }

    /// Ends the run, after at least `min_steps` supervised steps, so that [`Self::best_network`] is not untrained.
    pub fn finish_early(&mut self, train: LabeledRows, validation: Option<LabeledRows>, min_steps: u64) -> Result<()> {
        self.end_pretraining();
        while !self.is_finished() && self.progress.step_count < min_steps.max(1) {
            self.step(train, validation)?;
        }
        if self.best_network.is_none() {
            self.best_network = Some(self.recalibrate_batch_norm(train));
        }
        Ok(())
    }

    /// Switches to supervised training, starting from the current encoder weights.
    fn end_pretraining(&mut self) {
        if self.progress.is_pretraining {
            let autoencoder = self.best_network.take().unwrap_or_else(|| self.trainer.export_network());
            let classifier = pretrain::copy_encoder_weights(&self.initial_network, &autoencoder);
            (self.trainer, self.progress) =
                (Trainer::new(&classifier, self.config.optimizer, self.seed), TrainingProgress::default());
        }
    }

    /// The best classifier so far: that of the epoch with the lowest validation loss, or else the latest.
    pub fn best_network(&mut self) -> Result<Network> {
        let mut network = self.best_network.clone().unwrap_or_else(|| self.trainer.export_network());
        if self.progress.is_pretraining {
            network = pretrain::copy_encoder_weights(&self.initial_network, &network);
        }
        network.validate_values()?;
        Ok(network)
    }
}

/// The layers before a classifier's output layer.
fn get_hidden_layers(classifier: &Network) -> &[Layer] {
    classifier.layers().split_last().map_or(&[], |(_, hidden)| hidden)
}
