//! Export of models to ONNX, including their preprocessing steps.
//!
//! [`to_onnx`] builds a graph with one float or string input for each of the model's columns, and with the outputs of
//! `predict`: `prediction`, `attack_probability` and `probabilities`. `steps`, `trees` and `network` each translate one
//! part of a pipeline into operators, through the `GraphBuilder` of `graph`, and `proto` serializes the result.

mod graph;
mod network;
mod proto;
mod sequence;
mod steps;
mod trees;

use flowwarden_models::learners::FittedLearner;
use flowwarden_models::learners::naive_bayes::NaiveBayes;
use flowwarden_models::learners::stacking::get_stacked_classes;
use flowwarden_models::{Error, Model, Pipeline, Result, Task};
use flowwarden_tables::Field;
use prost::Message;

use self::graph::AttributeValue::{Float, Floats, Int, Texts};
use self::graph::{GraphBuilder, ML_DOMAIN, Value};
use self::proto::{DOUBLE, Entry, FLOAT, OperatorSet, STRING};

const OUTPUTS: [&str; 3] = ["prediction", "attack_probability", "probabilities"];

/// Serializes `model` as an ONNX file.
pub fn to_onnx(model: &Model) -> Result<Vec<u8>> {
    if let Some(field) = model.fields.iter().find(|field| OUTPUTS.contains(&field.name.as_str())) {
        return Err(Error::Input(format!(
            "the column `{}` has the name of an output\n  rename it, and train again",
            field.name
        )));
    }
    let builder = GraphBuilder::default();
    let graph = &builder;
    let x = graph.concat_columns(&model.fields.iter().map(|field| encode_input(graph, field)).collect::<Vec<_>>());
    let (probabilities, classes) = (build_class_probabilities(graph, x, model)?, model.classes.len());
    let attacks = || model.classes.iter().map(|class| !class.benign);
    let attack = graph.op(
        "MatMul",
        &[probabilities, graph.float_tensor(&[classes, 1], &attacks().map(f32::from).collect::<Vec<_>>())],
    );
    let mut eligible = probabilities;
    if model.applies_threshold_first() {
        let is_attack = graph.op("Greater", &[attack, graph.scalar(model.threshold())]);
        eligible = graph.op(
            "Where",
            &[graph.op("Xor", &[is_attack, graph.bool_vector(attacks())]), graph.scalar(-1.0), probabilities],
        );
    }
    let best = graph.op_with_attributes("ArgMax", &[eligible], [("axis", Int(1)), ("keepdims", Int(0))]);
    let names: Vec<String> = model.classes.iter().map(|class| class.name.clone()).collect();
    graph.add_output(OUTPUTS[0], graph.op("Gather", &[graph.string_tensor(names.clone()), best]), STRING, &[]);
    graph.add_output(OUTPUTS[1], graph.reshape(graph.op("Min", &[attack, graph.scalar(1.0)]), &[]), FLOAT, &[]);
    graph.add_output(OUTPUTS[2], probabilities, FLOAT, &[classes]);

    let categories: serde_json::Map<_, _> =
        model.fields.iter().filter_map(|field| Some((field.name.clone(), field.levels.clone()?.into()))).collect();
    let metadata = [
        ("classes", serde_json::Value::from(names).to_string()),
        ("categories", serde_json::Value::from(categories).to_string()),
        ("task", model.task.to_string()),
        ("threshold", model.threshold().to_string()),
    ];
    let file = proto::Model {
        ir_version: 8,
        producer_name: "flowwarden".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: builder.finish(&model.recipe_name),
        opset_import: [("", 17), (ML_DOMAIN, 3)]
            .map(|(domain, version)| OperatorSet { domain: domain.into(), version })
            .into(),
        metadata_props: metadata.map(|(key, value)| Entry { key: key.into(), value }).into(),
    };
    if file.encoded_len() > i32::MAX as usize {
        return Err(Error::Input("the model is over ONNX's limit of 2 GiB\n  shrink it first".into()));
    }
    Ok(file.encode_to_vec())
}

/// Adds the input for one field, as floats. A level is encoded as its index, or as NaN if it was not seen in training.
fn encode_input(graph: &GraphBuilder, Field { name, levels }: &Field) -> Value {
    let Some(levels) = levels else { return graph.add_input(name, FLOAT) };
    // The operator needs at least one key.
    let (keys, indices) = match levels.len() {
        0 => (vec![String::new()], vec![f32::NAN]),
        count => (levels.clone(), (0..count).map(|index| index as f32).collect()),
    };
    let attributes =
        [("keys_strings", Texts(keys)), ("values_floats", Floats(indices)), ("default_float", Float(f32::NAN))];
    graph.op_with_attributes("LabelEncoder", &[graph.add_input(name, STRING)], attributes)
}

/// The probability of each of the model's classes.
fn build_class_probabilities(graph: &GraphBuilder, x: Value, model: &Model) -> Result<Value> {
    let first = build_pipeline(graph, x, &model.stage_models()[0].pipeline)?;
    if model.task != Task::TwoStage {
        return Ok(first);
    }
    let (mut branches, mut order) = (Vec::new(), Vec::<usize>::new());
    for (stage, output) in model.stage_models()[1..].iter().zip([1, 0]) {
        let binary_probability = graph.op("Max", &[graph.gather_columns(first, [output]), graph.scalar(1e-30)]);
        let has_several_classes = stage.classes.len() > 1;
        branches.push(if has_several_classes {
            graph.op("Mul", &[build_pipeline(graph, x, &stage.pipeline)?, binary_probability])
        } else {
            binary_probability
        });
        order.extend(&stage.classes);
    }
    let mut indices: Vec<usize> = (0..order.len()).collect();
    indices.sort_by_key(|&index| order[index]);
    Ok(graph.gather_columns(graph.concat_columns(&branches), indices))
}

fn build_pipeline(graph: &GraphBuilder, x: Value, pipeline: &Pipeline) -> Result<Value> {
    let x = pipeline.transforms().iter().fold(x, |x, transform| steps::build_transform(graph, x, transform));
    // A single logit belongs to the second class; the first class's logit is zero.
    let softmax = |logits: Value, width: usize| match width {
        1 => graph.op("Softmax", &[graph.op("Pad", &[logits, graph.index_vector(&[0, 1, 0, 0])])]),
        _ => graph.op("Softmax", &[logits]),
    };
    let normalize = |votes: Value| graph.op("Div", &[votes, graph.op("ReduceSum", &[votes, graph.index_vector(&[1])])]);
    Ok(match pipeline.learner() {
        FittedLearner::Logistic(logistic) => {
            let weight_rows = || {
                logistic.weights.chunks(logistic.weights.len() / pipeline.class_count).filter_map(<[f32]>::split_last)
            };
            let weights: Vec<f32> = weight_rows().flat_map(|weight_row| weight_row.1).copied().collect();
            let weights = graph.float_tensor(&[pipeline.class_count, weights.len() / pipeline.class_count], &weights);
            let scores = graph.op_with_attributes(
                "Gemm",
                &[x, weights, graph.float_vector(weight_rows().map(|weight_row| *weight_row.0))],
                [("transB", Int(1))],
            );
            softmax(scores, pipeline.class_count)
        }
        FittedLearner::Boosted(boosted) => {
            softmax(trees::build_scores(graph, x, &boosted.ensemble), boosted.ensemble.base.len())
        }
        FittedLearner::Forest(forest) => normalize(trees::build_scores(graph, x, &forest.ensemble)),
        FittedLearner::Network(trained) => {
            softmax(network::build_logits(graph, x, trained), trained.network().output_count())
        }
        FittedLearner::Bagging(bagging) => {
            let mut votes = Vec::new();
            for member in &bagging.members {
                let member_probabilities = build_pipeline(graph, x, member)?;
                votes.push(graph.op("Mul", &[member_probabilities, graph.scalar(0.5 / bagging.members.len() as f32)]));
                votes.extend(bagging.is_majority_vote().then(|| graph.op("Hardmax", &[member_probabilities])));
            }
            normalize(graph.op("Sum", &votes))
        }
        FittedLearner::NaiveBayes(naive_bayes) => build_naive_bayes(graph, x, naive_bayes),
        FittedLearner::Stacking(stacking) => {
            let mut columns = Vec::new();
            for member in &stacking.members {
                columns.push(
                    graph.gather_columns(build_pipeline(graph, x, member)?, get_stacked_classes(member.class_count)),
                );
            }
            build_pipeline(graph, graph.concat_columns(&columns), &stacking.final_pipeline)?
        }
        FittedLearner::Svm(_) => {
            return Err(Error::Input(
                "the learner `svm` cannot be exported\n  `flowwarden shrink` distils it into one that can".into(),
            ));
        }
        FittedLearner::OneClass | FittedLearner::Knn(_) | FittedLearner::OpenSet(_) => {
            return Err(Error::Input(
                "only networks, trees and linear models can be exported, and this model is instance-based\n  \
                 `flowwarden shrink` distils it into one that can"
                    .into(),
            ));
        }
    })
}

/// The class probabilities, computed in doubles, because a small variance makes the scores huge.
fn build_naive_bayes(graph: &GraphBuilder, x: Value, NaiveBayes { offsets, means, precisions }: &NaiveBayes) -> Value {
    let shape = [means.len() / offsets.len(), offsets.len()];
    let x = graph.reshape(graph.cast(x, DOUBLE), &[shape[0], 1]);
    let differences = graph.op("Sub", &[x, graph.tensor(DOUBLE, &shape, means)]);
    let terms =
        graph.op("Mul", &[graph.op("Mul", &[differences, differences]), graph.tensor(DOUBLE, &shape, precisions)]);
    let sums = graph.op_with_attributes("ReduceSum", &[terms, graph.index_vector(&[1])], [("keepdims", Int(0))]);
    graph.cast(graph.op("Softmax", &[graph.op("Sub", &[graph.tensor(DOUBLE, &shape[1..], offsets), sums])]), FLOAT)
}
