//! The flow record: one row of a Zeek conn log.

use std::fmt;
use std::sync::Arc;

use compact_str::CompactString;
use flowwarden_common::time::Micros;
use serde::{Deserialize, Serialize};

use crate::facts::{Facts, NameSource};
use crate::{Addr, Mac, Service};

/// A connection, or an exchange of datagrams, between two endpoints. A value that the source cannot provide is `None`,
/// never zero. All text is printable ASCII.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flow {
    /// The time of the first packet.
    pub start: Micros,
    /// An identifier that is unique within the input.
    pub uid: CompactString,
    /// The originator.
    pub orig: FlowEndpoint,
    /// The responder.
    pub resp: FlowEndpoint,
    /// The IP protocol.
    pub protocol: Protocol,
    /// The application protocol recognized in the payload.
    pub service: Service,
    /// From the first packet to the last one before both sides closed.
    pub duration: Option<Micros>,
    /// Zeek's connection state.
    pub state: Option<ConnState>,
    /// Payload that was acknowledged but never seen.
    pub missed_bytes: Option<u64>,
    /// Zeek's history string: one letter for each packet type, upper case for the originator.
    pub history: CompactString,
    /// The time to live of the originator's first packet, which logs do not keep.
    pub hop_limit: Option<u8>,
    /// The outermost VLAN id of its first tagged frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    /// Fields that few flows have.
    pub extra: Option<Box<ExtraFields>>,
    /// What the protocol analyzers found. Each group has an accessor, such as [`Self::dialogue`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<Box<Facts>>,
}

/// One endpoint of a flow, with the counters of what it sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlowEndpoint {
    /// The IP address.
    pub addr: Addr,
    /// The port. For ICMP, the originator's is the type and the responder's the paired type or the code.
    pub port: u16,
    /// Whether the address is in a protected network.
    pub local: bool,
    /// The MAC address; that of the router for a host behind one.
    pub mac: Option<Mac>,
    /// The device's DHCP host name, else the name that DNS gave the address, else the TLS server name.
    pub name: Option<Arc<str>>,
    /// Where `name` came from; `None` also if a log does not say.
    pub name_source: Option<NameSource>,
    /// Payload bytes; for TCP, by sequence numbers.
    pub bytes: Option<u64>,
    /// Packets.
    pub packets: Option<u64>,
    /// The sum of the packets' IP lengths.
    pub ip_bytes: Option<u64>,
}

/// The fields that few flows have. An empty string is an unset field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExtraFields {
    /// The `uid` of the tunnel that carried the flow.
    pub tunnel_parents: CompactString,
    /// The log's own `service` value, where it differs from [`Service::name`].
    pub service: CompactString,
    /// The last name for which this DNS flow received NXDOMAIN.
    pub unknown_name: CompactString,
    /// A labelled log's label, such as `Malicious`.
    pub label: CompactString,
    /// A labelled log's finer class, such as `C&C`.
    pub detailed_label: CompactString,
}

impl FlowEndpoint {
    /// Its name, unless that is only the server name that a client claimed for it.
    pub fn verified_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.name_source != Some(NameSource::ServerName))
    }
}

impl Flow {
    /// The record of an event on the link. `service` must be one for which [`Service::is_link_event`] is true.
    pub(crate) fn from_link_event(service: Service, time: Micros, [orig, resp]: [FlowEndpoint; 2]) -> Self {
        let (protocol, state) = (Protocol::UNKNOWN, Some(ConnState::Oth));
        Self { start: time, orig, resp, protocol, service, state, ..Self::default() }
    }

    /// The facts, which are created if there are none.
    pub fn get_facts_mut(&mut self) -> &mut Facts {
        self.facts.get_or_insert_default()
    }

    /// The start time plus the duration.
    pub fn end_time(&self) -> Micros {
        self.start + self.duration.unwrap_or(0)
    }

    /// The sum of the known packet counts of both endpoints.
    pub fn packet_count(&self) -> u64 {
        self.orig.packets.unwrap_or(0).saturating_add(self.resp.packets.unwrap_or(0))
    }

    /// The selected field of [`ExtraFields`], or the empty string.
    pub fn get_extra(&self, field: impl Fn(&ExtraFields) -> &CompactString) -> &str {
        self.extra.as_deref().map_or("", |extra| field(extra))
    }

    /// The text of the `service` column; empty if it is unset.
    pub fn service_name(&self) -> &str {
        match self.get_extra(|extra| &extra.service) {
            "" if self.service != Service::None => self.service.name(),
            original => original,
        }
    }
}

/// An IP protocol number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Protocol(pub u8);

#[expect(missing_docs, reason = "the constants are the protocols' names")]
impl Protocol {
    pub const ICMP: Self = Self(1);
    pub const TCP: Self = Self(6);
    pub const UDP: Self = Self(17);
    pub const ICMP6: Self = Self(58);
    /// The log omits the protocol, or the record is not about IP packets.
    pub const UNKNOWN: Self = Self(255);

    /// Whether this is ICMP of either IP version.
    pub fn is_icmp(self) -> bool {
        matches!(self, Self::ICMP | Self::ICMP6)
    }

    /// Whether its flows have real ports.
    pub fn has_ports(self) -> bool {
        matches!(self, Self::TCP | Self::UDP)
    }

    /// The type of the reply to an ICMP request, or of the request of a reply.
    pub fn get_paired_icmp_type(self, icmp_type: u8) -> Option<u8> {
        let pairs: &[(u8, u8)] = match self {
            Self::ICMP => &[(8, 0), (13, 14), (15, 16), (10, 9), (17, 18)],
            _ => &[(128, 129), (133, 134), (135, 136), (130, 131), (139, 140), (144, 145)],
        };
        pairs
            .iter()
            .flat_map(|&(request, reply)| [(request, reply), (reply, request)])
            .find(|pair| pair.0 == icmp_type)
            .map(|pair| pair.1)
    }

    /// The ports that Zeek gives an ICMP message: its type, and the paired type or else its code.
    pub(crate) fn get_icmp_ports(self, icmp_type: u8, code: u8) -> (u16, u16) {
        (icmp_type.into(), self.get_paired_icmp_type(icmp_type).unwrap_or(code).into())
    }

    /// The name in a log's `proto` column.
    pub fn name(self) -> &'static str {
        match self {
            Self::TCP => "tcp",
            Self::UDP => "udp",
            Self::ICMP | Self::ICMP6 => "icmp",
            _ => "unknown_transport",
        }
    }
}

/// Zeek's connection state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConnState {
    /// Attempted, with no reply.
    S0,
    /// Established and not closed.
    S1,
    /// Established and closed normally.
    Sf,
    /// Refused.
    Rej,
    /// Established; only the originator closed.
    S2,
    /// Established; only the responder closed.
    S3,
    /// Established, and reset by the originator.
    Rsto,
    /// Reset by the responder.
    Rstr,
    /// The originator sent SYN and then RST, with no answer.
    Rstos0,
    /// The responder reset, and the originator's SYN was not seen.
    Rstrh,
    /// The originator closed, and the responder's SYN-ACK was not seen.
    Sh,
    /// The responder closed, and the originator's SYN was not seen.
    Shr,
    /// Midstream traffic with no handshake.
    Oth,
}

impl ConnState {
    /// Every variant, in declaration order.
    pub const ALL: [Self; 13] = {
        use ConnState::*;
        [S0, S1, Sf, Rej, S2, S3, Rsto, Rstr, Rstos0, Rstrh, Sh, Shr, Oth]
    };
    /// The name of each variant in a log.
    pub const NAMES: [&str; 13] =
        ["S0", "S1", "SF", "REJ", "S2", "S3", "RSTO", "RSTR", "RSTOS0", "RSTRH", "SH", "SHR", "OTH"];

    /// The name in a log's `conn_state` column.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(text))
    }
}

impl fmt::Display for ConnState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
