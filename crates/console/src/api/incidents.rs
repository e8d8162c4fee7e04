//! Listing, showing and reviewing incidents.

use axum::extract::State;
use flowwarden_detect::{BlockTarget, HostMatcher, advice};
use flowwarden_flows::Mac;
use flowwarden_flows::features::{FEATURES, FeatureType};
use flowwarden_store::{IncidentFilter, Review, Store, StoredIncident};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiResult, ApiState, JsonBody, NumberParam, QueryParams, responses};
use crate::api_error::ApiError;

/// An incident with its derived fields, and its device under the current name.
pub fn to_summary_json(store: &Store, incident: &StoredIncident) -> Value {
    let (mut body, host) = (json!(incident), incident.report.device());
    let device = store.find_device(&incident.site, host).map(|device| device.record);
    body["status"] = json!(incident.status());
    body["device"] = json!(host);
    body["device_id"] = json!(device.as_ref().map(|device| &device.id));
    if let Some(name) = device.and_then(|device| device.name) {
        body["device"]["name"] = name.into();
    }
    body
}

pub async fn list_incidents(State(pool): ApiState, filter: QueryParams<IncidentFilter>) -> ApiResult {
    let filter = filter?.0;
    pool.with_store(move |store| {
        Ok(json!({ "incidents": Vec::from_iter(store.list_incidents(&filter)?.iter().map(|incident| to_summary_json(store, incident))) }))
    })
    .await
}

pub async fn get_incident(State(pool): ApiState, number: NumberParam) -> ApiResult {
    let number = number?.0;
    pool.with_store(move |store| to_detail_json(store, number)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReviewBody {
    review: Review,
}

pub async fn review_incident(State(pool): ApiState, number: NumberParam, body: JsonBody<ReviewBody>) -> ApiResult {
    let (number, review) = (number?.0, body?.review);
    pool.with_store(move |store| {
        store.set_review(number, review)?;
        to_detail_json(store, number)
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResolveBody {
    resolved: bool,
}

pub async fn resolve_incident(State(pool): ApiState, number: NumberParam, body: JsonBody<ResolveBody>) -> ApiResult {
    let (number, resolved) = (number?.0, body?.resolved);
    pool.with_store(move |store| {
        store.set_resolved(number, resolved)?;
        to_detail_json(store, number)
    })
    .await
}

fn to_detail_json(store: &Store, number: i64) -> Result<Value, ApiError> {
    let incident = store.get_incident(number)?;
    let (report, site) = (&incident.report, &incident.site);
    let host = report.device();
    let mac = store
        .find_device(site, host)
        .and_then(|_| Mac::parse(host.mac.as_deref()?))
        .filter(|mac| store.get_device(site, &mac.to_string()).is_ok());
    let health = store.list_sites(Some(site))?.pop().map(|site| site.health).unwrap_or_default();
    let (target, isolation) = (responses::choose_target(report, &health), BlockTarget::Source { src: report.src.addr });
    let blocks = responses::filter_active_blocks(health.blocks.iter().copied());
    let active_block =
        [isolation, target].iter().find_map(|target| blocks.iter().find(|block| block.target == *target));

    let mut body = to_summary_json(store, &incident);
    body["technique"] = json!(report.technique().map(|(id, name)| json!({ "id": id, "name": name })));
    body["advice"] = json!(advice::get_response_steps(report));
    body["display_filter"] = json!(advice::build_packet_filter(report).to_string());
    body["suggested_rule"] =
        json!(advice::suggest_allow_rule(report, mac.map_or(HostMatcher::Network(host.addr.into()), HostMatcher::Mac)));
    body["blocking"] = json!({
        "target": active_block.map_or(target, |block| block.target),
        "mode": health.blocking,
        "can_isolate": responses::can_isolate(report),
        "until": active_block.map(|block| block.until),
        "obstacle": responses::find_blocking_error(store, site)?,
        "actions": store.list_actions(Some(number))?,
    });
    let glossary = FEATURES.iter().map(|feature| {
        let levels = if let FeatureType::Category(levels) = feature.kind { Some(levels) } else { None };
        json!({ "name": feature.name, "meaning": feature.description, "levels": levels })
    });
    body["glossary"] = glossary.collect();
    Ok(body)
}
