//! `flowwarden shrink`

use std::path::PathBuf;

use anyhow::{Result, bail};
use flowwarden::compression::CompressionMethod;
use flowwarden::tables::format_names;
use flowwarden::{FileOptions, Model, Rejection, ShrinkOptions};
use flowwarden_report::format::format_count;
use flowwarden_report::sections;
use serde_json::json;

use super::data_args::{LabelArgs, SplitArgs, to_data};
use super::progress::ProgressDisplay;
use super::report::{ReportArgs, start_document_with_split};
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// Train a small network, or a few small trees, to answer as the model does
    #[value(alias = "distill")]
    Distil,
    /// Remove a network's least relevant units and filters, and fine-tune the rest
    Prune,
    /// Round a network's weights and activations to 8 bits
    Int8,
}

/// Make a model as small as it can be without getting worse
#[derive(clap::Args)]
#[command(after_help = "Examples:
  flowwarden shrink bot.model NF-BoT-IoT-v2.csv -o small.model
  flowwarden shrink bot.model NF-BoT-IoT-v2.csv --methods prune,int8 --max-loss 0.5 -o small.model")]
pub struct Shrink {
    /// The model
    model: PathBuf,
    /// The rows that it was trained on, with the same options for the split; or other labelled rows
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Where to save the smaller model
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// Try only these, and fail unless one helps [default: all]
    #[arg(long, alias = "method", value_name = "A,B,...", value_delimiter = ',')]
    methods: Vec<Method>,
    /// By how many points accuracy may fall, and false alarms rise
    #[arg(long, value_name = "POINTS", default_value_t = ShrinkOptions::default().tolerance * 100.0, value_parser = parse_points)]
    max_loss: f64,
    /// Accept a result that loses a class
    #[arg(long)]
    allow_class_loss: bool,
    /// The steps that a small network trains for; a pruned one gets a quarter
    #[arg(long, value_name = "N", default_value_t = ShrinkOptions::default().steps as u32, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// Decides the split and every other random choice [default: the model's, which holds out its test rows]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    split: SplitArgs,
}

fn parse_points(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|points| (0.0..=100.0).contains(points)).ok_or("it must be from 0 to 100, as in 0.5")
}

impl Shrink {
    pub fn run(self) -> Result<()> {
        let inputs = self.data.iter().chain(self.split.input_paths()).chain(&self.labels.labels).chain([&self.model]);
        output::check_paths([&self.output].into_iter().chain(&self.report.html_path), inputs)?;
        let (model, file_options) = (Model::load(&self.model)?, self.labels.to_file_options());
        let (options, display) = (self.to_shrink_options(&file_options), ProgressDisplay::new());
        let result = flowwarden::shrink(&model, to_data(&self.data, &file_options), &options, &display.control())?;
        let compression = &result.compression;
        if let Some(compressed) = result.accepted_model() {
            output::write_file(&self.output, compressed.to_bytes())?;
            let size = format_count(compression.after.cost.model_bytes);
            let note = if compression.is_smaller() { "" } else { "; nothing smaller was good enough" };
            display.log(&format!("saved {} ({size} bytes){note}", self.output.display()));
        }
        drop(display);

        let mut document = start_document_with_split(&result.data);
        sections::add_shrink_result(&mut document, compression);
        let accuracy_loss = compression.before.test.accuracy - compression.after.test.accuracy;
        if !compression.exceeds_tolerance && accuracy_loss > options.tolerance {
            document.add_warning(
                "Accuracy fell by more than --max-loss, though by less than chance explains on so few rows.",
            );
        }
        let title = format!("Shrinking {}", model.recipe_name);
        self.report.write_html(&mut document, &title, &[(&model.recipe_name, &model.recipe)])?;
        self.report.format.print(&document, || {
            json!({
                "tried": compression.candidates, "before": compression.before, "after": compression.after,
                "lost": compression.lost_classes, "saved": result.rejection.is_none(),
            })
        })?;
        match result.rejection {
            Some(rejection) => bail!(describe_rejection(rejection, &compression.lost_classes)),
            None => Ok(()),
        }
    }

    fn to_shrink_options(&self, file_options: &FileOptions) -> ShrinkOptions {
        let to_method = |method: &Method| match method {
            Method::Distil => CompressionMethod::Distill,
            Method::Prune => CompressionMethod::Prune,
            Method::Int8 => CompressionMethod::Int8,
        };
        ShrinkOptions {
            methods: self.methods.iter().map(to_method).collect(),
            tolerance: self.max_loss / 100.0,
            allow_class_loss: self.allow_class_loss,
            steps: self.steps as usize,
            seed: self.seed,
            split: self.split.to_split_options(file_options),
        }
    }
}

fn describe_rejection(rejection: Rejection, lost_classes: &[String]) -> String {
    let (cause, hint) = match rejection {
        Rejection::LostClasses => (
            &*format!("the smaller model loses {}, so it was not saved", format_names(lost_classes)),
            "try other --methods, more --steps or another --seed, or accept it with --allow-class-loss",
        ),
        Rejection::LessAccurate => {
            ("the smaller model is less accurate, so it was not saved", "raise --max-loss, or try other --methods")
        }
        Rejection::NoCandidate => {
            ("these methods make this model no smaller; prune and int8 need a network", "leave out --methods")
        }
        Rejection::NoneAccepted => (
            "no smaller model was good enough, so none was saved",
            "raise --max-loss or --steps, or leave out --methods",
        ),
    };
    format!("{cause}\n  {hint}")
}
