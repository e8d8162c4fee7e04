//! `flowwarden publish`

use anyhow::Result;
use flowwarden_cluster::{OverflowPolicy, Publisher};
use flowwarden_detect::display;
use flowwarden_flows::OutputMode;
use flowwarden_sensor::publish_live_inputs;

use crate::operate::input::InputArgs;
use crate::operate::terminal;

/// Send a site's flows to a NATS broker, for detection by workers
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  flowwarden publish -i eth1 --site shop-17 --to nats://broker.example.org\n  \
                        flowwarden publish --config flowwarden.toml")]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// The site's name [default: `site` under [nats]]
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    /// The broker [default: `url` under [nats]]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = args.input.load_config()?;
    (config.nats.site, config.nats.url) = (args.site.or(config.nats.site), args.to.or(config.nats.url));
    let is_live = args.input.find_files(&config)?.is_none();
    let mut publisher =
        Publisher::start(&config.nats, if is_live { OverflowPolicy::Drop } else { OverflowPolicy::Wait })?;
    let counts = if is_live {
        terminal::queue_stderr();
        publish_live_inputs(&config, &mut publisher)?
    } else {
        let counts = args.input.read(OutputMode::Observations, None, &mut publisher);
        // What was read before an input failed is still sent.
        let finished = publisher.finish();
        let counts = counts?;
        finished.map(|()| counts)?
    };
    terminal::log_losses(counts.get_losses());
    let (published, read) = (publisher.counts(), terminal::describe_input_counts(&counts));
    let lost =
        (published.lost > 0).then(|| format!("; {} were dropped while the broker was unreachable", published.lost));
    terminal::print_status(&format!(
        "read {read}\npublished {}{}",
        display::format_count(published.flows - published.lost, "flow"),
        lost.unwrap_or_default()
    ));
    Ok(counts.ensure_complete()?)
}
