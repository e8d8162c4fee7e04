//! Lowers layers to fused operations, and runs their forward and backward passes.

use crate::kernel::AlignedBuffer;
use crate::ops::{self, BackwardPass, ForwardPass, LinearInit, Mode, Op, PoolWindows};
use crate::optimizer::{Parameter, Update};
use crate::plan::find_keep_layer;
use crate::{Layer, Network, QuantizedLayer};

/// The use of an engine, which determines how many layers it fuses.
#[derive(Clone, Copy)]
pub(crate) enum EngineMode<'a> {
    Training,
    /// Forward passes only, with these layers computed in 8-bit integers.
    Inference(&'a [QuantizedLayer]),
    /// Forward and backward passes that store the input and output of every linear layer.
    Inspection,
}

/// Called during the backward pass with a linear layer's index, outputs and output gradient, which it may modify.
pub(crate) type GradientHook<'a> = &'a mut dyn FnMut(usize, &[f32], &mut [f32]);

enum Node {
    Op(Box<dyn Op>),
    /// Concatenates the value with this index and the current value, in that order.
    Concat(usize),
    /// Adds the value with this index to the current value.
    Add(usize),
}

/// A network as a sequence of operations. Value 0 is the input, and value `i + 1` is the output of node `i`.
pub(crate) struct Engine {
    nodes: Vec<Node>,
    /// The floats per row of each value.
    widths: Vec<usize>,
    /// For each node that begins with a linear layer, the index of that layer.
    linear_layers: Vec<Option<usize>>,
}

/// The buffers of a forward and backward pass. They grow to the largest batch size and are then reused.
#[derive(Default)]
pub(crate) struct Workspace {
    /// The output of each node.
    outputs: Vec<AlignedBuffer>,
    /// The buffers that each node saves in its forward pass for its backward pass.
    saved: Vec<[AlignedBuffer; 2]>,
    scratch: [AlignedBuffer; 3],
    /// The gradients of the current value and of the preceding value.
    gradients: [AlignedBuffer; 2],
    /// The gradient that each value receives through skip connections.
    skip_gradients: Vec<AlignedBuffer>,
}

impl Engine {
    pub fn new(network: &Network, engine_mode: EngineMode) -> Self {
        let layers = network.layers();
        let mut engine = Self { nodes: Vec::new(), widths: vec![network.input_count()], linear_layers: Vec::new() };
        // The index of each layer's input value.
        let mut input_values = Vec::new();
        while let Some(layer) = layers.get(input_values.len()) {
            let (index, value) = (input_values.len(), engine.nodes.len());
            let layer_count = match layer {
                Layer::Flatten {} | Layer::Keep { .. } => 1,
                Layer::Concat { name } | Layer::Add { name } => {
                    let keep_index =
                        find_keep_layer(&layers[..index], name).expect("planning checked that the `keep` layer exists");
                    let make_node = if matches!(layer, Layer::Add { .. }) { Node::Add } else { Node::Concat };
                    engine.push_node(make_node(input_values[keep_index]), network.plans[index].output.size());
                    1
                }
                _ => engine.lower_layer(network, index, engine_mode),
            };
            engine.linear_layers.resize(engine.nodes.len(), layer.is_linear().then_some(index));
            input_values.resize(index + layer_count, value);
        }
        engine
    }

    fn push_node(&mut self, node: Node, width: usize) {
        self.nodes.push(node);
        self.widths.push(width);
    }

    /// Appends the operation that starts at layer `index`, and returns the number of layers fused into it.
    fn lower_layer(&mut self, network: &Network, index: usize, engine_mode: EngineMode) -> usize {
        let (layers, plan) = (&network.layers()[index..], &network.plans[index]);
        let tensors = network.layer_tensors(index);
        let (inference, quantized) = match engine_mode {
            EngineMode::Inference(quantized_layers) => {
                (true, quantized_layers.iter().find(|quantized| quantized.layer == index))
            }
            EngineMode::Training | EngineMode::Inspection => (false, None),
        };
        let is_unfused = matches!(engine_mode, EngineMode::Inspection);
        let fused_slope =
            layers.get(1).and_then(Layer::activation_slope).filter(|_| inference && layers[0].is_linear());
        let weights = |l2| LinearInit {
            weight: &tensors[0].values,
            bias: &tensors[1].values,
            l2,
            // Batch norm subtracts the batch mean, which cancels the bias, so the bias gradient is zero.
            learn_bias: !matches!(layers.get(1), Some(Layer::BatchNorm { .. })),
            slope: fused_slope.unwrap_or(1.0),
        };
        let mut layer_count = 1 + usize::from(fused_slope.is_some());
        if let Some(quantized @ &QuantizedLayer { input_params: Some(input_params), .. }) = quantized {
            let op = ops::QuantizedLinear::new(plan, &layers[0], quantized, input_params, weights(0.0));
            self.push_node(Node::Op(Box::new(op)), plan.output.size());
            return layer_count;
        }
        let op: Box<dyn Op> = match layers[0] {
            Layer::Dense { l2, .. } | Layer::Conv { kernel: 1, stride: 1, l2, .. } => {
                Box::new(ops::Dense::new(weights(l2), false))
            }
            Layer::Conv { kernel: 3, stride: 1, l2, .. } if index == 0 && !is_unfused => {
                let FusableLayers { norm, slope, pool, layer_count: layers } = FusableLayers::starting_at(network, 1);
                layer_count = 1 + layers;
                Box::new(ops::Stem::new(
                    plan.input_len,
                    weights(l2),
                    norm,
                    slope,
                    PoolWindows::get_window_size(plan.input, pool),
                ))
            }
            Layer::Conv { kernel: 3, stride: 1, l2, .. } if ops::is_winograd_efficient(plan) && !is_unfused => {
                ops::new_winograd_conv(plan, weights(l2))
            }
            Layer::Conv { kernel, stride, l2, .. } | Layer::Conv2d { kernel, stride, l2, .. } => {
                Box::new(ops::Conv::new(plan, kernel, stride, weights(l2)))
            }
            Layer::Depthwise { kernel, stride } => Box::new(ops::Depthwise::new(plan, kernel, stride, weights(0.0))),
            Layer::AveragePool { .. } | Layer::GlobalAveragePool {} => {
                Box::new(ops::AveragePool(PoolWindows::new(plan.input, Some(&layers[0]))))
            }
            Layer::Dropout { rate } => Box::new(ops::Dropout { rate, salt: index as u64 }),
            Layer::Gelu {} => Box::new(ops::Activation::Gelu),
            Layer::Tanh {} => Box::new(ops::Activation::Tanh),
            Layer::Sigmoid {} => Box::new(ops::Activation::Sigmoid),
            Layer::LayerNorm { epsilon } => Box::new(ops::LayerNorm::new(&tensors, epsilon)),
            Layer::Embed { .. } => Box::new(ops::Embed::new(&tensors)),
            Layer::Lstm(recurrence) => Box::new(ops::Recurrent::new(ops::Cell::Lstm, recurrence, plan.input, &tensors)),
            Layer::Gru(recurrence) => Box::new(ops::Recurrent::new(ops::Cell::Gru, recurrence, plan.input, &tensors)),
            Layer::Attention { heads } => {
                let projection = |tensors| Box::new(ops::Dense::new(LinearInit::from_tensors(tensors), false));
                let (length, channels) = (plan.input.position_count(), plan.input.channels());
                self.push_node(Node::Op(projection(&tensors[..2])), 3 * plan.input.size());
                self.push_node(Node::Op(Box::new(ops::Attention { length, channels, heads })), plan.input.size());
                projection(&tensors[2..])
            }
            Layer::Forest { trees, depth, .. } => {
                self.push_node(Node::Op(Box::new(ops::Dense::new(weights(0.0), true))), tensors[1].values.len());
                Box::new(ops::Forest::new(trees, depth, &tensors[2].values))
            }
            _ => {
                let FusableLayers { norm, slope, pool, layer_count: layers } =
                    FusableLayers::starting_at(network, index);
                layer_count = layers;
                Box::new(ops::FusedNorm::new(norm, slope, PoolWindows::new(plan.input, pool)))
            }
        };
        self.push_node(Node::Op(op), network.plans[index + layer_count - 1].output.size());
        layer_count
    }

    /// The total floats per row over all values.
    pub fn floats_per_row(&self) -> usize {
        self.widths.iter().sum()
    }

    /// The rows per forward pass: enough to amortize reading the weights, with at most 64 MiB of activations.
    pub fn inference_batch_size(&self) -> usize {
        ((1 << 24) / self.floats_per_row()).clamp(1, 96)
    }

    /// The index and input of each linear layer in the last forward pass.
    pub fn linear_layer_inputs<'a>(
        &'a self,
        input: &'a [f32],
        workspace: &'a Workspace,
    ) -> impl Iterator<Item = (usize, &'a [f32])> {
        self.linear_layers
            .iter()
            .enumerate()
            .filter_map(|(node, &layer)| Some((layer?, get_value(input, &workspace.outputs, node))))
    }

    /// Every parameter, in the order of the network's tensors.
    pub fn parameters(&mut self) -> impl Iterator<Item = &mut Parameter> {
        self.nodes.iter_mut().flat_map(|node| match node {
            Node::Op(op) => op.parameters(),
            Node::Concat(_) | Node::Add(_) => Vec::new(),
        })
    }

    /// Computes the last layer's outputs for the rows in `input`.
    pub fn forward<'a>(&self, input: &'a [f32], mode: Mode, workspace: &'a mut Workspace) -> &'a [f32] {
        let row_count = input.len() / self.widths[0];
        workspace.outputs.resize_with(self.nodes.len(), AlignedBuffer::default);
        workspace.saved.resize_with(self.nodes.len(), Default::default);
        for (index, node) in self.nodes.iter().enumerate() {
            let (computed, rest) = workspace.outputs.split_at_mut(index);
            let (x, y) = (get_value(input, computed, index), rest[0].resize(row_count * self.widths[index + 1]));
            match *node {
                Node::Op(ref op) => {
                    op.forward(ForwardPass {
                        x,
                        y,
                        row_count,
                        mode,
                        saved: &mut workspace.saved[index],
                        scratch: &mut workspace.scratch,
                    });
                }
                Node::Add(kept) => {
                    y.copy_from_slice(x);
                    add_assign(y, get_value(input, computed, kept));
                }
                Node::Concat(kept) => {
                    let parts =
                        get_value(input, computed, kept).chunks(self.widths[kept]).zip(x.chunks(self.widths[index]));
                    for (joined, (kept, current)) in y.chunks_mut(self.widths[index + 1]).zip(parts) {
                        joined[..kept.len()].copy_from_slice(kept);
                        joined[kept.len()..].copy_from_slice(current);
                    }
                }
            }
        }
        self.get_output(input, workspace)
    }

    /// The result of the latest forward pass, which was over `input`.
    pub fn get_output<'a>(&self, input: &'a [f32], workspace: &'a Workspace) -> &'a [f32] {
        get_value(input, &workspace.outputs, self.nodes.len())
    }

    /// Adds the batch statistics of the latest forward pass, which was over `input`, to the running statistics.
    pub fn update_running_statistics(&mut self, input: &[f32], step: u64, workspace: &mut Workspace) {
        let row_count = input.len() / self.widths[0];
        for ((node, saved), width) in self.nodes.iter_mut().zip(&mut workspace.saved).zip(&self.widths) {
            if let Node::Op(op) = node {
                op.update_running_statistics(saved, row_count * width, step);
            }
        }
    }

    /// Backpropagates the output `gradient` of the last forward pass and updates each layer's parameters. With a
    /// `hook`, it also backpropagates through the first node and returns the input gradient.
    pub fn backward<'a>(
        &mut self,
        input: &[f32],
        gradient: &[f32],
        (mode, update): (Mode, Update),
        mut hook: Option<GradientHook>,
        workspace: &'a mut Workspace,
    ) -> &'a [f32] {
        let row_count = input.len() / self.widths[0];
        let Workspace { outputs, saved, scratch, gradients: [dy, dx], skip_gradients } = workspace;
        skip_gradients.resize_with(self.widths.len(), AlignedBuffer::default);
        dy.resize(gradient.len()).copy_from_slice(gradient);
        for (index, node) in self.nodes.iter_mut().enumerate().rev() {
            add_assign(dy, &skip_gradients[index + 1]);
            skip_gradients[index + 1].resize(0);
            if let (Some(hook), Some(layer)) = (&mut hook, self.linear_layers[index]) {
                hook(layer, &outputs[index], dy);
            }
            let (x, width) = (get_value(input, outputs, index), self.widths[index]);
            match *node {
                Node::Op(ref mut op) => {
                    let dx = (index > 0 || hook.is_some()).then(|| dx.resize(x.len()));
                    op.backward(BackwardPass { x, dy, dx, row_count, mode, update, saved: &mut saved[index], scratch });
                }
                Node::Add(kept) => {
                    if skip_gradients[kept].is_empty() {
                        skip_gradients[kept].resize(dy.len()).fill(0.0);
                    }
                    add_assign(&mut skip_gradients[kept], dy);
                    dx.resize(dy.len()).copy_from_slice(dy);
                }
                Node::Concat(kept) => {
                    let (skip_gradient, kept) = (&mut skip_gradients[kept], self.widths[kept]);
                    if skip_gradient.is_empty() {
                        skip_gradient.resize(row_count * kept).fill(0.0);
                    }
                    let parts = skip_gradient.chunks_mut(kept).zip(dx.resize(x.len()).chunks_mut(width));
                    for (joined, (skip_gradient, current)) in dy.chunks(kept + width).zip(parts) {
                        add_assign(skip_gradient, &joined[..kept]);
                        current.copy_from_slice(&joined[kept..]);
                    }
                }
            }
            std::mem::swap(dy, dx);
        }
        add_assign(dy, &skip_gradients[0]);
        skip_gradients[0].resize(0);
        dy
    }
}

/// Consecutive batch norm, activation and max-pooling layers, each of which may be absent.
struct FusableLayers<'a> {
    norm: Option<ops::BatchNorm>,
    slope: f32,
    pool: Option<&'a Layer>,
    /// How many of the three layers are present.
    layer_count: usize,
}

impl<'a> FusableLayers<'a> {
    fn starting_at(network: &'a Network, index: usize) -> Self {
        let mut rest = network.layers()[index..].iter().peekable();
        let norm = match rest.next_if(|layer| matches!(layer, Layer::BatchNorm { .. })) {
            Some(&Layer::BatchNorm { momentum, epsilon }) => {
                Some(ops::BatchNorm::new(&network.layer_tensors(index), momentum, epsilon))
            }
            _ => None,
        };
        let slope =
            rest.next_if(|layer| layer.activation_slope().is_some()).and_then(Layer::activation_slope).unwrap_or(1.0);
        let pool = rest.next_if(|layer| matches!(layer, Layer::MaxPool { .. } | Layer::GlobalMaxPool {}));
        Self { norm, slope, pool, layer_count: network.layers().len() - index - rest.len() }
    }
}

fn get_value<'a>(input: &'a [f32], outputs: &'a [AlignedBuffer], index: usize) -> &'a [f32] {
    if index == 0 { input } else { &outputs[index - 1] }
}

fn add_assign(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}
