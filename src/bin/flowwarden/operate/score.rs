//! `flowwarden score`

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use flowwarden::models::TrafficCheck;
use flowwarden::training::scenario::IncidentScore;
use flowwarden::{Model, ScoreOptions};
use flowwarden_common::text::sanitize_terminal;
use flowwarden_flows::{LocalNetworks, parse_network};
use serde_json::{Value, json};

use crate::output;
use crate::workbench::progress::ProgressDisplay;
use crate::workbench::report::Format;

const MAX_LISTED_MISTAKES: usize = 20;

/// Say what a model does on labelled traffic: attacks found, and false alerts a day
#[derive(clap::Args)]
#[command(after_help = "Traffic without labels counts as benign.

Examples:
  flowwarden score home.pcap --model nf.model
  flowwarden score lab.pcap --labels attacks.csv --model nf.model
  flowwarden score quiet-week/ --model mine.model -o checked.model")]
pub struct Args {
    /// Captures or logs, or directories of them. A directory with a TRUTH.tsv stands for the files that this lists
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// A model from `flowwarden train` instead of the built-in one
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Rules that mark the attacks: a CSV of start, end, src, dst, dst_port and class [default: NAME.labels.csv]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The networks to protect, as for `detect`
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = parse_network)]
    local_net: Vec<ipnet::IpNet>,
    /// Count the alerts of the protocol checks too, and not only the model's
    #[arg(long)]
    all_detectors: bool,
    /// Save the model with this check. If it would have blocked no benign traffic, it may then block
    #[arg(short, long, value_name = "MODEL", requires = "model")]
    output: Option<PathBuf>,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: Args) -> Result<()> {
    output::check_paths(&args.output, args.inputs.iter().chain(&args.labels).chain(&args.model))?;
    let model = Arc::new(match &args.model {
        Some(path) => Model::load(path)?,
        None => flowwarden_detect::load_built_in_model()?,
    });
    let local_networks = LocalNetworks(args.local_net);
    let options = ScoreOptions { labels: args.labels, local_networks, all_detectors: args.all_detectors };
    let result = flowwarden::score(&model, &args.inputs, &options, &ProgressDisplay::new().control())?;
    for warning in &result.warnings {
        tracing::warn!("{warning}");
    }
    let mut text = format_score(&result.score);
    if let Some(path) = &args.output {
        let mut model = Arc::unwrap_or_clone(model);
        let check = model.traffic_check.insert(result.score.to_traffic_check());
        text += &format!("\nSaved {}. {}\n", path.display(), describe_check(check));
        output::write_file(path, model.to_bytes())?;
    }
    output::print_text(&if args.format == Format::Json { format!("{:#}\n", to_json(&result.score)) } else { text })
}

fn format_score(score: &IncidentScore) -> String {
    let mut text = format!("Attacks found: {} of {}, {} as the right kind\n", score.found, score.attacks, score.named);
    for (kind, counts) in &score.kinds {
        _ = writeln!(text, "  {kind}: {} of {}", counts.found, counts.attacks);
    }
    _ = match score.get_false_alert_rate() {
        Some(rate) => writeln!(
            text,
            "False alerts: {rate:.2} a day ({} in {:.1} hours); {} would notify, {} would block",
            score.false_alerts,
            24.0 * score.days,
            score.severe_false_alerts,
            score.false_blocks
        ),
        None => writeln!(text, "False alerts: not counted, as no recording is known to be otherwise benign"),
    };
    for mistake in score.mistakes.iter().take(MAX_LISTED_MISTAKES) {
        _ = writeln!(text, "  {mistake}");
    }
    if score.mistakes.len() > MAX_LISTED_MISTAKES {
        _ = writeln!(text, "  and {} more, which --format json lists", score.mistakes.len() - MAX_LISTED_MISTAKES);
    }
    sanitize_terminal(&text, true)
}

/// Whether a model with `check` blocks, and why not.
pub fn describe_check(check: &TrafficCheck) -> String {
    match check.false_blocks {
        _ if check.is_passed() => "It may block.".into(),
        0 => format!("It will not block, as it was checked on less than {} h of traffic.", TrafficCheck::MIN_HOURS),
        _ => "It will not block, as it would have blocked benign traffic.".into(),
    }
}

pub fn to_json(score: &IncidentScore) -> Value {
    json!({
        "attacks": score.attacks,
        "found": score.found,
        "right_kind": score.named,
        "kinds": score.kinds,
        "benign_days": score.days,
        "false_alerts": score.false_alerts,
        "false_alerts_per_day": score.get_false_alert_rate(),
        "notifying_false_alerts": score.severe_false_alerts,
        "false_blocks": score.false_blocks,
        "mistakes": Vec::from_iter(score.mistakes.iter().map(ToString::to_string)),
    })
}
