//! Pre-training a classifier's hidden layers as an encoder.

use super::get_hidden_layers;
use crate::{Layer, Network, Result};

/// Builds an autoencoder: the classifier's hidden layers, then a decoder that mirrors their dense layers back to the
/// input width.
pub(super) fn build_autoencoder(classifier: &Network, seed: u64) -> Result<Network> {
    let mut layers = get_hidden_layers(classifier).to_vec();
    let dense_indices = (0..layers.len()).filter(|&index| matches!(classifier.layers()[index], Layer::Dense { .. }));
    for index in dense_indices.rev().skip(1) {
        layers.extend([Layer::dense(classifier.layer_shapes(index).1.size()), Layer::Relu {}]);
    }
    layers.push(Layer::dense(classifier.input_count()));
    Network::new(classifier.input_count(), layers, seed)
}

/// The classifier with the autoencoder's weights in its hidden layers.
pub(super) fn copy_encoder_weights(classifier: &Network, autoencoder: &Network) -> Network {
    let (mut network, hidden_count) = (classifier.clone(), get_hidden_layers(classifier).len());
    for (tensor, trained) in
        network.tensors.iter_mut().zip(&autoencoder.tensors).filter(|(tensor, _)| tensor.layer < hidden_count)
    {
        tensor.values.clone_from(&trained.values);
    }
    network
}
