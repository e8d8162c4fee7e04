//! The data sets, experiments and published results that `papers.toml` declares.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use flowwarden_models::Task;
use serde::Deserialize;

use crate::experiment::{Experiment, Protocol};

pub static CATALOG: LazyLock<Catalog> = LazyLock::new(|| toml::from_str(include_str!("papers.toml")).expect("tested"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    pub data: Vec<DataSetSpec>,
    pub section: Vec<Section>,
}

/// A data set, and how to recognize it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataSetSpec {
    pub name: String,
    #[serde(rename = "makers")]
    pub authors: String,
    /// The known data set with the same columns, if its name differs.
    pub like: Option<String>,
    /// A column that its abridged copies lack.
    pub column: Option<String>,
    /// Classes that distinguish the complete data set from a part, and from other data sets with the same columns.
    pub classes: Vec<String>,
    #[serde(default)]
    pub families: bool,
    /// The approximate row count in the papers, or of the full release. Files with far fewer rows are a sample.
    pub rows: u64,
}

/// A paper, or another part of the page.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    pub title: String,
    pub text: String,
    #[serde(rename = "sheet")]
    pub result_tables: Vec<ResultTableSpec>,
}

/// One table of results.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResultTableSpec {
    /// The first part of its experiments' names.
    pub key: String,
    pub text: String,
    /// Possible causes of a result below the published one, other than sampling and the budget.
    pub shortfall: Option<String>,
    /// The settings that all rows share.
    #[serde(default)]
    #[serde(rename = "all")]
    pub shared: ExperimentSpec,
    pub rows: Vec<ExperimentSpec>,
    /// If not empty, each row is run with each of these, under the deduplicated protocol only.
    #[serde(default)]
    pub columns: Vec<ExperimentSpec>,
    /// Whether the features that the recipes selected are listed.
    #[serde(default)]
    pub lists_features: bool,
}

/// The experiment settings that a table, a row or a column contributes.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExperimentSpec {
    /// Names a variant.
    pub label: Option<String>,
    pub data: Option<String>,
    /// The data set to test on. Only portable columns are then used.
    pub test: Option<String>,
    pub task: Option<Task>,
    pub recipe: Option<String>,
    /// Step types to remove from the recipe and its members.
    pub without: Vec<String>,
    /// Step types to prepend to the recipe.
    pub first: Vec<String>,
    /// The percentage of each class to which the training set and the test set are resampled.
    #[serde(rename = "shares")]
    pub class_percentages: BTreeMap<String, f64>,
    /// A class that is withheld from training.
    pub unseen: Option<String>,
    pub measure: Option<ReportedMetric>,
    /// The published result, in percent.
    pub published: Option<f64>,
}

/// The metric that a row reports.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReportedMetric {
    #[default]
    Accuracy,
    /// Balanced accuracy: the mean recall of the classes.
    Balanced,
    /// The fraction of the unseen class that is flagged as an attack.
    Unseen,
    /// The fraction of the attacks that is flagged after noise is added.
    Noised,
}

impl ExperimentSpec {
    /// These settings, extended or replaced by `overrides`.
    pub fn merge(&self, overrides: &Self) -> Self {
        let (base, overrides) = (self.clone(), overrides.clone());
        Self {
            label: overrides.label.or(base.label),
            data: overrides.data.or(base.data),
            test: overrides.test.or(base.test),
            task: overrides.task.or(base.task),
            recipe: overrides.recipe.or(base.recipe),
            without: [base.without, overrides.without].concat(),
            first: [base.first, overrides.first].concat(),
            class_percentages: base.class_percentages.into_iter().chain(overrides.class_percentages).collect(),
            unseen: overrides.unseen.or(base.unseen),
            measure: overrides.measure.or(base.measure),
            published: overrides.published.or(base.published),
        }
    }
}

impl ResultTableSpec {
    /// The experiments of `row`: one per column, or one per protocol if there are no columns.
    pub fn experiments(&self, row: &ExperimentSpec) -> Vec<Experiment> {
        let row = self.shared.merge(row);
        match self.columns.is_empty() {
            true => Protocol::BOTH.map(|protocol| Experiment::new(&self.key, row.clone(), protocol)).into(),
            false => self
                .columns
                .iter()
                .map(|column| Experiment::new(&self.key, row.merge(column), Protocol::Honest))
                .collect(),
        }
    }
}

impl Catalog {
    pub fn experiments(&self) -> Vec<Experiment> {
        let result_tables = self.section.iter().flat_map(|section| &section.result_tables);
        result_tables
            .flat_map(|result_table| result_table.rows.iter().flat_map(|row| result_table.experiments(row)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::CATALOG;

    #[test]
    fn experiments_have_unique_names_declared_data_and_valid_recipes() {
        let mut names = HashSet::new();
        for experiment in CATALOG.experiments() {
            assert!(names.insert(experiment.name.clone()), "{}", experiment.name);
            assert!(
                experiment.data_sets().all(|name| CATALOG.data.iter().any(|data| data.name == name)),
                "{}",
                experiment.name
            );
            experiment.build_recipe(Some(1)).unwrap();
        }
        assert!(names.contains("hybrid/iot-23/binary/cnn-mlp/paper"), "{names:?}");
    }
}
