//! An output with a queue and a digest, which persist in a directory named by its identity.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flowwarden_common::time::{Micros, is_due};
use flowwarden_detect::{Change, DeviceRecord, Event, Incident};

use crate::OutputStatus;
use crate::delivery::DeliveryWorker;
use crate::home_assistant::RetainedMessages;
use crate::notification::{Notification, Notifier};
use crate::settings::{PreparedOutput, Subscription};
use crate::spool::{Spool, list_sequence_numbers, write_private_file};

/// The maximum number of queued alerts for one receiver.
const QUEUE_CAPACITY: usize = 10_000;
const DIGEST_FILE: &str = "digest.json";
/// Holds the output's type.
const TYPE_FILE: &str = "type";
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct QueuedOutput {
    type_name: &'static str,
    identity: String,
    worker: DeliveryWorker,
    severity: Option<u8>,
    subscription: Subscription,
    /// The retained states that have been queued.
    states: RetainedMessages,
    notifier: Notifier,
    is_saved: bool,
    saved_at: Option<Instant>,
}

/// Starts the `prepared` outputs, and stops the `running` ones that are not among them.
///
/// An output's identity includes its address. A new output therefore takes over the queue of a removed one of its type,
/// as correcting an address looks just like that.
pub fn configure_queues(
    mut running: Vec<QueuedOutput>,
    prepared: Vec<PreparedOutput>,
    root: &Path,
) -> Vec<QueuedOutput> {
    let identities: Vec<_> = prepared.iter().map(|output| output.identity.clone()).collect();
    let mut outputs = Vec::new();
    for PreparedOutput { type_name, name, identity, transport, severity, subscription } in prepared {
        let (Some(transport), directory) = (transport, root.join(&identity)) else { continue };
        let is_predecessor = |output: &QueuedOutput| {
            output.type_name == type_name && !identities.contains(&output.identity) && !directory.exists()
        };
        let same = running.iter().position(|output| output.identity == identity);
        let output = match same.or_else(|| running.iter().position(is_predecessor)) {
            Some(index) => {
                let output = QueuedOutput {
                    identity,
                    severity,
                    subscription,
                    states: RetainedMessages::new(),
                    ..running.remove(index)
                };
                let mut state = output.worker.lock_state();
                state.name = name;
                state.spool.move_to(directory.clone());
                drop(state);
                output.worker.replace_transport(transport);
                output
            }
            None => {
                let is_running = |path: &PathBuf| running.iter().any(|output| path.ends_with(&output.identity));
                let mut orphans = list_orphans(root, &identities).into_iter().filter(|path| !is_running(path));
                let orphan = orphans.find(|path| !directory.exists() && has_type(path, type_name) && has_content(path));
                let mut spool = Spool::open(orphan.unwrap_or(directory.clone()), QUEUE_CAPACITY);
                spool.move_to(directory.clone());
                let notifier = read_notifier(spool.directory()).unwrap_or_default();
                let worker = DeliveryWorker::start(name, spool, transport);
                QueuedOutput {
                    type_name,
                    identity,
                    worker,
                    severity,
                    subscription,
                    states: RetainedMessages::new(),
                    notifier,
                    is_saved: true,
                    saved_at: None,
                }
            }
        };
        // A directory that cannot be written is reported with the sensor's other state.
        _ = write_private_file(&directory.join(TYPE_FILE), type_name.as_bytes());
        outputs.push(output);
    }
    for mut output in running {
        output.stop(Duration::ZERO);
    }
    for orphan in list_orphans(root, &identities).into_iter().filter(|_| !identities.is_empty()) {
        match list_sequence_numbers(&orphan).len() {
            0 if !has_content(&orphan) => _ = std::fs::remove_dir_all(orphan),
            0 => {}
            count => tracing::warn!("{} holds {count} unsent alerts of a removed output", orphan.display()),
        }
    }
    outputs
}

/// The queue directories that belong to none of `identities`.
fn list_orphans(root: &Path, identities: &[String]) -> Vec<PathBuf> {
    let directories = root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_queue = |path: &PathBuf| path.file_name().is_some_and(|name| name.len() == 16) && path.is_dir();
    let is_orphan = |path: &PathBuf| identities.iter().all(|identity| !path.ends_with(identity));
    let mut orphans: Vec<_> = directories.filter(is_queue).filter(is_orphan).collect();
    orphans.sort();
    orphans
}

/// A directory of format version 1 has no type file. It has a digest unless it is a syslog queue.
fn has_type(directory: &Path, type_name: &str) -> bool {
    match std::fs::read_to_string(directory.join(TYPE_FILE)) {
        Ok(saved) => saved == type_name,
        Err(_) => directory.join(DIGEST_FILE).exists() != (type_name == "syslog"),
    }
}

fn has_content(directory: &Path) -> bool {
    !list_sequence_numbers(directory).is_empty()
        || read_notifier(directory).is_some_and(|saved| saved.digest_count() > 0)
}

fn read_notifier(directory: &Path) -> Option<Notifier> {
    serde_json::from_slice(&std::fs::read(directory.join(DIGEST_FILE)).ok()?).ok()
}

impl QueuedOutput {
    pub fn send(&mut self, event: &Event, is_blocked: bool, now: Micros, console_url: Option<&str>) {
        // An incident's kind may be revised after it has notified.
        let has_notified = self.notifier.has_notified(event.incident.id);
        if !has_notified && !self.subscription.includes(&event.incident) {
            return;
        }
        let is_due = match self.severity {
            Some(severity) => self.notifier.on_event(event, severity, now),
            None => event.change.is_alert(),
        };
        if is_due || (has_notified && event.change == Change::Closed && self.subscription.includes_closing) {
            self.worker.enqueue(&Notification::from_event(event, is_blocked, console_url));
        }
        self.is_saved &= event.change == Change::Updated || self.severity.is_none();
        self.save_if_due();
    }

    pub fn has_entities(&self) -> bool {
        self.subscription.entities.is_some()
    }

    /// Queues the states of its entities that have changed. It waits while alerts are queued, so that states never
    /// displace them.
    pub fn publish_states(&mut self, devices: &[DeviceRecord], open_incidents: &[Incident]) {
        let Some(entities) = self.subscription.entities.as_ref().filter(|_| self.get_status().queued == 0) else {
            return;
        };
        let is_relevant =
            |incident: &&Incident| Some(incident.severity) <= self.severity && self.subscription.includes(incident);
        let states = entities.build_state_messages(devices, &Vec::from_iter(open_incidents.iter().filter(is_relevant)));
        let removed = self.states.keys().filter(|topic| !states.contains_key(*topic)).map(|topic| (topic, ""));
        let changed = states.iter().filter(|(topic, payload)| self.states.get(*topic) != Some(payload));
        for (topic, payload) in changed.map(|(topic, payload)| (topic, payload.as_str())).chain(removed) {
            self.worker.enqueue(&Notification::Retained { topic: topic.clone(), payload: payload.into() });
        }
        self.states = states;
    }

    pub fn tick(&mut self, now: Micros) {
        if let Some(digest) = self.notifier.take_due_digest(now) {
            self.worker.enqueue(&digest);
            self.is_saved = false;
        }
        self.save_if_due();
    }

    pub fn get_status(&self) -> OutputStatus {
        let state = self.worker.lock_state();
        let (delivered, queued, dropped) = (state.delivered, state.spool.len() as u64, state.spool.dropped);
        OutputStatus { name: state.name.clone(), delivered, queued, dropped, is_failing: state.is_failing }
    }

    /// Waits up to `timeout` while the receiver drains the queue, and saves the rest.
    pub fn stop(&mut self, timeout: Duration) {
        self.worker.stop(timeout);
        self.saved_at = None;
        self.save_if_due();
    }

    fn save_if_due(&mut self) {
        if !self.is_saved && is_due(self.saved_at, SAVE_INTERVAL) {
            let path = self.worker.lock_state().spool.directory().join(DIGEST_FILE);
            self.is_saved =
                serde_json::to_vec(&self.notifier).is_ok_and(|bytes| write_private_file(&path, &bytes).is_ok());
            self.saved_at = Some(Instant::now());
        }
    }
}
