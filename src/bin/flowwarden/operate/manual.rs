//! `flowwarden man` and `flowwarden completions`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::{Cli, output};

/// Write the manual pages, one for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden man -o ~/.local/share/man/man1")]
pub struct ManArgs {
    /// The output directory
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

/// Print the completions for a shell
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  flowwarden completions bash > ~/.local/share/bash-completion/completions/flowwarden"
)]
pub struct CompletionsArgs {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn write_man_pages(ManArgs { output }: ManArgs) -> Result<()> {
    std::fs::create_dir_all(&output)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &output))
        .with_context(|| format!("cannot write to {}", output.display()))
}

pub fn print_completions(CompletionsArgs { shell }: CompletionsArgs) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "flowwarden", &mut script);
    output::print_text(&String::from_utf8(script)?)
}
