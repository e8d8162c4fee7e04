//! `flowwarden explain`

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use flowwarden::attribution::{ExplanationMethod, Target};
use flowwarden::{ExplainOptions, ExplainResult, FileOptions, Model, RetrainOptions, RetrainResult, RowSelection};
use flowwarden_report::sections::ExplainedRows;
use flowwarden_report::{Document, sections, write_contributions};
use serde_json::{Value, json};

use super::data_args::{LabelArgs, SplitArgs, to_data};
use super::progress::ProgressDisplay;
use super::report::{ReportArgs, start_document_with_split};
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// Shapley values: exact for trees, sampled for the rest
    Shap,
    /// A linear model fitted around each row
    Lime,
    /// Layer-wise relevance propagation, for networks
    Lrp,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// For people
    Text,
    /// Each column's contribution to each row
    Csv,
    /// One object
    Json,
}

/// Say which columns a model's verdicts rest on, for one row or a whole table
#[derive(clap::Args)]
#[command(after_help = "Examples:
  flowwarden explain rt.model RT_IOT2022.csv --report why.html
  flowwarden explain rt.model new-flows.csv --row 17 --kind --method lime
  flowwarden explain rt.model new-flows.csv --format csv > contributions.csv
  flowwarden explain rt.model RT_IOT2022.csv --retrain 10")]
pub struct Explain {
    /// The model
    model: PathBuf,
    /// Tables, captures or Zeek logs, or directories of them; `-` is standard input. Only --retrain needs labels
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// How to explain
    #[arg(long, value_enum, default_value = "shap")]
    method: Method,
    /// Explain this row alone, counted from 0
    #[arg(long, value_name = "N", conflicts_with_all = ["rows", "retrain"])]
    row: Option<u64>,
    /// Explain so many rows, drawn at random [default: all for CSV; else 2000, or 200 by a method that samples]
    #[arg(long, value_name = "N")]
    rows: Option<NonZeroUsize>,
    /// Explain what speaks for this class, rather than for an attack
    #[arg(long, value_name = "CLASS")]
    class: Option<String>,
    /// Explain what speaks for each row's likeliest kind of attack
    #[arg(long, conflicts_with = "class")]
    kind: bool,
    /// About how many variations of each row a method that samples asks the model about
    #[arg(long, value_name = "N", default_value_t = ExplainOptions::default().samples as u32, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    samples: u32,
    /// Compare rows with typical ones of this data, rather than of the model's training data
    #[arg(long, value_name = "FILE")]
    background: Option<PathBuf>,
    /// Also run the other methods, and say how far they agree. A report always does
    #[arg(long)]
    agreement: bool,
    /// Also train the model's recipe on the K top columns and on all, and compare the two
    #[arg(long, value_name = "K")]
    retrain: Option<NonZeroUsize>,
    /// How many columns to show
    #[arg(long, value_name = "N", default_value = "15")]
    top: NonZeroUsize,
    /// Decides every random choice [default: the model's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    report: ReportArgs<Format>,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    split: SplitArgs,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        let other_inputs = [&self.labels.labels, &self.background].into_iter().flatten().chain([&self.model]);
        output::check_paths(
            &self.report.html_path,
            self.data.iter().chain(self.split.input_paths()).chain(other_inputs),
        )?;
        let (model, file_options) = (Model::load(&self.model)?, self.labels.to_file_options());
        let (data, options) = (to_data(&self.data, &file_options), self.to_explain_options(&model, &file_options)?);
        let (title, display) = (format!("{} explained on {}", model.recipe_name, data.name()), ProgressDisplay::new());
        let result = flowwarden::explain(&model, data, &options, &display.control())?;
        drop(display);

        let ExplainResult { rows, predictions, explanations, retrained, .. } = &result;
        let explained = ExplainedRows { model: &model, rows, predictions, explanations };
        let mut document =
            retrained.as_ref().map_or_else(Document::default, |retrained| start_document_with_split(&retrained.data));
        sections::add_explanation(&mut document, explained, self.top.get());
        if options.agreement {
            sections::add_agreement(&mut document, &result.agreements, result.agreement_rows);
        }
        if let Some(retrained) = retrained {
            sections::add_top_feature_comparison(&mut document, &retrained.comparison);
        }
        self.report.write_html(&mut document, &title, &[(&model.recipe_name, &model.recipe)])?;
        match self.report.format {
            Format::Text => output::print_text(&document.to_text()),
            Format::Csv => Ok(write_contributions(explained, io::stdout().lock())?),
            Format::Json => output::print_text(&format!("{}\n", to_json(&model, &result))),
        }
    }

    fn to_explain_options(&self, model: &Model, file_options: &FileOptions) -> Result<ExplainOptions> {
        Ok(ExplainOptions {
            method: match self.method {
                Method::Shap => ExplanationMethod::Shap,
                Method::Lime => ExplanationMethod::Lime,
                Method::Lrp => ExplanationMethod::Lrp,
            },
            target: match &self.class {
                Some(name) => Target::from_class_name(model, name)?,
                None if self.kind => Target::AttackType,
                None => Target::Attack,
            },
            rows: match (self.row, self.rows) {
                (Some(position), _) => RowSelection::Position(position),
                (None, Some(count)) => RowSelection::Sample(count),
                (None, None) if self.report.format == Format::Csv => RowSelection::All,
                (None, None) => RowSelection::DefaultSample,
            },
            samples: self.samples as usize,
            background: self.background.clone().map(|path| to_data(&[path], file_options)),
            agreement: self.agreement || self.report.html_path.is_some(),
            retrain: self
                .retrain
                .map(|column_count| RetrainOptions { column_count, split: self.split.to_split_options(file_options) }),
            seed: self.seed,
        })
    }
}

fn to_json(model: &Model, result: &ExplainResult) -> Value {
    let ExplainResult { rows, predictions, explanations, .. } = result;
    let (importance, class_name) = (explanations.importance(), |class: &usize| &model.classes[*class].name);
    let column_to_json =
        |column: usize| json!({ "column": model.fields[column].name, "importance": importance[column] });
    let row_to_json = |row: usize| {
        json!({
            "row": rows.positions[row], "prediction": class_name(&predictions[row]),
            "explained": explanations.classes.get(row).map(class_name),
            "output": explanations.outputs[row], "base": explanations.base_values[row],
            "contributions": explanations.row(row), "fit": explanations.r_squared.get(row),
        })
    };
    let retrained = result.retrained.as_ref().map(|RetrainResult { comparison, .. }| {
        json!({
            "columns": comparison.columns, "all": comparison.all_features.test, "top": comparison.top_features.test,
        })
    });
    json!({
        "method": explanations.method, "how": explanations.method_description,
        "explains": explanations.target_description, "unit": explanations.unit, "seconds": result.seconds,
        "columns": model.fields.iter().map(|field| &field.name).collect::<Vec<_>>(),
        "ranking": explanations.rank_columns().into_iter().map(column_to_json).collect::<Vec<_>>(),
        "rows": (0..explanations.len()).map(row_to_json).collect::<Vec<_>>(),
        "agreement": result.agreements, "retrained": retrained,
    })
}
