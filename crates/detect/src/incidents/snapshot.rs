//! The serializable form of an incident, which is shown, sent and stored.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use flowwarden_common::time::Micros;
use flowwarden_flows::features::{FeatureSet, Features, NamedFeatures};
use flowwarden_flows::{Flow, FlowEndpoint, Protocol, Service};
use serde::{Deserialize, Serialize};

use crate::{IncidentKind, display};

/// A change to an incident.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The time of the change, by the traffic clock.
    pub at: Micros,
    /// The type of the change.
    pub change: Change,
    /// The incident after the change.
    pub incident: Incident,
}

/// The types of change to an incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// The evidence has reached the threshold.
    Opened,
    /// It has a new kind or a higher severity.
    Escalated,
    /// It continues, with new counts or a new block target.
    Updated,
    /// Its idle timeout has passed, or the input has ended.
    Closed,
}

impl Change {
    /// Whether this change raises an alert.
    pub fn is_alert(self) -> bool {
        matches!(self, Self::Opened | Self::Escalated)
    }
}

/// The party that an incident is attributed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "role", content = "addr")]
pub enum Party {
    /// The host that acts.
    Actor(IpAddr),
    /// The host that is attacked, where the sources are many or remote.
    Victim(IpAddr),
    /// The local networks as a whole, probed from the Internet.
    Network,
}

/// A self-contained snapshot of an incident. Its text is printable ASCII.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// The same in every snapshot of this incident. It fits in 51 bits.
    pub id: u64,
    /// Its classification.
    pub kind: IncidentKind,
    /// From 1, the most severe, to 3. Severities 1 and 2 notify by default.
    pub severity: u8,
    /// The gate's mean attack probability over the flagged flows; `None` for findings of other detectors.
    pub confidence: Option<f32>,
    /// The party that it is attributed to.
    pub party: Party,
    /// A one-sentence description.
    pub summary: String,
    /// Why it was flagged.
    pub reasons: Vec<Reason>,
    /// The start time of its first flow.
    pub first_seen: Micros,
    /// When its last packet was seen.
    pub last_seen: Micros,
    /// The number of flows.
    pub flows: u64,
    /// The packets of those flows: originator's and responder's.
    pub packets: [u64; 2],
    /// Their IP bytes: originator's and responder's.
    pub bytes: [u64; 2],
    /// The originator of the top host pair: most flows, then most packets.
    pub src: Endpoint,
    /// The responder of that pair.
    pub dst: Endpoint,
    /// The IP protocol of that pair's flow.
    pub protocol: u8,
    /// The source and destination MAC addresses of that flow; one is a router's if the flow was routed.
    #[serde(default)]
    pub link_addrs: Vec<String>,
    /// Whether `src` never completed a handshake.
    pub source_may_be_forged: bool,
    /// The narrowest block that stops the harm, once the evidence has reached the blocking threshold.
    pub block: Option<BlockTarget>,
    /// For an incident with several sources: those whose own evidence has reached that threshold since the last event.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offenders: Vec<Offender>,
    /// The local hosts and the ports that it reached, if there are several.
    #[serde(default, skip_serializing_if = "Targets::is_empty")]
    pub targets: Targets,
    /// Its first and latest flows.
    pub evidence: Vec<Evidence>,
}

impl Incident {
    /// The reasons that do not repeat the summary.
    pub fn additional_reasons(&self) -> impl Iterator<Item = &String> {
        self.reasons.iter().map(|reason| &reason.text).filter(|text| **text != self.summary)
    }

    /// The id and name of the incident's ATT&CK technique.
    pub fn technique(&self) -> Option<(&'static str, &'static str)> {
        match (&self.kind, self.evidence.first().map(|flow| Service::from_names(&flow.service))) {
            (IncidentKind::Spoofing, Some(Service::DhcpConflict)) => Some(("T1557.003", "DHCP Spoofing")),
            (IncidentKind::Spoofing, Some(Service::Dns)) => Some(("T1557", "Adversary-in-the-Middle")),
            (kind, _) => kind.technique(!self.src.local),
        }
    }

    /// The top host pair as an offender with the target `block`.
    pub fn to_offender(&self, block: BlockTarget) -> Offender {
        let (src, dst, link_addrs) = (self.src.clone(), self.dst.clone(), self.link_addrs.clone());
        Offender { src, dst, link_addrs, source_may_be_forged: self.source_may_be_forged, block }
    }

    /// The top host pair if it has a block target, and the other offenders.
    pub fn list_offenders(&self) -> impl Iterator<Item = Offender> {
        self.block.map(|target| self.to_offender(target)).into_iter().chain(self.offenders.iter().cloned())
    }

    /// The local host that is most involved.
    pub fn device(&self) -> &Endpoint {
        if matches!(self.party, Party::Actor(_)) && (self.src.local || !self.dst.local) { &self.src } else { &self.dst }
    }
}

/// The destinations of an incident, by which it is found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Targets {
    /// Its first 256 local destinations.
    pub hosts: BTreeSet<IpAddr>,
    /// Its first 1,024 destination ports.
    pub ports: BTreeSet<u16>,
}

impl Targets {
    const MAX_HOSTS: usize = 256;
    const MAX_PORTS: usize = 1024;

    fn is_empty(&self) -> bool {
        self.hosts.len() <= 1 && self.ports.len() <= 1
    }

    pub(super) fn add(&mut self, flow: &Flow) {
        if flow.resp.local && self.hosts.len() < Self::MAX_HOSTS {
            self.hosts.insert(flow.resp.addr.to_ip());
        }
        if flow.protocol.has_ports() && self.ports.len() < Self::MAX_PORTS {
            self.ports.insert(flow.resp.port);
        }
    }

    /// A copy for a snapshot. The only destination is the snapshot's own.
    pub(super) fn to_snapshot(&self) -> Self {
        if self.is_empty() { Self::default() } else { self.clone() }
    }
}

/// A source that is to be blocked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offender {
    /// The source.
    pub src: Endpoint,
    /// Its top destination.
    pub dst: Endpoint,
    /// The source and destination MAC addresses of the frames between the two.
    pub link_addrs: Vec<String>,
    /// Whether it never completed a handshake.
    pub source_may_be_forged: bool,
    /// The narrowest block target.
    pub block: BlockTarget,
}

impl Offender {
    /// What is blocked for it. A local device is cut off entirely only with `quarantine`, and a source that may be forged
    /// never is.
    pub fn narrow_target(&self, quarantine: bool) -> BlockTarget {
        let (src, dst) = (self.src.addr, self.dst.addr);
        match self.block {
            BlockTarget::Flooded { .. } => self.block,
            _ if self.src.local && quarantine && !self.source_may_be_forged => BlockTarget::Source { src },
            BlockTarget::Source { .. } if self.src.local || self.source_may_be_forged => BlockTarget::Pair { src, dst },
            _ => self.block,
        }
    }
}

/// One endpoint of a flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// The address.
    pub addr: IpAddr,
    /// The port.
    pub port: u16,
    /// Whether it is in a protected network.
    pub local: bool,
    /// Its MAC address, if it is local.
    pub mac: Option<String>,
    /// Its host name or server name.
    pub name: Option<String>,
    /// Whether `name` is only what a client put in its TLS hello.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub name_is_claimed: bool,
}

impl Endpoint {
    /// Its name, unless a client only claimed that.
    pub fn verified_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| !self.name_is_claimed)
    }
}

impl From<&FlowEndpoint> for Endpoint {
    fn from(side: &FlowEndpoint) -> Self {
        let (mac, name) =
            (side.mac.filter(|_| side.local).map(|mac| mac.to_string()), side.name.as_deref().map(Into::into));
        let name_is_claimed = side.name.is_some() && side.verified_name().is_none();
        Self { addr: side.addr.to_ip(), port: side.port, local: side.local, mac, name, name_is_claimed }
    }
}

/// One reason for a verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    /// The description, with the observed value.
    pub text: String,
    /// Its Shapley value towards the attack class; `None` for a reason that did not come from a model.
    pub weight: Option<f32>,
}

/// What to block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "type")]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum BlockTarget {
    /// Everything between two hosts.
    Pair { src: IpAddr, dst: IpAddr },
    /// What one host sends to one port anywhere.
    Port { src: IpAddr, protocol: u8, port: u16 },
    /// Everything from one host. Only a host that completed a handshake is named here.
    Source { src: IpAddr },
    /// A port that many sources flood. It can be rate-limited, and not blocked.
    Flooded { dst: IpAddr, protocol: u8, port: u16 },
}

impl BlockTarget {
    /// The host that the block is attributed to: the source, or the victim of a flood.
    pub fn subject(&self) -> IpAddr {
        let (Self::Pair { src: host, .. }
        | Self::Port { src: host, .. }
        | Self::Source { src: host }
        | Self::Flooded { dst: host, .. }) = *self;
        host
    }

    /// Whether `addr` is one of the target's hosts.
    pub fn involves(&self, addr: IpAddr) -> bool {
        addr == self.subject() || matches!(*self, Self::Pair { dst, .. } if dst == addr)
    }
}

impl fmt::Display for BlockTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Pair { src, dst } => write!(f, "traffic between {src} and {dst}"),
            Self::Port { src, protocol, port } => {
                write!(f, "traffic from {src} to {}", display::format_port(Protocol(protocol), port))
            }
            Self::Source { src } => write!(f, "all traffic from {src}"),
            Self::Flooded { dst, protocol, port } => {
                write!(f, "excess traffic to {} of {dst}", display::format_port(Protocol(protocol), port))
            }
        }
    }
}

/// A flagged flow and its features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// Its start time.
    pub start: Micros,
    /// Its duration so far.
    pub duration: Micros,
    /// Its originator.
    pub src: Endpoint,
    /// Its responder.
    pub dst: Endpoint,
    /// Its IP protocol.
    pub protocol: u8,
    /// Its service; empty if none was recognised.
    pub service: String,
    /// Its Zeek state.
    pub state: String,
    /// Packets: originator's and responder's.
    pub packets: [u64; 2],
    /// IP bytes: originator's and responder's.
    pub bytes: [u64; 2],
    /// The gate's attack probability; `None` for a record that the model does not score, such as an ARP conflict.
    pub score: Option<f32>,
    /// The set that `features` belong to.
    #[serde(default)]
    pub feature_set: FeatureSet,
    /// Its features.
    pub features: NamedFeatures,
}

impl Evidence {
    pub(crate) fn new(flow: &Flow, features: Option<&Features>, score: Option<f32>) -> Self {
        Self {
            start: flow.start,
            duration: flow.duration.unwrap_or(0),
            src: (&flow.orig).into(),
            dst: (&flow.resp).into(),
            protocol: flow.protocol.0,
            service: flow.service_name().into(),
            state: flow.state.map_or("", |state| state.name()).into(),
            packets: [&flow.orig, &flow.resp].map(|side| side.packets.unwrap_or(0)),
            bytes: [&flow.orig, &flow.resp].map(|side| side.ip_bytes.unwrap_or(0)),
            score,
            feature_set: FeatureSet::CURRENT,
            features: NamedFeatures(features.cloned().unwrap_or_default()),
        }
    }
}
