//! The devices: their list, the operator's notes and corrections, and their exports.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use flowwarden_detect::BlockTarget;
use flowwarden_detect::export::{ExportError, build_mud_profile, build_nftables_rules};
use flowwarden_store::{ActionRequest, ActionType, DeviceChange, IncidentFilter, Store, StoredDevice};
use serde::Deserialize;
use serde_json::{Value, json};

use super::incidents::to_summary_json;
use super::responses::{EmptyBody, find_sensor_error, submit_action};
use super::{ApiResult, ApiState, JsonBody, QueryParams};
use crate::api_error::ApiError;

/// The site and the id.
type DevicePath = Result<Path<(String, String)>, PathRejection>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeviceFilter {
    site: Option<String>,
    search: String,
    skip: u32,
}

pub async fn list_devices(State(pool): ApiState, filter: QueryParams<DeviceFilter>) -> ApiResult {
    let DeviceFilter { site, search, skip } = filter?.0;
    pool.with_store(move |store| {
        let mut devices = Vec::new();
        for mut device in store.list_devices(site.as_deref(), &search, skip)? {
            device.record.destinations = None;
            devices.push(to_device_json(store, &device)?);
        }
        Ok(json!({ "devices": devices }))
    })
    .await
}

pub async fn get_device(State(pool): ApiState, path: DevicePath) -> ApiResult {
    let (site, id) = path?.0;
    pool.with_store(move |store| to_detail_json(store, site, id)).await
}

pub async fn change_device(State(pool): ApiState, path: DevicePath, body: JsonBody<DeviceChange>) -> ApiResult {
    let ((site, id), change) = (path?.0, body?.0);
    pool.with_store(move |store| {
        store.change_device(&site, &id, &change)?;
        to_detail_json(store, site, id)
    })
    .await
}

fn to_device_json(store: &Store, device: &StoredDevice) -> Result<Value, ApiError> {
    let mut body = json!(device);
    body["new_incidents"] = store.count_new_incidents(device)?.into();
    Ok(body)
}

fn to_detail_json(store: &Store, site: String, id: String) -> Result<Value, ApiError> {
    let mut body = to_device_json(store, &store.get_device(&site, &id)?)?;
    body["obstacle"] = json!(find_sensor_error(store, &site)?);
    let incidents =
        store.list_incidents(&IncidentFilter { site: Some(site), device: Some(id), ..IncidentFilter::default() })?;
    body["incidents"] = incidents.iter().map(|incident| to_summary_json(store, incident)).collect();
    Ok(body)
}

pub async fn relearn_device(State(pool): ApiState, path: DevicePath, body: JsonBody<EmptyBody>) -> ApiResult {
    let ((site, id), EmptyBody {}) = (path?.0, body?.0);
    pool.with_store(move |store| {
        let src = store.get_device(&site, &id)?.record.addresses.pop();
        let src = src.ok_or_else(|| ApiError::new(StatusCode::CONFLICT, "the device has no address"))?;
        submit_action(store, &site, ActionRequest::new(ActionType::Relearn, BlockTarget::Source { src }), None)
    })
    .await
}

pub async fn export_mud_profile(State(pool): ApiState, path: DevicePath) -> ApiResult {
    let (site, id) = path?.0;
    pool.with_store(move |store| Ok(build_mud_profile(&store.get_device(&site, &id)?.record)?)).await
}

pub async fn export_nftables_rules(State(pool): ApiState, path: DevicePath) -> ApiResult {
    let (site, id) = path?.0;
    pool.with_store(move |store| Ok(json!({ "rules": build_nftables_rules(&store.get_device(&site, &id)?.record)? })))
        .await
}

impl From<ExportError> for ApiError {
    fn from(error: ExportError) -> Self {
        Self(StatusCode::CONFLICT, error.to_string())
    }
}
