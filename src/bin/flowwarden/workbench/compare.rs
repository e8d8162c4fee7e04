//! `flowwarden compare`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flowwarden::models::experiment::{Comparison, METRICS};
use flowwarden::{CompareOptions, CompareResult, FileOptions, Recipe};
use flowwarden_report::{TextTable, sections};
use serde_json::{Value, json};

use super::data_args::{ColumnArgs, LabelArgs, SplitArgs, to_data};
use super::progress::ProgressDisplay;
use super::recipe_args::RecipeArgs;
use super::report::{ReportArgs, start_document};
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The tables, for people
    Text,
    /// The tables of scores, costs and significance tests
    Markdown,
    /// The same, for booktabs
    Latex,
    /// Every run
    Csv,
    /// Everything
    Json,
}

/// Run several recipes on identical splits, and make the tables and plots of a paper
#[derive(clap::Args)]
#[command(after_help = "Examples:
  flowwarden compare RT_IOT2022.csv --recipes boosted,forest,logistic --seeds 5 -o results
  flowwarden compare flows.csv --recipes tree,forest --seeds 1 --folds 5 --set forest:learner.trees=300 --format latex
  flowwarden compare flows.csv --recipes boosted --load-split split.csv --predictions xgboost.csv")]
pub struct Compare {
    /// Tables, captures or Zeek logs, or directories of them; `-` is standard input
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Built-in recipes or TOML files. The others are compared with the first
    #[arg(long, required = true, value_name = "A,B,...", value_delimiter = ',')]
    recipes: Vec<String>,
    /// Add another tool's predictions as a row: a CSV of `row`, `prediction` and optionally `attack_probability`. {seed}
    /// and {fold} in the name are replaced for each split. May be repeated
    #[arg(long, value_name = "[NAME=]FILE", value_parser = parse_named_file)]
    predictions: Vec<(String, PathBuf)>,
    /// How many seeds to run, counting up from --seed; or a list of seeds [default: 3, or 1 with --folds]
    #[arg(long, value_name = "N|A,B,...", value_delimiter = ',')]
    seeds: Vec<u64>,
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Cross-validate over this many folds for each seed
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..=100))]
    folds: Option<u32>,
    /// Write runs.csv, the tables as Markdown and LaTeX, the splits and SVG plots into this directory
    #[arg(short, long, value_name = "DIRECTORY")]
    output: Option<PathBuf>,
    #[command(flatten)]
    report: ReportArgs<Format>,
    #[command(flatten)]
    recipe_args: RecipeArgs,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    columns: ColumnArgs,
    #[command(flatten)]
    split: SplitArgs,
}

/// Parses `NAME=FILE`, or a file whose stem is the name.
fn parse_named_file(text: &str) -> Result<(String, PathBuf)> {
    let stem = Path::new(text).file_stem().unwrap_or_default().to_string_lossy();
    let stem = stem.split('{').next().unwrap_or_default().trim_end_matches(['-', '_', '.']);
    let (name, path) = text.split_once('=').filter(|_| !Path::new(text).exists()).unwrap_or((stem, text));
    ensure!(!name.is_empty() && !path.is_empty(), "give a name and a file, as in xgboost=predictions.csv");
    Ok((name.into(), path.into()))
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let recipes = self.recipe_args.apply(Recipe::load_all(&self.recipes)?)?;
        let file_options = self.columns.to_file_options(&self.labels);
        let (data, options) = (to_data(&self.data, &file_options), self.to_compare_options(&file_options)?);
        if let Some(directory) = &self.output {
            std::fs::create_dir_all(directory)
                .with_context(|| format!("cannot create the directory {}", directory.display()))?;
        }
        let runs_file = self.output.as_ref().map(|directory| directory.join("runs.csv"));
        output::check_paths(self.report.html_path.iter().chain(&runs_file), &self.list_input_paths())?;

        let (title, display) = (format!("Recipes compared on {}", data.name()), ProgressDisplay::new());
        let result = flowwarden::compare(&recipes, data, &options, &display.control())?;
        let CompareResult { comparison, dataset, splits, summary } = &result;
        let (mut document, (_, _, first_split)) = (start_document(summary), &splits[0]);
        let overlap = dataset.measure_overlap(&first_split.train, &first_split.test);
        sections::add_split_summary(&mut document, dataset, first_split, overlap);
        // The other formats have no room for the description of the data.
        if !matches!(self.report.format, Format::Text | Format::Json) {
            document.to_text().lines().for_each(|line| display.log(line));
        }
        drop(display);
        sections::add_comparison(&mut document, comparison);

        if let Some(directory) = &self.output {
            self.write_directory(directory, &result)?;
        }
        if self.report.html_path.is_some() {
            document.html_only(|document| sections::add_data_plots(document, &dataset.table, &[]));
        }
        let texts: Vec<String> = recipes.iter().map(Recipe::to_toml).collect();
        let named: Vec<_> = recipes.iter().zip(&texts).map(|(recipe, text)| (recipe.name(), text.as_str())).collect();
        self.report.write_html(&mut document, &title, &named)?;
        output::print_text(&match self.report.format {
            Format::Text => document.to_text(),
            Format::Markdown => render_tables(comparison, TextTable::to_markdown),
            Format::Latex => render_tables(comparison, TextTable::to_latex),
            Format::Csv => sections::runs_table(comparison).to_csv(),
            Format::Json => format!("{:#}\n", to_json(&result)),
        })
    }

    fn to_compare_options(&self, file_options: &FileOptions) -> Result<CompareOptions> {
        let folds = self.folds.filter(|&folds| folds > 1).map(|folds| folds as usize);
        let seeds = if self.seeds.len() > 1 {
            self.seeds.clone()
        } else {
            let count = self.seeds.first().copied().unwrap_or(if folds.is_some() { 1 } else { 3 });
            ensure!(
                (1..=1000).contains(&count),
                "--seeds takes a count from 1 to 1000, or a list; --seed sets the first"
            );
            (0..count).map(|offset| self.seed.wrapping_add(offset)).collect()
        };
        let (task, split) = (self.recipe_args.task.unwrap_or_default(), self.split.to_split_options(file_options));
        Ok(CompareOptions { task, seeds, folds, split, predictions: self.predictions.clone() })
    }

    fn list_input_paths(&self) -> Vec<PathBuf> {
        let paths = self.data.iter().chain(self.split.input_paths()).chain(&self.labels.labels);
        let paths = paths.chain(self.predictions.iter().map(|(_, path)| path));
        paths.cloned().chain(self.recipes.iter().map(PathBuf::from)).collect()
    }

    /// Writes the runs, the tables, the plots and any generated splits into `directory`.
    fn write_directory(&self, directory: &Path, result: &CompareResult) -> Result<()> {
        let CompareResult { comparison, dataset, splits, summary } = result;
        let mut files = vec![
            (directory.join("runs.csv"), sections::runs_table(comparison).to_csv()),
            (directory.join("tables.md"), render_tables(comparison, TextTable::to_markdown)),
            (directory.join("tables.tex"), render_tables(comparison, TextTable::to_latex)),
        ];
        for (name, plot) in sections::comparison_plots(comparison) {
            files.push((directory.join(format!("{name}.svg")), plot.to_svg()));
        }
        if self.split.input_paths().next().is_none() {
            for (seed, fold, split) in splits {
                files.push((directory.join(format!("split-{seed}-{fold}.csv")), split.to_csv(&dataset.table)));
            }
        }
        let mut inputs = self.list_input_paths();
        inputs.retain(|path| path.is_file());
        output::check_paths(files.iter().map(|(path, _)| path), inputs.iter().chain(&summary.reading.files))?;
        files.iter().try_for_each(|(path, text)| output::write_file(path, text))
    }
}

/// The tables of scores, costs and differences, in one format.
fn render_tables(comparison: &Comparison, render: fn(&TextTable) -> String) -> String {
    sections::comparison_tables(comparison).iter().map(render).collect::<Vec<_>>().join("\n")
}

fn to_json(CompareResult { comparison, summary, .. }: &CompareResult) -> Value {
    let summarize_recipe = |recipe: usize| -> Value {
        METRICS.iter().map(|metric| (metric.key, json!(comparison.get_statistics(recipe, metric)))).collect()
    };
    json!({
        "reading": summary.reading,
        "summary": comparison.recipes.iter().zip((0..).map(summarize_recipe)).collect::<Value>(),
        "differences": comparison.paired_differences(),
        "mcnemar": comparison.run_mcnemar_tests(),
        "friedman": comparison.run_friedman_tests(),
        "runs": comparison.trials,
    })
}
