//! Batch norm folding: rewrites a network into an equivalent one with fewer layers, for inference.

use crate::ops::compute_affine_terms;
use crate::{Layer, Network};

/// A layer with the values of its tensors.
type LayerWithValues = (Layer, Vec<Vec<f32>>);

impl Network {
    /// Returns an equivalent network without dropout, and with each batch norm folded into the preceding linear layer
    /// or the following dense layer. A batch norm between a pooling layer and a padded convolution cannot be folded.
    pub fn fold_for_inference(&self) -> Self {
        let mut folded_layers: Vec<LayerWithValues> = Vec::new();
        for (index, layer) in self.layers().iter().enumerate() {
            let mut values: Vec<_> = self.layer_tensors(index).iter().map(|tensor| tensor.values.clone()).collect();
            match (layer, folded_layers.last_mut()) {
                (Layer::Dropout { .. }, _) => continue,
                (&Layer::BatchNorm { epsilon, .. }, Some((previous, linear))) if previous.is_linear() => {
                    scale_outputs(linear, &get_affine_terms(&values, epsilon));
                    continue;
                }
                (Layer::Dense { .. } | Layer::Forest { .. }, _) => {
                    while let Some(norm_index) =
                        folded_layers.iter().rposition(|(layer, _)| !matches!(layer, Layer::Flatten {}))
                        && let Layer::BatchNorm { epsilon, .. } = folded_layers[norm_index].0
                    {
                        scale_inputs(&mut values, &get_affine_terms(&folded_layers.remove(norm_index).1, epsilon));
                    }
                }
                _ => {}
            }
            folded_layers.push((layer.clone(), values));
        }
        let (layers, values): (Vec<_>, Vec<_>) = folded_layers.into_iter().unzip();
        // Validation fails only if folding overflows the weights.
        Self::with_values(self.input_count(), layers, values.into_iter().flatten().collect())
            .unwrap_or_else(|_| self.clone())
    }

    /// Returns the network whose output for `x` equals this network's output for `x * factor + offset`, given `(factor,
    /// offset)` for each input. Returns `None` unless the first layer is dense or a forest, because a convolution
    /// shares its weights among the inputs.
    pub fn with_input_scaling(&self, factors: &[(f32, f32)]) -> Option<Self> {
        let folded = self.fold_for_inference();
        let [Layer::Dense { .. } | Layer::Forest { .. }, ..] = folded.layers() else { return None };
        let mut values = folded.tensor_values();
        scale_inputs(&mut values, factors);
        Self::with_values(self.input_count(), folded.layers().to_vec(), values).ok()
    }
}

/// The factor and offset of each channel of a batch norm.
fn get_affine_terms(norm: &[Vec<f32>], epsilon: f32) -> Vec<(f32, f32)> {
    (0..norm[0].len()).map(|c| compute_affine_terms(norm[0][c], norm[1][c], norm[2][c], norm[3][c], epsilon)).collect()
}

fn scale_outputs(linear: &mut [Vec<f32>], factors: &[(f32, f32)]) {
    for (weight, (factor, _)) in linear[0].iter_mut().zip(factors.iter().cycle()) {
        *weight *= factor;
    }
    for (bias, (factor, offset)) in linear[1].iter_mut().zip(factors) {
        *bias = *bias * factor + offset;
    }
}

fn scale_inputs(dense: &mut [Vec<f32>], factors: &[(f32, f32)]) {
    let [weights, biases, ..] = dense else { unreachable!("a dense layer has a weight and a bias") };
    for (row, (factor, offset)) in weights.chunks_exact_mut(biases.len()).zip(factors.iter().cycle()) {
        for (weight, bias) in row.iter_mut().zip(biases.iter_mut()) {
            *bias += *weight * offset;
            *weight *= factor;
        }
    }
}
