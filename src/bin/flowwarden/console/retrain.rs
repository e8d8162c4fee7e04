//! `flowwarden retrain`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use flowwarden_common::time::get_wall_time;
use flowwarden_models::Model;
use flowwarden_store::Store;
use flowwarden_training::retrain::Comparison;
use serde_json::json;

use crate::workbench::report::Format;

/// Retrain the running model on the incidents that were marked true or false
#[derive(clap::Args)]
#[command(
    after_help = "The model is replaced only if it gets better, and worse by no measure. A sensor that uses the \
                        store\ntakes it up within a second.\n\n\
                        Examples:\n  flowwarden retrain --store home\n  flowwarden retrain --store home --restore"
)]
pub struct Args {
    /// The directory of `flowwarden detect --store`
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// Go back to the model before the latest retraining
    #[arg(long, conflicts_with_all = ["dry_run", "model", "format"])]
    restore: bool,
    /// Compare old and new, and replace nothing
    #[arg(long)]
    dry_run: bool,
    /// The model that the workers run, for a store that a broker fills [default: the store's, or the built-in one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// How to print the comparison
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: Args) -> Result<()> {
    let store = Store::open(&args.store)?;
    let models = store.models();
    if args.restore {
        let withdrawn = models.roll_back()?;
        eprintln!("the earlier model is back; the withdrawn one is {}", withdrawn.display());
        return Ok(());
    }
    let stored = models.get_current_path()?;
    let old = match args.model.as_ref().or(stored.as_ref()) {
        Some(path) => Model::load(path)?,
        None => flowwarden_detect::load_built_in_model()?,
    };
    let (new, comparison) = flowwarden::retrain(&store, old.clone(), &|step| eprintln!("{step}"))?;
    let mut note = json!({ "at": get_wall_time(), "measures": comparison.metrics });
    let written =
        (comparison.is_better() && !args.dry_run).then(|| models.add_successor(&old, &new, &note)).transpose()?;

    let mut out = io::stdout().lock();
    match args.format {
        Format::Json => {
            (note["replaced"], note["model"]) = (written.is_some().into(), json!(written));
            writeln!(out, "{note}")?;
        }
        Format::Text => print_comparison(&mut out, &comparison, written)?,
    }
    Ok(())
}

fn print_comparison(out: &mut impl Write, comparison: &Comparison, written: Option<PathBuf>) -> io::Result<()> {
    writeln!(out, "{:40}{:>7}{:>7}{:>7}", "", "of", "old", "new")?;
    for metric in &comparison.metrics {
        let remark = if metric.worse {
            "  worse"
        } else if metric.better {
            "  better"
        } else {
            ""
        };
        writeln!(out, "{:40}{:7}{:7}{:7}{remark}", metric.name, metric.total, metric.old, metric.new)?;
    }
    match written {
        Some(path) => writeln!(out, "\nReplaced the model with {}. --restore goes back.", path.display()),
        None if comparison.is_better() => writeln!(out, "\nWithout --dry-run, the model would be replaced."),
        None if comparison.is_worse() => writeln!(
            out,
            "\nKept the old model, as the new one is worse. An allow rule silences a false alert at no such cost."
        ),
        None => writeln!(out, "\nKept the old model, as the new one is no better."),
    }
}
