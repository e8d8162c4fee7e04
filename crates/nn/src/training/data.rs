//! Labeled rows: input validation, mini-batch sampling and evaluation.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::loss::{make_cross_entropy, softmax};
use crate::{Error, Network, Predictor, Result, Targets};

/// Rows with their class labels.
#[derive(Clone, Copy, Debug, Default)]
pub struct LabeledRows<'a> {
    /// The feature values, row-major.
    pub rows: &'a [f32],
    /// Each row's class.
    pub labels: &'a [u32],
    /// The sample weights. `None` means 1 for every row.
    pub weights: Option<&'a [f32]>,
    /// Each row's class probabilities, which replace its label as the training target. Validation uses the labels.
    pub soft_targets: Option<&'a [f32]>,
}

impl LabeledRows<'_> {
    pub(super) fn validate(self, network: &Network, split_name: &str) -> Result<()> {
        let (row_count, input_count, class_count) = (self.labels.len(), network.input_count(), network.class_count());
        let are_valid =
            |weights: &[f32]| weights.len() == row_count && weights.iter().all(|w| w.is_finite() && *w >= 0.0);
        let message = if row_count == 0 {
            format!("there are no {split_name} rows")
        } else if self.rows.len() != row_count * input_count {
            format!(
                "{row_count} {split_name} rows of {input_count} inputs are {} values, not {}",
                row_count * input_count,
                self.rows.len()
            )
        } else if let Some(label) = self.labels.iter().find(|&&label| label as usize >= class_count) {
            format!("a {split_name} row has class {label}, but the network has {class_count} classes")
        } else if let Some(index) = self.rows.iter().position(|value| !value.is_finite()) {
            format!(
                "input {} of {split_name} row {} is {}; impute it first",
                index % input_count + 1,
                index / input_count + 1,
                self.rows[index]
            )
        } else if self.soft_targets.is_some_and(|probabilities| probabilities.len() != row_count * class_count) {
            format!("each {split_name} row needs a probability for each of {class_count} classes")
        } else if !self.weights.is_none_or(are_valid) {
            format!("each {split_name} row needs one finite weight that is not negative")
        } else {
            return Ok(());
        };
        Err(Error::InvalidData(message))
    }
}

/// The shuffled row order of an epoch, and the buffers of one batch.
#[derive(Default)]
pub(super) struct BatchSampler {
    seed: Option<u64>,
    order: Vec<usize>,
    rows: Vec<f32>,
    labels: Vec<u32>,
    weights: Vec<f32>,
    soft_targets: Vec<f32>,
}

impl BatchSampler {
    pub fn is_unused(&self) -> bool {
        self.seed.is_none()
    }

    /// Gathers batch `index` of `batch_count` equal batches of `data`, shuffled by `seed`.
    pub fn gather_batch(
        &mut self,
        data: LabeledRows,
        seed: u64,
        index: usize,
        batch_count: usize,
    ) -> (&[f32], Targets<'_>) {
        let (row_count, width) = (data.labels.len(), data.rows.len() / data.labels.len());
        if self.seed.replace(seed) != Some(seed) {
            self.order.clear();
            self.order.extend(0..row_count);
            self.order.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        }
        self.rows.clear();
        self.labels.clear();
        self.weights.clear();
        self.soft_targets.clear();
        for &row in &self.order[index * row_count / batch_count..(index + 1) * row_count / batch_count] {
            self.rows.extend_from_slice(&data.rows[row * width..][..width]);
            self.labels.push(data.labels[row]);
            self.weights.push(data.weights.map_or(1.0, |weights| weights[row]));
            self.soft_targets.extend(
                data.soft_targets.and_then(|data| data.chunks(data.len() / row_count).nth(row)).unwrap_or_default(),
            );
        }
        let targets = match data.soft_targets {
            Some(_) => Targets::Soft { probabilities: &self.soft_targets, weights: &self.weights },
            None => Targets::Classes { labels: &self.labels, weights: Some(&self.weights) },
        };
        (&self.rows, targets)
    }
}

/// Returns the weighted mean loss and, unless `is_autoencoder`, the accuracy.
pub(super) fn evaluate_network(network: &Network, data: LabeledRows, is_autoencoder: bool) -> (f32, Option<f32>) {
    // One outlier must not determine the best epoch, so probabilities are clipped at 1e-7, as in Keras.
    const MAX_ROW_LOSS: f32 = 16.118;
    let (mut outputs, mut probabilities) =
        (vec![0.0; data.labels.len() * network.output_count()], vec![0.0; network.class_count()]);
    Predictor::new(network).forward(data.rows, &mut outputs);
    let (mut total_weight, mut loss_sum, mut correct_weight) = (0.0, 0.0, 0.0);
    for (row, (outputs, inputs)) in
        outputs.chunks(network.output_count()).zip(data.rows.chunks(network.input_count())).enumerate()
    {
        let (label, weight) = (data.labels[row] as usize, data.weights.map_or(1.0, |all| f64::from(all[row])));
        total_weight += weight;
        if is_autoencoder {
            let squared_error: f64 =
                outputs.iter().zip(inputs).map(|(output, input)| f64::from(output - input).powi(2)).sum();
            loss_sum += weight * squared_error / inputs.len() as f64;
        } else {
            softmax(outputs, outputs.len(), &mut probabilities);
            loss_sum += weight * f64::from(make_cross_entropy(outputs, &probabilities)(label).clamp(0.0, MAX_ROW_LOSS));
            correct_weight +=
                if probabilities.iter().all(|&probability| probability <= probabilities[label]) { weight } else { 0.0 };
        }
    }
    let total_weight = total_weight.max(f64::MIN_POSITIVE);
    ((loss_sum / total_weight) as f32, (!is_autoencoder).then_some((correct_weight / total_weight) as f32))
}
