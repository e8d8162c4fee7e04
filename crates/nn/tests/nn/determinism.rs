//! Results are bit-identical for any thread count, batch size or checkpoint interval.

use flowwarden_nn::{Network, NetworkConfig, Predictor, TrainingLoop};
use serde_json::json;

use crate::cases::{TestData, load_cases, make_test_values, parse_config};

const INPUT_COUNT: usize = 50;

/// Large enough that every operation runs in parallel.
fn make_large_config() -> NetworkConfig {
    parse_config(json!({"epochs": 2, "batch": 100, "layers": [
        {"type": "conv", "filters": 64}, {"type": "batch-norm"}, {"type": "relu"}, {"type": "depthwise"},
        {"type": "conv", "filters": 64}, {"type": "relu"}, {"type": "max-pool"}, {"type": "dropout", "rate": 0.2},
        {"type": "conv", "filters": 48, "kernel": 5}, {"type": "average-pool"}, {"type": "dense", "units": 200},
        {"type": "forest", "trees": 8, "depth": 6, "features": 0.5},
    ]}))
}

fn train_to_end(training: &mut TrainingLoop, train: &TestData, validation: &TestData) -> Network {
    while !training.is_finished() {
        training.step(train.as_labeled_rows(), Some(validation.as_labeled_rows())).unwrap();
    }
    training.best_network().unwrap()
}

#[test]
fn seed_determines_the_weights_for_any_thread_count() {
    let (train, validation) = (TestData::new(290, INPUT_COUNT, 1), TestData::new(150, INPUT_COUNT, 2));
    let weights = |seed, threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            train_to_end(
                &mut TrainingLoop::new(&make_large_config(), INPUT_COUNT, 3, seed).unwrap(),
                &train,
                &validation,
            )
            .tensor_values()
        })
    };
    let single = weights(1, 1);
    assert!(single == weights(1, 2) && single == weights(1, 5));
    assert!(single != weights(2, 1));
}

#[test]
fn predictions_do_not_depend_on_the_batch_size() {
    let wide = [
        make_large_config().layers,
        parse_config(json!({"layers": [{"type": "dense", "units": 600}, {"type": "relu"},
        {"type": "dense", "units": 530}, {"type": "leaky-relu", "slope": 0.1}]}))
        .layers,
    ];
    let wide = wide.iter().map(|layers| Network::classifier(INPUT_COUNT, 3, layers, 0).unwrap());
    for network in load_cases().iter().map(|case| case.build_network()).chain(wide) {
        let (predictor, inputs, classes) = (Predictor::new(&network), network.input_count(), network.class_count());
        let rows = make_test_values(211 * inputs, 3);
        let [batched, single, in_threes] = [211, 1, 3].map(|batch| {
            let mut out = vec![0.0; 211 * classes];
            rows.chunks(batch * inputs)
                .zip(out.chunks_mut(batch * classes))
                .for_each(|(rows, out)| predictor.predict(rows, out));
            out
        });
        assert!(batched == single && batched == in_threes, "{:?}", network.layers());
        assert!(batched.chunks(classes).all(|row| (row.iter().sum::<f32>() - 1.0).abs() < 1e-5));
    }
}

#[test]
fn restoring_a_checkpoint_after_every_step_gives_identical_weights() {
    let config = parse_config(json!({"epochs": 5, "pretrain": 2, "batch": 32, "rate": 0.3,
        "schedule": {"type": "plateau", "factor": 0.5, "patience": 1},
        "layers": [{"type": "conv", "filters": 32}, {"type": "conv", "filters": 32}, {"type": "batch-norm"},
            {"type": "dense", "units": 20}, {"type": "relu"}, {"type": "dropout", "rate": 0.3}]}));
    let (train, validation) = (TestData::new(100, 6, 1), TestData::new(30, 6, 2));
    let new_training = || TrainingLoop::new(&config, 6, 3, 9).unwrap();
    let (mut uninterrupted, mut resumed) = (new_training(), new_training());
    let expected = train_to_end(&mut uninterrupted, &train, &validation);
    while !resumed.is_finished() {
        resumed.step(train.as_labeled_rows(), Some(validation.as_labeled_rows())).unwrap();
        let checkpoint = resumed.checkpoint();
        resumed = new_training();
        resumed.restore(checkpoint).unwrap();
    }
    assert_eq!(resumed.progress(), uninterrupted.progress());
    assert!(resumed.best_network().unwrap().tensor_values() == expected.tensor_values());
}
