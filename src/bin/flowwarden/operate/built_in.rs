//! `flowwarden train-built-in`

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use flowwarden_models::Recipe;
use flowwarden_training::built_in::{BuiltInOptions, Candidate, CrossValidation, load_recipe, train_built_in};
use flowwarden_training::scenario::IncidentScore;

use crate::output;

/// Train the built-in model on simulated networks and the open captures
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden train-built-in data/traffic -o built-in.model")]
pub struct Args {
    /// The directory of real traffic, with its TRUTH.tsv
    traffic: PathBuf,
    /// Where to write the model
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Recipes to select from, by name or file [default: the built-in model's]
    #[arg(long, value_delimiter = ',')]
    recipes: Vec<String>,
    /// Thresholds to select from
    #[arg(long, value_delimiter = ',', default_value = "0.9,0.95,0.97,0.985")]
    thresholds: Vec<f32>,
    /// Fit on a stratified sample of this size, to make slow recipes affordable
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// The maximum number of epochs of a neural network
    #[arg(long, value_name = "N", default_value_t = 30)]
    epochs: usize,
    /// Typical simulated networks to train on; as many again oversample rare attacks, a fifth as many validate, and a
    /// fifth test
    #[arg(long, value_name = "N", default_value_t = 1500, value_parser = clap::value_parser!(u64).range(1..1 << 24))]
    networks: u64,
    /// The seed of the simulations and of training
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,
    /// 0 selects on simulated networks only, 1 also on each real network left out in turn, and 2 nests that selection
    /// inside each reported fold
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = 0..=2)]
    depth: i64,
    /// List every miss and false alert
    #[arg(long)]
    verbose: bool,
}

pub fn run(args: Args) -> Result<()> {
    output::check_paths(&args.output, [&args.traffic])?;
    let recipes = match args.recipes.is_empty() {
        true => vec![load_recipe()?],
        false => {
            args.recipes.iter().map(|name| Recipe::load(name)?.with_epochs(args.epochs)).collect::<Result<_, _>>()?
        }
    };
    let options = BuiltInOptions {
        recipes,
        thresholds: args.thresholds,
        max_rows: args.rows,
        network_count: args.networks,
        seed: args.seed.into(),
        cross_validation: [CrossValidation::None, CrossValidation::LeaveOneOut, CrossValidation::Nested]
            [args.depth as usize],
    };
    let result = train_built_in(&args.traffic, &options, &|step| eprintln!("{step}"))?;
    if let Some(path) = &args.output {
        output::write_file(path, result.model.to_bytes())?;
    }

    let describe =
        |Candidate { recipe_index, threshold }| format!("recipe {}, threshold {threshold}", recipe_index + 1);
    let with_mistakes = |score: &IncidentScore| {
        let mistakes = score.mistakes.iter().filter(|_| args.verbose);
        mistakes.fold(score.to_string(), |text, mistake| format!("{text}\n    {mistake}"))
    };
    let mut text = String::new();
    for score in &result.candidates {
        let (candidate, real) = (describe(score.candidate), with_mistakes(&score.real));
        writeln!(text, "{candidate}\n  simulated: {}\n  real, left out: {real}", score.simulated)?;
    }
    writeln!(text, "chosen: {}", describe(result.selected.candidate))?;
    writeln!(text, "simulated validation networks: {}", with_mistakes(&result.selected.simulated))?;
    writeln!(text, "simulated test networks: {}", result.test)?;
    for fold in &result.folds {
        writeln!(text, "{}, left out ({}): {}", fold.network, describe(fold.candidate), with_mistakes(&fold.score))?;
    }
    let total: IncidentScore = result.folds.into_iter().map(|fold| fold.score).sum();
    writeln!(text, "all real networks, each left out: {total}")?;
    output::print_text(&text)
}
