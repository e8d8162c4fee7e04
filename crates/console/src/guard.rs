//! Request authorization, and the security headers of every response.
//!
//! Another web page can make the operator's browser send requests here (CSRF), and with DNS rebinding even read the
//! responses. The `Origin` check prevents the first and the `Host` check the second.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::api_error::ApiError;
use crate::{ConsoleSettings, Error};

pub const MIN_TOKEN_LENGTH: usize = 16;
const MAX_URI_BYTES: usize = 2048;
/// Longer than any long poll. It ends a request whose body never arrives.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-frame-options", "DENY"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    token: Option<String>,
    hosts: Vec<String>,
}

impl Guard {
    pub fn new(settings: &ConsoleSettings) -> Result<Self, Error> {
        let token = settings.token.as_ref().map(|secret| secret.reveal()).transpose()?;
        let address = (!settings.listen.ip().to_canonical().is_loopback()).then(|| settings.listen.to_string());
        match (&token, address.or(settings.hosts.first().cloned())) {
            (None, Some(reached_as)) => Err(Error::NoToken(reached_as)),
            (Some(token), _) if token.len() < MIN_TOKEN_LENGTH || !token.bytes().all(|b| b.is_ascii_graphic()) => {
                Err(Error::WeakToken)
            }
            _ => Ok(Self { token, hosts: settings.hosts.clone() }),
        }
    }

    fn is_allowed_host(&self, host: &str) -> bool {
        let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
        let name = authority.host();
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(addr) => self.token.is_some() || addr.to_canonical().is_loopback(),
            Err(_) => self
                .hosts
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|allowed| allowed.eq_ignore_ascii_case(name)),
        }
    }

    fn authorize(&self, request: &Request) -> Result<(), ApiError> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let Some(host) = header("host").filter(|host| self.is_allowed_host(host)) else {
            let text = "this console does not answer to that name; list it with --host, or in `hosts` under [console]";
            return Err(ApiError::new(StatusCode::FORBIDDEN, text));
        };
        if request.uri().path_and_query().is_some_and(|uri| uri.as_str().len() > MAX_URI_BYTES) {
            return Err(ApiError(
                StatusCode::URI_TOO_LONG,
                format!("an address may have at most {MAX_URI_BYTES} bytes"),
            ));
        }
        // The dashboard's static files contain no data, and must load before it can prompt for the token.
        if !request.uri().path().starts_with("/api/") {
            return Ok(());
        }
        let is_same_origin =
            |origin: &str| origin.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host));
        if !header("origin").is_none_or(is_same_origin)
            || matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"))
        {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "requests from other web pages are refused"));
        }
        let presented = header("authorization").and_then(|value| value.split_once(' '));
        let presented =
            presented.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token);
        match &self.token {
            Some(token) if !bool::from(token.as_bytes().ct_eq(presented.as_bytes())) => Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "send the console's token as `Authorization: Bearer TOKEN`",
            )),
            _ => Ok(()),
        }
    }
}

pub async fn guard_request(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.authorize(&request) {
        Ok(()) => tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.unwrap_or_else(|_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request took too long").into_response()
        }),
        Err(error) => error.into_response(),
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    for (name, value) in SECURITY_HEADERS.into_iter().chain(challenge) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
