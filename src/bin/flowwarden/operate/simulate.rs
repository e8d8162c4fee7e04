//! `flowwarden simulate`

use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flowwarden_detect::display;
use flowwarden_simulate::{Attack, ScenarioConfig};
use rayon::prelude::*;

use crate::output;

/// A network is simulated in memory, which takes about 1 MB for each device and hour.
const MAX_DEVICE_HOURS: f64 = 5000.0;

/// Write labelled captures of simulated networks. No packet is sent
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden simulate -o lab --networks 40\n  flowwarden train lab -o lab.model")]
pub struct Args {
    /// The directory for each network's NAME.pcap and NAME.labels.csv
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// How many networks
    #[arg(long, value_name = "N", default_value_t = 1)]
    networks: u32,
    /// Fixes every random choice; each further network takes the next seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,
    /// The devices of a network [default: 1 to 14]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=2000))]
    devices: Option<u32>,
    /// The duration [default: 0.3 to 30]
    #[arg(long, value_name = "N")]
    hours: Option<f64>,
    /// Its attacks, or `none` [default: up to four of the first ten]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = list_attack_names())]
    attacks: Vec<String>,
    /// Whether there is an Internet outage [default: on one network in four]
    #[arg(long, value_name = "BOOL")]
    outage: Option<bool>,
    /// Let some sensors lose packets, double them or miss a direction
    #[arg(long)]
    faulty_sensor: bool,
    /// Add benign traffic that resembles tunnels, miners and searches
    #[arg(long)]
    look_alikes: bool,
    /// Write only forged.pcap: a flood from so many forged sources, with a quiet scan inside it
    #[arg(long, value_name = "N", conflicts_with_all = ["networks", "devices", "hours", "attacks"])]
    forged_sources: Option<u32>,
}

fn list_attack_names() -> Vec<&'static str> {
    Attack::NAMES.iter().map(|(name, _)| *name).chain(["none"]).collect()
}

pub fn run(args: Args) -> Result<()> {
    ensure!(args.hours.is_none_or(|hours| hours >= 0.05), "--hours must be at least 0.05");
    let device_hours = f64::from(args.devices.unwrap_or(14)) * args.hours.unwrap_or(30.0);
    ensure!(
        device_hours <= MAX_DEVICE_HOURS,
        "devices times hours is above the limit of {MAX_DEVICE_HOURS}\n  ask for several smaller networks"
    );
    std::fs::create_dir_all(&args.output).with_context(|| format!("cannot make {}", args.output.display()))?;
    if let Some(sources) = args.forged_sources {
        return output::write_file_with(&args.output.join("forged.pcap"), |file| {
            Ok(flowwarden_simulate::write_spoofed_flood(sources, file)?)
        });
    }
    let named = args
        .attacks
        .iter()
        .filter_map(|requested| Attack::NAMES.iter().find(|(name, _)| name == requested))
        .map(|(_, attack)| *attack);
    let attacks = (!args.attacks.is_empty()).then(|| named.collect());
    let plan = ScenarioConfig {
        devices: args.devices,
        hours: args.hours,
        attacks,
        outage: args.outage,
        faulty_sensor: args.faulty_sensor,
        look_alikes: args.look_alikes,
        ..ScenarioConfig::default()
    };
    let write = |number: u32| -> Result<u64> {
        let seed = u64::from(args.seed) + u64::from(number);
        let (recording, path) =
            (ScenarioConfig { seed, ..plan.clone() }.record(), args.output.join(format!("network-{seed}.pcap")));
        output::write_file_with(&path, |file| Ok(recording.write_pcap(file)?))?;
        output::write_file_with(&path.with_extension("labels.csv"), |file| {
            Ok(recording.write_labels(BufWriter::new(file))?)
        })?;
        Ok(recording.packet_count() as u64)
    };
    let packets = (0..args.networks).into_par_iter().map(write).sum::<Result<u64>>()?;
    eprintln!(
        "wrote {} of {} to {}",
        display::format_count(packets, "packet"),
        display::format_count(args.networks.into(), "network"),
        args.output.display()
    );
    Ok(())
}
