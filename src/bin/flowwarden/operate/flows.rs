//! `flowwarden flows`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail};
use flowwarden_detect::display;
use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::{CappedTable, FlowWriter, TextFormat};
use flowwarden_training::traffic::{FlowExporter, FlowLabeler, ParquetEncoder};

use super::input::{InputArgs, ReadOptions};
use super::terminal;

/// Cut traffic into flows as Zeek, nProbe or CICFlowMeter does, and print them
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  flowwarden flows home.pcap > conn.log\n  flowwarden flows home.pcap --features --format csv\n  flowwarden flows lab/ --feature-set netflow-v2 --labels attacks.csv > lab.csv\n  flowwarden flows -i eth0 --format json"
)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// How to print them [default: csv for another tool's feature set, and otherwise zeek]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Print what the built-in model sees of each observation instead
    #[arg(long, conflicts_with = "feature_set")]
    features: bool,
    /// The columns, followed by each row's source file: conn-log, native, netflow-v2, netflow-v2-published, netflow-v3,
    /// cicflowmeter, cicflowmeter-2018, cicflowmeter-2017, or packet-sequence[:N] for the first N (20) packets
    #[arg(long, value_name = "SET")]
    feature_set: Option<FeatureSetName>,
    /// Label the rows by these rules, and name their source files: a CSV of start, end, src, dst, dst_port and class
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Zeek's tab-separated conn.log
    Zeek,
    /// One JSON object a line
    Json,
    /// Comma-separated values
    Csv,
    /// Apache Parquet
    Parquet,
}

pub fn run(args: Args) -> Result<()> {
    let feature_set = if args.features { FeatureSetName::Native } else { args.feature_set.unwrap_or_default() };
    let (on_terminal, standard_set) = (io::stdout().is_terminal(), feature_set.to_standard());
    let text = |format| FlowWriter::new(format, io::stdout());
    let writer = match args.format.unwrap_or(if standard_set.is_some() { Format::Csv } else { Format::Zeek }) {
        Format::Zeek => text(TextFormat::Zeek),
        Format::Json => text(TextFormat::Json),
        Format::Csv => text(TextFormat::Csv),
        Format::Parquet if on_terminal => bail!("Parquet is not text\n  send it to a file: > flows.parquet"),
        Format::Parquet => FlowWriter::with_encoder(ParquetEncoder::new(io::stdout())),
    };
    let mut exporter = FlowExporter::new(writer, feature_set);
    exporter.labeler = args.labels.as_deref().map(|path| FlowLabeler::load(Some(path), [], &[])).transpose()?;
    exporter.has_source_file = args.feature_set.is_some() || args.labels.is_some();
    exporter.is_stream = args.input.is_stream();
    // Rows and a bar would garble each other on one terminal.
    let options = ReadOptions { hides_bar: on_terminal, feature_set: Some(feature_set) };
    let counts = args.input.read_batches(options, &mut |batch| exporter.write_batch(batch));
    let (row_count, extractor) = (exporter.row_count, exporter.extractor.take());
    // What was read before an error is still written.
    if counts.is_ok() || row_count > 0 {
        for warning in exporter.finish()? {
            tracing::warn!("{warning}");
        }
    }
    let counts = counts?;
    let mut losses = counts.get_losses();
    if let Some(extractor) = &extractor {
        losses.evictions[CappedTable::Context] = extractor.eviction_count();
        losses.clock.steps += extractor.timeline.step_count();
    }
    terminal::log_losses(losses);
    if let Some(limits) = standard_set.and_then(|set| set.describe_limits()) {
        tracing::info!("{limits}");
    }
    let noun = if extractor.is_some() { "observation" } else { "flow" };
    eprintln!("{} from {}", display::format_count(row_count, noun), terminal::describe_input_counts(&counts));
    Ok(counts.ensure_complete()?)
}
