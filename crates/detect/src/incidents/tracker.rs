//! Assigns findings to incidents, and emits their events in time order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use flowwarden_common::time::{Micros, SECOND};
use flowwarden_flows::{Addr, CappedTable, EvictionCounts};

use super::forgery::SenderTable;
use super::risk::find_corroboration;
use super::sketches::get_key_limit;
use super::state::IncidentState;
use crate::detectors::model::ModelDetector;
use crate::finding::{Finding, Owner};
use crate::{Change, Event, IncidentKind};

const MAX_PENDING_INCIDENTS: usize = 16_384;
const MAX_OPEN_INCIDENTS: usize = 32_768;
/// One in this many incidents is evicted at once, so that the cost of ranking them is amortized.
const EVICTED_FRACTION: usize = 16;
/// The maximum number of one actor's open incidents of a kind that has one for each peer.
const MAX_PEER_INCIDENTS: usize = 4;
/// Flows between the same hosts with no longer gap than this are one activity.
const MAX_ACTIVITY_GAP: Micros = 30 * SECOND;

/// An incident's owner, and its sequence number in the order of creation.
type IncidentKey = (Owner, u64);

/// The destination of events, and the model that explains them.
pub struct EventSink<'a> {
    pub model: &'a mut ModelDetector,
    pub events: &'a mut Vec<Event>,
}

/// The open incidents, and the pending ones that have too little evidence yet.
pub struct IncidentTracker {
    incidents: BTreeMap<IncidentKey, IncidentState>,
    /// One timer for each incident, at or before its next change: the time, the sequence number and the owner.
    timers: BTreeSet<(Micros, u64, Owner)>,
    /// The time of the first timer.
    next_due: Micros,
    now: Micros,
    created_count: u64,
    open_count: usize,
    pub senders: SenderTable,
    /// Whether an update that has only new counts is an event.
    pub emits_count_updates: bool,
    pub evictions: EvictionCounts,
}

impl IncidentTracker {
    pub fn new() -> Self {
        Self {
            incidents: BTreeMap::new(),
            timers: BTreeSet::new(),
            next_due: Micros::MAX,
            now: 0,
            created_count: 0,
            open_count: 0,
            senders: SenderTable::default(),
            emits_count_updates: true,
            evictions: EvictionCounts::default(),
        }
    }

    pub fn open_count(&self) -> usize {
        self.open_count
    }

    /// The open and pending incidents, in the order of their creation.
    pub fn list_states(&self) -> Vec<&IncidentState> {
        self.list_keys().iter().map(|key| &self.incidents[key]).collect()
    }

    /// Adds the incidents that [`Self::list_states`] returned at the time `now`.
    pub fn restore(&mut self, incidents: Vec<IncidentState>, now: Micros) {
        self.now = now;
        for incident in incidents {
            let key = self.insert(incident);
            self.reschedule(key);
        }
    }

    /// Adds `finding` to the incident that it belongs to, which is created if there is none.
    pub fn add(&mut self, finding: &Finding, sink: &mut EventSink) {
        let key = self.find_continued(finding).unwrap_or_else(|| self.find_or_create(finding));
        let key_limit = get_key_limit(self.incidents.len());
        let incident = self.incidents.get_mut(&key).expect("the key was just found or created");
        let was_open = incident.is_open();
        incident.add(finding, key_limit);
        if finding.kind == IncidentKind::Flood {
            incident.count_forged(self.senders.find_forger(&finding.observation.flow));
        }
        let has_opened = incident.is_open() && !was_open;
        if incident.get_next_change().0 < incident.timer {
            self.reschedule(key);
        }
        if has_opened {
            self.open_count += 1;
            self.assess_risk(key);
        }
        if self.open_count > MAX_OPEN_INCIDENTS {
            self.evict_open(sink);
        }
    }

    /// Raises the severity of an incident that has just opened, if its actor has an independent one.
    fn assess_risk(&mut self, key: IncidentKey) {
        let others = self.iter_owned_by(key.0).filter(|_| matches!(key.0, Owner::Actor(_)));
        let reason = others.into_iter().find_map(|(_, other)| find_corroboration(&self.incidents[&key], other));
        if let Some(incident) = self.incidents.get_mut(&key) {
            incident.risk_reason = incident.risk_reason.take().or(reason);
        }
    }

    /// Whether an open incident suggests that the host at `addr` is compromised.
    pub fn is_suspect(&self, addr: Addr) -> bool {
        let implicates =
            |(_, incident): (_, &IncidentState)| incident.is_open() && incident.kind.policy().implicates_actor;
        self.open_count > 0 && self.iter_owned_by(Owner::Actor(addr)).any(implicates)
    }

    /// Emits every change that is due by `now`, in time order.
    #[inline]
    pub fn advance(&mut self, now: Micros, sink: &mut EventSink) {
        self.now = now;
        while self.next_due <= now {
            self.fire_first_timer(sink);
        }
    }

    /// Emits the alerts that are still delayed.
    pub fn emit_delayed_alerts(&mut self, sink: &mut EventSink) {
        for key in self.list_keys() {
            self.emit_delayed_alert(key, self.now, sink);
        }
    }

    /// Emits the alerts that are still delayed, and closes every incident.
    pub fn close_all(&mut self, sink: &mut EventSink) {
        self.emit_delayed_alerts(sink);
        for key in self.list_keys() {
            self.close(key, self.now, sink);
        }
    }

    fn iter_owned_by(&self, owner: Owner) -> impl Iterator<Item = (IncidentKey, &IncidentState)> {
        self.incidents.range((owner, 0)..=(owner, u64::MAX)).map(|(key, incident)| (*key, incident))
    }

    /// The incident whose activity `finding` continues, regardless of their kinds. This lets a kind be revised without
    /// splitting the incident.
    fn find_continued(&self, finding: &Finding) -> Option<IncidentKey> {
        if !finding.kind.policy().is_revisable {
            return None;
        }
        let (flow, now) = (&finding.observation.flow, finding.time.now);
        let is_continued = |(_, incident): &(_, &IncidentState)| {
            let is_recent = now - incident.last_finding_at < MAX_ACTIVITY_GAP;
            let is_same_service = incident.stats.dominant_service() == Some((flow.protocol, flow.resp.port));
            let is_same_pair = incident.stats.dominant_pair() == Some((flow.orig.addr, flow.resp.addr));
            let is_another_source = matches!(incident.owner, Owner::Victim(_)) && is_same_service && is_recent;
            incident.kind.policy().is_revisable
                && ((is_same_pair && (is_same_service || is_recent)) || is_another_source)
        };
        let of_victim = self.iter_owned_by(Owner::Victim(flow.resp.addr));
        of_victim.chain(self.iter_owned_by(Owner::Actor(flow.orig.addr))).find(is_continued).map(|(key, _)| key)
    }

    /// The incident with the owner and kind of `finding`, created if there is none.
    fn find_or_create(&mut self, finding: &Finding) -> IncidentKey {
        let (owner, flow) = (finding.owner, &finding.observation.flow);
        let peer = (finding.kind.policy().is_per_peer && matches!(owner, Owner::Actor(_))).then_some(flow.resp.addr);
        let iter_same_kind = || self.iter_owned_by(owner).filter(|(_, incident)| incident.kind == finding.kind);
        // One name with several addresses is one server.
        let has_same_name = |incident: &IncidentState| {
            flow.resp.verified_name().is_some_and(|name| incident.stats.example.resp.verified_name() == Some(name))
        };
        let existing = iter_same_kind()
            .find(|(_, incident)| peer.is_none() || incident.peer == peer || has_same_name(incident))
            .or_else(|| iter_same_kind().filter(|(_, incident)| incident.is_open()).nth(MAX_PEER_INCIDENTS - 1));
        if let Some((key, _)) = existing {
            return key;
        }
        if let Some(key) = self.reassign_flood_start(finding) {
            return key;
        }
        if self.incidents.len() - self.open_count >= MAX_PENDING_INCIDENTS {
            self.evict_pending();
        }
        self.insert(IncidentState::new(peer, finding))
    }

    /// The first packets of a distributed flood look like scans from the Internet. Moves their incident to the victim.
    fn reassign_flood_start(&mut self, finding: &Finding) -> Option<IncidentKey> {
        if finding.kind != IncidentKind::Flood || !matches!(finding.owner, Owner::Victim(_)) {
            return None;
        }
        let (old_key, _) = self
            .iter_owned_by(Owner::Network)
            .find(|(_, incident)| incident.stats.targets_same_service(&finding.observation.flow))?;
        let mut incident = self.remove(old_key)?;
        (incident.owner, incident.timer) = (finding.owner, Micros::MAX);
        self.open_count += usize::from(incident.is_open());
        self.incidents.insert((finding.owner, old_key.1), incident);
        Some((finding.owner, old_key.1))
    }

    /// Discards the pending incidents with the least evidence. Ties are broken by id: breaking them by age would evict
    /// each of many periodic attackers just before its next finding.
    fn evict_pending(&mut self) {
        let pending = self.incidents.iter().filter(|(_, incident)| !incident.is_open());
        let rank = |incident: &IncidentState| (incident.get_evidence_at(self.now).round() as u32, incident.id);
        let mut order: Vec<_> = pending.map(|(key, incident)| (rank(incident), *key)).collect();
        order.sort_unstable();
        for &(_, key) in &order[..MAX_PENDING_INCIDENTS / EVICTED_FRACTION] {
            self.remove(key);
            self.evictions[CappedTable::PendingIncidents] += 1;
        }
    }

    /// Closes the least severe of the open incidents, and of those the longest idle.
    fn evict_open(&mut self, sink: &mut EventSink) {
        let open = self.incidents.iter().filter(|(_, incident)| incident.is_open());
        let rank = |incident: &IncidentState| (Reverse(incident.compute_severity()), incident.last_finding_at);
        let mut order: Vec<_> = open.map(|(key, incident)| (rank(incident), *key)).collect();
        order.sort_unstable();
        for &(_, key) in &order[..MAX_OPEN_INCIDENTS / EVICTED_FRACTION] {
            self.close(key, self.now, sink);
            self.evictions[CappedTable::OpenIncidents] += 1;
        }
    }

    fn insert(&mut self, incident: IncidentState) -> IncidentKey {
        self.created_count += 1;
        self.open_count += usize::from(incident.is_open());
        let key = (incident.owner, self.created_count);
        self.incidents.insert(key, incident);
        key
    }

    /// The keys in the order of creation.
    fn list_keys(&self) -> Vec<IncidentKey> {
        let mut keys: Vec<_> = self.incidents.keys().copied().collect();
        keys.sort_by_key(|key| key.1);
        keys
    }

    /// Sets the incident's timer to the time of its next change.
    fn reschedule(&mut self, key @ (owner, sequence_number): IncidentKey) {
        if let Some(incident) = self.incidents.get_mut(&key) {
            self.timers.remove(&(incident.timer, sequence_number, owner));
            incident.timer = incident.get_next_change().0;
            self.timers.insert((incident.timer, sequence_number, owner));
        }
        self.next_due = self.timers.first().map_or(Micros::MAX, |timer| timer.0);
    }

    /// A finding that postpones a change does not move the timer, so a timer may fire early and emit nothing.
    fn fire_first_timer(&mut self, sink: &mut EventSink) {
        let Some(&(time, sequence_number, owner)) = self.timers.first() else { return };
        let key = (owner, sequence_number);
        match self.incidents[&key].get_next_change() {
            (due, _) if due > time => {}
            (due, Change::Closed) => self.close(key, due, sink),
            (due, change) => self.emit(key, due, change, sink),
        }
        self.reschedule(key);
    }

    fn remove(&mut self, key: IncidentKey) -> Option<IncidentState> {
        let incident = self.incidents.remove(&key)?;
        self.open_count -= usize::from(incident.is_open());
        self.timers.remove(&(incident.timer, key.1, key.0));
        self.reschedule(key);
        Some(incident)
    }

    fn emit_delayed_alert(&mut self, key: IncidentKey, time: Micros, sink: &mut EventSink) {
        if let Some((_, change)) = self.incidents[&key].get_pending_change().filter(|(_, change)| change.is_alert()) {
            self.emit(key, time, change, sink);
        }
    }

    fn close(&mut self, key: IncidentKey, time: Micros, sink: &mut EventSink) {
        self.emit_delayed_alert(key, time, sink);
        self.emit(key, time, Change::Closed, sink);
        self.remove(key);
    }

    fn emit(&mut self, key: IncidentKey, time: Micros, change: Change, sink: &mut EventSink) {
        let Some(incident) = self.incidents.get_mut(&key).filter(|incident| incident.is_open()) else { return };
        if change.is_alert() {
            let features = incident.find_representative_features();
            incident.reasons = features.map(|(features, row)| sink.model.explain(features, row)).unwrap_or_default();
        }
        let has_new_block = incident.record_emitted_state(time);
        if change != Change::Updated || has_new_block || self.emits_count_updates {
            sink.events.push(Event { at: incident.to_source_time(time), change, incident: incident.to_snapshot() });
        }
    }
}
