//! Train/test splits and cross-validation folds.

use std::collections::BTreeMap;
use std::fmt;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use crate::{Error, Result, Table};

/// In a table of more than 100 times this many rows, a class with fewer rows is too small to evaluate and is only
/// trained on.
pub const MIN_CLASS_ROWS_TO_TEST: usize = 10;

/// The maximum ratio of a class's test rows to its `test_fraction`. A group of duplicates that would exceed it is
/// trained on, because it would otherwise determine the score alone and be missing from the model.
const MAX_TEST_ROW_RATIO: f64 = 1.5;

/// The row indices of the training set and the test set, in ascending order.
#[derive(Clone, Debug, PartialEq)]
pub struct Split {
    /// The training rows.
    pub train: Vec<u32>,
    /// The test rows.
    pub test: Vec<u32>,
}

impl Split {
    /// The split of `row_count` rows in which `is_test` selects the test rows.
    pub fn from_fn(row_count: usize, is_test: impl Fn(usize) -> bool) -> Self {
        let (test, train) = (0..row_count as u32).partition(|&row| is_test(row as usize));
        Self { train, test }
    }

    /// Removes the test rows whose group in `first_equal_rows` also has a training row.
    fn without_shared_groups(mut self, first_equal_rows: &[u32]) -> Self {
        let mut is_trained = vec![false; first_equal_rows.len()];
        for &row in &self.train {
            is_trained[first_equal_rows[row as usize] as usize] = true;
        }
        self.test.retain(|&row| !is_trained[first_equal_rows[row as usize] as usize]);
        self
    }
}

/// How rows are assigned to the training set and the test set.
#[derive(Clone, Debug, PartialEq)]
pub enum SplitMethod {
    /// At random, with the same class proportions in both sets.
    Stratified,
    /// The latest rows are the test set.
    Time,
    /// The latest rows of each class in each file are the test set.
    TimeByClass,
    /// All rows of a file are in the same set.
    File,
    /// All rows with the same value in this column are in the same set.
    Group(String),
}

impl fmt::Display for SplitMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stratified => write!(f, "stratified"),
            Self::Time => write!(f, "by time"),
            Self::TimeByClass => write!(f, "by time within each class and file"),
            Self::File => write!(f, "by file"),
            Self::Group(column) => write!(f, "by {column}"),
        }
    }
}

impl SplitMethod {
    /// The default method for `table`. Adjacent flows of a capture or log share context features, so a random split
    /// would put near-duplicates in both sets. Traffic is therefore split by file if every class can then be both
    /// trained and tested on, and otherwise by time.
    pub fn default_for(table: &Table) -> Self {
        if table.origin.feature_version.is_none() || table.times.is_none() {
            return Self::Stratified;
        }
        let mut files_of_class = vec![std::collections::BTreeSet::new(); table.classes.len()];
        for (&label, &file) in table.labels.iter().zip(table.files.iter().flatten()) {
            files_of_class[label as usize].insert(file);
        }
        if files_of_class.iter().all(|files| files.len() >= 3) { Self::File } else { Self::TimeByClass }
    }

    /// Holds out about `test_fraction` of the rows for testing, whether or not they have duplicates.
    pub fn split(&self, table: &Table, test_fraction: f64, seed: u64) -> Result<Split> {
        self.split_groups(table, &Vec::from_iter(0..table.len() as u32), test_fraction, seed)
    }

    /// Holds out about `test_fraction` of the rows, so that no group of `first_equal_rows` is in both sets. A stratified
    /// split assigns whole groups. The other methods leave out the test rows whose group has a training row.
    pub fn split_groups(
        &self,
        table: &Table,
        first_equal_rows: &[u32],
        test_fraction: f64,
        seed: u64,
    ) -> Result<Split> {
        let split = match self {
            Self::Stratified => {
                let groups = RowGroups::new(table, first_equal_rows);
                groups.to_split(&select_test_groups(&groups.labels, &groups.sizes, test_fraction, seed))
            }
            Self::Time | Self::TimeByClass => self.split_by_time(table, 1.0 - test_fraction, 1.0)?,
            Self::File | Self::Group(_) => {
                let parts =
                    assign_groups(table, &self.get_group_ids(table)?, &[1.0 - test_fraction, test_fraction], seed);
                Split::from_fn(table.len(), |row| parts[row] == 1)
            }
        };
        self.ensure_non_empty(split.without_shared_groups(first_equal_rows))
    }

    /// Builds cross-validation folds. By time, each fold tests on a later interval and trains on all rows before it.
    pub fn folds(&self, table: &Table, folds: usize, seed: u64) -> Result<Vec<Split>> {
        self.fold_groups(table, &Vec::from_iter(0..table.len() as u32), folds, seed)
    }

    /// Like [`Self::folds`], with the groups of `first_equal_rows` treated as in [`Self::split_groups`].
    pub fn fold_groups(&self, table: &Table, first_equal_rows: &[u32], folds: usize, seed: u64) -> Result<Vec<Split>> {
        let splits: Vec<Split> = match self {
            Self::Stratified => {
                let groups = RowGroups::new(table, first_equal_rows);
                let parts = assign_stratified_folds(&groups.labels, &groups.sizes, folds, seed);
                (0..folds)
                    .map(|fold| groups.to_split(&Vec::from_iter(parts.iter().map(|&part| part == fold))))
                    .collect()
            }
            Self::Time | Self::TimeByClass => {
                let boundary = |fold: usize| fold as f64 / (folds + 1) as f64;
                (1..=folds)
                    .map(|fold| self.split_by_time(table, boundary(fold), boundary(fold + 1)))
                    .collect::<Result<_>>()?
            }
            Self::File | Self::Group(_) => {
                let parts = assign_groups(table, &self.get_group_ids(table)?, &vec![1.0 / folds as f64; folds], seed);
                (0..folds).map(|fold| Split::from_fn(table.len(), |row| parts[row] == fold)).collect()
            }
        };
        splits.into_iter().map(|split| self.ensure_non_empty(split.without_shared_groups(first_equal_rows))).collect()
    }

    fn ensure_non_empty(&self, split: Split) -> Result<Split> {
        let part = match (split.train.is_empty(), split.test.is_empty()) {
            (false, false) => return Ok(split),
            (true, _) => "train",
            (_, true) => "test",
        };
        Err(Error::EmptySplit { method: self.clone(), part })
    }

    fn get_group_ids(&self, table: &Table) -> Result<Vec<u32>> {
        let Self::Group(name) = self else {
            return Ok(table.files.clone().unwrap_or_else(|| vec![0; table.len()]));
        };
        let column = table.column(name).ok_or_else(|| Error::Invalid(format!("no column `{name}` to group by")))?;
        Ok(crate::first_equal_rows(&[&column.values], table.len()))
    }

    /// Tests on the rows between the time quantiles `from` and `to`, and trains on the earlier rows.
    fn split_by_time(&self, table: &Table, from: f64, to: f64) -> Result<Split> {
        let times = table.times.as_ref().ok_or(Error::MissingTimes)?;
        let mut strata = BTreeMap::<_, Vec<u32>>::new();
        for row in 0..table.len() {
            let file = table.files.as_ref().map_or(0, |files| files[row]);
            let stratum = (*self == Self::TimeByClass).then_some((file, table.labels[row]));
            strata.entry(stratum).or_default().push(row as u32);
        }
        let mut split = Split { train: Vec::new(), test: Vec::new() };
        for mut rows in strata.into_values() {
            rows.sort_by(|&a, &b| times[a as usize].total_cmp(&times[b as usize]));
            let boundary = |quantile: f64| ((rows.len() as f64 * quantile).round() as usize).clamp(1, rows.len());
            split.train.extend(&rows[..boundary(from)]);
            split.test.extend(&rows[boundary(from)..boundary(to)]);
        }
        split.train.sort_unstable();
        split.test.sort_unstable();
        Ok(split)
    }
}

/// Sets of rows that must stay on one side of a stratified split.
struct RowGroups {
    /// Each row's group.
    indices: Vec<u32>,
    /// The most frequent label of each group, and the number of input rows that the group represents.
    labels: Vec<u32>,
    sizes: Vec<u64>,
}

impl RowGroups {
    fn new(table: &Table, first_equal_rows: &[u32]) -> Self {
        let mut rows: Vec<u32> = (0..table.len() as u32).collect();
        rows.par_sort_unstable_by_key(|&row| (first_equal_rows[row as usize], table.labels[row as usize]));
        let mut groups = Self { indices: vec![0; table.len()], labels: Vec::new(), sizes: Vec::new() };
        let sum_counts = |rows: &[u32]| rows.iter().map(|&row| u64::from(table.get_count(row))).sum::<u64>();
        for group in rows.chunk_by(|&a, &b| first_equal_rows[a as usize] == first_equal_rows[b as usize]) {
            for &row in group {
                groups.indices[row as usize] = groups.labels.len() as u32;
            }
            let classes = group.chunk_by(|&a, &b| table.labels[a as usize] == table.labels[b as usize]);
            groups.labels.push(table.labels[classes.max_by_key(|rows| sum_counts(rows)).unwrap_or(group)[0] as usize]);
            groups.sizes.push(sum_counts(group));
        }
        groups
    }

    fn to_split(&self, is_test_group: &[bool]) -> Split {
        Split::from_fn(self.indices.len(), |row| is_test_group[self.indices[row] as usize])
    }
}

/// The shuffled rows of each class that has enough rows to be tested.
fn shuffle_testable_classes(labels: &[u32], seed: u64) -> Vec<Vec<u32>> {
    let mut classes = vec![Vec::new(); labels.iter().max().map_or(0, |&last| last as usize + 1)];
    labels.iter().zip(0..).for_each(|(&label, row)| classes[label as usize].push(row));
    let measurable = classes.iter().filter(|rows| rows.len() >= MIN_CLASS_ROWS_TO_TEST).count();
    let min_rows =
        if measurable > 1 && labels.len() > 100 * MIN_CLASS_ROWS_TO_TEST { MIN_CLASS_ROWS_TO_TEST } else { 2 };
    classes.retain(|rows| rows.len() >= min_rows);
    // Sorting by first row makes each class's split independent of the class numbering.
    classes.sort_by_key(|rows| rows[0]);
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    classes.iter_mut().for_each(|rows| rows.shuffle(&mut rng));
    classes
}

/// Holds out `test_fraction` of each class, always leaving the class at least one training row.
pub fn stratified(labels: &[u32], test_fraction: f64, seed: u64) -> Split {
    let is_test = select_test_groups(labels, &vec![1; labels.len()], test_fraction, seed);
    Split::from_fn(labels.len(), |row| is_test[row])
}

/// Selects `test_fraction` of the groups of each class at random, within [`MAX_TEST_ROW_RATIO`].
fn select_test_groups(labels: &[u32], sizes: &[u64], test_fraction: f64, seed: u64) -> Vec<bool> {
    let mut is_test = vec![false; labels.len()];
    for groups in shuffle_testable_classes(labels, seed) {
        let mut remaining_groups = ((groups.len() as f64 * test_fraction).round() as usize).clamp(1, groups.len() - 1);
        let class_sizes = crate::take(sizes, &groups);
        let row_limit = MAX_TEST_ROW_RATIO * test_fraction * class_sizes.iter().sum::<u64>() as f64;
        let smallest_size = class_sizes.iter().copied().min().unwrap_or(1);
        let mut remaining_rows = (row_limit as u64).max(remaining_groups as u64 * smallest_size);
        for (&group, &size) in groups.iter().zip(&class_sizes) {
            // Enough rows are reserved for the groups that are still to be selected.
            if remaining_groups > 0 && size + (remaining_groups as u64 - 1) * smallest_size <= remaining_rows {
                is_test[group as usize] = true;
                (remaining_groups, remaining_rows) = (remaining_groups - 1, remaining_rows - size);
            }
        }
    }
    is_test
}

/// Distributes the groups of each class round-robin over `folds` test sets, largest first. Returns each group's fold.
fn assign_stratified_folds(labels: &[u32], sizes: &[u64], folds: usize, seed: u64) -> Vec<usize> {
    let mut classes = shuffle_testable_classes(labels, seed);
    for groups in &mut classes {
        groups.sort_by_key(|&group| std::cmp::Reverse(sizes[group as usize]));
    }
    let mut parts = vec![usize::MAX; labels.len()];
    for (index, group) in classes.into_iter().flatten().enumerate() {
        parts[group as usize] = index % folds;
    }
    parts
}

/// Assigns each group to the part with the lowest fill ratio for its classes, and returns each row's part.
fn assign_groups(table: &Table, groups: &[u32], fractions: &[f64], seed: u64) -> Vec<usize> {
    let totals = table.class_counts();
    let mut class_fractions = BTreeMap::<u32, BTreeMap<usize, f64>>::new();
    for (&group, &label) in groups.iter().zip(&table.labels) {
        *class_fractions.entry(group).or_default().entry(label as usize).or_default() +=
            1.0 / totals[label as usize] as f64;
    }
    let mut class_fractions: Vec<_> = class_fractions.into_iter().collect();
    class_fractions.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
    let mut assigned = vec![vec![0.0; totals.len()]; fractions.len()];
    let mut part_of = BTreeMap::new();
    for (group, classes) in class_fractions {
        // The first part wins a tie, so the first group of a class is trained on.
        let fill_ratio =
            |part: usize| classes.iter().map(|(&c, size)| size * assigned[part][c] / fractions[part]).sum::<f64>();
        let part = (0..fractions.len()).min_by(|&a, &b| fill_ratio(a).total_cmp(&fill_ratio(b))).unwrap_or(0);
        classes.iter().for_each(|(&class, size)| assigned[part][class] += size);
        part_of.insert(group, part);
    }
    groups.iter().map(|group| part_of[group]).collect()
}
