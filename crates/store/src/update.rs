//! The updates that a sensor or a worker writes to the store.

use std::collections::{BTreeMap, HashSet};

use flowwarden_common::time::{MINUTE, Micros, get_wall_time};
use flowwarden_detect::{
    BlockTarget, DetectionBatch, DeviceRecord, Drift, Event, HistoryRow, SampledFlow, TrafficBucket,
};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::{ModelCard, Result, Store};

const MAX_BUFFERED_ROWS: usize = 16_384;
/// Starts the name of the mark of each stored minute of a recording.
pub(crate) const MINUTE_MARK_PREFIX: &str = "minute ";

/// One site's update. A field that is `None` is unchanged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteUpdate {
    /// Changes to incidents.
    pub events: Vec<Event>,
    /// The ids of incidents to close without an event, because their detector no longer runs.
    pub abandoned: Vec<u64>,
    /// Traffic that no earlier update counted.
    pub traffic: Vec<TrafficBucket>,
    /// A sample of the scored flows, for retraining.
    #[serde(rename = "sample")]
    pub samples: Vec<SampledFlow>,
    /// The flows and lookups. Only a sensor with its own store keeps them.
    #[serde(skip)]
    pub history: Vec<HistoryRow>,
    /// Lasting changes in the traffic.
    pub drifts: Vec<Drift>,
    /// Every known device.
    pub devices: Option<Vec<DeviceRecord>>,
    /// The running model.
    pub model: Option<ModelCard>,
    /// The sensor's state.
    pub health: Option<Health>,
}

impl SiteUpdate {
    /// Appends a detector's results. Beyond a limit on what one update holds, traffic and samples are dropped.
    pub fn add_results(&mut self, results: DetectionBatch) {
        self.events.extend(results.events);
        self.drifts.extend(results.drifts);
        for bucket in results.traffic {
            bucket.append_to(&mut self.traffic);
        }
        self.traffic.truncate(MAX_BUFFERED_ROWS);
        self.samples.extend(results.samples);
        self.samples.truncate(MAX_BUFFERED_ROWS);
        self.history.extend(results.history);
        self.devices = results.devices.or(self.devices.take());
    }

    /// Whether so much traffic or so many samples have accumulated that the update should be written now.
    pub fn should_flush(&self) -> bool {
        self.traffic.len().max(self.samples.len()) > MAX_BUFFERED_ROWS / 16 || self.history.len() >= MAX_BUFFERED_ROWS
    }
}

/// The health of a sensor. Counters run from its start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// What it reads: interfaces, addresses or files.
    pub inputs: Vec<String>,
    /// It has reached the end of its input or was stopped, so a lack of updates is expected.
    pub finished: bool,
    /// Packets read.
    pub packets: u64,
    /// Flows scored.
    pub flows: u64,
    /// Packets that the kernel dropped before they could be read.
    pub kernel_drops: u64,
    /// Flows that were dropped because the broker was unreachable for too long.
    pub lost_flows: u64,
    /// Table entries evicted at capacity.
    pub evictions: u64,
    /// The queue length of each output.
    pub queues: BTreeMap<String, u64>,
    /// Warnings for the operator, such as poor visibility; one sentence each.
    pub warnings: Vec<String>,
    /// What was evicted from full tables and corrected in timestamps; one sentence each.
    pub notices: Vec<String>,
    /// Whether it blocks.
    pub blocking: BlockingMode,
    /// Whether a block of a local device covers all its traffic.
    pub quarantine: bool,
    /// The active blocks.
    pub blocks: Vec<ActiveBlock>,
}

/// Whether a sensor blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockingMode {
    /// Blocking is off.
    #[default]
    Off,
    /// It reports what it would block.
    DryRun,
    /// Blocking is on.
    On,
}

/// An active block.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActiveBlock {
    /// What is blocked.
    pub target: BlockTarget,
    /// When it expires, by the wall clock.
    pub until: Micros,
}

/// How an update relates to what other runs have stored under the same site.
#[derive(Clone, Copy, Default)]
pub(crate) struct UpdateScope<'a> {
    /// The devices that its list replaces; `None` for all.
    pub own_device_ids: Option<&'a HashSet<String>>,
    /// Whether it is from files, which may have been read before. Its traffic buckets must be complete minutes.
    pub is_recording: bool,
}

impl Store {
    /// Stores a site's update atomically. Events are durable when it returns.
    pub fn apply_update(&self, site: &str, update: &SiteUpdate) -> Result<()> {
        self.apply_scoped_update(site, update, UpdateScope::default())
    }

    pub(crate) fn apply_scoped_update(&self, site: &str, update: &SiteUpdate, scope: UpdateScope) -> Result<()> {
        self.set_durable(!update.events.is_empty())?;
        let written = self.in_transaction(|| self.write_update(site, update, scope));
        self.set_durable(true).and(written)
    }

    /// Stores many sites' updates in one transaction with the `position` up to which their source has been read, so
    /// that nothing is stored twice after a crash. [`Self::get_counter`] returns that position.
    pub fn apply_updates(&self, updates: &[(String, SiteUpdate)], cursor_name: &str, position: i64) -> Result<()> {
        self.in_transaction(|| {
            updates.iter().try_for_each(|(site, update)| self.write_update(site, update, UpdateScope::default()))?;
            self.set_counter(cursor_name, position)
        })
    }

    /// Records that a recording's minute is stored. Returns false if one with the same counts already is.
    fn mark_minute(&self, site: &str, TrafficBucket { start, flows, bytes }: TrafficBucket) -> Result<bool> {
        let name = format!("{MINUTE_MARK_PREFIX}{site} {} {flows} {bytes}", start / MINUTE);
        Ok(self.execute("INSERT OR IGNORE INTO marks VALUES (?, ?)", params![name, self.get_retention_time()?])? > 0)
    }

    fn write_update(&self, site: &str, update: &SiteUpdate, scope: UpdateScope) -> Result<()> {
        let health = update.health.as_ref().map(serde_json::to_string).transpose()?;
        let model = update.model.as_ref().map(serde_json::to_string).transpose()?;
        self.execute(
            "INSERT INTO sites VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET heard = ?2, health = coalesce(?3, health), model = coalesce(?4, model)",
            params![site, get_wall_time(), health, model],
        )?;
        self.apply_events(site, &update.events)?;
        update.abandoned.iter().try_for_each(|&id| self.close_abandoned(site, id))?;
        let mut repeated_minutes = HashSet::new();
        for &traffic in &update.traffic {
            if scope.is_recording && !self.mark_minute(site, traffic)? {
                repeated_minutes.insert(traffic.start / MINUTE);
            } else {
                self.add_to_timeline(site, traffic, [0; 3])?;
            }
        }
        for drift in &update.drifts {
            self.execute("INSERT OR IGNORE INTO drifts VALUES (?, ?, ?)", params![site, drift.at, drift.text])?;
        }
        self.insert_samples(
            site,
            update.samples.iter().filter(|sample| !repeated_minutes.contains(&(sample.at / MINUTE))),
        )?;
        self.append_history(site, &update.history, scope.is_recording)?;
        update.devices.iter().try_for_each(|devices| self.replace_devices(site, devices, scope.own_device_ids))
    }
}
