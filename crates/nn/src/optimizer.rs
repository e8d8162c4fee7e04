//! The Adam, AdamW and SGD optimizers, and the parameters that they update.

use serde::{Deserialize, Serialize};

use crate::kernel::{AlignedBuffer, Gemm, LeftOperand, PanelLayout, SharedSlice, dispatch};

const BETAS: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-7;

/// The algorithm that updates the weights from their gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Optimizer {
    /// Adam, with betas of 0.9 and 0.999 and an epsilon of 1e-7.
    Adam {},
    /// Adam with decoupled weight decay (AdamW), which applies to every trained tensor.
    Adamw {
        /// Each step multiplies the weights by `1 - rate * weight_decay`.
        #[serde(default = "default_weight_decay")]
        weight_decay: f32,
    },
    /// Stochastic gradient descent.
    Sgd {
        /// The momentum factor.
        #[serde(default)]
        momentum: f32,
    },
}

fn default_weight_decay() -> f32 {
    0.01
}

/// One optimizer step.
#[derive(Clone, Copy)]
pub(crate) enum Update {
    Adam {
        rate: f32,
        correction: f32,
        decay: f32,
    },
    Sgd {
        rate: f32,
        momentum: f32,
    },
    /// Leaves the parameters unchanged, so no weight matrix gradient is computed.
    Skip,
}

impl Update {
    /// The update of the one-based step number `step`.
    pub fn new(optimizer: Optimizer, rate: f32, step: u64) -> Self {
        let [first, second] = BETAS.map(|beta| (1.0 - f64::from(beta).powf(step as f64)) as f32);
        let make_adam_rule = |decay| Update::Adam { rate: rate / first, correction: second.sqrt().recip(), decay };
        match optimizer {
            Optimizer::Adam {} => make_adam_rule(1.0),
            Optimizer::Adamw { weight_decay } => make_adam_rule(1.0 - rate * weight_decay),
            Optimizer::Sgd { momentum } => Update::Sgd { rate, momentum },
        }
    }

    #[inline(always)]
    fn apply(
        self,
        regularization: Regularization,
        gradient: &[f32],
        values: &mut [f32],
        first: &mut [f32],
        second: &mut [f32],
    ) {
        // The moments of a dead unit decay to subnormal numbers, which are 100 times slower on many processors.
        let flush = |moment: f32| if moment.abs() < 1e-30 { 0.0 } else { moment };
        let regularized_gradient = |gradient: f32, value: f32| {
            if regularization.keep_zeros && value == 0.0 { 0.0 } else { gradient + 2.0 * regularization.l2 * value }
        };
        let elements = gradient.iter().zip(values).zip(first);
        match self {
            Update::Adam { rate, correction, decay } => {
                for (((&gradient, value), first), second) in elements.zip(second) {
                    let gradient = regularized_gradient(gradient, *value);
                    *first = flush(BETAS[0] * *first + (1.0 - BETAS[0]) * gradient);
                    *second = flush(BETAS[1] * *second + (1.0 - BETAS[1]) * gradient * gradient);
                    *value = flush(decay * *value - rate * *first / (second.sqrt() * correction + EPSILON));
                }
            }
            Update::Sgd { rate, momentum } => {
                for ((&gradient, value), velocity) in elements {
                    *velocity = flush(momentum * *velocity + regularized_gradient(gradient, *value));
                    *value = flush(*value - rate * *velocity);
                }
            }
            Update::Skip => {}
        }
    }
}

/// The regularization that the optimizer applies to a parameter.
#[derive(Clone, Copy, Default)]
pub(crate) struct Regularization {
    /// The L2 penalty: `l2 * sum(value^2)` is added to the loss.
    pub l2: f32,
    /// Whether values of exactly zero are masked connections, which stay zero.
    pub keep_zeros: bool,
}

/// A tensor in the layout that its operation uses, with the optimizer's moments once it has been updated.
pub(crate) struct Parameter {
    pub values: AlignedBuffer,
    pub moments: [AlignedBuffer; 2],
    /// The layout of the values and both moments, if it differs from the tensor's.
    layout: Option<PanelLayout>,
    regularization: Regularization,
}

impl Parameter {
    pub fn new(values: &[f32], layout: Option<PanelLayout>, regularization: Regularization) -> Self {
        let mut parameter =
            Self { values: AlignedBuffer::default(), moments: Default::default(), layout, regularization };
        parameter.values = parameter.pack(values);
        parameter
    }

    pub fn unpacked(values: &[f32]) -> Self {
        Self::new(values, None, Regularization::default())
    }

    pub fn panel_layout(&self) -> PanelLayout {
        self.layout.expect("the parameter is packed in panels")
    }

    /// Converts a tensor to this parameter's layout.
    pub fn pack(&self, tensor: &[f32]) -> AlignedBuffer {
        let mut buffer = AlignedBuffer::default();
        match self.layout {
            Some(layout) => _ = layout.pack(tensor, &mut buffer),
            None => buffer.resize(tensor.len()).copy_from_slice(tensor),
        }
        buffer
    }

    /// The inverse of [`Self::pack`]. Moments that were never allocated are zero.
    pub fn unpack(&self, buffer: &[f32], tensor: &mut [f32]) {
        match self.layout {
            _ if buffer.is_empty() => tensor.fill(0.0),
            Some(layout) => layout.unpack(buffer, tensor),
            None => tensor.copy_from_slice(buffer),
        }
    }

    /// Takes an optimizer step with a `gradient` in this parameter's layout.
    pub fn apply_gradient(&mut self, gradient: &[f32], update: Update) {
        let [first, second] = self.moments.each_mut().map(|moment| moment.resize(gradient.len()));
        dispatch!(|_simd| update.apply(self.regularization, gradient, &mut self.values, first, second));
    }

    /// Takes an optimizer step with the gradient `transpose(inputs) * gradients`, which is never fully materialized.
    #[allow(unsafe_code)]
    pub fn apply_product_gradient(
        &mut self,
        inputs: LeftOperand,
        gradients: &[f32],
        update: Update,
        scratch: &mut AlignedBuffer,
    ) {
        if let Update::Skip = update {
            return;
        }
        let (weight_layout, regularization, len) = (self.panel_layout(), self.regularization, self.values.len());
        let layout = PanelLayout { rows: gradients.len() / weight_layout.columns, ..weight_layout };
        let [first, second] = self.moments.each_mut().map(|moment| SharedSlice::new(moment.resize(len)));
        let values = SharedSlice::new(&mut self.values);
        Gemm::new(inputs.transposed(), layout.pack(gradients, scratch), layout).for_each_chunk(
            weight_layout.rows,
            [&values, &first, &second],
            &|offset, chunk| {
                // SAFETY: chunks do not overlap.
                let [values, first, second] =
                    [&values, &first, &second].map(|elements| unsafe { elements.slice_mut(offset, chunk.len()) });
                dispatch!(|_simd| update.apply(regularization, chunk, values, first, second));
            },
        );
    }
}
