//! The kinds of incident.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The classification of an incident.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum IncidentKind {
    /// Probing for hosts or open ports.
    Scan,
    /// Denial of service.
    Flood,
    /// Many attempts to log in.
    PasswordGuessing,
    /// Malware that contacts, or tries to contact, its operator.
    CommandAndControl,
    /// Forged ARP, DNS or DHCP answers.
    Spoofing,
    /// A departure from a device's baseline.
    Anomaly,
    /// A two-way channel hidden in DNS or ICMP.
    Tunnel,
    /// Cryptocurrency mining.
    Mining,
    /// Injection into a web server, or a search for its vulnerable paths.
    WebAttack,
    /// Malformed or unexpected use of MQTT, DHCP or an industrial protocol.
    ProtocolAbuse,
    /// Data that leaves the network.
    Exfiltration,
    /// Traffic with a host on one of the operator's lists.
    Indicator,
    /// A device that appeared after the network was learned.
    NewDevice,
    /// A class of a user's own model.
    Other(String),
}

impl IncidentKind {
    /// Every kind but [`Self::Other`].
    pub const BUILT_IN: [Self; 13] = [
        Self::Scan,
        Self::Flood,
        Self::PasswordGuessing,
        Self::CommandAndControl,
        Self::Spoofing,
        Self::Anomaly,
        Self::Tunnel,
        Self::Mining,
        Self::WebAttack,
        Self::ProtocolAbuse,
        Self::Exfiltration,
        Self::Indicator,
        Self::NewDevice,
    ];

    /// The name in alerts and allow rules.
    pub fn name(&self) -> &str {
        match self {
            Self::Scan => "scan",
            Self::Flood => "flood",
            Self::PasswordGuessing => "password-guessing",
            Self::CommandAndControl => "command-and-control",
            Self::Spoofing => "spoofing",
            Self::Anomaly => "anomaly",
            Self::Tunnel => "tunnel",
            Self::Mining => "mining",
            Self::WebAttack => "web-attack",
            Self::ProtocolAbuse => "protocol-abuse",
            Self::Exfiltration => "exfiltration",
            Self::Indicator => "indicator",
            Self::NewDevice => "new-device",
            Self::Other(name) => name,
        }
    }

    /// The id and name of the MITRE ATT&CK technique. A scan from outside is reconnaissance, and one from inside is
    /// discovery.
    pub fn technique(&self, from_outside: bool) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Scan if from_outside => Some(("T1595", "Active Scanning")),
            Self::Scan => Some(("T1046", "Network Service Discovery")),
            Self::Flood => Some(("T1498", "Network Denial of Service")),
            Self::PasswordGuessing => Some(("T1110.001", "Password Guessing")),
            Self::CommandAndControl => Some(("T1071", "Application Layer Protocol")),
            Self::Spoofing => Some(("T1557.002", "ARP Cache Poisoning")),
            Self::Tunnel => Some(("T1572", "Protocol Tunneling")),
            Self::Mining => Some(("T1496", "Resource Hijacking")),
            Self::WebAttack if from_outside => Some(("T1190", "Exploit Public-Facing Application")),
            Self::WebAttack | Self::ProtocolAbuse => Some(("T1210", "Exploitation of Remote Services")),
            Self::Exfiltration => Some(("T1048", "Exfiltration Over Alternative Protocol")),
            Self::NewDevice => Some(("T1200", "Hardware Additions")),
            Self::Anomaly | Self::Indicator | Self::Other(_) => None,
        }
    }
}

impl From<String> for IncidentKind {
    fn from(name: String) -> Self {
        let printable = || flowwarden_common::text::escape_unprintable(name.as_bytes()).into_owned();
        Self::BUILT_IN.into_iter().find(|kind| kind.name() == name).unwrap_or_else(|| Self::Other(printable()))
    }
}

impl From<IncidentKind> for String {
    fn from(kind: IncidentKind) -> Self {
        kind.name().into()
    }
}

impl fmt::Display for IncidentKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
