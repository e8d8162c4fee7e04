//! Inference.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::engine::{Engine, EngineMode, Workspace};
use crate::kernel::{dispatch, parallel_for_chunks};
use crate::loss::softmax;
use crate::ops::Mode;
use crate::{Network, QuantizedLayer, QuantizedNetwork};

/// Inputs are clamped to this magnitude, so that no layer overflows and every row gets finite probabilities.
pub const MAX_INPUT_MAGNITUDE: f32 = 1e12;

/// A network compiled for inference: folded, fused and with packed weights. It can be shared among threads.
pub struct Predictor {
    engine: Engine,
    input_count: usize,
    output_count: usize,
    /// The approximate cost of one row, in element-wise float operations.
    cost_per_row: usize,
    /// Reusable buffers of earlier calls: a workspace and a buffer for the clamped rows.
    workspace_pool: Mutex<Vec<(Workspace, Vec<f32>)>>,
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Predictor")
            .field("inputs", &self.input_count)
            .field("outputs", &self.output_count)
            .finish_non_exhaustive()
    }
}

impl Predictor {
    /// Compiles a network for inference.
    pub fn new(network: &Network) -> Self {
        Self::from_folded(&network.fold_for_inference(), &[])
    }

    /// Compiles a quantized network, whose large layers are computed in 8-bit integers.
    pub fn from_quantized(quantized: &QuantizedNetwork) -> Self {
        Self::from_folded(&quantized.dequantize(), quantized.quantized_layers())
    }

    fn from_folded(network: &Network, quantized_layers: &[QuantizedLayer]) -> Self {
        let engine = Engine::new(network, EngineMode::Inference(quantized_layers));
        let cost_per_row =
            engine.floats_per_row() + network.tensors().iter().map(|tensor| tensor.values.len()).sum::<usize>() / 24;
        Self {
            engine,
            input_count: network.input_count(),
            output_count: network.output_count(),
            cost_per_row,
            workspace_pool: Mutex::default(),
        }
    }

    /// Writes the probability of each class for each row. A NaN input is treated as zero.
    ///
    /// # Panics
    /// If `rows` and `probabilities` do not hold the same number of whole rows.
    pub fn predict(&self, rows: &[f32], probabilities: &mut [f32]) {
        let class_count = self.output_count.max(2);
        self.run_batches(rows, class_count, probabilities, &|logits, out| softmax(logits, self.output_count, out));
    }

    /// Writes the last layer's outputs for each row: logits, for a classifier.
    ///
    /// # Panics
    /// If `rows` and `outputs` do not hold the same number of whole rows.
    pub fn forward(&self, rows: &[f32], outputs: &mut [f32]) {
        self.run_batches(rows, self.output_count, outputs, &|computed, outputs| outputs.copy_from_slice(computed));
    }

    fn run_batches(
        &self,
        rows: &[f32],
        width: usize,
        out: &mut [f32],
        postprocess: &(dyn Fn(&[f32], &mut [f32]) + Sync),
    ) {
        let row_count = rows.len() / self.input_count;
        assert_eq!(
            (rows.len(), out.len()),
            (row_count * self.input_count, row_count * width),
            "rows and results must match"
        );
        let lock_pool = || self.workspace_pool.lock().unwrap_or_else(PoisonError::into_inner);
        let batch_size = row_count.div_ceil(row_count.div_ceil(self.engine.inference_batch_size()).max(1)).max(1);
        parallel_for_chunks(out, batch_size * width, row_count * self.cost_per_row, &|index, out| {
            let (mut workspace, mut clamped) = lock_pool().pop().unwrap_or_default();
            let rows = &rows[index * batch_size * self.input_count..][..out.len() / width * self.input_count];
            clamped.resize(rows.len(), 0.0);
            dispatch!(|_simd| clamp_inputs(rows, &mut clamped));
            postprocess(self.engine.forward(&clamped, Mode::Inference, &mut workspace), out);
            lock_pool().push((workspace, clamped));
        });
    }
}

#[inline(always)]
pub(crate) fn clamp_inputs(inputs: &[f32], clamped: &mut [f32]) {
    for (clamped, input) in clamped.iter_mut().zip(inputs) {
        *clamped = if input.is_nan() { 0.0 } else { input.clamp(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE) };
    }
}
