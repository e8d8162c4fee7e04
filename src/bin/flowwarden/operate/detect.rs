//! `flowwarden detect`

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use flowwarden_outputs::Output;
use flowwarden_sensor::{BlockingMode, Config, Sensor, SensorOptions, Signals, VisibilityProblem};

use super::input::InputArgs;
use super::terminal::{self, StdoutAboveBar};
use crate::console;

/// Find attacks in captures, logs or live traffic
#[derive(Default, clap::Args)]
#[command(
    after_help = "Examples:\n  flowwarden detect home.pcap.gz\n  flowwarden detect /var/log/zeek/2027-01-02 --format eve\n  flowwarden detect -i eth1 --config flowwarden.toml --block\n  flowwarden detect nats://broker.example.org"
)]
pub struct Args {
    #[command(flatten)]
    pub input: InputArgs,
    /// How to print alerts
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// A model from `flowwarden train` instead of the built-in one
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// Also report departures from this file of `flowwarden baseline`
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Report traffic with the addresses, networks and domains in this list; may be repeated
    #[arg(long, value_name = "FILE")]
    pub indicators: Vec<PathBuf>,
    /// Block attacks with nftables
    #[arg(long)]
    pub block: bool,
    /// Say what --block would block, and block nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Send the incidents of files to the syslog, webhook and MQTT outputs too
    #[arg(long)]
    pub notify: bool,
    /// Keep incidents and devices in this directory, for `flowwarden serve`
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// Also serve the console on that directory, until Ctrl-C
    #[arg(long, requires = "store")]
    pub serve: bool,
    #[command(flatten)]
    pub listen_args: console::ListenArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// Sentences
    #[default]
    Text,
    /// Suricata's EVE JSON, one alert a line
    Eve,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.input.load_config()?;
    ensure!(args.serve || args.listen_args == Default::default(), "--listen, --token-file and --host need --serve");
    let format = match args.format {
        Format::Text => flowwarden_sensor::EventFormat::Text,
        Format::Eve => flowwarden_sensor::EventFormat::Eve,
    };
    if args.input.files.iter().any(|input| console::is_broker_url(input)) {
        return console::run_worker(args, config, format);
    }
    let inputs = args.input.find_files(&config)?;
    let served = args.store.clone().filter(|_| args.serve);
    served.iter().try_for_each(|_| args.listen_args.resolve_settings(&config.console).map(drop))?;
    let serve = || served.as_ref().map(|store| args.listen_args.start_console(store, &config.console)).transpose();
    let (input, model, baseline, indicators) = (args.input, args.model, args.baseline, args.indicators);
    let options = SensorOptions {
        load_config: Box::new(move || {
            let config = input.load_config()?;
            Ok(Config {
                model: model.clone().or(config.model),
                baseline: baseline.clone().or(config.baseline),
                indicators: [&config.indicators[..], &indicators].concat(),
                ..config
            })
        }),
        format,
        blocking: match (args.dry_run, args.block) {
            (true, _) => BlockingMode::DryRun,
            (false, true) => BlockingMode::On,
            (false, false) => BlockingMode::Off,
        },
        store: args.store,
        is_live: inputs.is_none(),
        notifies_for_files: args.notify,
    };
    let (sensor, counts) = match &inputs {
        Some(inputs) => {
            if !args.notify && config.output.iter().any(Output::is_queued) {
                tracing::info!("syslog, webhook and MQTT outputs are off for files; --notify turns them on");
            }
            let bar = terminal::create_progress_bar(inputs);
            let mut sensor = Sensor::new(options, StdoutAboveBar(bar.clone()))?;
            let summary = sensor.run_files(inputs, &|bytes| bar.set_position(bytes));
            bar.finish_and_clear();
            (sensor, terminal::log_read_warnings(summary?))
        }
        None => {
            terminal::queue_stderr();
            let (signals, mut sensor) = (Signals::install()?, Sensor::new(options, io::stdout())?);
            let _console = serve().or_else(|error| match error.downcast_ref() {
                // The sensor reports the store's fault, and must not stop because of it.
                Some(flowwarden_console::Error::Store(_)) => {
                    tracing::warn!("the console is not served: {error:#}");
                    Ok(None)
                }
                _ => Err(error),
            })?;
            let counts = sensor.run_live(&signals)?;
            (sensor, counts)
        }
    };
    terminal::log_losses(counts.get_losses().with_detector(&sensor.counts()));
    let complete = counts.ensure_complete();
    let scope = if complete.is_ok() { "" } else { "in the part that could be read: " };
    let read = terminal::describe_input_counts(&counts);
    terminal::print_status(&format!("read {read}\n{scope}{}", sensor.format_summary()));
    for cause in counts.list_unread_causes() {
        tracing::warn!("{}", VisibilityProblem::Unread(cause));
    }
    drop(sensor);
    if inputs.is_some() && args.serve {
        if let Err(error) = &complete {
            tracing::warn!("{error}");
        }
        let (signals, _console) = (Signals::install()?, serve()?);
        while !signals.must_stop() {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(complete?)
}
