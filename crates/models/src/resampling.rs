//! Oversampling and edited nearest neighbors.
//!
//! Both return row indices, not values, so that a caller can build the result in its own layout and precision. The
//! resampling [`steps`](crate::steps) of a recipe are built on them.

use std::borrow::Cow;

use rand::RngExt;

use crate::control::WorkContext;
use crate::error::validate_neighbor_count;
use crate::math::new_rng;
use crate::neighbors::KdTree;
use crate::samples::group_rows_by_class;
use crate::{Error, Matrix, Result};

/// Rows of finite values, of which a resampler reads only those that it searches.
pub trait RowSource {
    /// The matrix of the given `rows`, in that order.
    fn gather_rows(&self, rows: &[u32]) -> Matrix;

    /// The matrix of all rows.
    fn to_matrix(&self) -> Cow<'_, Matrix>;
}

impl RowSource for Matrix {
    fn gather_rows(&self, rows: &[u32]) -> Matrix {
        self.take_rows(rows)
    }

    fn to_matrix(&self) -> Cow<'_, Matrix> {
        Cow::Borrowed(self)
    }
}

/// How the seed rows of synthetic rows are chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OversamplingMethod {
    /// Uniformly, and they are duplicated.
    Random,
    /// Uniformly.
    Smote,
    /// Uniformly among rows with at least half, but not all, of their neighbors in other classes.
    Borderline,
    /// In proportion to each row's number of neighbors in other classes.
    Adasyn,
}

/// A synthetic row on the line segment between two rows of one class.
#[derive(Clone, Copy, Debug)]
pub struct Interpolation {
    /// The index of the seed row.
    pub from: u32,
    /// The index of its neighbor; equal to `from` for a duplicate.
    pub to: u32,
    /// The position on the segment, from 0 at `from` to 1 at `to`.
    pub fraction: f32,
}

/// Random oversampling, SMOTE or one of its variants.
#[derive(Clone, Copy, Debug)]
pub struct Oversampler {
    /// How seed rows are chosen.
    pub method: OversamplingMethod,
    /// The number of neighbors within the class, from which one is drawn for each synthetic row. ADASYN also counts the
    /// other classes among this many.
    pub neighbor_count: usize,
    /// The number of neighbors from which Borderline-SMOTE decides whether a row is in danger.
    pub borderline_neighbor_count: usize,
}

impl Oversampler {
    pub(crate) const DEFAULT_NEIGHBOR_COUNT: usize = 5;

    /// An oversampler with the neighbor counts of the original publications.
    pub fn new(method: OversamplingMethod) -> Self {
        Self { method, neighbor_count: Self::DEFAULT_NEIGHBOR_COUNT, borderline_neighbor_count: 10 }
    }

    /// Draws `rows_to_add[class]` synthetic rows for each class that has rows, in the order of the classes. ADASYN
    /// rounds that count per seed row, and Borderline-SMOTE adds nothing to a class without a row in danger.
    pub fn sample(
        &self,
        x: &impl RowSource,
        labels: &[u32],
        rows_to_add: &[usize],
        context: WorkContext<'_>,
    ) -> Result<Vec<Interpolation>> {
        validate_neighbor_count(self.neighbor_count).and(validate_neighbor_count(self.borderline_neighbor_count))?;
        validate_labels(labels, rows_to_add.len())?;
        let (method, mut interpolations) = (self.method, Vec::new());
        let total = rows_to_add.iter().fold(0_usize, |total, &count| total.saturating_add(count));
        if total > u32::MAX as usize || interpolations.try_reserve(total).is_err() {
            return Err(Error::Fit(format!("oversampling would add {total} rows, which is too many")));
        }
        let uses_other_classes = matches!(method, OversamplingMethod::Borderline | OversamplingMethod::Adasyn);
        let all_rows = (uses_other_classes && total > 0 && labels.len() > 1).then(|| x.to_matrix());
        let all_rows = all_rows.as_deref().map(|matrix| (matrix, KdTree::new(matrix)));
        for (class, rows) in group_rows_by_class(labels, rows_to_add.len()).iter().enumerate() {
            if rows_to_add[class] == 0 || rows.is_empty() {
                continue;
            }
            let is_borderline = method == OversamplingMethod::Borderline;
            let k =
                if is_borderline { self.borderline_neighbor_count } else { self.neighbor_count }.min(labels.len() - 1);
            let mut foreign_counts = Vec::new();
            if let Some((matrix, tree)) = &all_rows {
                let neighbors = tree.find_nearest_within(matrix, rows, k, context)?;
                let is_foreign = |row: u32| labels[row as usize] != class as u32;
                foreign_counts
                    .extend(neighbors.chunks(k).map(|nearest| nearest.iter().filter(|n| is_foreign(n.row)).count()));
            }
            let mut rng = new_rng(context.seed, class);
            let seed_rows = choose_seed_rows(method, rows.len(), rows_to_add[class], &foreign_counts, k, &mut rng);
            let k = if method == OversamplingMethod::Random { 0 } else { self.neighbor_count.min(rows.len() - 1) };
            if k == 0 || seed_rows.is_empty() {
                interpolations.extend(seed_rows.iter().map(|&s| Interpolation {
                    from: rows[s as usize],
                    to: rows[s as usize],
                    fraction: 0.0,
                }));
                continue;
            }
            let (mut query_indices, mut query_rows) = (vec![None; rows.len()], Vec::new());
            for &seed_row in &seed_rows {
                query_indices[seed_row as usize].get_or_insert_with(|| {
                    query_rows.push(seed_row);
                    query_rows.len() - 1
                });
            }
            let class_matrix = x.gather_rows(rows);
            let neighbors = KdTree::new(&class_matrix).find_nearest_within(&class_matrix, &query_rows, k, context)?;
            interpolations.extend(seed_rows.iter().map(|&seed_row| {
                let neighbor = neighbors[query_indices[seed_row as usize].unwrap_or(0) * k + rng.random_range(0..k)];
                Interpolation { from: rows[seed_row as usize], to: rows[neighbor.row as usize], fraction: rng.random() }
            }));
        }
        Ok(interpolations)
    }
}

/// Chooses the seed row of each of `count` synthetic rows in a class of `size` rows. `foreign_counts` has, for each
/// row, how many of its `k` neighbors are of other classes.
fn choose_seed_rows(
    method: OversamplingMethod,
    size: usize,
    count: usize,
    foreign_counts: &[usize],
    k: usize,
    rng: &mut crate::math::SeededRng,
) -> Vec<u32> {
    let total: usize = foreign_counts.iter().sum();
    let candidates: Vec<u32> = match method {
        OversamplingMethod::Borderline => (0..foreign_counts.len() as u32)
            .filter(|&row| (k.div_ceil(2)..k).contains(&foreign_counts[row as usize]))
            .collect(),
        OversamplingMethod::Adasyn if total > 0 => {
            let fraction =
                |row: usize| (foreign_counts[row] as f64 / total as f64 * count as f64).round_ties_even() as usize;
            return (0..size).flat_map(|row| std::iter::repeat_n(row as u32, fraction(row))).collect();
        }
        // If no row of a class has foreign neighbors, ADASYN's weights are undefined, so it samples uniformly.
        _ => (0..size as u32).collect(),
    };
    let mut draws = vec![0; candidates.len()];
    (0..if candidates.is_empty() { 0 } else { count }).for_each(|_| draws[rng.random_range(0..candidates.len())] += 1);
    candidates.into_iter().zip(draws).flat_map(|(row, draws)| std::iter::repeat_n(row, draws)).collect()
}

/// Edited nearest neighbors, which removes the rows that disagree with their neighbors.
#[derive(Clone, Copy, Debug)]
pub struct NeighborEditor {
    /// The number of neighbors.
    pub neighbor_count: usize,
    /// Whether a row is compared with the most frequent class among its neighbors (the lowest, in a tie), instead of
    /// with each of them.
    pub uses_mode: bool,
}

impl NeighborEditor {
    /// Marks the rows to remove, in each class for which `is_cleaned[class]` is true.
    pub fn mark_rows(
        &self,
        x: &impl RowSource,
        labels: &[u32],
        is_cleaned: &[bool],
        context: WorkContext<'_>,
    ) -> Result<Vec<bool>> {
        validate_neighbor_count(self.neighbor_count)?;
        validate_labels(labels, is_cleaned.len())?;
        let mut is_marked = vec![false; labels.len()];
        let k = self.neighbor_count.min(labels.len().saturating_sub(1));
        if k == 0 {
            return Ok(is_marked);
        }
        let rows: Vec<u32> =
            (0..labels.len() as u32).filter(|&row| is_cleaned[labels[row as usize] as usize]).collect();
        let matrix = x.to_matrix();
        let neighbors = KdTree::new(&matrix).find_nearest_within(&matrix, &rows, k, context)?;
        let mut classes = Vec::new();
        for (&row, nearest) in rows.iter().zip(neighbors.chunks(k)) {
            classes.clear();
            classes.extend(nearest.iter().map(|neighbor| labels[neighbor.row as usize]));
            let label = labels[row as usize];
            is_marked[row as usize] = if self.uses_mode {
                classes.sort_unstable();
                classes.chunk_by(u32::eq).rev().max_by_key(|run| run.len()).is_some_and(|run| run[0] != label)
            } else {
                classes.iter().any(|&class| class != label)
            };
        }
        Ok(is_marked)
    }
}

fn validate_labels(labels: &[u32], class_count: usize) -> Result<()> {
    match labels.iter().find(|&&label| label as usize >= class_count) {
        Some(label) => Err(Error::Input(format!("there is no class with index {label}"))),
        None => Ok(()),
    }
}
