//! A fitted network, and its form in the model file.

use std::borrow::Cow;
use std::sync::Arc;

use flowwarden_nn::{Layer, Network, Predictor, QuantizationParams, QuantizedLayer, QuantizedNetwork};
use serde::{Deserialize, Serialize};

use crate::error::require_consistent;
use crate::steps::{Transform, extract_scaling};
use crate::{Matrix, Result, Tensor};

/// A float or quantized network, which is what is saved, and the compiled form that predicts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "SerializedNetwork", into = "SerializedNetwork")]
pub struct FittedNetwork {
    weights: Arc<Weights>,
    /// Built by the owning pipeline, because it depends on the preceding transforms.
    predictor: Option<Arc<Predictor>>,
}

#[derive(Debug)]
enum Weights {
    Float(Network),
    Quantized(QuantizedNetwork),
}

#[derive(Serialize, Deserialize)]
struct SerializedNetwork {
    #[serde(rename = "inputs")]
    input_count: usize,
    layers: Vec<Layer>,
    tensors: Vec<SerializedTensor>,
    /// The quantized layers. Their weight tensors are empty.
    #[serde(default)]
    #[serde(rename = "rounded")]
    quantized_layers: Vec<SerializedQuantizedLayer>,
}

/// The layers imply every field but `values`. The others let external tools read the weights.
#[derive(Serialize, Deserialize)]
struct SerializedTensor {
    layer: usize,
    name: String,
    shape: Vec<usize>,
    values: Tensor,
}

#[derive(Serialize, Deserialize)]
struct SerializedQuantizedLayer {
    layer: usize,
    #[serde(rename = "levels")]
    weights: Tensor<i8>,
    #[serde(rename = "steps")]
    scales: Tensor,
    #[serde(rename = "input")]
    input_params: Option<QuantizationParams>,
}

impl FittedNetwork {
    /// Wraps a float network.
    pub fn new(network: Network) -> Self {
        Self { weights: Arc::new(Weights::Float(network)), predictor: None }
    }

    /// Wraps a quantized network.
    pub fn from_quantized(quantized: QuantizedNetwork) -> Self {
        Self { weights: Arc::new(Weights::Quantized(quantized)), predictor: None }
    }

    /// The layers and weights, all as floats.
    pub fn network(&self) -> Cow<'_, Network> {
        match &*self.weights {
            Weights::Float(network) => Cow::Borrowed(network),
            Weights::Quantized(quantized) => Cow::Owned(quantized.dequantize()),
        }
    }

    /// The quantized layers.
    pub fn quantized_layers(&self) -> &[QuantizedLayer] {
        self.split_weights().1
    }

    fn split_weights(&self) -> (&Network, &[QuantizedLayer]) {
        match &*self.weights {
            Weights::Float(network) => (network, &[]),
            Weights::Quantized(quantized) => (quantized.float_network(), quantized.quantized_layers()),
        }
    }

    pub(crate) fn validate(&self, input_count: usize, class_count: usize) -> Result<()> {
        let network = self.split_weights().0;
        require_consistent(
            (network.input_count(), network.class_count()) == (input_count, class_count),
            "network and columns",
        )
    }

    /// Builds the predictor for rows that have passed through `transforms`. If their scaling can be folded into the
    /// weights, returns the transforms that remain to be applied.
    pub(crate) fn build_predictor(&mut self, transforms: &[Transform]) -> Option<Vec<Transform>> {
        let (predictor, remaining_transforms) = match &*self.weights {
            Weights::Quantized(quantized) => (Predictor::from_quantized(quantized), None),
            Weights::Float(network) => {
                let scaled = extract_scaling(transforms).and_then(|(remaining_transforms, factors)| {
                    Some((remaining_transforms, network.with_input_scaling(&factors)?))
                });
                let (remaining_transforms, scaled) = scaled.unzip();
                (Predictor::new(scaled.as_ref().unwrap_or(network)), remaining_transforms)
            }
        };
        self.predictor = Some(Arc::new(predictor));
        remaining_transforms
    }

    pub(crate) fn predict(&self, x: &Matrix, rows: &mut Vec<f32>, out: &mut [f32]) {
        x.write_row_major(rows);
        self.predictor.as_ref().expect("a pipeline prepares its network").predict(rows, out);
    }
}

impl From<FittedNetwork> for SerializedNetwork {
    fn from(fitted: FittedNetwork) -> Self {
        let (network, quantized_layers) = fitted.split_weights();
        let tensors = network.tensors().iter().cloned().map(|tensor| SerializedTensor {
            layer: tensor.layer,
            name: tensor.name.into(),
            shape: tensor.shape,
            values: Tensor(tensor.values),
        });
        let quantized_layers =
            quantized_layers.iter().cloned().map(|QuantizedLayer { layer, weights, scales, input_params }| {
                SerializedQuantizedLayer { layer, weights: Tensor(weights), scales: Tensor(scales), input_params }
            });
        let (input_count, layers) = (network.input_count(), network.layers().to_vec());
        Self { input_count, layers, tensors: tensors.collect(), quantized_layers: quantized_layers.collect() }
    }
}

impl TryFrom<SerializedNetwork> for FittedNetwork {
    type Error = flowwarden_nn::Error;

    fn try_from(
        SerializedNetwork { input_count, layers, tensors, quantized_layers }: SerializedNetwork,
    ) -> flowwarden_nn::Result<Self> {
        let values = tensors.into_iter().map(|tensor| tensor.values.0).collect();
        if quantized_layers.is_empty() {
            return Network::with_values(input_count, layers, values).map(Self::new);
        }
        let quantized_layers =
            quantized_layers.into_iter().map(|SerializedQuantizedLayer { layer, weights, scales, input_params }| {
                QuantizedLayer { layer, weights: weights.0, scales: scales.0, input_params }
            });
        QuantizedNetwork::with_values(input_count, layers, values, quantized_layers.collect()).map(Self::from_quantized)
    }
}
