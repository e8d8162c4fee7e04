//! How well the attack probabilities match the observed frequencies.

use serde::Serialize;

const BIN_COUNT: usize = 10;

/// The rows whose attack probability is in one tenth of the range.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ReliabilityBin {
    /// The number of rows.
    pub rows: u64,
    /// Their mean attack probability.
    pub mean_probability: f64,
    /// The fraction of them that are attacks.
    pub attack_rate: f64,
}

/// The calibration of attack probabilities.
#[derive(Clone, Debug, Serialize)]
pub struct Calibration {
    /// The mean squared difference between the probability and the label.
    pub brier_score: f64,
    /// The points of the reliability plot: the bins that have rows, in ascending order.
    pub reliability: Vec<ReliabilityBin>,
}

impl Calibration {
    /// Takes each row's attack probability, whether it is an attack, and its count. Returns `None` if there are no rows,
    /// or a score is not a probability.
    pub fn new(rows: impl IntoIterator<Item = (f32, bool, u32)>) -> Option<Self> {
        let (mut bins, mut squared_error) = (vec![ReliabilityBin::default(); BIN_COUNT], 0.0);
        for (score, is_attack, count) in rows {
            let probability = Some(f64::from(score)).filter(|score| (0.0..=1.0).contains(score))?;
            let (label, weight) = (f64::from(is_attack), f64::from(count));
            let bin = &mut bins[((probability * BIN_COUNT as f64).ceil() as usize).saturating_sub(1)];
            bin.rows += u64::from(count);
            bin.mean_probability += weight * probability;
            bin.attack_rate += weight * label;
            squared_error += weight * (probability - label).powi(2);
        }
        bins.retain(|bin| bin.rows > 0);
        for bin in &mut bins {
            bin.mean_probability /= bin.rows as f64;
            bin.attack_rate /= bin.rows as f64;
        }
        let row_count: u64 = bins.iter().map(|bin| bin.rows).sum();
        (row_count > 0).then(|| Self { brier_score: squared_error / row_count as f64, reliability: bins })
    }
}
