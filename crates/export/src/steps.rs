//! Fitted preprocessing steps as ONNX operators.

use std::mem::discriminant;

use flowwarden_models::steps::{ColumnMap, MAX_MAGNITUDE, Transform};

use crate::graph::{GraphBuilder, Value};
use crate::proto::{DOUBLE, FLOAT};

pub fn build_transform(graph: &GraphBuilder, x: Value, transform: &Transform) -> Value {
    match transform {
        Transform::Map(maps) => {
            let is_first =
                |&column: &usize| !maps[..column].iter().any(|map| discriminant(map) == discriminant(&maps[column]));
            (0..maps.len()).filter(is_first).fold(x, |result, column| match build_map(graph, x, maps, maps[column]) {
                None => result,
                Some(mapped) => {
                    let is_affected =
                        graph.bool_vector(maps.iter().map(|map| discriminant(map) == discriminant(&maps[column])));
                    graph.op("Where", &[is_affected, mapped, result])
                }
            })
        }
        Transform::Pick(picks) => {
            let picked = graph.gather_columns(x, picks.iter().map(|pick| pick.0));
            let is_level =
                graph.op("Equal", &[picked, graph.float_vector(picks.iter().map(|pick| pick.1.unwrap_or(0) as f32))]);
            graph.op(
                "Where",
                &[graph.bool_vector(picks.iter().map(|pick| pick.1.is_some())), graph.cast(is_level, FLOAT), picked],
            )
        }
        Transform::Project { means, components } => {
            let weights = graph
                .transpose(graph.float_tensor(&[components.len() / means.len(), means.len()], components), &[1, 0]);
            graph.op("MatMul", &[graph.op("Sub", &[x, graph.float_vector(means.iter().copied())]), weights])
        }
    }
}

/// The parameters of `map`.
fn map_parameters(map: ColumnMap) -> [f64; 3] {
    match map {
        ColumnMap::Fill { missing, low, high } => [low, high, missing].map(f64::from),
        ColumnMap::Scale { center, scale } => [center, scale, 0.0].map(f64::from),
        ColumnMap::Clip { low, high } => [low, high, 0.0].map(f64::from),
        ColumnMap::BoxCox { low, shift, power } => [low.into(), shift, power],
        ColumnMap::Identity | ColumnMap::AsNumber | ColumnMap::Log | ColumnMap::Sqrt => [0.0; 3],
    }
}

/// Applies a map of this `kind` to every column, each with its own parameters. Returns `None` for an identity map.
fn build_map(graph: &GraphBuilder, x: Value, maps: &[ColumnMap], kind: ColumnMap) -> Option<Value> {
    let parameter = |index: usize| maps.iter().map(move |&map| map_parameters(map)[index]);
    let single = |index: usize| graph.float_vector(parameter(index).map(|value| value as f32));
    let double = |values: Vec<f64>| graph.tensor(DOUBLE, &[values.len()], &values);
    // Unlike ONNX's Min and Max, these propagate NaN in every runtime.
    let at_least = |x: Value, low: Value| graph.op("Where", &[graph.op("Less", &[x, low]), low, x]);
    let clamp = |x: Value, low: Value, high: Value| {
        graph.op("Where", &[graph.op("Greater", &[x, high]), high, at_least(x, low)])
    };
    let clamp_finite = |x: Value| clamp(x, graph.scalar(-MAX_MAGNITUDE), graph.scalar(MAX_MAGNITUDE));
    let copy_sign = |magnitude: Value| {
        graph.op("Where", &[graph.op("Less", &[x, graph.scalar(0.0)]), graph.op("Neg", &[magnitude]), magnitude])
    };
    Some(match kind {
        ColumnMap::Identity | ColumnMap::AsNumber => return None,
        ColumnMap::Fill { .. } => {
            let bound = graph.op("Where", &[graph.op("Less", &[x, graph.scalar(0.0)]), single(0), single(1)]);
            graph.op(
                "Where",
                &[graph.op("IsNaN", &[x]), single(2), graph.op("Where", &[graph.op("IsInf", &[x]), bound, x])],
            )
        }
        ColumnMap::Scale { .. } => graph.op(
            "Where",
            &[
                graph.op("IsInf", &[x]),
                x,
                clamp_finite(graph.op("Mul", &[graph.op("Sub", &[x, single(0)]), single(1)])),
            ],
        ),
        ColumnMap::Clip { .. } => clamp(x, single(0), single(1)),
        // In single precision, adding 1 would lose a small value's digits.
        ColumnMap::Log => {
            let sum = graph.op("Add", &[graph.cast(graph.op("Abs", &[x]), DOUBLE), double(vec![1.0])]);
            copy_sign(graph.cast(graph.op("Log", &[sum]), FLOAT))
        }
        ColumnMap::Sqrt => copy_sign(graph.op("Sqrt", &[graph.op("Abs", &[x])])),
        ColumnMap::BoxCox { .. } => {
            let log = graph.op(
                "Log",
                &[graph.op("Add", &[graph.cast(at_least(x, single(0)), DOUBLE), double(parameter(1).collect())])],
            );
            let power = double(parameter(2).collect());
            let raised = graph.op(
                "Div",
                &[graph.op("Sub", &[graph.op("Exp", &[graph.op("Mul", &[log, power])]), double(vec![1.0])]), power],
            );
            clamp_finite(graph.op(
                "Where",
                &[
                    graph.bool_vector(parameter(2).map(|power| power == 0.0)),
                    graph.cast(log, FLOAT),
                    graph.cast(raised, FLOAT),
                ],
            ))
        }
    })
}
