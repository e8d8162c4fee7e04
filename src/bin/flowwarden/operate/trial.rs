//! `flowwarden field-trial`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use flowwarden_training::trials::{
    FAST_ATTACKS, LeftOutCapture, measure_alert_latencies, run_baseline_trial, run_left_out_trial, run_long_trial,
    run_readdressing_trial,
};

const INTRUSION_ATTEMPTS: u64 = 40;
const MONTH_DAYS: i64 = 30;
const MONTH_DEVICES: u32 = 40;
const LATENCY_NETWORKS: u64 = 100;

/// Run a field trial of the built-in model
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  flowwarden field-trial latency")]
pub enum Trial {
    /// Learn from the start of each capture, and check the rest with and without quiet intrusions, beside an autoencoder
    Baselines {
        /// Gzipped little-endian pcap files of one healthy device each
        captures: Vec<PathBuf>,
        /// The learning period
        #[arg(long, default_value_t = 72, value_parser = clap::value_parser!(u32).range(1..))]
        hours: u32,
    },
    /// Move real command channels, tunnels and miners onto each device, after learning from the start of its capture
    Readdressed {
        /// Gzipped little-endian pcap files of one healthy device each
        captures: Vec<PathBuf>,
        /// A directory of real traffic with its TRUTH.tsv; may be repeated
        #[arg(long, value_name = "DIR", required = true)]
        attacks: Vec<PathBuf>,
        /// The learning period
        #[arg(long, default_value_t = 72, value_parser = clap::value_parser!(u32).range(1..))]
        hours: u32,
    },
    /// Score each network's captures without the rules that no other network gives a reason for
    LeftOut {
        /// Directories of real traffic, each with its TRUTH.tsv
        #[arg(required = true)]
        traffic: Vec<PathBuf>,
    },
    /// Count the false alerts in thirty days of forty simulated devices
    Month {
        /// Healthy captures and logs to overlay on them
        captures: Vec<PathBuf>,
    },
    /// Measure the time from the start of a flood or a fast scan to its first alert
    Latency,
}

pub fn run(trial: Trial) -> Result<()> {
    let (model, mut stdout) = (Arc::new(flowwarden_detect::load_built_in_model()?), io::stdout());
    match trial {
        Trial::Baselines { captures, hours } => {
            for path in captures {
                let trial = run_baseline_trial(&model, &path, hours, INTRUSION_ATTEMPTS)?;
                let (count, days) = (trial.false_alerts.len(), trial.days);
                let autoencoder = trial.autoencoder_false_alerts;
                writeln!(
                    stdout,
                    "{}: {count} false alerts in {days:.1} days; autoencoder {autoencoder:?}",
                    path.display()
                )?;
                for alert in trial.false_alerts {
                    writeln!(stdout, "    {}", alert.summary)?;
                }
                for result in trial.intrusions {
                    let (name, found, autoencoder) = (result.name, result.found, result.found_by_autoencoder);
                    writeln!(stdout, "  {name}: {found} of {INTRUSION_ATTEMPTS} found; autoencoder {autoencoder:?}")?;
                }
            }
        }
        Trial::Readdressed { captures, attacks, hours } => {
            for path in captures {
                let results = run_readdressing_trial(&model, &path, hours, &attacks)?;
                let count_up_to = |limit| {
                    results.iter().filter(|result| result.severity.is_some_and(|severity| severity <= limit)).count()
                };
                writeln!(
                    stdout,
                    "{}: {} of {} found, {} notified",
                    path.display(),
                    count_up_to(3),
                    results.len(),
                    count_up_to(2)
                )?;
                for result in results.iter().filter(|result| result.severity.is_none_or(|severity| severity > 2)) {
                    writeln!(
                        stdout,
                        "    {}: {}",
                        if result.severity.is_some() { "minor" } else { "missed" },
                        result.file
                    )?;
                }
            }
        }
        Trial::LeftOut { traffic } => print_left_out_results(&run_left_out_trial(&model, &traffic)?, &mut stdout)?,
        Trial::Month { captures } => {
            let result = run_long_trial(&model, &captures, MONTH_DAYS, MONTH_DEVICES)?;
            for alert in &result.false_alerts {
                writeln!(stdout, "severity {}, {}: {}", alert.severity, alert.kind, alert.summary)?;
            }
            let (count, flow_count) = (result.false_alerts.len(), result.flow_count);
            let severe_count = result.false_alerts.iter().filter(|alert| alert.severity <= 2).count();
            writeln!(
                stdout,
                "{count} false alerts, {severe_count} severe, in {flow_count} flows over {MONTH_DAYS} days"
            )?;
        }
        Trial::Latency => {
            for attack in FAST_ATTACKS {
                let latencies = measure_alert_latencies(&model, attack, LATENCY_NETWORKS)?;
                let median = latencies.get(latencies.len() / 2).unwrap_or(&f32::NAN);
                let (prompt_count, count) = (latencies.partition_point(|&latency| latency <= 10.0), latencies.len());
                let missed_count = latencies.iter().filter(|latency| latency.is_infinite()).count();
                writeln!(
                    stdout,
                    "{attack:?}: median {median:.1} s; {prompt_count} of {count} within 10 s, {missed_count} never"
                )?;
            }
        }
    }
    Ok(())
}

fn print_left_out_results(captures: &[LeftOutCapture], stdout: &mut dyn Write) -> io::Result<()> {
    let mut totals = BTreeMap::<_, (usize, [[usize; 5]; 2])>::new();
    for capture in captures {
        if capture.left_out != capture.with_all_rules {
            writeln!(stdout, "{} needs {:?}", capture.file, capture.own_rules)?;
        }
        let directory = capture.directory.display();
        for kind in [capture.kind.as_str(), "total"] {
            let (count, sums) = totals.entry(format!("{directory}: {kind}")).or_default();
            *count += 1;
            for (sums, result) in sums.iter_mut().zip([capture.with_all_rules, capture.left_out]) {
                let [found, named, notified] = [result.is_found, result.is_named, result.is_notified].map(usize::from);
                for (sum, value) in
                    sums.iter_mut().zip([found, named, notified, result.false_count, result.severe_false_count])
                {
                    *sum += value;
                }
            }
        }
    }
    writeln!(stdout, "[found, named, notified, false, severe false] with all rules, and with each network left out")?;
    for (name, (count, [with_all_rules, left_out])) in totals {
        writeln!(stdout, "{name}, of {count}: {with_all_rules:?} {left_out:?}")?;
    }
    Ok(())
}
