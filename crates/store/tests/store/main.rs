//! The store, through its public interface.

mod history;
mod incidents;
mod recorder;
mod rules;

use flowwarden_common::time::{MINUTE, Micros};
use flowwarden_detect::{Change, Endpoint, Event, Evidence, Incident, IncidentKind, Party};
use flowwarden_store::{IncidentFilter, LOCAL, SiteUpdate, Store};
use tempfile::TempDir;

const START: Micros = 1_798_761_600_000_000;

fn create_store() -> (TempDir, Store) {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::create(directory.path()).unwrap();
    (directory, store)
}

/// A camera at 192.168.1.`id` that scans a server, `id` minutes after the start.
fn build_opened_event(id: u64) -> Event {
    let at = START + id as Micros * MINUTE;
    let (mac, name) = (Some(format!("02:00:00:00:00:{:02x}", id as u8)), Some(format!("Porch-Camera-{id}")));
    let src =
        Endpoint { addr: [192, 168, 1, id as u8].into(), port: 40_000, local: true, mac, name, name_is_claimed: false };
    let name = Some("api.eu.example.com".into());
    let dst =
        Endpoint { addr: [203, 0, 113, 5].into(), port: 23, local: false, mac: None, name, name_is_claimed: false };
    let flow = Evidence {
        start: at,
        duration: 0,
        src: src.clone(),
        dst: dst.clone(),
        protocol: 6,
        service: String::new(),
        state: "S0".into(),
        packets: [1, 0],
        bytes: [60, 0],
        score: Some(0.99),
        feature_set: Default::default(),
        features: serde_json::from_str(r#"{"pair_ports_1m": 40.5}"#).unwrap(),
    };
    let incident = Incident {
        id,
        kind: IncidentKind::Scan,
        severity: 3,
        confidence: Some(0.99),
        party: Party::Actor(src.addr),
        summary: format!("{} probed 443 hosts", src.addr),
        reasons: Vec::new(),
        first_seen: at,
        last_seen: at,
        flows: 1,
        packets: [1, 0],
        bytes: [60, 0],
        src,
        dst,
        protocol: 6,
        source_may_be_forged: false,
        link_addrs: Vec::new(),
        offenders: Vec::new(),
        targets: Default::default(),
        block: None,
        evidence: vec![flow],
    };
    Event { at, change: Change::Opened, incident }
}

fn store_events(store: &Store, events: impl IntoIterator<Item = Event>) {
    store.apply_update(LOCAL, &SiteUpdate { events: events.into_iter().collect(), ..SiteUpdate::default() }).unwrap();
}

fn list_ids(store: &Store, filter: IncidentFilter) -> Vec<u64> {
    store.list_incidents(&filter).unwrap().into_iter().map(|incident| incident.report.id).collect()
}
