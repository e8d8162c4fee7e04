//! Applying the reader's conventions to a table that was built in memory, such as from a data frame.

use foldhash::HashMap;

use crate::data_sets::{DataSet, contains_name, get_synonyms};
use crate::labels::resolve_class;
use crate::{Column, Error, Field, Origin, ReadOptions, Result, Table, format_names, name_key};

/// The level that the reader gives to a missing cell of a categorical column.
const MISSING_LEVEL: &str = "-";

impl Origin {
    /// The origin of a table with these columns: a known data set, or none.
    pub fn from_column_names(names: &[String]) -> Self {
        DataSet::detect_from_columns(names).to_origin()
    }
}

impl Table {
    /// Marks classes as benign as the reader does: those in `benign`, or if it is empty, those that are benign by their
    /// name, in the table's data set or in `extra_benign`.
    pub fn mark_benign_classes(&mut self, benign: Vec<String>, extra_benign: Vec<String>) -> Result<()> {
        let options = ReadOptions { benign, extra_benign, ..ReadOptions::default() };
        self.check_classes_exist(&options.benign)?;
        let data_set = DataSet::from_name(self.origin.data_set.as_deref());
        for class in &mut self.classes {
            *class = resolve_class(data_set, &class.name, &options);
        }
        Ok(())
    }

    /// Fails if one of `names` is not a class of the table.
    pub(crate) fn check_classes_exist(&self, names: &[String]) -> Result<()> {
        let classes: Vec<&str> = self.classes.iter().map(|class| class.name.as_str()).collect();
        match names.iter().find(|name| !contains_name(&classes, &name_key(name))) {
            Some(unknown_class) => Err(Error::Invalid(format!(
                "no row is of the class `{unknown_class}`\n  the classes are {}",
                format_names(&classes)
            ))),
            None => Ok(()),
        }
    }

    /// Gives the missing values of categorical columns the level `-`, as the reader does, unless `origin` is that of the
    /// detector's features, in which the two differ.
    pub fn fill_missing_levels(&mut self, origin: &Origin) {
        for column in self.columns.iter_mut().filter(|_| origin.feature_version.is_none()) {
            column.fill_missing_level();
        }
    }

    /// Converts each column that matches one of `fields` to its name and type, as [`ReadOptions::fields`] does for a
    /// file. Other columns are unchanged.
    pub fn conform_to_fields(&mut self, fields: &[Field]) -> Result<()> {
        let mut unmatched: HashMap<&str, &Field> = fields.iter().map(|field| (field.name.as_str(), field)).collect();
        let mut matches: Vec<Option<&Field>> =
            self.columns.iter().map(|column| unmatched.remove(column.field.name.as_str())).collect();
        let mut unmatched: HashMap<String, &Field> =
            unmatched.into_values().map(|field| (name_key(&field.name), field)).collect();
        for (column, field) in self.columns.iter().zip(&mut matches).filter(|(_, field)| field.is_none()) {
            let key = name_key(&column.field.name);
            *field = unmatched
                .remove(&key)
                .or_else(|| get_synonyms(&key).find_map(|name| unmatched.remove(&name_key(name))));
        }
        for (column, field) in self.columns.iter_mut().zip(matches) {
            let Some(field) = field else { continue };
            column.field.name.clone_from(&field.name);
            match &field.levels {
                Some(levels) => column.convert_to_categorical(levels),
                None => column.convert_to_numeric()?,
            }
        }
        Ok(())
    }
}

impl Column {
    /// Makes each distinct number of a numeric column a level. 0 and 1 become booleans if `known_levels` are.
    fn convert_to_categorical(&mut self, known_levels: &[String]) {
        if self.field.levels.is_some() {
            return;
        }
        let is_boolean = known_levels.iter().all(|level| ["true", "false", "-"].contains(&&*level.to_lowercase()));
        let format_number = |number: f32| match number {
            0.0 | 1.0 if is_boolean => (number == 1.0).to_string(),
            _ => number.to_string(),
        };
        let (mut indices, mut levels) = (HashMap::default(), Vec::new());
        for value in self.values.iter_mut().filter(|value| !value.is_nan()) {
            *value = *indices.entry(value.to_bits()).or_insert_with(|| {
                levels.push(format_number(*value));
                levels.len() - 1
            }) as f32;
        }
        self.field.levels = Some(levels);
    }

    /// Parses the levels of a categorical column as numbers or booleans.
    fn convert_to_numeric(&mut self) -> Result<()> {
        let Some(levels) = self.field.levels.take() else { return Ok(()) };
        let parse_level = |level: &String| match level.trim().to_lowercase().as_str() {
            "true" => Some(1.0),
            "false" => Some(0.0),
            _ if flowwarden_common::text::is_missing(level) => Some(f32::NAN),
            text => text.parse().ok(),
        };
        let numbers: Vec<Option<f32>> = levels.iter().map(parse_level).collect();
        for value in self.values.iter_mut().filter(|value| !value.is_nan()) {
            let (name, level) = (&self.field.name, *value as usize);
            *value = numbers[level]
                .ok_or_else(|| Error::Invalid(format!("column `{name}`: `{}` is not a number", levels[level])))?;
        }
        Ok(())
    }

    /// Replaces the missing values of a categorical column by [`MISSING_LEVEL`].
    fn fill_missing_level(&mut self) {
        let has_missing = || self.values.iter().any(|value| value.is_nan());
        let Some(levels) = self.field.levels.as_mut().filter(|_| has_missing()) else { return };
        let index = levels.iter().position(|level| level == MISSING_LEVEL).unwrap_or_else(|| {
            levels.push(MISSING_LEVEL.into());
            levels.len() - 1
        });
        for value in self.values.iter_mut().filter(|value| value.is_nan()) {
            *value = index as f32;
        }
    }
}
