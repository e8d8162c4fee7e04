//! `flowwarden reproduce`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use flowwarden_flows::InputFormat;
use flowwarden_papers::{Budget, Reproduction, RunSummary, Selection};
use flowwarden_tables::format_names;
use flowwarden_training::traffic;

use super::progress::ProgressDisplay;
use crate::output;

/// Run the papers' experiments, and write one page that sets the results beside the published ones
#[derive(clap::Args)]
#[command(
    after_help = "Run it again to go on after Ctrl-C, or with a larger budget to repeat the runs that were cut short.

Examples:
  flowwarden reproduce data -o results --rows 5000 --epochs 10
  flowwarden reproduce data -o results --only hybrid/cnn-mlp/paper,boosted
  flowwarden reproduce --list"
)]
pub struct Reproduce {
    /// Directories or files. The data sets among them are known by their columns and classes
    #[arg(required_unless_present = "list")]
    data: Vec<PathBuf>,
    /// Where to keep each finished run, and to write results.md
    #[arg(short, long, value_name = "DIRECTORY", required_unless_present = "list")]
    output: Option<PathBuf>,
    /// Run only the experiments whose names have all parts of one of these patterns
    #[arg(long, value_name = "PART/PART,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Print the experiments' names, and run nothing
    #[arg(long)]
    list: bool,
    /// Train on a stratified sample of about N rows at most
    #[arg(long, value_name = "N")]
    rows: Option<NonZeroUsize>,
    /// The most epochs of every network
    #[arg(long, value_name = "N")]
    epochs: Option<NonZeroUsize>,
    /// Decides the splits and every other random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Reproduce {
    pub fn run(self) -> Result<()> {
        let selection = Selection::new(&self.only)?;
        let Some(directory) = self.output.filter(|_| !self.list) else {
            return output::print_text(&selection.names().map(|name| format!("{name}\n")).collect::<String>());
        };
        let (display, page) = (ProgressDisplay::new(), directory.join("results.md"));
        let log = |line: &str| display.log(line);
        let mut files = traffic::list_files(&self.data)?;
        files.retain(|path| !path.is_file() || InputFormat::detect(path) != Some(InputFormat::Capture));
        let mut reproduction = Reproduction::open(files, traffic::read_batches, &directory, self.seed, &log)?;
        output::check_paths([&page], &self.data)?;
        let budget = Budget { rows: self.rows.map(Into::into), epochs: self.epochs.map(Into::into) };
        let control = display.control().to_training_control();
        display.handle_interrupts();
        let RunSummary { failed, is_interrupted } = reproduction.run(&selection, budget, &control, &log)?;
        output::write_file(&page, reproduction.render_page())?;
        log(&format!("wrote {}", page.display()));
        ensure!(!is_interrupted, "stopped before the last experiment\n  the same command goes on from there");
        ensure!(failed.is_empty(), "these experiments failed, and the page lacks them: {}", format_names(&failed));
        Ok(())
    }
}
