//! The layers that a recipe can list, and the shapes that pass between them.

use serde::{Deserialize, Serialize};

/// One layer. Convolutions use Keras's `same` padding. Pooling keeps a final partial window (`ceil_mode`), so no input
/// is dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Layer {
    /// A fully connected layer over the flattened input.
    Dense {
        /// The number of outputs. Defaults to the number of inputs.
        units: Option<usize>,
        /// The L2 penalty: `l2 * sum(weight^2)` is added to the loss.
        #[serde(default)]
        l2: f32,
    },
    /// A 1-D convolution. It reads a flat input as a sequence of one channel.
    Conv {
        /// The number of output channels.
        filters: usize,
        /// The kernel length.
        #[serde(default = "default_kernel")]
        kernel: usize,
        /// The stride.
        #[serde(default = "default_stride")]
        stride: usize,
        /// The L2 penalty, as for a dense layer.
        #[serde(default)]
        l2: f32,
    },
    /// A 1-D depthwise convolution, with one filter per channel.
    Depthwise {
        /// The kernel length.
        #[serde(default = "default_kernel")]
        kernel: usize,
        /// The stride.
        #[serde(default = "default_stride")]
        stride: usize,
    },
    /// A 2-D convolution. It pads a flat input with zeros to a square image of one channel.
    Conv2d {
        /// The number of output channels.
        filters: usize,
        /// The side length of the square kernel.
        #[serde(default = "default_kernel")]
        kernel: usize,
        /// The stride along both axes.
        #[serde(default = "default_stride")]
        stride: usize,
        /// The L2 penalty, as for a dense layer.
        #[serde(default)]
        l2: f32,
    },
    /// Batch normalization of each channel.
    BatchNorm {
        /// The decay of the running statistics per step, as in Keras.
        #[serde(default = "default_momentum")]
        momentum: f32,
        /// Added to the variance.
        #[serde(default = "default_epsilon")]
        epsilon: f32,
    },
    /// `max(x, 0)`.
    Relu {},
    /// `max(x, slope * x)`.
    LeakyRelu {
        /// The slope below zero.
        slope: f32,
    },
    /// The Gaussian error linear unit, `x * Φ(x)`.
    Gelu {},
    /// The hyperbolic tangent.
    Tanh {},
    /// The logistic function.
    Sigmoid {},
    /// Layer normalization over the channels of each position.
    LayerNorm {
        /// Added to the variance.
        #[serde(default = "default_layer_norm_epsilon")]
        epsilon: f32,
    },
    /// Makes a sequence with one token per input value: `value * weight + bias`, with separate vectors for each.
    Embed {
        /// The size of a token.
        channels: usize,
    },
    /// Multi-head self-attention over a sequence, with its input and output projections.
    Attention {
        /// The number of heads, which must divide the number of channels.
        heads: usize,
    },
    /// Long short-term memory. It reads a flat input as a sequence of one channel.
    Lstm(Recurrence),
    /// A gated recurrent unit, with the reset gate applied after the recurrent product.
    Gru(Recurrence),
    /// The maximum of each window.
    MaxPool {
        /// The length of a window, or its side in an image. Windows do not overlap.
        #[serde(default = "default_two")]
        size: usize,
    },
    /// The mean of each window.
    AveragePool {
        /// The length of a window, or its side in an image. Windows do not overlap.
        #[serde(default = "default_two")]
        size: usize,
    },
    /// The maximum of each channel.
    GlobalMaxPool {},
    /// The mean of each channel.
    GlobalAveragePool {},
    /// During training, zeroes a random fraction of the values and scales the rest by `1 / (1 - rate)`.
    Dropout {
        /// The fraction that is zeroed.
        rate: f32,
    },
    /// Flattens a sequence or an image to a vector.
    Flatten {},
    /// Saves the current values under a name, for a later `concat` or `add` (a skip connection).
    Keep {
        /// The name.
        name: String,
    },
    /// Concatenates the saved values and the current values, both flattened, in that order.
    Concat {
        /// The name of the `keep` layer.
        name: String,
    },
    /// Adds the saved values, which must have the shape of the current ones (a residual connection).
    Add {
        /// The name of the `keep` layer.
        name: String,
    },
    /// An average of soft decision trees. It outputs log-probabilities, so it must be the last layer.
    Forest {
        /// The number of trees.
        trees: usize,
        /// The depth of each tree.
        depth: usize,
        /// The fraction of the inputs that each tree uses.
        features: f32,
        /// The number of classes, which training sets.
        #[serde(default = "default_two")]
        classes: usize,
    },
}

/// The settings of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recurrence {
    /// The size of the state of each direction.
    pub units: usize,
    /// Whether a second set of weights reads the sequence backward. The two states are concatenated.
    #[serde(default)]
    pub bidirectional: bool,
    /// Whether the output is the state at every position, rather than the final state.
    #[serde(default)]
    pub sequences: bool,
}

impl Recurrence {
    /// 2 if the layer is bidirectional, and otherwise 1.
    pub fn direction_count(self) -> usize {
        1 + usize::from(self.bidirectional)
    }
}

fn default_layer_norm_epsilon() -> f32 {
    1e-5
}

fn default_stride() -> usize {
    1
}

fn default_two() -> usize {
    2
}

fn default_kernel() -> usize {
    3
}

fn default_momentum() -> f32 {
    0.9
}

fn default_epsilon() -> f32 {
    1e-3
}

impl Layer {
    /// A dense layer without an L2 penalty.
    pub fn dense(units: usize) -> Self {
        Self::Dense { units: Some(units), l2: 0.0 }
    }

    /// The layer's `type` in a recipe.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dense { .. } => "dense",
            Self::Conv { .. } => "conv",
            Self::Depthwise { .. } => "depthwise",
            Self::Conv2d { .. } => "conv2d",
            Self::BatchNorm { .. } => "batch-norm",
            Self::Relu {} => "relu",
            Self::LeakyRelu { .. } => "leaky-relu",
            Self::Gelu {} => "gelu",
            Self::Tanh {} => "tanh",
            Self::Sigmoid {} => "sigmoid",
            Self::LayerNorm { .. } => "layer-norm",
            Self::Embed { .. } => "embed",
            Self::Attention { .. } => "attention",
            Self::Lstm(_) => "lstm",
            Self::Gru(_) => "gru",
            Self::Add { .. } => "add",
            Self::MaxPool { .. } => "max-pool",
            Self::AveragePool { .. } => "average-pool",
            Self::GlobalMaxPool {} => "global-max-pool",
            Self::GlobalAveragePool {} => "global-average-pool",
            Self::Dropout { .. } => "dropout",
            Self::Flatten {} => "flatten",
            Self::Keep { .. } => "keep",
            Self::Concat { .. } => "concat",
            Self::Forest { .. } => "forest",
        }
    }

    /// Whether the ε rule of layer-wise relevance propagation applies to the layer.
    pub fn supports_relevance(&self) -> bool {
        !matches!(
            self,
            Self::Gelu {}
                | Self::Tanh {}
                | Self::Sigmoid {}
                | Self::LayerNorm { .. }
                | Self::Attention { .. }
                | Self::Lstm(_)
                | Self::Gru(_)
        )
    }

    /// Whether channels can be removed around the layer, which they cannot if it ties several layers to one width.
    pub fn supports_pruning(&self) -> bool {
        !matches!(self, Self::Embed { .. } | Self::Attention { .. } | Self::Lstm(_) | Self::Gru(_) | Self::Add { .. })
    }

    /// The negative slope, if this layer is a ReLU or a leaky ReLU.
    pub(crate) fn activation_slope(&self) -> Option<f32> {
        match *self {
            Self::Relu {} => Some(0.0),
            Self::LeakyRelu { slope } => Some(slope),
            _ => None,
        }
    }

    /// Whether the layer is a weighted sum plus a bias, with the output channel as the last axis of its weights.
    pub(crate) fn is_linear(&self) -> bool {
        matches!(self, Self::Dense { .. } | Self::Conv { .. } | Self::Depthwise { .. } | Self::Conv2d { .. })
    }
}

/// The shape of one row's activations between two layers, in channels-last order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A vector, in which each value is a channel.
    Flat(usize),
    /// Length and channels.
    Sequence(usize, usize),
    /// Side length and channels.
    Image(usize, usize),
}

impl Shape {
    /// Height and width.
    pub fn spatial_size(self) -> [usize; 2] {
        match self {
            Self::Flat(_) => [1, 1],
            Self::Sequence(length, _) => [1, length],
            Self::Image(side, _) => [side, side],
        }
    }

    /// Height times width.
    pub fn position_count(self) -> usize {
        self.spatial_size().iter().product()
    }

    /// The number of values at each position.
    pub fn channels(self) -> usize {
        let (Self::Flat(channels) | Self::Sequence(_, channels) | Self::Image(_, channels)) = self;
        channels
    }

    /// The total number of values.
    pub fn size(self) -> usize {
        self.position_count() * self.channels()
    }
}
