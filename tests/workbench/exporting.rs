//! `export`, against the real ONNX Runtime.

use std::process::Command;

use assert_cmd::assert::OutputAssertExt;

use crate::{TestDirectory, generate_flows};

/// Asserts that ONNX Runtime reproduces the predictions of the model `m`, including on missing values, extreme values
/// and unseen levels.
#[track_caller]
fn assert_onnx_matches(directory: &TestDirectory, description: &str, tolerance: f64) {
    let edge_cases = "0,a,,5,tcp,,x\n0,a,inf,-inf,sctp,61,x\n0,a,0.000001,-3,,9000,x\n";
    directory.write("new.csv", &(generate_flows(1000..1100) + edge_cases));
    directory.run("export m -o m.onnx");
    let python =
        std::env::var("FLOWWARDEN_PYTHON").expect("FLOWWARDEN_PYTHON names a Python with onnx and onnxruntime");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workbench/run_onnx.py");
    let assertion = Command::new(python)
        .current_dir(&directory.0)
        .args([script, "m.onnx", "new.csv"])
        .assert()
        .append_context("model", description.to_owned())
        .success();
    let (onnx_output, native_output) =
        (String::from_utf8_lossy(&assertion.get_output().stdout), directory.run("predict m new.csv --probabilities"));
    assert_eq!((onnx_output.lines().count(), native_output.lines().count()), (103, 104));
    for (onnx_output, native_output) in onnx_output.lines().zip(native_output.lines().skip(1)) {
        assert_eq!(onnx_output.split(',').count(), native_output.split(',').count(), "{description}");
        let is_close = |(a, b): (&str, &str)| {
            a == b || a.parse::<f64>().is_ok_and(|a| (a - b.parse::<f64>().unwrap()).abs() < tolerance)
        };
        assert!(
            onnx_output.split(',').zip(native_output.split(',')).all(is_close),
            "{description}\n{onnx_output}\n{native_output}"
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime in FLOWWARDEN_PYTHON"]
fn trees_linear_models_and_steps_match_onnx_runtime() {
    let directory = TestDirectory::new();
    // Label noise keeps the probabilities away from 0 and 1, and missing values make the trees learn default
    // directions.
    let noisy = generate_flows(0..700).lines().enumerate().fold(String::new(), |text, (row, line)| {
        let line = if row % 7 == 3 { line.replace("Normal", "Flood") } else { line.into() };
        text + &if row % 11 == 5 { line.replace(",62,", ",,") } else { line } + "\n"
    });
    directory.write("noisy.csv", &noisy);
    let shaped = "{ type = 'winsorise' }, { type = 'sqrt' }, { type = 'box-cox' }, { type = 'robust' }";
    let projected = "{ type = 'ordinal' }, { type = 'log' }, { type = 'standard' }, { type = 'pca', keep = 3 }";
    for (steps, learner, options) in [
        ("", "type = 'boosted', rounds = 10", "--task two-stage"),
        ("", "type = 'boosted', rounds = 10", "--task multiclass --threshold 0.2"),
        ("{ type = 'log' }, { type = 'min-max' }", "type = 'forest', trees = 5", "--task multiclass"),
        (shaped, "type = 'tree', depth = 6", "--task binary"),
        (shaped, "type = 'logistic'", "--task two-stage --benign Normal,Scan"),
        (projected, "type = 'logistic'", "--task attack-type"),
        ("", "type = 'extra-trees', trees = 5", "--task two-stage"),
        (projected, "type = 'naive-bayes'", "--task multiclass"),
        ("", "type = 'stacking', members = ['tree', 'naive-bayes']", "--task two-stage"),
        ("", "type = 'stacking', members = ['tree', 'logistic']", "--task multiclass"),
        ("", "type = 'bagging', members = ['tree', 'logistic', 'tree']", "--task multiclass"),
    ] {
        directory.write("own.toml", &format!("steps = [{steps}]\nlearner = {{ {learner} }}"));
        directory.run(&format!("train noisy.csv -o m --recipe own.toml {options}"));
        assert_onnx_matches(&directory, &format!("{steps} {learner} {options}"), 1e-4);
    }
}

#[test]
#[ignore = "needs ONNX Runtime in FLOWWARDEN_PYTHON"]
fn every_layer_type_matches_onnx_runtime() {
    let directory = TestDirectory::new();
    directory.write("own.toml", "steps = [{ type = 'standard' }]\nlearner = { type = 'network', layers = [\
        { type = 'dense', units = 11 }, { type = 'conv', filters = 4, kernel = 4, stride = 2 }, { type = 'average-pool', size = 4 }, \
        { type = 'keep', name = 'a' }, { type = 'global-max-pool' }, { type = 'concat', name = 'a' }, { type = 'flatten' }] }");
    directory.write(
        "recurrent.toml",
        "steps = [{ type = 'standard' }]\nlearner = { type = 'network', layers = [\
        { type = 'gru', units = 3, bidirectional = true, sequences = true }, { type = 'tanh' }, \
        { type = 'lstm', units = 4, sequences = true }, { type = 'sigmoid' }, { type = 'gru', units = 5 }] }",
    );
    let recipes =
        "cnn-mlp rt-cnn3 rt-cnn4 light-cnn edge-cnn2 hourglass cnn-forest cnn-lstm transformer own.toml recurrent.toml";
    for recipe in recipes.split(' ') {
        directory.run(&format!("train flows.csv -o m --recipe {recipe} --epochs 1 --task multiclass"));
        assert_onnx_matches(&directory, recipe, 1e-3);
    }
    directory.run("train flows.csv -o big --recipe cnn-mlp --epochs 2");
    directory.run("shrink big flows.csv -o m --methods int8 --max-loss 100 --allow-class-loss");
    // A value between two quantization levels may be rounded to either.
    assert_onnx_matches(&directory, "int8", 0.02);
}

#[test]
fn svm_is_rejected_by_name_and_distilled() {
    let directory = TestDirectory::new();
    directory.run("train flows.csv -o m --recipe svm --set learner.cost=0.05");
    directory.assert_fails("export m -o m.onnx", "`svm` cannot be exported");
    directory.run("shrink m flows.csv -o small --methods distil --steps 1500");
    directory.run("export small -o m.onnx");
}

#[test]
fn instance_based_model_is_rejected_with_a_hint() {
    let directory = TestDirectory::new();
    directory.run("train flows.csv -o m --recipe knn");
    directory.assert_fails("export m -o m.onnx", "`flowwarden shrink` distils it");
}
