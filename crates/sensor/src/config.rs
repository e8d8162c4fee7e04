//! The configuration file. `default.toml` explains each key.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU8, NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowwarden_common::files::read_with_limit;
use flowwarden_common::time::{HOUR, Micros};
use flowwarden_detect::{AllowRule, Baselines, BoundModel, IndicatorSet, LearningMode};
use flowwarden_firewall::BlockSettings;
use flowwarden_flows::{LocalNetworks, OutputMode, ReadSettings, parse_network};
use flowwarden_models::Model;
use flowwarden_outputs::Output;
use flowwarden_store::Retention;
use ipnet::IpNet;
use serde::{Deserialize, Deserializer};

use crate::{Error, Result};

/// All settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "default.toml explains the keys")]
pub struct Config {
    #[serde(deserialize_with = "deserialize_networks")]
    pub local_networks: Vec<IpNet>,
    pub model: Option<PathBuf>,
    pub baseline: Option<PathBuf>,
    pub learning_hours: u16,
    pub indicators: Vec<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub input: InputConfig,
    pub block: BlockSettings,
    pub metrics: MetricsConfig,
    pub store: Retention,
    pub console: flowwarden_console::ConsoleSettings,
    pub nats: flowwarden_cluster::NatsSettings,
    pub allow: Vec<AllowRule>,
    pub output: Vec<Output>,
}

/// The live inputs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "default.toml explains the keys")]
pub struct InputConfig {
    pub interfaces: Vec<String>,
    pub follow: Vec<PathBuf>,
    pub netflow: Option<SocketAddr>,
    #[serde(deserialize_with = "deserialize_networks")]
    pub exporters: Vec<IpNet>,
    pub buffer_mib: u16,
    pub fanout: NonZeroU8,
    pub max_flows: NonZeroUsize,
    pub packet_buffer: Option<PathBuf>,
    pub packet_buffer_mib: NonZeroU32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    pub enabled: bool,
    pub listen: SocketAddr,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            local_networks: Vec::new(),
            model: None,
            baseline: None,
            learning_hours: 24,
            indicators: Vec::new(),
            state_dir: None,
            input: InputConfig::default(),
            block: BlockSettings::default(),
            metrics: MetricsConfig::default(),
            store: Retention::default(),
            console: Default::default(),
            nats: Default::default(),
            allow: Vec::new(),
            output: Vec::new(),
        }
    }
}

impl Default for InputConfig {
    fn default() -> Self {
        Self {
            interfaces: Vec::new(),
            follow: Vec::new(),
            netflow: None,
            exporters: Vec::new(),
            buffer_mib: 5,
            fanout: NonZeroU8::MIN,
            packet_buffer: None,
            packet_buffer_mib: NonZeroU32::new(256).expect("it is not zero"),
            max_flows: ReadSettings::default().max_flows,
        }
    }
}

impl Default for MetricsConfig {
    fn default() -> Self {
        Self { enabled: true, listen: (Ipv4Addr::LOCALHOST, 9464).into() }
    }
}

impl Config {
    /// The default configuration file, with comments.
    pub const DEFAULT_TOML: &str = include_str!("default.toml");

    /// Reads a file. An unknown key is an error.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = read_with_limit(path, 10).map_err(Error::from_io(format!("read {}", path.display())))?;
        Self::parse(&String::from_utf8_lossy(&bytes))
            .map_err(|message| Error::Setting(format!("{}{message}", path.display())))
    }

    /// The error is the text that follows the file name. It does not quote the line, which might contain a secret.
    fn parse(text: &str) -> Result<Self, String> {
        let config: Self = toml::from_str(text).map_err(|error| match error.span() {
            Some(span) => format!(", line {}: {}", text[..span.start].split('\n').count(), error.message()),
            None => format!(": {}", error.message()),
        })?;
        match config.allow.iter().position(AllowRule::is_empty) {
            Some(index) => {
                Err(format!(": allow rule {} gives nothing to match, and would hide every incident", index + 1))
            }
            None => Ok(config),
        }
    }

    /// Opens every file and secret that the settings name, and starts nothing.
    pub fn check(&self) -> Result<()> {
        BoundModel::new(self.load_model()?.into())?;
        self.baseline.iter().try_for_each(|path| Baselines::load(path, LearningMode::Never).map(drop))?;
        self.load_indicators()?;
        self.console.check()?;
        self.nats.check()?;
        Ok(self.output.iter().try_for_each(Output::check)?)
    }

    /// The model that the settings name, or the built-in one.
    pub fn load_model(&self) -> Result<Model> {
        Ok(match &self.model {
            Some(path) => Model::load(path)?,
            None => flowwarden_detect::load_built_in_model()?,
        })
    }

    /// Reads the lists of indicators, and logs the lines that were skipped.
    pub fn load_indicators(&self) -> Result<Arc<IndicatorSet>> {
        let indicators = IndicatorSet::load(&self.indicators)?;
        for warning in indicators.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(indicators.into())
    }

    /// The learning mode for live traffic; `None` if baselines are off, or come from a file.
    pub fn learning_mode(&self) -> Option<LearningMode> {
        let learns = self.baseline.is_none() && self.learning_hours > 0;
        learns.then_some(LearningMode::For(Micros::from(self.learning_hours) * HOUR))
    }

    /// The settings for reading traffic in `mode`.
    pub fn to_read_settings(&self, mode: OutputMode) -> ReadSettings {
        let local = LocalNetworks(self.local_networks.clone());
        ReadSettings {
            mode,
            local,
            max_flows: self.input.max_flows,
            standard_set: None,
            thread_count: rayon::current_num_threads(),
        }
    }
}

fn deserialize_networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    Vec::<String>::deserialize(deserializer)?
        .iter()
        .map(|text| parse_network(text).map_err(serde::de::Error::custom))
        .collect()
}

impl InputConfig {
    /// A short description of each live input.
    pub fn list_names(&self) -> Vec<String> {
        let (netflow, logs) = (
            self.netflow.map(|addr| format!("NetFlow on {addr}")),
            self.follow.iter().map(|path| path.display().to_string()),
        );
        self.interfaces.iter().cloned().chain(netflow).chain(logs).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_printed_defaults_are_the_defaults() {
        assert_eq!(Config::parse(Config::DEFAULT_TOML), Ok(Config::default()));
    }

    #[test]
    fn every_commented_example_is_valid() {
        let is_setting =
            |line: &&str| line.starts_with("[[") || line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' '));
        let lines = Config::DEFAULT_TOML.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
        let config = Config::parse(&lines.collect::<Vec<_>>().join("\n")).unwrap();
        assert_eq!((config.output.len(), config.allow.len(), config.input.netflow.is_some()), (4, 1, true));
    }

    #[test]
    fn errors_name_the_key_and_never_quote_secrets() {
        let error = |text| Config::parse(text).unwrap_err();
        assert!(error("\n[block]\nsecnods = 5").starts_with(", line 3: unknown field `secnods`"));
        assert!(error("[[output]]\ntype = 'syslog'\nadress = 'x'").contains("unknown field `adress`"));
        assert!(error("[[allow]]\nnote = 'all'").contains("would hide every incident"));
        let inline_secret = error("[[output]]\ntype = 'mqtt'\nhost = 'h'\npassword = 'hunter2'");
        assert!(inline_secret.contains("never in place") && !inline_secret.contains("hunter2"), "{inline_secret}");
    }
}
