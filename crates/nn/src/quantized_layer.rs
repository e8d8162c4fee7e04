//! The 8-bit weights of one layer, and the quantization of its input.

use serde::{Deserialize, Serialize};

use crate::{Layer, Network, Tensor};

/// The maximum magnitude of a quantized weight. Without VNNI, x86 adds two products of an input (up to 255) and a
/// weight in 16 bits, which larger weights would saturate.
const MAX_QUANTIZED_WEIGHT: i8 = 63;
/// The number of products that cannot overflow a 32-bit accumulator.
pub(crate) const MAX_FAN_IN: usize = 1 << 17;

/// The affine quantization of a layer's input to 256 values: `(quantized - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuantizationParams {
    /// The distance between adjacent values.
    #[serde(rename = "step")]
    pub scale: f32,
    /// The quantized value that represents zero.
    #[serde(rename = "zero")]
    pub zero_point: u8,
}

impl QuantizationParams {
    /// Rounds to the nearest quantized value, with ties to even.
    #[inline(always)]
    pub(crate) fn quantize(self, value: f32) -> u8 {
        // Adding 1.5 * 2^23 rounds to an integer and leaves that integer in the low bits.
        let (low, scaled) = (-f32::from(self.zero_point), value * self.scale.recip());
        let clamped = if scaled > low { if scaled < low + 255.0 { scaled } else { low + 255.0 } } else { low };
        ((clamped + 12_582_912.0).to_bits() as u8).wrapping_add(self.zero_point)
    }

    /// Returns the parameters with the least squared error on `values`. They may clip outliers to get a finer scale.
    pub(crate) fn fit(values: &[f32]) -> Self {
        let (low, high) = values.iter().fold((0.0_f32, 0.0_f32), |(low, high), &x| (low.min(x), high.max(x)));
        let make_candidate = |exponent: i32| {
            let range = (high - low).max(1e-20) * 0.85_f32.powi(exponent);
            Self { scale: range / 255.0, zero_point: (-255.0 * low / (high - low).max(1e-20)).round() as u8 }
        };
        let squared_error = |params: &Self| {
            let round_trip = |x: f32| (f32::from(params.quantize(x)) - f32::from(params.zero_point)) * params.scale;
            values.iter().map(|&x| f64::from(x - round_trip(x)).powi(2)).sum::<f64>()
        };
        let candidates = (0..24).map(make_candidate).map(|params| (squared_error(&params), params));
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(make_candidate(0), |best| best.1)
    }
}

/// One layer's quantized weights.
#[derive(Clone, Debug, PartialEq)]
pub struct QuantizedLayer {
    /// The index of the layer.
    pub layer: usize,
    /// The weights, laid out as in its [`Tensor`].
    pub weights: Vec<i8>,
    /// The weight scale of each output channel.
    pub scales: Vec<f32>,
    /// The quantization of its input. The first layer has none and is computed in floats, because features need more
    /// than 8 bits.
    pub input_params: Option<QuantizationParams>,
}

impl QuantizedLayer {
    pub(crate) fn new(weight: &Tensor, input_params: Option<QuantizationParams>) -> Self {
        let mut scales = vec![1e-20_f32; weight.shape[weight.shape.len() - 1]];
        for line in weight.values.chunks(scales.len()) {
            scales
                .iter_mut()
                .zip(line)
                .for_each(|(scale, w)| *scale = scale.max(w.abs() / f32::from(MAX_QUANTIZED_WEIGHT)));
        }
        let weights =
            weight.values.iter().zip(scales.iter().cycle()).map(|(w, scale)| (w / scale).round() as i8).collect();
        Self { layer: weight.layer, weights, scales, input_params }
    }

    pub(crate) fn dequantize_weights(&self) -> impl Iterator<Item = f32> {
        self.weights
            .iter()
            .zip(self.scales.iter().cycle())
            .map(|(&quantized_weight, scale)| f32::from(quantized_weight) * scale)
    }

    pub(crate) fn is_valid_for(&self, network: &Network) -> bool {
        let shape = || &network.layer_tensors(self.layer)[0].shape;
        network.layers().get(self.layer).is_some_and(is_quantizable)
            && shape().last() == Some(&self.scales.len())
            && self.weights.len() <= MAX_FAN_IN * self.scales.len()
            && self
                .weights
                .iter()
                .all(|quantized_weight| (-MAX_QUANTIZED_WEIGHT..=MAX_QUANTIZED_WEIGHT).contains(quantized_weight))
            && self.input_params.is_none_or(|params| params.scale.is_normal() && params.scale > 0.0)
    }
}

pub(crate) fn is_quantizable(layer: &Layer) -> bool {
    matches!(layer, Layer::Dense { .. } | Layer::Conv { .. } | Layer::Conv2d { .. })
}
