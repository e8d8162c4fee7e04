//! The information elements of IANA's IPFIX registry, and the [`Record`] that they describe.

use flowwarden_common::time::{MAX_TIMESTAMP, Micros, SECOND};

use super::record::{Orientation, Record, RecordType, Sampling, Socket};
use crate::meter::compute_fixed_hash;
use crate::wire::transport::SYN;
use crate::{Addr, Mac, Protocol};

const MILLISECOND: Micros = 1000;
const SECONDS_FROM_1900_TO_1970: i64 = 2_208_988_800;

/// The ids of the elements that other formats are converted to. Where two follow each other, the second is that of the
/// destination, the responder or the end.
pub(crate) mod element {
    pub const OCTETS: u16 = 1;
    pub const PACKETS: u16 = 2;
    pub const PROTOCOL: u16 = 4;
    pub const TCP_FLAGS: u16 = 6;
    pub const SOURCE_PORT: u16 = 7;
    pub const SOURCE_ADDRESS: u16 = 8;
    pub const INGRESS_INTERFACE: u16 = 10;
    pub const DESTINATION_PORT: u16 = 11;
    pub const DESTINATION_ADDRESS: u16 = 12;
    pub const EGRESS_INTERFACE: u16 = 14;
    pub const END_UPTIME: u16 = 21;
    pub const START_UPTIME: u16 = 22;
    pub const SOURCE_MAC: u16 = 56;
    pub const VLAN: u16 = 58;
    pub const DIRECTION: u16 = 61;
    pub const EXPORTER_ADDRESS: u16 = 130;
    pub const START_MILLISECONDS: u16 = 152;
    pub const END_MILLISECONDS: u16 = 153;
    pub const DURATION_MILLISECONDS: u16 = 161;
    pub const ICMP_TYPE: u16 = 176;
    pub const ICMP_CODE: u16 = 177;
    pub const POST_NAT_SOURCE_ADDRESS: u16 = 225;
    pub const POST_NAT_DESTINATION_ADDRESS: u16 = 226;
    pub const POST_NAT_SOURCE_PORT: u16 = 227;
    pub const POST_NAT_DESTINATION_PORT: u16 = 228;
    pub const NAT_EVENT: u16 = 230;
    pub const INITIATOR_OCTETS: u16 = 231;
    pub const RESPONDER_OCTETS: u16 = 232;
    pub const FIREWALL_EVENT: u16 = 233;
    pub const INITIATOR_PACKETS: u16 = 298;
    pub const RESPONDER_PACKETS: u16 = 299;
}

pub(crate) mod firewall_event {
    pub const DELETED: u8 = 2;
    pub const DENIED: u8 = 3;
    pub const UPDATED: u8 = 5;
}

mod biflow_direction {
    pub const ARBITRARY: u8 = 0;
    pub const INITIATOR: u8 = 1;
    pub const REVERSE_INITIATOR: u8 = 2;
}

/// The timestamps in a datagram's header.
#[derive(Clone, Copy)]
pub(crate) struct HeaderTimes {
    pub exported: Micros,
    /// Milliseconds since the exporter started, modulo 2^32. IPFIX has none.
    pub uptime: Option<u32>,
}

/// What is known of a record's exporter.
#[derive(Clone, Copy, Default)]
pub(crate) struct ExporterState {
    /// A hash that identifies it.
    pub id: u64,
    pub boot_time: Option<Micros>,
    pub sampling: Sampling,
    /// Whether one of its biflows had the higher address as its source, so that it does not sort them by address.
    pub has_unsorted_biflows: bool,
}

#[derive(Default)]
pub(crate) struct DecodedFields {
    addrs: [Option<Addr>; 2],
    ports: [u16; 2],
    post_nat_addrs: [Option<Addr>; 2],
    post_nat_ports: [Option<u16>; 2],
    protocol: Option<u8>,
    icmp: [Option<u8>; 2],
    has_icmp_element: bool,
    packets: [Option<u64>; 2],
    bytes: [Option<u64>; 2],
    /// Cumulative counters, used where the record has no delta counters.
    total_packets: [Option<u64>; 2],
    total_bytes: [Option<u64>; 2],
    /// The counters of the initiator and the responder, used where the record has no others.
    session_packets: [Option<u64>; 2],
    session_bytes: [Option<u64>; 2],
    flags: [Option<u8>; 2],
    mac: Option<Mac>,
    vlan: Option<u16>,
    /// The exporter's address, the two interfaces and the direction.
    observation_point: [u64; 4],
    firewall_event: Option<u8>,
    has_nat_event: bool,
    has_end_reason: bool,
    biflow_direction: Option<u8>,
    /// The start and the end: since 1970, by uptime, or before the export.
    times: [Option<Micros>; 2],
    uptimes: [Option<u32>; 2],
    ages: [Option<Micros>; 2],
    duration: Option<Micros>,
    sampling: SamplingFields,
    pub sampler: Option<u64>,
    pub boot_time: Option<Micros>,
}

#[derive(Default)]
struct SamplingFields {
    interval: Option<u64>,
    /// `selected` are counted, and then `skipped` are not; or `selected` are counted out of `population`.
    selected: Option<u64>,
    skipped: Option<u64>,
    population: Option<u64>,
    selects_flows: bool,
}

/// Stores an address. A template may hold both families, with zeros in the unused one.
fn set_address(slot: &mut Option<Addr>, value: &[u8]) {
    let addr = value.try_into().map(Addr::v4).or_else(|_| value.try_into().map(Addr::v6)).ok();
    *slot = slot.filter(|old| !old.is_unspecified() || addr.is_none_or(Addr::is_unspecified)).or(addr);
}

impl DecodedFields {
    pub fn set(&mut self, id: u16, is_reverse: bool, value: &[u8]) {
        use element::*;
        let number = value.iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
        let scaled = |unit: Micros| Some(Micros::try_from(number).ok()?.saturating_mul(unit).min(MAX_TIMESTAMP));
        let (side_index, id_parity) = (usize::from(is_reverse), usize::from(id % 2 == 1));
        match id {
            OCTETS => self.bytes[side_index] = Some(number),
            PACKETS => self.packets[side_index] = Some(number),
            85 => self.total_bytes[side_index] = Some(number),
            86 => self.total_packets[side_index] = Some(number),
            TCP_FLAGS => self.flags[side_index] = Some(number as u8),
            _ if is_reverse => {}
            INITIATOR_OCTETS | RESPONDER_OCTETS => self.session_bytes[1 - id_parity] = Some(number),
            INITIATOR_PACKETS | RESPONDER_PACKETS => self.session_packets[id_parity] = Some(number),
            PROTOCOL => self.protocol = Some(number as u8),
            SOURCE_PORT | 180 | 182 => self.ports[0] = number as u16,
            DESTINATION_PORT | 181 | 183 => self.ports[1] = number as u16,
            SOURCE_ADDRESS | 27 => set_address(&mut self.addrs[0], value),
            DESTINATION_ADDRESS | 28 => set_address(&mut self.addrs[1], value),
            POST_NAT_SOURCE_ADDRESS | 281 => set_address(&mut self.post_nat_addrs[0], value),
            POST_NAT_DESTINATION_ADDRESS | 282 => set_address(&mut self.post_nat_addrs[1], value),
            POST_NAT_SOURCE_PORT | POST_NAT_DESTINATION_PORT => {
                self.post_nat_ports[1 - id_parity] = Some(number as u16)
            }
            32 | 139 if number > 0 => self.icmp = [Some((number >> 8) as u8), Some(number as u8)],
            32 | 139 => self.has_icmp_element = true,
            ICMP_TYPE | ICMP_CODE | 178 | 179 => self.icmp[id_parity] = Some(number as u8),
            SOURCE_MAC => self.mac = value.try_into().ok().filter(|_| number > 0).map(Mac),
            VLAN | 243 if number > 0 => self.vlan = Some(number as u16 & 0x0fff),
            EXPORTER_ADDRESS => self.observation_point[0] = number,
            INGRESS_INTERFACE => self.observation_point[1] = number,
            EGRESS_INTERFACE => self.observation_point[2] = number,
            DIRECTION => self.observation_point[3] = number,
            // The second is the ASA's id before version 8.4.
            FIREWALL_EVENT | 40_005 if number > 0 => self.firewall_event = Some(number as u8),
            NAT_EVENT => self.has_nat_event = number > 0,
            136 => self.has_end_reason = true,
            239 => self.biflow_direction = Some(number as u8),
            START_UPTIME | END_UPTIME => self.uptimes[id_parity] = Some(number as u32),
            150 | 151 => self.times[id_parity] = scaled(SECOND),
            START_MILLISECONDS | END_MILLISECONDS => self.times[id_parity] = scaled(MILLISECOND),
            154..=157 => {
                let seconds = (number >> 32) as i64 - SECONDS_FROM_1900_TO_1970;
                self.times[id_parity] = Some(seconds * SECOND + (((number & 0xffff_ffff) * 1_000_000) >> 32) as i64);
            }
            158 | 159 => self.ages[id_parity] = scaled(1),
            323 => self.times[1] = self.times[1].or(scaled(MILLISECOND)),
            160 => self.boot_time = scaled(MILLISECOND),
            DURATION_MILLISECONDS => self.duration = scaled(MILLISECOND),
            34 | 50 if number > 0 => self.sampling.interval = Some(number),
            305 | 309 | 396 => self.sampling.selected = Some(number),
            306 | 397 => self.sampling.skipped = Some(number),
            310 => self.sampling.population = Some(number),
            311 if value.len() == 8 => self.sampling.interval = Some(f64::from_bits(number).recip().round() as u64),
            48 | 302 => self.sampler = Some(number),
            _ => {}
        }
        self.sampling.selects_flows |= matches!(id, 390 | 396 | 397);
    }

    /// The sampling that these fields state.
    pub fn get_sampling(&self) -> Option<Sampling> {
        let SamplingFields { interval, selected, skipped, population, selects_flows } = self.sampling;
        let population =
            population.or(skipped.zip(selected).map(|(skipped, selected)| skipped.saturating_add(selected)));
        Some(match interval.or_else(|| population?.checked_div(selected?))? {
            _ if selects_flows && population > selected => Sampling::Flows,
            0 | 1 => Sampling::Complete,
            _ if selects_flows => Sampling::Flows,
            interval => Sampling::Packets(interval),
        })
    }

    /// Whether this is a biflow whose source is the higher address.
    pub fn is_unsorted_biflow(&self) -> bool {
        self.packets[1].or(self.total_packets[1]).is_some() && self.addrs[0] > self.addrs[1]
    }

    /// `None` unless the fields name two hosts.
    pub fn to_record(&self, header_times: HeaderTimes, exporter: &ExporterState) -> Option<Record> {
        let protocol = self.protocol.map_or(Protocol::UNKNOWN, Protocol);
        let ports = match self.icmp {
            _ if protocol.has_ports() => self.ports.into(),
            _ if !protocol.is_icmp() => (0, 0),
            [Some(icmp_type), code] => protocol.get_icmp_ports(icmp_type, code.unwrap_or(0)),
            // Without dedicated fields, the type and the code are encoded in the destination port.
            [None, _] => protocol.get_icmp_ports((self.ports[1] >> 8) as u8, self.ports[1] as u8),
        };
        let (start, end) = self.compute_times(header_times, exporter.boot_time);
        let mut record = Record {
            src: (self.addrs[0]?, ports.0),
            dst: (self.addrs[1]?, ports.1),
            protocol,
            start,
            end,
            exported: header_times.exported,
            packets: [0, 1].map(|side| self.packets[side].or(self.total_packets[side])),
            bytes: [0, 1].map(|side| self.bytes[side].or(self.total_bytes[side])),
            flags: self.flags,
            macs: [self.mac, None],
            vlan: self.vlan,
            sampling: self.get_sampling().unwrap_or(exporter.sampling),
            has_unknown_icmp_type: self.icmp[0].is_none() && !self.has_icmp_element,
            observation_point: compute_fixed_hash((exporter.id, self.observation_point)),
            ..Record::default()
        };
        let has_session_counters = self.session_bytes[0].or(self.session_packets[0]).is_some();
        let has_packet_counters = self.bytes[0].or(record.packets[0]).is_some();
        if !has_packet_counters && (has_session_counters || self.firewall_event.is_some()) {
            self.add_session(&mut record);
            return Some(record);
        }
        let has_traffic =
            [record.packets, record.bytes, self.total_bytes].as_flattened().iter().any(|&count| count > Some(0));
        if !has_traffic && (self.has_nat_event || self.firewall_event.is_some()) {
            record.record_type = RecordType::Event;
        }
        self.add_translation(&mut record);
        self.add_orientation(&mut record, exporter);
        Some(record)
    }

    fn compute_times(&self, header_times: HeaderTimes, boot_time: Option<Micros>) -> (Micros, Micros) {
        // If the exporter's boot time is unknown, it is assumed to export each flow at its end.
        let uptime = header_times
            .uptime
            .or(boot_time.map(|boot_time| ((header_times.exported - boot_time) / MILLISECOND) as u32))
            .or(self.uptimes[1]);
        let [start, end] = [0, 1].map(|index| {
            let by_uptime = self.uptimes[index]
                .zip(uptime)
                .map(|(flow_uptime, now)| Micros::from(now.wrapping_sub(flow_uptime) as i32) * MILLISECOND);
            self.times[index].or(self.ages[index].or(by_uptime).map(|age| header_times.exported - age))
        });
        let end = end
            .or(start.zip(self.duration).map(|(start, duration)| start + duration))
            .unwrap_or(header_times.exported)
            .clamp(0, MAX_TIMESTAMP);
        (start.unwrap_or(end - self.duration.unwrap_or(0)).clamp(0, end), end)
    }

    /// Completes the record of a firewall session, which has the hosts' real addresses and both directions.
    fn add_session(&self, record: &mut Record) {
        (record.packets, record.payload_bytes) = (self.session_packets, self.session_bytes);
        record.orientation = Orientation::Initiator;
        record.record_type = match self.firewall_event {
            None => RecordType::Flow,
            Some(firewall_event::DELETED) => RecordType::SessionEnd,
            Some(firewall_event::UPDATED) => RecordType::SessionUpdate,
            Some(firewall_event::DENIED) => {
                (record.packets, record.flags) = ([Some(1), Some(0)], [Some(SYN), None]);
                RecordType::Flow
            }
            Some(_) => RecordType::Event,
        };
    }

    fn add_translation(&self, record: &mut Record) {
        // FortiGate writes zeros for the side that it does not translate, and the inside address in both directions.
        if self.post_nat_addrs.iter().flatten().any(|addr| addr.is_unspecified()) {
            return;
        }
        let find_translation = |side: usize, (addr, port): Socket| {
            let post_addr =
                self.post_nat_addrs[side].filter(|post| post.as_v4().is_some() == addr.as_v4().is_some())?;
            let post_port = self.post_nat_ports[side].filter(|&port| port > 0 && record.protocol.has_ports());
            let is_port_uncertain = post_addr != addr && post_port.is_none() && record.protocol.has_ports();
            Some(((post_addr, post_port.unwrap_or(port)), is_port_uncertain))
        };
        let translations = [find_translation(0, record.src), find_translation(1, record.dst)];
        record.has_uncertain_port = translations.map(|found| found.is_some_and(|(_, is_uncertain)| is_uncertain));
        record.translated_dst = translations[1].map(|(socket, _)| socket);
    }

    fn add_orientation(&self, record: &mut Record, exporter: &ExporterState) {
        use biflow_direction::*;
        record.orientation = match self.biflow_direction {
            // pf's pflow has neither element.
            _ if !record.is_bidirectional() && self.flags[0].is_none() && !self.has_end_reason => {
                Orientation::FirstRecord
            }
            _ if !record.is_bidirectional() => Orientation::Unknown,
            Some(INITIATOR) => Orientation::Initiator,
            Some(REVERSE_INITIATOR) => {
                record.dst = record.translated_dst.take().unwrap_or(record.dst);
                record.swap_directions();
                Orientation::Initiator
            }
            None if exporter.has_unsorted_biflows => Orientation::FirstSender,
            Some(ARBITRARY..) | None => Orientation::Unknown,
        };
    }
}
