//! `flowwarden recipes`

use anyhow::Result;
use flowwarden::Recipe;

use crate::output::print_text;

/// List the built-in recipes, or print one to copy and edit
#[derive(clap::Args)]
#[command(after_help = "Examples:
  flowwarden recipes
  flowwarden recipes boosted > mine.toml && flowwarden train flows.csv --recipe mine.toml -o mine.model")]
pub struct Recipes {
    /// The recipe to print
    name: Option<String>,
    /// Print it with the recipes that it builds on written out
    #[arg(long, requires = "name")]
    full: bool,
}

impl Recipes {
    pub fn run(self) -> Result<()> {
        if let Some(name) = &self.name {
            return match Recipe::built_in_text(name) {
                Ok(text) if !self.full => print_text(text),
                _ => print_text(&Recipe::load(name)?.to_toml()),
            };
        }
        let names = Recipe::built_in_names();
        let width = names.iter().map(|name| name.len()).max().unwrap_or(0);
        names.iter().try_for_each(|name| print_text(&format!("{name:width$}  {}\n", Recipe::load(name)?.description())))
    }
}
