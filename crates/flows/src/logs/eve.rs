//! Suricata's EVE log, and its `flow` and `netflow` events.

use std::borrow::Cow;

use compact_str::{CompactString, ToCompactString};
use flowwarden_common::text::escape_unprintable;
use flowwarden_common::time::{self, Micros};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::layout::to_type_name;
use super::values::parse_protocol;
use super::{LogRecord, Transaction, eve_transactions};
use crate::netflow::record::{Orientation, Record, Socket};
use crate::{Addr, Flow, FlowEndpoint, Mac, Protocol, Service, SkipReason, flags};

/// Suricata counts bytes from the Ethernet header on.
const ETHERNET_HEADER_BYTES: u64 = 14;

/// The keys that events share. An object is parsed only in the event that it belongs to, because alerts repeat several
/// in other forms.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow)]
    event_type: Cow<'a, str>,
    timestamp: &'a str,
    flow_id: Option<u64>,
    src_ip: &'a str,
    dest_ip: &'a str,
    src_port: u16,
    dest_port: u16,
    icmp_type: u8,
    icmp_code: u8,
    #[serde(borrow)]
    proto: Cow<'a, str>,
    app_proto: Option<&'a str>,
    vlan: Option<&'a RawValue>,
    flow: Option<&'a RawValue>,
    netflow: Option<&'a RawValue>,
    tcp: Option<&'a RawValue>,
    ether: Option<&'a RawValue>,
    dns: Option<&'a RawValue>,
    tls: Option<&'a RawValue>,
    http: Option<&'a RawValue>,
    dhcp: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct FlowCounters<'a> {
    pkts_toserver: u64,
    pkts_toclient: u64,
    bytes_toserver: u64,
    bytes_toclient: u64,
    start: &'a str,
    end: &'a str,
}

#[derive(Deserialize)]
struct DirectionCounters<'a> {
    pkts: u64,
    bytes: u64,
    start: &'a str,
    end: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TcpFlags<'a> {
    tcp_flags: &'a str,
    tcp_flags_ts: &'a str,
    tcp_flags_tc: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ether<'a> {
    #[serde(borrow)]
    src_macs: Vec<&'a str>,
    #[serde(borrow)]
    dest_macs: Vec<&'a str>,
}

pub(super) fn parse_json<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    let describe = |error: serde_json::Error| escape_unprintable(error.to_string().as_bytes()).into_owned();
    serde_json::from_str(json).map_err(|error| format!("it is not an EVE record: {:.200}", describe(error)))
}

fn get_json(object: Option<&RawValue>) -> &str {
    object.map_or("{}", RawValue::get)
}

pub fn parse_event(line: &str) -> Result<LogRecord, String> {
    let event: Event = parse_json(line)?;
    let message = match &*event.event_type {
        "" => return Err("it has no `event_type`".into()),
        "flow" => return event.to_flow().map(LogRecord::Flow),
        "netflow" => return event.to_record().map(LogRecord::Export),
        "dns" => Some(eve_transactions::parse_dns(get_json(event.dns))?),
        "tls" => Some(eve_transactions::parse_tls(get_json(event.tls))?),
        "http" => Some(eve_transactions::parse_http(get_json(event.http))?),
        "dhcp" => eve_transactions::parse_dhcp(get_json(event.dhcp))?,
        _ => None,
    };
    let Some(message) = message else {
        return Ok(LogRecord::Skipped(SkipReason::EveEvent(to_type_name(&event.event_type))));
    };
    let (_, src, dst) = event.parse_endpoints()?;
    let time = time::parse_instant(event.timestamp).ok_or("its `timestamp` is not a time")?;
    Ok(LogRecord::Transaction(Transaction {
        time,
        uid: event.get_uid(),
        addrs: [src.0, dst.0],
        ports: [src.1, dst.1],
        message,
    }))
}

fn parse_time_range(start: &str, end: &str) -> Result<(Micros, Micros), &'static str> {
    let (start, end) =
        time::parse_instant(start).zip(time::parse_instant(end)).ok_or("its start or end is not a timestamp")?;
    Ok((start, end.max(start)))
}

fn parse_flags(text: &str) -> u8 {
    u8::from_str_radix(text, 16).unwrap_or(0)
}

fn count_ip_bytes(frame_bytes: u64, packets: u64) -> u64 {
    frame_bytes.saturating_sub(packets.saturating_mul(ETHERNET_HEADER_BYTES))
}

impl Event<'_> {
    fn get_uid(&self) -> CompactString {
        self.flow_id.map(|id| id.to_compact_string()).unwrap_or_default()
    }

    fn get_service(&self) -> Service {
        match self.app_proto {
            None | Some("failed" | "unknown") => Service::None,
            Some("tls") => Service::Tls,
            Some(name) => Service::from_names(name),
        }
    }

    /// The outer id, from a list or a number.
    fn parse_vlan(&self) -> Option<u16> {
        self.vlan?.get().split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
    }

    fn parse_macs(&self) -> Result<[Option<Mac>; 2], String> {
        let Some(ether) = self.ether else { return Ok([None; 2]) };
        let Ether { src_macs, dest_macs } = parse_json(ether.get())?;
        Ok([src_macs, dest_macs].map(|macs| Mac::parse(macs.first()?)))
    }

    fn parse_endpoints(&self) -> Result<(Protocol, Socket, Socket), String> {
        let protocol = parse_protocol(&self.proto).unwrap_or(Protocol::UNKNOWN);
        let ports = match protocol.is_icmp() {
            true => protocol.get_icmp_ports(self.icmp_type, self.icmp_code),
            false => (self.src_port, self.dest_port),
        };
        let parse_addr = |text: &str| text.parse::<Addr>().or(Err("its `src_ip` or `dest_ip` is not an IP address"));
        Ok((protocol, (parse_addr(self.src_ip)?, ports.0), (parse_addr(self.dest_ip)?, ports.1)))
    }

    fn to_flow(&self) -> Result<Flow, String> {
        let counters: FlowCounters = parse_json(get_json(self.flow))?;
        let (start, end) = parse_time_range(counters.start, counters.end)?;
        let ((protocol, src, dst), macs) = (self.parse_endpoints()?, self.parse_macs()?);
        let build_endpoint = |(addr, port), mac, packets, bytes| FlowEndpoint {
            addr,
            port,
            mac,
            packets: Some(packets),
            ip_bytes: Some(count_ip_bytes(bytes, packets)),
            ..FlowEndpoint::default()
        };
        let mut flow = Flow {
            start,
            uid: self.get_uid(),
            orig: build_endpoint(src, macs[0], counters.pkts_toserver, counters.bytes_toserver),
            resp: build_endpoint(dst, macs[1], counters.pkts_toclient, counters.bytes_toclient),
            protocol,
            service: self.get_service(),
            duration: Some(end - start),
            vlan: self.parse_vlan(),
            ..Flow::default()
        };
        let tcp: TcpFlags = parse_json(get_json(self.tcp))?;
        flags::infer_state_and_history(&mut flow, Some([tcp.tcp_flags_ts, tcp.tcp_flags_tc].map(parse_flags)));
        Ok(flow)
    }

    /// Suricata logs the client's direction first.
    fn to_record(&self) -> Result<Record, String> {
        let counters: DirectionCounters = parse_json(get_json(self.netflow))?;
        let (start, end) = parse_time_range(counters.start, counters.end)?;
        let ((protocol, src, dst), tcp) = (self.parse_endpoints()?, parse_json::<TcpFlags>(get_json(self.tcp))?);
        Ok(Record {
            src,
            dst,
            protocol,
            start,
            end,
            exported: end,
            packets: [Some(counters.pkts), None],
            bytes: [Some(count_ip_bytes(counters.bytes, counters.pkts)), None],
            flags: [Some(parse_flags(tcp.tcp_flags)), None],
            macs: [self.parse_macs()?[0], None],
            vlan: self.parse_vlan(),
            orientation: Orientation::FirstSender,
            uid: self.get_uid(),
            service: self.get_service(),
            ..Record::default()
        })
    }
}
