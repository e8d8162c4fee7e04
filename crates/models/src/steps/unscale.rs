//! Extracts the last scaling from fitted transforms, for a learner that can fold it into its weights.

use std::ops::RangeInclusive;

use super::{ColumnMap, Transform};

/// The maximum offset to fold into weights. It cancels in their sums, which costs about one digit of precision.
const MAX_OFFSET: f32 = 16.0;
/// A network clamps its inputs to ±10¹². With factors in this range, that bound stays far outside the training range
/// without causing overflow.
const FOLDABLE_FACTORS: RangeInclusive<f32> = 1e-6..=1e3;
const IDENTITY_SCALING: Scaling = (1.0, 0.0);

/// A factor and an offset.
type Scaling = (f32, f32);

/// Returns the transforms without their last scaling, and the equivalent factor and offset for each output column. A
/// column whose scaling is unsafe to fold keeps it. Returns `None` if later transforms do more than impute and select
/// columns.
pub(crate) fn extract_scaling(transforms: &[Transform]) -> Option<(Vec<Transform>, Vec<Scaling>)> {
    let is_scale = |map: &ColumnMap| matches!(map, ColumnMap::Scale { .. });
    let scaling_index =
        transforms.iter().rposition(|step| matches!(step, Transform::Map(maps) if maps.iter().any(is_scale)))?;
    let mut steps = transforms.to_vec();
    let [Transform::Map(scaling), later @ ..] = &mut steps[scaling_index..] else { return None };
    let extract = |map: &mut ColumnMap| match *map {
        ColumnMap::Scale { center, scale }
            if FOLDABLE_FACTORS.contains(&scale) && (center * scale).abs() <= MAX_OFFSET =>
        {
            *map = ColumnMap::Identity;
            (scale, -center * scale)
        }
        _ => IDENTITY_SCALING,
    };
    let mut factors: Vec<_> = scaling.iter_mut().map(extract).collect();
    for step in later {
        match step {
            Transform::Map(maps) => {
                for (map, &(factor, offset)) in
                    maps.iter_mut().zip(&factors).filter(|(_, scaling)| **scaling != IDENTITY_SCALING)
                {
                    match map {
                        ColumnMap::Identity => {}
                        ColumnMap::Fill { missing, low, high } => {
                            [missing, low, high].into_iter().for_each(|value| *value = (*value - offset) / factor);
                        }
                        _ => return None,
                    }
                }
            }
            Transform::Pick(picks) => {
                let propagate = |&(column, level): &(usize, Option<u32>)| {
                    Some(factors[column]).filter(|&scaling| level.is_none() || scaling == IDENTITY_SCALING)
                };
                factors = picks.iter().map(propagate).collect::<Option<_>>()?;
            }
            Transform::Project { .. } => return None,
        }
    }
    steps.retain(|step| !matches!(step, Transform::Map(maps) if maps.iter().all(|map| *map == ColumnMap::Identity)));
    Some((steps, factors))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Matrix, Tensor};

    #[test]
    fn extracted_factors_reproduce_the_scaling_and_skip_unsafe_columns() {
        let scale = |center, scale| ColumnMap::Scale { center, scale };
        let mut steps = vec![
            Transform::Map(vec![scale(4.0, 0.5), scale(1.7e9, 0.25), scale(0.0, 1e-12), ColumnMap::Identity]),
            Transform::Map(vec![ColumnMap::Fill { missing: 0.5, low: -2.0, high: 3.0 }; 4]),
            Transform::Pick(vec![(3, Some(1)), (2, None), (1, None), (0, None)]),
        ];
        let (remaining, factors) = extract_scaling(&steps).unwrap();
        assert_eq!(factors, [IDENTITY_SCALING, IDENTITY_SCALING, IDENTITY_SCALING, (0.5, -2.0)]);
        let rows = [[6.0, 1.7e9, 3e12, 1.0], [f32::NAN; 4], [f32::INFINITY; 4], [f32::NEG_INFINITY; 4]];
        let transform_rows =
            |steps| Transform::apply_all(steps, Matrix::from_row_major(rows.as_flattened(), 4)).to_row_major();
        let raw = transform_rows(&remaining);
        let rescaled = raw.iter().zip(factors.iter().cycle()).map(|(x, (factor, offset))| x * factor + offset);
        assert_eq!(rescaled.collect::<Vec<_>>(), transform_rows(&steps));

        let projection = Transform::Project { means: Tensor(vec![0.0; 4]), components: Tensor(vec![1.0; 4]) };
        steps.push(projection);
        assert!(extract_scaling(&steps).is_none());
        for unsupported in [Transform::Map(vec![ColumnMap::Log; 4]), Transform::Pick(vec![(0, Some(1))])] {
            assert!(extract_scaling(&[steps[0].clone(), unsupported]).is_none());
        }
    }
}
