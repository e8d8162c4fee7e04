//! Detects lasting drift in the distribution of the model's inputs.

use std::collections::BTreeMap;

use flowwarden_common::time::{DAY, Micros};
use flowwarden_flows::features::{FEATURES, Feature, FeatureSet, FeatureType, Features};
use serde::{Deserialize, Serialize};

/// A change is reported as drift after this many days.
pub const LASTING_DAYS: u32 = 3;
/// The population stability index above which a feature has drifted; the conventional threshold of a major shift is
/// 0.25.
const DRIFT_THRESHOLD: f32 = 0.5;
/// A histogram with fewer flows is not compared.
const MIN_FLOWS: u32 = 200;
const BIN_COUNT: usize = 20;

/// A lasting change in the traffic. It is not an alert, and suggests relearning the baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// When it was detected.
    pub at: Micros,
    /// A sentence that describes the change.
    pub text: String,
}

type Histogram = [u32; BIN_COUNT];

/// Histograms of the features of unflagged flows: the reference from the learning period, and the current day's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriftMonitor {
    /// The latest set that has contributed to `learned`. A feature of a later set has no reference, and is not compared.
    #[serde(default)]
    feature_set: FeatureSet,
    learned: BTreeMap<String, Histogram>,
    #[serde(skip)]
    today: Vec<Histogram>,
    #[serde(skip)]
    day_began: Option<Micros>,
    #[serde(skip)]
    days_moved: u32,
}

impl DriftMonitor {
    pub fn add_row(&mut self, features: &Features) {
        self.today.resize(FEATURES.len(), [0; BIN_COUNT]);
        for ((histogram, value), feature) in self.today.iter_mut().zip(features.values()).zip(FEATURES) {
            // Bin 0 is for missing values. A level has its own bin; those of numbers grow by a factor of four from 1/16.
            let bin = match feature.kind {
                _ if value.is_nan() => 0,
                FeatureType::Category(_) => 1 + value as usize,
                FeatureType::Number => 1 + ((16.0 * value) as u64).saturating_add(1).ilog2() as usize / 2,
            };
            histogram[bin.min(BIN_COUNT - 1)] = histogram[bin.min(BIN_COUNT - 1)].saturating_add(1);
        }
    }

    /// Adds the rows counted since the last call to the reference.
    pub fn merge_into_reference(&mut self) {
        self.feature_set = self.feature_set.max(FeatureSet::CURRENT);
        for (feature, today) in FEATURES.iter().zip(self.today.drain(..)) {
            let learned = self.learned.entry(get_histogram_key(feature)).or_default();
            learned.iter_mut().zip(today).for_each(|(total, new)| *total = total.saturating_add(new));
        }
    }

    /// At the end of each day, compares that day's histograms with the reference. Returns a description of a drift.
    pub fn check_drift(&mut self, now: Micros) -> Option<String> {
        if (0..DAY).contains(&(now - *self.day_began.get_or_insert(now))) {
            return None;
        }
        self.day_began = Some(now);
        // Cumulative counts since a channel's first flow grow on any network, so they are excluded.
        let is_steady = |name: &str| {
            !["_1d", "_age", "_novelty", "_exchanges", "_run", "_for"].iter().any(|suffix| name.ends_with(suffix))
        };
        let index = |feature: &Feature, today: &Histogram| {
            self.learned.get(&get_histogram_key(feature)).and_then(|learned| compute_stability_index(learned, today))
        };
        let today = std::mem::take(&mut self.today);
        let indices = FEATURES.iter().zip(&today).filter(|(feature, _)| is_steady(feature.name));
        let mut indices: Vec<_> =
            indices.filter_map(|(feature, today)| Some((index(feature, today)?, feature.description))).collect();
        indices.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.days_moved = if indices.get(indices.len() / 4)?.0 > DRIFT_THRESHOLD { self.days_moved + 1 } else { 0 };
        let text = format!(
            "for {LASTING_DAYS} days the traffic has differed from what was learned, most of all in {}",
            indices[0].1
        );
        (self.days_moved == LASTING_DAYS).then_some(text)
    }
}

/// The first release binned levels like numbers under the feature's name, and those histograms are not compared.
fn get_histogram_key(feature: &Feature) -> String {
    match feature.kind {
        FeatureType::Category(_) => format!("{} by level", feature.name),
        FeatureType::Number => feature.name.into(),
    }
}

fn compute_stability_index(learned: &Histogram, today: &Histogram) -> Option<f32> {
    let shares = |histogram: &Histogram| {
        let total: f32 = histogram.iter().map(|&count| count as f32).sum();
        (total >= MIN_FLOWS as f32).then(|| histogram.map(|count| (count as f32 / total).max(0.001)))
    };
    Some(
        shares(learned)?
            .into_iter()
            .zip(shares(today)?)
            .map(|(reference_share, now)| (now - reference_share) * (now / reference_share).ln())
            .sum(),
    )
}
