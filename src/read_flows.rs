//! Reading captures and logs as rows of a feature set.

use std::path::PathBuf;

use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::{FlowColumns, FlowWriter, Inputs, LocalNetworks, ReadSettings, ReadSummary};
use flowwarden_training::traffic::{FlowExporter, FlowLabeler};

use crate::detect::report_reading;
use crate::{Control, Result, flows};

/// The options of [`read_flows`].
#[derive(Clone, Debug, Default)]
pub struct ReadFlowsOptions {
    /// The columns. The default is those of a conn log.
    pub feature_set: FeatureSetName,
    /// A CSV file of rules that give each row a label.
    pub labels: Option<PathBuf>,
    /// The protected networks.
    pub local_networks: LocalNetworks,
}

/// The result of [`read_flows`].
#[derive(Clone, Debug)]
pub struct ReadFlowsResult {
    /// The rows that `flowwarden flows --feature-set` prints, by column. The last column is `source_file`.
    pub table: FlowColumns,
    /// The counters and warnings of the input.
    pub reading: ReadSummary,
}

/// Reads captures, logs and directories of them into memory.
///
/// ```
/// use flowwarden::flows::ColumnValues;
/// use flowwarden::{Control, ReadFlowsOptions};
///
/// # let directory = tempfile::tempdir()?;
/// # let capture = directory.path().join("home.pcap");
/// # flowwarden_simulate::record_smart_home().write_pcap(std::fs::File::create(&capture)?)?;
/// let options = ReadFlowsOptions { feature_set: "netflow-v2".parse()?, ..ReadFlowsOptions::default() };
/// let table = flowwarden::read_flows(&[capture], &options, &Control::default())?.table;
/// let Some(ColumnValues::Integer(ports)) = table.get_values("L4_DST_PORT") else { panic!("no ports") };
/// assert_eq!(ports.len(), table.row_count());
/// assert!(ports.contains(&Some(53)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn read_flows(paths: &[PathBuf], options: &ReadFlowsOptions, control: &Control) -> Result<ReadFlowsResult> {
    let (inputs, mut table) = (Inputs::find(paths)?, FlowColumns::default());
    let settings = ReadSettings {
        local: options.local_networks.clone(),
        thread_count: rayon::current_num_threads(),
        ..ReadSettings::default()
    };
    let mut exporter = FlowExporter::new(FlowWriter::with_encoder(&mut table), options.feature_set);
    exporter.labeler = options.labels.as_deref().map(|path| FlowLabeler::load(Some(path), [], &[])).transpose()?;
    exporter.has_source_file = true;
    let settings = options.feature_set.configure_reading(settings);
    let mut reading = inputs.read_batches(&settings, &mut |batch, bytes_read| {
        exporter.write_batch(batch)?;
        report_reading(&inputs, bytes_read, control)
    })?;
    reading.ensure_complete()?;
    reading.warnings.extend(exporter.finish().map_err(flows::Error::Output)?);
    Ok(ReadFlowsResult { table, reading })
}
