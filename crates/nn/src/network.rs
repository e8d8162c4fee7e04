//! A network's layers and weights, as plain data.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::plan::{LayerPlan, plan_layers};
use crate::{Error, Layer, Result, Shape};

/// One parameter array of a layer, row-major in Keras's layout: a weight's last axis is the output channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// The index of its layer.
    pub layer: usize,
    /// `weight` or `bias`; `scale`, `shift`, `mean` or `variance` in a batch norm; also `leaves` in a forest, and
    /// `recurrent-weight` and `recurrent-bias` in each direction of a recurrent layer, whose gates are in PyTorch's order.
    pub name: &'static str,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The elements.
    pub values: Vec<f32>,
}

/// Layers and tensors of matching shapes. This is the form to save, inspect or rewrite; it computes nothing.
#[derive(Clone, Debug)]
pub struct Network {
    input_count: usize,
    layers: Vec<Layer>,
    pub(crate) plans: Vec<LayerPlan>,
    pub(crate) tensors: Vec<Tensor>,
}

impl Network {
    /// An untrained network of exactly these layers: Glorot-uniform weights and zero biases, as in Keras.
    pub fn new(input_count: usize, layers: Vec<Layer>, seed: u64) -> Result<Self> {
        let mut network = Self::without_values(input_count, layers)?;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        for tensor in &mut network.tensors {
            let size = tensor.shape.iter().product();
            tensor.values = match (tensor.name, &tensor.shape[..]) {
                ("weight" | "recurrent-weight", [kernel_shape @ .., fan_in, fan_out]) => {
                    let fan_sum = match network.layers[tensor.layer] {
                        Layer::Depthwise { kernel, .. } => 2 * kernel,
                        // Each node of a forest is an independent unit, which needs a large initial slope.
                        Layer::Forest { .. } => *fan_in,
                        // A token has one input, whatever the number of tokens.
                        Layer::Embed { .. } => 1 + fan_out,
                        _ => kernel_shape.iter().product::<usize>() * (fan_in + fan_out),
                    };
                    let limit = (6.0 / fan_sum as f32).sqrt();
                    (0..size).map(|_| rng.random_range(-limit..limit)).collect()
                }
                // Without distinct biases, attention could not distinguish the tokens of inputs that are zero.
                ("bias", [_, channels]) => {
                    let limit = (*channels as f32).sqrt().recip();
                    (0..size).map(|_| rng.random_range(-limit..limit)).collect()
                }
                // The forget gate starts open, as in Keras.
                ("bias", _) if matches!(network.layers[tensor.layer], Layer::Lstm(_)) => {
                    (0..size).map(|index| f32::from(index * 4 / size == 1)).collect()
                }
                ("leaves", _) => (0..size).map(|_| rng.random_range(-0.1..0.1)).collect(),
                ("scale" | "variance", _) => vec![1.0; size],
                _ => vec![0.0; size],
            };
            if let ("weight", &Layer::Forest { trees, features, .. }) = (tensor.name, &network.layers[tensor.layer]) {
                mask_features(tensor, trees, features, &mut rng);
            }
        }
        Ok(network)
    }

    /// An untrained network of `hidden_layers` and an output layer: one logit for two classes, and otherwise one per
    /// class. A forest is its own output layer.
    pub fn classifier(input_count: usize, class_count: usize, hidden_layers: &[Layer], seed: u64) -> Result<Self> {
        if class_count < 2 {
            return Err(Error::InvalidData(format!("a classifier needs at least two classes, not {class_count}")));
        }
        let mut layers = hidden_layers.to_vec();
        match layers.last_mut() {
            Some(Layer::Forest { classes: forest_classes, .. }) => *forest_classes = class_count,
            _ => layers.push(Layer::dense(if class_count == 2 { 1 } else { class_count })),
        }
        Self::new(input_count, layers, seed)
    }

    /// A network of `layers` with these `values`, one list for each of its [`tensors`](Self::tensors).
    pub fn with_values(input_count: usize, layers: Vec<Layer>, values: Vec<Vec<f32>>) -> Result<Self> {
        let network = Self::with_unchecked_values(input_count, layers, values)?;
        network.validate_values().map(|()| network)
    }

    /// As [`Self::with_values`], without validating the lengths or the values of the tensors.
    pub(crate) fn with_unchecked_values(input_count: usize, layers: Vec<Layer>, values: Vec<Vec<f32>>) -> Result<Self> {
        let mut network = Self::without_values(input_count, layers)?;
        if values.len() != network.tensors.len() {
            let (expected, actual) = (network.tensors.len(), values.len());
            return Err(Error::InvalidData(format!("the layers have {expected} tensors, but {actual} were given")));
        }
        for (tensor, values) in network.tensors.iter_mut().zip(values) {
            tensor.values = values;
        }
        Ok(network)
    }

    fn without_values(input_count: usize, layers: Vec<Layer>) -> Result<Self> {
        let plans = plan_layers(input_count, &layers)?;
        let mut tensors = Vec::new();
        for (layer, plan) in plans.iter().enumerate() {
            let make_empty_tensor = |(name, shape)| Tensor { layer, name, shape, values: Vec::new() };
            tensors.extend(plan.tensors.iter().cloned().map(make_empty_tensor));
        }
        Ok(Self { input_count, layers, plans, tensors })
    }

    pub(crate) fn validate_values(&self) -> Result<()> {
        for Tensor { layer, name, shape, values } in &self.tensors {
            let min_value = if *name == "variance" { 0.0 } else { f32::MIN };
            let reason = if values.len() != shape.iter().product::<usize>() {
                format!("its {name} has the shape {shape:?}, but {} values", values.len())
            } else if let Some(value) = values.iter().find(|value| !(min_value..=f32::MAX).contains(value)) {
                format!("its {name} holds {value}")
            } else {
                continue;
            };
            return Err(Error::InvalidLayer { index: *layer, kind: self.layers[*layer].kind(), reason });
        }
        Ok(())
    }

    /// The number of inputs per row.
    pub fn input_count(&self) -> usize {
        self.input_count
    }

    /// The number of outputs of the last layer per row.
    pub fn output_count(&self) -> usize {
        self.plans.last().map_or(self.input_count, |last| last.output.size())
    }

    /// The number of classes. A single output is the logit of the second of two classes.
    pub fn class_count(&self) -> usize {
        self.output_count().max(2)
    }

    /// Every layer, the output layer included.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The input shape and the output shape of a layer.
    pub fn layer_shapes(&self, layer: usize) -> (Shape, Shape) {
        (self.plans[layer].input, self.plans[layer].output)
    }

    /// Every tensor, in the order of the layers.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensors of one layer.
    pub fn layer_tensors(&self, layer: usize) -> Vec<&Tensor> {
        self.tensors.iter().filter(|tensor| tensor.layer == layer).collect()
    }

    /// The values of every tensor, as [`with_values`](Self::with_values) takes them.
    pub fn tensor_values(&self) -> Vec<Vec<f32>> {
        self.tensors.iter().map(|tensor| tensor.values.clone()).collect()
    }
}

/// Assigns each tree a random `fraction` of the features by zeroing its weights for the others. Training preserves
/// those zeros.
fn mask_features(weight: &mut Tensor, trees: usize, fraction: f32, rng: &mut Xoshiro256PlusPlus) {
    let (feature_count, node_count) = (weight.shape[0], weight.shape[1]);
    let used_count = ((feature_count as f32 * fraction).round() as usize).clamp(1, feature_count);
    let mut order: Vec<usize> = (0..feature_count).collect();
    for tree in 0..trees {
        order.shuffle(rng);
        for feature in &order[used_count..] {
            weight.values[feature * node_count..][tree..node_count]
                .iter_mut()
                .step_by(trees)
                .for_each(|weight| *weight = 0.0);
        }
    }
}
