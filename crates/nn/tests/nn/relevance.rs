//! Layer-wise relevance propagation, on every kind of layer.

use flowwarden_nn::{Layer, Network, Predictor, RelevancePropagator};

use crate::cases::{ROW_COUNT, load_cases, make_test_values};

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn factors_equal_the_gradient_when_epsilon_is_zero() {
    for case in load_cases() {
        let (network, rows) = (case.build_network(), case.make_rows());
        let (output_weights, direction) =
            (make_test_values(ROW_COUNT * network.output_count(), 60), make_test_values(rows.len(), 61));
        let (scores, factors) = RelevancePropagator::new(&network).compute_factors(&rows, &output_weights, 0.0);
        let scores_at = |step: f32| -> Vec<f32> {
            let perturbed: Vec<f32> = rows.iter().zip(&direction).map(|(x, d)| x + step * d).collect();
            let mut outputs = vec![0.0; output_weights.len()];
            Predictor::new(&network).forward(&perturbed, &mut outputs);
            outputs
                .chunks(network.output_count())
                .zip(output_weights.chunks(network.output_count()))
                .map(|(o, m)| dot(o, m))
                .collect()
        };
        let [below, center, above] = [-1e-3, 0.0, 1e-3].map(scores_at);
        let agrees = |&row: &usize| {
            assert!((scores[row] - center[row]).abs() < 1e-4, "{}", case.name);
            let slope = dot(&factors[row * case.inputs..][..case.inputs], &direction[row * case.inputs..]);
            ((above[row] - below[row]) / 2e-3 - slope).abs() < 0.01 * (1.0 + slope.abs())
        };
        // A step may cross a kink in one row.
        assert!((0..ROW_COUNT).filter(agrees).count() >= ROW_COUNT - 1, "{}", case.name);
    }
}

#[test]
fn relevance_is_conserved_without_biases() {
    let is_conserving = |layer: &Layer| layer.supports_relevance() && !matches!(layer, Layer::Forest { .. });
    for case in load_cases().iter().filter(|case| case.layers.iter().all(is_conserving)) {
        let (biased, rows) = (case.build_network(), case.make_rows());
        let values = biased.tensors().iter().map(|tensor| match tensor.name {
            "bias" | "shift" | "mean" => vec![0.0; tensor.values.len()],
            _ => tensor.values.clone(),
        });
        let network = Network::with_values(case.inputs, case.layers.clone(), values.collect()).unwrap();
        let (scores, factors) = RelevancePropagator::new(&network).compute_factors(
            &rows,
            &make_test_values(ROW_COUNT * network.output_count(), 60),
            0.0,
        );
        for (score, (row, factors)) in scores.iter().zip(rows.chunks(case.inputs).zip(factors.chunks(case.inputs))) {
            assert!((dot(row, factors) - score).abs() < 1e-4 * (1.0 + score.abs()), "{}", case.name);
        }
    }
}

/// The published form of the rule: each unit's relevance is distributed by `input * weight / (sum + ε sign sum)`.
#[test]
fn epsilon_rule_matches_its_definition() {
    let (layers, epsilon) = (vec![Layer::dense(6), Layer::Relu {}, Layer::dense(1)], 0.3);
    let values = vec![make_test_values(24, 1), make_test_values(6, 2), make_test_values(6, 3), make_test_values(1, 4)];
    let linear = |x: &[f32], weight: &[f32], bias: &[f32]| -> Vec<f32> {
        (0..bias.len())
            .map(|j| bias[j] + (0..x.len()).map(|i| x[i] * weight[i * bias.len() + j]).sum::<f32>())
            .collect()
    };
    let propagate = |x: &[f32], weight: &[f32], z: &[f32], relevance: &[f32]| -> Vec<f32> {
        let size = epsilon * (dot(z, z) / z.len() as f32).sqrt();
        let contribution =
            |i: usize, j: usize| x[i] * weight[i * z.len() + j] / (z[j] + size.copysign(z[j])) * relevance[j];
        (0..x.len()).map(|i| (0..z.len()).map(|j| contribution(i, j)).sum()).collect()
    };
    let x = make_test_values(4, 5);
    let first = linear(&x, &values[0], &values[1]);
    let hidden: Vec<f32> = first.iter().map(|z| z.max(0.0)).collect();
    let output = linear(&hidden, &values[2], &values[3]);
    let expected = propagate(&x, &values[0], &first, &propagate(&hidden, &values[2], &output, &output));
    let factors = RelevancePropagator::new(&Network::with_values(4, layers, values).unwrap())
        .compute_factors(&x, &[1.0], epsilon)
        .1;
    assert!(expected.iter().any(|relevance| relevance.abs() > 0.01));
    (0..4).for_each(|i| assert!((factors[i] * x[i] - expected[i]).abs() < 1e-6, "{factors:?} {expected:?}"));
}
