//! Attention and recurrent layers as ONNX operators. Their inputs and outputs are channels-first.

use flowwarden_nn::{Recurrence, Shape, Tensor};

use crate::graph::AttributeValue::{Int, Text};
use crate::graph::{GraphBuilder, Value};

pub fn build_attention(graph: &GraphBuilder, x: Value, input: Shape, heads: usize, tensors: &[&Tensor]) -> Value {
    let (length, channels, head_size) = (input.position_count(), input.channels(), input.channels() / heads);
    let project = |x: Value, first: usize| {
        let [weight, bias] =
            [first, first + 1].map(|index| graph.float_tensor(&tensors[index].shape, &tensors[index].values));
        graph.op("Add", &[graph.op("MatMul", &[x, weight]), bias])
    };
    let projected = graph.reshape(project(graph.transpose(x, &[0, 2, 1]), 0), &[length, 3 * heads, head_size]);
    let projected = graph.transpose(projected, &[0, 2, 1, 3]);
    let [queries, keys, values] =
        [0, 1, 2].map(|part| graph.gather_columns(projected, part * heads..(part + 1) * heads));
    let scores = graph.op("MatMul", &[queries, graph.transpose(keys, &[0, 1, 3, 2])]);
    let weights = graph.op("Softmax", &[graph.op("Mul", &[scores, graph.scalar((head_size as f32).sqrt().recip())])]);
    let attended = graph.transpose(graph.op("MatMul", &[weights, values]), &[0, 2, 1, 3]);
    graph.transpose(project(graph.reshape(attended, &[length, channels]), 2), &[0, 2, 1])
}

/// Adds one `operator`, which is `LSTM` or `GRU`, for each direction.
pub fn build_recurrence(
    graph: &GraphBuilder,
    x: Value,
    input: Shape,
    (operator, recurrence): (&str, Recurrence),
    tensors: &[&Tensor],
) -> Value {
    let (length, units, time_major) = (input.position_count(), recurrence.units, graph.transpose(x, &[2, 0, 1]));
    // ONNX orders an LSTM's gates input, output, forget and candidate, and a GRU's update, reset and candidate.
    let gate_order: &[usize] = if operator == "LSTM" { &[0, 3, 1, 2] } else { &[1, 0, 2] };
    let gate_width = gate_order.len() * units;
    let transpose_gates = |tensor: &Tensor| -> Vec<f32> {
        let columns = gate_order.iter().flat_map(|gate| gate * units..(gate + 1) * units);
        columns.flat_map(|column| tensor.values[column..].iter().step_by(gate_width).copied()).collect()
    };
    let build_direction = |(direction, tensors): (usize, &[&Tensor])| {
        let [weight, recurrent_weight] = [0, 2].map(|index| {
            graph.float_tensor(&[1, gate_width, tensors[index].shape[0]], &transpose_gates(tensors[index]))
        });
        let biases =
            graph.float_tensor(&[1, 2 * gate_width], &[1, 3].map(|index| transpose_gates(tensors[index])).concat());
        let inputs = [time_major, weight, recurrent_weight, biases];
        let (size, order) =
            (("hidden_size", Int(units as i64)), ("direction", Text(["forward", "reverse"][direction])));
        let states = if operator == "LSTM" {
            graph.op_with_attributes(operator, &inputs, [size, order])
        } else {
            graph.op_with_attributes(operator, &inputs, [size, order, ("linear_before_reset", Int(1))])
        };
        let states = graph.reshape(graph.transpose(states, &[2, 0, 1, 3]), &[length, units]);
        if recurrence.sequences {
            graph.transpose(states, &[0, 2, 1])
        } else {
            graph.reshape(graph.gather_columns(states, [[length - 1, 0][direction]]), &[units])
        }
    };
    graph.concat_columns(&Vec::from_iter(tensors.chunks(4).enumerate().map(build_direction)))
}
