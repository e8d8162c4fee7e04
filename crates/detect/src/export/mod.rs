//! A device's learned behaviour as an access policy for other tools.

mod mud;
mod nftables;

use std::net::IpAddr;
use std::ops::RangeInclusive;

use flowwarden_flows::{Protocol, parse_network};
use ipnet::IpNet;

pub use self::mud::build_mud_profile;
pub use self::nftables::build_nftables_rules;
use crate::{Destination, DeviceRecord};

const DYNAMIC_PORTS: RangeInclusive<u16> = 32_768..=u16::MAX;

/// Why a device has no policy.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum ExportError {
    #[error("the device connects to too many servers to list them, as a phone or a computer does")]
    TooManyDestinations,
    #[error("the device's baseline lists no connections yet; learn it, or learn it again")]
    NothingLearned,
}

/// Connections that a policy permits.
#[derive(PartialEq)]
struct Permission<'a> {
    /// Whether the device starts them; otherwise it serves them.
    is_outgoing: bool,
    /// `None` for any host.
    network: Option<IpNet>,
    /// The name by which the device found the peer.
    name: Option<&'a str>,
    is_ipv4: bool,
    protocol: Protocol,
    /// The server's ports.
    ports: Option<RangeInclusive<u16>>,
}

fn list_permissions(device: &DeviceRecord) -> Result<Vec<Permission<'_>>, ExportError> {
    let destinations = device.destinations.as_ref().ok_or(match device.peer_count {
        0 => ExportError::NothingLearned,
        _ => ExportError::TooManyDestinations,
    })?;
    let mut permissions: Vec<_> = destinations.iter().filter_map(parse_destination).collect();
    for served in &device.serves {
        let protocol = if served.protocol == Protocol::TCP.name() { Protocol::TCP } else { Protocol::UDP };
        let permit = |network, is_ipv4| Permission {
            is_outgoing: false,
            network,
            name: None,
            is_ipv4,
            protocol,
            ports: Some(served.port..=served.port),
        };
        if served.is_exposed || served.has_more_clients {
            permissions.extend([true, false].map(|is_ipv4| permit(None, is_ipv4)));
        } else {
            permissions
                .extend(served.clients.iter().map(|&client: &IpAddr| permit(Some(client.into()), client.is_ipv4())));
        }
    }
    if permissions.is_empty() { Err(ExportError::NothingLearned) } else { Ok(permissions) }
}

fn parse_destination(Destination { service, network, name }: &Destination) -> Option<Permission<'_>> {
    let network = parse_network(network).ok()?;
    let is_ipv4 = network.addr().is_ipv4();
    let parse_ports = |text: &str| Some(text.parse().map_or(DYNAMIC_PORTS, |port| port..=port));
    let (protocol, ports) = match service.split_once('/') {
        Some(("tcp", port)) => (Protocol::TCP, parse_ports(port)),
        Some(("udp", port)) => (Protocol::UDP, parse_ports(port)),
        Some((_, number)) => (Protocol(number.parse().ok()?), None),
        None => (if is_ipv4 { Protocol::ICMP } else { Protocol::ICMP6 }, None),
    };
    // A name comes from the network, and must not end a comment or break the schema.
    let name =
        name.as_deref().filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)));
    Some(Permission { is_outgoing: true, network: Some(network), name, is_ipv4, protocol, ports })
}
