//! The history of flows and DNS lookups.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use axum::extract::State;
use flowwarden_common::time::Micros;
use flowwarden_store::{HistoryFilter, LOCAL, Store};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiResult, ApiState, QueryParams};
use crate::api_error::ApiError;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryQuery {
    site: Option<String>,
    device: Option<String>,
    peer: Option<String>,
    name: Option<String>,
    port: Option<u16>,
    from: Option<Micros>,
    to: Option<Micros>,
    before: Option<i64>,
    limit: Option<usize>,
    group: bool,
}

pub async fn list_history(State(pool): ApiState, query: QueryParams<HistoryQuery>) -> ApiResult {
    let HistoryQuery { site, device, peer, name, port, from, to, before, limit, group } = query?.0;
    pool.with_store(move |store| {
        let device =
            device.map(|text| find_addresses(store, site.as_deref(), text.trim())).transpose()?.unwrap_or_default();
        // One search field serves for both, so a peer that is no address is a name.
        let peer_address = peer.as_ref().and_then(|text| text.trim().parse().ok());
        let name =
            name.or(peer.filter(|_| peer_address.is_none())).map(|name| name.trim().trim_matches(['*', '.']).into());
        let limit = limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT);
        let filter = HistoryFilter { site, device, peer: peer_address, name, port, from, to, before, limit };
        let mut page = if group { json!(store.list_channels(&filter)?) } else { json!(store.list_history(&filter)?) };
        let flows = page["items"].take();
        let devices = describe_hosts(store, filter.site.as_deref().unwrap_or(LOCAL), &flows)?;
        Ok(json!({ "flows": flows, "next": page["next"], "devices": devices }))
    })
    .await
}

/// The addresses of the device with the id `text`; else `text` as an address; else those of the devices that it names.
fn find_addresses(store: &Store, site: Option<&str>, text: &str) -> Result<Vec<IpAddr>, ApiError> {
    if let Ok(device) = store.get_device(site.unwrap_or(LOCAL), text) {
        return Ok(device.record.addresses);
    }
    let addresses: Vec<_> = match text.parse() {
        Ok(addr) => vec![addr],
        Err(_) => store.list_devices(site, text, 0)?.into_iter().flat_map(|device| device.record.addresses).collect(),
    };
    if addresses.is_empty() {
        Err(flowwarden_store::Error::NotFound(format!("device {text:?}")).into())
    } else {
        Ok(addresses)
    }
}

/// The id and the current name of each listed device among the endpoints of `flows`, by address.
fn describe_hosts(store: &Store, site: &str, flows: &Value) -> Result<BTreeMap<IpAddr, Value>, ApiError> {
    let endpoints = flows.as_array().into_iter().flatten().flat_map(|flow| [&flow["src"], &flow["dst"]]);
    let addresses: BTreeSet<IpAddr> = endpoints.filter_map(|addr| addr.as_str()?.parse().ok()).collect();
    let devices = store.find_devices_by_address(site, &addresses)?;
    Ok(devices
        .into_iter()
        .map(|(addr, device)| (addr, json!({ "id": device.record.id, "name": device.record.name })))
        .collect())
}
