//! `flowwarden evaluate`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use flowwarden::{EvaluateOptions, EvaluateResult, FileOptions, Model};
use flowwarden_report::sections;
use serde_json::json;

use super::data_args::{EvasionArgs, LabelArgs, parse_fraction, to_data};
use super::progress::ProgressDisplay;
use super::report::{ReportArgs, start_document};
use crate::output;

/// The fraction of rows from the training set above which the report has a warning.
const OVERLAP_WARNING_THRESHOLD: f64 = 0.1;

/// Score a model, or another tool's predictions, on labelled rows
#[derive(clap::Args)]
#[command(
    override_usage = "flowwarden evaluate [OPTIONS] <MODEL> <DATA>...\n       \
                      flowwarden evaluate [OPTIONS] --predictions <FILE> <DATA>...",
    after_help = "Examples:
  flowwarden evaluate kdd.model KDDTest+.txt
  flowwarden evaluate --predictions xgboost.csv --load-split split.csv RT_IOT2022.csv"
)]
pub struct Evaluate {
    /// The model, and then tables, captures or Zeek logs, or directories of them
    #[arg(required = true, value_name = "MODEL DATA")]
    paths: Vec<PathBuf>,
    /// Score this table's column `prediction` instead of a model: one for each row in order, or by a column `row`
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,
    /// With --predictions, gather the classes into the data set's attack families
    #[arg(long, requires = "predictions")]
    families: bool,
    /// Score only the test rows of a saved split
    #[arg(long, value_name = "FILE")]
    load_split: Option<PathBuf>,
    /// Also test with Gaussian noise of this many standard deviations, such as 0.05
    #[arg(long, value_name = "SHARE", value_parser = parse_fraction, conflicts_with = "predictions")]
    noise: Option<f64>,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    evasion: EvasionArgs,
}

impl Evaluate {
    pub fn run(self) -> Result<()> {
        let other_inputs = [&self.predictions, &self.load_split, &self.labels.labels].into_iter().flatten();
        output::check_paths(&self.report.html_path, self.paths.iter().chain(other_inputs))?;
        // With --predictions the model is optional, and only determines how the data is read.
        let model = match self.predictions {
            Some(_) => self.paths[0].is_file().then(|| Model::load(&self.paths[0]).ok()).flatten(),
            None => Some(Model::load(&self.paths[0])?),
        };
        let paths = &self.paths[usize::from(model.is_some())..];
        ensure!(!paths.is_empty(), "name the data to evaluate on after the model");

        let data = to_data(paths, &FileOptions { families: self.families, ..self.labels.to_file_options() });
        let options = EvaluateOptions {
            split_file: self.load_split.clone(),
            noise: self.noise,
            evasion: self.evasion.get_columns(),
        };
        let (title, display) = (format!("Evaluation on {}", data.name()), ProgressDisplay::new());
        let EvaluateResult { evaluation, training_overlap, noise, evasion, summary } = match (&self.predictions, &model)
        {
            (Some(path), model) => {
                flowwarden::evaluate_predictions(path, model.as_ref(), data, &options, &display.control())?
            }
            (None, Some(model)) => flowwarden::evaluate(model, data, &options, &display.control())?,
            (None, None) => unreachable!("without --predictions, a model was loaded"),
        };
        drop(display);

        let mut document = start_document(&summary);
        if let Some(overlap) = training_overlap.filter(|&overlap| overlap >= OVERLAP_WARNING_THRESHOLD) {
            document.add_warning(format!(
                "About {}% of these distinct rows were trained on, so the figures flatter the model. Those that \
                 `train` printed do not.",
                (overlap * 100.0).round()
            ));
        }
        sections::add_results(&mut document, "Results", &evaluation);
        sections::add_zero_day_tests(&mut document, &[], &noise);
        sections::add_evasion_test(&mut document, &evasion);
        let recipes: Vec<_> = model.iter().map(|model| (model.recipe_name.as_str(), model.recipe.as_str())).collect();
        self.report.write_html(&mut document, &title, &recipes)?;
        self.report.format.print(&document, || {
            json!({
                "reading": summary.reading, "missing_columns": summary.missing_columns,
                "share_trained_on": training_overlap, "test": evaluation, "noised": noise, "evasion": evasion,
            })
        })
    }
}
