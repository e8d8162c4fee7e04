//! Network layers as ONNX operators. ONNX is channels-first, whereas the networks are channels-last.

use flowwarden_models::learners::network::FittedNetwork;
use flowwarden_nn::{Layer, MAX_INPUT_MAGNITUDE, Network, QuantizedLayer, Shape};

use crate::graph::AttributeValue::{Float, Int, Ints, Text};
use crate::graph::{GraphBuilder, Value};
use crate::proto::{INT8, UINT8};
use crate::sequence;

/// The dimensions of `shape`, without the channels.
fn spatial_dimensions(shape: Shape) -> Vec<usize> {
    match shape {
        Shape::Flat(_) => Vec::new(),
        Shape::Sequence(length, _) => vec![length],
        Shape::Image(side, _) => vec![side; 2],
    }
}

fn flatten(graph: &GraphBuilder, x: Value, shape: Shape) -> Value {
    match shape {
        Shape::Flat(_) => x,
        Shape::Sequence(..) => graph.reshape(graph.transpose(x, &[0, 2, 1]), &[shape.size()]),
        Shape::Image(..) => graph.reshape(graph.transpose(x, &[0, 2, 3, 1]), &[shape.size()]),
    }
}

/// Adds the network's layers and returns the output of the last.
pub fn build_logits(graph: &GraphBuilder, x: Value, trained: &FittedNetwork) -> Value {
    // A quantized network is already folded, so its layer indices stay valid.
    let network = trained.network().fold_for_inference();
    let mut x = graph.op("Clip", &[x, graph.scalar(-MAX_INPUT_MAGNITUDE), graph.scalar(MAX_INPUT_MAGNITUDE)]);
    let (mut shape, mut saved) = (Shape::Flat(network.input_count()), Vec::new());
    for (index, layer) in network.layers().iter().enumerate() {
        let (input, output) = network.layer_shapes(index);
        x = match (shape, input) {
            (Shape::Flat(size), Shape::Sequence(..) | Shape::Image(..)) => {
                let padded = graph.op("Pad", &[x, graph.index_vector(&[0, 0, 0, input.size() - size])]);
                graph.reshape(padded, &[vec![1], spatial_dimensions(input)].concat())
            }
            (_, Shape::Flat(_)) => flatten(graph, x, shape),
            _ => x,
        };
        x = match layer {
            Layer::Keep { name } => {
                saved.push((name, x, input));
                x
            }
            Layer::Concat { name } | Layer::Add { name } => {
                let &(_, earlier, earlier_shape) =
                    saved.iter().rfind(|saved| saved.0 == name).expect("the network was validated");
                if matches!(layer, Layer::Add { .. }) {
                    graph.op("Add", &[earlier, x])
                } else {
                    graph.concat_columns(&[flatten(graph, earlier, earlier_shape), flatten(graph, x, input)])
                }
            }
            _ => build_layer(
                graph,
                x,
                &network,
                index,
                trained.quantized_layers().iter().find(|quantized| quantized.layer == index),
            ),
        };
        shape = output;
    }
    flatten(graph, x, shape)
}

fn build_layer(
    graph: &GraphBuilder,
    x: Value,
    network: &Network,
    index: usize,
    quantized: Option<&QuantizedLayer>,
) -> Value {
    let (input, tensors) = (network.layer_shapes(index).0, network.layer_tensors(index));
    let tensor = |index: usize| graph.float_tensor(&tensors[index].shape, &tensors[index].values);
    let weight = || match quantized {
        None => tensor(0),
        Some(QuantizedLayer { weights: levels, scales: steps, .. }) => {
            let parts = [graph.tensor(INT8, &tensors[0].shape, levels), graph.float_vector(steps.iter().copied())];
            graph.op_with_attributes("DequantizeLinear", &parts, [("axis", Int(tensors[0].shape.len() as i64 - 1))])
        }
    };
    let x = quantized.and_then(|quantized| quantized.input_params).map_or(x, |params| {
        let [step, zero] = [graph.scalar(params.scale), graph.tensor(UINT8, &[], &[params.zero_point])];
        graph.op("DequantizeLinear", &[graph.op("QuantizeLinear", &[x, step, zero]), step, zero])
    });
    let per_dimension =
        |size: usize| Ints(spatial_dimensions(input).into_iter().map(|dimension| size.min(dimension)).collect());
    let dense = || graph.op("Add", &[graph.op("MatMul", &[x, weight()]), tensor(1)]);
    let convolve = |weight: Value, stride: usize, groups: usize| {
        let attributes =
            [("auto_pad", Text("SAME_UPPER")), ("strides", per_dimension(stride)), ("group", Int(groups as i64))];
        graph.op_with_attributes("Conv", &[x, weight, tensor(1)], attributes)
    };
    let pool = |kind: &str, size: usize| {
        graph.op_with_attributes(
            kind,
            &[x],
            [("kernel_shape", per_dimension(size)), ("strides", per_dimension(size)), ("ceil_mode", Int(1))],
        )
    };
    match network.layers()[index] {
        Layer::Dense { .. } => dense(),
        Layer::Conv { stride, .. } => convolve(graph.transpose(weight(), &[2, 1, 0]), stride, 1),
        Layer::Conv2d { stride, .. } => convolve(graph.transpose(weight(), &[3, 2, 0, 1]), stride, 1),
        Layer::Depthwise { kernel, stride } => {
            convolve(graph.reshape(graph.transpose(weight(), &[1, 0]), &[1, kernel]), stride, input.channels())
        }
        Layer::BatchNorm { epsilon, .. } => graph.op_with_attributes(
            "BatchNormalization",
            &[x, tensor(0), tensor(1), tensor(2), tensor(3)],
            [("epsilon", Float(epsilon))],
        ),
        Layer::Relu {} => graph.op("Relu", &[x]),
        Layer::LeakyRelu { slope } => graph.op_with_attributes("LeakyRelu", &[x], [("alpha", Float(slope))]),
        Layer::Tanh {} => graph.op("Tanh", &[x]),
        Layer::Sigmoid {} => graph.op("Sigmoid", &[x]),
        Layer::Gelu {} => {
            let erf = graph.op("Erf", &[graph.op("Mul", &[x, graph.scalar(std::f32::consts::FRAC_1_SQRT_2)])]);
            graph.op("Mul", &[graph.op("Mul", &[x, graph.scalar(0.5)]), graph.op("Add", &[erf, graph.scalar(1.0)])])
        }
        Layer::LayerNorm { epsilon } => {
            // Exchanging the channel axis with the last one is its own inverse.
            let mut order: Vec<usize> = (0..2 + spatial_dimensions(input).len()).collect();
            order.swap(1, spatial_dimensions(input).len() + 1);
            let inputs = [graph.transpose(x, &order), tensor(0), tensor(1)];
            graph.transpose(
                graph.op_with_attributes("LayerNormalization", &inputs, [("epsilon", Float(epsilon))]),
                &order,
            )
        }
        Layer::Embed { .. } => {
            let scaled = graph.op("Mul", &[graph.reshape(x, &[input.size(), 1]), tensor(0)]);
            graph.transpose(graph.op("Add", &[scaled, tensor(1)]), &[0, 2, 1])
        }
        Layer::Attention { heads } => sequence::build_attention(graph, x, input, heads, &tensors),
        Layer::Lstm(recurrence) => sequence::build_recurrence(graph, x, input, ("LSTM", recurrence), &tensors),
        Layer::Gru(recurrence) => sequence::build_recurrence(graph, x, input, ("GRU", recurrence), &tensors),
        Layer::MaxPool { size } => pool("MaxPool", size),
        Layer::AveragePool { size } => pool("AveragePool", size),
        Layer::GlobalMaxPool {} => graph.op("Flatten", &[graph.op("GlobalMaxPool", &[x])]),
        Layer::GlobalAveragePool {} => graph.op("Flatten", &[graph.op("GlobalAveragePool", &[x])]),
        Layer::Flatten {} => flatten(graph, x, input),
        Layer::Forest { trees, depth, .. } => {
            let (first_branch, one) = (graph.op("Sigmoid", &[dense()]), graph.scalar(1.0));
            let path_probabilities = (0..depth).fold(one, |path_probabilities, level| {
                let first =
                    graph.gather_columns(first_branch, (trees << level) - trees..(trees << (level + 1)) - trees);
                graph.concat_columns(
                    &[first, graph.op("Sub", &[one, first])]
                        .map(|probability| graph.op("Mul", &[path_probabilities, probability])),
                )
            });
            let votes = graph.op("Softmax", &[graph.transpose(tensor(2), &[1, 0])]);
            graph
                .op("Log", &[graph.op("Add", &[graph.op("MatMul", &[path_probabilities, votes]), graph.scalar(1e-12)])])
        }
        Layer::Dropout { .. } | Layer::Keep { .. } | Layer::Concat { .. } | Layer::Add { .. } => x,
    }
}
