//! The state of the network: the overview, sites and the model.

use axum::extract::State;
use flowwarden_common::time::{HOUR, MINUTE, Micros, SECOND, get_wall_time};
use flowwarden_store::{IncidentFilter, LOCAL, MAX_REVIEWED_INCIDENTS, Site, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::incidents::to_summary_json;
use super::{ApiResult, ApiState, QueryParams, SiteQuery};

/// A sensor that has sent no update for this long is considered down.
const SILENCE_TIMEOUT: Micros = 2 * MINUTE;
/// The sensor that writes to the store itself does so every five seconds.
const LOCAL_SILENCE_TIMEOUT: Micros = 20 * SECOND;
const MAX_URGENT_INCIDENTS: u32 = 6;
const MAX_LISTED_SENSORS: usize = 6;

/// The condition of a sensor, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SensorCondition {
    Silent,
    Troubled,
    Running,
    Finished,
}

impl SensorCondition {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::Troubled)
    }
}

pub fn classify_condition(site: &Site) -> SensorCondition {
    let health = &site.health;
    let is_dropping = health.kernel_drops > health.packets / 1000 || health.lost_flows > 0;
    let timeout = if site.name == LOCAL { LOCAL_SILENCE_TIMEOUT } else { SILENCE_TIMEOUT };
    match () {
        () if health.finished => SensorCondition::Finished,
        () if get_wall_time() - site.last_seen > timeout => SensorCondition::Silent,
        () if is_dropping || !health.warnings.is_empty() => SensorCondition::Troubled,
        () => SensorCondition::Running,
    }
}

fn to_sensor_json(site: &Site) -> Value {
    let mut body = json!(site);
    body["condition"] = json!(classify_condition(site));
    body
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OverviewQuery {
    site: Option<String>,
    hours: Option<u16>,
}

pub async fn get_overview(State(pool): ApiState, query: QueryParams<OverviewQuery>) -> ApiResult {
    let OverviewQuery { site, hours } = query?.0;
    pool.with_store(move |store| {
        let (name, mut urgent) = (site.as_deref(), Vec::new());
        let counts = store.count_incidents(name)?;
        for severity in 1..=3 {
            let limit = Some(MAX_URGENT_INCIDENTS - urgent.len() as u32);
            if counts.iter().any(|count| (count.status, count.severity) == (Status::New, severity)) {
                let (site, status, severity) = (site.clone(), Some(Status::New), Some(severity));
                urgent.extend(store.list_incidents(&IncidentFilter {
                    site,
                    status,
                    severity,
                    limit,
                    ..IncidentFilter::default()
                })?);
            }
        }
        let mut sites = store.list_sites(name)?;
        sites.sort_by_cached_key(classify_condition);
        let count = |condition| sites.iter().filter(|site| classify_condition(site) == condition).count();
        Ok(json!({
            "tallies": counts,
            "urgent": Vec::from_iter(urgent.iter().map(|incident| to_summary_json(store, incident))),
            "at_risk": super::risk::list_devices_at_risk(store, name)?,
            "timeline": store.get_timeline(name, Micros::from(hours.unwrap_or(24)) * HOUR)?,
            "devices": store.count_devices(name)?,
            "sensors": {
                "silent": count(SensorCondition::Silent),
                "troubled": count(SensorCondition::Troubled),
                "running": count(SensorCondition::Running),
                "finished": count(SensorCondition::Finished),
                "worst": Vec::from_iter(sites.iter().take(MAX_LISTED_SENSORS).map(to_sensor_json)),
            },
        }))
    })
    .await
}

pub async fn list_sites(State(pool): ApiState) -> ApiResult {
    pool.with_store(|store| Ok(json!({ "sites": Vec::from_iter(store.list_sites(None)?.iter().map(to_sensor_json)) })))
        .await
}

pub async fn get_model(State(pool): ApiState, query: QueryParams<SiteQuery>) -> ApiResult {
    let site = query?.0.site;
    pool.with_store(move |store| {
        let sites = store.list_sites(site.as_deref())?;
        let is_running = sites.iter().any(|site| classify_condition(site).is_running());
        // A retraining or a restore changes the model at once, and a stopped sensor does not report that.
        let has_own_model = !is_running && sites.iter().any(|site| site.name == LOCAL);
        let next_model = if has_own_model { store.models().load_current_card().ok().flatten() } else { None };
        let (retrainings, [true_count, false_count]) =
            (store.models().list_notes()?, store.count_training_incidents(MAX_REVIEWED_INCIDENTS)?);
        Ok(json!({
            "model": next_model.or(store.get_model_card(site.as_deref())?),
            "running": is_running,
            "drifts": store.list_drifts(site.as_deref())?,
            "retraining": retrainings.first(),
            "retrainings": retrainings,
            "material": { "true": true_count, "false": false_count, "sample": store.count_benign_samples()? },
        }))
    })
    .await
}
