//! The test rows of a split that are copies or near-copies of training rows.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::duplicates::canonical_bits;
use crate::{Table, take};

/// The maximum number of distinct test rows from which the fraction of near-copies is estimated.
const MAX_SAMPLE_ROWS: usize = 4096;
/// With fewer features, rows that differ in one of them are not similar.
const MIN_NEAR_COPY_FEATURES: usize = 8;

/// What the test rows share with the training rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overlap {
    /// The fraction of the test rows whose features and label equal those of a training row.
    pub copies: f64,
    /// The fraction of the distinct test rows that differ from some training row in at most one feature. `None` for a
    /// table of fewer than 8 features.
    pub near_copies: Option<f64>,
}

/// A hash of one cell. A row's hash is the sum over its cells, so that one column can be subtracted.
fn hash_cell(column: usize, value: f32) -> u64 {
    let mixed = ((column as u64) << 32 | u64::from(canonical_bits(value))).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ mixed >> 32
}

impl Overlap {
    /// Compares the rows `test` with the rows `train`. `first_equal_rows` is [`Table::first_equal_rows`].
    pub fn measure(table: &Table, first_equal_rows: &[u32], train: &[u32], test: &[u32]) -> Self {
        let get_key = |&row: &u32| (first_equal_rows[row as usize], table.labels[row as usize]);
        let training_keys: HashSet<_> = train.iter().map(get_key).collect();
        let copy_count = test.iter().filter(|row| training_keys.contains(&get_key(row))).count();
        let [train_groups, test_groups] = [train, test].map(|rows| {
            let mut groups = take(first_equal_rows, rows);
            groups.par_sort_unstable();
            groups.dedup();
            groups
        });
        let step = test_groups.len().div_ceil(MAX_SAMPLE_ROWS).max(1);
        let sample: Vec<u32> = test_groups.into_iter().step_by(step).collect();
        Self {
            copies: copy_count as f64 / test.len().max(1) as f64,
            near_copies: (table.columns.len() >= MIN_NEAR_COPY_FEATURES && !sample.is_empty())
                .then(|| count_near_copies(table, &train_groups, &sample) as f64 / sample.len() as f64),
        }
    }
}

/// Counts the rows of `test` that equal a row of `train` in all features but one.
fn count_near_copies(table: &Table, train: &[u32], test: &[u32]) -> usize {
    let [train_hashes, test_hashes] = [train, test].map(|rows| {
        let mut hashes = vec![0_u64; rows.len()];
        for (index, column) in table.columns.iter().enumerate() {
            for (hash, &row) in hashes.iter_mut().zip(rows) {
                *hash = hash.wrapping_add(hash_cell(index, column.values[row as usize]));
            }
        }
        hashes
    });
    let match_without_column = |index: usize| {
        let values = &table.columns[index].values;
        let subtract_column = |(hash, &row): (&u64, &u32)| hash.wrapping_sub(hash_cell(index, values[row as usize]));
        let keys: Vec<u64> = test_hashes.iter().zip(test).map(subtract_column).collect();
        let mut is_matched: HashMap<u64, bool> = keys.iter().map(|&key| (key, false)).collect();
        for key in train_hashes.iter().zip(train).map(subtract_column) {
            if let Some(is_matched) = is_matched.get_mut(&key) {
                *is_matched = true;
            }
        }
        keys.iter().map(|key| is_matched[key]).collect::<Vec<bool>>()
    };
    let matches: Vec<Vec<bool>> = (0..table.columns.len()).into_par_iter().map(match_without_column).collect();
    (0..test.len()).filter(|&row| matches.iter().any(|is_matched| is_matched[row])).count()
}
