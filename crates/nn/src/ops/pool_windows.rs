//! The windows of a pooling layer.

use crate::{Layer, Shape};

/// A partition of a row's positions.
pub(crate) struct PoolWindows {
    /// For each output position, the offsets of the input positions that it covers.
    pub offsets: Vec<Vec<usize>>,
    pub channels: usize,
    /// The number of floats in an input row.
    pub input_len: usize,
    /// The number of floats in an output row.
    pub output_len: usize,
}

impl PoolWindows {
    /// The length of a window, or its side in an image.
    pub fn get_window_size(shape: Shape, pool: Option<&Layer>) -> usize {
        match pool {
            Some(&(Layer::MaxPool { size } | Layer::AveragePool { size })) => size,
            Some(_) => shape.spatial_size()[1],
            None => 1,
        }
    }

    /// If `pool` is `None`, each position is its own window.
    pub fn new(shape: Shape, pool: Option<&Layer>) -> Self {
        let ([height, width], channels) = (shape.spatial_size(), shape.channels());
        let size = Self::get_window_size(shape, pool);
        let windows_per_line = width.div_ceil(size);
        let mut offsets = vec![Vec::new(); height.div_ceil(size) * windows_per_line];
        for position in 0..height * width {
            offsets[position / width / size * windows_per_line + position % width / size].push(position * channels);
        }
        Self { output_len: offsets.len() * channels, offsets, channels, input_len: shape.size() }
    }
}
