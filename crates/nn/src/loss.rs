//! Weighted cross-entropy, focal loss and mean squared error.

use pulp::Simd;

use crate::kernel::{Vector, dispatch, exp, for_each_vector};

/// The targets of a batch.
#[derive(Clone, Copy, Debug)]
pub enum Targets<'a> {
    /// Class labels, for cross-entropy: after a sigmoid if there is one output, and otherwise after a softmax.
    Classes {
        /// The class of each row.
        labels: &'a [u32],
        /// The sample weights, which multiply each row's loss before the mean over rows is taken.
        weights: Option<&'a [f32]>,
    },
    /// Class labels, for the focal loss.
    Focal {
        /// The class of each row.
        labels: &'a [u32],
        /// The sample weights, as for `Classes`.
        weights: Option<&'a [f32]>,
        /// The focusing exponent.
        gamma: f32,
    },
    /// Soft targets, such as a teacher's class probabilities, for cross-entropy.
    Soft {
        /// The class probabilities, row-major.
        probabilities: &'a [f32],
        /// The sample weights, as for `Classes`.
        weights: &'a [f32],
    },
    /// The target value of each output, for the mean squared error.
    Values(&'a [f32]),
}

impl Targets<'_> {
    /// Returns the mean loss of `outputs`, which has `width` values per row, and writes its gradient.
    pub(crate) fn compute_loss(self, outputs: &[f32], width: usize, gradient: &mut Vec<f32>) -> f32 {
        let mut total = 0.0;
        match self {
            Self::Values(values) => {
                assert_eq!(values.len(), outputs.len(), "one target for each output");
                gradient.resize(outputs.len(), 0.0);
                let scale = 1.0 / outputs.len() as f32;
                for ((gradient, output), value) in gradient.iter_mut().zip(outputs).zip(values) {
                    *gradient = 2.0 * scale * (output - value);
                    total += f64::from(scale * (output - value).powi(2));
                }
            }
            Self::Classes { labels, weights } => {
                assert_eq!(labels.len() * width, outputs.len(), "one label for each row");
                total = compute_cross_entropy(outputs, width, weights, gradient, |row| [(labels[row] as usize, 1.0)]);
            }
            Self::Focal { labels, weights, gamma } => {
                // The focal loss's gradient is that of cross-entropy, times a factor for each row.
                Self::Classes { labels, weights }.compute_loss(outputs, width, gradient);
                let mut probabilities = vec![0.0; width.max(2)];
                for (row, (logits, gradient)) in outputs.chunks(width).zip(gradient.chunks_mut(width)).enumerate() {
                    softmax(logits, width, &mut probabilities);
                    let cross_entropy = f64::from(make_cross_entropy(logits, &probabilities)(labels[row] as usize));
                    let (error, gamma) = ((-(-cross_entropy).exp_m1()).max(1e-12), f64::from(gamma));
                    let focus = error.powf(gamma);
                    let factor = focus * (1.0 + gamma * (1.0 - error) * cross_entropy / error);
                    for gradient in gradient {
                        *gradient *= if factor < 1e-15 { 0.0 } else { factor as f32 };
                    }
                    let weight = f64::from(weights.map_or(1.0, |weights| weights[row]));
                    total += weight * focus * cross_entropy / labels.len() as f64;
                }
            }
            Self::Soft { probabilities, weights } => {
                let class_count = width.max(2);
                assert_eq!(
                    probabilities.len() / class_count * width,
                    outputs.len(),
                    "one probability for each class of each row"
                );
                let get_targets =
                    |row: usize| probabilities[row * class_count..][..class_count].iter().copied().enumerate();
                total = compute_cross_entropy(outputs, width, Some(weights), gradient, get_targets);
            }
        }
        total as f32
    }
}

/// Returns the mean loss and writes its gradient. `get_targets` returns the `(class, probability)` pairs of a row.
fn compute_cross_entropy<I: IntoIterator<Item = (usize, f32)>>(
    outputs: &[f32],
    width: usize,
    weights: Option<&[f32]>,
    gradient: &mut Vec<f32>,
    get_targets: impl Fn(usize) -> I,
) -> f64 {
    let (row_count, class_count, mut total) = (outputs.len() / width, width.max(2), 0.0);
    gradient.resize(row_count * class_count, 0.0);
    softmax(outputs, width, gradient);
    for (row, (logits, probabilities)) in outputs.chunks(width).zip(gradient.chunks_mut(class_count)).enumerate() {
        let scale = weights.map_or(1.0, |weights| weights[row]) / row_count as f32;
        let class_loss = make_cross_entropy(logits, probabilities);
        for (class, probability) in get_targets(row) {
            total += f64::from(scale * probability * class_loss(class));
            probabilities[class] -= probability;
        }
        probabilities.iter_mut().for_each(|probability| *probability *= scale);
    }
    if width == 1 {
        (0..row_count).for_each(|row| gradient[row] = gradient[2 * row + 1]);
        gradient.truncate(row_count);
    }
    total
}

/// A single output is the logit of the second class, with the logit of the first class fixed at zero.
fn get_logit(logits: &[f32], class: usize) -> f32 {
    if let [second] = *logits { [0.0, second][class] } else { logits[class] }
}

/// Returns a function from a class to the row's cross-entropy. It is accurate even if that class's probability
/// underflowed to zero.
pub(crate) fn make_cross_entropy<'a>(logits: &'a [f32], probabilities: &[f32]) -> impl Fn(usize) -> f32 + use<'a> {
    let best = (1..probabilities.len())
        .fold(0, |best, class| if probabilities[class] > probabilities[best] { class } else { best });
    let log_probability = probabilities[best].ln();
    move |class| get_logit(logits, best) - get_logit(logits, class) - log_probability
}

/// Writes the class probabilities of rows of `width` logits.
pub(crate) fn softmax(logits: &[f32], width: usize, probabilities: &mut [f32]) {
    dispatch!(|simd| softmax_with(simd, logits, width, probabilities));
}

#[inline(always)]
fn softmax_with<S: Simd>(simd: S, logits: &[f32], width: usize, probabilities: &mut [f32]) {
    let class_count = width.max(2);
    for (row, row_logits) in logits.chunks_exact(width).enumerate() {
        if let [second] = *row_logits {
            probabilities[2 * row..][..2].copy_from_slice(&[-second.max(0.0), second - second.max(0.0)]);
            continue;
        }
        let mut max_logit = row_logits[0];
        for &logit in row_logits {
            max_logit = if logit > max_logit { logit } else { max_logit };
        }
        for_each_vector(
            simd,
            width,
            #[inline(always)]
            |lane| {
                lane.store(probabilities, row * width, lane.load(logits, row * width) - Vector::splat(simd, max_logit));
            },
        );
    }
    for probability in probabilities.iter_mut() {
        // Smaller probabilities would only produce subnormal gradients.
        *probability = if *probability < -50.0 { 0.0 } else { exp(*probability) };
    }
    for row in probabilities.chunks_exact_mut(class_count) {
        let total: f32 = row.iter().sum();
        for probability in row {
            *probability /= total;
        }
    }
}
