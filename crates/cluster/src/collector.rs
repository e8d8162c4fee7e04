//! Fills the console's store from the workers' updates, and publishes its allow rules to the workers.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowwarden_common::time::{get_wall_time, is_due};
use flowwarden_store::{LOCAL, Retention, Store};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::broker::{Broker, RETRY_DELAY, RULES_KEY, UPDATES_SUBJECT_PREFIX, get_creation_time};
use crate::reader::{Message, StreamReader};
use crate::update_message::{UpdateMessage, decode_message, encode_message};
use crate::worker::RulesBySite;
use crate::{NatsSettings, Result, RetryResult, is_valid_site_name};

const FETCH_BATCH_SIZE: u64 = 32;
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);

/// Runs on its own threads until it is dropped.
pub struct Collector {
    _runtime: Runtime,
}

impl Collector {
    /// Opens or creates the store and connects. An unreachable broker is retried.
    pub fn start(directory: &Path, settings: &NatsSettings, retention: Retention) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let broker = runtime.block_on(Broker::connect(settings, "console", true))?;
        let (mut store, mut rules, other) = (Store::create(directory)?, Store::open(directory)?, broker.clone());
        runtime.spawn(async move {
            let mut last_error = String::new();
            loop {
                log_and_back_off(
                    collect_updates(&broker, &mut store, retention).await,
                    "collect incidents",
                    &mut last_error,
                )
                .await;
            }
        });
        runtime.spawn(async move {
            let mut last_error = String::new();
            loop {
                log_and_back_off(publish_rules(&other, &mut rules).await, "share the allow rules", &mut last_error)
                    .await;
            }
        });
        Ok(Self { _runtime: runtime })
    }
}

async fn log_and_back_off(result: RetryResult<()>, purpose: &str, last_error: &mut String) {
    let message = result.err().map(|error| error.to_string()).unwrap_or_default();
    if !message.is_empty() && message != *last_error {
        tracing::warn!("cannot {purpose}: {message}; trying again");
    }
    *last_error = message;
    tokio::time::sleep(2 * RETRY_DELAY).await;
}

/// Reads from the stream position that is kept in the store itself, so that a crash loses and repeats nothing.
async fn collect_updates(broker: &Broker, store: &mut Store, retention: Retention) -> RetryResult<()> {
    broker.wait_until_connected().await;
    let updates = broker.open_streams().await?.updates;
    let cursor_name = format!("digests {}", get_creation_time(&updates));
    let (next, fetch_permits) = (store.get_counter(&cursor_name)? as u64 + 1, Arc::new(Semaphore::new(1)));
    let mut reader = StreamReader::new(broker.clone(), updates, String::new(), next, FETCH_BATCH_SIZE, fetch_permits);
    let mut pruned_at: Option<Instant> = None;
    loop {
        let store = &mut *store;
        if is_due(pruned_at, PRUNE_INTERVAL) && !block_in_place(|| store.prune(retention, get_wall_time()))? {
            pruned_at = Some(Instant::now());
        }
        let messages = reader.read_messages().await?;
        let Some(last) = messages.last().map(|message| message.sequence) else { continue };
        let read = |Message { sequence, subject, payload }| {
            let site = subject.strip_prefix(UPDATES_SUBJECT_PREFIX).filter(|site| is_valid_site_name(site))?;
            let message = decode_message::<UpdateMessage>(&payload)
                .inspect_err(|error| tracing::warn!("update {sequence} was skipped: {error}"));
            Some((site.to_owned(), message.ok()?.update))
        };
        block_in_place(|| {
            store.apply_updates(&Vec::from_iter(messages.into_iter().filter_map(read)), &cursor_name, last as i64)
        })?;
    }
}

/// Publishes the rules whenever they change, and again on a new connection, as the broker may have lost them.
async fn publish_rules(broker: &Broker, store: &mut Store) -> RetryResult<()> {
    broker.wait_until_connected().await;
    let (state, mut connections, mut published_revision) =
        (broker.open_streams().await?.state, broker.connections.clone(), None);
    connections.mark_unchanged();
    while !connections.has_changed()? {
        let revision = Some(store.get_rules_revision()?);
        if revision != published_revision {
            let mut rules = RulesBySite::new();
            for rule in store.list_rules(None)?.into_iter().filter(|rule| rule.site != LOCAL) {
                rules.entry(rule.site).or_default().push(rule.allow);
            }
            state.put(RULES_KEY, encode_message(&rules)?).await?;
            published_revision = revision;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
    Ok(())
}
