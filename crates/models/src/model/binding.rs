//! Matching a model's columns to those of an input, by name.

use std::sync::{Arc, OnceLock};

use flowwarden_tables::{Field, get_synonyms, name_key};
use foldhash::HashMap;

use crate::{Error, Matrix, Model, Result};

#[derive(Clone)]
struct SourceColumn {
    column: usize,
    /// The model's value for each of the input's categories. NaN for a category that the model has not seen.
    levels: Option<Vec<f32>>,
}

/// The source of each of a model's columns.
#[derive(Clone)]
pub(super) struct ColumnBinding(Vec<SourceColumn>);

/// Looks up a name exactly, and otherwise by its [`name_key`].
#[derive(Debug)]
struct NameIndex {
    exact: HashMap<String, usize>,
    normalized: HashMap<String, usize>,
}

impl NameIndex {
    fn new<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        let (mut exact, mut normalized) = (HashMap::default(), HashMap::default());
        for (index, name) in names.enumerate() {
            exact.entry(name.clone()).or_insert(index);
            normalized.entry(name_key(name)).or_insert(index);
        }
        // If two names have the same key, as Zeek's histories `Sr` and `SR` do, only exact matches are accepted.
        if normalized.len() < exact.len() {
            normalized.clear();
        }
        Self { exact, normalized }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.normalized.get(&name_key(name))).copied()
    }
}

/// The category index of each of a model's columns, built once and reused for every batch.
#[derive(Clone, Debug, Default)]
pub(crate) struct CategoryIndex(OnceLock<Arc<[NameIndex]>>);

/// Returns the index in `available` of each `required` column. CICFlowMeter's names match across revisions.
pub(super) fn find_source_columns(required: &[Field], available: &[&Field]) -> Result<Vec<usize>> {
    let names = NameIndex::new(available.iter().map(|field| &field.name));
    let (mut sources, mut missing) = (Vec::new(), Vec::new());
    for Field { name, levels } in required {
        match names.find(name).or_else(|| get_synonyms(&name_key(name)).find_map(|synonym| names.find(synonym))) {
            None => missing.push(name.clone()),
            Some(column) if available[column].levels.is_some() == levels.is_some() => sources.push(column),
            Some(_) => {
                let [expected, actual] = if levels.is_some() { ["categories", "numbers"] } else { ["numbers", "text"] };
                return Err(Error::Input(format!("column `{name}` holds {actual}, but the model needs {expected}")));
            }
        }
    }
    if missing.is_empty() { Ok(sources) } else { Err(Error::MissingColumns(missing)) }
}

impl ColumnBinding {
    pub fn new(model: &Model, available: &[&Field]) -> Result<Self> {
        let build_indices = || model.fields.iter().map(|field| NameIndex::new(field.levels.iter().flatten())).collect();
        let source = |(column, level_index): (usize, &NameIndex)| {
            let value = |level: &String| level_index.find(level).map_or(f32::NAN, |index| index as f32);
            SourceColumn {
                column,
                levels: available[column].levels.as_ref().map(|levels| levels.iter().map(value).collect()),
            }
        };
        let sources = find_source_columns(&model.fields, available)?;
        Ok(Self(sources.into_iter().zip(model.categories.0.get_or_init(build_indices).iter()).map(source).collect()))
    }

    /// Fills `target` with the model's column `input`. `read` returns the values of a source column.
    #[inline]
    pub fn fill_column<I: Iterator<Item = f32>>(
        &self,
        input: usize,
        read: impl FnOnce(usize) -> I,
        target: &mut [f32],
    ) {
        let source = &self.0[input];
        target.iter_mut().zip(read(source.column)).for_each(|(target, value)| *target = value);
        if let Some(levels) = &source.levels {
            for value in target.iter_mut().filter(|value| !value.is_nan()) {
                *value = levels.get(*value as u32 as usize).copied().unwrap_or(f32::NAN);
            }
        }
    }

    /// Fills the columns of `x` that satisfy `is_used` from row-major `rows` of `width` values.
    #[inline]
    pub fn load_rows(&self, rows: &[f32], width: usize, is_used: impl Fn(usize) -> bool, x: &mut Matrix) {
        x.reshape(rows.len() / width, self.0.len());
        for (input, target) in x.columns_mut().enumerate().filter(|(input, _)| is_used(*input)) {
            self.fill_column(input, |source| rows.chunks_exact(width).map(move |row| row[source]), target);
        }
    }

    /// The source column of the model's column `input`.
    pub fn source_column(&self, input: usize) -> usize {
        self.0[input].column
    }
}
