//! MQTT 3.1, 3.1.1 and 5: login results, the client's packets, and those that the specification forbids.

use super::logged::LoggedMqtt;
use super::login::{Credentials, LoginTracker};
use super::{Analyzer, Chunk, Context, Probe, Progress, add_count, get_prefix};
use crate::facts::{LoginProtocol, MqttFacts, Side};
use crate::wire::{Cursor, read_be16};
use crate::{Flow, Service};

const PORT: u16 = 1883;
const CONNECT: u8 = 1;
const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const PUBREL: u8 = 6;
const SUBSCRIBE: u8 = 8;
const SUBACK: u8 = 9;
const UNSUBSCRIBE: u8 = 10;
const UNSUBACK: u8 = 11;
const PINGRESP: u8 = 13;
const VERSION_5: u8 = 5;
/// The part of a packet that is buffered and parsed. The rest is skipped.
const MAX_PARSED_BYTES: usize = 1024;
/// The part of a forbidden packet that tells whether it is new.
const COMPARED_BYTES: usize = 32;

/// Whether `payload` starts with a CONNECT packet: a length of one to four bytes, then the protocol's name.
pub fn is_connect(payload: &[u8]) -> bool {
    let [0x10, rest @ ..] = payload else { return false };
    let Some(last) = rest.iter().take(4).position(|byte| byte & 0x80 == 0) else { return false };
    let name = &rest[last + 1..];
    name.len() >= 6 && matches!((read_be16(name, 0), &name[2..6]), (4, b"MQTT") | (6, b"MQIs"))
}

#[derive(Default)]
pub struct MqttAnalyzer {
    facts: MqttFacts,
    login: LoginTracker,
    version: u8,
    /// Whether the client's stream has had a violation, after which packet boundaries are in doubt.
    is_broken: bool,
}

impl Analyzer for MqttAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        // A connection that began before the capture is known by its port and a PUBLISH packet.
        let is_midstream = probe.is_tcp()
            && probe.service == Service::None
            && probe.ports[1] == PORT
            && probe.sender == Side::Orig
            && matches!(probe.bytes[0] >> 4, CONNECT | PUBLISH);
        (probe.service == Service::Mqtt || is_midstream).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let mut rest = Cursor(&chunk.bytes[1..]);
        let Some(length) = read_varint(&mut rest) else {
            if chunk.bytes.len() < 5 {
                return chunk.wait_or_skip();
            }
            self.count_violation(chunk, context);
            return chunk.skip();
        };
        let body = get_prefix(rest.0, length);
        if body.len() < length.min(MAX_PARSED_BYTES) && chunk.can_grow && !chunk.follows_gap {
            return Progress::Incomplete;
        }
        let (packet_type, flags) = (chunk.bytes[0] >> 4, chunk.bytes[0] & 15);
        let packet_length = chunk.bytes.len() - rest.0.len() + length;
        if chunk.sender == Side::Resp {
            if let (CONNACK, [_, code, ..]) = (packet_type, body) {
                match code {
                    0 => self.login.end_attempt(true, context),
                    // A bad user name or password, and not authorized, in version 3 and in version 5.
                    4 | 5 | 0x86 | 0x87 => self.login.end_attempt(false, context),
                    _ => self.login.cancel_attempt(),
                }
            }
            return Progress::Consumed(packet_length);
        }
        // A packet that is cut off is valid as far as it goes.
        let is_valid = has_valid_header(packet_type, flags, self.version)
            && self.parse_client_packet(packet_type, Cursor(body), length, context).unwrap_or(body.len() < length);
        if !is_valid {
            self.count_violation(chunk, context);
            return chunk.skip();
        }
        Progress::Consumed(packet_length)
    }

    fn export(&self, flow: &mut Flow) {
        if self.facts != MqttFacts::default() {
            flow.get_facts_mut().mqtt = Some(Box::new(self.facts.clone()));
        }
        self.login.export(LoginProtocol::Mqtt, flow);
    }
}

impl MqttAnalyzer {
    pub(super) fn add_logged(&mut self, logged: &LoggedMqtt, context: &mut Context) {
        match logged {
            LoggedMqtt::Connect { is_accepted } => {
                add_count(&mut self.facts.connects, 1);
                if let Some(is_accepted) = *is_accepted {
                    self.login.start_attempt(Credentials::Opaque);
                    self.login.end_attempt(is_accepted, context);
                }
            }
            LoggedMqtt::Publish { size } => self.count_publish(*size),
            LoggedMqtt::Subscribe { filters } => {
                for filter in filters {
                    self.count_subscription(filter.as_bytes());
                }
            }
            LoggedMqtt::Other => {}
        }
    }

    fn count_publish(&mut self, size: usize) {
        add_count(&mut self.facts.publishes, 1);
        add_count(&mut self.facts.publish_bytes, size);
    }

    fn count_subscription(&mut self, filter: &[u8]) {
        add_count(&mut self.facts.subscriptions, 1);
        add_count(&mut self.facts.wildcards, matches!(filter, b"#" | b"+/#" | b"$SYS/#"));
    }

    fn count_violation(&mut self, chunk: &Chunk, context: &mut Context) {
        if chunk.sender == Side::Orig && !chunk.follows_gap && !std::mem::replace(&mut self.is_broken, true) {
            let start: [u8; COMPARED_BYTES] = std::array::from_fn(|index| chunk.bytes.get(index).copied().unwrap_or(0));
            add_count(&mut self.facts.violations, 1);
            add_count(&mut self.facts.new_violations, context.record_value(start));
        }
    }

    /// Returns whether the packet is valid, or `None` if a field exceeds `body`.
    fn parse_client_packet(
        &mut self,
        packet_type: u8,
        mut body: Cursor,
        length: usize,
        context: &Context,
    ) -> Option<bool> {
        match packet_type {
            CONNECT => self.parse_connect(body, context),
            PUBLISH => {
                let topic = body.read_u16_prefixed()?;
                let has_topic = !topic.is_empty() || self.version == VERSION_5;
                let is_valid = has_topic && is_valid_text(topic) && memchr::memchr2(b'#', b'+', topic).is_none();
                if is_valid {
                    self.count_publish(length);
                }
                Some(is_valid)
            }
            SUBSCRIBE => {
                let _packet_id = body.read_u16()?;
                self.skip_properties(&mut body)?;
                loop {
                    let (filter, options) = (body.read_u16_prefixed()?, body.read_u8()?);
                    if filter.is_empty() || !is_valid_text(filter) || options & 3 == 3 {
                        return Some(false);
                    }
                    self.count_subscription(filter);
                    if body.0.is_empty() {
                        return Some(true);
                    }
                }
            }
            _ => Some(true),
        }
    }

    fn parse_connect(&mut self, mut body: Cursor, context: &Context) -> Option<bool> {
        const RESERVED: usize = 0x01;
        const HAS_WILL: usize = 0x04;
        add_count(&mut self.facts.connects, 1);
        let name = body.read_u16_prefixed()?;
        // A bridge sets the highest bit of the version.
        self.version = body.read_u8()? as u8 & 0x7f;
        let flags = body.read_u8()?;
        self.facts.keep_alive.get_or_insert(body.read_u16()? as u32);
        self.login.start_attempt(Credentials::Opaque);
        self.skip_properties(&mut body)?;
        let client_id = body.read_u16_prefixed()?;
        if flags & HAS_WILL != 0 {
            self.skip_properties(&mut body)?;
            let (_topic, _message) = (body.read_u16_prefixed()?, body.read_u16_prefixed()?);
        }
        // The user name and the password remain.
        self.login.start_attempt(Credentials::Hash(context.tables.compute_hash(body.0)));
        let is_known = matches!((name, self.version), (b"MQIsdp", 3) | (b"MQTT", 3..=5));
        Some(is_known && self.facts.connects == 1 && flags & RESERVED == 0 && is_valid_text(client_id))
    }

    fn skip_properties(&self, body: &mut Cursor) -> Option<()> {
        if self.version == VERSION_5 {
            let length = read_varint(body)?;
            body.take(length)?;
        }
        Some(())
    }
}

/// Whether a client may send this type with these flags. Version 3.1 does not fix the flags.
fn has_valid_header(packet_type: u8, flags: u8, version: u8) -> bool {
    match packet_type {
        0 | CONNACK | SUBACK | UNSUBACK | PINGRESP => false,
        PUBLISH => flags >> 1 & 3 != 3,
        _ if version == 3 => true,
        PUBREL | SUBSCRIBE | UNSUBSCRIBE => flags & 7 == 2,
        _ => flags == 0,
    }
}

fn is_valid_text(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok() && !text.contains(&0)
}

fn read_varint(cursor: &mut Cursor) -> Option<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = cursor.read_u8()?;
        value |= (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
