//! `flowwarden adapt`

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use flowwarden::training::adapt::{AdaptMethod, AdaptSettings, Assessment};
use flowwarden::training::scenario::IncidentScore;
use flowwarden::{AdaptOptions, Model, ScoreOptions};
use flowwarden_flows::{LocalNetworks, parse_network};
use serde_json::json;

use super::score::{describe_check, to_json};
use crate::output;
use crate::workbench::data_args::parse_fraction;
use crate::workbench::progress::ProgressDisplay;
use crate::workbench::report::Format;

/// Adapt a model to a network from its benign traffic, and compare before and after
#[derive(clap::Args)]
#[command(after_help = "Examples:
  flowwarden adapt quiet-week/ --model nf.model -o home.model
  flowwarden adapt quiet-week/ --model nf.model -o home.model --method train --data NF-BoT-IoT-v2.csv")]
pub struct Args {
    /// Captures or logs of the network without attacks, or directories of them
    #[arg(required = true, value_name = "BENIGN")]
    inputs: Vec<PathBuf>,
    /// The model to adapt
    #[arg(long, value_name = "FILE")]
    model: PathBuf,
    /// Where to save the adapted model
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// How to adapt it
    #[arg(long, value_enum, default_value = "threshold")]
    method: Method,
    /// The false alerts a day to aim for
    #[arg(long, value_name = "RATE", default_value_t = AdaptSettings::default().target_rate)]
    target: f64,
    /// The last share of each recording, which is only used for the comparison
    #[arg(long, value_name = "SHARE", value_parser = parse_fraction, default_value_t = AdaptSettings::default().holdout_fraction)]
    test_share: f64,
    /// The table that the model was trained on, so that further training keeps its attacks; may be repeated
    #[arg(long, value_name = "TABLE")]
    data: Vec<PathBuf>,
    /// The epochs of a network's further training [default: 5]
    #[arg(long, value_name = "N")]
    epochs: Option<NonZeroUsize>,
    /// Labelled captures, as for `score`, to compare on beside the simulated attacks; may be repeated
    #[arg(long, value_name = "INPUT")]
    attacks: Vec<PathBuf>,
    /// The networks to protect, as for `detect`
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = parse_network)]
    local_net: Vec<ipnet::IpNet>,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// Raise the threshold
    Threshold,
    /// Train a network or boosted model further on the benign flows and on simulated attacks, then raise the threshold
    Train,
}

/// One model's results.
struct Column {
    assessment: Assessment,
    /// On the captures of `--attacks`.
    attacks: Option<IncidentScore>,
}

pub fn run(args: Args) -> Result<()> {
    output::check_paths(
        [&args.output],
        args.inputs.iter().chain(&args.data).chain(&args.attacks).chain([&args.model]),
    )?;
    let (old, display) = (Arc::new(Model::load(&args.model)?), ProgressDisplay::new());
    let local_networks = LocalNetworks(args.local_net);
    let score_options = ScoreOptions { local_networks: local_networks.clone(), ..ScoreOptions::default() };
    let score_attacks = |model: &Arc<Model>| {
        let score = || flowwarden::score(model, &args.attacks, &score_options, &display.control());
        (!args.attacks.is_empty()).then(score).transpose()
    };
    // This comes first, so that a mistake in those captures does not cost the training.
    let attacks_before = score_attacks(&old)?;
    let settings = AdaptSettings {
        method: match args.method {
            Method::Threshold => AdaptMethod::Threshold,
            Method::Train => AdaptMethod::Train,
        },
        target_rate: args.target,
        holdout_fraction: args.test_share,
        epochs: args.epochs.map_or(AdaptSettings::default().epochs, NonZeroUsize::get),
        local_networks,
    };
    let options = AdaptOptions { settings, original_data: (!args.data.is_empty()).then(|| args.data.into()) };
    let adaptation = flowwarden::adapt(&old, &args.inputs, &options, &display.control())?;
    output::write_file(&args.output, adaptation.model.to_bytes())?;
    let attacks_after = score_attacks(&Arc::new(adaptation.model))?;
    drop(display);

    for warning in adaptation.warnings.iter().chain(attacks_before.iter().flat_map(|result| &result.warnings)) {
        tracing::warn!("{warning}");
    }
    let columns = [(adaptation.before, attacks_before), (adaptation.after, attacks_after)]
        .map(|(assessment, attacks)| Column { assessment, attacks: attacks.map(|result| result.score) });
    let check = columns[1].assessment.benign.to_traffic_check();
    output::print_text(&match args.format {
        Format::Text => {
            let (comparison, verdict) = (format_comparison(&columns, args.target), describe_check(&check));
            format!("{comparison}Saved {}. {verdict}\n", args.output.display())
        }
        Format::Json => {
            let [before, after] = columns.map(|Column { assessment, attacks }| {
                json!({
                    "threshold": assessment.threshold,
                    "flagged_share": assessment.flagged_share,
                    "held_out": to_json(&assessment.benign),
                    "simulated": to_json(&assessment.simulated),
                    "attacks": attacks.as_ref().map(to_json),
                })
            });
            format!("{:#}\n", json!({ "before": before, "after": after, "may_block": check.is_passed() }))
        }
    })
}

fn format_comparison(columns: &[Column; 2], target_rate: f64) -> String {
    let [before, after] = columns.each_ref().map(|column| &column.assessment);
    let hours = 24.0 * after.benign.days;
    let mut text = format!("{:44}{:>12}{:>12}\n", format!("On {hours:.1} held-out hours"), "before", "after");
    let mut add_row = |name: &str, format_cell: &dyn Fn(&Column) -> String| {
        _ = writeln!(text, "{name:44}{:>12}{:>12}", format_cell(&columns[0]), format_cell(&columns[1]));
    };
    let get_rate = |assessment: &Assessment| assessment.benign.get_false_alert_rate().unwrap_or(0.0);
    let format_found = |score: &IncidentScore| format!("{} of {}", score.found, score.attacks);
    add_row("threshold", &|column| format!("{:.6}", column.assessment.threshold));
    add_row("benign flows flagged", &|column| format!("{:.2}%", 100.0 * column.assessment.flagged_share));
    add_row("false alerts", &|column| column.assessment.benign.false_alerts.to_string());
    add_row("false alerts a day", &|column| format!("{:.2}", get_rate(&column.assessment)));
    add_row("false incidents that would block", &|column| column.assessment.benign.false_blocks.to_string());
    add_row("simulated attacks found", &|column| format_found(&column.assessment.simulated));
    if columns[0].attacks.is_some() {
        add_row("attacks found in --attacks", &|column| column.attacks.as_ref().map(format_found).unwrap_or_default());
    }
    text.push('\n');
    if get_rate(after) > target_rate {
        _ = writeln!(text, "It misses the target of {target_rate} false alerts a day. Adapt it on more days.");
    } else if target_rate * after.benign.days < 1.0 && target_rate > 0.0 {
        _ = writeln!(text, "The held-out traffic is too short to show a rate of {target_rate} a day.");
    }
    if after.simulated.found < before.simulated.found {
        text += "It finds fewer of the simulated attacks than before.\n";
    }
    text
}
