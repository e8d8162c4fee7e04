//! Versioned sets of features.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{FEATURE_COUNT, FEATURES, Feature, Features};

/// The number of features in each set, by id from 1. To add features, append them to [`FEATURES`] and append the new
/// total here.
const FEATURE_COUNTS: [usize; 1] = [71];

const _: () = assert!(FEATURE_COUNTS[FEATURE_COUNTS.len() - 1] == FEATURE_COUNT, "new features need a new feature set");

/// A released list of features. Models, stored samples, evidence and drift histograms record the set that they use.
///
/// Sets are append-only: each is a prefix of the next, and a feature's name, levels and meaning never change. A changed
/// meaning gets a new name. A program can therefore compute every set up to [`Self::CURRENT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FeatureSet(pub u32);

impl FeatureSet {
    /// The set that this program computes.
    pub const CURRENT: Self = Self(FEATURE_COUNTS.len() as u32);

    /// The features of this set, in row order; `None` for a set of a later release.
    pub fn features(self) -> Option<&'static [Feature]> {
        let feature_count = FEATURE_COUNTS.get((self.0 as usize).checked_sub(1)?)?;
        Some(&FEATURES[..*feature_count])
    }

    /// Converts a row of this set to a row of the current set, in which the features added since are missing. `None`
    /// if the set is unknown or `values` has the wrong length.
    pub fn upgrade_row(self, values: &[f32]) -> Option<[f32; FEATURE_COUNT]> {
        let is_valid = self.features()?.len() == values.len();
        is_valid.then(|| std::array::from_fn(|index| values.get(index).copied().unwrap_or(f32::NAN)))
    }
}

/// The first set, which is that of any stored record that names none.
impl Default for FeatureSet {
    fn default() -> Self {
        Self(1)
    }
}

/// A list of the values, with null for a missing one. Sets are append-only, so its length identifies its set.
impl Serialize for Features {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.values().map(|value| value.is_finite().then_some(value)))
    }
}

impl<'de> Deserialize<'de> for Features {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = Vec::<Option<f32>>::deserialize(deserializer)?;
        Ok(Self::from_values(std::array::from_fn(|index| values.get(index).copied().flatten().unwrap_or(f32::NAN))))
    }
}

/// A row that is stored as a map from names to values, without the missing ones.
#[derive(Clone, Debug, Default)]
pub struct NamedFeatures(pub Features);

impl NamedFeatures {
    fn iter_present(&self) -> impl Iterator<Item = (&'static str, f32)> {
        FEATURES.iter().map(|feature| feature.name).zip(self.0.values()).filter(|(_, value)| value.is_finite())
    }
}

impl PartialEq for NamedFeatures {
    fn eq(&self, other: &Self) -> bool {
        self.iter_present().eq(other.iter_present())
    }
}

impl Serialize for NamedFeatures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter_present())
    }
}

impl<'de> Deserialize<'de> for NamedFeatures {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = BTreeMap::<String, f32>::deserialize(deserializer)?;
        Ok(Self(Features::from_values(std::array::from_fn(|index| {
            values.get(FEATURES[index].name).copied().unwrap_or(f32::NAN)
        }))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::FeatureType;

    /// Released models read these columns by name and these levels by index.
    #[test]
    fn the_first_set_never_changes() {
        let describe = |feature: &Feature| match feature.kind {
            FeatureType::Number => format!("{}\n", feature.name),
            FeatureType::Category(levels) => format!("{}: {}\n", feature.name, levels.join(" ")),
        };
        let actual: String = FeatureSet(1).features().unwrap().iter().map(describe).collect();
        assert_eq!(actual, include_str!("feature_set_1.txt"));
    }

    #[test]
    fn rows_of_unknown_sets_and_wrong_lengths_are_refused() {
        let row = [2.0; 71];
        assert_eq!(FeatureSet(1).upgrade_row(&row).unwrap()[..71], row);
        assert_eq!(FeatureSet(1).upgrade_row(&row[1..]), None);
        assert_eq!(FeatureSet(0).upgrade_row(&row), None);
        assert_eq!(FeatureSet(FeatureSet::CURRENT.0 + 1).upgrade_row(&row), None);
    }
}
