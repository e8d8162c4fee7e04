//! A worker, which holds leases on its share of the sites.
//!
//! A lease is a key in a bucket whose entries expire. It is acquired and renewed by the broker's compare-and-set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::kv::{self, UpdateErrorKind};
use bytes::Bytes;
use flowwarden_detect::{AllowRule, Event, IndicatorSet, LearningMode, bind_model};
use flowwarden_models::Model;
use flowwarden_store::ModelCard;
use futures_util::future::join_all;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use crate::broker::{Broker, FLOWS_SUBJECT_PREFIX, RETRY_DELAY, RULES_KEY, Streams, list_subject_suffixes};
use crate::update_message::decode_message;
use crate::{NatsSettings, Result, RetryResult, generate_unique_id, is_valid_site_name, site_worker};

const TICK_INTERVAL: Duration = Duration::from_millis(500);
/// The number of sites that may fetch a backlog at the same time.
const MAX_CONCURRENT_FETCHES: usize = 16;
/// Limits lease acquisition, so that workers that start together see each other before one has all the sites.
const MAX_LEASES_PER_TICK: usize = 100;

/// The console's allow rules, by site.
pub type RulesBySite = BTreeMap<String, Vec<AllowRule>>;
type EventHandler = Box<dyn Fn(&str, &[Event]) + Send + Sync>;

/// The configuration that a worker applies to each site.
pub struct WorkerConfig {
    /// The model.
    pub model: Arc<Model>,
    /// Allow rules for all sites, besides those made in the console.
    pub allow: Vec<AllowRule>,
    /// The indicators of compromise for all sites.
    pub indicators: Arc<IndicatorSet>,
    /// How baselines are learned, if there are any.
    pub learning: Option<LearningMode>,
    /// The number of detection threads.
    pub threads: usize,
    /// Called with a site's events once the broker has stored them. It must not block.
    pub on_events: EventHandler,
}

pub struct Shared {
    pub broker: Broker,
    pub config: WorkerConfig,
    pub model_card: ModelCard,
    pub fetch_permits: Arc<Semaphore>,
}

/// The lease on one site. The site's task is aborted when this is dropped.
struct Lease {
    revision: u64,
    renewed_at: Instant,
    task: JoinHandle<()>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Worker {
    shared: Arc<Shared>,
    streams: Streams,
    name: String,
    leases_by_site: BTreeMap<String, Lease>,
    rules: watch::Sender<RulesBySite>,
    rules_revision: u64,
}

/// Processes this worker's share of the sites until `must_stop`, and then releases them with their incidents open.
pub fn run_worker(settings: &NatsSettings, config: WorkerConfig, must_stop: &dyn Fn() -> bool) -> Result<()> {
    bind_model(config.model.clone())?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(config.threads.max(1)).enable_all().build()?;
    runtime.block_on(async {
        let broker = Broker::connect(settings, "worker", false).await?;
        let streams = broker.open_streams().await.map_err(|error| broker.wrap_error(error))?;
        tracing::info!("working for the broker at {}", broker.url);
        let (model_card, fetch_permits) =
            (ModelCard::from(&*config.model), Arc::new(Semaphore::new(MAX_CONCURRENT_FETCHES)));
        let (shared, name) =
            (Arc::new(Shared { broker, config, model_card, fetch_permits }), format!("{:x}", generate_unique_id()));

        let mut worker = Worker {
            shared,
            streams,
            name,
            leases_by_site: BTreeMap::new(),
            rules: watch::Sender::default(),
            rules_revision: 0,
        };
        let stopped = async {
            while !must_stop() {
                tokio::time::sleep(TICK_INTERVAL / 5).await;
            }
        };
        tokio::select! {
            () = stopped => {}
            () = worker.run() => {}
        }
        // Leases that cannot be released expire.
        _ = tokio::time::timeout(4 * TICK_INTERVAL, worker.deregister()).await;
        Ok(())
    })
}

impl Worker {
    async fn run(&mut self) {
        let mut is_failing = false;
        loop {
            self.shared.broker.wait_until_connected().await;
            let ticked = self.tick(is_failing).await;
            if let (Err(error), false) = (&ticked, is_failing) {
                tracing::warn!("cannot reach the broker's streams: {error}; trying again");
            }
            is_failing = ticked.is_err();
            tokio::time::sleep(TICK_INTERVAL).await;
        }
    }

    async fn tick(&mut self, has_failed: bool) -> RetryResult<()> {
        if has_failed || self.leases_by_site.values().any(|lease| lease.task.is_finished()) {
            self.streams = self.shared.broker.open_streams().await?;
        }
        let leases = self.streams.leases.clone();
        leases.put(format!("worker.{}", self.name), Bytes::new()).await?;
        self.renew_leases(&leases).await;
        if let Some(entry) =
            self.streams.state.entry(RULES_KEY).await?.filter(|entry| entry.revision != self.rules_revision)
        {
            self.rules_revision = entry.revision;
            self.rules.send_replace(decode_message(&entry.value)?);
        }

        let keys = list_subject_suffixes(&leases.stream, &leases.prefix).await?;
        let taken: BTreeSet<_> = keys.iter().filter_map(|key| key.strip_prefix("site.")).collect();
        let sites: BTreeSet<_> = list_subject_suffixes(&self.streams.flows, FLOWS_SUBJECT_PREFIX)
            .await?
            .into_iter()
            .filter(|site| is_valid_site_name(site))
            .collect();
        let share = sites.len().div_ceil((keys.len() - taken.len()).max(1));

        let before = self.leases_by_site.len();
        let (live, gone): (Vec<_>, Vec<_>) = self.leases_by_site.keys().cloned().partition(|site| sites.contains(site));
        let failed =
            self.leases_by_site.iter().filter(|(_, lease)| lease.task.is_finished()).map(|(site, _)| site.clone());
        self.release_sites(live.into_iter().skip(share).chain(gone).chain(failed).collect()).await;

        let free =
            sites.iter().filter(|site| !taken.contains(site.as_str()) && !self.leases_by_site.contains_key(*site));
        let claimed: Vec<_> =
            free.take(share.saturating_sub(self.leases_by_site.len()).min(MAX_LEASES_PER_TICK)).collect();
        let revisions =
            join_all(claimed.iter().map(|site| leases.update(format!("site.{site}"), self.name.clone().into(), 0)))
                .await;
        for (site, revision) in claimed.into_iter().zip(revisions) {
            if let Ok(revision) = revision {
                self.leases_by_site.insert(
                    site.clone(),
                    Lease { revision, renewed_at: Instant::now(), task: self.spawn_site_worker(site.clone()) },
                );
            }
        }
        if self.leases_by_site.len() != before {
            tracing::info!("processing {} of {} sites", self.leases_by_site.len(), sites.len());
        }
        Ok(())
    }

    fn spawn_site_worker(&self, site: String) -> JoinHandle<()> {
        let running = site_worker::run(site.clone(), self.shared.clone(), self.streams.clone(), self.rules.subscribe());
        tokio::spawn(async move {
            if let Err(error) = running.await {
                tracing::warn!("{site}: releasing the site: {error}");
                tokio::time::sleep(4 * RETRY_DELAY).await;
            }
        })
    }

    async fn renew_leases(&mut self, leases: &kv::Store) {
        let (interval, name) = (leases.stream.cached_info().config.max_age / 3, &self.name);
        let due = self.leases_by_site.iter_mut().filter(|(_, lease)| lease.renewed_at.elapsed() >= interval);
        let lost = join_all(due.map(async |(site, lease)| {
            match renew_lease(leases, &format!("site.{site}"), name, lease.revision).await {
                Ok(Some(revision)) => (lease.revision, lease.renewed_at) = (revision, Instant::now()),
                Ok(None) => return Some(site.clone()),
                Err(error) => tracing::debug!("{site}: cannot renew the lease: {error}"),
            }
            None
        }));
        for site in lost.await.into_iter().flatten() {
            tracing::info!("{site}: another worker has taken the site");
            self.leases_by_site.remove(&site);
        }
    }

    /// Stops these sites' detectors and removes exactly this worker's leases on them.
    async fn release_sites(&mut self, sites: Vec<String>) {
        let revisions: Vec<_> =
            sites.iter().filter_map(|site| self.leases_by_site.remove(site)).map(|lease| lease.revision).collect();
        join_all(revisions.into_iter().map(|revision| self.streams.leases.stream.delete_message(revision))).await;
    }

    async fn deregister(&mut self) -> RetryResult<()> {
        self.release_sites(self.leases_by_site.keys().cloned().collect()).await;
        let presence = self.streams.leases.put(format!("worker.{}", self.name), Bytes::new()).await?;
        Ok(self.streams.leases.stream.delete_message(presence).await.map(drop)?)
    }
}

/// A lease's next revision; `None` if another worker has it.
async fn renew_lease(leases: &kv::Store, key: &str, name: &str, revision: u64) -> RetryResult<Option<u64>> {
    let value = Bytes::from(name.to_owned());
    match leases.update(key, value.clone(), revision).await {
        Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => {}
        renewed => return Ok(Some(renewed?)),
    }
    // It expired while the broker was unreachable, or the reply to the last renewal was lost.
    match leases.entry(key).await? {
        Some(entry) if entry.value != value => Ok(None),
        entry => Ok(Some(leases.update(key, value, entry.map_or(0, |entry| entry.revision)).await?)),
    }
}
