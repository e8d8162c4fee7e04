//! The keys of services and peers in a profile.

use flowwarden_flows::{Flow, FlowEndpoint, Protocol};

use crate::display;

/// All ephemeral ports count as one service.
pub fn get_service_key(flow: &Flow) -> String {
    match (flow.protocol, flow.resp.port) {
        (Protocol::TCP | Protocol::UDP, 32_768..) => format!("{}/dynamic", flow.protocol.name()),
        (Protocol::TCP | Protocol::UDP, port) => format!("{}/{port}", flow.protocol.name()),
        (protocol, _) if protocol.is_icmp() => "icmp".into(),
        (Protocol(number), _) => format!("ip/{number}"),
    }
}

/// DNS, NTP, DHCP and ICMP, which any host sends to whichever server it is configured with.
pub fn is_infrastructure_service(service: &str) -> bool {
    matches!(service, "udp/53" | "tcp/53" | "udp/123" | "udp/67" | "udp/68" | "udp/546" | "udp/547" | "icmp")
}

/// Services whose first use is reported even for a general-purpose computer.
pub fn is_remote_control(flow: &Flow) -> bool {
    flow.protocol == Protocol::TCP
        && (matches!(flow.resp.port, 23 | 2323 | 6660..=6669) || (flow.resp.port == 445 && !flow.resp.local))
}

pub fn describe_service(flow: &Flow) -> String {
    match (flow.protocol, flow.resp.port) {
        (Protocol::TCP, 22) => "SSH".into(),
        (Protocol::TCP, 23) => "Telnet".into(),
        (Protocol::TCP, 80) => "HTTP".into(),
        (Protocol::TCP, 443) => "HTTPS".into(),
        (Protocol::TCP, 445) => "SMB".into(),
        (Protocol::TCP, 6667) => "IRC".into(),
        (protocol, port) => display::format_port(protocol, port),
    }
}

/// The registered domain of a remote host's name. By the private section of the public suffix list, each tenant of a
/// cloud provider is a domain of its own.
pub fn get_registered_domain(side: &FlowEndpoint) -> Option<String> {
    let name = side.name.as_deref().filter(|_| !side.local)?.to_ascii_lowercase();
    Some(psl::domain_str(&name).map_or_else(|| name.clone(), String::from))
}

/// For a local host its MAC address, or else its IP address; for a remote host its IPv4 /16 or IPv6 /32.
pub fn get_network_key(side: &FlowEndpoint) -> String {
    match (side.local, side.addr.as_v4()) {
        (true, _) => side.mac.map_or_else(|| side.addr.to_string(), |mac| mac.to_string().to_uppercase()),
        (false, Some(_)) => format!("{}/16", side.addr.mask_to_network(16, 32)),
        (false, None) => format!("{}/32", side.addr.mask_to_network(16, 32)),
    }
}
