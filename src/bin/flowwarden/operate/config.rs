//! `flowwarden config`

use std::path::PathBuf;

use anyhow::{Context, Result};
use flowwarden_sensor::Config;

use crate::output;

/// Print the default settings, or check a file of them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  flowwarden config > flowwarden.toml\n  flowwarden config --check flowwarden.toml")]
pub struct Args {
    /// Check this file, and the model, baseline, certificates and secrets that it names
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let Some(path) = args.check else { return output::print_text(Config::DEFAULT_TOML) };
    Config::load(&path)?.check().with_context(|| path.display().to_string())?;
    output::print_text(&format!("{} is valid\n", path.display()))
}
