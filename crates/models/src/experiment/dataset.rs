//! Class filtering and splitting of a table, with its duplicates kept together.

use std::path::PathBuf;

use flowwarden_tables::split::{Split, SplitMethod};
use flowwarden_tables::{LabelConflicts, Overlap, Table, format_names};
use foldhash::HashSet;

use crate::{Error, Result};

/// Which rows are used and how they are split. The default avoids leakage.
#[derive(Clone, Debug, Default)]
pub struct SplitConfig {
    /// Whether duplicate rows are kept, so that they may occur in both the training and the test rows.
    pub keep_duplicates: bool,
    /// Classes with fewer rows than this are dropped.
    pub min_class_rows: usize,
    /// The split method. `None` selects the table's default.
    pub method: Option<SplitMethod>,
    /// A saved split to use instead.
    pub split_file: Option<PathBuf>,
}

enum SplitSource {
    Method(SplitMethod),
    Fixed(Split, &'static str),
}

/// A filtered table, with the way to split it.
///
/// The table keeps its duplicates, so a split lists original rows. They are merged into counts only for training.
pub struct PreparedDataset {
    /// The retained rows, followed by those of the test table if there is one.
    pub table: Table,
    /// The number of rows that duplicate an earlier one and are merged for training.
    pub duplicate_count: usize,
    /// The rows whose features also occur with another label.
    pub label_conflicts: LabelConflicts,
    /// Notes for the user, one sentence each.
    pub notes: Vec<String>,
    split_source: SplitSource,
    keep_duplicates: bool,
    first_equal_rows: Vec<u32>,
}

/// Removes the classes with fewer than `config.min_class_rows` rows. Returns a note that names them.
fn drop_small_classes(table: &mut Table, config: &SplitConfig) -> Option<String> {
    if config.min_class_rows == 0 {
        return None;
    }
    let mut counts = vec![0; table.classes.len()];
    for row in if config.keep_duplicates { (0..table.len() as u32).collect() } else { table.distinct_rows() } {
        counts[table.labels[row as usize] as usize] += 1;
    }
    let small_classes = table.classes.iter().zip(&counts).filter(|(_, rows)| **rows < config.min_class_rows);
    let small_classes: Vec<String> = small_classes.map(|(class, _)| class.name.clone()).collect();
    small_classes.first()?;
    table.retain(&table.rows_where(|class, _| counts[class] >= config.min_class_rows));
    table.drop_unused_levels();
    Some(format!("Left out, with fewer than {} rows each: {}.", config.min_class_rows, format_names(&small_classes)))
}

/// Appends the rows of `test` to `table`. Returns the split, and a note on the portable columns that `test` lacks.
fn append_test_rows(table: &mut Table, test: &Table) -> Result<(Split, Option<String>)> {
    let names = table.columns.iter().map(|column| column.field.name.clone());
    let missing_columns: Vec<String> =
        names.filter(|name| table.origin.portable && test.column(name).is_none()).collect();
    table.columns.retain(|column| !missing_columns.contains(&column.field.name));
    let split = Split::from_fn(table.len() + test.len(), |row| row >= table.len());
    *table = table.concat(test, "the test file")?;
    let note = format!("Not used, as the test rows lack them: {}.", format_names(&missing_columns));
    Ok((split, (!missing_columns.is_empty()).then_some(note)))
}

impl PreparedDataset {
    /// Removes small classes as `config` specifies. The rows of `test` are never removed.
    pub fn new(mut table: Table, test: Option<&Table>, config: &SplitConfig) -> Result<Self> {
        let mut notes = Vec::new();
        let split_source = if let Some(path) = &config.split_file {
            let split = Split::load(path, &table)?;
            if split.train.is_empty() || split.test.is_empty() {
                return Err(Error::Input(format!("{} must list both train and test rows", path.display())));
            }
            SplitSource::Fixed(split, "as saved")
        } else {
            notes.extend(drop_small_classes(&mut table, config));
            crate::fit::validate_classes(&table)?;
            if let Some(test) = test {
                let (split, note) = append_test_rows(&mut table, test)?;
                notes.extend(note);
                SplitSource::Fixed(split, "given test file")
            } else {
                SplitSource::Method(config.method.clone().unwrap_or_else(|| SplitMethod::default_for(&table)))
            }
        };
        let first_equal_rows = table.first_equal_rows();
        let distinct_rows: HashSet<_> = first_equal_rows.iter().zip(&table.labels).collect();
        Ok(Self {
            duplicate_count: if config.keep_duplicates { 0 } else { table.len() - distinct_rows.len() },
            label_conflicts: LabelConflicts::find(&table, &first_equal_rows),
            table,
            notes,
            split_source,
            keep_duplicates: config.keep_duplicates,
            first_equal_rows,
        })
    }

    /// Returns `rows` as a table to fit on: with duplicates merged unless they are to be kept, and without the unused
    /// categories and classes, so that nothing leaks from the other rows.
    pub fn take_training_rows(&self, rows: &[u32]) -> Table {
        let mut subset = super::take_subset(&self.table, rows);
        if !self.keep_duplicates {
            subset.merge_duplicates();
        }
        subset
    }

    /// Whether every split is the same given one.
    pub fn has_fixed_split(&self) -> bool {
        matches!(self.split_source, SplitSource::Fixed(..))
    }

    /// A short description of the split.
    pub fn description(&self) -> String {
        match &self.split_source {
            SplitSource::Method(method) => method.to_string(),
            SplitSource::Fixed(_, description) => (*description).into(),
        }
    }

    /// Returns a split with about `test_fraction` of the rows as test rows, or the fixed split if there is one.
    pub fn split(&self, test_fraction: f64, seed: u64) -> Result<Split> {
        match &self.split_source {
            SplitSource::Method(method) if self.keep_duplicates => {
                Ok(method.split(&self.table, test_fraction, seed)?)
            }
            SplitSource::Method(method) => {
                Ok(method.split_groups(&self.table, &self.first_equal_rows, test_fraction, seed)?)
            }
            SplitSource::Fixed(split, _) => Ok(split.clone()),
        }
    }

    /// The splits of a cross-validation.
    pub fn folds(&self, fold_count: usize, seed: u64) -> Result<Vec<Split>> {
        match &self.split_source {
            SplitSource::Method(method) if self.keep_duplicates => Ok(method.folds(&self.table, fold_count, seed)?),
            SplitSource::Method(method) => {
                Ok(method.fold_groups(&self.table, &self.first_equal_rows, fold_count, seed)?)
            }
            SplitSource::Fixed(..) => Err(Error::Input("folds cannot be combined with a given split".into())),
        }
    }

    /// The classes that have rows in `first` and none in `second`.
    pub fn classes_only_in(&self, first: &[u32], second: &[u32]) -> Vec<&str> {
        let [first, second] =
            [first, second].map(|rows| rows.iter().map(|&row| self.table.labels[row as usize]).collect::<HashSet<_>>());
        let is_only = |class: &u32| first.contains(class) && !second.contains(class);
        (0..self.table.classes.len() as u32)
            .filter(is_only)
            .map(|class| self.table.classes[class as usize].name.as_str())
            .collect()
    }

    /// The number of rows that are in neither set of `split` and have the features of a training row.
    pub fn count_untested_copies(&self, split: &Split) -> usize {
        let (mut is_trained, mut is_used) = (vec![false; self.table.len()], vec![false; self.table.len()]);
        for &row in &split.train {
            is_trained[self.first_equal_rows[row as usize] as usize] = true;
        }
        for &row in split.train.iter().chain(&split.test) {
            is_used[row as usize] = true;
        }
        (0..self.table.len()).filter(|&row| !is_used[row] && is_trained[self.first_equal_rows[row] as usize]).count()
    }

    /// What the rows `test` share with the rows `train`.
    pub fn measure_overlap(&self, train: &[u32], test: &[u32]) -> Overlap {
        Overlap::measure(&self.table, &self.first_equal_rows, train, test)
    }
}
