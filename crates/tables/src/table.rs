//! The in-memory table.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The key by which names are compared: `Flow Bytes/s`, ` flow bytes/s` and `FLOW_BYTES_S` have the same key.
pub fn name_key(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && !"+&%#<>".contains(c)).filter(|word| !word.is_empty());
    let key = words.collect::<Vec<_>>().join("_").to_lowercase();
    // The sign is significant in labels such as -1 and 1, and a name of only punctuation must not become empty.
    if key.is_empty() || name.trim().parse::<f64>().is_ok() { name.trim().to_lowercase() } else { key }
}

/// The name and type of a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The column's name.
    pub name: String,
    /// The levels of a categorical column, whose values are indices into this list. `None` for a numeric column.
    pub levels: Option<Vec<String>>,
}

impl Field {
    /// A numeric field.
    pub fn numeric(name: impl Into<String>) -> Self {
        Self { name: name.into(), levels: None }
    }

    /// A categorical field.
    pub fn categorical(name: impl Into<String>, levels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.into(), levels: Some(levels.into_iter().map(Into::into).collect()) }
    }
}

/// One column. NaN is a missing value.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name and type.
    pub field: Field,
    /// One value per row.
    pub values: Vec<f32>,
}

impl Column {
    /// A numeric column.
    pub fn numeric(name: impl Into<String>, values: Vec<f32>) -> Self {
        Self { field: Field::numeric(name), values }
    }

    /// A categorical column, whose `values` are indices into `levels`.
    pub fn categorical(
        name: impl Into<String>,
        levels: impl IntoIterator<Item = impl Into<String>>,
        values: Vec<f32>,
    ) -> Self {
        Self { field: Field::categorical(name, levels), values }
    }

    /// The value at `row` as text, or an empty string if it is missing.
    pub fn format_value(&self, row: usize) -> String {
        match (self.values[row], &self.field.levels) {
            (value, _) if value.is_nan() => String::new(),
            (value, Some(levels)) => levels[value as usize].clone(),
            (value, None) => value.to_string(),
        }
    }

    /// Renames the levels with `map` and merges those that are then equal. Drops unused levels and sorts the rest.
    pub fn map_levels(&mut self, map: impl Fn(&str) -> String) {
        let Some(levels) = &mut self.field.levels else { return };
        let mut used = vec![false; levels.len()];
        self.values.iter().filter(|value| !value.is_nan()).for_each(|&value| used[value as usize] = true);
        let keyed = |old_index: usize| {
            let level = map(&levels[old_index]);
            (level.to_lowercase(), level, old_index)
        };
        let mut mapped: Vec<_> = (0..levels.len()).filter(|&old_index| used[old_index]).map(keyed).collect();
        mapped.sort_unstable();
        let mut new_indices = vec![0.0; levels.len()];
        levels.clear();
        for (_, level, old_index) in mapped {
            levels.extend((levels.last() != Some(&level)).then_some(level));
            new_indices[old_index] = (levels.len() - 1) as f32;
        }
        self.values.iter_mut().filter(|value| !value.is_nan()).for_each(|value| *value = new_indices[*value as usize]);
    }

    fn take(&self, rows: &[u32]) -> Self {
        Self { field: self.field.clone(), values: take(&self.values, rows) }
    }
}

/// One value of the label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Class {
    /// The class as the data spells it.
    pub name: String,
    /// Whether it is normal traffic.
    pub benign: bool,
}

impl Class {
    /// The name of the class of rows that have no label.
    pub const UNLABELLED_NAME: &str = "unlabelled";

    /// Whether the class `name` is benign in any data: `0`, a name that starts with `benign`, or `normal` or a synonym,
    /// alone or followed by `traffic`.
    pub fn is_benign_name(name: &str) -> bool {
        const SYNONYMS: [&str; 6] = ["0", "normal", "legitimate", "noattack", "nonattack", "nonmalicious"];
        let key = name_key(name).replace('_', "");
        key.starts_with("benign") || SYNONYMS.contains(&key.strip_suffix("traffic").unwrap_or(&key))
    }

    /// A class of normal traffic.
    pub fn benign(name: impl Into<String>) -> Self {
        Self { name: name.into(), benign: true }
    }

    /// The two classes of a binary task: benign and attack.
    pub fn binary_classes() -> Vec<Self> {
        vec![Self::benign("benign"), Self::attack("attack")]
    }

    /// A class of attack.
    pub fn attack(name: impl Into<String>) -> Self {
        Self { name: name.into(), benign: false }
    }
}

/// The provenance of a table's columns. A model stores it, to read later input in the same way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The name of the known data set, if it is one.
    pub data_set: Option<String>,
    /// Tags that a recipe's `when.data` can match, such as `netflow`.
    pub tags: Vec<String>,
    /// The label column.
    pub label: Option<String>,
    /// Whether classes were merged into the data set's attack families.
    pub families: bool,
    /// Whether the columns were renamed and rescaled to those of the flow meter.
    pub portable: bool,
    /// The id of the append-only feature set, if the columns were computed from traffic.
    pub feature_version: Option<u32>,
    /// The name of the feature set that has these columns, if that is another tool's. Detection computes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature_set: Option<String>,
}

/// Labelled rows in columnar layout. Every vector that is present has one entry per row.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// The features.
    pub columns: Vec<Column>,
    /// The values of the label.
    pub classes: Vec<Class>,
    /// Each row's index in `classes`. Empty if the rows were read only for prediction.
    pub labels: Vec<u32>,
    /// Each row's sample weight.
    pub weights: Option<Vec<f32>>,
    /// The number of input rows that each row represents, after [`Self::merge_duplicates`].
    pub counts: Option<Vec<u32>>,
    /// Each row's source file, as an arbitrary ID.
    pub files: Option<Vec<u32>>,
    /// Each row's time, in seconds.
    pub times: Option<Vec<f64>>,
    /// Columns that are never features, such as addresses. The audit and splits by group use them.
    pub identifiers: Vec<Column>,
    /// Each row's 0-based position in the input, across all files.
    pub positions: Vec<u64>,
    /// The provenance of the columns.
    pub origin: Origin,
}

/// A description of a [`Table`], without its values.
#[derive(Clone, Debug)]
pub struct TableInfo {
    /// The number of rows.
    pub row_count: usize,
    /// The number of feature columns.
    pub feature_count: usize,
    /// The values of the label.
    pub classes: Vec<Class>,
    /// The provenance of the columns.
    pub origin: Origin,
}

impl Table {
    /// A table of these features and labels. Set the optional fields afterwards.
    pub fn new(columns: Vec<Column>, classes: Vec<Class>, labels: Vec<u32>) -> Result<Self> {
        let positions = (0..labels.len() as u64).collect();
        let table = Self { columns, classes, labels, positions, ..Self::default() };
        table.validate()?;
        Ok(table)
    }

    /// A table of these features in one placeholder class, for prediction.
    pub fn unlabelled(columns: Vec<Column>) -> Result<Self> {
        let row_count = columns.first().map_or(0, |column| column.values.len());
        Self::new(columns, vec![Class::attack(Class::UNLABELLED_NAME)], vec![0; row_count])
    }

    /// The size, classes and provenance of the table.
    pub fn info(&self) -> TableInfo {
        TableInfo {
            row_count: self.len(),
            feature_count: self.columns.len(),
            classes: self.classes.clone(),
            origin: self.origin.clone(),
        }
    }

    /// Checks that all lengths are equal and that every label, level and weight is valid.
    pub fn validate(&self) -> Result<()> {
        let invalid = |message: String| Err(Error::Invalid(message));
        for Column { field, values } in self.columns.iter().chain(&self.identifiers) {
            if values.len() != self.len() {
                return invalid(format!("column `{}` has {} values for {} rows", field.name, values.len(), self.len()));
            }
            if let Some(levels) = &field.levels
                && let Some(value) = values.iter().find(|&&v| v < 0.0 || v >= levels.len() as f32)
            {
                return invalid(format!("column `{}` has no level with index {value}", field.name));
            }
        }
        let lengths = [
            self.weights.as_ref().map(Vec::len),
            self.counts.as_ref().map(Vec::len),
            self.files.as_ref().map(Vec::len),
            self.times.as_ref().map(Vec::len),
            Some(self.labels.len()),
        ];
        if lengths.into_iter().flatten().any(|length| length != self.len()) {
            return invalid("weights, counts, files, times and labels must have one entry per row".into());
        }
        if self.weights.iter().flatten().any(|weight| !(weight.is_finite() && *weight > 0.0)) {
            return invalid("every row weight must be a positive number".into());
        }
        if self.counts.iter().flatten().any(|&count| count == 0) {
            return invalid("every row count must be at least 1".into());
        }
        match self.labels.iter().find(|&&label| label as usize >= self.classes.len()) {
            Some(label) => invalid(format!("there is no class with index {label}")),
            None => Ok(()),
        }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// The names and types of the features.
    pub fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// The feature or identifier called `name`.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let key = name_key(name);
        self.columns.iter().chain(&self.identifiers).find(|column| name_key(&column.field.name) == key)
    }

    /// The number of rows in each class.
    pub fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        self.labels.iter().for_each(|&label| counts[label as usize] += 1);
        counts
    }

    /// The indices of the rows whose class satisfies `predicate`.
    pub fn rows_where(&self, mut predicate: impl FnMut(usize, &Class) -> bool) -> Vec<u32> {
        let is_selected: Vec<bool> =
            self.classes.iter().enumerate().map(|(index, class)| predicate(index, class)).collect();
        (0..self.len() as u32).filter(|&row| is_selected[self.labels[row as usize] as usize]).collect()
    }

    /// A table of `rows`, in that order.
    pub fn take(&self, rows: &[u32]) -> Self {
        Self {
            columns: self.columns.par_iter().map(|column| column.take(rows)).collect(),
            classes: self.classes.clone(),
            labels: if self.labels.is_empty() { Vec::new() } else { take(&self.labels, rows) },
            weights: self.weights.as_deref().map(|weights| take(weights, rows)),
            counts: self.counts.as_deref().map(|counts| take(counts, rows)),
            files: self.files.as_deref().map(|files| take(files, rows)),
            times: self.times.as_deref().map(|times| take(times, rows)),
            identifiers: self.identifiers.iter().map(|column| column.take(rows)).collect(),
            positions: take(&self.positions, rows),
            origin: self.origin.clone(),
        }
    }
}

/// The `values` at the indices `rows`, in that order.
pub fn take<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}
