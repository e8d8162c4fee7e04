//! Transforms: the fitted steps that are applied to every input row of a model.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::error::require_consistent;
use crate::math::vectorized;
use crate::{Feature, FeatureKind, Matrix, Result, Tensor};

/// From this many rows on, columns are mapped in parallel. A prediction batch is smaller, and runs on one thread.
const MIN_PARALLEL_ROWS: usize = 4096;

/// An element-wise function. Each propagates missing values, unless its description says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ColumnMap {
    /// The identity.
    #[serde(rename = "same")]
    Identity,
    /// The identity, which turns a category index into a numeric feature.
    AsNumber,
    /// Replaces non-finite values.
    Fill {
        /// The replacement for NaN.
        missing: f32,
        /// The replacement for negative infinity.
        low: f32,
        /// The replacement for positive infinity.
        high: f32,
    },
    /// `(x - center) * scale`.
    Scale {
        /// The value that maps to 0.
        #[serde(rename = "centre")]
        center: f32,
        /// The factor.
        scale: f32,
    },
    /// Clamps to a range.
    Clip {
        /// The lower bound.
        low: f32,
        /// The upper bound.
        high: f32,
    },
    /// `ln(1 + |x|)`, with the sign of `x`.
    Log,
    /// The square root of `|x|`, with the sign of `x`.
    Sqrt,
    /// `((max(x, low) + shift)^power - 1) / power`.
    BoxCox {
        /// The minimum training value.
        low: f32,
        /// The offset that makes the training values positive.
        shift: f64,
        /// The exponent. 0 means the logarithm.
        power: f64,
    },
}

/// The maximum magnitude that a transform maps a finite value to, so that later products and sums stay finite.
pub const MAX_MAGNITUDE: f32 = 1e15;

impl ColumnMap {
    fn apply(self, values: &mut [f32]) {
        #[inline(always)]
        fn map_values(values: &mut [f32], map: impl Fn(f32) -> f32) {
            values.iter_mut().for_each(|value| *value = map(*value));
        }
        match self {
            Self::Identity | Self::AsNumber => {}
            Self::Fill { missing, low, high } => map_values(values, |x| match x {
                f32::INFINITY => high,
                f32::NEG_INFINITY => low,
                _ if x.is_nan() => missing,
                _ => x,
            }),
            Self::Scale { center, scale } => {
                map_values(values, |x| {
                    if x.is_infinite() { x } else { ((x - center) * scale).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE) }
                });
            }
            Self::Clip { low, high } => map_values(values, |x| if x.is_nan() { x } else { x.max(low).min(high) }),
            Self::Log => map_values(values, |x| x.abs().ln_1p().copysign(x)),
            Self::Sqrt => map_values(values, |x| x.abs().sqrt().copysign(x)),
            Self::BoxCox { low, shift, power } => map_values(values, |x| {
                let log = (f64::from(if x < low { low } else { x }) + shift).ln();
                (box_cox(log, power) as f32).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE)
            }),
        }
    }
}

/// The Box-Cox transform of the value whose logarithm is `log`.
pub(super) fn box_cox(log: f64, power: f64) -> f64 {
    if power == 0.0 { log } else { (power * log).exp_m1() / power }
}

/// A fitted step.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transform {
    /// One map per column.
    Map(Vec<ColumnMap>),
    /// For each output column, its input column and, for a one-hot indicator, the category that sets it.
    Pick(Vec<(usize, Option<u32>)>),
    /// A linear projection.
    Project {
        /// The mean that is first subtracted from each column.
        means: Tensor,
        /// For each output column, a weight for each input column.
        components: Tensor,
    },
}

impl Transform {
    /// Validates a deserialized transform against `input_count`, and returns its output count.
    pub fn validate(&self, input_count: usize) -> Result<usize> {
        let (is_valid, output_count) = match self {
            Self::Map(maps) => (maps.len() == input_count, input_count),
            Self::Pick(picks) => (picks.iter().all(|pick| pick.0 < input_count), picks.len()),
            Self::Project { means, components } => (
                means.len() == input_count && components.len().is_multiple_of(input_count),
                components.len() / input_count.max(1),
            ),
        };
        require_consistent(is_valid && output_count > 0, "steps").map(|()| output_count)
    }

    /// Transforms `x` in place. The contents of `scratch` are overwritten.
    pub fn apply(&self, x: &mut Matrix, scratch: &mut Matrix) {
        match self {
            Self::Map(maps) if x.row_count() >= MIN_PARALLEL_ROWS => {
                let rows = x.row_count();
                return x.values_mut().par_chunks_mut(rows).zip(maps).for_each(|(column, map)| map.apply(column));
            }
            Self::Map(maps) => return x.columns_mut().zip(maps).for_each(|(column, map)| map.apply(column)),
            Self::Pick(picks) => {
                scratch.reshape(x.row_count(), picks.len());
                for (target, &(column, level)) in scratch.columns_mut().zip(picks) {
                    match level {
                        None => target.copy_from_slice(x.column(column)),
                        Some(level) => {
                            target
                                .iter_mut()
                                .zip(x.column(column))
                                .for_each(|(target, &x)| *target = f32::from(x == level as f32));
                        }
                    }
                }
            }
            Self::Project { means, components } => {
                scratch.reshape(x.row_count(), components.len() / means.len());
                for (target, weights) in scratch.columns_mut().zip(components.chunks(means.len())) {
                    target.fill(0.0);
                    for ((source, &mean), &weight) in x.columns().zip(means.iter()).zip(weights) {
                        vectorized(
                            #[inline(always)]
                            || {
                                target
                                    .iter_mut()
                                    .zip(source)
                                    .for_each(|(target, &source)| *target += (source - mean) * weight)
                            },
                        );
                    }
                }
            }
        }
        std::mem::swap(x, scratch);
    }

    /// Applies a sequence of transforms.
    pub fn apply_all(transforms: &[Self], mut x: Matrix) -> Matrix {
        transforms.iter().for_each(|transform| transform.apply(&mut x, &mut Matrix::default()));
        x
    }

    /// The descriptions of the output columns.
    pub fn output_features(&self, inputs: &[Feature]) -> Vec<Feature> {
        let numeric = |name: String| Feature { name, kind: FeatureKind::Numeric };
        match self {
            Self::Map(maps) => {
                let mapped = |(inputs, map): (&Feature, &ColumnMap)| {
                    if *map == ColumnMap::AsNumber { numeric(inputs.name.clone()) } else { inputs.clone() }
                };
                inputs.iter().zip(maps).map(mapped).collect()
            }
            Self::Pick(picks) => {
                let picked = |&(column, level): &(usize, Option<u32>)| match (&inputs[column], level) {
                    (Feature { name, kind: FeatureKind::Categorical(levels) }, Some(level)) => {
                        let level = levels.get(level as usize).map_or("?", String::as_str);
                        Feature { name: format!("{name}={level}"), kind: FeatureKind::Indicator }
                    }
                    (Feature { name, .. }, Some(value)) => {
                        Feature { name: format!("{name}={value}"), kind: FeatureKind::Indicator }
                    }
                    (feature, None) => feature.clone(),
                };
                picks.iter().map(picked).collect()
            }
            Self::Project { means, components } => {
                (1..=components.len() / means.len()).map(|number| numeric(format!("component {number}"))).collect()
            }
        }
    }

    /// Maps the importance of each output column back to the input columns, preserving the sum. A component's
    /// importance is distributed by its squared weights.
    pub(crate) fn map_importance_to_inputs(&self, importance: Vec<f32>, input_count: usize) -> Vec<f32> {
        let mut inputs = vec![0.0; input_count];
        match self {
            Self::Map(_) => return importance,
            Self::Pick(picks) => picks.iter().zip(importance).for_each(|(pick, value)| inputs[pick.0] += value),
            Self::Project { components, .. } => {
                for (weights, value) in components.chunks(input_count).zip(importance) {
                    inputs.iter_mut().zip(weights).for_each(|(inputs, weight)| *inputs += value * weight * weight);
                }
            }
        }
        inputs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parallel_and_sequential_maps_are_equal() {
        let maps =
            [Transform::Map(vec![ColumnMap::Log, ColumnMap::Identity, ColumnMap::Scale { center: 3.0, scale: 0.5 }])];
        let transform_rows = |rows: &[f32]| Transform::apply_all(&maps, Matrix::from_row_major(rows, 3)).to_row_major();
        let rows: Vec<f32> = (0..3 * (MIN_PARALLEL_ROWS + 1)).map(|value| value as f32).collect();
        assert_eq!(transform_rows(&rows), rows.chunks(3 * 100).flat_map(transform_rows).collect::<Vec<_>>());
    }
}
