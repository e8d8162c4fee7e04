//! Steps that oversample minority classes, or clean the boundary between classes.

use rayon::prelude::*;
use serde::Deserialize;

use super::WorkContext;
use crate::error::{require, validate_neighbor_count};
use crate::resampling::{Interpolation, NeighborEditor, Oversampler, OversamplingMethod};
use crate::{Error, Matrix, Result, Samples};

/// The maximum number of values after oversampling: 4 GB.
const MAX_CELLS: usize = 1 << 30;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum TargetClasses {
    All,
    Smallest,
}

/// The configuration of every oversampling step.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OversamplingConfig {
    classes: TargetClasses,
    /// The target size of a class, as a fraction of the largest class.
    ratio: f64,
    #[serde(rename = "neighbours")]
    neighbor_count: usize,
}

impl Default for OversamplingConfig {
    fn default() -> Self {
        Self { classes: TargetClasses::All, ratio: 1.0, neighbor_count: Oversampler::DEFAULT_NEIGHBOR_COUNT }
    }
}

impl OversamplingConfig {
    pub(super) fn validate(&self) -> Result<()> {
        require(self.ratio > 0.0 && self.ratio <= 1.0, "`ratio` must be above 0 and at most 1")?;
        validate_neighbor_count(self.neighbor_count)
    }

    /// The number of rows to add to each class.
    fn count_rows_to_add(&self, classes: &[Vec<u32>]) -> Vec<usize> {
        let target = (classes.iter().map(Vec::len).max().unwrap_or(0) as f64 * self.ratio) as usize;
        let smallest = find_smallest_class(classes);
        let is_oversampled = |class: usize| {
            !classes[class].is_empty() && (self.classes == TargetClasses::All || Some(class) == smallest)
        };
        (0..classes.len())
            .map(|class| if is_oversampled(class) { target.saturating_sub(classes[class].len()) } else { 0 })
            .collect()
    }

    pub(super) fn oversample(
        &self,
        method: OversamplingMethod,
        samples: &mut Samples,
        context: WorkContext<'_>,
    ) -> Result<()> {
        let rows_to_add = self.count_rows_to_add(&samples.rows_by_class());
        let total = samples.len() + rows_to_add.iter().sum::<usize>();
        if total * samples.x.column_count() > MAX_CELLS {
            let hint = "lower the step's `ratio`, or cap the rows that are read per class";
            return Err(Error::Fit(format!("oversampling would make {total} rows, which is over 4 GB\n  {hint}")));
        }
        let oversampler = Oversampler { neighbor_count: self.neighbor_count, ..Oversampler::new(method) };
        let interpolations = oversampler.sample(&samples.x, &samples.labels, &rows_to_add, context)?;
        append_rows(samples, &interpolations);
        equalize_mean_weights(samples);
        Ok(())
    }
}

fn append_rows(samples: &mut Samples, interpolations: &[Interpolation]) {
    let mut x = Matrix::zeros(samples.len() + interpolations.len(), samples.x.column_count());
    let rows = x.row_count();
    x.values_mut().par_chunks_mut(rows).enumerate().for_each(|(index, column)| {
        let (old, (kept, new)) = (samples.x.column(index), column.split_at_mut(samples.len()));
        kept.copy_from_slice(old);
        for (new, interpolation) in new.chunks_mut(1024).zip(interpolations.chunks(1024)) {
            let mut values = [0.0; 1024];
            for (value, interpolation) in values.iter_mut().zip(interpolation) {
                let (from, to) = (old[interpolation.from as usize], old[interpolation.to as usize]);
                *value = if interpolation.from == interpolation.to {
                    from
                } else {
                    from + interpolation.fraction * (to - from)
                };
            }
            // Most one-hot indicators are zero for a whole class, and a page that is never written is never allocated.
            if values.iter().fold(0, |bits, value| bits | value.to_bits()) != 0 {
                new.copy_from_slice(&values[..new.len()]);
            }
        }
    });
    samples.x = x;
    for interpolation in interpolations {
        samples.labels.push(samples.labels[interpolation.from as usize]);
        samples.weights.push(samples.weights[interpolation.from as usize]);
    }
}

/// Scales the weights of each class to a mean of 1. Oversampling balances the row counts, which the weights of merged
/// duplicates would otherwise unbalance again.
fn equalize_mean_weights(samples: &mut Samples) {
    for (rows, total) in samples.rows_by_class().into_iter().zip(samples.class_weight_totals()) {
        let factor = (rows.len() as f64 / total) as f32;
        for row in rows {
            samples.weights[row as usize] *= factor;
        }
    }
}

/// The smallest class that has rows.
fn find_smallest_class(classes: &[Vec<u32>]) -> Option<usize> {
    (0..classes.len()).filter(|&class| !classes[class].is_empty()).min_by_key(|&class| classes[class].len())
}

/// Edited nearest neighbors: marks each row that has a neighbor of another class, except in the smallest class.
pub(super) fn mark_by_enn(samples: &Samples, neighbor_count: usize, context: WorkContext<'_>) -> Result<Vec<bool>> {
    let smallest = find_smallest_class(&samples.rows_by_class());
    let is_cleaned: Vec<bool> = (0..samples.class_count).map(|class| Some(class) != smallest).collect();
    NeighborEditor { neighbor_count, uses_mode: false }.mark_rows(&samples.x, &samples.labels, &is_cleaned, context)
}
