//! Post-training quantization: networks whose large layers have 8-bit weights and 8-bit inputs.

use crate::engine::{Engine, EngineMode, Workspace};
use crate::ops::Mode;
use crate::quantized_layer::{MAX_FAN_IN, is_quantizable};
use crate::{Error, Layer, Network, QuantizationParams, QuantizedLayer, Result};

/// Layers with fewer weights are not quantized, because the saving is negligible.
const MIN_WEIGHTS_TO_QUANTIZE: usize = 1024;
/// The approximate number of a layer's input values that are sampled to fit its quantization parameters.
const CALIBRATION_SAMPLE_SIZE: usize = 100_000;

/// The statistics of one layer's input during calibration.
#[derive(Clone, Default)]
struct InputStatistics {
    sample: Vec<f32>,
    /// The mean of each channel.
    means: Vec<f32>,
}

/// A folded network in which some layers are [`QuantizedLayer`]s.
#[derive(Clone, Debug)]
pub struct QuantizedNetwork {
    /// The weight tensors of the quantized layers are empty here.
    float_network: Network,
    quantized_layers: Vec<QuantizedLayer>,
}

impl QuantizedNetwork {
    /// Quantizes the weights of a network's large hidden layers, and calibrates their inputs on `rows`.
    pub fn calibrate(network: &Network, rows: &[f32]) -> Result<Self> {
        let (mut float_network, mut quantized_layers) = (network.fold_for_inference(), Vec::new());
        let statistics = collect_input_statistics(&float_network, rows);
        let first_linear = float_network.layers().iter().position(Layer::is_linear);
        for tensor_index in 0..float_network.tensors.len() {
            let layer = float_network.tensors[tensor_index].layer;
            let is_eligible =
                is_quantizable(&float_network.layers()[layer]) && layer + 1 < float_network.layers().len();
            let [weight, bias, ..] = &mut float_network.tensors[tensor_index..] else { break };
            let sizes = MIN_WEIGHTS_TO_QUANTIZE..=MAX_FAN_IN * bias.values.len();
            if !is_eligible || weight.name != "weight" || !sizes.contains(&weight.values.len()) {
                continue;
            }
            let quantized_layer = QuantizedLayer::new(
                weight,
                (first_linear != Some(layer)).then(|| QuantizationParams::fit(&statistics[layer].sample)),
            );
            // Bias correction: inputs rarely have zero mean, so the quantization error shifts each output. The bias
            // cancels that shift.
            let (width, means) = (bias.values.len(), &statistics[layer].means);
            for (index, (exact, approximate)) in
                weight.values.iter().zip(quantized_layer.dequantize_weights()).enumerate()
            {
                bias.values[index % width] += (exact - approximate) * means[index / width % means.len()];
            }
            weight.values.clear();
            quantized_layers.push(quantized_layer);
        }
        Self::with_values(
            float_network.input_count(),
            float_network.layers().to_vec(),
            float_network.tensor_values(),
            quantized_layers,
        )
    }

    /// As [`Network::with_values`], with empty lists for the weights of `quantized_layers`.
    pub fn with_values(
        inputs: usize,
        layers: Vec<Layer>,
        values: Vec<Vec<f32>>,
        quantized_layers: Vec<QuantizedLayer>,
    ) -> Result<Self> {
        let float_network = Network::with_unchecked_values(inputs, layers, values)?;
        if !quantized_layers.iter().all(|quantized_layer| quantized_layer.is_valid_for(&float_network))
            || !quantized_layers.is_sorted_by(|a, b| a.layer < b.layer)
        {
            return Err(Error::InvalidData("the 8-bit weights do not match the layers".into()));
        }
        let quantized = Self { float_network, quantized_layers };
        quantized.dequantize().validate_values().map(|()| quantized)
    }

    /// The quantized layers, in order.
    pub fn quantized_layers(&self) -> &[QuantizedLayer] {
        &self.quantized_layers
    }

    /// The layers and all tensors, except the values of the quantized weights.
    pub fn float_network(&self) -> &Network {
        &self.float_network
    }

    /// Returns the network with its quantized weights converted to floats. That network does not quantize its inputs.
    pub fn dequantize(&self) -> Network {
        let mut network = self.float_network.clone();
        for quantized_layer in &self.quantized_layers {
            let weight = network.tensors.iter_mut().find(|tensor| tensor.layer == quantized_layer.layer);
            weight.expect("a quantized layer has weights").values = quantized_layer.dequantize_weights().collect();
        }
        network
    }
}

/// Collects the input statistics of each linear layer on `rows`.
fn collect_input_statistics(network: &Network, rows: &[f32]) -> Vec<InputStatistics> {
    let (engine, mut workspace) = (Engine::new(network, EngineMode::Inspection), Workspace::default());
    let (row_count, mut statistics) =
        (rows.len() / network.input_count(), vec![InputStatistics::default(); network.layers().len()]);
    statistics
        .iter_mut()
        .zip(&network.plans)
        .for_each(|(statistics, plan)| statistics.means = vec![0.0; plan.input.channels()]);
    for rows in rows.chunks(engine.inference_batch_size() * network.input_count()) {
        engine.forward(rows, Mode::Inference, &mut workspace);
        for (layer, values) in engine.linear_layer_inputs(rows, &workspace) {
            let (InputStatistics { sample, means }, size) = (&mut statistics[layer], network.plans[layer].input_len);
            // An odd stride samples every channel of a layer whose width is a power of two.
            sample.extend(values.iter().step_by((row_count * size / CALIBRATION_SAMPLE_SIZE) | 1));
            let scale = means.len() as f32 / (row_count * size) as f32;
            for position in values.chunks(means.len()) {
                means.iter_mut().zip(position).for_each(|(mean, value)| *mean += value * scale);
            }
        }
    }
    statistics
}
