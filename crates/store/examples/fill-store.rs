//! Fills a store for `bench/console.py`: `fill-store DIR INCIDENTS SITES`.
//!
//! The incidents are those of the simulated smart home, spread over 90 days, the sites, 30 devices a site and many peers.
//! Every hundredth keeps its evidence, which only the page of one incident reads.

use std::hash::BuildHasher;

use flowwarden_common::time::{DAY, get_wall_time};
use flowwarden_detect::{Change, Detector, DeviceRecord, Event, HistoryRow, TrafficBucket, load_built_in_model};
use flowwarden_flows::{Inputs, ObservationBatch};
use flowwarden_store::{Review, SiteUpdate, Store};

const DEVICES_PER_SITE: u64 = 30;
const HISTORY_SITE: &str = "site-7";
const HISTORY_ROWS_PER_INCIDENT: u64 = 10;
const HISTORY_ROWS_PER_UPDATE: usize = 1 << 16;
const NAMES: [&str; 6] = ["camera", "plug", "speaker", "hub", "till", "laptop"];

fn build_device(site: u64, number: u64) -> DeviceRecord {
    let mac = format!("02:00:00:{:02x}:{:02x}:{number:02x}", site / 256, site % 256);
    let (name, addr) = (format!("{}-{number}", NAMES[number as usize % NAMES.len()]), [192, 168, 1, 2 + number as u8]);
    DeviceRecord {
        id: mac.clone(),
        mac: Some(mac),
        name: Some(name),
        addresses: vec![addr.into()],
        ..Default::default()
    }
}

fn build_event_templates() -> Result<Vec<Event>, Box<dyn std::error::Error>> {
    let (mut capture, mut detector) = (Vec::new(), Detector::new(load_built_in_model()?)?);
    flowwarden_simulate::record_smart_home().write_pcap(&mut capture)?;
    let events = detector.process(&ObservationBatch::from_recording(Inputs::parse_bytes(capture)?)).events;
    Ok(events.into_iter().filter(|event| event.change == Change::Closed).collect())
}

/// Row `index` of `count`, over the 90 days from `start`, of the devices of the site that has a history.
fn build_history_row(index: u64, count: u64, start: i64) -> HistoryRow {
    let draw = |purpose: u8, below: u64| foldhash::quality::FixedState::default().hash_one((index, purpose)) % below;
    // Most flows go to a few hundred servers, and one in twenty to any of a million.
    let server = if draw(0, 20) == 0 { draw(1, 1 << 20) } else { draw(1, 300) };
    HistoryRow {
        start: start + (90.0 * DAY as f64 * index as f64 / count as f64) as i64,
        duration: draw(2, 5_000_000) as i64,
        is_open: false,
        src: [192, 168, 1, 2 + draw(3, DEVICES_PER_SITE) as u8].into(),
        src_port: 32_768 + draw(4, 28_000) as u16,
        dst: [203, (server >> 16) as u8, (server >> 8) as u8, server as u8].into(),
        port: [443, 443, 80, 8883, 123][server as usize % 5],
        protocol: 6,
        service: "ssl".into(),
        state: "SF".into(),
        bytes: [draw(5, 5000), draw(6, 50_000)],
        name: format!("api.vendor-{server}.example").into(),
        answer: None,
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, directory, count, sites] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: fill-store DIR INCIDENTS SITES".into());
    };
    let (store, count, sites): (_, u64, u64) = (Store::create(directory.as_ref())?, count.parse()?, sites.parse()?);
    let (with_evidence, start) = (build_event_templates()?, get_wall_time() - 90 * DAY);
    let mut without_evidence = with_evidence.clone();
    without_evidence.iter_mut().for_each(|event| event.incident.evidence.clear());
    let mut updates = Vec::new();
    for id in 1..=count {
        let draw = |purpose: u8, below: u64| foldhash::quality::FixedState::default().hash_one((id, purpose)) % below;
        let mut event = (if id % 100 == 0 { &with_evidence } else { &without_evidence })
            [draw(0, with_evidence.len() as u64) as usize]
            .clone();
        let (site, incident) = (draw(1, sites), &mut event.incident);
        let host = build_device(site, draw(2, DEVICES_PER_SITE));
        let peer = [203, draw(3, 256) as u8, draw(4, 256) as u8, 5].into();
        incident.summary = format!("{} reached {peer} {} times in 5 min", host.addresses[0], draw(5, 900));
        (incident.src.addr, incident.src.mac, incident.src.name, incident.dst.addr) =
            (host.addresses[0], host.mac, host.name, peer);
        (incident.id, incident.severity) = (id, incident.severity.max(1 + draw(6, 3) as u8));
        event.at = start + (90.0 * DAY as f64 * id as f64 / count as f64) as i64;
        let traffic = vec![TrafficBucket { start: event.at, flows: 100, bytes: 100_000 }];
        updates.push((format!("site-{site}"), SiteUpdate { events: vec![event], traffic, ..SiteUpdate::default() }));
        if id % 5000 == 0 || id == count {
            store.apply_updates(&std::mem::take(&mut updates), "filled", id as i64)?;
            store.set_review(id as i64, Review::False)?;
        }
    }
    let history_count = HISTORY_ROWS_PER_INCIDENT * count;
    for first in (0..history_count).step_by(HISTORY_ROWS_PER_UPDATE) {
        let indexes = (first..history_count).take(HISTORY_ROWS_PER_UPDATE);
        let history = indexes.map(|index| build_history_row(index, history_count, start)).collect();
        store.apply_update(HISTORY_SITE, &SiteUpdate { history, ..SiteUpdate::default() })?;
    }
    for site in 0..sites {
        let devices = Some((0..DEVICES_PER_SITE).map(|number| build_device(site, number)).collect());
        let model = (site == 0).then(|| load_built_in_model().map(|model| (&model).into())).transpose()?;
        store.apply_update(&format!("site-{site}"), &SiteUpdate { devices, model, ..SiteUpdate::default() })?;
    }
    Ok(())
}
