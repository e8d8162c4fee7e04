//! Home Assistant's discovery messages and states. All are retained, so that every entity has a state at rest.

use std::collections::BTreeMap;

use flowwarden_detect::{DeviceRecord, Incident};
use serde_json::{Value, json};

use crate::text;

/// Each device is an entity, and a registry of thousands slows Home Assistant down.
const MAX_DEVICES: usize = 500;

/// Payloads by their topics.
pub type RetainedMessages = BTreeMap<String, String>;

/// The entities of the sensor that publishes under `topic`.
#[derive(Clone)]
pub struct Entities {
    pub topic: String,
    pub node_id: String,
}

impl Entities {
    fn build_discovery(&self, component: &str, name: &str, mut config: Value) -> (String, String) {
        let node = &self.node_id;
        config["unique_id"] = format!("{node}_{name}").into();
        if config["device"].is_null() {
            config["device"] = json!({ "identifiers": [node], "name": self.topic, "model": "flowwarden", "sw_version": env!("CARGO_PKG_VERSION") });
        }
        (format!("homeassistant/{component}/{node}/{name}/config"), config.to_string())
    }

    /// A binary sensor that is on while the state in `state_topic` has open incidents.
    fn build_safety_config(&self, name: &str, state_topic: &str) -> Value {
        json!({
            "name": name, "device_class": "safety", "state_topic": state_topic, "json_attributes_topic": state_topic,
            "value_template": "{{ 'ON' if value_json.open else 'OFF' }}", "availability_topic": format!("{}/status", self.topic),
        })
    }

    /// The discovery messages of the sensor's own entities.
    pub fn build_sensor_messages(&self) -> RetainedMessages {
        let [status, incident, state] = ["status", "incident", "state"].map(|name| format!("{}/{name}", self.topic));
        let running = json!({ "name": "Sensor", "device_class": "connectivity", "state_topic": status, "payload_on": "online", "payload_off": "offline" });
        let latest = json!({ "name": "Latest incident", "state_topic": state, "value_template": "{{ value_json.title }}", "json_attributes_topic": incident, "availability_topic": status });
        RetainedMessages::from([
            self.build_discovery("binary_sensor", "running", running),
            self.build_discovery("sensor", "incident", latest),
            self.build_discovery("binary_sensor", "attack", self.build_safety_config("Attack under way", &state)),
        ])
    }

    /// The states of the network and of each device, with the devices' discovery messages.
    pub fn build_state_messages(&self, devices: &[DeviceRecord], open_incidents: &[&Incident]) -> RetainedMessages {
        let mut messages = RetainedMessages::from([(format!("{}/state", self.topic), format_state(open_incidents))]);
        for device in devices.iter().take(MAX_DEVICES) {
            let key = device.id.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            let state_topic = format!("{}/device/{key}", self.topic);
            let mut config = self.build_safety_config("Intrusion", &state_topic);
            config["device"] = json!({
                "identifiers": [format!("{}_{key}", self.node_id)],
                "name": device.name.as_ref().unwrap_or(&device.id),
                "via_device": self.node_id,
            });
            // Home Assistant refuses a null, and joins devices that have the same MAC address.
            let connections = device.mac.as_ref().map(|mac| json!([["mac", mac]]));
            let [vendor, model] = [&device.vendor, &device.model].map(|text| text.as_deref().map(Value::from));
            for (field, value) in [("connections", connections), ("manufacturer", vendor), ("model", model)] {
                if let Some(value) = value {
                    config["device"][field] = value;
                }
            }
            let own =
                open_incidents.iter().copied().filter(|incident| device.addresses.contains(&incident.device().addr));
            messages.extend([
                self.build_discovery("binary_sensor", &key, config),
                (state_topic, format_state(&Vec::from_iter(own))),
            ]);
        }
        messages
    }
}

fn format_state(open_incidents: &[&Incident]) -> String {
    let title = open_incidents.last().map_or("none".into(), |incident| text::format_title(incident));
    json!({ "open": open_incidents.len(), "title": title }).to_string()
}
