//! Structured pruning: whole units and filters are removed, so the result is an ordinary, narrower network.

use crate::plan::find_keep_layer;
use crate::{Error, Layer, Network, Predictor, RelevancePropagator, Result, Shape, Tensor};

/// Each layer retains a multiple of this many channels, to fill whole vectors.
const CHANNEL_MULTIPLE: usize = 8;

impl Network {
    /// Returns the network with about `keep_fraction` of the units and filters of each hidden layer: those most
    /// relevant to its predictions on `rows`. The result needs fine-tuning.
    pub fn prune(&self, keep_fraction: f32, rows: &[f32]) -> Result<Self> {
        if let Some((index, layer)) = self.layers().iter().enumerate().find(|(_, layer)| !layer.supports_pruning()) {
            return Err(Error::InvalidLayer { index, kind: layer.kind(), reason: "it cannot be pruned".into() });
        }
        let mut importances = self.compute_channel_importances(rows).into_iter();
        // A convolution that reads a flat vector as positions would get different neighbors if earlier units were
        // removed.
        let reshapes = |index: usize| {
            matches!(self.layer_shapes(index - 1).1, Shape::Flat(_))
                && !matches!(self.layer_shapes(index).0, Shape::Flat(_))
        };
        let prunable = (1..self.layers().len()).rfind(|&index| reshapes(index)).unwrap_or(0)..self.layers().len() - 1;
        let (mut layers, mut values) = (self.layers().to_vec(), Vec::new());
        // The retained indices of each layer's input.
        let mut retained = vec![(0..self.input_count()).collect::<Vec<_>>()];
        for (index, layer) in layers.iter_mut().enumerate() {
            let ((input, output), tensors) = (self.layer_shapes(index), self.layer_tensors(index));
            let channels: Vec<usize> =
                retained[index].iter().copied().take_while(|&value_index| value_index < input.channels()).collect();
            let importance = if layer.is_linear() { importances.next().unwrap_or_default() } else { Vec::new() };
            let top_channels =
                || select_top_channels(&importance, if prunable.contains(&index) { keep_fraction } else { 1.0 });
            let outputs = match layer {
                Layer::Dense { units, .. } => {
                    let top_channels = top_channels();
                    *units = Some(top_channels.len());
                    top_channels
                }
                Layer::Conv { filters, .. } | Layer::Conv2d { filters, .. } => {
                    let top_channels = top_channels();
                    *filters = top_channels.len();
                    top_channels
                }
                _ => channels.clone(),
            };
            values.extend(tensors.iter().map(|tensor| match (&*layer, tensor.name) {
                (Layer::Forest { .. }, "weight") => slice_tensor(tensor, Some(&channels), None),
                (Layer::Forest { .. }, _) => tensor.values.clone(),
                (Layer::Dense { .. } | Layer::Conv { .. } | Layer::Conv2d { .. }, "weight") => {
                    slice_tensor(tensor, Some(&channels), Some(&outputs))
                }
                _ => slice_tensor(tensor, None, Some(&outputs)),
            }));
            retained.push(match layer {
                Layer::Flatten {} => retained[index].clone(),
                Layer::Concat { name } => {
                    let keep_index = find_keep_layer(&self.layers()[..index], name)
                        .expect("planning checked that the `keep` layer exists");
                    let after =
                        retained[index].iter().map(|value_index| self.plans[keep_index].input_len + value_index);
                    retained[keep_index].iter().copied().chain(after).collect()
                }
                _ => (0..output.position_count())
                    .flat_map(|position| outputs.iter().map(move |channel| position * output.channels() + channel))
                    .collect(),
            });
        }
        Self::with_values(self.input_count(), layers, values)
    }

    /// For each linear layer in order, the relevance of each channel to the predicted class, summed over `rows`.
    fn compute_channel_importances(&self, rows: &[f32]) -> Vec<Vec<f32>> {
        let outputs = self.output_count();
        let mut output_weights = vec![0.0; rows.len() / self.input_count() * outputs];
        Predictor::new(self).forward(rows, &mut output_weights);
        for row_weights in output_weights.chunks_mut(outputs) {
            let (max_logit, baseline) =
                (row_weights.iter().copied().fold(f32::MIN, f32::max), 1.0 / outputs.max(2) as f32);
            row_weights.iter_mut().for_each(|logit| *logit = f32::from(*logit == max_logit) - baseline);
        }
        let mut relevance = RelevancePropagator::new(self);
        let zeros = |(layer, plan): (&Layer, &crate::plan::LayerPlan)| {
            layer.is_linear().then(|| vec![0.0; plan.output.channels()])
        };
        let mut importances: Vec<_> =
            relevance.network.layers().iter().zip(&relevance.network.plans).map(zeros).collect();
        relevance.backpropagate(rows, &output_weights, &mut |layer, activations, gradient| {
            let Some(importance) = &mut importances[layer] else { return };
            for (activations, gradient) in activations.chunks(importance.len()).zip(gradient.chunks(importance.len())) {
                importance
                    .iter_mut()
                    .zip(activations.iter().zip(gradient))
                    .for_each(|(importance, (z, g))| *importance += (z * g).abs());
            }
        });
        importances.into_iter().flatten().collect()
    }
}

/// Returns the indices of the channels to retain, in ascending order.
fn select_top_channels(importance: &[f32], keep_fraction: f32) -> Vec<usize> {
    let mut channels: Vec<usize> = (0..importance.len()).collect();
    channels.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
    channels.truncate(
        ((importance.len() as f32 * keep_fraction).round() as usize).max(1).next_multiple_of(CHANNEL_MULTIPLE),
    );
    channels.sort_unstable();
    channels
}

/// Selects the indices `rows` of the second-to-last axis and `columns` of the last axis. `None` selects all.
fn slice_tensor(tensor: &Tensor, rows: Option<&[usize]>, columns: Option<&[usize]>) -> Vec<f32> {
    let mut dimensions = tensor.shape.iter().rev().copied();
    let (width, height) = (dimensions.next().unwrap_or(1), dimensions.next().unwrap_or(1));
    let mut sliced = Vec::new();
    for (index, line) in tensor.values.chunks(width).enumerate() {
        match (rows.is_none_or(|rows| rows.binary_search(&(index % height)).is_ok()), columns) {
            (false, _) => {}
            (true, Some(columns)) => sliced.extend(columns.iter().map(|&column| line[column])),
            (true, None) => sliced.extend(line),
        }
    }
    sliced
}
