//! Output of a command's result as text, JSON or HTML.

use std::path::PathBuf;

use anyhow::Result;
use flowwarden::tables::format_names;
use flowwarden::{DataSummary, SplitData};
use flowwarden_report::{Document, sections};

use crate::output::{format_command_line, print_text, write_file};

/// What a command prints.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// One object
    Json,
}

impl Format {
    /// Prints the result in this format.
    pub fn print(self, document: &Document, json: impl FnOnce() -> serde_json::Value) -> Result<()> {
        print_text(&if self == Self::Json { format!("{:#}\n", json()) } else { document.to_text() })
    }
}

/// The options that select the output formats.
#[derive(clap::Args)]
pub struct ReportArgs<F: clap::ValueEnum + Send + Sync + 'static = Format> {
    /// Also write a page with plots
    #[arg(long = "report", value_name = "FILE.html")]
    pub html_path: Option<PathBuf>,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    pub format: F,
}

impl<F: clap::ValueEnum + Send + Sync> ReportArgs<F> {
    /// Writes the HTML report if one was requested. It ends with the command line and `recipes`, each a name and its
    /// text.
    pub fn write_html(&self, document: &mut Document, title: &str, recipes: &[(&str, &str)]) -> Result<()> {
        let Some(path) = &self.html_path else { return Ok(()) };
        sections::add_provenance(document, &format_command_line(), recipes);
        write_file(path, document.to_html(title))
    }
}

/// The warning about the columns of a portable model that the input lacks, if there are any.
pub fn describe_missing_columns(columns: &[String]) -> Option<String> {
    (!columns.is_empty())
        .then(|| format!("This data has no {}, which the model was given as missing values.", format_names(columns)))
}

/// Starts a report with the section on the input.
pub fn start_document(summary: &DataSummary) -> Document {
    let mut document = Document::default();
    sections::add_data_summary(&mut document, &summary.table, &summary.reading);
    if let Some(warning) = describe_missing_columns(&summary.missing_columns) {
        document.add_warning(warning);
    }
    document
}

/// Starts a report with the sections on the input and its split.
pub fn start_document_with_split(data: &SplitData) -> Document {
    let mut document = start_document(&data.summary);
    sections::add_split_summary(&mut document, &data.dataset, &data.split, data.measure_overlap());
    document
}
