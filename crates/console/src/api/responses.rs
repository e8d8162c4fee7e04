//! The operator's responses to incidents: allow rules and blocks.

use axum::extract::State;
use axum::http::StatusCode;
use flowwarden_common::time::get_wall_time;
use flowwarden_detect::{AllowRule, BlockTarget, Incident, Party, advice};
use flowwarden_store::{ActionRequest, ActionType, ActiveBlock, BlockingMode, Health, LOCAL, Store};
use serde::Deserialize;
use serde_json::{Value, json};

use super::incidents::to_summary_json;
use super::network::classify_condition;
use super::{ApiResult, ApiState, JsonBody, NumberParam, QueryParams, SiteQuery};
use crate::api_error::ApiError;

const MAX_PREVIEWED_INCIDENTS: usize = 5;

pub async fn list_rules(State(pool): ApiState, query: QueryParams<SiteQuery>) -> ApiResult {
    let site = query?.0.site;
    pool.with_store(move |store| Ok(json!({ "rules": store.list_rules(site.as_deref())? }))).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRuleBody {
    site: Option<String>,
    allow: AllowRule,
}

pub async fn add_rule(State(pool): ApiState, body: JsonBody<NewRuleBody>) -> ApiResult {
    let NewRuleBody { site, allow } = body?.0;
    pool.with_store(move |store| {
        let (number, covered) = store.add_rule(site.as_deref().unwrap_or(LOCAL), &allow)?;
        Ok(json!({ "number": number, "covered": covered }))
    })
    .await
}

pub async fn preview_rule(State(pool): ApiState, body: JsonBody<NewRuleBody>) -> ApiResult {
    let NewRuleBody { site, allow } = body?.0;
    pool.with_store(move |store| {
        let (covered, has_more) = store.preview_rule(site.as_deref().unwrap_or(LOCAL), &allow)?;
        let incidents = covered.iter().take(MAX_PREVIEWED_INCIDENTS).map(|incident| to_summary_json(store, incident));
        Ok(json!({ "covered": covered.len(), "more": has_more, "incidents": Vec::from_iter(incidents) }))
    })
    .await
}

pub async fn replace_rule(State(pool): ApiState, number: NumberParam, body: JsonBody<NewRuleBody>) -> ApiResult {
    let (number, allow) = (number?.0, body?.0.allow);
    pool.with_store(move |store| {
        let (number, covered) = store.replace_rule(number, &allow)?;
        Ok(json!({ "number": number, "covered": covered }))
    })
    .await
}

pub async fn remove_rule(State(pool): ApiState, number: NumberParam) -> ApiResult {
    let number = number?.0;
    pool.with_store(move |store| Ok(store.remove_rule(number).map(|()| json!({}))?)).await
}

/// The kernel expires a block on time even if the sensor no longer runs to report it.
pub fn filter_active_blocks(blocks: impl Iterator<Item = ActiveBlock>) -> Vec<ActiveBlock> {
    blocks.filter(|block| block.until > get_wall_time()).collect()
}

/// The reason why no sensor takes requests for `site` now, if there is one.
pub fn find_sensor_error(store: &Store, site: &str) -> Result<Option<&'static str>, ApiError> {
    Ok(match store.list_sites(Some(site))?.first() {
        _ if site != LOCAL => {
            Some("only the sensor that writes to this store takes requests, and not a site or a file")
        }
        Some(site) if classify_condition(site).is_running() => None,
        _ => Some("no sensor is running"),
    })
}

/// The reason why nothing can be blocked or unblocked at `site` now, if there is one.
pub fn find_blocking_error(store: &Store, site: &str) -> Result<Option<&'static str>, ApiError> {
    let is_off = store.list_sites(Some(site))?.iter().all(|site| site.health.blocking == BlockingMode::Off);
    Ok(find_sensor_error(store, site)?.or(is_off.then_some("the sensor was started without --block")))
}

/// What a sensor in this state blocks for `incident`.
pub fn choose_target(incident: &Incident, health: &Health) -> BlockTarget {
    incident.to_offender(advice::choose_block_target(incident)).narrow_target(health.quarantine)
}

/// Whether the incident's source is a local device that can be cut off entirely.
pub fn can_isolate(incident: &Incident) -> bool {
    incident.src.local && matches!(incident.party, Party::Actor(_))
}

pub async fn list_blocks(State(pool): ApiState) -> ApiResult {
    pool.with_store(|store| {
        let health = store.list_sites(Some(LOCAL))?.pop().map(|site| site.health).unwrap_or_default();
        Ok(json!({
            "mode": health.blocking,
            "obstacle": find_blocking_error(store, LOCAL)?,
            "blocks": filter_active_blocks(health.blocks.into_iter()),
            "actions": store.list_actions(None)?,
        }))
    })
    .await
}

pub fn submit_action(
    store: &Store,
    site: &str,
    request: ActionRequest,
    incident: Option<i64>,
) -> Result<Value, ApiError> {
    let is_correction = matches!(request.verb, ActionType::Relearn | ActionType::Accept);
    match if is_correction { find_sensor_error(store, site)? } else { find_blocking_error(store, site)? } {
        Some(message) => Err(ApiError::new(StatusCode::CONFLICT, message)),
        None => Ok(json!({ "action": store.submit_action(request, incident)? })),
    }
}

/// An empty JSON object, which a plain HTML form on another page cannot send.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmptyBody {}

pub async fn block_incident(State(pool): ApiState, number: NumberParam, body: JsonBody<EmptyBody>) -> ApiResult {
    let (number, EmptyBody {}) = (number?.0, body?.0);
    pool.with_store(move |store| {
        let incident = store.get_incident(number)?;
        let request = ActionRequest::new(ActionType::Block, advice::choose_block_target(&incident.report));
        submit_action(store, &incident.site, request, Some(number))
    })
    .await
}

pub async fn isolate_device(State(pool): ApiState, number: NumberParam, body: JsonBody<EmptyBody>) -> ApiResult {
    let (number, EmptyBody {}) = (number?.0, body?.0);
    pool.with_store(move |store| {
        let incident = store.get_incident(number)?;
        if !can_isolate(&incident.report) {
            return Err(ApiError::new(StatusCode::CONFLICT, "the source of this incident is no local device"));
        }
        let request = ActionRequest::new(ActionType::Isolate, BlockTarget::Source { src: incident.report.src.addr });
        submit_action(store, &incident.site, request, Some(number))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AcceptBody {
    reason: Option<usize>,
}

pub async fn accept_departure(State(pool): ApiState, number: NumberParam, body: JsonBody<AcceptBody>) -> ApiResult {
    let (number, reason) = (number?.0, body?.reason);
    pool.with_store(move |store| {
        let incident = store.get_incident(number)?;
        let target = BlockTarget::Source { src: incident.report.device().addr };
        submit_action(store, &incident.site, ActionRequest { verb: ActionType::Accept, target, reason }, Some(number))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LiftBody {
    target: BlockTarget,
    incident: Option<i64>,
}

pub async fn lift_block(State(pool): ApiState, body: JsonBody<LiftBody>) -> ApiResult {
    let LiftBody { target, incident } = body?.0;
    pool.with_store(move |store| submit_action(store, LOCAL, ActionRequest::new(ActionType::Unblock, target), incident))
        .await
}
