//! A sensor's interface to its own store.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use flowwarden_common::files::{DamagedFile, set_aside};
use flowwarden_common::time::{MINUTE, get_wall_time, is_due};
use flowwarden_detect::{AllowRule, BoundModel, DetectionBatch, Event, Incident};
use flowwarden_models::Model;

use crate::history::BLOCK_ROWS;
use crate::update::UpdateScope;
use crate::{
    ActionRequest, Error, FILES, Health, LOCAL, ModelCard, ModelRegistry, Result, Retention, SiteUpdate, Store,
};

/// While the store cannot be written, the latest events of this many incidents are kept in memory.
const MAX_PENDING_INCIDENTS: usize = 500;
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
/// The counter that is nonzero once a live sensor has used the store.
const LIVE_COUNTER: &str = "live";

/// Writes a detector's results and reads the operator's requests. A caller should report an error and continue.
pub struct Recorder {
    directory: PathBuf,
    /// `None` while the database cannot be opened.
    store: Option<Store>,
    is_live: bool,
    site: &'static str,
    retention: Retention,
    /// The results that have not been written yet.
    pending: SiteUpdate,
    /// The incidents that the detector continues from an earlier run.
    resumed_ids: HashSet<u64>,
    /// The devices of the last list that was written.
    device_ids: HashSet<String>,
    health: Health,
    health_written_at: Option<Instant>,
    pruned_at: Option<Instant>,
    rules_revision: Option<i64>,
    /// The directory of the retrained models, and its modification time when the model was chosen.
    lineage: Option<(PathBuf, Option<SystemTime>)>,
    damaged_files: Vec<DamagedFile>,
    write_error: Option<String>,
}

impl Recorder {
    /// How often a detector should list its devices for a recorder.
    pub const DEVICE_INTERVAL: Duration = Duration::from_secs(30);

    /// Opens or creates the store for a run on files. If a live sensor has used the store, the results go to the site
    /// [`FILES`], and the sensor's data and models are not changed.
    pub fn open_for_files(directory: &Path, retention: Retention) -> Result<Self> {
        let mut recorder = Self::new(directory, retention, false, Vec::new());
        recorder.with_store(|_| Ok(()))?;
        Ok(recorder)
    }

    /// Creates the recorder of a live sensor. Every call opens the store if it is not open, and replaces a damaged
    /// database. Incidents that an earlier run left open are closed, except for `resumed_ids`.
    pub fn for_live_sensor(directory: &Path, retention: Retention, resumed_ids: Vec<u64>) -> Self {
        Self::new(directory, retention, true, resumed_ids)
    }

    fn new(directory: &Path, retention: Retention, is_live: bool, resumed_ids: Vec<u64>) -> Self {
        Self {
            directory: directory.into(),
            store: None,
            is_live,
            site: LOCAL,
            retention,
            pending: SiteUpdate::default(),
            resumed_ids: resumed_ids.into_iter().collect(),
            device_ids: HashSet::new(),
            health: Health::default(),
            health_written_at: None,
            pruned_at: None,
            rules_revision: None,
            lineage: None,
            damaged_files: Vec::new(),
            write_error: None,
        }
    }

    /// The site that the results are stored under.
    pub fn site(&self) -> &'static str {
        self.site
    }

    /// Why the latest write failed, if it did.
    pub fn write_error(&self) -> Option<&str> {
        self.write_error.as_deref()
    }

    /// Returns the files that were set aside since the last call.
    pub fn take_damaged_files(&mut self) -> Vec<DamagedFile> {
        std::mem::take(&mut self.damaged_files)
    }

    fn connect(&mut self) -> Result<Store> {
        let store = Store::create(&self.directory)?;
        let has_live_sensor = store.get_counter(LIVE_COUNTER)? > 0;
        if self.is_live && !has_live_sensor {
            store.increment_counter(LIVE_COUNTER)?;
        }
        self.site = if has_live_sensor && !self.is_live { FILES } else { LOCAL };
        self.pending.abandoned = store.list_open_ids(self.site)?;
        self.pending.abandoned.retain(|id| !self.resumed_ids.contains(id));
        self.rules_revision = None;
        Ok(store)
    }

    fn with_store<T>(&mut self, mut operation: impl FnMut(&Store) -> Result<T>) -> Result<T> {
        let mut attempt = |recorder: &mut Self| {
            let store = recorder.store.take().map_or_else(|| recorder.connect(), Ok)?;
            operation(recorder.store.insert(store))
        };
        match attempt(self) {
            Err(error) if error.is_damage() && self.is_live => {
                self.store = None;
                self.damaged_files.push(Store::set_aside(&self.directory, &error)?);
                attempt(self)
            }
            result => result,
        }
    }

    /// Adds one batch of results. Its events are durable when this returns; the rest is written with them, or by a
    /// later [`Self::record_health`]. After an error, everything is retried by the next call.
    pub fn record_results(&mut self, results: DetectionBatch) -> Result<()> {
        let has_events = !results.events.is_empty();
        self.pending.add_results(results);
        if has_events { self.write_pending() } else { Ok(()) }
    }

    /// Writes the sensor's health and the pending results, and applies the retention, if any of that is due. Call it
    /// about once a second, or after each batch of a file. The last call has `health.finished` set.
    pub fn record_health(&mut self, health: Health) -> Result<()> {
        let is_urgent = health.finished || health.blocks != self.health.blocks || self.pending.should_flush();
        if !is_urgent && !is_due(self.health_written_at, HEALTH_INTERVAL) {
            return Ok(());
        }
        self.health_written_at = Some(Instant::now());
        self.health = health.clone();
        self.pending.health = Some(health);
        // Pruning comes first, as it may free the space that writing needs.
        let pruned = self.prune_if_due();
        // A recording can fill the history within seconds.
        let has_full_block = self.pending.history.len() >= BLOCK_ROWS;
        let written = self.write_pending().and(pruned);
        if has_full_block {
            self.pruned_at = None;
        }
        written.and_then(|()| if self.health.finished { self.prune_if_due() } else { Ok(()) })
    }

    /// A run on files does not apply its own retention settings to a live sensor's data.
    fn prune_if_due(&mut self) -> Result<()> {
        let retention = self.retention;
        let is_due = self.site == LOCAL && is_due(self.pruned_at, PRUNE_INTERVAL);
        if is_due && !self.with_store(|store| store.prune(retention, get_wall_time()))? {
            self.pruned_at = Some(Instant::now());
        }
        Ok(())
    }

    fn write_pending(&mut self) -> Result<()> {
        let written = self.with_store(|_| Ok(())).and_then(|()| self.write_to_open_store());
        self.write_error = written.as_ref().err().map(ToString::to_string);
        if written.is_err() {
            compact_events(&mut self.pending.events);
            self.pending.samples.clear();
            self.pending.history.clear();
        }
        written
    }

    fn write_to_open_store(&mut self) -> Result<()> {
        let mut update = std::mem::take(&mut self.pending);
        update.abandoned.retain(|&id| update.events.iter().all(|event| event.incident.id != id));
        // A recording's minute is recognized as stored by its final counts, so an incomplete one is held back.
        let mut held_back = SiteUpdate::default();
        if let Some(last) = update.traffic.pop_if(|_| !self.is_live && !self.health.finished) {
            held_back.samples =
                update.samples.extract_if(.., |sample| sample.at / MINUTE == last.start / MINUTE).collect();
            held_back.traffic.push(last);
        }
        // A recording's blocks of history are recognized by their content, so they must end at the same rows in every run.
        if !self.is_live && !self.health.finished {
            held_back.history = update.history.split_off(update.history.len() / BLOCK_ROWS * BLOCK_ROWS);
        }
        let device_ids = std::mem::take(&mut self.device_ids);
        let (site, scope) = (self.site, UpdateScope { own_device_ids: Some(&device_ids), is_recording: !self.is_live });
        let written = self.with_store(|store| store.apply_scoped_update(site, &update, scope));
        self.device_ids = match (&written, &update.devices) {
            (Ok(()), Some(devices)) => devices.iter().map(|device| device.id.clone()).collect(),
            _ => device_ids,
        };
        self.pending = if written.is_ok() {
            held_back
        } else {
            update.traffic.append(&mut held_back.traffic);
            update
        };
        written
    }

    /// The console's allow rules: at the first call, and then whenever they have changed.
    pub fn poll_rules(&mut self) -> Result<Option<Vec<AllowRule>>> {
        let revision = Some(self.with_store(Store::get_rules_revision)?);
        if revision == self.rules_revision {
            return Ok(None);
        }
        let mut rules = self.with_store(|store| store.list_rules(None))?;
        rules.retain(|rule| rule.site == LOCAL || rule.site == self.site);
        self.rules_revision = revision;
        Ok(Some(rules.into_iter().map(|rule| rule.allow).collect()))
    }

    /// Calls `execute` with each pending request and its incident, and stores the returned message.
    pub fn serve_requests(
        &mut self,
        mut execute: impl FnMut(ActionRequest, Option<Incident>) -> Result<String, String>,
    ) -> Result<()> {
        self.with_store(|store| {
            for action in store.list_pending_actions()? {
                let incident = action.incident.and_then(|number| store.get_incident(number).ok());
                let outcome = execute(action.request, incident.map(|incident| incident.report));
                store.complete_action(action.number, &outcome)?;
            }
            Ok(())
        })
    }

    /// The model to run: `configured`, or its latest retrained successor. A live sensor sets a damaged successor
    /// aside, and runs the one before it.
    pub fn choose_model(&mut self, configured: Arc<Model>) -> Result<Arc<Model>> {
        let models = ModelRegistry::new(&self.directory);
        self.pending.model = Some(ModelCard::from(&*configured));
        self.health_written_at = None;
        if self.site == LOCAL {
            models.set_original(&configured)?;
        }
        let lineage_directory = models.get_lineage_directory_of(&configured.to_bytes());
        let model = loop {
            let Some(path) = ModelRegistry::find_latest_successor(&lineage_directory)? else { break configured };
            match load_runnable_model(&path) {
                Ok(model) => break model,
                Err(error) if self.is_live => self.damaged_files.push(set_aside(&path, &error)?),
                Err(error) => return Err(error),
            }
        };
        self.lineage = Some((lineage_directory.clone(), get_modification_time(&lineage_directory)));
        self.pending.model = Some(ModelCard::from(&*model));
        Ok(model)
    }

    /// Whether a model has been retrained or restored since [`Self::choose_model`].
    pub fn has_model_changed(&self) -> bool {
        self.lineage.as_ref().is_some_and(|(path, modified)| get_modification_time(path) != *modified)
    }
}

fn load_runnable_model(path: &Path) -> Result<Arc<Model>> {
    let model = Arc::new(Model::load(path)?);
    BoundModel::new(model.clone()).map_err(|error| Error::Refused(error.to_string()))?;
    Ok(model)
}

fn get_modification_time(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Keeps each incident's latest event, with the time of its first. Beyond the limit, keeps the most severe incidents.
fn compact_events(events: &mut Vec<Event>) {
    let mut kept: Vec<Event> = Vec::new();
    for event in events.drain(..) {
        match kept.iter_mut().find(|earlier| earlier.incident.id == event.incident.id) {
            Some(earlier) => *earlier = Event { at: earlier.at, ..event },
            None => kept.push(event),
        }
    }
    if kept.len() > MAX_PENDING_INCIDENTS {
        kept.sort_by_key(|event| event.incident.severity);
        kept.truncate(MAX_PENDING_INCIDENTS);
        kept.sort_by_key(|event| event.at);
    }
    *events = kept;
}
