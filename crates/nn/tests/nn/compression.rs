//! Pruning, 8-bit quantization and training on soft targets.

use flowwarden_nn::{LabeledRows, Layer, Network, Predictor, QuantizedNetwork, TrainingLoop};
use serde_json::json;

use crate::cases::{ReferenceCase, load_cases, make_test_values, parse_config};

/// Networks with every layer type, wide enough to be pruned and quantized.
fn make_wide_cases() -> Vec<ReferenceCase> {
    let block = |kind: &str, filters: usize, stride: usize| {
        [
            json!({ "type": kind, "filters": filters, "stride": stride }),
            json!({ "type": "batch-norm" }),
            json!({ "type": "leaky-relu", "slope": 0.2 }),
        ]
    };
    let rest = json!([
        { "type": "max-pool" }, { "type": "batch-norm" }, { "type": "keep", "name": "a" }, { "type": "dense", "units": 48 },
        { "type": "leaky-relu", "slope": 0.1 }, { "type": "dense" }, { "type": "concat", "name": "a" },
    ]);
    let ends =
        [json!({ "type": "dense", "units": 3 }), json!({ "type": "forest", "trees": 2, "depth": 2, "features": 1.0 })];
    let starts = [
        [&block("conv", 32, 1)[..], &[json!({ "type": "depthwise" })], &block("conv", 32, 2)].concat(),
        [block("conv2d", 16, 1), block("conv2d", 32, 1)].concat(),
    ];
    let case = |(start, end): (Vec<_>, _)| {
        let layers =
            serde_json::from_value([start, rest.as_array().unwrap().clone(), vec![end]].concat().into()).unwrap();
        ReferenceCase { inputs: 22, layers, ..load_cases().remove(0) }
    };
    starts.into_iter().zip(ends).map(case).collect()
}

fn compute_outputs(predictor: &Predictor, network: &Network, rows: &[f32]) -> Vec<f32> {
    let mut outputs = vec![0.0; rows.len() / network.input_count() * network.output_count()];
    predictor.forward(rows, &mut outputs);
    outputs
}

/// The Euclidean distance between `a` and `b`, divided by the norm of `a`.
fn relative_error(a: &[f32], b: &[f32]) -> f32 {
    (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / a.iter().map(|a| a * a).sum::<f32>()).sqrt()
}

fn count_weights(network: &Network) -> usize {
    network.tensors().iter().map(|tensor| tensor.values.len()).sum()
}

#[test]
fn pruning_removes_dead_channels_and_preserves_outputs() {
    for case in make_wide_cases() {
        // Zero the output of every second channel of the hidden layers.
        let original = case.build_network();
        let values = original.tensors().iter().map(|tensor| {
            let is_zeroed = tensor.layer + 1 < case.layers.len() && tensor.name != "variance";
            tensor
                .values
                .iter()
                .enumerate()
                .map(|(index, &value)| if is_zeroed && index % 2 == 1 { 0.0 } else { value })
                .collect()
        });
        let network = Network::with_values(case.inputs, case.layers.clone(), values.collect()).unwrap();
        let rows = make_test_values(200 * case.inputs, 7);
        let pruned = network.prune(0.5, &rows).unwrap();
        assert!(
            count_weights(&pruned) * 3 < count_weights(&network),
            "{} of {}",
            count_weights(&pruned),
            count_weights(&network)
        );
        let [before, after] =
            [&network, &pruned].map(|network| compute_outputs(&Predictor::new(network), network, &rows));
        assert!(relative_error(&before, &after) < 1e-5, "{}", relative_error(&before, &after));
    }
}

#[test]
fn any_network_is_pruned_or_refused_by_layer() {
    for case in load_cases() {
        let (network, rows) = (case.build_network(), case.make_rows());
        if let Some(layer) = case.layers.iter().find(|layer| !layer.supports_pruning()) {
            assert!(network.prune(0.5, &rows).is_err_and(|error| error.to_string().contains(layer.kind())));
            continue;
        }
        assert_eq!(network.prune(1.0, &rows).unwrap().tensor_values(), network.tensor_values(), "{}", case.name);
        assert_eq!(network.prune(0.01, &rows).unwrap().output_count(), network.output_count(), "{}", case.name);
    }
}

#[test]
fn int8_outputs_are_close_and_independent_of_the_batch() {
    for case in make_wide_cases() {
        let (network, rows) = (case.build_network(), make_test_values(300 * case.inputs, 8));
        let quantized = QuantizedNetwork::calibrate(&network, &make_test_values(300 * case.inputs, 7)).unwrap();
        assert!(quantized.quantized_layers().iter().filter(|layer| layer.input_params.is_some()).count() >= 3);
        let predictor = Predictor::from_quantized(&quantized);
        let (exact, approximate) =
            (compute_outputs(&Predictor::new(&network), &network, &rows), compute_outputs(&predictor, &network, &rows));
        assert!(
            (1e-5..0.03).contains(&relative_error(&exact, &approximate)),
            "{}",
            relative_error(&exact, &approximate)
        );
        let single_row_outputs: Vec<f32> =
            rows.chunks(case.inputs).take(9).flat_map(|row| compute_outputs(&predictor, &network, row)).collect();
        assert_eq!(single_row_outputs, approximate[..single_row_outputs.len()]);
    }
}

#[test]
fn int8_layers_support_channel_counts_not_divisible_by_four() {
    let layers = json!([
        { "type": "dense", "units": 23 }, { "type": "conv2d", "filters": 121 }, { "type": "conv2d", "filters": 7, "stride": 2 },
        { "type": "dense", "units": 19 }, { "type": "dense", "units": 3 },
    ]);
    let network =
        ReferenceCase { inputs: 9, layers: serde_json::from_value(layers).unwrap(), ..load_cases().remove(0) }
            .build_network();
    let rows = make_test_values(900, 7);
    let quantized = QuantizedNetwork::calibrate(&network, &rows).unwrap();
    assert_eq!(
        quantized
            .quantized_layers()
            .iter()
            .filter(|layer| layer.input_params.is_some_and(|params| params.zero_point > 0))
            .count(),
        3
    );
    let [exact, approximate] = [Predictor::new(&network), Predictor::from_quantized(&quantized)]
        .map(|predictor| compute_outputs(&predictor, &network, &rows));
    assert!(relative_error(&exact, &approximate) < 0.03, "{}", relative_error(&exact, &approximate));
}

/// The largest inputs and weights are where a processor without VNNI could saturate.
#[test]
fn int8_product_is_exact_at_the_extremes() {
    let layers = vec![Layer::dense(40), Layer::Relu {}, Layer::dense(40), Layer::dense(40)];
    let identity: Vec<f32> = (0..1600).map(|index| f32::from(index / 40 == index % 40)).collect();
    let weight: Vec<f32> = (0..1600)
        .map(|index| if index < 800 { [63.0, -63.0][index % 2] } else { (index % 127) as f32 - 63.0 })
        .collect();
    let values = vec![identity.clone(), vec![0.0; 40], weight, vec![0.0; 40], identity, vec![0.0; 40]];
    let network = Network::with_values(40, layers, values).unwrap();
    let rows: Vec<f32> = (0..400).map(|index| if index % 40 < 30 { 255.0 } else { (index * 7 % 256) as f32 }).collect();
    let predictor = Predictor::from_quantized(&QuantizedNetwork::calibrate(&network, &rows).unwrap());
    assert_eq!(
        compute_outputs(&predictor, &network, &rows),
        compute_outputs(&Predictor::new(&network), &network, &rows)
    );
}

#[test]
fn network_fits_soft_targets() {
    for probabilities in [&[0.3, 0.7, 0.9, 0.1][..], &[0.2, 0.3, 0.5, 0.6, 0.3, 0.1]] {
        let data = LabeledRows { rows: &[0.0, 1.0], labels: &[0, 0], weights: None, soft_targets: Some(probabilities) };
        let mut training = TrainingLoop::new(
            &parse_config(json!({ "epochs": 600, "rate": 0.05, "patience": 0 })),
            1,
            probabilities.len() / 2,
            1,
        )
        .unwrap();
        while !training.is_finished() {
            training.step(data, None).unwrap();
        }
        let mut predicted = vec![0.0; probabilities.len()];
        Predictor::new(&training.best_network().unwrap()).predict(data.rows, &mut predicted);
        assert!(relative_error(probabilities, &predicted) < 0.01, "{predicted:?}");
    }
}
