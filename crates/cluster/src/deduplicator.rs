//! Tracks what has been emitted for a site's incidents, so that a worker that takes over repeats no alert.
//!
//! The new detector replays recent flows. If the replay starts before an incident did, it finds the same incident under
//! the same id. Otherwise it finds an equivalent incident under another id, which is mapped to the old one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use flowwarden_common::time::Micros;
use flowwarden_detect::{Change, Event, Incident, IncidentKind, IncidentScope, Party};
use serde::{Deserialize, Serialize};

/// An incident's last emitted state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EmittedIncident {
    id: u64,
    party: Party,
    peer: IpAddr,
    #[serde(default)]
    is_source_local: bool,
    kinds: Vec<IncidentKind>,
    severity: u8,
    first_seen: Micros,
    at: Micros,
    /// A closed incident is kept until the batch that closed it is complete.
    is_closed: bool,
}

impl EmittedIncident {
    fn matches_incident(&self, incident: &Incident) -> bool {
        let is_same_peer = !incident.kind.policy().is_per_peer || self.peer == incident.dst.addr;
        self.party == incident.party && self.kinds.contains(&incident.kind) && is_same_peer
    }

    /// The time until which a match may still appear: as long as a detector would keep the idle incident open.
    fn get_expiry_time(&self) -> Micros {
        let scope =
            IncidentScope { is_network_wide: self.party == Party::Network, is_source_local: self.is_source_local };
        self.at + self.kinds.last().map_or(0, |kind| kind.policy().get_idle_timeout(scope, true))
    }
}

#[derive(Default)]
pub struct AlertDeduplicator {
    /// The incidents of the running detector, by the ids that it assigns.
    active: BTreeMap<u64, EmittedIncident>,
    /// The incidents of an earlier detector that have not been matched yet.
    inherited: Vec<EmittedIncident>,
    /// The incidents that are open so far in the replay.
    replayed: BTreeMap<u64, Incident>,
}

impl AlertDeduplicator {
    pub fn new(inherited: Vec<EmittedIncident>) -> Self {
        Self { inherited, ..Self::default() }
    }

    /// Records an event of the replay, which an earlier worker has already emitted.
    pub fn record_replayed(&mut self, Event { change, incident, .. }: Event) {
        match change {
            Change::Closed => self.replayed.remove(&incident.id),
            _ => self.replayed.insert(incident.id, Incident { evidence: Vec::new(), ..incident }),
        };
    }

    /// Matches the incidents that the replay left open with the inherited ones, equal ids first.
    pub fn end_replay(&mut self) {
        let mut open: Vec<_> = std::mem::take(&mut self.replayed).into_values().collect();
        open.sort_by_key(|incident| self.inherited.iter().all(|candidate| candidate.id != incident.id));
        open.iter().for_each(|incident| self.match_inherited(incident));
    }

    fn match_inherited(&mut self, incident: &Incident) {
        let same = self.inherited.iter().position(|candidate| candidate.id == incident.id);
        if let Some(index) =
            same.or_else(|| self.inherited.iter().position(|candidate| candidate.matches_incident(incident)))
        {
            self.active.insert(incident.id, self.inherited.remove(index));
        }
    }

    /// The event to emit, if any, with the id and severity that were emitted before.
    pub fn deduplicate(&mut self, Event { at, change, mut incident }: Event) -> Option<Event> {
        if !self.active.contains_key(&incident.id) {
            self.match_inherited(&incident);
        }
        let (Incident { id, party, severity, first_seen, .. }, is_closed) =
            (incident.clone(), change == Change::Closed);
        let Some(emitted) = self.active.get_mut(&id) else {
            // Only the replay, with its shorter context, classified this as an incident.
            if is_closed {
                return None;
            }
            let (peer, kinds) = (incident.dst.addr, vec![incident.kind.clone()]);
            self.active.insert(
                id,
                EmittedIncident {
                    id,
                    party,
                    peer,
                    is_source_local: incident.src.local,
                    kinds,
                    severity,
                    first_seen,
                    at,
                    is_closed,
                },
            );
            return Some(Event { at, change: Change::Opened, incident });
        };
        if emitted.is_closed {
            return None;
        }
        let is_new_kind = !emitted.kinds.contains(&incident.kind);
        let change = match () {
            () if is_closed => Change::Closed,
            () if is_new_kind || severity < emitted.severity => Change::Escalated,
            () => Change::Updated,
        };
        emitted.kinds.extend(is_new_kind.then(|| incident.kind.clone()));
        (emitted.severity, emitted.first_seen) = (emitted.severity.min(severity), emitted.first_seen.min(first_seen));
        (emitted.at, emitted.is_closed) = (at, is_closed);
        (incident.id, incident.severity, incident.first_seen) = (emitted.id, emitted.severity, emitted.first_seen);
        Some(Event { at, change, incident })
    }

    /// Ends a batch. Returns the ids of the inherited incidents that can no longer be matched.
    pub fn expire_inherited(&mut self, now: Micros) -> Vec<u64> {
        self.active.retain(|_, emitted| !emitted.is_closed);
        self.inherited.retain(|candidate| !candidate.is_closed);
        self.inherited
            .extract_if(.., |candidate| candidate.get_expiry_time() < now)
            .map(|candidate| candidate.id)
            .collect()
    }

    pub fn list_emitted(&self) -> Vec<EmittedIncident> {
        self.active.values().chain(&self.inherited).cloned().collect()
    }

    /// The start time of the oldest open incident.
    pub fn get_earliest_start(&self) -> Option<Micros> {
        self.active.values().map(|emitted| emitted.first_seen).min()
    }
}

#[cfg(test)]
mod tests {
    use flowwarden_common::time::HOUR;

    use super::*;

    fn build_event(id: u64, change: Change, kind: &str, severity: u8) -> Event {
        let endpoint = serde_json::json!({"addr": "10.0.0.1", "port": 1, "local": true});
        let incident = serde_json::json!({
            "id": id, "kind": kind, "severity": severity, "party": {"role": "actor", "addr": "10.0.0.1"}, "summary": "", "reasons": [],
            "first_seen": id, "last_seen": 0, "flows": 1, "packets": [0, 0], "bytes": [0, 0], "src": endpoint, "dst": endpoint,
            "protocol": 6, "source_may_be_forged": false, "evidence": [],
        });
        Event { at: 0, change, incident: serde_json::from_value(incident).unwrap() }
    }

    fn emit_event(deduplicator: &mut AlertDeduplicator, event: Event) -> Option<(u64, Change)> {
        deduplicator.deduplicate(event).map(|event| (event.incident.id, event.change))
    }

    fn take_over_after(events: &[Event]) -> AlertDeduplicator {
        let mut first = AlertDeduplicator::default();
        events.iter().for_each(|event| assert_eq!(first.deduplicate(event.clone()).as_ref(), Some(event)));
        AlertDeduplicator::new(first.list_emitted())
    }

    #[test]
    fn matched_incident_keeps_its_id_and_alerts_only_on_escalation() {
        let mut deduplicator = take_over_after(&[build_event(1, Change::Opened, "scan", 2)]);
        deduplicator.record_replayed(build_event(5, Change::Opened, "scan", 3));
        deduplicator.end_replay();
        assert_eq!(
            emit_event(&mut deduplicator, build_event(5, Change::Escalated, "scan", 2)),
            Some((1, Change::Updated))
        );
        assert_eq!(emit_event(&mut deduplicator, build_event(6, Change::Opened, "scan", 3)), Some((6, Change::Opened)));
        assert_eq!(
            emit_event(&mut deduplicator, build_event(5, Change::Escalated, "flood", 2)),
            Some((1, Change::Escalated))
        );
        assert_eq!(
            emit_event(&mut deduplicator, build_event(5, Change::Closed, "flood", 2)),
            Some((1, Change::Closed))
        );
    }

    #[test]
    fn partly_emitted_batch_repeats_no_alert() {
        let batch = [build_event(1, Change::Opened, "scan", 3), build_event(1, Change::Closed, "scan", 3)];
        let mut deduplicator = take_over_after(&batch);
        assert_eq!(batch.map(|event| emit_event(&mut deduplicator, event)), [None, None]);
    }

    #[test]
    fn unmatched_incident_expires_at_its_idle_timeout() {
        let kinds = [(1, "scan"), (2, "password-guessing"), (3, "anomaly"), (4, "command-and-control")];
        let mut deduplicator = take_over_after(&kinds.map(|(id, kind)| build_event(id, Change::Opened, kind, 3)));
        let expired = [0, 1, 2, 7, 24, 25].map(|hours| deduplicator.expire_inherited(hours * HOUR));
        assert_eq!(expired, [vec![], vec![1], vec![2], vec![3], vec![], vec![4]]);
    }
}
