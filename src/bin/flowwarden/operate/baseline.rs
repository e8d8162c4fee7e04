//! `flowwarden baseline`

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use flowwarden_common::time::DAY;
use flowwarden_detect::{Baselines, Change, Detector, Event, LearningMode, display};
use flowwarden_sensor::Config;

use super::input::{InputArgs, ReadOptions};
use super::terminal;
use crate::output;

/// Learn each device's normal behaviour, for `detect --baseline`
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  flowwarden baseline last-week/ -o home.baseline\n  flowwarden detect today.pcap --baseline home.baseline"
)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The model whose gate keeps attacks from being learned, instead of the built-in one
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.input.load_config()?;
    output::check_paths([&args.output], args.input.list_paths(&config).chain(&args.model))?;
    let mut detector = Detector::new(Config { model: args.model.or(config.model), ..config }.load_model()?)?;
    detector.set_baselines(Baselines::new(LearningMode::Always));
    detector.skip_count_updates();
    let counts = args.input.read_batches(ReadOptions::default(), &mut |batch| {
        for Event { change, incident, .. } in detector.process(batch).events {
            if change == Change::Closed {
                tracing::warn!("not learned as normal, as it looks like {}: {}", incident.kind, incident.summary);
            }
        }
        Ok(())
    })?;
    terminal::log_losses(counts.get_losses().with_detector(&detector.counts()));
    let read = terminal::describe_input_counts(&counts);

    let baselines = detector.baselines().expect("they were just set");
    ensure!(
        !baselines.devices().is_empty(),
        "no local device was seen in {read}\n  name the local networks with --local-net"
    );
    baselines.save(&args.output)?;
    let mut table = format!("{:<25} {:<20} {:>8} {:>6}  services\n", "device", "name", "seen", "peers");
    for device in baselines.devices() {
        let (addr, name) =
            (device.addresses.last().map_or(device.id(), ToString::to_string), device.name.as_deref().unwrap_or("-"));
        let services = if device.is_general_purpose() {
            "a general computer".into()
        } else {
            device.services().into_iter().take(6).collect::<Vec<_>>().join(" ")
        };
        writeln!(
            table,
            "{addr:<25} {name:<20} {:>8} {:>6}  {services}",
            display::format_duration(device.learned_for),
            device.peers().len()
        )?;
    }
    output::print_text(&table)?;
    eprintln!("learned {} from {read}", display::format_count(baselines.devices().len() as u64, "device"));
    if baselines.devices().iter().all(|device| device.learned_for < DAY * 9 / 10) {
        tracing::warn!("no device was seen for a day; what they do only now and then will be reported as new");
    }
    Ok(counts.ensure_complete()?)
}
