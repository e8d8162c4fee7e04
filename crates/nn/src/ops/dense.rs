//! The dense layer. Given a sequence, it applies the same weights at each position.

use super::linear::{Linear, LinearInit};
use super::{BackwardPass, ForwardPass, Op};
use crate::kernel::{Gemm, LeftOperand, PanelLayout, transpose};
use crate::optimizer::Parameter;

pub(crate) struct Dense(Linear);

impl Dense {
    pub fn new(weights: LinearInit, keep_zeros: bool) -> Self {
        Self(Linear::packed(weights, keep_zeros))
    }
}

impl Op for Dense {
    fn forward(&self, ForwardPass { x, y, scratch, .. }: ForwardPass) {
        let inputs = LeftOperand::row_major(x, self.0.weight.panel_layout().rows);
        self.0.forward_gemm(inputs).write_skipping_zeros(y, &mut scratch[0]);
    }

    fn backward(&mut self, BackwardPass { x, dy, dx, update, scratch, .. }: BackwardPass) {
        let weight_layout = self.0.weight.panel_layout();
        let (input_count, units) = (weight_layout.rows, weight_layout.columns);
        let rows = dy.len() / units;
        match dx {
            // Either the weights or both gradients must be transposed. Choose whichever has fewer elements.
            Some(dx) if input_count * units <= rows * (input_count + units) => {
                self.0.backward_gemm(LeftOperand::row_major(dy, units), 1, scratch).write_to(dx);
            }
            Some(dx) => {
                let ([transposed, packed, _], layout) = (&mut *scratch, PanelLayout::new(units, rows));
                transpose(dy, units, transposed.resize(dy.len()));
                layout.pack(transposed, packed);
                Gemm::new(weight_layout.as_left(&self.0.weight.values), packed, layout)
                    .write_to(transposed.resize(dx.len()));
                transpose(transposed, rows, dx);
            }
            None => {}
        }
        self.0.update_parameters(LeftOperand::row_major(x, input_count), dy, update, &mut scratch[0]);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        self.0.parameters()
    }
}
