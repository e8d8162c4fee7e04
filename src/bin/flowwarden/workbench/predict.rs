//! `flowwarden predict`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use flowwarden::{Control, FileOptions, Model, PredictionSummary};
use flowwarden_report::PredictionWriter;

use super::data_args::to_data;
use super::progress::ProgressDisplay;
use super::report::describe_missing_columns;
use crate::output;

/// Print a model's prediction for each row, as CSV
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden predict rt.model new-flows.csv --probabilities -o verdicts.csv")]
pub struct Predict {
    /// The model
    model: PathBuf,
    /// Tables, captures or Zeek logs, or directories of them; `-` is standard input. No label is needed
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Add the probability of an attack, and of each class
    #[arg(long)]
    probabilities: bool,
    /// Give a row that cannot be read an empty prediction and report it, rather than stop
    #[arg(long)]
    skip_bad_rows: bool,
    /// The local networks of captures and logs, as for `detect`
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = flowwarden_flows::parse_network)]
    local_net: Vec<ipnet::IpNet>,
    /// Write to this file rather than to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Predict {
    pub fn run(self) -> Result<()> {
        output::check_paths(&self.output, self.data.iter().chain([&self.model]))?;
        let model = Model::load(&self.model)?;
        match &self.output {
            Some(path) => output::write_file_with(path, |file| self.write_predictions(&model, file)),
            None => self.write_predictions(&model, &mut io::stdout()),
        }
    }

    fn write_predictions(&self, model: &Model, out: &mut (dyn Write + Send)) -> Result<()> {
        let display = ProgressDisplay::new();
        // A progress bar would overwrite the rows on a terminal.
        let control =
            if self.output.is_none() && io::stdout().is_terminal() { Control::default() } else { display.control() };
        let data = to_data(
            &self.data,
            &FileOptions {
                skip_bad_rows: self.skip_bad_rows,
                local_networks: flowwarden_flows::LocalNetworks(self.local_net.clone()),
                ..FileOptions::default()
            },
        );
        let mut writer = PredictionWriter::new(model, self.probabilities, out);
        let PredictionSummary { reading, missing_columns } =
            flowwarden::predict_batches(model, data, &control, |rows, probabilities| {
                writer.write_batch(rows, probabilities).map_err(anyhow::Error::from)
            })?;
        writer.finish(reading.rows + reading.bad_rows)?;
        for warning in reading.warnings.iter().chain(&describe_missing_columns(&missing_columns)) {
            display.log(warning);
        }
        Ok(())
    }
}
