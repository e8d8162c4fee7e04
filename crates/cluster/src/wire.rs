//! The wire format of a batch of observations: a version byte, a JSON header, and the observations field by field.
//!
//! Numbers are LEB128, and an optional number is stored plus one. Sensors are not trusted, so decoding bounds every
//! number and escapes all text, as the readers of captures and logs do.

use std::net::{IpAddr, Ipv6Addr};

use flowwarden_common::text::escape_unprintable;
use flowwarden_common::time::{MAX_TIMESTAMP, Micros};
use flowwarden_flows::facts::{FACT_GROUPS, FactIndex, FactType, FactValue, Facts, FactsBuilder, NameSource};
use flowwarden_flows::{
    Addr, ConnState, ExtraFields, Flow, FlowEndpoint, Mac, Observation, PreviousCounters, Protocol, Service, Stage,
};
use flowwarden_store::Health;
use serde::{Deserialize, Serialize};

/// Version 2 adds the sources of names, and the facts after each observation.
const VERSION: u8 = 2;
/// In the place of a group's index, it ends an observation's facts.
const END_OF_FACTS: u8 = 0xff;
/// Sums of many such counts cannot overflow.
const MAX_COUNT: u64 = 1 << 48;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_HEADER_BYTES: usize = 16 << 10;

const STAGES: [Stage; 3] = [Stage::Opened, Stage::Interim, Stage::Final];

/// The metadata of a batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchHeader {
    /// The id of the sensor run that sent it.
    pub run: u64,
    /// Its sequence number in that run, which identifies duplicates.
    pub number: u64,
    /// The traffic clock after its observations, if that advanced without traffic.
    pub now: Option<Micros>,
    /// Later batches belong to a new timeline.
    pub ends_timeline: bool,
    pub health: Option<Health>,
}

pub fn encode_batch(header: &BatchHeader, observations: &[u8]) -> Vec<u8> {
    let header = serde_json::to_vec(header).expect("a header is plain data");
    let mut out = Vec::with_capacity(header.len() + observations.len() + 4);
    out.push(VERSION);
    write_varint(&mut out, header.len() as u64);
    out.extend(header);
    out.extend(observations);
    out
}

fn write_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn write_optional_varint(out: &mut Vec<u8>, number: Option<u64>) {
    write_varint(out, number.map_or(0, |number| number.saturating_add(1)));
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    let bytes = &text.as_bytes()[..text.len().min(MAX_TEXT_BYTES)];
    write_varint(out, bytes.len() as u64);
    out.extend(bytes);
}

fn write_endpoint(out: &mut Vec<u8>, side: &FlowEndpoint) {
    let v4 = side.addr.as_v4();
    let name_source = side.name_source.map_or(0, |source| source as u8 + 1);
    out.push(u8::from(v4.is_some()) | u8::from(side.local) << 1 | u8::from(side.mac.is_some()) << 2 | name_source << 3);
    match side.addr.to_ip() {
        IpAddr::V4(addr) => out.extend(addr.octets()),
        IpAddr::V6(addr) => out.extend(addr.octets()),
    }
    out.extend(side.port.to_le_bytes());
    side.mac.iter().for_each(|mac| out.extend(mac.0));
    write_text(out, side.name.as_deref().unwrap_or(""));
    [side.bytes, side.packets, side.ip_bytes].into_iter().for_each(|count| write_optional_varint(out, count));
}

/// Appends an observation. A log row's labels are omitted.
pub fn write_observation(out: &mut Vec<u8>, Observation { time, stage, flow, previous, source, .. }: &Observation) {
    let span = |micros: Micros| micros.max(0) as u64;
    write_varint(out, span(*time));
    write_varint(out, span(flow.start));
    out.extend([*stage as u8 | u8::from(previous.is_some()) << 2 | source << 3, flow.protocol.0, flow.service as u8]);
    let (state, hop_limit) = (flow.state.map(|state| state as u64), flow.hop_limit.map(u64::from));
    [flow.duration.map(span), state, flow.missed_bytes, hop_limit]
        .into_iter()
        .for_each(|value| write_optional_varint(out, value));
    let (service, unknown_name) = (flow.get_extra(|extra| &extra.service), flow.get_extra(|extra| &extra.unknown_name));
    [&flow.uid, &flow.history, service, unknown_name].into_iter().for_each(|text| write_text(out, text));
    write_endpoint(out, &flow.orig);
    write_endpoint(out, &flow.resp);
    if let Some(previous) = previous {
        let counts = [
            span(previous.duration),
            previous.orig_packets,
            previous.orig_ip_bytes,
            previous.resp_packets,
            previous.resp_ip_bytes,
        ];
        counts.into_iter().for_each(|count| write_varint(out, count));
    }
    if let Some(facts) = &flow.facts {
        write_facts(out, facts);
    }
    out.push(END_OF_FACTS);
}

/// Appends the group index, the column index and the value of each fact that is not missing.
fn write_facts(out: &mut Vec<u8>, facts: &Facts) {
    for (group, group_index) in FACT_GROUPS.iter().zip(0..).filter(|(group, _)| (group.is_present)(facts)) {
        for (column, column_index) in group.columns.iter().zip(0..) {
            let Some(value) = (column.get_value)(facts) else { continue };
            out.extend([group_index, column_index]);
            match value {
                FactValue::Count(count) => write_varint(out, count),
                FactValue::Seconds(duration) => write_varint(out, duration.max(0) as u64),
                FactValue::Text(text) => write_text(out, &text),
            }
        }
    }
}

/// Decodes a batch into `observations`. `None` if it is damaged or of a later version.
pub fn decode_batch(bytes: &[u8], observations: &mut Vec<Observation>) -> Option<BatchHeader> {
    let (&version, rest) = bytes.split_first().filter(|(version, _)| (1..=VERSION).contains(version))?;
    let mut decoder = Decoder(rest);
    let header: BatchHeader = serde_json::from_slice(decoder.read_bytes(MAX_HEADER_BYTES)?).ok()?;
    let services = Service::NAMES.map(|name| if name == "-" { Service::None } else { Service::from_names(name) });
    observations.clear();
    while !decoder.0.is_empty() {
        let mut observation = decoder.read_observation(&services)?;
        if version > 1 {
            observation.flow.facts = decoder.read_facts()?.finish();
        }
        observations.push(observation);
    }
    header.now.is_none_or(|now| (0..=MAX_TIMESTAMP).contains(&now)).then_some(header)
}

struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    fn read_varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.read_array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn read_count(&mut self) -> Option<u64> {
        Some(self.read_varint()?.min(MAX_COUNT))
    }

    fn read_optional_count(&mut self) -> Option<Option<u64>> {
        Some(self.read_count()?.checked_sub(1))
    }

    fn read_time(&mut self) -> Option<Micros> {
        self.read_varint()?.try_into().ok().filter(|time| *time <= MAX_TIMESTAMP)
    }

    fn read_bytes(&mut self, max_length: usize) -> Option<&'a [u8]> {
        let length = self.read_varint()?.try_into().ok().filter(|length| *length <= max_length)?;
        self.0.split_off(..length)
    }

    fn read_text(&mut self) -> Option<std::borrow::Cow<'a, str>> {
        self.read_bytes(MAX_TEXT_BYTES).map(escape_unprintable)
    }

    fn read_endpoint(&mut self) -> Option<FlowEndpoint> {
        let [flags] = self.read_array()?;
        Some(FlowEndpoint {
            addr: if flags & 1 != 0 {
                Addr::v4(self.read_array()?)
            } else {
                IpAddr::V6(Ipv6Addr::from(self.read_array::<16>()?)).into()
            },
            port: u16::from_le_bytes(self.read_array()?),
            local: flags & 2 != 0,
            mac: if flags & 4 != 0 { Some(Mac(self.read_array()?)) } else { None },
            name: Some(self.read_text()?).filter(|name| !name.is_empty()).map(|name| name.as_ref().into()),
            name_source: (flags >> 3).checked_sub(1).and_then(|index| NameSource::ALL.get(usize::from(index)).copied()),
            bytes: self.read_optional_count()?,
            packets: self.read_optional_count()?,
            ip_bytes: self.read_optional_count()?,
        })
    }

    fn read_facts(&mut self) -> Option<FactsBuilder> {
        let mut facts = FactsBuilder::default();
        loop {
            let index = match self.read_array()? {
                [END_OF_FACTS] => return Some(facts),
                [group] => FactIndex { group, column: u8::from_le_bytes(self.read_array()?) },
            };
            let value = match index.get_column()?.fact_type {
                FactType::Count => FactValue::Count(self.read_count()?),
                FactType::Seconds => FactValue::Seconds(self.read_time()?),
                FactType::Text => FactValue::Text(self.read_text()?),
            };
            facts.set_value(index, value)?;
        }
    }

    fn read_observation(&mut self, services: &[Service]) -> Option<Observation> {
        let (time, start, [flags, protocol, service]) = (self.read_time()?, self.read_time()?, self.read_array()?);
        let [duration, state, missed_bytes, hop_limit] = [
            self.read_optional_count()?,
            self.read_optional_count()?,
            self.read_optional_count()?,
            self.read_optional_count()?,
        ];
        let [uid, history, service_text, unknown_name] =
            [self.read_text()?, self.read_text()?, self.read_text()?, self.read_text()?];
        let extra = (!service_text.is_empty() || !unknown_name.is_empty()).then(|| {
            ExtraFields { service: service_text.into(), unknown_name: unknown_name.into(), ..ExtraFields::default() }
                .into()
        });
        let flow = Flow {
            start,
            uid: uid.into(),
            orig: self.read_endpoint()?,
            resp: self.read_endpoint()?,
            protocol: Protocol(protocol),
            service: *services.get(usize::from(service))?,
            duration: duration.map(|duration| duration as Micros),
            state: state.and_then(|state| ConnState::ALL.get(state as usize).copied()),
            missed_bytes,
            history: history.into(),
            hop_limit: hop_limit.map(|limit| limit as u8),
            vlan: None,
            extra,
            facts: None,
        };
        let previous = if flags & 4 != 0 {
            Some(PreviousCounters {
                duration: self.read_count()? as Micros,
                orig_packets: self.read_count()?,
                orig_ip_bytes: self.read_count()?,
                resp_packets: self.read_count()?,
                resp_ip_bytes: self.read_count()?,
            })
        } else {
            None
        };
        Some(Observation {
            stage: *STAGES.get(usize::from(flags & 3))?,
            previous,
            source: flags >> 3,
            ..Observation::from_finished_flow(time, flow)
        })
    }
}

#[cfg(test)]
mod tests {
    use flowwarden_detect::{Detector, load_built_in_model};
    use flowwarden_flows::{Inputs, ObservationBatch};
    use flowwarden_simulate::ScenarioConfig;

    use super::*;

    fn simulate_observations(seed: u64) -> Vec<Observation> {
        let mut capture = Vec::new();
        ScenarioConfig { seed, hours: Some(0.5), ..ScenarioConfig::default() }
            .record()
            .write_pcap(&mut capture)
            .unwrap();
        Inputs::parse_bytes(capture).unwrap()
    }

    fn encode_observations(observations: &[Observation]) -> Vec<u8> {
        let mut bytes = Vec::new();
        observations.iter().for_each(|observation| write_observation(&mut bytes, observation));
        encode_batch(&BatchHeader { run: 7, now: Some(9), ..BatchHeader::default() }, &bytes)
    }

    #[test]
    fn observations_round_trip() {
        for seed in 0..6 {
            let (sent, mut received) = (simulate_observations(seed), Vec::new());
            assert_eq!(decode_batch(&encode_observations(&sent), &mut received).unwrap().run, 7);
            assert_eq!(sent.len(), received.len());
            for (a, b) in sent.iter().zip(&received) {
                assert_eq!((a.time, a.stage, &a.flow, a.previous), (b.time, b.stage, &b.flow, b.previous));
            }
        }
    }

    #[test]
    fn a_batch_of_version_1_is_read() {
        let mut batch = b"\x01\x2a{\"run\":7,\"number\":1,\"ends_timeline\":false}".to_vec();
        // Two times, the stage, the protocol and the service, four optional numbers and four texts.
        batch.extend(b"\x09\x05\x02\x06\x05\x05\x03\0\0\x02C1\x01S\0\0");
        batch.extend(b"\x03\xc0\xa8\x01\x14\x40\x9c\0\0\x02\x3d");
        batch.extend(b"\x01\xcb\0\x71\x07\xbb\x01\x03a.b\0\0\0");
        let mut observations = Vec::new();
        assert_eq!(decode_batch(&batch, &mut observations).unwrap().run, 7);
        let [Observation { flow, .. }] = &observations[..] else { panic!("expected one observation") };
        assert_eq!((flow.service, flow.resp.port, flow.resp.name.as_deref()), (Service::Tls, 443, Some("a.b")));
        assert_eq!((flow.resp.name_source, &flow.facts), (None, &None));
    }

    #[test]
    fn a_damaged_batch_is_refused_or_harmless() {
        let (batch, mut observations) = (encode_observations(&simulate_observations(1)[..20]), Vec::new());
        let (mut detector, mut refused) = (Detector::new(load_built_in_model().unwrap()).unwrap(), 0);
        for (index, byte) in (0..batch.len()).flat_map(|index| [0x00, 0x1b, 0xff].map(|byte| (index, byte))) {
            let mut damaged = batch.clone();
            damaged[index] = byte;
            if decode_batch(&damaged, &mut observations).is_none() {
                refused += 1;
                continue;
            }
            assert!(!format!("{observations:?}").contains("\\u{1b}"));
            detector.process(&ObservationBatch { observations: observations.clone(), ..ObservationBatch::default() });
        }
        detector.process(&ObservationBatch::from_recording(Vec::new()));
        assert!(refused > 0 && detector.counts().flows > 0);
    }
}
