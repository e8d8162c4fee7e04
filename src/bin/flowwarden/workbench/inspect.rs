//! `flowwarden inspect`

use std::path::PathBuf;

use anyhow::Result;
use flowwarden::InspectResult;
use flowwarden_report::sections;
use serde_json::json;

use super::data_args::{ColumnArgs, LabelArgs, to_data};
use super::progress::ProgressDisplay;
use super::report::{ReportArgs, start_document};
use crate::output;

/// Profile a table, and find its duplicates, conflicting labels, invalid rows and leaking columns
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden inspect NF-UNSW-NB15-v2.csv --report audit.html")]
pub struct Inspect {
    /// Tables, captures or Zeek logs, or directories of them; `-` is standard input
    #[arg(required = true)]
    data: Vec<PathBuf>,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    columns: ColumnArgs,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        output::check_paths(&self.report.html_path, self.data.iter().chain(&self.labels.labels))?;
        let data = to_data(&self.data, &self.columns.to_file_options(&self.labels));
        let (title, display) = (format!("Audit of {}", data.name()), ProgressDisplay::new());
        let InspectResult { audit, table, summary } = flowwarden::inspect(data, &display.control())?;
        drop(display);

        let mut document = start_document(&summary);
        sections::add_audit(&mut document, &table, &audit);
        if self.report.html_path.is_some() {
            let importance: Vec<f64> = audit.columns.iter().map(|column| column.class_score.unwrap_or(0.0)).collect();
            document.html_only(|document| sections::add_data_plots(document, &table, &importance));
        }
        self.report.write_html(&mut document, &title, &[])?;
        let leaks: Vec<&String> =
            audit.columns.iter().filter(|column| column.leaks).map(|column| &column.name).collect();
        self.report.format.print(&document, || {
            json!({
                "data_set": table.origin.data_set, "reading": summary.reading, "classes": table.classes,
                "leaks": leaks, "audit": audit,
            })
        })
    }
}
