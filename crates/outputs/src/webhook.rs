//! An HTTP POST for each notification: plain JSON, or in the format that ntfy or Slack expects.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use flowwarden_common::secret::Secret;
use flowwarden_detect::IncidentKind;
use serde::Deserialize;
use serde_json::json;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use crate::delivery::{DeliveryError, Transport};
use crate::notification::Notification;
use crate::{Error, Result, TIMEOUT, tls};

/// ntfy treats a longer body as an attachment, which many servers refuse.
const MAX_NTFY_BODY_BYTES: usize = 4000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    url: Url,
    #[serde(default)]
    form: PayloadFormat,
    /// Sent as a bearer token.
    token: Option<Secret>,
    ca_file: Option<PathBuf>,
    #[serde(default = "crate::default_notifying_severity")]
    pub severity: u8,
    /// The kinds that it gets; empty for all.
    #[serde(default)]
    pub kinds: Vec<IncidentKind>,
}

/// A Slack or ntfy URL is itself a secret.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Url {
    Plain(String),
    Secret(Secret),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PayloadFormat {
    #[default]
    Json,
    Ntfy,
    Slack,
}

struct WebhookTransport {
    agent: Agent,
    url: Uri,
    form: PayloadFormat,
    token: Option<String>,
}

impl WebhookSettings {
    pub fn resolve_url(&self) -> Result<Uri> {
        let text = match &self.url {
            Url::Plain(url) => url.clone(),
            Url::Secret(secret) => secret.reveal()?,
        };
        let url = text
            .trim()
            .parse::<Uri>()
            .ok()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some());
        url.ok_or_else(|| Error::Setting("a webhook's url must begin with http:// or https:// and name a host".into()))
    }

    pub fn build_transport(&self) -> Result<Box<dyn Transport>> {
        let url = self.resolve_url()?;
        let roots = if url.scheme_str() == Some("https") {
            tls::load_root_certificates(self.ca_file.as_deref())?
        } else {
            Vec::new()
        };
        let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
        let tls = TlsConfig::builder()
            .root_certs(roots)
            .unversioned_rustls_crypto_provider(tls::create_crypto_provider())
            .build();
        // A redirect would turn the POST into a GET, or send the token to another host.
        let config = Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .proxy(find_proxy(&url)?)
            .http_status_as_error(false)
            .tls_config(tls);
        let token = self.token.as_ref().map(Secret::reveal).transpose()?;
        Ok(Box::new(WebhookTransport {
            agent: config.user_agent("flowwarden").build().into(),
            url,
            form: self.form,
            token,
        }))
    }
}

/// The proxy that the environment names for the scheme of `url`. A request to this host never uses one.
fn find_proxy(url: &Uri) -> Result<Option<Proxy>> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase();
    let is_loopback = host.parse().is_ok_and(|addr: IpAddr| addr.to_canonical().is_loopback())
        || host.rsplit('.').next() == Some("localhost");
    if is_loopback || Proxy::try_from_env().is_some_and(|proxy| proxy.is_no_proxy(url)) {
        return Ok(None);
    }
    let scheme_variable = format!("{}_proxy", url.scheme_str().unwrap_or_default());
    let names = [scheme_variable.clone(), scheme_variable.to_uppercase(), "all_proxy".into(), "ALL_PROXY".into()];
    let Some((name, value)) =
        names.iter().find_map(|name| Some((name, std::env::var(name).ok().filter(|value| !value.is_empty())?)))
    else {
        return Ok(None);
    };
    Proxy::new(&value).map(Some).map_err(|_| Error::Setting(format!("{name} is not the URL of a proxy")))
}

/// Parses a number of seconds or an HTTP date.
fn parse_retry_after(value: &str) -> Option<Duration> {
    let parse_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.trim().parse().ok().map(Duration::from_secs).or_else(parse_date)
}

impl Transport for WebhookTransport {
    fn deliver(&mut self, notification: &Notification) -> Result<(), DeliveryError> {
        let mut request = self.agent.post(&self.url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let response = match self.form {
            PayloadFormat::Json => request.content_type("application/json").send(notification.to_json().to_string()),
            PayloadFormat::Ntfy => {
                let priority = ["urgent", "high", "low"][usize::from(notification.severity().clamp(1, 3) - 1)];
                if let Some(link) = notification.link() {
                    request = request.header("Click", link);
                }
                request
                    .header("Title", notification.title())
                    .header("Priority", priority)
                    .header("Tags", "shield")
                    .send(notification.format_body(MAX_NTFY_BODY_BYTES))
            }
            PayloadFormat::Slack => {
                // Names from the network must not become mentions, links or markup.
                let text = format!("{}\n{}", notification.title(), notification.body())
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('>', "&gt;");
                let body = json!({ "text": text, "mrkdwn": false, "parse": "none", "unfurl_links": false });
                request.content_type("application/json").send(body.to_string())
            }
        };
        let retry_delay = response
            .as_ref()
            .ok()
            .and_then(|response| parse_retry_after(response.headers().get("retry-after")?.to_str().ok()?));
        match response.map(|response| response.status()) {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) if matches!(status.as_u16(), 400 | 413 | 415 | 422) => {
                Err(DeliveryError::Permanent(format!("it answered {status}")))
            }
            Ok(status) => {
                Err(DeliveryError::Deferred(format!("it answered {status}"), retry_delay.unwrap_or_default()))
            }
            // Other errors may quote the URL, which is a secret.
            Err(
                error @ (ureq::Error::Io(_)
                | ureq::Error::Timeout(_)
                | ureq::Error::HostNotFound
                | ureq::Error::Rustls(_)),
            ) => Err(DeliveryError::Transient(error.to_string())),
            Err(_) => Err(DeliveryError::Transient("the request failed".into())),
        }
    }
}
