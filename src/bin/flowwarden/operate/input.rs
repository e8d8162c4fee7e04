//! The options that select the input traffic, and reading it.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::{Inputs, ObservationBatch, OutputMode, ProgressSink, ReadSettings, Sink, parse_network};
use flowwarden_sensor::{Config, InputConfig, InputCounts, LiveSources, Signals};
use indicatif::ProgressBar;
use ipnet::IpNet;

use super::terminal;

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub struct InputArgs {
    /// Captures (pcap, pcapng), logs of Zeek, Suricata or nfdump, or directories and archives of them, compressed or not;
    /// - is stdin. `detect` also takes a broker, as nats://HOST
    #[arg(value_name = "INPUT", conflicts_with_all = ["interface", "netflow", "follow"])]
    pub files: Vec<PathBuf>,
    /// Capture on this interface; may be repeated
    #[arg(short, long, value_name = "IFACE")]
    interface: Vec<String>,
    /// Collect NetFlow v5, v9 and IPFIX at this UDP address, such as 0.0.0.0:2055
    #[arg(long, value_name = "ADDR")]
    netflow: Option<SocketAddr>,
    /// Take NetFlow only from these addresses or networks
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = parse_network)]
    exporter: Vec<IpNet>,
    /// Follow Zeek's conn.log with the logs beside it, or Suricata's EVE file, through rotation; may be repeated
    #[arg(long, value_name = "LOG")]
    follow: Vec<PathBuf>,
    /// The networks to protect [default: private addresses, and those that the input shows to be local]
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = parse_network)]
    local_net: Vec<IpNet>,
    /// The most flows to keep open at once; each takes about 400 bytes [default: 131072]
    #[arg(long, value_name = "N")]
    max_flows: Option<NonZeroUsize>,
    /// Settings, as `flowwarden config` prints them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl InputArgs {
    /// Loads the configuration file, and overrides it with these options.
    pub fn load_config(&self) -> flowwarden_sensor::Result<Config> {
        let mut config = self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        let (interfaces, follow, netflow) = (self.interface.clone(), self.follow.clone(), self.netflow);
        let given = InputConfig { interfaces, follow, netflow, ..config.input.clone() };
        if !self.files.is_empty() || !given.list_names().is_empty() {
            config.input = given;
        }
        for (setting, option) in
            [(&mut config.input.exporters, &self.exporter), (&mut config.local_networks, &self.local_net)]
        {
            if !option.is_empty() {
                setting.clone_from(option);
            }
        }
        config.input.max_flows = self.max_flows.unwrap_or(config.input.max_flows);
        Ok(config)
    }

    /// Every file and directory that these options and settings read.
    pub fn list_paths<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = &'a PathBuf> {
        self.files.iter().chain(&self.config).chain(&config.input.follow).chain(&config.model)
    }

    /// The files to read; `None` if the inputs are live.
    pub fn find_files(&self, config: &Config) -> Result<Option<Inputs>> {
        if self.files.is_empty() && config.input.list_names().is_empty() {
            bail!("no input was given\n  name a capture or a log, or use -i IFACE, --netflow ADDR or --follow LOG");
        }
        Ok((!self.files.is_empty()).then(|| Inputs::find(&self.files)).transpose()?)
    }

    /// Reads files to their end, or live inputs until a signal or a timeout, into `sink`. The caller must end with
    /// [`InputCounts::ensure_complete`].
    pub fn read(&self, mode: OutputMode, timeout: Option<Duration>, sink: &mut dyn Sink) -> Result<InputCounts> {
        let config = self.load_config()?;
        let settings = config.to_read_settings(mode);
        let Some(inputs) = self.find_files(&config)? else {
            return read_live(&config, &settings, timeout, &mut |batch| {
                std::mem::take(batch).send_to(sink);
                sink.on_pause(0)
            });
        };
        let bar = terminal::create_progress_bar(&inputs);
        let on_progress = &|bytes_read| {
            bar.set_position(bytes_read);
            Ok(())
        };
        let summary = inputs.read_available(&settings, &mut ProgressSink { sink, on_progress })?;
        Ok(terminal::log_read_warnings(summary))
    }

    /// Reads files to their end, or live inputs until a signal, in batches.
    pub fn read_batches(
        &self,
        options: ReadOptions,
        on_batch: &mut dyn FnMut(&mut ObservationBatch) -> io::Result<()>,
    ) -> Result<InputCounts> {
        let config = self.load_config()?;
        let settings = match options.feature_set {
            Some(feature_set) => feature_set.configure_reading(config.to_read_settings(OutputMode::Records)),
            None => config.to_read_settings(OutputMode::Observations),
        };
        let Some(inputs) = self.find_files(&config)? else {
            let counts = read_live(&config, &settings, None, on_batch)?;
            on_batch(&mut ObservationBatch::from_recording(Vec::new()))?;
            return Ok(counts);
        };
        let bar = if options.hides_bar { ProgressBar::hidden() } else { terminal::create_progress_bar(&inputs) };
        let summary = inputs.read_batches(&settings, &mut |batch, bytes_read| {
            bar.set_position(bytes_read);
            on_batch(batch)
        })?;
        Ok(terminal::log_read_warnings(summary))
    }

    /// Whether an input is live or a pipe, so that the next observation may be delayed indefinitely.
    pub fn is_stream(&self) -> bool {
        self.files.is_empty() || self.files.iter().any(|path| !path.is_file() && !path.is_dir())
    }
}

#[derive(Default)]
pub struct ReadOptions {
    pub hides_bar: bool,
    /// The set whose rows are to be written. Without one, the batches are for a detector.
    pub feature_set: Option<FeatureSetName>,
}

fn read_live(
    config: &Config,
    settings: &ReadSettings,
    timeout: Option<Duration>,
    on_batch: &mut dyn FnMut(&mut ObservationBatch) -> io::Result<()>,
) -> Result<InputCounts> {
    let (signals, start) = (Signals::install()?, Instant::now());
    let mut sources = LiveSources::start(&config.input, settings, None)?;
    let until = timeout.map_or("until Ctrl-C".into(), |timeout| format!("for {} s", timeout.as_secs()));
    tracing::info!("watching {} {until}", config.input.list_names().join(", "));
    while let Some(mut batch) = sources.poll() {
        on_batch(&mut batch)?;
        if signals.must_stop() || signals.take_reload() || timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
            sources.stop();
        }
    }
    Ok(sources.finish()?)
}
