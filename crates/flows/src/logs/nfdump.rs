//! The CSV and JSON output of nfdump. Its columns are converted back to the elements that the exporter sent.

use flowwarden_common::dates::DateParser;
use flowwarden_common::time::{DAY, Micros};

use super::LogRecord;
use super::fields::{FieldRow, define_fields};
use super::values::{parse_duration, parse_protocol, parse_time};
use crate::netflow::fields::{DecodedFields, ExporterState, HeaderTimes, element};
use crate::netflow::record::{RecordType, Sampling};
use crate::{Addr, Mac};

// The names are those of the CSV before version 1.7.5, of the later CSV, and of the JSON.
define_fields! {
    Start = "ts" | "firstSeen" | "first" | "t_first",
    End = "te" | "lastSeen" | "last" | "t_last",
    Duration = "td" | "duration",
    Received = "tr" | "received",
    EventTime = "t_event",
    Src = "sa" | "srcAddr" | "src4_addr" | "src6_addr",
    Dst = "da" | "dstAddr" | "dst4_addr" | "dst6_addr",
    SrcPort = "sp" | "srcPort" | "src_port",
    DstPort = "dp" | "dstPort" | "dst_port",
    Protocol = "pr" | "proto",
    Flags = "flg" | "flags" | "tcp_flags",
    IcmpType = "icmp_type",
    IcmpCode = "icmp_code",
    Packets = "ipkt" | "packets" | "inPackets" | "in_packets",
    Bytes = "ibyt" | "bytes" | "inBytes" | "in_bytes",
    ReversePackets = "opkt" | "outPackets" | "out_packets",
    ReverseBytes = "obyt" | "outBytes" | "out_bytes",
    Ingress = "in" | "input" | "input_snmp",
    Egress = "out" | "output" | "output_snmp",
    Direction = "dir" | "direction",
    Exporter = "ra" | "routerIP" | "ip4_router" | "ip6_router",
    SrcMac = "ismc" | "inSrcMac" | "in_src_mac",
    Vlan = "svln" | "srcVlan" | "src_vlan",
    PostNatSrc = "src4_xlt_ip" | "src6_xlt_ip",
    PostNatDst = "dst4_xlt_ip" | "dst6_xlt_ip",
    PostNatSrcPort = "src_xlt_port",
    PostNatDstPort = "dst_xlt_port",
    FirewallEvent = "event_id",
    Sampled = "sampled",
}

/// The letter of each TCP flag, from the lowest bit.
const FLAG_LETTERS: &str = "FSRPAUEC";
/// A longer duration is the difference to an end time that the exporter did not send.
const MAX_DURATION: Micros = 365 * DAY;

pub fn is_header(header: &FieldRow) -> bool {
    [Field::Start, Field::Src, Field::Dst, Field::Protocol, Field::Bytes]
        .into_iter()
        .all(|field| header.has_field(field))
}

/// Whether this line of CSV starts the totals.
pub fn is_summary(line: &str) -> bool {
    line.starts_with("Summary") || line.starts_with("No matching flows")
}

pub fn parse_row(row: &FieldRow, date_parser: &mut DateParser) -> Result<LogRecord, String> {
    let mut fields = DecodedFields::default();
    let protocol = row.convert((Field::Protocol, "proto"), |text| parse_protocol(text).ok_or("an IP protocol"))?;
    for (field, name, id) in
        [(Field::Src, "source", element::SOURCE_ADDRESS), (Field::Dst, "destination", element::DESTINATION_ADDRESS)]
    {
        let addr: Addr = row.convert((field, name), |text| text.parse().or(Err("an IP address")))?;
        fields.set(id, false, &addr.to_octets());
    }
    for (field, id) in [
        (Field::PostNatSrc, element::POST_NAT_SOURCE_ADDRESS),
        (Field::PostNatDst, element::POST_NAT_DESTINATION_ADDRESS),
        (Field::Exporter, element::EXPORTER_ADDRESS),
    ] {
        if let Some(addr) = row.parse::<Addr>(field) {
            fields.set(id, false, &addr.to_octets());
        }
    }
    if let Some(Mac(octets)) = row.get(Field::SrcMac).and_then(|text| Mac::parse(&text)) {
        fields.set(element::SOURCE_MAC, false, &octets);
    }
    let mut set_number = |id, is_reverse, number: Option<u64>| {
        if let Some(number) = number {
            fields.set(id, is_reverse, &number.to_be_bytes());
        }
    };
    for (field, id) in [
        (Field::SrcPort, element::SOURCE_PORT),
        (Field::IcmpType, element::ICMP_TYPE),
        (Field::IcmpCode, element::ICMP_CODE),
        (Field::Ingress, element::INGRESS_INTERFACE),
        (Field::Egress, element::EGRESS_INTERFACE),
        (Field::Direction, element::DIRECTION),
        (Field::Vlan, element::VLAN),
        (Field::PostNatSrcPort, element::POST_NAT_SOURCE_PORT),
        (Field::PostNatDstPort, element::POST_NAT_DESTINATION_PORT),
        (Field::FirewallEvent, element::FIREWALL_EVENT),
    ] {
        set_number(id, false, row.parse(field));
    }
    set_number(element::PROTOCOL, false, Some(protocol.0.into()));
    set_number(element::DESTINATION_PORT, false, parse_destination_port(&row.get_text(Field::DstPort)));
    set_number(element::TCP_FLAGS, false, row.get(Field::Flags).map(|text| parse_flags(&text)));

    let (start, end) = parse_times(row, date_parser)?;
    set_number(element::START_MILLISECONDS, false, Some(start as u64 / 1000));
    set_number(element::END_MILLISECONDS, false, Some(end as u64 / 1000));

    let bytes: u64 = row.convert((Field::Bytes, "bytes"), |text| text.parse().or(Err("a whole number")))?;
    let [packets, reverse_packets, reverse_bytes] =
        [Field::Packets, Field::ReversePackets, Field::ReverseBytes].map(|field| row.parse::<u64>(field));
    // nfdump writes zero for a counter that the exporter did not send.
    let has_packets = packets > Some(0) || reverse_packets > Some(0);
    let is_session = row.parse::<u8>(Field::FirewallEvent) > Some(0) && (reverse_bytes.is_some() || !has_packets);
    // Some exporters repeat the counters for the egress interface.
    let has_reverse = reverse_bytes > Some(0) && (reverse_packets, reverse_bytes) != (packets, Some(bytes));
    let [packets, reverse_packets] = [packets, reverse_packets].map(|count| count.filter(|_| has_packets));
    if is_session {
        set_number(element::INITIATOR_OCTETS, false, Some(bytes));
        set_number(element::RESPONDER_OCTETS, false, reverse_bytes);
        set_number(element::INITIATOR_PACKETS, false, packets);
        set_number(element::RESPONDER_PACKETS, false, reverse_packets);
    } else {
        set_number(element::OCTETS, false, Some(bytes));
        set_number(element::PACKETS, false, packets);
        set_number(element::OCTETS, true, reverse_bytes.filter(|_| has_reverse));
        set_number(element::PACKETS, true, reverse_packets.filter(|_| has_reverse));
    }

    // The collector has already scaled the counters of a sampled record.
    let sampling = if row.get_bool(Field::Sampled) == Some(true) { Sampling::Flows } else { Sampling::Complete };
    let exporter = ExporterState { sampling, ..ExporterState::default() };
    let mut record =
        fields.to_record(HeaderTimes { exported: end, uptime: None }, &exporter).ok_or("it has no addresses")?;
    if !is_session && !has_packets && bytes == 0 && !has_reverse {
        record.record_type = RecordType::Event;
    }
    Ok(LogRecord::Export(record))
}

/// The start and the end. A time that the exporter did not send is written as zero, in the local time zone.
fn parse_times(row: &FieldRow, date_parser: &mut DateParser) -> Result<(Micros, Micros), String> {
    let is_set = |time: &Micros| *time > DAY;
    let mut read_time = |field| parse_time(&row.get(field)?, date_parser).ok().filter(is_set);
    let (start, stated_end) = (read_time(Field::Start), read_time(Field::End).or_else(|| read_time(Field::EventTime)));
    let start = match start.or(stated_end).or_else(|| read_time(Field::Received)) {
        Some(start) => start,
        None => row.convert((Field::Start, "first"), |text| parse_time(text, date_parser))?,
    };
    // The duration has milliseconds where the times have none.
    let duration = row.get(Field::Duration).and_then(|text| parse_duration(&text)).filter(|&span| span < MAX_DURATION);
    Ok((start, duration.map(|duration| start + duration).or(stated_end).unwrap_or(start).max(start)))
}

/// For ICMP it may be written as `TYPE.CODE`.
fn parse_destination_port(text: &str) -> Option<u64> {
    match text.split_once('.') {
        Some((icmp_type, code)) => Some(u16::from_be_bytes([icmp_type.parse().ok()?, code.parse().ok()?]).into()),
        None => text.parse().ok(),
    }
}

/// Parses letters such as `...AP.SF`, or a hexadecimal number.
fn parse_flags(text: &str) -> u64 {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap_or(0),
        None => text.chars().filter_map(|letter| FLAG_LETTERS.find(letter)).fold(0, |flags, bit| flags | 1 << bit),
    }
}
