//! `flowwarden serve`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flowwarden_cluster::Collector;
use flowwarden_common::secret::Secret;
use flowwarden_console::{ConsoleSettings, Server};
use flowwarden_sensor::Config;

/// Show a store's incidents and devices in the browser
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  flowwarden serve --store home\n  \
                        flowwarden serve --store home --listen 0.0.0.0:8417 --token-file token\n  \
                        flowwarden serve --store all-sites --from nats://broker.example.org")]
pub struct Args {
    /// The directory of `flowwarden detect --store`
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    #[command(flatten)]
    listen_args: ListenArgs,
    /// Fill the store with what the workers of this NATS broker find [default: `url` under [nats]]
    #[arg(long, value_name = "URL")]
    from: Option<String>,
    /// Settings, as `flowwarden config` prints them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// The console's listen address and access control.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[group(skip)]
pub struct ListenArgs {
    /// The console's address; any but loopback needs a token [default: 127.0.0.1:8417]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// A file with the token that the console asks for
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A name under which the console is reached, as behind a proxy; may be repeated
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
}

impl ListenArgs {
    /// The `configured` settings, overridden by these options and validated.
    pub fn resolve_settings(&self, configured: &ConsoleSettings) -> Result<ConsoleSettings> {
        let settings = ConsoleSettings {
            url: configured.url.clone(),
            listen: self.listen.unwrap_or(configured.listen),
            token: self.token_file.clone().map(Secret::File).or(configured.token.clone()),
            hosts: [&configured.hosts[..], &self.host].concat(),
        };
        settings.check()?;
        Ok(settings)
    }

    /// Starts the console on an existing store, and prints its URL.
    pub fn start_console(&self, store: &Path, configured: &ConsoleSettings) -> Result<Server> {
        let server = flowwarden_console::spawn(store, &self.resolve_settings(configured)?)?;
        tracing::info!("the console is at {}", server.url());
        Ok(server)
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut config = args.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
    config.nats.url = args.from.or(config.nats.url);
    args.listen_args.resolve_settings(&config.console)?;
    let _collector =
        config.nats.url.as_ref().map(|_| Collector::start(&args.store, &config.nats, config.store)).transpose()?;
    args.listen_args.start_console(&args.store, &config.console)?.wait();
    Ok(())
}
