//! `flowwarden detect nats://...`

use std::path::Path;

use anyhow::{Result, bail, ensure};
use flowwarden_outputs::Output;
use flowwarden_sensor::{Config, EventFormat};

use crate::operate::detect;

/// Whether an input is the URL of a broker.
pub fn is_broker_url(input: &Path) -> bool {
    input.to_str().is_some_and(|text| text.starts_with("nats://") || text.starts_with("tls://"))
}

/// Runs detection for a share of the broker's sites until a stop signal.
pub fn run_worker(args: detect::Args, mut config: Config, format: EventFormat) -> Result<()> {
    let [url] = &args.input.files[..] else { bail!("a worker takes one broker's URL and no other input") };
    (config.nats.url, config.model) = (url.to_str().map(Into::into), args.model.or(config.model));
    config.indicators.extend(args.indicators);
    ensure!(!args.block && !args.dry_run, "a worker carries no site's traffic, and so cannot block");
    ensure!(
        args.store.is_none(),
        "a worker keeps no store\n  `flowwarden serve --store DIR --from URL` collects what all workers find"
    );
    ensure!(
        args.baseline.is_none() && config.baseline.is_none(),
        "a worker learns each site's baselines itself, and takes no --baseline"
    );
    ensure!(
        config.state_dir.is_some() || !config.output.iter().any(Output::is_queued),
        "a worker's outputs need a directory for their queues\n  set `state_dir`"
    );
    Ok(flowwarden_sensor::run_worker(&config, format, rayon::current_num_threads())?)
}
