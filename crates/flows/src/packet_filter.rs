//! Selects the packets of an incident, here and in Wireshark.

use std::fmt;
use std::ops::RangeInclusive;

use flowwarden_common::time::{Micros, SECOND};

use crate::wire::link::{self, Frame};
use crate::wire::{PacketSlice, arp, ip, transport, tunnel};
use crate::{Addr, LinkType, Protocol};

const MAX_TUNNEL_DEPTH: u8 = 4;

/// Matches packets in either direction, also inside tunnels. It is displayed as a Wireshark display filter.
#[derive(Clone, Debug)]
pub struct PacketFilter {
    /// Hosts that must all be endpoints.
    pub hosts: Vec<Addr>,
    /// A port of either endpoint.
    pub port: Option<(Protocol, u16)>,
    /// Whether it matches the ARP messages that claim the first of `hosts`, instead of IP packets.
    pub is_arp: bool,
    /// The times, in seconds since the epoch.
    pub seconds: RangeInclusive<i64>,
}

impl PacketFilter {
    pub(crate) fn matches(&self, time: Micros, link: LinkType, bytes: &[u8], length: u32) -> bool {
        let body = PacketSlice { bytes, length: length.max(bytes.len() as u32) };
        (self.seconds.start() * SECOND..=self.seconds.end() * SECOND).contains(&time)
            && link::decode(link, body).ok().and_then(|frame| self.match_frame(&frame, 0)).is_some()
    }

    fn match_frame(&self, frame: &Frame, depth: u8) -> Option<()> {
        let datagram = match frame.ethertype {
            link::IPV4 => ip::decode_v4(frame.body).ok()?,
            link::IPV6 => ip::decode_v6(frame.body).ok()?,
            link::ARP if self.is_arp => {
                return (Some(&arp::decode(frame.body).ok()??.addr) == self.hosts.first()).then_some(());
            }
            _ => return None,
        };
        // A fragment has no ports of its own, so its hosts decide.
        let segment = transport::decode(&datagram).ok().filter(|_| datagram.fragment.is_none());
        let has_port = |(protocol, port)| {
            datagram.protocol == protocol
                && segment.as_ref().is_none_or(|segment| [segment.src_port, segment.dst_port].contains(&port))
        };
        if !self.is_arp
            && self.hosts.iter().all(|host| [datagram.src, datagram.dst].contains(host))
            && self.port.is_none_or(has_port)
        {
            return Some(());
        }
        let inner = match segment.filter(|_| datagram.protocol == Protocol::UDP) {
            Some(segment) => tunnel::decapsulate_udp(segment.dst_port, segment.payload).map(|(_, frame)| frame),
            None => tunnel::decapsulate_ip(&datagram),
        };
        self.match_frame(&inner.filter(|_| depth < MAX_TUNNEL_DEPTH)?, depth + 1)
    }
}

impl fmt::Display for PacketFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for host in &self.hosts {
            let field = match host.as_v4() {
                _ if self.is_arp => "arp.src.proto_ipv4",
                Some(_) => "ip.addr",
                None => "ipv6.addr",
            };
            write!(f, "{field} == {host} && ")?;
        }
        if let Some((protocol, port)) = self.port {
            write!(f, "{}.port == {port} && ", protocol.name())?;
        }
        write!(f, "frame.time_epoch >= {} && frame.time_epoch <= {}", self.seconds.start(), self.seconds.end())
    }
}
