//! The outputs of the configuration.

use std::path::{Path, PathBuf};

use flowwarden_detect::{Incident, IncidentKind};
use serde::Deserialize;

use crate::delivery::Transport;
use crate::home_assistant::Entities;
use crate::{Error, Result, mqtt, syslog, webhook};

/// One `[[output]]` of the configuration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Output {
    /// Every alert, appended to a file.
    Eve {
        /// The file.
        path: PathBuf,
    },
    /// Every alert.
    Syslog(syslog::SyslogSettings),
    /// Each severe incident once, and a daily digest of the rest.
    Webhook(webhook::WebhookSettings),
    /// The same.
    Mqtt(mqtt::MqttSettings),
}

/// An output whose settings have been checked.
pub(crate) struct PreparedOutput {
    /// Its `type` in the configuration.
    pub type_name: &'static str,
    pub name: String,
    /// Identifies the output independently of its position in the configuration.
    pub identity: String,
    /// `None` for a file.
    pub transport: Option<Box<dyn Transport>>,
    /// For an output that notifies people, the lowest severity that notifies.
    pub severity: Option<u8>,
    pub subscription: Subscription,
}

/// Which events an output gets besides those that its severity selects.
#[derive(Clone, Default)]
pub(crate) struct Subscription {
    /// The kinds that it gets; empty for all.
    pub kinds: Vec<IncidentKind>,
    /// Whether it hears when an incident that has notified closes.
    pub includes_closing: bool,
    pub entities: Option<Entities>,
}

impl Subscription {
    pub fn includes(&self, incident: &Incident) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|kind| kind.name().eq_ignore_ascii_case(incident.kind.name()))
    }
}

impl Output {
    /// Reads its secrets and certificates without sending anything.
    pub fn check(&self) -> Result<()> {
        self.prepare(Path::new(".")).map(drop)
    }

    /// Whether it needs a directory for its queue.
    pub fn is_queued(&self) -> bool {
        !matches!(self, Self::Eve { .. })
    }

    pub(crate) fn prepare(&self, state_directory: &Path) -> Result<PreparedOutput> {
        let (name, identity, transport, severity) = match self {
            Self::Eve { path } => (format!("eve {}", path.display()), String::new(), None, None),
            Self::Syslog(settings) => {
                (format!("syslog {}", settings.address), String::new(), Some(settings.build_transport()?), None)
            }
            Self::Webhook(settings) => {
                let url = settings.resolve_url()?;
                (
                    format!("webhook {}", url.host().unwrap_or_default()),
                    url.to_string(),
                    Some(settings.build_transport()?),
                    Some(settings.severity),
                )
            }
            Self::Mqtt(settings) => (
                format!("mqtt {}:{}", settings.host, settings.port()),
                settings.topic.clone(),
                Some(settings.build_transport(state_directory)?),
                Some(settings.severity),
            ),
        };
        if severity.is_some_and(|severity| !(1..=3).contains(&severity)) {
            return Err(Error::Setting(format!("the severity of {name} must be 1, 2 or 3")));
        }
        let type_name = match self {
            Self::Eve { .. } => "eve",
            Self::Syslog(_) => "syslog",
            Self::Webhook(_) => "webhook",
            Self::Mqtt(_) => "mqtt",
        };
        let subscription = match self {
            Self::Webhook(settings) => Subscription { kinds: settings.kinds.clone(), ..Subscription::default() },
            Self::Mqtt(settings) => Subscription {
                kinds: settings.kinds.clone(),
                includes_closing: true,
                entities: settings.get_entities(),
            },
            _ => Subscription::default(),
        };
        let is_unknown = |kind: &&IncidentKind| {
            IncidentKind::BUILT_IN.iter().all(|known| !known.name().eq_ignore_ascii_case(kind.name()))
        };
        for kind in subscription.kinds.iter().filter(is_unknown) {
            tracing::warn!("{name}: {kind} is no built-in kind, and matches only a class of your own model");
        }
        Ok(PreparedOutput {
            subscription,
            type_name,
            identity: sha1_smol::Sha1::from(format!("{name} {identity}")).digest().to_string()[..16].into(),
            name,
            transport,
            severity,
        })
    }
}
