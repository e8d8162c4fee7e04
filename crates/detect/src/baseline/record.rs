//! The summary of a device that the store and the console receive.

use std::net::IpAddr;

use flowwarden_common::time::Micros;
use serde::{Deserialize, Serialize};

use super::inventory::ServedService;
use super::profile::MAX_DESTINATIONS;
use super::vendors::find_vendor;
use super::{Baselines, Device};

/// The number of a device's peers, and of its services, that are listed.
const MAX_LISTED_ITEMS: usize = 24;

/// A summary of a device's baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceRecord {
    /// Its MAC address, or else its first IP address.
    pub id: String,
    /// Its host name, from DHCP, DNS or mDNS.
    pub name: Option<String>,
    /// Its MAC address.
    pub mac: Option<String>,
    /// Its addresses, the latest last.
    pub addresses: Vec<IpAddr>,
    /// When it was first seen.
    pub first_seen: Micros,
    /// When it was last seen.
    pub last_seen: Micros,
    /// The number of flows that it originated.
    pub flows: u64,
    /// How much of its baseline has been learned, from 0 to 1.
    pub progress: f32,
    /// Whether it behaves like a phone or a computer.
    pub general: bool,
    /// Its normal peers, most used first.
    pub peers: Vec<String>,
    /// The services that it uses, most used first.
    pub services: Vec<String>,
    /// The number of its peers and of its services, of which the lists hold the first 24.
    pub peer_count: usize,
    /// See `peer_count`.
    pub service_count: usize,
    /// The time for which it has been learned.
    pub learned_for: Micros,
    /// Whether it is still being learned.
    pub is_learning: bool,
    /// The holder of its MAC address's block.
    pub vendor: Option<String>,
    /// What it calls its product in mDNS, SSDP, DHCP or HTTP.
    pub model: Option<String>,
    /// Any of `router`, `resolver` and `DHCP server`.
    pub roles: Vec<String>,
    /// The ports on which it has answered.
    pub serves: Vec<ServedService>,
    /// The unencrypted protocols with logins that it uses or serves.
    pub clear_text: Vec<String>,
    /// Where it normally connects to; `None` if those are too many to list.
    pub destinations: Option<Vec<Destination>>,
}

/// A service and a peer that a device normally connects to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// The service, such as `tcp/443`, `udp/dynamic`, `icmp` or `ip/50`.
    pub service: String,
    /// A local address, or a remote /16 (/32 for IPv6).
    pub network: String,
    /// The name that the device looked up.
    pub name: Option<String>,
}

fn list_destinations(device: &Device) -> Option<Vec<Destination>> {
    let parse_key = |key: &str| {
        let [service, network, name] = key.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        Some(Destination {
            service: service.into(),
            network: network.into(),
            name: (!name.is_empty()).then(|| name.into()),
        })
    };
    let all = &device.profile.destinations;
    let normal = all.iter().filter(|(_, seen)| seen.is_normal()).filter_map(|(key, _)| parse_key(key));
    (all.len() <= MAX_DESTINATIONS).then(|| normal.collect())
}

impl Baselines {
    /// A record for every device.
    pub fn list_device_records(&self) -> Vec<DeviceRecord> {
        self.devices().iter().map(|device| self.to_device_record(device)).collect()
    }

    fn to_device_record(&self, device: &Device) -> DeviceRecord {
        let truncate = |items: &[&str]| items.iter().take(MAX_LISTED_ITEMS).map(|&item| item.into()).collect();
        let (inventory, peers, services) = (&device.inventory, device.peers(), device.services());
        let mac = device.mac.clone().or(inventory.router_mac.map(|mac| mac.to_string()));
        DeviceRecord {
            id: device.id(),
            name: device.name.clone().or_else(|| inventory.announced_name.clone()),
            vendor: mac.as_deref().and_then(find_vendor),
            mac,
            addresses: device.addresses.clone(),
            first_seen: device.first_seen,
            last_seen: device.last_seen,
            flows: device.flows,
            progress: self.get_progress(device),
            general: device.is_general_purpose(),
            peers: truncate(&peers),
            services: truncate(&services),
            peer_count: peers.len(),
            service_count: services.len(),
            learned_for: device.learned_for,
            is_learning: self.is_learning(device.learned_for),
            model: inventory.get_model(),
            roles: inventory.list_roles(),
            serves: inventory.serves.clone(),
            clear_text: inventory.clear_text.iter().cloned().collect(),
            destinations: list_destinations(device),
        }
    }
}
