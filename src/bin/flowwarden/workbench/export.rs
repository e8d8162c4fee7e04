//! `flowwarden export`

use std::path::PathBuf;

use anyhow::Result;
use flowwarden::Model;
use flowwarden_report::format::format_count;

use super::progress::ProgressDisplay;
use crate::output;

/// Write a model as ONNX, with its preparation steps inside
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden export rt.model -o rt.onnx")]
pub struct Export {
    /// A network, trees, a linear model, or a bagging of them
    model: PathBuf,
    /// Where to write it
    #[arg(short, long, value_name = "FILE.onnx")]
    output: PathBuf,
}

impl Export {
    pub fn run(self) -> Result<()> {
        output::check_paths([&self.output], [&self.model])?;
        let model = Model::load(&self.model)?;
        let bytes = flowwarden::export_onnx(&model)?;
        output::write_file(&self.output, &bytes)?;
        let (size, columns) = (format_count(bytes.len()), model.fields.len());
        ProgressDisplay::new().log(&format!(
            "saved {} ({size} bytes), with one input for each of {columns} columns",
            self.output.display()
        ));
        Ok(())
    }
}
