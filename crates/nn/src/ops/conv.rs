//! Convolutions of any kernel size and stride, in one or two dimensions, as an implicit GEMM over overlapping windows.

use super::linear::{Linear, LinearInit};
use super::padding::PaddedLayout;
use super::{BackwardPass, ForwardPass, Op};
use crate::optimizer::Parameter;
use crate::plan::LayerPlan;

pub(crate) struct Conv {
    linear: Linear,
    paddings: [PaddedLayout; 2],
    tap_count: usize,
    /// The number of values per row after a flat input is padded to an image.
    padded_len: usize,
}

impl Conv {
    pub fn new(plan: &LayerPlan, kernel: usize, stride: usize, weights: LinearInit) -> Self {
        Self {
            linear: Linear::packed(weights, false),
            paddings: PaddedLayout::for_convolution(plan, kernel, stride),
            tap_count: weights.weight.len() / weights.bias.len() / plan.input.channels(),
            padded_len: plan.input.size(),
        }
    }
}

impl Op for Conv {
    fn forward(&self, ForwardPass { x, y, row_count: rows, saved: [padded_input, _], .. }: ForwardPass) {
        self.paddings[0].copy_rows(x, rows, padded_input);
        self.linear.forward_gemm(self.paddings[0].as_left_operand(padded_input)).write_to(y);
    }

    fn backward(
        &mut self,
        BackwardPass { dy, dx, row_count: rows, update, saved: [padded_input, padded_dy], scratch, .. }: BackwardPass,
    ) {
        if let Some(dx) = dx {
            self.paddings[1].copy_rows(dy, rows, padded_dy);
            let (mut gradients, input_len) = (self.paddings[1].as_left_operand(padded_dy), dx.len() / rows);
            if input_len < self.padded_len {
                gradients.rows.pattern = &gradients.rows.pattern[..input_len];
            }
            self.linear.backward_gemm(gradients, self.tap_count, scratch).write_to(dx);
        }
        self.linear.update_parameters(self.paddings[0].as_left_operand(padded_input), dy, update, &mut scratch[0]);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        self.linear.parameters()
    }
}
