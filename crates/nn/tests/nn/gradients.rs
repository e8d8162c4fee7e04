//! Every layer's gradient against finite differences of the loss.

use flowwarden_nn::{Layer, Network, Optimizer, Targets, Trainer};

use crate::cases::{ROW_COUNT, ReferenceCase, load_cases};

const STEP_SIZES: [f32; 4] = [1e-2, 2e-3, 4e-4, 1e-4];

/// Returns the loss with its L2 penalty, and its gradient. An SGD step with learning rate 0 stores the gradient as the
/// velocity.
fn compute_loss_and_gradients(case: &ReferenceCase, values: &[Vec<f32>]) -> (f64, Vec<Vec<f32>>) {
    let network = Network::with_values(case.inputs, case.layers.clone(), values.to_vec()).unwrap();
    let mut trainer = Trainer::new(&network, Optimizer::Sgd { momentum: 0.0 }, 5);
    let mut loss = f64::from(case.with_batch(network.class_count(), |rows, targets| trainer.step(rows, targets, 0.0)));
    for tensor in network.tensors().iter().filter(|tensor| tensor.name == "weight") {
        if let Layer::Dense { l2, .. } | Layer::Conv { l2, .. } = case.layers[tensor.layer] {
            loss += f64::from(l2) * tensor.values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        }
    }
    let [gradients, _] = trainer.export_moments();
    (loss, gradients)
}

fn assert_gradients_match(case: &ReferenceCase) {
    let mut values = case.build_network().tensor_values();
    let (_, gradients) = compute_loss_and_gradients(case, &values);
    for (tensor, gradient) in gradients.iter().enumerate() {
        let steepest = (0..gradient.len()).max_by(|&a, &b| gradient[a].abs().total_cmp(&gradient[b].abs())).unwrap();
        for index in [0, gradient.len() / 2, gradient.len() - 1, steepest] {
            let (original, analytic) = (values[tensor][index], f64::from(gradient[index]));
            // A large step may cross the kink of a ReLU and a small one is dominated by rounding error, so one match
            // suffices.
            let differences = STEP_SIZES.map(|step| {
                let [above, below] = [original + step, original - step].map(|perturbed| {
                    values[tensor][index] = perturbed;
                    compute_loss_and_gradients(case, &values).0
                });
                (above - below) / f64::from(2.0 * step)
            });
            values[tensor][index] = original;
            let agrees = differences.iter().zip(STEP_SIZES).any(|(difference, step)| {
                (difference - analytic).abs() < f64::from(3e-7 / step) + 0.01 * analytic.abs()
            });
            assert!(agrees, "{}, tensor {tensor}[{index}]: {analytic} against {differences:?}", case.name);
        }
    }
}

#[test]
fn every_layer_gradient_matches_finite_differences() {
    load_cases().iter().for_each(assert_gradients_match);
}

/// A large batch sums its gradients in blocks of rows, and a recurrent layer then takes its steps one at a time.
#[test]
fn repeating_a_batch_does_not_change_its_gradient() {
    for case in load_cases().iter().filter(|case| case.name != "reconstruction") {
        let network = case.build_network();
        let labels: Vec<_> = (0..ROW_COUNT).map(|row| (row % network.class_count()) as u32).collect();
        let [expected, actual] = [1, 157].map(|count| {
            let mut trainer = Trainer::new(&network, Optimizer::Sgd { momentum: 0.0 }, 5);
            let targets = Targets::Classes { labels: &labels.repeat(count), weights: None };
            trainer.step(&case.make_rows().repeat(count), targets, 0.0);
            trainer.export_moments()[0].concat()
        });
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            assert!(
                (actual - expected).abs() < 1e-4 + 1e-3 * expected.abs(),
                "{}[{index}]: {actual}, {expected}",
                case.name
            );
        }
    }
}

#[test]
fn dropout_uses_the_same_mask_in_both_passes() {
    let mut case = load_cases().swap_remove(0);
    case.layers.insert(2, Layer::Dropout { rate: 0.4 });
    assert_gradients_match(&case);
}
