//! Layer-wise relevance propagation by the ε rule (Bach et al., 2015).
//!
//! A weighted sum `z` distributes its relevance to its inputs in proportion to `input * weight / (z + ε sign z)`. That
//! equals a backward pass whose gradient is scaled by `|z| / (|z| + ε)` at each linear layer, so the training engine
//! computes it.

use crate::Network;
use crate::engine::{Engine, EngineMode, GradientHook, Workspace};
use crate::ops::Mode;
use crate::optimizer::Update;
use crate::predictor::clamp_inputs;

/// A network compiled to attribute its outputs to its inputs.
pub struct RelevancePropagator {
    /// The network with batch norm folded in, as the rule requires.
    pub(crate) network: Network,
    engine: Engine,
    workspace: Workspace,
}

impl RelevancePropagator {
    /// Compiles a network for relevance propagation.
    pub fn new(network: &Network) -> Self {
        let network = network.fold_for_inference();
        Self { engine: Engine::new(&network, EngineMode::Inspection), network, workspace: Workspace::default() }
    }

    /// Explains each row's score, which is the dot product of its outputs and that row of `output_weights`.
    ///
    /// Returns the scores and, for each input of each row, the factor that multiplies its value to give its relevance.
    /// The remaining relevance is absorbed by the biases and by ε, which is `epsilon` times the root mean square of a
    /// layer's outputs.
    pub fn compute_factors(&mut self, rows: &[f32], output_weights: &[f32], epsilon: f32) -> (Vec<f32>, Vec<f32>) {
        let output_sizes: Vec<usize> = self.network.plans.iter().map(|plan| plan.output.size()).collect();
        self.backpropagate(rows, output_weights, &mut |layer, activations, gradient| {
            for (activations, gradient) in
                activations.chunks(output_sizes[layer]).zip(gradient.chunks_mut(output_sizes[layer]))
            {
                let mean_square = activations.iter().map(|&activation| f64::from(activation).powi(2)).sum::<f64>()
                    / activations.len() as f64;
                let damping = (epsilon * mean_square.sqrt() as f32).max(f32::MIN_POSITIVE);
                gradient
                    .iter_mut()
                    .zip(activations)
                    .for_each(|(g, activation)| *g *= activation.abs() / (activation.abs() + damping));
            }
        })
    }

    /// Returns the scores and their gradient with respect to the inputs, as modified by `hook`.
    pub(crate) fn backpropagate(
        &mut self,
        rows: &[f32],
        output_weights: &[f32],
        hook: GradientHook,
    ) -> (Vec<f32>, Vec<f32>) {
        let (inputs, outputs, batch_size) =
            (self.network.input_count(), self.network.output_count(), self.engine.inference_batch_size());
        assert_eq!(rows.len() / inputs * outputs, output_weights.len(), "one row of output weights for each input row");
        let (mut scores, mut gradients, mut clamped) = (Vec::new(), Vec::with_capacity(rows.len()), Vec::new());
        for (rows, output_weights) in rows.chunks(batch_size * inputs).zip(output_weights.chunks(batch_size * outputs))
        {
            clamped.resize(rows.len(), 0.0);
            clamp_inputs(rows, &mut clamped);
            let computed = self.engine.forward(&clamped, Mode::Inference, &mut self.workspace);
            for (outputs, row_weights) in computed.chunks(outputs).zip(output_weights.chunks(outputs)) {
                scores.push(outputs.iter().zip(row_weights).map(|(output, factor)| output * factor).sum());
            }
            let no_update = (Mode::Inference, Update::Skip);
            gradients.extend(self.engine.backward(
                &clamped,
                output_weights,
                no_update,
                Some(hook),
                &mut self.workspace,
            ));
        }
        (scores, gradients)
    }
}
