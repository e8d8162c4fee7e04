//! A dense layer or a convolution as an 8-bit integer matrix product, for inference.

use bytemuck::cast_slice_mut;

use super::padding::PaddedLayout;
use super::{BackwardPass, ForwardPass, LinearInit, Op};
use crate::kernel::{AlignedBuffer, Gemm, INPUT_OFFSET, LeftOperand, PanelLayout, dispatch};
use crate::plan::LayerPlan;
use crate::{Layer, QuantizationParams, QuantizedLayer, Shape};

/// The approximate number of outputs per product, chosen so that they are still cached when they are dequantized.
const OUTPUTS_PER_CHUNK: usize = 100_000;

/// A quantized linear layer. The bytes of four channels form a *word*, which occupies one float's storage.
pub(crate) struct QuantizedLinear {
    packed_weights: AlignedBuffer,
    layout: PanelLayout,
    /// A convolution's padded layout, in words.
    padding: Option<PaddedLayout>,
    input_params: QuantizationParams,
    channels: usize,
    /// Per output channel: the negated accumulator for an all-zero input, the scale of the accumulator, and the bias.
    zero_point_corrections: Vec<f32>,
    output_scales: Vec<f32>,
    bias: Vec<f32>,
    slope: f32,
}

impl QuantizedLinear {
    pub fn new(
        plan: &LayerPlan,
        layer: &Layer,
        quantized: &QuantizedLayer,
        input_params: QuantizationParams,
        weights: LinearInit,
    ) -> Self {
        let (width, channels) = (quantized.scales.len(), plan.input.channels());
        let layout = PanelLayout::new(quantized.weights.len() / width / channels * channels.div_ceil(4), width);
        let (mut words, mut zero_point_corrections) = (vec![[0_i8; 4]; layout.rows * width], vec![0; width]);
        for (index, line) in quantized.weights.chunks(width).enumerate() {
            let byte = index / channels * channels.next_multiple_of(4) + index % channels;
            for ((word, zero_point_corrections), &level) in
                words[byte / 4 * width..].iter_mut().zip(&mut zero_point_corrections).zip(line)
            {
                word[byte % 4] = level;
                *zero_point_corrections -=
                    i32::from(level) * (i32::from(input_params.zero_point) - i32::from(INPUT_OFFSET));
            }
        }
        let mut packed_weights = AlignedBuffer::default();
        layout.pack(&words.into_iter().map(bytemuck::cast).collect::<Vec<f32>>(), &mut packed_weights);
        let padding = |input: Shape| match *layer {
            Layer::Conv { kernel, stride, .. } | Layer::Conv2d { kernel, stride, .. } => {
                PaddedLayout::for_convolution(&LayerPlan { input, ..plan.clone() }, kernel, stride).into_iter().next()
            }
            _ => None,
        };
        let padding = match plan.input {
            Shape::Flat(_) => None,
            Shape::Sequence(length, _) => padding(Shape::Sequence(length, channels.div_ceil(4))),
            Shape::Image(side, _) => padding(Shape::Image(side, channels.div_ceil(4))),
        };
        let (zero_point_corrections, output_scales) = (
            bytemuck::cast_slice(&zero_point_corrections).to_vec(),
            quantized.scales.iter().map(|step| step * input_params.scale).collect(),
        );
        Self {
            packed_weights,
            layout,
            padding,
            input_params,
            channels,
            zero_point_corrections,
            output_scales,
            bias: weights.bias.to_vec(),
            slope: weights.slope,
        }
    }

    #[inline(always)]
    fn quantize_input(&self, x: &[f32], words: &mut [f32]) {
        let (input_params, run_len) =
            (self.input_params, if self.channels.is_multiple_of(4) { x.len() } else { self.channels });
        for (x, levels) in x.chunks(run_len).zip(cast_slice_mut::<_, u8>(words).chunks_mut(run_len.next_multiple_of(4)))
        {
            for (level, &value) in levels.iter_mut().zip(x) {
                *level = input_params.quantize(value).wrapping_sub(INPUT_OFFSET);
            }
        }
    }

    /// Converts the `i32` accumulators that the product wrote to `y` into the layer's outputs.
    #[inline(always)]
    fn dequantize_output(&self, y: &mut [f32]) {
        let slope = self.slope;
        for y in y.chunks_exact_mut(self.bias.len()) {
            for ((y, scale), bias) in y.iter_mut().zip(&self.output_scales).zip(&self.bias) {
                let sum = y.to_bits().cast_signed() as f32 * scale + bias;
                *y = if sum > 0.0 { sum } else { sum * slope };
            }
        }
    }
}

impl Op for QuantizedLinear {
    fn forward(
        &self,
        ForwardPass { x, y, row_count: rows, saved: [padded_input, _], scratch: [words, ..], .. }: ForwardPass,
    ) {
        let (input_len, output_len) = (x.len() / rows, y.len() / rows);
        let rows_per_chunk = OUTPUTS_PER_CHUNK.div_ceil(output_len);
        for (x, y) in x.chunks(rows_per_chunk * input_len).zip(y.chunks_mut(rows_per_chunk * output_len)) {
            let words = words.resize(x.len() / self.channels * self.channels.div_ceil(4));
            dispatch!(|_simd| self.quantize_input(x, words));
            let left = match &self.padding {
                None => LeftOperand::row_major(words, self.layout.rows),
                Some(padding) => {
                    let size = x.len() / input_len * padding.row_len;
                    if padded_input.len() != size {
                        padded_input
                            .resize(size)
                            .fill(bytemuck::cast([self.input_params.zero_point.wrapping_sub(INPUT_OFFSET); 4]));
                    }
                    padding.copy_rows(words, x.len() / input_len, padded_input);
                    padding.as_left_operand(padded_input)
                }
            };
            Gemm {
                bias: Some(&self.zero_point_corrections),
                is_int8: true,
                ..Gemm::new(left, &self.packed_weights, self.layout)
            }
            .write_to(y);
            dispatch!(|_simd| self.dequantize_output(y));
        }
    }

    fn backward(&mut self, _: BackwardPass) {
        unreachable!("only inference engines have quantized layers");
    }
}
