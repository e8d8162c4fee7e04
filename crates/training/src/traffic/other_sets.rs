//! Captures as a table of a feature set other than the native one.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::{FlowWriter, Inputs, LocalNetworks, ReadSettings, TextFormat};
use flowwarden_tables::{Error, LabelMode, ReadOptions, Result};

use super::{FlowExporter, FlowLabeler, to_table_error};

/// Writes the traffic in `paths` to a temporary CSV file, so that it is read exactly as that tool's tables are. Also
/// returns warnings.
pub(super) fn export_to_csv(
    paths: &[PathBuf],
    feature_set: FeatureSetName,
    options: &ReadOptions,
) -> Result<(File, Vec<String>)> {
    let to_io_error = |source: io::Error| Error::Io { file: "a temporary file".into(), source };
    let (inputs, mut file) = (Inputs::find(paths).map_err(to_table_error)?, tempfile::tempfile().map_err(to_io_error)?);
    let mut exporter = FlowExporter::new(FlowWriter::new(TextFormat::Csv, &file), feature_set);
    if options.labels != LabelMode::Ignored {
        let benign = [&options.benign[..], &options.extra_benign].concat();
        let labeler = FlowLabeler::load(options.label_rules.as_deref(), inputs.paths(), &benign)?;
        exporter.labeler = labeler.has_rules().then_some(labeler);
    }
    if options.labels == LabelMode::Required && exporter.labeler.is_none() {
        return Err(Error::UnlabelledTraffic);
    }
    let settings = ReadSettings { local: LocalNetworks(options.local_networks.clone()), ..ReadSettings::default() };
    let mut warnings =
        inputs.read(&feature_set.configure_reading(settings), &mut exporter).map_err(to_table_error)?.warnings;
    warnings.extend(exporter.finish().map_err(to_io_error)?);
    file.rewind().map_err(to_io_error)?;
    Ok((file, warnings))
}
