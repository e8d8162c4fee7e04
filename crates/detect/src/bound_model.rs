//! A model bound to the feature set that it needs, and the conversion of observations to its input rows.

use std::sync::Arc;

use flowwarden_common::text::is_missing;
use flowwarden_flows::features::{FEATURES, Feature, FeatureSet, FeatureType, Features};
use flowwarden_flows::standard::{FeatureSetName, NetflowVersion, StandardSet};
use flowwarden_flows::writer::{Row, RowContent};
use flowwarden_flows::{ColumnValues, FlowColumns, Observation};
use flowwarden_models::{Field, Model, Scorer};
use foldhash::HashMap;

use crate::{Error, Result};

/// The current native feature set as a model's input fields, in row order.
pub fn list_feature_fields() -> Vec<Field> {
    let to_field = |feature: &Feature| match feature.kind {
        FeatureType::Number => Field::numeric(feature.name),
        FeatureType::Category(levels) => Field::categorical(feature.name, levels.iter().copied()),
    };
    FEATURES.iter().map(to_field).collect()
}

/// Binds `model` to rows of the current native feature set by column name. A model of any earlier native set runs
/// unchanged, and one of another feature set is an error.
pub fn bind_model(model: impl Into<Arc<Model>>) -> Result<Scorer> {
    let bound = BoundModel::new(model.into())?;
    match bound.feature_set {
        FeatureSetName::Native => Ok(bound.scorer),
        other => Err(Error::NotNative(other)),
    }
}

/// The feature set that `model` records, or else the one that has all of its columns. `None` if there is none.
pub fn find_feature_set(model: &Model) -> Result<Option<FeatureSetName>> {
    if let Some(name) = &model.origin.feature_set {
        return name.parse().map(Some).map_err(|_| Error::UnknownFeatureSetName(name.clone()));
    }
    if let Some(id) = model.origin.feature_version.filter(|&id| FeatureSet(id).features().is_none()) {
        return Err(Error::UnknownFeatureSet(id));
    }
    let names = list_column_names(model);
    let has_columns = |set: &FeatureSetName| set.find_columns(&names).iter().all(Option::is_some);
    if model.origin.feature_version.is_some() || model.origin.portable || model.has_columns(&list_feature_fields()) {
        return Ok(Some(FeatureSetName::Native));
    }
    let standard_set = match StandardSet::find_by_columns(&names) {
        Some(StandardSet::Netflow(NetflowVersion::V2)) if has_published_defects(model) => {
            Some(StandardSet::Netflow(NetflowVersion::V2Published))
        }
        set => set,
    };
    Ok(Some(FeatureSetName::ConnLog).filter(has_columns).or(standard_set.map(FeatureSetName::Standard)))
}

fn list_column_names(model: &Model) -> Vec<&str> {
    model.fields.iter().map(|field| field.name.as_str()).collect()
}

/// The published NetFlow tables have the same header as correct ones, so only the values tell them apart.
fn has_published_defects(model: &Model) -> bool {
    let mut cells = model.fields.iter().cycle().zip(model.background_rows.iter());
    cells.any(|(field, &value)| NetflowVersion::is_published_defect(&field.name, value.into()))
}

/// A model, with what converts observations to its input.
#[derive(Clone)]
pub struct BoundModel {
    /// Scores the rows of [`Self::encode_rows`].
    pub scorer: Scorer,
    /// The feature set of those rows.
    pub feature_set: FeatureSetName,
    /// For each of the model's columns, unless the set is the native one.
    sources: Vec<ColumnSource>,
    buffer: FlowColumns,
}

#[derive(Clone)]
struct ColumnSource {
    /// The index among the feature set's columns.
    column: usize,
    /// The model's index of each level, if it reads the column as categories.
    levels: Option<HashMap<String, f32>>,
}

impl BoundModel {
    /// Fails if `model` needs columns that cannot be computed from traffic.
    pub fn new(model: Arc<Model>) -> Result<Self> {
        let feature_set = find_feature_set(&model)?.unwrap_or(FeatureSetName::Native);
        let (mut sources, mut fields) = (Vec::new(), list_feature_fields());
        if feature_set != FeatureSetName::Native {
            let mut missing = Vec::new();
            for (field, column) in model.fields.iter().zip(feature_set.find_columns(&list_column_names(&model))) {
                match column {
                    Some(column) => sources.push(ColumnSource::new(column, field)),
                    None => missing.push(field.name.clone()),
                }
            }
            if !missing.is_empty() {
                return Err(Error::NotPortable(missing));
            }
            fields.clone_from(&model.fields);
        }
        let scorer = Scorer::new(model.clone(), &fields).map_err(|error| match error {
            flowwarden_models::Error::MissingColumns(names) => Error::NotPortable(find_unknown_columns(&model, names)),
            error => error.into(),
        })?;
        Ok(Self { scorer, feature_set, sources, buffer: FlowColumns::default() })
    }

    /// The columns of the rows of [`Self::encode_rows`].
    pub fn list_fields(&self) -> Vec<Field> {
        if self.is_native() { list_feature_fields() } else { self.scorer.model().fields.clone() }
    }

    /// Whether the rows are those of the native feature set.
    pub fn is_native(&self) -> bool {
        self.feature_set == FeatureSetName::Native
    }

    /// Whether `observation` is of the type that the model scores: a standard set's row, or else a connection.
    #[inline]
    pub fn is_input(&self, observation: &Observation) -> bool {
        observation.standard.as_ref().map(|row| row.set) == self.feature_set.to_standard()
    }

    /// Appends the row of each observation to `rows`. Each must satisfy [`Self::is_input`].
    pub fn encode_rows<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a Observation, &'a Features)>,
        rows: &mut Vec<f32>,
    ) {
        if self.is_native() {
            for (_, features) in inputs {
                rows.extend(features.values());
            }
            return;
        }
        self.buffer.clear_rows();
        for (observation, _) in inputs {
            let content = observation.standard.as_deref().map_or(RowContent::Record, RowContent::Standard);
            self.buffer.push_row(Row { has_labels: false, ..Row::new(&observation.flow, content) });
        }
        for row_index in 0..self.buffer.row_count() {
            let columns = &self.buffer.columns;
            rows.extend(
                self.sources.iter().map(|source| source.encode_value(&columns[source.column].values, row_index)),
            );
        }
    }
}

/// The columns of `model` that the nearest feature set lacks, if that has more of them than the native one, which lacks
/// `not_native`.
fn find_unknown_columns(model: &Model, not_native: Vec<String>) -> Vec<String> {
    let names = list_column_names(model);
    let list_missing = |set: FeatureSetName| -> Vec<String> {
        let missing = names.iter().zip(set.find_columns(&names)).filter(|(_, column)| column.is_none());
        missing.map(|(name, _)| (*name).into()).collect()
    };
    let candidates = FeatureSetName::list_named().map(list_missing).filter(|missing| !missing.is_empty());
    candidates.min_by_key(Vec::len).filter(|missing| missing.len() < not_native.len()).unwrap_or(not_native)
}

impl ColumnSource {
    fn new(column: usize, field: &Field) -> Self {
        let to_entry = |(index, level): (usize, &String)| {
            // A table may spell the protocol 6 as 6.0.
            let key = level.parse::<f64>().map_or_else(|_| level.clone(), |number| number.to_string());
            (if is_missing(level) { String::new() } else { key }, index as f32)
        };
        Self { column, levels: field.levels.as_ref().map(|levels| levels.iter().enumerate().map(to_entry).collect()) }
    }

    /// The value that the table reader would give the cell. An unknown level is missing.
    fn encode_value(&self, values: &ColumnValues, row_index: usize) -> f32 {
        let find_level = |text: &str| self.levels.as_ref().and_then(|levels| levels.get(text).copied());
        let number = match values {
            ColumnValues::Integer(values) => values[row_index].map(|value| value as f64),
            ColumnValues::Float(values) => Some(values[row_index]).filter(|value| !value.is_nan()),
            ColumnValues::Boolean(values) if self.levels.is_none() => Some(values[row_index].into()),
            ColumnValues::Boolean(values) => {
                return find_level(if values[row_index] { "T" } else { "F" }).unwrap_or(f32::NAN);
            }
            ColumnValues::Text(values) => return find_level(&values[row_index]).unwrap_or(f32::NAN),
        };
        match &self.levels {
            None => number.map_or(f32::NAN, |number| number as f32),
            Some(_) => find_level(&number.map(|number| number.to_string()).unwrap_or_default()).unwrap_or(f32::NAN),
        }
    }
}
