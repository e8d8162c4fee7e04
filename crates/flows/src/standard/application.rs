//! The columns that nProbe takes from payloads: nDPI's protocol number, and fields of DNS and FTP.

use super::accumulator::{FlowTotals, Packet};
use crate::analyzers::dns_message::{Message, TYPE_A};
use crate::analyzers::service::{is_dns_port, recognize_tcp_service, recognize_udp_service};
use crate::{Protocol, Service};

const MAX_INSPECTED_PAYLOADS: u8 = 3;
const FTP_PORT: u16 = 21;
const NETBIOS_NAME_PORT: u16 = 137;
/// nDPI's numbers.
pub const UNKNOWN_PROTOCOL: u16 = 0;
pub const QUIC_PROTOCOL: u16 = 188;

#[derive(Default)]
pub struct ApplicationState {
    service: Service,
    inspected_count: u8,
    pub dns_query_id: u16,
    pub dns_query_type: u16,
    /// That of the first A record.
    pub dns_ttl: Option<u32>,
    /// That of the latest reply.
    pub ftp_reply_code: u16,
}

impl ApplicationState {
    /// Inspects a TCP or UDP packet that has a payload.
    #[inline]
    pub fn add_payload(&mut self, Packet { datagram, segment, .. }: &Packet) {
        let is_tcp = datagram.protocol == Protocol::TCP;
        if self.service == Service::None && self.inspected_count < MAX_INSPECTED_PAYLOADS {
            self.inspected_count += 1;
            self.service = if is_tcp { recognize_tcp_service(segment) } else { recognize_udp_service(segment) };
        }
        let has_dns_port =
            [segment.src_port, segment.dst_port].into_iter().any(|port| is_dns_port(port) && port != NETBIOS_NAME_PORT);
        if self.service == Service::Dns && has_dns_port {
            // Over TCP, a message follows its length.
            self.add_dns_message(segment.payload.bytes.get(2 * usize::from(is_tcp)..).unwrap_or_default());
        } else if is_tcp
            && segment.src_port == FTP_PORT
            && let [digits @ .., b' ' | b'-'] = segment.payload.bytes.first_chunk().unwrap_or(&[0; 4])
            && digits.iter().all(u8::is_ascii_digit)
        {
            self.ftp_reply_code = digits.iter().fold(0, |code, digit| 10 * code + u16::from(digit - b'0'));
        }
    }

    fn add_dns_message(&mut self, bytes: &[u8]) {
        let Some(message) = Message::parse(bytes, true) else { return };
        if self.dns_query_type == 0 {
            (self.dns_query_id, self.dns_query_type) = (message.id(), message.read_first_question_type().unwrap_or(0));
        }
        if self.dns_ttl.is_none() && message.is_response() {
            self.dns_ttl = message.answers().find(|record| record.record_type == TYPE_A).map(|record| record.ttl);
        }
    }

    /// nDPI's number for the flow: by its payload, or else by its ports as nDPI guesses. `None` for an unrecognized
    /// payload on another port, for which nDPI may have a number.
    pub fn find_protocol_number(&self, totals: &FlowTotals) -> Option<u16> {
        let [source_port, destination_port] = totals.ports;
        let guess =
            || [destination_port, source_port].into_iter().find_map(|port| guess_protocol(totals.protocol, port));
        match self.service {
            // mDNS, LLMNR and NetBIOS have numbers of their own.
            Service::Dns if totals.ports.into_iter().any(is_dns_port) => guess(),
            Service::Dns => Some(5),
            Service::Http => Some(7),
            Service::Ntp => Some(9),
            Service::Ssdp => Some(12),
            Service::Dhcp => Some(18),
            Service::Coap => Some(27),
            Service::Modbus => Some(44),
            Service::Irc => Some(65),
            Service::Telnet => Some(77),
            Service::Tls => Some(91),
            Service::Ssh => Some(92),
            Service::Quic => Some(QUIC_PROTOCOL),
            Service::Mqtt => Some(222),
            _ => guess().or((self.inspected_count == 0).then_some(UNKNOWN_PROTOCOL)),
        }
    }
}

/// nDPI's number for a default port, or for an IP protocol without ports.
fn guess_protocol(protocol: Protocol, port: u16) -> Option<u16> {
    const IGMP: Protocol = Protocol(2);
    Some(match (protocol, port) {
        (Protocol::ICMP, _) => 81,
        (IGMP, _) => 82,
        (Protocol::ICMP6, _) => 102,
        (_, 53) => 5,
        (Protocol::TCP, FTP_PORT) => 1,
        (Protocol::TCP, 22) => 92,
        (Protocol::TCP, 23) => 77,
        (Protocol::TCP, 25) => 3,
        (Protocol::TCP, 80) => 7,
        (Protocol::TCP, 110) => 2,
        (Protocol::TCP, 135) => 127,
        (Protocol::TCP, 139) | (Protocol::UDP, NETBIOS_NAME_PORT | 138) => 10,
        (Protocol::TCP, 143) => 4,
        (Protocol::TCP, 179) => 13,
        (Protocol::TCP, 389) => 112,
        (Protocol::TCP, 443) => 91,
        (Protocol::TCP, 445) => 41,
        (Protocol::TCP, 502) => 44,
        (Protocol::TCP, 554) => 50,
        (Protocol::TCP, 1433 | 1434) => 114,
        (Protocol::TCP, 1883 | 8883) => 222,
        (Protocol::TCP, 3128 | 8080) => 131,
        (Protocol::TCP, 3306) => 20,
        (Protocol::TCP, 3389) => 88,
        (Protocol::TCP, 5800 | 5900) => 89,
        (Protocol::UDP, 67 | 68) => 18,
        (Protocol::UDP, 69) => 96,
        (Protocol::UDP, 80 | 443) => QUIC_PROTOCOL,
        (Protocol::UDP, 123) => 9,
        (Protocol::UDP, 161 | 162) => 14,
        (Protocol::UDP, 514) => 17,
        (Protocol::UDP, 5353) => 8,
        (Protocol::UDP, 5355) => 154,
        _ => return None,
    })
}
