//! The application protocols that flowwarden knows.

use serde::{Deserialize, Serialize};
/// The application protocol of a flow, recognized by its payload on any port.
///
/// New variants are appended after [`Self::Other`], because features and the cluster's wire format store the index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are the protocols' names")]
pub enum Service {
    /// Nothing was recognised.
    #[default]
    None,
    Dns,
    Dhcp,
    Ntp,
    Http,
    Tls,
    Quic,
    Ssh,
    Telnet,
    Irc,
    Mqtt,
    Coap,
    Modbus,
    Ssdp,
    Vxlan,
    Geneve,
    Gre,
    /// Two MAC addresses claim one IP address. Such a record represents ARP packets, not a connection.
    ArpConflict,
    /// A log names a service that is not listed here.
    Other,
    /// One MAC address asks for many IP addresses. Such a record represents ARP packets.
    ArpSweep,
    /// Two DHCP servers give the same clients different settings. Such a record represents their replies.
    DhcpConflict,
    /// A remote mirror over UDP, such as TZSP.
    Mirror,
}

impl Service {
    /// The name of each variant in declaration order, in Zeek's spelling where Zeek has one.
    pub const NAMES: [&str; 22] = [
        "-",
        "dns",
        "dhcp",
        "ntp",
        "http",
        "ssl",
        "quic",
        "ssh",
        "telnet",
        "irc",
        "mqtt",
        "coap",
        "modbus",
        "ssdp",
        "vxlan",
        "geneve",
        "gre",
        "arp-conflict",
        "other",
        "arp-sweep",
        "dhcp-conflict",
        "mirror",
    ];

    /// The name in a log's `service` column.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The first known service of a log's list, such as `quic,ssl`.
    pub fn from_names(names: &str) -> Self {
        use Service::*;
        const KNOWN: [Service; 20] = [
            Dns,
            Dhcp,
            Ntp,
            Http,
            Quic,
            Tls,
            Ssh,
            Telnet,
            Irc,
            Mqtt,
            Coap,
            Modbus,
            Ssdp,
            Vxlan,
            Geneve,
            Gre,
            ArpConflict,
            ArpSweep,
            DhcpConflict,
            Mirror,
        ];
        let listed = |service: &Service| names.split(',').any(|name| name.eq_ignore_ascii_case(service.name()));
        KNOWN.into_iter().find(listed).unwrap_or(Other)
    }

    /// Whether the record reports an event on the link, and is not a connection.
    pub fn is_link_event(self) -> bool {
        matches!(self, Self::ArpConflict | Self::ArpSweep | Self::DhcpConflict)
    }

    /// Whether the flow only carries other flows, which are metered and scored separately.
    pub fn is_tunnel(self) -> bool {
        matches!(self, Self::Vxlan | Self::Geneve | Self::Gre | Self::Mirror)
    }
}
