//! The dashboard's files.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

use crate::api_error::ApiError;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "index.html" "icon.svg" "base.css" "parts.css" "views.css"
    "api.js" "app.js" "charts.js" "dom.js" "format.js" "live.js" "parts.js"
    "dialogs.js" "flows.js" "views/device.js" "views/history.js"
    "views/devices.js" "views/incident.js" "views/incidents.js" "views/model.js" "views/overview.js" "views/rules.js"
);

pub async fn serve_asset(uri: Uri) -> Result<impl IntoResponse, ApiError> {
    let requested = Some(uri.path().trim_start_matches('/')).filter(|name| !name.is_empty()).unwrap_or("index.html");
    let file = FILES.iter().find(|(name, _)| *name == requested);
    let (name, text) = file.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no such page"))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, content_type)], *text))
}
