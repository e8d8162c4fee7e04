//! The JSON API. `docs/console.md` describes each route.

mod devices;
mod history;
mod incidents;
mod network;
mod responses;
mod risk;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use flowwarden_store::Store;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api_error::ApiError;

/// Another process may be the writer, so the store is polled at this interval while a client waits.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(25);

type ApiResult = Result<Json<Value>, ApiError>;
type QueryParams<T> = Result<Query<T>, QueryRejection>;
type JsonBody<T> = Result<Json<T>, JsonRejection>;
type NumberParam = Result<axum::extract::Path<i64>, PathRejection>;
type ApiState = State<Arc<StorePool>>;

/// Connections to the store, one for each thread that has needed one.
struct StorePool {
    directory: PathBuf,
    idle: Mutex<Vec<Store>>,
}

impl StorePool {
    /// Runs `handler` on a thread that may block.
    async fn with_store(
        self: Arc<Self>,
        handler: impl FnOnce(&Store) -> Result<Value, ApiError> + Send + 'static,
    ) -> ApiResult {
        let done = tokio::task::spawn_blocking(move || {
            let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            let pooled = idle().pop();
            let store = pooled.filter(|store| !store.is_stale()).map_or_else(|| Store::open(&self.directory), Ok)?;
            let response = handler(&store);
            idle().push(store);
            response
        });
        done.await.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?.map(Json)
    }
}

pub fn build_routes(directory: &Path) -> flowwarden_store::Result<Router> {
    let pool = StorePool { directory: directory.into(), idle: Mutex::new(vec![Store::open(directory)?]) };
    let routes = Router::new()
        .route("/changes", get(wait_for_changes))
        .route("/overview", get(network::get_overview))
        .route("/sites", get(network::list_sites))
        .route("/devices", get(devices::list_devices))
        .route("/devices/{site}/{id}", get(devices::get_device).post(devices::change_device))
        .route("/devices/{site}/{id}/relearn", post(devices::relearn_device))
        .route("/devices/{site}/{id}/mud", get(devices::export_mud_profile))
        .route("/devices/{site}/{id}/nftables", get(devices::export_nftables_rules))
        .route("/history", get(history::list_history))
        .route("/model", get(network::get_model))
        .route("/incidents", get(incidents::list_incidents))
        .route("/incidents/{number}", get(incidents::get_incident))
        .route("/incidents/{number}/review", post(incidents::review_incident))
        .route("/incidents/{number}/resolve", post(incidents::resolve_incident))
        .route("/incidents/{number}/isolate", post(responses::isolate_device))
        .route("/incidents/{number}/accept", post(responses::accept_departure))
        .route("/incidents/{number}/block", post(responses::block_incident))
        .route("/blocks", get(responses::list_blocks))
        .route("/blocks/lift", post(responses::lift_block))
        .route("/rules", get(responses::list_rules).post(responses::add_rule))
        .route("/rules/preview", post(responses::preview_rule))
        .route("/rules/{number}", put(responses::replace_rule).delete(responses::remove_rule))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this address does not take that method")
        });
    Ok(routes.with_state(Arc::new(pool)))
}

/// Selects one site, or all sites if `site` is absent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SiteQuery {
    site: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChangesQuery {
    after: Option<i64>,
}

/// Responds as soon as the store's revision differs from `after`.
async fn wait_for_changes(State(pool): ApiState, query: QueryParams<ChangesQuery>) -> ApiResult {
    let (after, deadline) = (query?.after, Instant::now() + LONG_POLL_TIMEOUT);
    loop {
        let response = pool.clone().with_store(|store| Ok(json!({ "revision": store.get_revision()? }))).await?;
        if response["revision"].as_i64() != after || Instant::now() >= deadline {
            return Ok(response);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
