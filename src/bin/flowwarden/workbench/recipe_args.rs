//! The arguments that select the task and override a recipe's settings.

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use flowwarden::{Recipe, Task};

use super::data_args::parse_fraction;

#[derive(clap::Args)]
#[command(next_help_heading = "Training")]
pub struct RecipeArgs {
    /// What to tell apart. two-stage is binary and then attack-type, which leaves benign rows out [default: two-stage]
    #[arg(long, value_parser = PossibleValuesParser::new(Task::NAMES).try_map(|name| name.parse::<Task>()))]
    pub task: Option<Task>,
    /// Change a setting, as in learner.depth=8 or steps.smote.neighbours=3; with RECIPE: in front, in that recipe only
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The most epochs of every network
    #[arg(long, value_name = "N")]
    epochs: Option<NonZeroUsize>,
    /// Try N random settings by cross-validation on a sample of the training rows, and keep the best
    #[arg(long, value_name = "N")]
    search: Option<u32>,
    /// The probability above which a row is an attack, or `youden` to choose it on validation rows [default: 0.5]
    #[arg(long, value_name = "P|youden")]
    threshold: Option<String>,
    /// Choose the threshold that gives at most this false-alarm rate on validation rows
    #[arg(long, value_name = "RATE", value_parser = parse_fraction, conflicts_with = "threshold")]
    false_alarms: Option<f64>,
}

impl RecipeArgs {
    /// The recipes with these options applied.
    pub fn apply(&self, mut recipes: Vec<Recipe>) -> Result<Vec<Recipe>> {
        let options = [
            self.search.map(|trials| format!("search.trials={trials}")),
            self.threshold
                .as_ref()
                .map(|rule| format!("threshold={}", rule.parse::<f64>().map_or(rule.clone(), |p| format!("{p:?}")))),
            self.false_alarms.map(|rate| format!("threshold={{ false_alarms = {rate} }}")),
        ];
        for assignment in options.iter().flatten().chain(&self.set) {
            let (recipe_name, assignment) = match assignment.split_once(':') {
                Some((name, rest)) if !name.contains('=') => (Some(name), rest),
                _ => (None, assignment.as_str()),
            };
            let mut affected =
                recipes.iter_mut().filter(|recipe| recipe_name.is_none_or(|name| name == recipe.name())).peekable();
            anyhow::ensure!(
                affected.peek().is_some(),
                "--set names `{}`, which is not among the recipes",
                recipe_name.unwrap_or_default()
            );
            for recipe in affected {
                *recipe = recipe.with_assignment(assignment)?;
            }
        }
        let with_epochs =
            |recipe: Recipe| self.epochs.map_or(Ok(recipe.clone()), |epochs| recipe.with_epochs(epochs.get()));
        Ok(recipes.into_iter().map(with_epochs).collect::<Result<_, _>>()?)
    }
}
