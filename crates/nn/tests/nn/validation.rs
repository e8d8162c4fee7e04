//! Invalid input is rejected with a message that names the cause.

use flowwarden_nn::{LabeledRows, Layer, Network, NetworkConfig, TrainingLoop};
use serde_json::json;

use crate::cases::{TestData, parse_config};

#[test]
fn invalid_layers_and_hyperparameters_are_rejected() {
    let conv = json!({"type": "conv", "filters": 4});
    let forest = json!({"type": "forest", "trees": 2, "depth": 2, "features": 1.0});
    let wide = json!({"type": "dense", "units": 60_000});
    for (recipe, expected) in [
        (json!({"layers": [{"type": "max-pool"}]}), "layer 1 (`max-pool`): it takes the output of a convolution"),
        (json!({"layers": [conv, {"type": "conv2d", "filters": 4}]}), "layer 2 (`conv2d`): it takes an image"),
        (json!({"layers": [{"type": "dense", "units": 0}]}), "`units` must be from 1 to 65536, not 0"),
        (json!({"layers": [{"type": "conv", "filters": 4, "stride": 0}]}), "`stride` must be from 1"),
        (json!({"layers": [{"type": "dropout", "rate": 1.0}]}), "`rate` must be at least 0 and below 1"),
        (json!({"layers": [{"type": "concat", "name": "x"}]}), "no earlier `keep` is named \"x\""),
        (json!({"layers": [forest, {"type": "relu"}]}), "must come last"),
        (json!({"layers": [wide, wide]}), "layer 2 (`dense`): with 10 inputs the network grows past"),
        (json!({"layers": [wide], "batch": 65_536}), "set `batch` to 17895 or less"),
        (json!({"layers": [{"type": "batch-norm"}], "batch": 1}), "`batch` of at least 2"),
        (json!({"epochs": 0}), "`epochs` must be"),
        (json!({"rate": -1.0}), "`rate` must be above 0"),
        (json!({"schedule": {"type": "step", "factor": 0.1, "epochs": 0}}), "must be at least 1"),
    ] {
        let error = TrainingLoop::new(&parse_config(recipe), 10, 2, 0).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
    for misspelled in [json!({"layers": [{"type": "relu", "slope": 0.1}]}), json!({"epoch": 3})] {
        assert!(serde_json::from_value::<NetworkConfig>(misspelled).unwrap_err().to_string().contains("unknown field"));
    }
}

#[test]
fn invalid_rows_are_rejected() {
    let valid = LabeledRows { rows: &[1.0, 2.0], labels: &[1], ..LabeledRows::default() };
    for (data, expected) in [
        (LabeledRows { rows: &[], labels: &[], ..valid }, "no training rows"),
        (LabeledRows { rows: &[1.0], ..valid }, "2 values, not 1"),
        (LabeledRows { rows: &[1.0, f32::NAN], ..valid }, "input 2 of training row 1 is NaN"),
        (LabeledRows { labels: &[2], ..valid }, "class 2"),
        (LabeledRows { weights: Some(&[-1.0]), ..valid }, "weight"),
    ] {
        let error =
            TrainingLoop::new(&NetworkConfig::default(), 2, 2, 0).unwrap().step(data, None).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn mismatched_saved_weights_are_rejected() {
    for (values, expected) in [
        (vec![vec![0.0; 6]], "2 tensors, but 1"),
        (vec![vec![0.0; 5], vec![0.0; 3]], "its weight has the shape [2, 3], but 5 values"),
        (vec![vec![0.0; 6], vec![f32::INFINITY; 3]], "its bias holds inf"),
    ] {
        let error = Network::with_values(2, vec![Layer::dense(3)], values).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let [mut narrow, mut wide] =
        [2, 3].map(|inputs| TrainingLoop::new(&NetworkConfig::default(), inputs, 3, 0).unwrap());
    narrow.step(TestData::new(10, 2, 0).as_labeled_rows(), None).unwrap();
    assert!(wide.restore(narrow.checkpoint()).is_err());
}
