//! The values that several log formats spell in the same way.

use std::borrow::Cow;

use compact_str::CompactString;
use flowwarden_common::dates::DateParser;
use flowwarden_common::time::{self, DAY, HOUR, MAX_TIMESTAMP, MINUTE, Micros};

use crate::Protocol;
use crate::analyzers::logged::Certificate;
use crate::facts::{CertificateIssuer, to_fact_text};

pub const MAX_NAME_BYTES: usize = 255;

/// IANA's keywords of the protocol numbers from 0 on.
const PROTOCOL_KEYWORDS: &str = "hopopt icmp igmp ggp ipv4 st tcp cbt egp igp bbn-rcc-mon nvp-ii pup argus emcon xnet \
    chaos udp mux dcn-meas hmp prm xns-idp trunk-1 trunk-2 leaf-1 leaf-2 rdp irtp iso-tp4 netblt mfe-nsp merit-inp dccp \
    3pc idpr xtp ddp idpr-cmtp tp++ il ipv6 sdrp ipv6-route ipv6-frag idrp rsvp gre dsr bna esp ah i-nlsp swipe narp \
    mobile tlsp skip ipv6-icmp ipv6-nonxt ipv6-opts 61 cftp 63 sat-expak kryptolan rvd ippc 68 sat-mon visa ipcv cpnx \
    cphb wsn pvp br-sat-mon sun-nd wb-mon wb-expak iso-ip vmtp secure-vmtp vines ttp nsfnet-igp dgp tcf eigrp ospfigp \
    sprite-rpc larp mtp ax.25 94 micp scc-sp etherip encap 99 gmtp ifmp pnni pim aris scps qnx a/n ipcomp snp \
    compaq-peer ipx-in-ip vrrp pgm 114 l2tp ddx iatp stp srp uti smp sm ptp isis fire crtp crudp sscopmce iplt sps pipe \
    sctp fc rsvp-e2e-ignore mobility-header udplite mpls-in-ip manet hip shim6 wesp rohc";

/// The other names that Zeek, Suricata, nfdump and `/etc/protocols` use.
const PROTOCOL_ALIASES: [(&str, u8); 12] = [
    ("tcp", 6),
    ("udp", 17),
    ("unknown_transport", 255),
    ("icmp6", 58),
    ("icmpv6", 58),
    ("ipip", 4),
    ("ipencap", 4),
    ("ip-in-ip", 4),
    ("ip", 0),
    ("ospf", 89),
    ("carp", 112),
    ("pfsync", 240),
];

/// Parses an IP protocol's number or name.
#[inline]
pub fn parse_protocol(text: &str) -> Option<Protocol> {
    let alias = PROTOCOL_ALIASES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, number)| *number);
    let find_keyword = || PROTOCOL_KEYWORDS.split(' ').position(|name| name.eq_ignore_ascii_case(text));
    alias.or_else(|| text.parse().ok()).or_else(|| Some(find_keyword()? as u8)).map(Protocol)
}

/// Parses a timestamp. Whole numbers of 13, 16 and 19 digits are milliseconds, microseconds and nanoseconds, which
/// holds from the year 2001 to 2286.
#[inline]
pub fn parse_time(text: &str, date_parser: &mut DateParser) -> Result<Micros, &'static str> {
    let digits = text.strip_suffix(".0").unwrap_or(text);
    let is_scaled = matches!(digits.len(), 13 | 16 | 19);
    match digits.parse::<Micros>().ok().filter(|_| is_scaled && digits.starts_with(|c| ('1'..='9').contains(&c))) {
        Some(milliseconds) if digits.len() == 13 => Ok(milliseconds * 1000),
        Some(nanoseconds) if digits.len() == 19 => Ok(nanoseconds / 1000),
        Some(microseconds) => Ok(microseconds),
        None => date_parser.parse(text),
    }
}

/// Parses seconds, or a duration as pandas writes it: `0 days 00:00:01.5`.
#[inline]
pub fn parse_duration(text: &str) -> Option<Micros> {
    time::parse_seconds(text).or_else(|| {
        let (days, clock) = text.split_once(" days").unwrap_or(("0", text));
        let clock = Some(clock.trim()).filter(|clock| !clock.is_empty()).unwrap_or("0:0:0");
        let &[hours, minutes, seconds] = &Vec::from_iter(clock.split(':'))[..] else { return None };
        let scale = |count: &str, unit| Some(Micros::from(count.parse::<u16>().ok()?) * unit);
        let duration =
            scale(days, DAY)? + scale(hours, HOUR)? + scale(minutes, MINUTE)? + time::parse_seconds(seconds)?;
        Some(duration).filter(|&duration| duration <= MAX_TIMESTAMP)
    })
}

/// The bytes of text in which Zeek has written some as `\xNN`.
pub fn unescape_bytes(text: &str) -> Cow<'_, [u8]> {
    let Some((first, rest)) = text.split_once("\\x") else { return text.as_bytes().into() };
    let mut bytes = first.as_bytes().to_vec();
    for part in rest.split("\\x") {
        match part.split_at_checked(2).and_then(|(digits, tail)| Some((u8::from_str_radix(digits, 16).ok()?, tail))) {
            Some((byte, tail)) => bytes.extend([byte].iter().chain(tail.as_bytes())),
            None => bytes.extend(b"\\x".iter().chain(part.as_bytes())),
        }
    }
    bytes.into()
}

/// A host name as a fact.
pub fn parse_host_name(text: &str) -> CompactString {
    to_fact_text(&unescape_bytes(text).to_ascii_lowercase(), MAX_NAME_BYTES)
}

/// The number of a DNS record type, given as a number or a name.
pub fn parse_dns_type(text: &str) -> Option<u16> {
    Some(match text {
        "A" => 1,
        "NS" => 2,
        "CNAME" => 5,
        "SOA" => 6,
        "NULL" => 10,
        "PTR" => 12,
        "MX" => 15,
        "TXT" => 16,
        "KEY" => 25,
        "AAAA" => 28,
        "SRV" => 33,
        "NAPTR" => 35,
        "DS" => 43,
        "DNSKEY" => 48,
        "SVCB" => 64,
        "HTTPS" => 65,
        "ANY" | "*" => 255,
        number => number.trim_start_matches("query-").parse().ok()?,
    })
}

/// The number of a DNS response code, given as a number or a name.
pub fn parse_dns_response_code(text: &str) -> Option<u8> {
    const NAMES: [&str; 6] = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];
    text.parse().ok().or_else(|| NAMES.iter().position(|name| text.starts_with(name)).map(|code| code as u8))
}

/// The number of a version such as `TLSv12` or `TLS 1.2`.
pub fn parse_tls_version(text: &str) -> Option<u32> {
    let digits: CompactString = text.matches(|c: char| c.is_ascii_digit()).collect();
    Some(match (text.get(..3)?, digits.as_str()) {
        ("SSL", "2") => 0x0002,
        ("SSL", "3") => 0x0300,
        ("TLS", "1" | "10") => 0x0301,
        ("TLS", "11") => 0x0302,
        ("TLS", "12") => 0x0303,
        ("TLS", digits) if digits.starts_with("13") => 0x0304,
        _ => return None,
    })
}

/// The certificate with these distinguished names, and this start and end of its validity.
pub fn build_certificate(subject: &str, issuer: &str, validity: [Option<Micros>; 2]) -> Certificate {
    let issuer_type = if subject == issuer { CertificateIssuer::SelfSigned } else { CertificateIssuer::Authority };
    Certificate {
        issuer_type: (!issuer.is_empty()).then_some(issuer_type),
        subject: find_common_name(subject),
        issuer: find_common_name(issuer),
        validity_days: validity[0].zip(validity[1]).and_then(|(start, end)| ((end - start) / DAY).try_into().ok()),
    }
}

fn find_common_name(distinguished_name: &str) -> CompactString {
    let mut previous = ' ';
    let is_separator = |c| std::mem::replace(&mut previous, c) != '\\' && c == ',';
    let name = distinguished_name.split(is_separator).find_map(|part| part.trim_start().strip_prefix("CN="));
    to_fact_text(&unescape_bytes(&name.unwrap_or_default().replace("\\\\", "\\").replace("\\,", ",")), MAX_NAME_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protocol_keywords_have_their_registered_numbers() {
        let numbers =
            ["IGMP", "IPv6", "GRE", "ESP", "IPv6-ICMP", "EIGRP", "PIM", "VRRP", "L2TP", "SCTP", "ROHC", "047"]
                .map(|name| parse_protocol(name).unwrap().0);
        assert_eq!(numbers, [2, 41, 47, 50, 58, 88, 103, 112, 115, 132, 142, 47]);
    }
}
