//! Single optimizer steps.

use rand::{Rng, SeedableRng};
use rand_xoshiro::SplitMix64;

use crate::engine::{Engine, EngineMode, Workspace};
use crate::ops::Mode;
use crate::optimizer::{Parameter, Update};
use crate::{Network, Optimizer, Targets};

/// A network in training, with its optimizer's state. It reuses its buffers after its largest batch.
pub struct Trainer {
    engine: Engine,
    workspace: Workspace,
    gradient: Vec<f32>,
    /// The layers and shapes, with no values.
    skeleton: Network,
    optimizer: Optimizer,
    seed: u64,
    pub(crate) step_count: u64,
}

impl Trainer {
    /// Starts from the weights of `network`. `seed` determines the dropout masks.
    pub fn new(network: &Network, optimizer: Optimizer, seed: u64) -> Self {
        let mut skeleton = network.clone();
        skeleton.tensors.iter_mut().for_each(|tensor| tensor.values = Vec::new());
        let engine = Engine::new(network, EngineMode::Training);
        Self { engine, workspace: Workspace::default(), gradient: Vec::new(), skeleton, optimizer, seed, step_count: 0 }
    }

    /// Runs a batch forwards in training mode, which updates the batch norm statistics and nothing else.
    pub(crate) fn run_forward(&mut self, rows: &[f32]) -> Mode {
        self.step_count += 1;
        let mode = Mode::Training(derive_seed(self.seed, self.step_count));
        self.engine.forward(rows, mode, &mut self.workspace);
        self.engine.update_running_statistics(rows, self.step_count, &mut self.workspace);
        mode
    }

    /// Takes one optimizer step on a batch, and returns the loss before the step, excluding any L2 penalty.
    ///
    /// # Panics
    /// If `rows` is empty, or the shape of `rows` or `targets` does not match the network.
    pub fn step(&mut self, rows: &[f32], targets: Targets, learning_rate: f32) -> f32 {
        assert!(
            !rows.is_empty() && rows.len().is_multiple_of(self.skeleton.input_count()),
            "a batch must be one or more whole rows"
        );
        let mode = self.run_forward(rows);
        let outputs = self.engine.get_output(rows, &self.workspace);
        let loss = targets.compute_loss(outputs, self.skeleton.output_count(), &mut self.gradient);
        let update = Update::new(self.optimizer, learning_rate, self.step_count);
        self.engine.backward(rows, &self.gradient, (mode, update), None, &mut self.workspace);
        loss
    }

    /// Returns the network with the current weights.
    pub fn export_network(&mut self) -> Network {
        let mut network = self.skeleton.clone();
        let values = self.export_tensors(|parameter| &parameter.values);
        network.tensors.iter_mut().zip(values).for_each(|(tensor, values)| tensor.values = values);
        network
    }

    /// Returns the optimizer's first and second moment of each tensor. For SGD the first is the velocity, which without
    /// momentum is the last gradient.
    pub fn export_moments(&mut self) -> [Vec<Vec<f32>>; 2] {
        [self.export_tensors(|parameter| &parameter.moments[0]), self.export_tensors(|parameter| &parameter.moments[1])]
    }

    /// Sets the optimizer's moments, which must have the sizes of the tensors.
    pub(crate) fn set_moments(&mut self, [first, second]: [&[Vec<f32>]; 2]) {
        for (parameter, (first, second)) in self.engine.parameters().zip(first.iter().zip(second)) {
            parameter.moments = [parameter.pack(first), parameter.pack(second)];
        }
    }

    fn export_tensors(&mut self, select_buffer: fn(&Parameter) -> &[f32]) -> Vec<Vec<f32>> {
        let exported = self.engine.parameters().zip(&self.skeleton.tensors).map(|(parameter, tensor)| {
            let mut values = vec![0.0; tensor.shape.iter().product()];
            parameter.unpack(select_buffer(parameter), &mut values);
            values
        });
        exported.collect()
    }
}

/// Derives an independent seed for each `stream` of one seed.
pub(crate) fn derive_seed(seed: u64, stream: u64) -> u64 {
    SplitMix64::seed_from_u64(SplitMix64::seed_from_u64(seed).next_u64() ^ stream).next_u64()
}
