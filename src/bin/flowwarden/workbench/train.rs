//! `flowwarden train`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use flowwarden::models::evaluation::Evaluation;
use flowwarden::models::experiment::{EvasionResult, NoiseResult, UnseenAttackResult};
use flowwarden::models::sum_importance;
use flowwarden::tables::Overlap;
use flowwarden::{Checkpoints, FileOptions, Model, Recipe, SplitData, TrainOptions, TrainResult};
use flowwarden_report::format::format_count;
use flowwarden_report::{Document, sections};
use serde_json::{Value, json};

use super::data_args::{ColumnArgs, EvasionArgs, LabelArgs, SplitArgs, parse_fraction, to_data};
use super::progress::ProgressDisplay;
use super::recipe_args::RecipeArgs;
use super::report::{ReportArgs, start_document};
use crate::output;

/// Train a model, and test it on rows that it has not seen
#[derive(clap::Args)]
#[command(after_help = "Examples:
  flowwarden train RT_IOT2022.csv.gz -o rt.model --report rt.html
  flowwarden train KDDTrain+.txt --test KDDTest+.txt --task binary --recipe forest -o kdd.model
  flowwarden train mine.csv --label verdict --benign ok -o mine.model
  flowwarden train home.pcap --labels attacks.csv -o home.model")]
pub struct Train {
    /// Tables (CSV, TSV, ARFF, Parquet), captures or Zeek logs, or directories of them; `-` is standard input
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Where to save the model
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// A built-in recipe or a TOML file [default: boosted]
    #[arg(long, value_name = "NAME|FILE")]
    recipe: Option<String>,
    /// Decides the split and every other random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    recipe_args: RecipeArgs,
    /// Train a saved network or boosted model further on these rows. Its columns, classes and fitted steps are kept
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
    /// Go on with a network whose training was cut short, from the state in MODEL.checkpoint
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    columns: ColumnArgs,
    #[command(flatten)]
    split: SplitArgs,
    /// Save the split, for --load-split or another tool
    #[arg(long, value_name = "FILE", conflicts_with = "test")]
    save_split: Option<PathBuf>,
    /// Also leave each attack class out of training in turn, and count how much of it is still caught
    #[arg(long, help_heading = "Zero-day tests")]
    zero_day: bool,
    /// Also test with Gaussian noise of this many standard deviations, such as 0.05
    #[arg(long, value_name = "SHARE", value_parser = parse_fraction, help_heading = "Zero-day tests")]
    noise: Option<f64>,
    #[command(flatten)]
    evasion: EvasionArgs,
}

/// The results of the tests that not every run has.
#[derive(Default)]
struct OptionalResults {
    unseen_attacks: Vec<UnseenAttackResult>,
    noise: Vec<NoiseResult>,
    evasion: Vec<EvasionResult>,
    all_rows: Option<Evaluation>,
}

impl Train {
    pub fn run(self) -> Result<()> {
        let start_time = Instant::now();
        let recipe_file = self.recipe.as_ref().map(PathBuf::from);
        let other_inputs = [&self.labels.labels, &self.from, &recipe_file].into_iter().flatten();
        let inputs = self.data.iter().chain(self.split.input_paths()).chain(other_inputs);
        output::check_paths([&self.output].into_iter().chain(&self.report.html_path).chain(&self.save_split), inputs)?;
        let file_options = self.columns.to_file_options(&self.labels);
        let (data, options) = (to_data(&self.data, &file_options), self.to_train_options(&file_options)?);
        let (data_name, display) = (data.name(), ProgressDisplay::new());
        let result = flowwarden::train(data, &options, &display.control())?;

        // The model is saved first, as the zero-day tests take long and can fail.
        let model_bytes = self.save_outputs(&result, &display)?;
        let mut optional = OptionalResults::default();
        if !result.is_interrupted {
            options.checkpoints.iter().for_each(Checkpoints::remove);
            optional.all_rows = result.evaluate_all_rows()?;
            if self.zero_day {
                optional.unseen_attacks = result.test_unseen_attacks(&options, &display.control())?;
            }
        }
        if let Some(noise) = self.noise {
            optional.noise = result.test_with_noise(noise)?;
        }
        if let Some(columns) = self.evasion.get_columns() {
            optional.evasion = result.test_evasion(&columns)?;
        }
        let overlap = result.data.measure_overlap();
        drop(display);

        let (mut document, model) = (self.build_document(&result, &optional, overlap), &result.experiment.model);
        let title = format!("{} on {data_name}", model.recipe_name);
        self.report.write_html(&mut document, &title, &[(&model.recipe_name, &model.recipe)])?;
        self.report.format.print(&document, || to_json(&result, &optional, overlap, model_bytes, start_time))
    }

    fn to_train_options(&self, file_options: &FileOptions) -> Result<TrainOptions> {
        let directory = self.output.with_added_extension("checkpoint");
        let mut options = TrainOptions {
            warm_start: self.from.as_deref().map(Model::load).transpose()?,
            recipe: self.recipe.as_deref().map(Recipe::load).transpose()?,
            task: self.recipe_args.task,
            seed: self.seed,
            split: self.split.to_split_options(file_options),
            checkpoints: Some(Checkpoints { directory, resume: self.resume }),
        };
        options.recipe = self.recipe_args.apply(vec![options.resolve_recipe()?])?.pop();
        Ok(options)
    }

    /// Writes the model and any split file. Returns the size of the model.
    fn save_outputs(&self, result: &TrainResult, display: &ProgressDisplay) -> Result<usize> {
        let bytes = result.experiment.model.to_bytes();
        output::write_file(&self.output, &bytes)?;
        display.log(&format!("saved {} ({} bytes)", self.output.display(), format_count(bytes.len())));
        if let Some(feature_set) = &result.experiment.model.origin.feature_set {
            display.log(&format!("`detect --model` computes its columns as the feature set {feature_set}"));
        }
        if result.experiment.test.is_worse_than_majority {
            display.log("warning: on its test rows, this model is less accurate than predicting the majority class");
        }
        if let Some(path) = &self.save_split {
            output::write_file(path, result.data.split.to_csv(&result.data.dataset.table))?;
        }
        Ok(bytes.len())
    }

    fn build_document(&self, result: &TrainResult, optional: &OptionalResults, overlap: Overlap) -> Document {
        let (experiment, SplitData { summary, dataset, split }) = (&result.experiment, &result.data);
        let mut document = start_document(summary);
        sections::add_split_summary(&mut document, dataset, split, overlap);
        if result.is_interrupted {
            document.add_warning(
                "Training was interrupted. This is the best model so far; a network goes on with --resume.",
            );
        }
        sections::add_results(&mut document, "Test", &experiment.test);
        if let Some(all_rows) = &optional.all_rows {
            sections::add_all_rows_result(&mut document, all_rows);
        }
        sections::add_zero_day_tests(&mut document, &optional.unseen_attacks, &optional.noise);
        sections::add_evasion_test(&mut document, &optional.evasion);
        sections::add_training(&mut document, experiment);
        if self.report.html_path.is_some() {
            let importance = sum_importance(&experiment.stages, experiment.model.fields.len());
            document.html_only(|document| sections::add_data_plots(document, &dataset.table, &importance));
        }
        document
    }
}

fn to_json(
    result: &TrainResult,
    optional: &OptionalResults,
    overlap: Overlap,
    model_bytes: usize,
    start_time: Instant,
) -> Value {
    let (experiment, SplitData { summary, dataset, split }) = (&result.experiment, &result.data);
    let model = &experiment.model;
    let mut seconds = json!(experiment.seconds);
    (seconds["read"], seconds["total"]) =
        (json!(result.data.summary.seconds), json!(start_time.elapsed().as_secs_f64()));
    json!({
        "recipe": model.recipe_name, "task": model.task, "seed": model.seed, "interrupted": result.is_interrupted,
        "data_set": dataset.table.origin.data_set, "reading": summary.reading, "notes": dataset.notes,
        "features": model.fields.iter().map(|field| &field.name).collect::<Vec<_>>(),
        "split": dataset.description(),
        "rows": {
            "read": summary.reading.rows, "duplicates": dataset.duplicate_count, "train": split.train.len(),
            "fitted": experiment.fitted_row_count(), "test": experiment.test.rows,
            "distinct_train": experiment.training_row_count, "distinct_test": experiment.test.get_distinct().rows,
            "test_share_in_training": overlap.copies, "test_share_near_copies": overlap.near_copies,
            "conflicting": dataset.label_conflicts.conflicting_rows,
        },
        "accuracy_ceiling": dataset.label_conflicts.accuracy_ceiling,
        "epochs": experiment.max_epochs(), "seconds": seconds, "threshold": model.threshold(),
        "model_bytes": model_bytes, "test": experiment.test, "stages": experiment.stages, "search": experiment.search,
        "unseen": optional.unseen_attacks, "noised": optional.noise, "evasion": optional.evasion,
        "all_rows": optional.all_rows,
    })
}
