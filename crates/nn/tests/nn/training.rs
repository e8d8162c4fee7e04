//! The training loop.

use flowwarden_nn::{Error, LabeledRows, Network, NetworkConfig, Predictor, TrainingLoop};
use serde_json::{Value, json};

use crate::cases::{TestData, parse_config};

fn new_small_training(mut overrides: Value) -> TrainingLoop {
    overrides["layers"] =
        json!([{"type": "dense", "units": 32}, {"type": "relu"}, {"type": "dense", "units": 16}, {"type": "relu"}]);
    TrainingLoop::new(&parse_config(overrides), 4, 3, 1).unwrap()
}

fn train_to_end(
    training: &mut TrainingLoop,
    train: LabeledRows,
    validation: Option<LabeledRows>,
) -> Result<Network, Error> {
    while !training.is_finished() {
        training.step(train, validation)?;
    }
    training.best_network()
}

/// The predicted probability of each row's true class.
fn get_label_probabilities(network: &Network, data: &TestData) -> Vec<f32> {
    let mut all = vec![0.0; data.labels.len() * network.class_count()];
    Predictor::new(network).predict(&data.rows, &mut all);
    all.chunks(network.class_count()).zip(&data.labels).map(|(row, &label)| row[label as usize]).collect()
}

fn compute_accuracy(network: &Network, data: &TestData) -> f32 {
    get_label_probabilities(network, data).iter().filter(|&&probability| probability > 0.5).count() as f32
        / data.labels.len() as f32
}

/// Validation rows with reversed labels, so that the validation loss rises in every epoch.
fn make_reversed_labels() -> TestData {
    let mut data = TestData::new(200, 4, 2);
    data.labels.iter_mut().for_each(|label| *label = 2 - *label);
    data
}

fn get_learning_rates(training: &TrainingLoop) -> Vec<f32> {
    training.progress().history.iter().map(|epoch| epoch.learning_rate).collect()
}

#[test]
fn training_converges_and_can_fine_tune() {
    let (train, test) = (TestData::new(1000, 4, 1), TestData::new(500, 4, 2));
    let trained = train_to_end(&mut new_small_training(json!({"rate": 0.01})), train.as_labeled_rows(), None).unwrap();
    assert!(compute_accuracy(&trained, &test) > 0.95);
    let mut fine_tuning = TrainingLoop::from_network(&parse_config(json!({"epochs": 1})), trained, 2).unwrap();
    assert!(
        compute_accuracy(
            &train_to_end(&mut fine_tuning, TestData::new(50, 4, 3).as_labeled_rows(), None).unwrap(),
            &test
        ) > 0.95
    );
}

#[test]
fn early_stopping_restores_the_best_epoch() {
    let (train, validation) = (TestData::new(1000, 4, 1), make_reversed_labels());
    let mut training = new_small_training(json!({"rate": 0.01, "patience": 3}));
    let best = train_to_end(&mut training, train.as_labeled_rows(), Some(validation.as_labeled_rows())).unwrap();
    let losses: Vec<f32> = training.progress().history.iter().filter_map(|epoch| epoch.validation_loss).collect();
    assert_eq!(losses.len(), 4);
    let loss =
        get_label_probabilities(&best, &validation).iter().map(|probability| -probability.ln()).sum::<f32>() / 200.0;
    assert!((loss - losses[0]).abs() < 1e-4 && losses[3] > 2.0 * loss, "{loss}, {losses:?}");
}

#[test]
fn schedules_decay_the_learning_rate() {
    let (train, validation) = (TestData::new(256, 4, 1), make_reversed_labels());
    for (schedule, expected) in [
        (json!({"type": "step", "factor": 0.5, "epochs": 3}), [8.0, 8.0, 8.0, 4.0, 4.0, 4.0, 2.0, 2.0]),
        (
            json!({"type": "plateau", "factor": 0.5, "patience": 2, "floor": 0.003}),
            [8.0, 8.0, 8.0, 4.0, 4.0, 3.0, 3.0, 3.0],
        ),
        // There are two steps per epoch, and the learning rate of the second is recorded.
        (
            json!({"type": "exponential", "factor": 0.25, "steps": 2}),
            [0, 1, 2, 3, 4, 5, 6, 7].map(|e| 4.0 * 0.25_f32.powi(e)),
        ),
    ] {
        let mut training = new_small_training(json!({"rate": 0.008, "epochs": 8, "patience": 0, "schedule": schedule}));
        train_to_end(&mut training, train.as_labeled_rows(), Some(validation.as_labeled_rows())).unwrap();
        assert!(
            get_learning_rates(&training).iter().zip(expected).all(|(rate, e)| (rate * 1e3 / e - 1.0).abs() < 1e-5),
            "{:?}",
            get_learning_rates(&training)
        );
    }
}

#[test]
fn sample_weights_set_the_probabilities_of_identical_rows() {
    let data = TestData { rows: vec![1.0; 12], labels: vec![0, 1, 2] };
    let weighted = LabeledRows { weights: Some(&[1.0, 3.0, 6.0]), ..data.as_labeled_rows() };
    let network = train_to_end(&mut new_small_training(json!({"epochs": 500, "patience": 0})), weighted, None).unwrap();
    assert!(
        get_label_probabilities(&network, &data)
            .iter()
            .zip([0.1, 0.3, 0.6])
            .all(|(probability, expected)| (probability - expected).abs() < 0.01)
    );
}

#[test]
fn pretraining_reconstructs_the_input_and_transfers_the_encoder() {
    let train = TestData::new(1000, 4, 1);
    let mut training = new_small_training(json!({"rate": 0.01, "pretrain": 10}));
    let (before, mut error) = (training.best_network().unwrap(), f32::MAX);
    while training.progress().is_pretraining {
        error = training.progress().mean_loss().unwrap_or(error);
        training.step(train.as_labeled_rows(), None).unwrap();
    }
    assert!(error < 0.01, "the reconstruction error is {error}; predicting zeros gives 1/3");
    let after = training.best_network().unwrap();
    let changed: Vec<bool> = before.tensors().iter().zip(after.tensors()).map(|(a, b)| a != b).collect();
    assert_eq!(changed, [true, true, true, true, false, false]);
    assert!(compute_accuracy(&train_to_end(&mut training, train.as_labeled_rows(), None).unwrap(), &train) > 0.95);
}

#[test]
fn batch_norm_predicts_with_the_statistics_of_the_final_weights() {
    // All inputs are large and positive, so each step shifts the units' means by far more than their standard
    // deviation.
    let mut train = TestData::new(2000, 4, 1);
    train.rows.iter_mut().for_each(|value| *value += 50.0);
    let config = parse_config(
        json!({"rate": 0.03, "epochs": 5, "layers": [{"type": "dense", "units": 32}, {"type": "batch-norm"}, {"type": "relu"}]}),
    );
    let (mut complete, mut interrupted) = (
        TrainingLoop::new(&config, 4, 3, 1).unwrap(),
        TrainingLoop::new(&NetworkConfig { batch: 32, ..config }, 4, 3, 1).unwrap(),
    );
    assert!(compute_accuracy(&train_to_end(&mut complete, train.as_labeled_rows(), None).unwrap(), &train) > 0.85);
    interrupted.finish_early(train.as_labeled_rows(), None, 60).unwrap();
    assert!(
        interrupted.progress().history.is_empty()
            && compute_accuracy(&interrupted.best_network().unwrap(), &train) > 0.75
    );
}

#[test]
fn forest_feature_masks_survive_training() {
    let train = TestData::new(1000, 4, 1);
    let config =
        parse_config(json!({"rate": 0.1, "layers": [{"type": "forest", "trees": 12, "depth": 3, "features": 0.75}]}));
    let network =
        train_to_end(&mut TrainingLoop::new(&config, 4, 3, 1).unwrap(), train.as_labeled_rows(), None).unwrap();
    let weights = &network.tensors()[0].values;
    for tree in 0..12 {
        let used_features =
            weights.chunks(7 * 12).filter(|nodes| nodes[tree..].iter().step_by(12).any(|&weight| weight != 0.0));
        assert_eq!(used_features.count(), 3);
    }
    assert!(compute_accuracy(&network, &train) > 0.9);
}

#[test]
fn divergence_error_suggests_a_lower_learning_rate() {
    let train = TestData::new(1000, 4, 1);
    for overrides in [
        json!({"rate": 1e6, "optimizer": {"type": "sgd", "momentum": 0.9}}),
        json!({"rate": 1e3}),
        json!({"rate": 1e30}),
    ] {
        let error = train_to_end(&mut new_small_training(overrides), train.as_labeled_rows(), None).unwrap_err();
        assert!(
            matches!(error, Error::Diverged { epoch: 1, .. }) && error.to_string().contains("lower `rate`"),
            "{error}"
        );
    }
}

#[test]
fn non_finite_inputs_give_valid_probabilities() {
    let rows = vec![f32::MAX, f32::MIN, f32::INFINITY, f32::NAN];
    let probabilities = get_label_probabilities(
        &new_small_training(json!({})).best_network().unwrap(),
        &TestData { rows, labels: vec![0] },
    );
    assert!((0.0..=1.0).contains(&probabilities[0]));
}
