//! The normal behaviour of one device, and departures from it.

use std::collections::{BTreeMap, BTreeSet};

use flowwarden_common::time::Micros;
use flowwarden_flows::features::Outcome;
use flowwarden_flows::{Flow, FlowEndpoint, Observation};
use serde::{Deserialize, Serialize};

use super::keys::{
    describe_service, get_network_key, get_registered_domain, get_service_key, is_infrastructure_service,
    is_remote_control,
};
use super::volume::{HourlyBytes, Peaks, compute_hourly_upload};
use crate::display;

const MAX_SERVICES: usize = 128;
const MAX_PEERS: usize = 1024;
pub const MAX_DESTINATIONS: usize = 256;
const MAX_CHANNELS: usize = 2048;
/// A service with more local clients than this is open to all of them.
const MAX_RESTRICTED_CLIENTS: usize = 8;
/// Stands for every service in a channel's key, and for every local host among a service's clients.
const ANY: &str = "*";
/// Stands for every remote host among a service's clients.
const INTERNET: &str = "internet";
const MAX_SHAPES: usize = 256;
/// A device with more peer domains or networks than this is a phone or a computer.
const GENERAL_PURPOSE_MIN_PEERS: usize = 60;
/// The factor by which a general-purpose computer's upload limits are raised.
const GENERAL_PURPOSE_LIMIT_FACTOR: f32 = 4.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The services that it connects to, keyed like `tcp/443`.
    pub uses: BTreeMap<String, ServiceUsage>,
    /// The services that it accepts connections on.
    pub serves: BTreeMap<String, FlowCounts>,
    /// Its peers: a domain where one was named, and always a network or a local address.
    pub peers: BTreeMap<String, FlowCounts>,
    /// The peers that it uses each service with, keyed like `tcp/443 example.com`.
    #[serde(default)]
    channels: BTreeMap<String, FlowCounts>,
    /// Its channels as a firewall needs them, keyed like `tcp/443 192.0.0.0/16 api.example.com`. The name may be empty.
    #[serde(default)]
    pub destinations: BTreeMap<String, FlowCounts>,
    /// The clients of each service that it serves.
    #[serde(default)]
    clients: BTreeMap<String, BTreeSet<String>>,
    /// Its flows to peers that DNS had named, and to peers that only its own TLS hello named.
    #[serde(default)]
    named_counts: [u32; 2],
    /// The controllers that it sends industrial requests to, and whether it has written to each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    controllers: BTreeMap<String, bool>,
    /// The peak bytes sent in one flow, and in one hour.
    flows: Peaks,
    hours: Peaks,
    #[serde(skip)]
    hourly_bytes: HourlyBytes,
}

/// The counts of unflagged and flagged flows. The first few flows of an attack are not flagged, so a behaviour is
/// normal only while the unflagged ones are the majority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowCounts {
    pub passed: u32,
    pub flagged: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceUsage {
    #[serde(flatten)]
    pub seen: FlowCounts,
    /// The peers that first appeared on this service with no name. A high count means that its addresses rotate.
    unnamed_peers: u32,
    /// The sizes of its flows, sent and received, in half octaves.
    shapes: BTreeSet<(u8, u8)>,
    /// The peak bytes sent in one flow of this service.
    flows: Peaks,
}

/// A behaviour that is not in the device's profile.
pub struct Departure {
    /// Identifies the behaviour among the device's departures.
    pub key: String,
    /// For an upload, its size; otherwise 0.
    pub bytes: u64,
    /// The number of flows needed before it is reported.
    pub min_flows: u32,
    /// Whether it should notify if it lasts: a new service, or a peer that was never looked up by name.
    pub is_suspect_channel: bool,
    /// The description, without the device as its subject.
    pub description: String,
}

impl FlowCounts {
    pub fn is_normal(&self) -> bool {
        self.passed > self.flagged
    }

    fn increment(&mut self, is_flagged: bool) {
        let count = if is_flagged { &mut self.flagged } else { &mut self.passed };
        *count = count.saturating_add(1);
    }
}

fn get_or_insert_capped<'a, V: Default>(
    map: &'a mut BTreeMap<String, V>,
    key: &str,
    cap: usize,
    may_add: bool,
) -> Option<&'a mut V> {
    if may_add && map.len() < cap && !map.contains_key(key) {
        map.insert(key.into(), V::default());
    }
    map.get_mut(key)
}

impl Profile {
    /// A profile of the first release has peers and services but not their combinations, so all of those are normal.
    pub fn migrate(&mut self) {
        if self.channels.is_empty() {
            self.channels = self.peers.iter().map(|(peer, seen)| (format!("{ANY} {peer}"), *seen)).collect();
        }
        for service in self.serves.keys() {
            self.clients.entry(service.clone()).or_insert_with(|| [ANY, INTERNET].map(String::from).into());
        }
    }

    /// Whether nothing has been learned.
    pub fn is_empty(&self) -> bool {
        self.uses.is_empty() && self.serves.is_empty()
    }

    pub fn is_general_purpose(&self) -> bool {
        let unnamed: u32 = self
            .uses
            .iter()
            .filter(|(service, _)| !is_infrastructure_service(service))
            .map(|(_, usage)| usage.unnamed_peers)
            .sum();
        self.count_domains() + unnamed as usize > GENERAL_PURPOSE_MIN_PEERS
    }

    fn count_domains(&self) -> usize {
        self.peers.keys().filter(|peer| peer.ends_with(|last: char| last.is_ascii_lowercase())).count()
    }

    fn is_normal_channel(&self, service: &str, peer: &str) -> bool {
        [service, ANY]
            .iter()
            .any(|service| self.channels.get(&format!("{service} {peer}")).is_some_and(FlowCounts::is_normal))
    }

    /// Learns from a flow that the device originated.
    pub fn learn_client_flow(&mut self, observation: &Observation, now: Micros, is_flagged: bool) {
        let (flow, service) = (&observation.flow, get_service_key(&observation.flow));
        if !is_flagged {
            self.flows.learn(compute_hourly_upload(flow), now);
            self.hours.learn(self.hourly_bytes.add(observation, now), now);
        }
        let (domain, network) = (get_registered_domain(&flow.resp), get_network_key(&flow.resp));
        if domain.is_some() {
            let count = &mut self.named_counts[usize::from(flow.resp.verified_name().is_none())];
            *count = count.saturating_add(1);
        }
        if let Some(writes) = count_controller_writes(flow).filter(|_| !is_flagged)
            && let Some(has_written) = get_or_insert_capped(&mut self.controllers, &network, MAX_PEERS, true)
        {
            *has_written |= writes > 0;
        }
        if self.destinations.len() <= MAX_DESTINATIONS {
            let key = match flow.resp.local {
                true => format!("{service} {} ", flow.resp.addr),
                // A pool of time servers spans hundreds of networks.
                false if service == "udp/123" => {
                    format!(
                        "{service} {}/0 {}",
                        flow.resp.addr.mask_to_network(0, 0),
                        flow.resp.verified_name().unwrap_or("")
                    )
                }
                false => format!("{service} {network} {}", flow.resp.verified_name().unwrap_or("")),
            };
            // One more than the limit shows that the list is incomplete.
            if let Some(seen) = get_or_insert_capped(&mut self.destinations, &key, MAX_DESTINATIONS + 1, !is_flagged) {
                seen.increment(is_flagged);
            }
        }
        let is_unnamed_and_new = domain.is_none() && !self.peers.contains_key(&network);
        // Time servers and resolvers are in many networks, and would make all of those known peers.
        for peer in domain.iter().chain([&network]).filter(|_| !is_infrastructure_service(&service)) {
            get_or_insert_capped(&mut self.peers, peer, MAX_PEERS, !is_flagged)
                .into_iter()
                .for_each(|seen| seen.increment(is_flagged));
            if let Some(seen) =
                get_or_insert_capped(&mut self.channels, &format!("{service} {peer}"), MAX_CHANNELS, !is_flagged)
            {
                seen.increment(is_flagged);
            }
        }
        let Some(usage) = get_or_insert_capped(&mut self.uses, &service, MAX_SERVICES, !is_flagged) else { return };
        usage.seen.increment(is_flagged);
        if !is_flagged {
            usage.unnamed_peers = usage.unnamed_peers.saturating_add(u32::from(is_unnamed_and_new));
            if usage.shapes.len() < MAX_SHAPES {
                usage.shapes.insert(compute_shape(flow));
            }
            usage.flows.learn(compute_hourly_upload(flow), now);
        }
    }

    /// Learns from a flow that the device accepted.
    pub fn learn_server_flow(&mut self, flow: &Flow, is_flagged: bool) {
        let service = get_service_key(flow);
        let Some(seen) = get_or_insert_capped(&mut self.serves, &service, MAX_SERVICES, !is_flagged) else { return };
        seen.increment(is_flagged);
        let clients = self.clients.entry(service).or_default();
        if !is_flagged {
            let is_open = flow.orig.local && clients.len() >= MAX_RESTRICTED_CLIENTS;
            let client = get_client_key(flow);
            clients.insert(if is_open && !clients.contains(&client) { ANY.into() } else { client });
        }
    }

    /// Checks the bytes sent against the limits for one flow (of this service, or of any) and for one hour.
    fn check_volume(&mut self, observation: &Observation, now: Micros, service: &str) -> Option<Departure> {
        let (flow, hour) = (&observation.flow, self.hourly_bytes.add(observation, now));
        let service_peaks = self.uses.get(service).map(|usage| &usage.flows).filter(|peaks| peaks.has_enough_samples());
        let limit_factor = || if self.is_general_purpose() { GENERAL_PURPOSE_LIMIT_FACTOR } else { 1.0 };
        let volumes = [
            (compute_hourly_upload(flow), service_peaks.unwrap_or(&self.flows), "one flow"),
            (hour, &self.hours, "an hour"),
        ];
        let (bytes, peaks, window) = volumes
            .into_iter()
            .find(|(bytes, peaks, _)| peaks.is_limit_exceeded(*bytes, limit_factor))
            // A download sends requests in proportion to its size, so it is not an upload.
            .filter(|_| flow.orig.ip_bytes > flow.resp.ip_bytes.map(|received| received / 4))?;
        let sent = bytes as u64;
        let [bytes, largest] = [bytes, peaks.highest()].map(|bytes| display::format_bytes(bytes as u64));
        let scope = if service_peaks.is_some_and(|service_peaks| std::ptr::eq(service_peaks, peaks)) {
            format!(" by {}", describe_service(flow))
        } else {
            String::new()
        };
        let peer = display::format_host(&flow.resp);
        let description =
            format!("sent {bytes} in {window}, lately to {peer}; it has never sent more than {largest}{scope}");
        Some(Departure { bytes: sent, key: "upload".into(), min_flows: 1, is_suspect_channel: false, description })
    }

    /// Checks a flow that the device originated against its profile.
    pub fn check_client_flow(
        &mut self,
        observation: &Observation,
        now: Micros,
        outcome: Option<Outcome>,
    ) -> Option<Departure> {
        let (flow, service) = (&observation.flow, get_service_key(&observation.flow));
        if let Some(upload) = self.check_volume(observation, now, &service) {
            return Some(upload);
        }
        let (domain, network) = (get_registered_domain(&flow.resp), get_network_key(&flow.resp));
        // A client can claim any server name. That is trusted only where the device's lookups are mostly invisible.
        let sees_lookups = self.named_counts[0] > self.named_counts[1].saturating_mul(4);
        let domain = domain.filter(|_| flow.resp.verified_name().is_some() || !sees_lookups);
        if self.controllers.get(&network) == Some(&false) && count_controller_writes(flow) > Some(0) {
            let description =
                format!("wrote to the controller {}; it has only ever read from it", display::format_host(&flow.resp));
            return Some(Departure {
                bytes: 0,
                key: format!("writes {network}"),
                min_flows: 1,
                is_suspect_channel: false,
                description,
            });
        }
        let peer_key = domain.as_ref().unwrap_or(&network);
        let usage = self.uses.get(&service).filter(|usage| usage.seen.is_normal());
        // A profile of the first release has the last two labels of each name.
        let is_known_by_suffix = |domain: &String| {
            let suffix = domain.rmatch_indices('.').nth(1).map(|(index, _)| &domain[index + 1..]);
            suffix.is_some_and(|suffix| self.is_normal_channel(ANY, suffix))
        };
        let is_normal = self.is_normal_channel(&service, peer_key) || domain.as_ref().is_some_and(is_known_by_suffix);
        if is_infrastructure_service(&service) || outcome.is_none() || (is_normal && usage.is_some()) {
            return None;
        }
        let is_known_peer = self.peers.get(peer_key).is_some_and(FlowCounts::is_normal);
        let (peer, service_description) = (display::format_host(&flow.resp), describe_service(flow));
        let peer_description = match &domain {
            _ if flow.resp.local => peer.clone(),
            Some(domain) => domain.clone(),
            None => format!("the network {network}"),
        };
        match usage {
            None if self.is_general_purpose() && !is_remote_control(flow) => None,
            None => {
                let history = if is_known_peer {
                    format!("it has never used {service_description}")
                } else {
                    format!("it has never used {service_description} or spoken to {peer_description}")
                };
                Some(Departure {
                    bytes: 0,
                    key: service,
                    // Its own cloud may use another port now and then.
                    min_flows: if is_known_peer && domain.is_some() { 3 } else { 1 },
                    is_suspect_channel: !is_known_peer,
                    description: format!("contacted {peer} by {service_description}; {history}"),
                })
            }
            Some(_) if self.is_general_purpose() => None,
            // Without a name, a cloud service's next address differs from an unknown peer only in the shape of the
            // flows.
            Some(usage) if domain.is_none() && usage.unnamed_peers > 1 && usage.has_shape_near(compute_shape(flow)) => {
                None
            }
            Some(usage) => {
                let way = if is_known_peer { " that way" } else { "" };
                let description = format!(
                    "keeps contacting {peer} by {service_description}; it has never spoken to {peer_description}{way}"
                );
                let is_unnamed =
                    domain.is_none() && !flow.resp.local && usage.unnamed_peers <= 1 && self.count_domains() > 0;
                Some(Departure {
                    bytes: 0,
                    key: peer_key.clone(),
                    min_flows: 3,
                    is_suspect_channel: is_unnamed && !is_known_peer,
                    description,
                })
            }
        }
    }

    /// Checks a flow that the device accepted against its profile.
    pub fn check_server_flow(&self, flow: &Flow) -> Option<Departure> {
        let (service, client) = (get_service_key(flow), get_client_key(flow));
        let clients =
            self.clients.get(&service).filter(|_| self.serves.get(&service).is_some_and(FlowCounts::is_normal));
        let (key, history) = match clients {
            _ if self.is_general_purpose() && flow.orig.local && !is_remote_control(flow) => return None,
            Some(clients) if clients.contains(&client) || (flow.orig.local && clients.contains(ANY)) => return None,
            Some(_) if flow.orig.local => (format!("serves {service} {client}"), "that host has never used it"),
            Some(_) => (format!("serves {service} {client}"), "it has never served that to the Internet"),
            None if self.is_general_purpose() && !is_remote_control(flow) => return None,
            None => (format!("serves {service}"), "it has never served that"),
        };
        let description =
            format!("accepted {} from {}; {history}", describe_service(flow), display::format_host(&flow.orig));
        Some(Departure { bytes: 0, key, min_flows: 1, is_suspect_channel: false, description })
    }
}

/// The requests that change a controller's state; `None` if `flow` shows no industrial protocol.
fn count_controller_writes(flow: &Flow) -> Option<u32> {
    flow.industrial().map(|facts| facts.writes.saturating_add(facts.controls))
}

fn get_client_key(flow: &Flow) -> String {
    if flow.orig.local { get_network_key(&flow.orig) } else { INTERNET.into() }
}

impl ServiceUsage {
    fn has_shape_near(&self, (sent, received): (u8, u8)) -> bool {
        self.shapes.iter().any(|shape| shape.0.abs_diff(sent) + shape.1.abs_diff(received) <= 1)
    }
}

fn compute_shape(flow: &Flow) -> (u8, u8) {
    let half_octaves = |side: &FlowEndpoint| (2.0 * (side.bytes.unwrap_or(0) as f32 + 1.0).log2()) as u8;
    (half_octaves(&flow.orig), half_octaves(&flow.resp))
}
