//! A bottom-k sketch of a model's training rows, to detect overlap with other rows.

use std::collections::BTreeSet;

use flowwarden_tables::{Column, row_hashes};
use serde::{Deserialize, Serialize};

use crate::Tensor;

const SKETCH_SIZE: usize = 512;
/// The minimum number of sampled rows for an estimate.
const MIN_SAMPLE_SIZE: usize = 10;

/// The lowest row hashes in ascending order: a uniform sample that another table's rows can be checked against.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowSketch(Tensor<u32>);

/// Only 32 bits are kept, so that a hash does not identify its row.
fn hash_rows(columns: &[Column]) -> impl Iterator<Item = u32> {
    let values: Vec<&[f32]> = columns.iter().map(|column| &column.values[..]).collect();
    row_hashes(&values, values.first().map_or(0, |values| values.len())).into_iter().map(|hash| (hash[0] >> 32) as u32)
}

impl RowSketch {
    pub fn from_columns(columns: &[Column]) -> Self {
        let (mut lowest, mut limit) = (BTreeSet::new(), u32::MAX);
        for hash in hash_rows(columns) {
            if hash < limit && lowest.insert(hash) && lowest.len() > SKETCH_SIZE {
                limit = lowest.pop_last().unwrap_or(limit);
            }
        }
        Self(Tensor(lowest.into_iter().collect()))
    }

    pub fn estimate_containment(&self, columns: &[Column]) -> Option<f64> {
        let limit = self.0.get(SKETCH_SIZE - 1).copied().unwrap_or(u32::MAX);
        let sample: BTreeSet<u32> = hash_rows(columns).filter(|&hash| hash <= limit).collect();
        let shared_count = sample.iter().filter(|hash| self.0.binary_search(hash).is_ok()).count();
        (sample.len() >= MIN_SAMPLE_SIZE).then(|| shared_count as f64 / sample.len() as f64)
    }
}
