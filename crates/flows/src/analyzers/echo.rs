//! ICMP echo: the sizes of payloads, whether they change, and whether replies repeat their requests.

use smallvec::SmallVec;

use super::content::is_text;
use super::{Analyzer, Chunk, Context, Probe, Progress, add_count, get_prefix};
use crate::facts::EchoFacts;
use crate::{Flow, Protocol};

const MAX_SIZES: usize = 16;
const MAX_PENDING_REQUESTS: usize = 8;
/// Ping programs put a timestamp and their own identifier in this many first bytes, and a fixed pattern after it.
const VARIABLE_BYTES: usize = 24;
const SAMPLE_BYTES: usize = 32;
/// A shorter payload is not compared with the previous one.
const MIN_SAMPLE_BYTES: usize = 8;
/// Some servers truncate their replies, so only this many bytes are compared with the request.
const ECHOED_BYTES: usize = 48;

/// Whether an ICMP flow whose originator has this type consists of echo messages.
pub fn is_echo(protocol: Protocol, icmp_type: u16) -> bool {
    matches!((protocol, icmp_type), (Protocol::ICMP, 0 | 8) | (Protocol::ICMP6, 128 | 129))
}

#[derive(Default)]
pub struct EchoAnalyzer {
    facts: EchoFacts,
    sizes: SmallVec<[u32; 4]>,
    /// The identifier with the sequence number, and the hash of the payload, of the latest requests.
    requests: SmallVec<[(u32, u32); 2]>,
    /// A part of each side's previous payload.
    samples: [SmallVec<[u8; SAMPLE_BYTES]>; 2],
}

impl Analyzer for EchoAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        is_echo(probe.protocol, probe.ports[0]).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let ((icmp_type, sequence), size) = (context.icmp_header, chunk.length as u32);
        if self.sizes.len() < MAX_SIZES && !self.sizes.contains(&size) {
            self.sizes.push(size);
        }
        (self.facts.sizes, self.facts.max_bytes) = (self.sizes.len() as u32, self.facts.max_bytes.max(size));
        let hash = context.tables.compute_hash(get_prefix(chunk.bytes, ECHOED_BYTES)) as u32;
        if matches!(icmp_type, 8 | 128) {
            add_count(&mut self.facts.requests, 1);
            if self.requests.len() == MAX_PENDING_REQUESTS {
                self.requests.remove(0);
            }
            self.requests.push((sequence, hash));
        } else {
            add_count(&mut self.facts.replies, 1);
            if self.requests.contains(&(sequence, hash)) {
                return chunk.skip();
            }
            add_count(&mut self.facts.mismatches, self.requests.iter().any(|(known, _)| *known == sequence));
        }
        self.compare_with_previous(chunk);
        chunk.skip()
    }

    fn export(&self, flow: &mut Flow) {
        flow.get_facts_mut().echo = Some(Box::new(self.facts.clone()));
    }
}

impl EchoAnalyzer {
    fn compare_with_previous(&mut self, chunk: &Chunk) {
        // Text has no binary timestamp to skip.
        let has_text = is_text(get_prefix(chunk.bytes, SAMPLE_BYTES));
        let start = if has_text { 0 } else { VARIABLE_BYTES };
        let sample = get_prefix(chunk.bytes.get(start..).unwrap_or_default(), SAMPLE_BYTES);
        if sample.len() < MIN_SAMPLE_BYTES {
            return;
        }
        let previous = std::mem::replace(&mut self.samples[chunk.sender as usize], sample.into());
        let different_count = sample.iter().zip(&previous).filter(|(new, old)| new != old).count();
        if 2 * different_count > sample.len().min(previous.len()) {
            add_count(&mut self.facts.changes, 1);
            add_count(&mut self.facts.text_changes, is_text(sample));
        }
    }
}
