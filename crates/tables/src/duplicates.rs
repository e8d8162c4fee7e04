//! Detection of duplicate rows.

use std::collections::BTreeMap;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rayon::prelude::*;

use crate::split::Split;
use crate::{Column, Table, take};

const CHUNK_ROWS: usize = 4096;

/// The bits of `value`, with one representation for zero and one for NaN.
#[inline]
pub(crate) fn canonical_bits(value: f32) -> u32 {
    if value.is_nan() { u32::MAX } else { (value + 0.0).to_bits() }
}

/// A deterministic 128-bit hash of each row's values.
pub fn row_hashes(columns: &[&[f32]], row_count: usize) -> Vec<[u64; 2]> {
    let mut hashes = vec![[0x243f_6a88_85a3_08d3_u64, 0x1319_8a2e_0370_7344]; row_count];
    hashes.par_chunks_mut(CHUNK_ROWS).enumerate().for_each(|(chunk, hashes)| {
        for column in columns {
            for ([a, b], &value) in hashes.iter_mut().zip(&column[chunk * CHUNK_ROWS..]) {
                let product = u128::from(*a ^ u64::from(canonical_bits(value))) * 0x9e37_79b9_7f4a_7c15;
                (*a, *b) =
                    (*b ^ product as u64 ^ (product >> 64) as u64, b.rotate_left(23).wrapping_add(product as u64));
            }
        }
    });
    hashes
}

/// For each row, the index of the first row with the same value in every column; its own index unless it is a
/// duplicate.
pub fn first_equal_rows(columns: &[&[f32]], row_count: usize) -> Vec<u32> {
    // Comparing rows would touch one cache line per column, so their 128-bit hashes are compared instead.
    let hashes = row_hashes(columns, row_count);
    let mut seen = HashTable::<u32>::with_capacity(row_count);
    let hash = |&row: &u32| hashes[row as usize][0];
    (0..row_count as u32)
        .map(|row| match seen.entry(hash(&row), |&other| hashes[other as usize] == hashes[row as usize], hash) {
            Entry::Occupied(first) => *first.get(),
            Entry::Vacant(slot) => *slot.insert(row).get(),
        })
        .collect()
}

impl Table {
    /// For each row, the index of the first row with the same features, regardless of label.
    pub fn first_equal_rows(&self) -> Vec<u32> {
        first_equal_rows(&self.columns.iter().map(|column| &column.values[..]).collect::<Vec<_>>(), self.len())
    }

    /// For each row, the index of the first row with the same features and the same label.
    pub fn first_duplicate_rows(&self) -> Vec<u32> {
        let labels: Vec<f32> = self.labels.iter().map(|&label| label as f32).collect();
        let columns: Vec<&[f32]> = self.columns.iter().map(|column| &column.values[..]).chain([&labels[..]]).collect();
        first_equal_rows(&columns, self.len())
    }

    /// The indices of the rows that duplicate no earlier row in both features and label.
    pub fn distinct_rows(&self) -> Vec<u32> {
        find_first_rows(&self.first_duplicate_rows())
    }

    /// Those of `rows` that duplicate no earlier one of them in both features and label.
    pub fn filter_distinct(&self, rows: &[u32]) -> Vec<u32> {
        take(rows, &self.take(rows).distinct_rows())
    }

    /// The number of input rows that `row` represents.
    pub fn get_count(&self, row: u32) -> u32 {
        self.counts.as_ref().map_or(1, |counts| counts[row as usize])
    }

    /// Keeps the first of each set of rows with the same features and label, with the size of the set in
    /// [`Self::counts`] and its mean sample weight. A table without duplicates is unchanged.
    pub fn merge_duplicates(&mut self) {
        let first_rows = self.first_duplicate_rows();
        let distinct_rows = find_first_rows(&first_rows);
        if distinct_rows.len() == self.len() {
            return;
        }
        let (mut counts, mut weight_sums) = (vec![0; self.len()], vec![0.0; self.len()]);
        for (row, &first) in first_rows.iter().enumerate() {
            let count = self.get_count(row as u32);
            counts[first as usize] += count;
            weight_sums[first as usize] +=
                f64::from(count) * self.weights.as_ref().map_or(1.0, |weights| weights[row].into());
        }
        self.retain(&distinct_rows);
        for (weight, &row) in self.weights.iter_mut().flatten().zip(&distinct_rows) {
            *weight = (weight_sums[row as usize] / f64::from(counts[row as usize])) as f32;
        }
        self.counts = Some(take(&counts, &distinct_rows));
    }
}

impl Split {
    /// Returns the rows of this split with the duplicates within each set merged, and the split of those rows.
    pub fn merge_duplicates(&self, table: &Table) -> (Table, Self) {
        let mut merged = table.take(&[&self.train[..], &self.test].concat());
        let is_test = (0..merged.len()).map(|row| f32::from(row >= self.train.len())).collect();
        merged.columns.push(Column::numeric("is_test", is_test));
        merged.merge_duplicates();
        let is_test = merged.columns.pop().map(|column| column.values).unwrap_or_default();
        (merged, Self::from_fn(is_test.len(), |row| is_test[row] > 0.0))
    }
}

/// The rows that are their own first equal row.
fn find_first_rows(first_rows: &[u32]) -> Vec<u32> {
    (0..first_rows.len() as u32).filter(|&row| first_rows[row as usize] == row).collect()
}

/// The rows whose features also occur with another label.
#[derive(Clone, Debug, serde::Serialize)]
pub struct LabelConflicts {
    /// The number of such rows.
    pub conflicting_rows: usize,
    /// Each set of classes that share feature vectors, with its row count, in descending order of that count.
    pub conflicts: Vec<(Vec<String>, usize)>,
    /// The upper bound on any model's accuracy on all rows, given the conflicts.
    pub accuracy_ceiling: f64,
}

impl LabelConflicts {
    /// Whether the conflicts alone make any model wrong on more than 5% of the rows.
    pub fn limits_accuracy(&self) -> bool {
        self.accuracy_ceiling < 0.95
    }

    /// Finds the conflicts of `table`, whose [`Table::first_equal_rows`] are `first_equal_rows`.
    pub fn find(table: &Table, first_equal_rows: &[u32]) -> Self {
        let mut pairs: Vec<(u32, u32)> = first_equal_rows.iter().copied().zip(table.labels.iter().copied()).collect();
        pairs.par_sort_unstable();
        let (mut conflicts, mut attainable_rows) = (BTreeMap::<Vec<u32>, usize>::new(), 0);
        for equal_rows in pairs.chunk_by(|a, b| a.0 == b.0) {
            let classes = || equal_rows.chunk_by(|a, b| a.1 == b.1);
            attainable_rows += classes().map(<[_]>::len).max().unwrap_or(0);
            if classes().nth(1).is_some() {
                *conflicts.entry(classes().map(|rows| rows[0].1).collect()).or_default() += equal_rows.len();
            }
        }
        let get_names =
            |classes: Vec<u32>| classes.iter().map(|&class| table.classes[class as usize].name.clone()).collect();
        let mut conflicts: Vec<(Vec<String>, usize)> =
            conflicts.into_iter().map(|(classes, rows)| (get_names(classes), rows)).collect();
        conflicts.sort_by_key(|conflict| std::cmp::Reverse(conflict.1));
        Self {
            conflicting_rows: conflicts.iter().map(|conflict| conflict.1).sum(),
            conflicts,
            accuracy_ceiling: attainable_rows as f64 / table.len().max(1) as f64,
        }
    }
}
