//! Splitting an input into training rows and test rows.

use std::path::PathBuf;

use flowwarden_models::experiment::{PreparedDataset, SplitConfig};
use flowwarden_tables::split::{Split, SplitMethod};
use flowwarden_tables::{Overlap, ReadOptions};

use crate::data::{align_columns, get_read_options};
use crate::error::check_option;
use crate::{Control, Data, DataSummary, Model, Recipe, Result};

/// Which rows are used, and which of them are held out for testing. At most one of `method`, `test_data` and
/// `split_file` may be set.
#[derive(Clone, Debug, Default)]
pub struct SplitOptions {
    /// How rows are assigned. The default is by time if `time_column` is set, by file or time for traffic, and
    /// otherwise stratified. The column of [`SplitMethod::Group`] is read as an identifier; in a table in memory, put it
    /// in [`crate::Table::identifiers`].
    pub method: Option<SplitMethod>,
    /// The time column of a file, if not that of the known data set or `ts`.
    pub time_column: Option<String>,
    /// The test rows. All rows of the main input are then trained on.
    pub test_data: Option<Data>,
    /// A saved split: a CSV file with the columns `row` and `part`.
    pub split_file: Option<PathBuf>,
    /// The fraction of the rows to test on. The default is the recipe's.
    pub test_fraction: Option<f64>,
    /// Whether to treat duplicates as separate rows, which may then occur in both sets.
    pub keep_duplicates: bool,
    /// Classes with fewer distinct rows are dropped.
    pub min_class_rows: usize,
}

/// An input with its split.
pub struct SplitData {
    /// The input as it was loaded.
    pub summary: DataSummary,
    /// The rows that are used.
    pub dataset: PreparedDataset,
    /// The indices of the training rows and the test rows in `dataset`.
    pub split: Split,
}

impl SplitData {
    /// What the test rows share with the training rows.
    pub fn measure_overlap(&self) -> Overlap {
        self.dataset.measure_overlap(&self.split.train, &self.split.test)
    }
}

impl SplitOptions {
    fn validate(&self) -> Result<()> {
        let is_set = [self.method.is_some(), self.test_data.is_some(), self.split_file.is_some()];
        check_option(
            is_set.into_iter().filter(|&is_set| is_set).count() <= 1,
            "at most one of `method`, `test_data` and `split_file` may be set",
        )?;
        check_option(
            self.test_fraction.is_none_or(|fraction| fraction > 0.0 && fraction < 1.0),
            "`test_fraction` must be between 0 and 1",
        )
    }

    /// Loads `data` and any test data, in the columns of `model` if it is given.
    pub(crate) fn prepare_dataset(
        &self,
        data: Data,
        model: Option<&Model>,
        control: &Control,
    ) -> Result<(PreparedDataset, DataSummary)> {
        self.validate()?;
        let method = self.method.clone().or(self.time_column.as_ref().map(|_| SplitMethod::Time));
        let configure = |options: ReadOptions| ReadOptions {
            group: if let Some(SplitMethod::Group(column)) = &method { Some(column.clone()) } else { None },
            time: self.time_column.clone(),
            times: matches!(method, Some(SplitMethod::Time | SplitMethod::TimeByClass)),
            ..model.into_iter().fold(options, |options, model| get_read_options(model, options))
        };
        let (table, mut summary) = data.load(configure, control)?;

        let mut test_table = None;
        if let Some(test_data) = self.test_data.clone() {
            let configure_test = |options| ReadOptions {
                fields: Some(table.fields()),
                logs_as_tables: table.origin.feature_version.is_none(),
                ..configure(options)
            };
            let (rows, DataSummary { reading, .. }) = test_data.load(configure_test, control)?;
            summary.reading.warnings.extend(reading.warnings);
            if !reading.capped.is_empty() {
                summary.reading.warnings.push(format!("the test rows were capped at {} a class", reading.cap));
            }
            test_table = Some(rows);
        }
        let config = SplitConfig {
            keep_duplicates: self.keep_duplicates,
            min_class_rows: self.min_class_rows,
            method,
            split_file: self.split_file.clone(),
        };
        Ok((PreparedDataset::new(table, test_table.as_ref(), &config)?, summary))
    }

    /// The split of `dataset` for training `recipe` with `seed`.
    pub(crate) fn split_dataset(&self, dataset: &PreparedDataset, recipe: &Recipe, seed: u64) -> Result<Split> {
        Ok(dataset.split(self.test_fraction.unwrap_or(recipe.test_fraction()), seed)?)
    }

    /// Loads labelled `data` in the columns of `model`, and splits it as [`crate::train`] does with `recipe` and `seed`.
    pub(crate) fn split_for_model(
        &self,
        data: Data,
        model: &Model,
        recipe: &Recipe,
        seed: u64,
        control: &Control,
    ) -> Result<SplitData> {
        let name = data.name();
        let (mut dataset, mut summary) = self.prepare_dataset(data, Some(model), control)?;
        summary.missing_columns = align_columns(model, &mut dataset.table, &name)?;
        let split = self.split_dataset(&dataset, recipe, seed)?;
        Ok(SplitData { summary, dataset, split })
    }
}
