//! The weight matrix and bias that dense layers and convolutions have in common.

use crate::Tensor;
use crate::kernel::{
    AlignedBuffer, Gemm, LeftOperand, PanelLayout, add_columns, dispatch, sum_columns, sum_shards, transpose,
};
use crate::optimizer::{Parameter, Regularization, Update};

/// A gradient over many more rows than a batch has, such as those of every position, is summed in blocks of about this
/// many rows, if there are enough blocks and the weights fit into the L2 cache beside one.
const GRADIENT_BLOCK_ROWS: usize = 128;
const MIN_BLOCK_COUNT: usize = 8;
const MAX_BLOCKED_WEIGHTS: usize = 32_768;

/// The initial values and options of a linear operation.
#[derive(Clone, Copy)]
pub(crate) struct LinearInit<'a> {
    pub weight: &'a [f32],
    pub bias: &'a [f32],
    pub l2: f32,
    pub learn_bias: bool,
    /// The negative slope of an activation that is fused into the output, in inference. 1 means no activation.
    pub slope: f32,
}

impl<'a> LinearInit<'a> {
    /// A weight and a bias, with no penalty and no activation.
    pub fn from_tensors(tensors: &[&'a Tensor]) -> Self {
        Self { weight: &tensors[0].values, bias: &tensors[1].values, l2: 0.0, learn_bias: true, slope: 1.0 }
    }
}

pub(super) struct Linear {
    pub weight: Parameter,
    pub bias: Parameter,
    pub slope: f32,
    learn_bias: bool,
}

impl Linear {
    /// Stores the weights in their tensor's own layout.
    pub fn unpacked(weights: LinearInit) -> Self {
        Self::new(weights, None, false)
    }

    /// Stores the weights packed in panels, as the right operand of a matrix product.
    pub fn packed(weights: LinearInit, keep_zeros: bool) -> Self {
        Self::new(
            weights,
            Some(PanelLayout::new(weights.weight.len() / weights.bias.len(), weights.bias.len())),
            keep_zeros,
        )
    }

    fn new(
        LinearInit { weight, bias, l2, learn_bias, slope }: LinearInit,
        layout: Option<PanelLayout>,
        keep_zeros: bool,
    ) -> Self {
        let weight = Parameter::new(weight, layout, Regularization { l2, keep_zeros });
        Self { weight, bias: Parameter::unpacked(bias), slope, learn_bias }
    }

    pub fn forward_gemm<'a>(&'a self, inputs: LeftOperand<'a>) -> Gemm<'a> {
        let product = Gemm::new(inputs, &self.weight.values, self.weight.panel_layout());
        Gemm { bias: Some(&self.bias.values), slope: self.slope, ..product }
    }

    /// The product that computes the input gradient: by each tap's transposed weights, with the taps in reverse order.
    pub fn backward_gemm<'a>(
        &self,
        gradients: LeftOperand<'a>,
        tap_count: usize,
        scratch: &'a mut [AlignedBuffer; 3],
    ) -> Gemm<'a> {
        let ([matrix, transposed, packed], weight_layout) = (scratch, self.weight.panel_layout());
        let (channels, size) = (weight_layout.rows / tap_count, weight_layout.rows * weight_layout.columns);
        weight_layout.unpack(&self.weight.values, matrix.resize(size));
        for (tap, transposed) in
            matrix.chunks(size / tap_count).zip(transposed.resize(size).rchunks_mut(size / tap_count))
        {
            transpose(tap, weight_layout.columns, transposed);
        }
        let layout = PanelLayout::new(tap_count * weight_layout.columns, channels);
        Gemm::new(gradients, layout.pack(transposed, packed), layout)
    }

    /// Updates the weight and the bias of `y = inputs * weight + bias`.
    pub fn update_parameters(&mut self, inputs: LeftOperand, dy: &[f32], update: Update, scratch: &mut AlignedBuffer) {
        let layout = self.weight.panel_layout();
        let is_tall =
            dy.len() >= MIN_BLOCK_COUNT * GRADIENT_BLOCK_ROWS * layout.columns && layout.len() <= MAX_BLOCKED_WEIGHTS;
        if !is_tall || matches!(update, Update::Skip) {
            self.update_bias(dy, update, scratch);
            return self.weight.apply_product_gradient(inputs, dy, update, scratch);
        }
        let (weight_gradient, bias_gradient) =
            sum_gradient_blocks(inputs, dy, layout, scratch).split_at(layout.rows * layout.columns);
        self.weight.apply_gradient(&self.weight.pack(weight_gradient), update);
        if self.learn_bias {
            self.bias.apply_gradient(bias_gradient, update);
        }
    }

    pub fn update_bias(&mut self, dy: &[f32], update: Update, scratch: &mut AlignedBuffer) {
        if self.learn_bias {
            self.bias.apply_gradient(sum_columns(dy, self.bias.values.len(), scratch), update);
        }
    }

    pub fn parameters(&mut self) -> Vec<&mut Parameter> {
        vec![&mut self.weight, &mut self.bias]
    }
}

/// Returns the row-major gradient of weights in `layout`, and then that of the bias. Each block of `dy` is read from
/// memory once.
fn sum_gradient_blocks<'a>(
    inputs: LeftOperand,
    dy: &[f32],
    layout: PanelLayout,
    scratch: &'a mut AlignedBuffer,
) -> &'a [f32] {
    // A block starts where the pattern of row offsets does.
    let repeat_count = GRADIENT_BLOCK_ROWS.div_ceil(inputs.rows.pattern.len());
    let (block_len, weight_len) =
        (repeat_count * inputs.rows.pattern.len() * layout.columns, layout.rows * layout.columns);
    let cost = dy.len() * layout.rows / 64;
    sum_shards(dy.len().div_ceil(block_len), weight_len + layout.columns, cost, scratch, &|blocks, sums| {
        let (mut packed, mut product) = (AlignedBuffer::default(), AlignedBuffer::zeros(weight_len));
        let (weight_sums, bias_sums) = sums.split_at_mut(weight_len);
        for (block, dy) in dy.chunks(block_len).enumerate().take(blocks.end).skip(blocks.start) {
            let left = LeftOperand { data: &inputs.data[block * repeat_count * inputs.rows.stride..], ..inputs };
            let right = PanelLayout { rows: dy.len() / layout.columns, ..layout };
            Gemm::new(left.transposed(), right.pack(dy, &mut packed), right).write_to(&mut product);
            add_columns(dy, bias_sums);
            dispatch!(|_simd| for (sum, term) in weight_sums.iter_mut().zip(&*product) {
                *sum += term;
            });
        }
    })
}
