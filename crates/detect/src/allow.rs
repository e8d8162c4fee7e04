//! Allow rules, which suppress findings that the operator has declared benign.

use std::fmt;
use std::net::IpAddr;

use flowwarden_common::time::{Micros, format_time, get_wall_time, parse_instant};
use flowwarden_flows::{Flow, Mac, parse_network};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Endpoint, Incident, IncidentKind};

/// Suppresses the findings that match every field that is set. `device` and `peer` are the two endpoints, in either
/// order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AllowRule {
    /// The local host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<HostMatcher>,
    /// The other endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<HostMatcher>,
    /// The responder's port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The kind of incident.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<IncidentKind>,
    /// Which of the two endpoints are local, and which starts the flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<RuleDirection>,
    /// When it stops matching.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Expiry>,
    /// The operator's reason for the rule.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

/// The direction of the flows that a rule matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleDirection {
    /// From the Internet to a local host.
    Inbound,
    /// From a local host to the Internet.
    Outbound,
    /// Between local hosts.
    Internal,
}

impl RuleDirection {
    /// The direction of a flow; `None` if neither endpoint is local.
    pub fn classify(is_src_local: bool, is_dst_local: bool) -> Option<Self> {
        match (is_src_local, is_dst_local) {
            (false, true) => Some(Self::Inbound),
            (true, false) => Some(Self::Outbound),
            (true, true) => Some(Self::Internal),
            (false, false) => None,
        }
    }
}

/// A wall time, written as a date or an RFC 3339 time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expiry(pub Micros);

impl TryFrom<String> for Expiry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_instant(text.trim()).map(Self).ok_or_else(|| format!("{text:?} is not a date such as 2027-01-31"))
    }
}

impl From<Expiry> for String {
    fn from(expiry: Expiry) -> Self {
        format_time(expiry.0, "%Y-%m-%dT%H:%M:%SZ")
    }
}

/// Matches one or several hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum HostMatcher {
    /// An IP address or a CIDR network.
    Network(IpNet),
    /// A local host's MAC address, which is stable across IP address changes.
    Mac(Mac),
    /// A name, or a domain with all of its subdomains. A TLS server name never matches, as a client can claim any. A
    /// local host chooses its own name, so this is the weakest matcher.
    Name(String),
}

/// The fields of an endpoint that a rule matches on.
struct EndpointView<'a> {
    addr: IpAddr,
    is_local: bool,
    mac: Option<Mac>,
    name: Option<&'a str>,
}

impl AllowRule {
    /// Whether no field is set, so that the rule would suppress every incident.
    pub fn is_empty(&self) -> bool {
        self.device.is_none() && self.peer.is_none() && self.port.is_none() && self.kind.is_none()
    }

    fn matches_flow(&self, flow: &Flow, kind: &IncidentKind) -> bool {
        let endpoints = [&flow.orig, &flow.resp].map(|side| EndpointView {
            addr: side.addr.to_ip(),
            is_local: side.local,
            mac: side.mac.filter(|_| side.local),
            name: side.verified_name(),
        });
        self.matches(endpoints, flow.resp.port, Some(kind))
    }

    /// Whether the rule matches the top host pair of `incident` and all of its evidence.
    pub fn covers_incident(&self, incident: &Incident) -> bool {
        let covers = |src, dst| self.covers_pair(src, dst, Some(&incident.kind));
        covers(&incident.src, &incident.dst) && incident.evidence.iter().all(|flow| covers(&flow.src, &flow.dst))
    }

    /// Whether the rule matches traffic from `src` to `dst`. A rule for a kind does not match an unknown `kind`.
    pub fn covers_pair(&self, src: &Endpoint, dst: &Endpoint, kind: Option<&IncidentKind>) -> bool {
        let endpoints = [src, dst].map(|endpoint| EndpointView {
            addr: endpoint.addr,
            is_local: endpoint.local,
            mac: endpoint.mac.as_deref().and_then(Mac::parse),
            name: endpoint.verified_name(),
        });
        self.matches(endpoints, dst.port, kind)
    }

    fn matches(&self, [a, b]: [EndpointView; 2], port: u16, kind: Option<&IncidentKind>) -> bool {
        let matches_host = |matcher: &Option<HostMatcher>, endpoint: &EndpointView| {
            matcher.as_ref().is_none_or(|matcher| matcher.matches(endpoint.addr, endpoint.mac, endpoint.name))
        };
        self.port.is_none_or(|allowed| allowed == port)
            && self
                .kind
                .as_ref()
                .is_none_or(|allowed| kind.is_some_and(|kind| kind.name().eq_ignore_ascii_case(allowed.name())))
            && self.direction.is_none_or(|allowed| Some(allowed) == RuleDirection::classify(a.is_local, b.is_local))
            && ((matches_host(&self.device, &a) && matches_host(&self.peer, &b))
                || (matches_host(&self.device, &b) && matches_host(&self.peer, &a)))
            && self.expires.is_none_or(|expiry| get_wall_time() < expiry.0)
    }
}

/// The allow rules in force, each with the number of findings that it has suppressed.
#[derive(Default)]
pub(crate) struct AllowList(Vec<(AllowRule, u64)>);

impl AllowList {
    /// Replaces the rules. A rule that remains keeps its count.
    pub fn replace_rules(&mut self, rules: Vec<AllowRule>) {
        let with_count = |rule: AllowRule| {
            let count = self.0.iter().find(|(old_rule, _)| *old_rule == rule).map_or(0, |(_, count)| *count);
            (rule, count)
        };
        self.0 = rules.into_iter().map(with_count).collect();
    }

    /// Returns whether a rule suppresses a finding of `kind` on `flow`, and counts it for the first such rule.
    pub fn suppress(&mut self, flow: &Flow, kind: &IncidentKind) -> bool {
        self.0.iter_mut().find(|(rule, _)| rule.matches_flow(flow, kind)).map(|(_, count)| *count += 1).is_some()
    }

    pub fn list_counts(&self) -> Vec<(AllowRule, u64)> {
        self.0.clone()
    }
}

impl HostMatcher {
    /// Whether a host with this IP address, MAC address and name matches.
    pub fn matches(&self, addr: IpAddr, mac: Option<Mac>, name: Option<&str>) -> bool {
        match self {
            Self::Network(network) => network.contains(&addr),
            Self::Mac(expected) => mac == Some(*expected),
            Self::Name(domain) => name.map(str::to_ascii_lowercase).is_some_and(|name| {
                name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }),
        }
    }
}

impl TryFrom<String> for HostMatcher {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let network = parse_network(text).ok();
        let name = text.trim_start_matches("*.").to_ascii_lowercase();
        // A mistyped address must not be accepted as a name.
        let is_name = name.bytes().any(|byte| byte.is_ascii_lowercase())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_ ".contains(&byte));
        let matcher = network
            .map(Self::Network)
            .or_else(|| Mac::parse(text).map(Self::Mac))
            .or(is_name.then_some(Self::Name(name)));
        matcher.ok_or_else(|| format!("{text:?} is not an address, a network, a MAC address or a name"))
    }
}

impl From<HostMatcher> for String {
    fn from(matcher: HostMatcher) -> Self {
        matcher.to_string()
    }
}

impl fmt::Display for HostMatcher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Network(network) if network.prefix_len() == network.max_prefix_len() => network.addr().fmt(f),
            Self::Network(network) => network.fmt(f),
            Self::Mac(mac) => mac.fmt(f),
            Self::Name(name) => f.pad(name),
        }
    }
}

impl fmt::Display for AllowRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [
            self.kind.as_ref().map(|kind| format!("kind {kind}")),
            self.device.as_ref().map(|device| format!("device {device}")),
            self.peer.as_ref().map(|peer| format!("peer {peer}")),
            self.port.map(|port| format!("port {port}")),
            self.direction.map(|direction| format!("{direction:?}").to_lowercase()),
        ];
        f.pad(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domain_matches_subdomains_but_not_similar_names() {
        let matcher = HostMatcher::try_from("*.Example.com".to_owned()).unwrap();
        let matches_host = |name| matcher.matches([10, 0, 0, 1].into(), None, Some(name));
        assert!(matches_host("example.com") && matches_host("api.example.com"));
        assert!(!matches_host("badexample.com") && !matches_host("example.com.evil.test"));
    }

    #[test]
    fn mistyped_address_is_not_parsed_as_a_name() {
        for text in ["192.168.1", "192.168.1.300", "10.0.0.0/33", "aa:bb:cc", ""] {
            assert!(HostMatcher::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
