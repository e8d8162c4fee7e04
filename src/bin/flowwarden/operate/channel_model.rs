//! `flowwarden train-channel-model`

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use flowwarden_detect::channel::ChannelModel;
use flowwarden_training::channels::train_channel_model;

use crate::output;

/// Train the model of command channels on simulated channels and the open captures
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden train-channel-model data/traffic -o model.json")]
pub struct Args {
    /// Directories of real traffic, each with its TRUTH.tsv
    traffic: Vec<PathBuf>,
    /// Where to write the model
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Simulated agents to train on; four times as many benign channels and a tenth as many healthy networks join them
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u64).range(10..1 << 24))]
    agents: u64,
}

pub fn run(args: Args) -> Result<()> {
    output::check_paths(&args.output, &args.traffic)?;
    let result = train_channel_model(&args.traffic, args.agents)?;
    if let Some(path) = &args.output {
        output::write_file(path, serde_json::to_string_pretty(&result.model)? + "\n")?;
    }
    let mut text = String::new();
    for (has_agent, title) in [(true, "with a command channel"), (false, "benign")] {
        let captures: Vec<_> = result.captures.iter().filter(|capture| capture.has_agent == has_agent).collect();
        let mut scores: Vec<_> =
            captures.iter().filter_map(|capture| Some((capture.highest.as_ref()?, &capture.name))).collect();
        scores.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
        let reported_count = scores.iter().filter(|((score, _), _)| *score >= ChannelModel::REPORT_THRESHOLD).count();
        writeln!(
            text,
            "{reported_count} of {} captures {title} are reported, each without its network:",
            captures.len()
        )?;
        for ((score, channel), name) in scores {
            writeln!(text, "  {score:6.2}  {name}: {channel}")?;
        }
    }
    let [agents, benign] = result.simulated_shares.map(|share| 100.0 * share);
    writeln!(text, "held-out simulated channels: {agents:.1}% of agents and {benign:.2}% of benign ones are reported")?;
    output::print_text(&text)
}
