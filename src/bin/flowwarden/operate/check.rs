//! `flowwarden check`

use std::time::Duration;

use anyhow::Result;
use flowwarden_detect::display;
use flowwarden_flows::OutputMode;
use flowwarden_sensor::VisibilityCheck;

use super::input::InputArgs;
use super::terminal;
use crate::output;

/// Check whether a capture point sees the devices' traffic
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden check -i eth1")]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// How long to listen to a live input
    #[arg(long, value_name = "N", default_value_t = 15)]
    seconds: u64,
}

pub fn run(args: Args) -> Result<()> {
    let mut check = VisibilityCheck::for_interfaces(&args.input.load_config()?.input.interfaces);
    let timeout = Some(Duration::from_secs(args.seconds));
    let counts =
        args.input.read(OutputMode::Records, timeout, &mut |observation| check.on_observation(&observation))?;
    eprintln!("read {}", terminal::describe_input_counts(&counts));
    let verdict = match check.find_problems(&counts) {
        problems if problems.is_empty() && counts.failures.is_empty() => "This is a useful place to listen.\n".into(),
        problems => problems.iter().map(|problem| format!("problem: {problem}\n")).collect::<String>(),
    };
    let device_count = display::format_count(check.device_count() as u64, "device");
    output::print_text(&format!("{device_count} seen\n{}{verdict}", check.format_devices()))?;
    Ok(counts.ensure_complete()?)
}
