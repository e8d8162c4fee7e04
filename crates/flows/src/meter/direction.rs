//! Determines the originator when a flow's first packet may be a reply.

use crate::analyzers::dns_message;
use crate::analyzers::service::is_dns_port;
use crate::wire::ip::Datagram;
use crate::wire::transport::{ACK, SYN, Segment};
use crate::{Addr, Protocol};

const NTP_PORT: u16 = 123;

/// Whether the sender of this first packet is the responder.
pub fn is_reply(datagram: &Datagram, segment: &Segment) -> bool {
    let (from, to) = (segment.src_port, segment.dst_port);
    match datagram.protocol {
        Protocol::TCP if segment.has_flag(SYN) && !segment.has_flag(ACK) => false,
        Protocol::TCP => is_tcp_server(from) && (!is_tcp_server(to) || from < to),
        Protocol::UDP if datagram.dst == Addr::v4([255; 4]) => false,
        Protocol::UDP => {
            let is_response = || {
                dns_message::Message::parse(segment.payload.bytes, true).is_some_and(|message| message.is_response())
            };
            (is_udp_server(from) && !is_udp_server(to))
                || (is_dns_port(to) && !datagram.dst.is_multicast() && is_response())
                || (to == NTP_PORT && !datagram.dst.is_multicast() && is_ntp_reply(segment.payload.bytes))
        }
        _ => false,
    }
}

fn is_ntp_reply(payload: &[u8]) -> bool {
    const SERVER_MODE: u8 = 4;
    payload.first().is_some_and(|first| first & 7 == SERVER_MODE && matches!(first >> 3 & 7, 1..=4))
}

/// Whether this is the port of a protocol that Zeek analyses by default.
pub fn is_server_port(protocol: Protocol, port: u16) -> bool {
    (protocol == Protocol::TCP && is_tcp_server(port)) || (protocol == Protocol::UDP && is_udp_server(port))
}

fn is_tcp_server(port: u16) -> bool {
    matches!(
        port,
        21 | 22
            | 25
            | 53
            | 80
            | 81
            | 88
            | 110
            | 135
            | 139
            | 143
            | 389
            | 443
            | 445
            | 502
            | 563
            | 585
            | 587
            | 614
            | 631
            | 636
            | 989
            | 990
            | 992
            | 993
            | 995
            | 1080
            | 1434
            | 1883
            | 2811
            | 3128
            | 3268
            | 3306
            | 3389
            | 5222
            | 5223
            | 5269
            | 5432
            | 6379
            | 6666..=6669 | 8000 | 8080 | 8888 | 20000
    )
}

fn is_udp_server(port: u16) -> bool {
    is_dns_port(port)
        || matches!(
            port,
            67 | 88
                | 123
                | 161
                | 162
                | 389
                | 443
                | 514
                | 1812
                | 2123
                | 2152
                | 3389
                | 3544
                | 4011
                | 4789
                | 5060
                | 5072
                | 6081
                | 20000
        )
}
