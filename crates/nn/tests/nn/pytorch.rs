//! Outputs, gradients and optimizer steps match PyTorch's.

use std::process::Command;

use flowwarden_nn::{Optimizer, Predictor, Trainer, TrainingLoop};
use serde_json::json;

use crate::cases::{ROW_COUNT, TestData, load_cases, make_test_values, parse_config};

fn assert_digest(values: &[f32], expected: &[f32], tolerance: f32, context: &str) {
    let samples = expected.len() - 1;
    let mean =
        values.iter().zip(make_test_values(values.len(), 99)).map(|(a, b)| a * b).sum::<f32>() / values.len() as f32;
    let digest: Vec<f32> = (0..samples).map(|index| values[index * values.len() / samples]).chain([mean]).collect();
    let is_close = digest
        .iter()
        .zip(expected)
        .all(|(actual, reference)| (actual - reference).abs() <= tolerance * (1.0 + reference.abs()));
    assert!(is_close, "{context}\n     got {digest:?}\nexpected {expected:?}");
}

#[test]
fn folded_inference_outputs_match() {
    for case in load_cases() {
        let network = case.build_network();
        let mut outputs = vec![0.0; ROW_COUNT * network.output_count()];
        Predictor::new(&network).forward(&case.make_rows(), &mut outputs);
        assert_digest(&outputs, &case.outputs, 1e-5, &case.name);
    }
}

#[test]
fn gradients_match() {
    for case in load_cases() {
        let network = case.build_network();
        let mut trainer = Trainer::new(&network, Optimizer::Sgd { momentum: 0.0 }, 0);
        case.with_batch(network.class_count(), |rows, targets| trainer.step(rows, targets, 0.0));
        let [gradients, _] = trainer.export_moments();
        assert_eq!(gradients.len(), case.gradients.len());
        for (index, (gradient, expected)) in gradients.iter().zip(&case.gradients).enumerate() {
            assert_digest(gradient, expected, 2e-5, &format!("{}, tensor {index}", case.name));
        }
    }
}

#[test]
fn optimizer_steps_match() {
    for case in load_cases() {
        for (optimizer, expected) in [
            (Optimizer::Adam {}, &case.adam),
            (Optimizer::Adamw { weight_decay: 0.5 }, &case.adamw),
            (Optimizer::Sgd { momentum: 0.9 }, &case.sgd),
        ] {
            // Adam amplifies the rounding error of a gradient that should be zero.
            let (network, tolerance) =
                (case.build_network(), if matches!(optimizer, Optimizer::Sgd { .. }) { 2e-5 } else { 1e-3 });
            let Some(expected) = expected else { continue };
            let mut trainer = Trainer::new(&network, optimizer, 0);
            for reference in &expected.losses {
                let loss = case.with_batch(network.class_count(), |rows, targets| trainer.step(rows, targets, 0.01));
                assert!(
                    (loss - reference).abs() < tolerance * reference,
                    "{}, {optimizer:?}: {loss}, not {reference}",
                    case.name
                );
            }
            for (index, tensor) in trainer.export_network().tensors().iter().enumerate() {
                let context = format!("{}, {optimizer:?}, tensor {index}", case.name);
                assert_digest(&tensor.values, &expected.tensors[index], tolerance, &context);
            }
        }
    }
}

#[test]
fn training_loop_applies_the_cosine_schedule_and_the_focal_loss() {
    let train_network = |loss: serde_json::Value| {
        let schedule = json!({ "type": "cosine", "floor": 0.001 });
        let config =
            parse_config(json!({ "epochs": 6, "patience": 0, "rate": 0.01, "schedule": schedule, "loss": loss }));
        let (data, mut training) = (TestData::new(40, 3, 1), TrainingLoop::new(&config, 3, 3, 0).unwrap());
        while !training.is_finished() {
            training.step(data.as_labeled_rows(), None).unwrap();
        }
        training.progress().history.clone()
    };
    let [plain, unfocused, focal] =
        [json!({ "type": "cross-entropy" }), json!({ "type": "focal", "gamma": 0 }), json!({ "type": "focal" })]
            .map(train_network);
    let expected_rates: [f32; 6] = serde_json::from_str(include_str!("reference/cosine.json")).unwrap();
    for epoch in 0..6 {
        assert!((plain[epoch].learning_rate - expected_rates[epoch]).abs() < 1e-8, "{plain:?}");
        assert!(
            (unfocused[epoch].loss - plain[epoch].loss).abs() < 1e-5 && focal[epoch].loss < 0.8 * plain[epoch].loss
        );
    }
}

#[test]
fn narrower_instruction_sets_match() {
    for vectors in ["avx2", "none"] {
        let mut tests = Command::new(std::env::current_exe().unwrap());
        let output = tests
            .args(["pytorch::", "int8_", "--skip", "narrower"])
            .env("FLOWWARDEN_VECTORS", vectors)
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("7 passed"), "{vectors}: {report}");
    }
}
