//! Multicast DNS: the service types, the host name and the model in a flow's first messages.

use compact_str::CompactString;
use flowwarden_common::text::escape_unprintable;

use super::dns_message::{Message, NXDOMAIN, TYPE_A, TYPE_AAAA};
use super::{Analyzer, Chunk, Context, Probe, Progress};
use crate::facts::{DiscoveryFacts, add_to_list, to_fact_text};
use crate::wire::Cursor;
use crate::{Flow, Service};

const PORT: u16 = 5353;
const MAX_DESCRIBED_MESSAGES: u8 = 4;
const MAX_DESCRIBED_RECORDS: usize = 8;
pub const MAX_SERVICE_LIST_BYTES: usize = 200;
const TYPE_TXT: u16 = 16;
/// The TXT keys under which Apple, HomeKit and Cast devices, and printers, state their model.
const MODEL_KEYS: [&[u8]; 4] = [b"model=", b"md=", b"ty=", b"usb_MDL="];
const MAX_NAME_BYTES: usize = 80;

#[derive(Default)]
pub struct MdnsAnalyzer {
    facts: DiscoveryFacts,
    unknown_name: CompactString,
    described_count: u8,
}

impl Analyzer for MdnsAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.service == Service::Dns && !probe.is_tcp() && probe.uses_port(PORT) && !probe.uses_port(53))
            .then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let Some(message) = Message::parse(chunk.bytes, true) else { return chunk.skip() };
        // A response to a one-shot query repeats the question, as in unicast DNS.
        if message.is_response()
            && message.question_count() == 1
            && let Some((name, _)) = message.read_first_question()
        {
            match message.response_code() == NXDOMAIN {
                true => self.unknown_name = escape_unprintable(&name).into(),
                false => context.tables.report_answers(&name, &Vec::from_iter(message.answer_addresses())),
            }
        }
        if self.described_count < MAX_DESCRIBED_MESSAGES {
            self.described_count += 1;
            self.describe_message(&message);
        }
        chunk.skip()
    }

    fn export(&self, flow: &mut Flow) {
        if self.facts != DiscoveryFacts::default() {
            flow.get_facts_mut().discovery = Some(Box::new(self.facts.clone()));
        }
        if !self.unknown_name.is_empty() {
            flow.extra.get_or_insert_default().unknown_name = self.unknown_name.clone();
        }
    }
}

impl MdnsAnalyzer {
    fn describe_message(&mut self, message: &Message) {
        if let Some((name, _)) = message.read_first_question() {
            self.add_service(&name);
        }
        for record in message.answers().take(if message.is_response() { MAX_DESCRIBED_RECORDS } else { 0 }) {
            let Some(name) = message.read_name(record.name_offset) else { continue };
            match record.record_type {
                TYPE_A | TYPE_AAAA => self.facts.host = to_fact_text(&name, MAX_NAME_BYTES),
                TYPE_TXT => {
                    self.add_service(&name);
                    self.add_model(record.data);
                }
                _ => self.add_service(&name),
            }
        }
    }

    fn add_model(&mut self, txt_data: &[u8]) {
        let mut rest = Cursor(txt_data);
        let entries = std::iter::from_fn(|| rest.read_u8_prefixed());
        let mut models = entries.filter_map(|entry| MODEL_KEYS.iter().find_map(|key| entry.strip_prefix(*key)));
        // AirPlay's audio service uses `md` for a list of numbers.
        if let Some(model) = models.find(|model| model.iter().any(u8::is_ascii_alphabetic)) {
            self.facts.product = to_fact_text(model, MAX_NAME_BYTES);
        }
    }

    /// Adds the `_service._tcp` of a name, without the instance before it.
    fn add_service(&mut self, name: &[u8]) {
        let Some(name) = name.strip_suffix(b".local") else { return };
        let mut labels = name.rsplit(|&byte| byte == b'.');
        if let (Some(transport @ (b"_tcp" | b"_udp")), Some(service)) = (labels.next(), labels.next()) {
            let service_type = &name[name.len() - transport.len() - 1 - service.len()..];
            add_to_list(&mut self.facts.services, to_fact_text(service_type, MAX_NAME_BYTES), MAX_SERVICE_LIST_BYTES);
        }
    }
}
