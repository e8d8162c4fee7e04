//! Recognizes a flow's service from one of its first payloads.
//!
//! A protocol with a distinctive signature is recognized on any port. One with only a few fixed bits must also be on
//! its registered port. The features depend on these rules, so a protocol that only an analyzer knows has no service.

use super::{dhcp, dns_message, modbus, mqtt, quic, tls};
use crate::Service;
use crate::wire::read_be32;
use crate::wire::transport::Segment;

/// The ports of DNS, multicast DNS, LLMNR and NetBIOS names, which share a format.
pub fn is_dns_port(port: u16) -> bool {
    matches!(port, 53 | 5353 | 5355 | 137)
}

/// Whether a UDP packet uses a port of DHCP.
#[inline]
pub fn may_be_dhcp(segment: &Segment) -> bool {
    matches!((segment.src_port, segment.dst_port), (67 | 68, _) | (_, 67 | 68))
}

pub fn recognize_tcp_service(segment: &Segment) -> Service {
    const HTTP: [&[u8]; 10] = [
        b"GET ",
        b"POST ",
        b"HEAD ",
        b"PUT ",
        b"DELETE ",
        b"OPTIONS /",
        b"CONNECT ",
        b"PATCH ",
        b"SUBSCRIBE /",
        b"HTTP/1.",
    ];
    const IRC: [&[u8]; 4] = [b"NICK ", b"CAP LS", b"NOTICE AUTH", b"NOTICE * "];
    let (payload, length) = (segment.payload.bytes, segment.payload.length);
    let uses_port = |port| segment.src_port == port || segment.dst_port == port;
    let starts_with_any = |text: &[u8], prefixes: &[&[u8]]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    // An IRC server puts its own name before a command.
    let after_prefix = || payload.strip_prefix(b":").and_then(|rest| rest.splitn(2, |&byte| byte == b' ').nth(1));
    match payload {
        _ if tls::is_handshake(payload) => Service::Tls,
        _ if starts_with_any(payload, &HTTP) => Service::Http,
        [b'S', b'S', b'H', b'-', ..] => Service::Ssh,
        [255, 251..=254, _, rest @ ..] if uses_port(23) || uses_port(2323) || matches!(rest, [] | [255, ..]) => {
            Service::Telnet
        }
        _ if mqtt::is_connect(payload) => Service::Mqtt,
        _ if starts_with_any(after_prefix().unwrap_or(payload), &IRC) => Service::Irc,
        _ if uses_port(modbus::PORT)
            && modbus::read_frame_length(payload).is_some_and(|size| size <= length as usize) =>
        {
            Service::Modbus
        }
        [_, _, message @ ..] if uses_port(53) && dns_message::Message::parse(message, true).is_some() => Service::Dns,
        _ => Service::None,
    }
}

pub fn recognize_udp_service(segment: &Segment) -> Service {
    let (payload, length) = (segment.payload.bytes, segment.payload.length);
    let uses_port = |port| segment.src_port == port || segment.dst_port == port;
    let on_dns_port = is_dns_port(segment.src_port) || is_dns_port(segment.dst_port);
    match payload {
        _ if may_be_dhcp(segment) && dhcp::is_dhcp(payload) => Service::Dhcp,
        [first, ..] if uses_port(123) && length >= 48 && (1..=4).contains(&(first >> 3 & 7)) => Service::Ntp,
        _ if dns_message::Message::parse(payload, on_dns_port).is_some() => Service::Dns,
        _ if [&b"M-SEARCH *"[..], b"NOTIFY *", b"HTTP/1.1 200"].iter().any(|prefix| payload.starts_with(prefix)) => {
            Service::Ssdp
        }
        [0xc0..=0xff, _, _, _, _, ..=20, ..] if quic::is_known_version(read_be32(payload, 1)) => Service::Quic,
        [first, code, _, _, ..]
            if uses_port(5683) && first >> 6 == 1 && first & 15 <= 8 && matches!(code >> 5, 0 | 2 | 4 | 5) =>
        {
            Service::Coap
        }
        _ => Service::None,
    }
}
