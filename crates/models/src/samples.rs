//! The matrices and labeled rows that steps and learners work on.

use flowwarden_tables::{Column, Field, take};
use rayon::prelude::*;

/// A column-major matrix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix {
    row_count: usize,
    column_count: usize,
    values: Vec<f32>,
}

impl Matrix {
    /// A matrix of zeros.
    pub fn zeros(row_count: usize, column_count: usize) -> Self {
        Self { row_count, column_count, values: vec![0.0; row_count * column_count] }
    }

    /// Builds a matrix from row-major `values` with `column_count` values per row.
    pub fn from_row_major(values: &[f32], column_count: usize) -> Self {
        let mut matrix = Self::zeros(values.len() / column_count, column_count);
        for (block, rows) in values.chunks(64 * column_count).enumerate() {
            for (index, column) in matrix.columns_mut().enumerate() {
                column[block * 64..]
                    .iter_mut()
                    .zip(rows.chunks_exact(column_count))
                    .for_each(|(target, row)| *target = row[index]);
            }
        }
        matrix
    }

    /// Builds a matrix from table columns.
    pub fn from_columns(columns: &[Column]) -> Self {
        let values = columns.iter().flat_map(|column| &column.values).copied().collect();
        Self { row_count: columns.first().map_or(0, |column| column.values.len()), column_count: columns.len(), values }
    }

    /// Builds a matrix from the given `rows` of `columns`.
    pub fn gather(columns: &[&[f32]], rows: &[u32]) -> Self {
        let mut matrix = Self::zeros(rows.len(), columns.len());
        matrix.values.par_chunks_mut(rows.len().max(1)).zip(columns).for_each(|(target, source)| {
            target.iter_mut().zip(rows).for_each(|(target, &row)| *target = source[row as usize]);
        });
        matrix
    }

    /// Changes the shape, reusing the allocation. The values are then unspecified.
    pub fn reshape(&mut self, row_count: usize, column_count: usize) {
        (self.row_count, self.column_count) = (row_count, column_count);
        self.values.resize(row_count * column_count, 0.0);
    }

    /// Copies `other` into this matrix, reusing the allocation.
    pub fn copy_from(&mut self, other: &Self) {
        (self.row_count, self.column_count) = (other.row_count, other.column_count);
        self.values.clone_from(&other.values);
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        self.column_count
    }

    /// One column.
    pub fn column(&self, index: usize) -> &[f32] {
        &self.values[index * self.row_count..][..self.row_count]
    }

    /// Every column.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        (0..self.column_count).map(|index| self.column(index))
    }

    /// Every column, mutably.
    pub fn columns_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        self.values.chunks_exact_mut(self.row_count.max(1))
    }

    /// All values, column-major.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// All values, column-major, mutably.
    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    /// Replaces the contents of `out` with the values in row-major order.
    pub fn write_row_major(&self, out: &mut Vec<f32>) {
        out.resize(self.values.len(), 0.0);
        for (block, rows) in out.chunks_mut(64 * self.column_count.max(1)).enumerate() {
            for (index, column) in self.columns().enumerate() {
                rows.chunks_exact_mut(self.column_count)
                    .zip(&column[block * 64..])
                    .for_each(|(row, &source)| row[index] = source);
            }
        }
    }

    /// The values in row-major order.
    pub fn to_row_major(&self) -> Vec<f32> {
        let mut rows = Vec::new();
        self.write_row_major(&mut rows);
        rows
    }

    /// The matrix of the given `rows`, in that order.
    pub fn take_rows(&self, rows: &[u32]) -> Self {
        Self::gather(&self.columns().collect::<Vec<_>>(), rows)
    }
}

/// The type of a feature's values.
#[derive(Clone, Debug, PartialEq)]
pub enum FeatureKind {
    /// A number.
    Numeric,
    /// One indicator column of a one-hot encoding. Numeric transforms leave it unchanged.
    Indicator,
    /// An index into these levels.
    Categorical(Vec<String>),
}

/// One column of [`Samples`].
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    /// The input column's name, or a name derived from it such as `proto=tcp`.
    pub name: String,
    /// The type of its values.
    pub kind: FeatureKind,
}

impl From<&Field> for Feature {
    fn from(field: &Field) -> Self {
        Self {
            name: field.name.clone(),
            kind: field.levels.clone().map_or(FeatureKind::Numeric, FeatureKind::Categorical),
        }
    }
}

/// Labeled rows, as a step or a learner receives them.
#[derive(Clone, Debug)]
pub struct Samples {
    /// The description of each column of `x`.
    pub features: Vec<Feature>,
    /// The values.
    pub x: Matrix,
    /// Each row's class, below `class_count`. In a binary stage 0 is benign and 1 is attack.
    pub labels: Vec<u32>,
    /// The sample weights: the table's weight and count, times the class weight if the recipe has that step.
    pub weights: Vec<f32>,
    /// The number of classes.
    pub class_count: usize,
}

impl Samples {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// The given `rows`, in that order.
    pub fn take_rows(&self, rows: &[u32]) -> Self {
        Self {
            features: self.features.clone(),
            x: self.x.take_rows(rows),
            labels: take(&self.labels, rows),
            weights: take(&self.weights, rows),
            class_count: self.class_count,
        }
    }

    /// The row indices of each class.
    pub fn rows_by_class(&self) -> Vec<Vec<u32>> {
        group_rows_by_class(&self.labels, self.class_count)
    }

    /// The summed weight of each class.
    pub fn class_weight_totals(&self) -> Vec<f64> {
        let mut totals = vec![0.0; self.class_count];
        self.labels.iter().zip(&self.weights).for_each(|(&label, &weight)| totals[label as usize] += f64::from(weight));
        totals
    }
}

/// The row indices of each class. Every label is below `class_count`.
pub(crate) fn group_rows_by_class(labels: &[u32], class_count: usize) -> Vec<Vec<u32>> {
    let mut rows = vec![Vec::new(); class_count];
    labels.iter().zip(0..).for_each(|(&label, row)| rows[label as usize].push(row));
    rows
}

/// Samples about `count` of `rows` at even intervals, with equal numbers per class as far as each class has rows.
pub fn sample_balanced(labels: &[u32], rows: &[u32], count: usize) -> Vec<u32> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(|&row| labels[row as usize]);
    let mut classes: Vec<&[u32]> = rows.chunk_by(|&a, &b| labels[a as usize] == labels[b as usize]).collect();
    classes.sort_by_key(|class| class.len());
    let mut sampled = Vec::new();
    for (class_index, class) in classes.iter().enumerate() {
        sampled.extend(sample_evenly(
            class,
            count.saturating_sub(sampled.len()).div_ceil(classes.len() - class_index).max(1),
        ));
    }
    sampled.sort_unstable();
    sampled
}

/// Samples at most `count` of `rows` at even intervals.
pub fn sample_evenly(rows: &[u32], count: usize) -> Vec<u32> {
    let count = count.min(rows.len());
    (0..count).map(|index| rows[index * rows.len() / count]).collect()
}
