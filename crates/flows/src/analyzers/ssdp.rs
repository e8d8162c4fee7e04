//! SSDP: the device or service types, and the product, in a flow's first messages.

use super::http_head::{self, Head};
use super::mdns::MAX_SERVICE_LIST_BYTES;
use super::{Analyzer, Chunk, Context, Probe, Progress};
use crate::facts::{DiscoveryFacts, add_to_list, to_fact_text};
use crate::{Flow, Service};

const MAX_MESSAGES: u8 = 4;
const MAX_TEXT_BYTES: usize = 100;

#[derive(Default)]
pub struct SsdpAnalyzer {
    facts: DiscoveryFacts,
    message_count: u8,
}

impl Analyzer for SsdpAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.service == Service::Ssdp).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, _: &mut Context) -> Progress {
        let mut headers = http_head::EMPTY_HEADERS;
        if let Some(head) = Head::parse(chunk, &mut headers) {
            // A `uuid:` target identifies one device, not a type.
            let target = head.get_header("st").or_else(|| head.get_header("nt"));
            if let Some(target) = target.filter(|target| !target.starts_with(b"uuid:")) {
                add_to_list(&mut self.facts.services, to_fact_text(target, MAX_TEXT_BYTES), MAX_SERVICE_LIST_BYTES);
            }
            if let Some(product) = head.get_header("server").filter(|_| self.facts.product.is_empty()) {
                self.facts.product = to_fact_text(product, MAX_TEXT_BYTES);
            }
        }
        self.message_count += 1;
        if self.message_count == MAX_MESSAGES { Progress::Done } else { chunk.skip() }
    }

    fn export(&self, flow: &mut Flow) {
        if self.facts != DiscoveryFacts::default() {
            flow.get_facts_mut().discovery = Some(Box::new(self.facts.clone()));
        }
    }
}
