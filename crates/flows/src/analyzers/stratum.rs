//! Mining protocols: Stratum's lines of JSON-RPC, and the same calls over HTTP.
//!
//! Messages are searched and not parsed as JSON, because captures often cut them short.

use super::{Analyzer, Chunk, Context, Probe, Progress, add_count, contains, get_prefix};
use crate::Flow;
use crate::facts::{Side, StratumFacts};

const MAX_INSPECTED_BYTES: usize = 1024;
const CLIENT_METHODS: &[&str] = &[
    "mining.subscribe",
    "mining.authorize",
    "mining.configure",
    "mining.extranonce.subscribe",
    "mining.hello",
    "mining.submit",
    "eth_submitLogin",
    "eth_getWork",
    "eth_submitWork",
    "eth_submitHashrate",
    "getwork",
    "getblocktemplate",
];
/// The analyzer ends after this many messages if none was of a mining protocol.
const MAX_OTHER_MESSAGES: u8 = 8;

#[derive(Default)]
pub struct StratumAnalyzer {
    facts: StratumFacts,
    other_count: u8,
}

impl Analyzer for StratumAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.is_tcp() && probe.bytes.starts_with(b"{") && read_method(probe.bytes).is_some()).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, _: &mut Context) -> Progress {
        let (line, length) = match chunk.split_line() {
            Some(line) => line,
            None if chunk.can_grow && !chunk.bytes.ends_with(b"}") => return Progress::Incomplete,
            None => (chunk.bytes, chunk.length),
        };
        count_message(&mut self.facts, chunk.sender, line);
        if self.facts == StratumFacts::default() {
            self.other_count += 1;
        }
        if self.other_count == MAX_OTHER_MESSAGES { Progress::Done } else { Progress::Consumed(length) }
    }

    fn export(&self, flow: &mut Flow) {
        export_facts(&self.facts, flow);
    }
}

pub fn export_facts(facts: &StratumFacts, flow: &mut Flow) {
    if *facts != StratumFacts::default() {
        flow.get_facts_mut().stratum = Some(Box::new(facts.clone()));
    }
}

/// Counts a JSON-RPC message if it belongs to a mining protocol.
pub fn count_message(facts: &mut StratumFacts, sender: Side, message: &[u8]) {
    let message = get_prefix(message, MAX_INSPECTED_BYTES);
    let method = read_method(message).unwrap_or_default();
    let has_keys = |keys: &[&str]| keys.iter().all(|key| contains(message, key));
    if sender == Side::Resp {
        let is_job = method == b"mining.notify"
            || has_keys(&["\"blob\"", "\"job_id\""])
            || has_keys(&["\"job\"", "\"blob\""])
            || (facts.requests > 0 && (has_keys(&["\"target\""]) || has_keys(&["\"result\":[\"0x"])));
        add_count(&mut facts.jobs, is_job);
        return;
    }
    // Monero's methods have common names, and are known by their parameters.
    let known_method = match method {
        b"login" if has_keys(&["\"login\":", "\"pass\""]) => Some("login"),
        b"submit" if has_keys(&["\"job_id\"", "\"nonce\""]) => Some("submit"),
        _ => CLIENT_METHODS.iter().copied().find(|known| known.as_bytes() == method),
    };
    if let Some(known_method) = known_method {
        add_count(&mut facts.requests, 1);
        if facts.method.is_empty() {
            facts.method = known_method.into();
        }
    }
}

/// The value of the key `method`.
fn read_method(message: &[u8]) -> Option<&[u8]> {
    const KEY: &[u8] = b"\"method\"";
    let rest = &message[memchr::memmem::find(message, KEY)? + KEY.len()..];
    let value = rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"\"")?;
    Some(&value[..memchr::memchr(b'"', value)?])
}
