//! Detection of secondary labels and timestamps by their values, whatever their columns are called.

use std::ops::Range;

use rayon::prelude::*;

use crate::statistics::finite_range;
use crate::{Column, Table};

/// The minimum number of rows of a table in which a dependency on the label is not a coincidence.
const MIN_ROWS: usize = 50;
/// The minimum mean number of rows per value of a secondary label, and its maximum number of values.
const MIN_ROWS_PER_VALUE: usize = 10;
const MAX_VALUES: usize = 256;
/// The fraction of mislabelled rows that a secondary label may have, relative to the rows outside the largest class.
const MAX_ERROR_RATE: f64 = 0.002;
/// Most rows fall in one cell, and consecutive increments of one counter would wait for each other.
const COUNTERS_PER_CELL: usize = 4;
/// The years 1995 to 2042 in seconds since the Unix epoch, and the units in which a column may hold them.
const EPOCH_SECONDS: Range<f32> = 7.9e8..2.3e9;
const UNITS_PER_SECOND: [f32; 4] = [1.0, 1e3, 1e6, 1e9];

/// Whether every value of `column` is a Unix time in one unit. Zero and negative values count as missing, and may be
/// nine rows in ten.
fn is_epoch_time(column: &Column) -> bool {
    let times = || column.values.iter().filter(|&&value| value > 0.0);
    let is_in_unit = |unit: f32| times().all(|time| EPOCH_SECONDS.contains(&(time / unit)));
    column.field.levels.is_none()
        && UNITS_PER_SECOND.into_iter().any(is_in_unit)
        && times().count() * 10 >= column.values.len().max(1)
}

/// The row counts of each class for each value of a column that could be a label.
struct ContingencyTable {
    /// One row of class counts for each value that occurs.
    counts: Vec<Vec<usize>>,
    is_text: bool,
}

impl ContingencyTable {
    /// Returns `None` unless `column` holds a few categories, or small integers as label encoders write them.
    fn new(column: &Column, table: &Table) -> Option<Self> {
        let is_text = column.field.levels.is_some();
        // Without branches, so that it vectorizes. Adding 1.5 * 2^23 rounds to an integer.
        let is_code = |value: f32| {
            value.is_nan() | ((value.abs() < MAX_VALUES as f32) & (value + 12_582_912.0 - 12_582_912.0 == value))
        };
        if !column.values.chunks(1024).all(|values| values.iter().fold(true, |all, &value| all & is_code(value))) {
            return None;
        }
        let ((min, max), class_count) = (finite_range(&column.values), table.classes.len());
        let mut cells = vec![[0u32; COUNTERS_PER_CELL]; ((max - min) as usize + 2) * class_count];
        let mut indices = [0; 1024];
        for (values, labels) in column.values.chunks(indices.len()).zip(table.labels.chunks(indices.len())) {
            for ((index, &value), &label) in indices.iter_mut().zip(values).zip(labels) {
                // NaN has code 0. The sum is exact, and its low bits are the integer.
                let code = if value.is_nan() { 0.0 } else { value - min + 1.0 };
                *index = (code * class_count as f32 + 8_388_608.0).to_bits() - 8_388_608f32.to_bits() + label;
            }
            for (row, &index) in indices[..values.len()].iter().enumerate() {
                cells[index as usize][row % COUNTERS_PER_CELL] += 1;
            }
        }
        let cells: Vec<usize> = cells.iter().map(|counters| counters.iter().sum::<u32>() as usize).collect();
        let mut counts: Vec<_> = cells.chunks(class_count).map(<[usize]>::to_vec).collect();
        counts.retain(|classes| classes.iter().any(|&count| count > 0));
        // A sample may lack some of an encoder's codes, but a measurement such as a TTL is far larger than its number of
        // values.
        let is_encoded = is_text || (min >= -1.0 && max <= 2.0 * counts.len() as f32);
        (is_encoded && (2..=table.len() / MIN_ROWS_PER_VALUE).contains(&counts.len()))
            .then_some(Self { counts, is_text })
    }

    fn transpose(&self) -> Vec<Vec<usize>> {
        (0..self.counts[0].len()).map(|class| self.counts.iter().map(|classes| classes[class]).collect()).collect()
    }

    /// Whether the column restates the label: as a finer or equal partition of the rows, or as a coarser one that still
    /// separates benign rows from attacks. A protocol that only one attack uses does neither.
    fn is_secondary_label(&self, table: &Table) -> bool {
        let sum_by_side = |classes: &Vec<usize>| {
            let mut sides = vec![0; 2];
            for (count, class) in classes.iter().zip(&table.classes) {
                sides[usize::from(!class.benign)] += count;
            }
            sides
        };
        let sides: Vec<Vec<usize>> = self.counts.iter().map(sum_by_side).collect();
        if is_functional_dependency(&self.transpose()) {
            return is_functional_dependency(&self.counts) || is_functional_dependency(&sides);
        }
        // Numbers that vary among benign rows are a measurement, even if it separates the classes.
        let benign_value_count = sides.iter().filter(|sides| sides[0] > sides[1]).count();
        is_functional_dependency(&self.counts) && (self.is_text || benign_value_count == 1)
    }

    /// The class for which the column has one of its two values, while all other classes have the other.
    fn find_indicated_class(&self) -> Option<usize> {
        let find_only_class = |classes: &Vec<usize>| {
            let mut present = (0..classes.len()).filter(|&class| classes[class] > 0);
            present.next().filter(|_| present.next().is_none())
        };
        let class = self.counts.iter().find_map(find_only_class)?;
        (self.counts.len() == 2 && self.counts.iter().any(|classes| classes[class] == 0)).then_some(class)
    }
}

/// Whether the row of `counts` determines the column, in a table with more than one non-empty column.
fn is_functional_dependency(counts: &[Vec<usize>]) -> bool {
    let count_errors = |row: &[usize]| row.iter().sum::<usize>() - row.iter().max().unwrap_or(&0);
    let totals: Vec<usize> = (0..counts[0].len()).map(|column| counts.iter().map(|row| row[column]).sum()).collect();
    let (error_count, baseline_count) =
        (counts.iter().map(|row| count_errors(row)).sum::<usize>(), count_errors(&totals));
    baseline_count >= MIN_ROWS_PER_VALUE && error_count as f64 <= MAX_ERROR_RATE * baseline_count as f64
}

/// For each feature of `table`, whether it is a timestamp, a secondary label or part of a one-hot encoded label.
pub(crate) fn mark_leaking_columns(table: &Table) -> Vec<bool> {
    let has_labels = table.len() >= MIN_ROWS && table.classes.len() > 1;
    let inspect_column = |column: &Column| {
        let contingency = has_labels.then(|| ContingencyTable::new(column, table)).flatten();
        let is_label = contingency.as_ref().is_some_and(|contingency| contingency.is_secondary_label(table));
        (is_label || is_epoch_time(column), contingency.and_then(|contingency| contingency.find_indicated_class()))
    };
    let (mut is_leaking, indicated_classes): (Vec<bool>, Vec<Option<usize>>) =
        table.columns.par_iter().map(inspect_column).unzip();
    // A one-hot encoding may omit one class.
    let indicated_count = (0..table.classes.len()).filter(|&class| indicated_classes.contains(&Some(class))).count();
    if indicated_count >= 2 && indicated_count + 1 >= table.classes.len() {
        for (is_leaking, class) in is_leaking.iter_mut().zip(indicated_classes) {
            *is_leaking |= class.is_some();
        }
    }
    is_leaking
}
