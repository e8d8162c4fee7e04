//! The operations that layers are lowered to, each with a forward and a backward pass.
//!
//! `x` is an operation's input and `y` its output; `dx` and `dy` are the gradients of the loss with respect to them.

mod activation;
mod attention;
mod average_pool;
mod batch_norm;
mod conv;
mod dense;
mod depthwise;
mod dropout;
mod embed;
mod forest;
mod fused_norm;
mod layer_norm;
mod linear;
mod padding;
mod pool_windows;
mod quantized_linear;
mod recurrent;
mod recurrent_cell;
mod stem;
mod winograd;

pub(crate) use activation::Activation;
pub(crate) use attention::Attention;
pub(crate) use average_pool::AveragePool;
pub(crate) use batch_norm::{BatchNorm, compute_affine_terms};
pub(crate) use conv::Conv;
pub(crate) use dense::Dense;
pub(crate) use depthwise::Depthwise;
pub(crate) use dropout::Dropout;
pub(crate) use embed::Embed;
pub(crate) use forest::Forest;
pub(crate) use fused_norm::FusedNorm;
pub(crate) use layer_norm::LayerNorm;
pub(crate) use linear::LinearInit;
pub(crate) use pool_windows::PoolWindows;
pub(crate) use quantized_linear::QuantizedLinear;
pub(crate) use recurrent::Recurrent;
pub(crate) use recurrent_cell::Cell;
pub(crate) use stem::Stem;
pub(crate) use winograd::{is_winograd_efficient, new_winograd_conv};

use crate::kernel::AlignedBuffer;
use crate::optimizer::{Parameter, Update};

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    /// Batch norm uses the batch statistics, and dropout masks derive from this seed.
    Training(u64),
    Inference,
}

pub(crate) struct ForwardPass<'a> {
    pub x: &'a [f32],
    pub y: &'a mut [f32],
    pub row_count: usize,
    pub mode: Mode,
    /// This operation's own buffers, which are preserved until its backward pass.
    pub saved: &'a mut [AlignedBuffer; 2],
    /// Scratch buffers that all operations share.
    pub scratch: &'a mut [AlignedBuffer; 3],
}

pub(crate) struct BackwardPass<'a> {
    pub x: &'a [f32],
    pub dy: &'a [f32],
    /// The input gradient to write, or `None` if it is not needed.
    pub dx: Option<&'a mut [f32]>,
    pub row_count: usize,
    pub mode: Mode,
    pub update: Update,
    pub saved: &'a mut [AlignedBuffer; 2],
    pub scratch: &'a mut [AlignedBuffer; 3],
}

pub(crate) trait Op: Send + Sync {
    fn forward(&self, pass: ForwardPass);

    /// Adds the statistics that a training-mode forward pass over `input_len` values has saved to the running ones.
    fn update_running_statistics(&mut self, _saved: &mut [AlignedBuffer; 2], _input_len: usize, _step: u64) {}

    /// Writes `dx`, and then updates the parameters while their gradients are still cached.
    fn backward(&mut self, pass: BackwardPass);

    /// The parameters, in the order of the layer's tensors.
    fn parameters(&mut self) -> Vec<&mut Parameter> {
        Vec::new()
    }
}

/// The number of rows of `row_len` floats that amortizes the scheduling of one parallel task.
fn rows_per_task(row_len: usize) -> usize {
    16_384_usize.div_ceil(row_len)
}
