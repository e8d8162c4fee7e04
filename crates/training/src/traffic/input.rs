//! Reading of inputs that may be tables, captures or Zeek logs.

use std::path::{Path, PathBuf};

use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::{InputFormat, LocalNetworks, Service};
use flowwarden_tables::{
    BatchReader, BatchSink, Class, Error, InputFiles, LabelMode, ReadOptions, ReadSummary, Result, Table,
    collect_batches, get_attack_family, is_table_file, name_key,
};

use super::export::{self, ExportKind};
use super::extract::{TrafficOptions, extract_table};
use super::other_sets::export_to_csv;
use super::zeek::ZeekCsvReader;

/// The default maximum row count of a traffic class.
const TRAFFIC_CAP: usize = 250_000;

/// The format of `path` if it is a capture or a conn log in one of Zeek's native formats. A plain table with a log's
/// columns is not traffic: it is usually a shuffled sample, from which no context features can be computed.
fn detect_traffic_format(path: &Path) -> Option<InputFormat> {
    let format = path.is_file().then(|| InputFormat::detect(path))?;
    format.filter(|format| matches!(format, InputFormat::Capture | InputFormat::ZeekLog))
}

/// Whether the table at `path` is to be read as traffic: it is an export of `flows`, or it has a log's columns and label
/// rules are given.
fn is_exported_traffic(path: &Path, options: &ReadOptions) -> bool {
    let is_own_export = || ExportKind::detect(path) == Some(ExportKind::Flows);
    if options.label_rules.is_some() {
        return is_own_export() || (path.is_file() && InputFormat::detect(path) == Some(InputFormat::Export));
    }
    // The table reader reports a label column that does not exist.
    !options.logs_as_tables
        && is_own_export()
        && (options.label.is_none() || export::find_label_column(path, options).is_some())
}

fn find_files(paths: &[PathBuf]) -> Result<InputFiles> {
    InputFiles::find(paths, |path| detect_traffic_format(path).is_some() || is_table_file(path))
}

/// The files that [`read`] would read for `paths`.
pub fn list_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    Ok(find_files(paths)?.paths)
}

/// Reads the tables, captures and Zeek logs in `paths`, which may be directories, as one table.
pub fn read(paths: &[PathBuf], options: &ReadOptions) -> Result<(Table, ReadSummary)> {
    collect_batches(options, |sink| read_batches(paths, options, sink))
}

/// Reads the tables, captures and Zeek logs in `paths`, and calls `sink` with each batch. All traffic is one batch,
/// which comes first.
pub fn read_batches(paths: &[PathBuf], options: &ReadOptions, sink: BatchSink<'_>) -> Result<ReadSummary> {
    let files = find_files(paths)?;
    let (mut traffic, mut tables) = (Vec::new(), Vec::new());
    for path in &files.paths {
        match detect_traffic_format(path) {
            Some(InputFormat::ZeekLog) if options.logs_as_tables => tables.push((path, true)),
            Some(_) => traffic.push(path.clone()),
            None if is_exported_traffic(path, options) => traffic.push(path.clone()),
            None => tables.push((path, false)),
        }
    }
    let is_feature_export = |(path, _): &(&PathBuf, bool)| {
        !options.logs_as_tables && ExportKind::detect(path) == Some(ExportKind::Features)
    };
    let feature_options = match tables.first() {
        Some((path, _)) if tables.iter().all(is_feature_export) => Some(export::get_feature_options(path, options)?),
        _ => None,
    };

    let mut reader = BatchReader::new(&files, feature_options.as_ref().unwrap_or(options));
    let feature_set = options.feature_set.as_deref().map(str::parse).transpose().map_err(Error::Invalid)?;
    if let Some((first_traffic, feature_set)) =
        traffic.first().zip(feature_set.filter(|&set| set != FeatureSetName::Native))
    {
        let (csv, warnings) = export_to_csv(&traffic, feature_set, options)?;
        reader.add_warnings(warnings);
        reader.read_text(first_traffic, csv, sink)?;
    } else if let Some(first_traffic) = traffic.first() {
        if let Some(&(table, _)) = tables.first().filter(|_| !options.portable) {
            return Err(Error::MixedInputs { table: table.clone(), traffic: first_traffic.clone() });
        }
        let (table, warnings) = read_traffic(&traffic, options)?;
        reader.add_table(&traffic, table, warnings, sink)?;
    } else if options.label_rules.is_some() {
        return Err(Error::LabelRulesWithoutTraffic);
    }

    let mut table_sink = |file: &str, mut batch: Table| {
        if options.portable {
            normalize_services(&mut batch);
        }
        if feature_options.is_some() {
            export::mark_as_features(&mut batch);
        }
        sink(file, batch)
    };
    for (path, is_zeek_log) in tables {
        if is_zeek_log {
            reader.read_text(path, ZeekCsvReader::open(path)?, &mut table_sink)?;
        } else {
            reader.read_file(path, &mut table_sink)?;
        }
    }
    Ok(reader.finish())
}

/// Maps the service names of a portable table to the services that the flow meter recognizes.
fn normalize_services(table: &mut Table) {
    if let Some(column) = table.columns.iter_mut().find(|column| column.field.name == "service") {
        column.map_levels(|names| if names == "-" { names } else { Service::from_names(names).name() }.into());
    }
}

/// Reads captures and logs as one table of the detector's features. Also returns warnings.
fn read_traffic(paths: &[PathBuf], options: &ReadOptions) -> Result<(Table, Vec<String>)> {
    // The traffic readers take text with a column `label`, so other exports are converted first.
    let (mut temporary_directories, mut paths, mut label) = (Vec::new(), paths.to_vec(), None);
    for path in paths.iter_mut().filter(|path| detect_traffic_format(path).is_none()) {
        let label_column = export::find_label_column(path, options);
        if label_column.is_some() || InputFormat::detect(path).is_none() {
            let directory =
                tempfile::tempdir().map_err(|source| Error::Io { file: "a temporary directory".into(), source })?;
            *path = export::convert_to_csv(path, directory.path(), label_column.as_deref())?;
            temporary_directories.push(directory);
            label = label.or(label_column);
        }
    }
    let extract = |needs_labels| {
        let (labels, benign) = (options.label_rules.clone(), [&options.benign[..], &options.extra_benign].concat());
        extract_table(
            &paths,
            &TrafficOptions {
                labels,
                needs_labels,
                benign,
                local: LocalNetworks(options.local_networks.clone()),
                cap: options.cap.unwrap_or(TRAFFIC_CAP),
            },
        )
    };
    let (mut table, warnings) = match options.labels {
        LabelMode::Optional if options.label_rules.is_none() => extract(true).or_else(|_| extract(false))?,
        labels => extract(labels != LabelMode::Ignored)?,
    };
    table.origin.label = label.or(table.origin.label);
    if let Some(name) = options.ignore.iter().find(|name| table.column(name).is_none()) {
        return Err(Error::Invalid(format!("traffic has no feature `{name}` to ignore")));
    }
    let ignored_keys: Vec<String> = options.ignore.iter().map(|name| name_key(name)).collect();
    table.columns.retain(|column| !ignored_keys.contains(&name_key(&column.field.name)));
    if options.families {
        table.map_classes(|class| Class { name: get_attack_family("IoT-23", &class.name).into(), ..class.clone() });
        table.origin.families = true;
    }
    if options.portable {
        table.make_portable();
    }
    Ok((table, warnings))
}
