//! MQTT, with Home Assistant's discovery.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_common::secret::Secret;
use flowwarden_detect::{Change, IncidentKind};
use rumqttc::{Client, Connection, Event, LastWill, MqttOptions, Packet, QoS};
use serde::Deserialize;

use crate::delivery::{DeliveryError, Transport};
use crate::home_assistant::{Entities, RetainedMessages};
use crate::notification::Notification;
use crate::{Error, Result, TIMEOUT, tls};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MqttSettings {
    pub host: String,
    port: Option<u16>,
    #[serde(default)]
    tls: bool,
    ca_file: Option<PathBuf>,
    username: Option<String>,
    password: Option<Secret>,
    /// The prefix of all topics. Each sensor on a broker needs its own.
    #[serde(default = "default_topic")]
    pub topic: String,
    #[serde(default)]
    home_assistant: bool,
    #[serde(default = "crate::default_notifying_severity")]
    pub severity: u8,
    /// The kinds that it gets; empty for all.
    #[serde(default)]
    pub kinds: Vec<IncidentKind>,
}

fn default_topic() -> String {
    "flowwarden".into()
}

struct MqttTransport {
    settings: MqttSettings,
    options: MqttOptions,
    session: Option<(Client, Connection)>,
    /// Every new connection publishes these again, in case the broker has lost them.
    retained: RetainedMessages,
}

impl MqttSettings {
    fn uses_tls(&self) -> bool {
        self.tls || self.ca_file.is_some()
    }

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(if self.uses_tls() { 8883 } else { 1883 })
    }

    fn node_id(&self) -> String {
        self.topic.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    }

    /// The same in every run of one sensor, so that a new connection replaces a dead one. Otherwise the dead one's will
    /// would come later, and mark the running sensor as offline.
    fn get_client_id(&self, state_directory: &Path) -> String {
        let directory = std::path::absolute(state_directory).unwrap_or_default();
        let instance = format!("{} {} {}", gethostname::gethostname().display(), directory.display(), self.topic);
        format!("{}-{:08x}", self.node_id(), compute_stable_hash(instance.as_bytes()) as u32)
    }

    pub fn build_transport(&self, state_directory: &Path) -> Result<Box<dyn Transport>> {
        if self.topic.is_empty() || !rumqttc::valid_topic(&self.topic) {
            return Err(Error::Setting(format!("{:?} is not an MQTT topic to publish under", self.topic)));
        }
        let mut options = MqttOptions::new(self.get_client_id(state_directory), &self.host, self.port());
        options.set_keep_alive(Duration::from_secs(60)).set_max_packet_size(1 << 16, 1 << 20);
        options.set_last_will(LastWill::new(format!("{}/status", self.topic), "offline", QoS::AtLeastOnce, true));
        match (&self.username, &self.password) {
            (Some(name), password) => {
                _ = options
                    .set_credentials(name, password.as_ref().map(Secret::reveal).transpose()?.unwrap_or_default())
            }
            (None, Some(_)) => return Err(Error::Setting("an MQTT password needs a username".into())),
            (None, None) => {}
        }
        if self.uses_tls() {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(tls::load_root_certificates(self.ca_file.as_deref())?);
            let builder = rustls::ClientConfig::builder_with_provider(tls::create_crypto_provider())
                .with_safe_default_protocol_versions();
            let config = builder
                .map_err(|error| Error::Setting(error.to_string()))?
                .with_root_certificates(roots)
                .with_no_client_auth();
            options.set_transport(rumqttc::Transport::tls_with_config(config.into()));
        }
        let retained = self.get_entities().map(|entities| entities.build_sensor_messages()).unwrap_or_default();
        Ok(Box::new(MqttTransport { settings: self.clone(), options, session: None, retained }))
    }

    /// Its entities in Home Assistant, if it has any.
    pub(crate) fn get_entities(&self) -> Option<Entities> {
        self.home_assistant.then(|| Entities { topic: self.topic.clone(), node_id: self.node_id() })
    }
}

impl MqttTransport {
    /// Takes the session, connecting if there is none. Callers put it back only after it has worked.
    fn connect(&mut self) -> Result<(Client, Connection), DeliveryError> {
        if let Some(session) = self.session.take() {
            return Ok(session);
        }
        let mut session = Client::new(self.options.clone(), 4);
        self.retained
            .clone()
            .into_iter()
            .chain([(format!("{}/status", self.settings.topic), "online".into())])
            .try_for_each(|(topic, payload)| publish_and_wait(&mut session, &topic, payload, true))?;
        Ok(session)
    }
}

/// Publishes, and waits for the broker to acknowledge.
fn publish_and_wait(
    (client, connection): &mut (Client, Connection),
    topic: &str,
    payload: String,
    retain: bool,
) -> Result<(), DeliveryError> {
    client
        .try_publish(topic, QoS::AtLeastOnce, retain, payload)
        .map_err(|error| DeliveryError::Transient(error.to_string()))?;
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match connection.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Ok(Event::Incoming(Packet::PubAck(_)))) => return Ok(()),
            Ok(Ok(_)) => {}
            Ok(Err(error)) => return Err(DeliveryError::Transient(error.to_string())),
            Err(_) => return Err(DeliveryError::Transient("the broker does not answer".into())),
        }
    }
}

impl Transport for MqttTransport {
    fn deliver(&mut self, notification: &Notification) -> Result<(), DeliveryError> {
        let mut session = self.connect()?;
        let subtopic = match notification {
            Notification::Retained { topic, payload } => {
                publish_and_wait(&mut session, topic, payload.clone(), true)?;
                self.retained.insert(topic.clone(), payload.clone());
                None
            }
            Notification::Alert { event, .. } if event.change == Change::Closed => Some("closed"),
            Notification::Alert { .. } => Some("incident"),
            Notification::Digest { .. } => Some("digest"),
        };
        if let Some(subtopic) = subtopic {
            let topic = format!("{}/{subtopic}", self.settings.topic);
            publish_and_wait(&mut session, &topic, notification.to_json().to_string(), false)?;
        }
        self.session = Some(session);
        Ok(())
    }

    fn maintain(&mut self) {
        // Keep-alives are sent only while the connection is polled.
        let is_alive = |(_, connection): &mut (Client, Connection)| {
            std::iter::from_fn(|| connection.recv_timeout(Duration::from_millis(20)).ok())
                .take(100)
                .all(|event| event.is_ok())
        };
        self.session = self.connect().ok().and_then(|mut session| is_alive(&mut session).then_some(session));
    }
}
