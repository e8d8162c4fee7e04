//! The CSV and Parquet files that `flowwarden flows` writes.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use flowwarden_detect::list_feature_fields;
use flowwarden_flows::features::FeatureSet;
use flowwarden_tables::{
    Error, LabelMode, Origin, ReadOptions, Result, Table, name_key, read_column_names, write_as_csv,
};

use super::labeler::sidecar_labels_path;

/// What a file that `flows` wrote holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExportKind {
    /// Every flow of the traffic, as in a conn log.
    Flows,
    /// The detector's features of each observation.
    Features,
}

impl ExportKind {
    /// Recognizes an export by the columns that no other tool writes.
    pub fn detect(path: &Path) -> Option<Self> {
        let names = path.is_file().then(|| read_column_names(path).ok())??;
        let has_columns = |columns: &[&str]| columns.iter().all(|column| names.iter().any(|name| name == column));
        if has_columns(&["ts", "id.orig_h", "id.resp_h", "history", "orig_name", "unknown_name"]) {
            Some(Self::Flows)
        } else {
            has_columns(&["ts", "uid", "stage", "channel_flows_1m"]).then_some(Self::Features)
        }
    }
}

/// The name of the label column that the user added to the export at `path`, if `options` name one.
pub(super) fn find_label_column(path: &Path, options: &ReadOptions) -> Option<String> {
    let label = options.label.as_ref().or(options.default_label.as_ref())?;
    ExportKind::detect(path)?;
    read_column_names(path).ok()?.into_iter().find(|name| name_key(name) == name_key(label))
}

/// Writes the export at `path` as plain CSV in `directory`, with its labels file. The column `label_column` gets the
/// name that the log reader takes labels from. Returns the CSV's path.
pub(super) fn convert_to_csv(path: &Path, directory: &Path, label_column: Option<&str>) -> Result<PathBuf> {
    let csv_path = directory.join(path.file_name().unwrap_or_default());
    let to_table_error = |source| Error::Io { file: csv_path.display().to_string(), source };
    let rename_column = |name: &str| match label_column {
        Some(label_column) if name == label_column => "label".into(),
        Some(_) if name_key(name).ends_with("label") => format!("{name} unused"),
        _ => name.into(),
    };
    write_as_csv(path, BufWriter::new(File::create(&csv_path).map_err(to_table_error)?), &rename_column)?;
    if sidecar_labels_path(path).is_file() {
        fs::copy(sidecar_labels_path(path), sidecar_labels_path(&csv_path)).map_err(to_table_error)?;
    }
    Ok(csv_path)
}

/// The options that read the feature export at `path` as the detector's features, with their times.
pub(super) fn get_feature_options(path: &Path, options: &ReadOptions) -> Result<ReadOptions> {
    let (names, mut fields) = (read_column_names(path)?, list_feature_fields());
    let is_ignored = |name: &str| options.ignore.iter().any(|ignored| name_key(ignored) == name_key(name));
    fields.retain(|field| names.contains(&field.name) && !is_ignored(&field.name));
    let times = options.labels != LabelMode::Ignored;
    Ok(ReadOptions { fields: options.fields.clone().or(Some(fields)), times, ..options.clone() })
}

/// Gives a `batch` of a feature export the provenance and the missing categories of the detector's own rows.
pub(super) fn mark_as_features(batch: &mut Table) {
    let feature_version = Some(FeatureSet::CURRENT.0);
    batch.origin = Origin { data_set: None, tags: Vec::new(), feature_version, ..batch.origin.clone() };
    for field in list_feature_fields() {
        let Some(column) = batch.columns.iter_mut().find(|column| column.field.name == field.name) else { continue };
        let (Some(levels), Some(known_levels)) = (&column.field.levels, &field.levels) else { continue };
        let indices: Vec<_> = levels.iter().map(|level| known_levels.iter().position(|known| known == level)).collect();
        for value in &mut column.values {
            *value = indices[*value as usize].map_or(f32::NAN, |index| index as f32);
        }
        column.field = field;
    }
}
