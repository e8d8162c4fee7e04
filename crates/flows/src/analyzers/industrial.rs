//! Counts requests and errors for the analyzers of the industrial protocols.

use std::hash::Hash;

use super::{Chunk, Context, Progress, add_count, get_prefix};
use crate::Flow;
use crate::facts::{IndustrialFacts, IndustrialProtocol, add_to_list};

const MAX_FUNCTION_LIST_BYTES: usize = 200;
/// The part of a message that is buffered and parsed. The rest is skipped.
const MAX_PARSED_BYTES: usize = 512;

/// What a request does to the controller.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// It reads, or manages the session.
    None,
    Write,
    /// It stops, restarts or silences the controller.
    Control,
}

#[derive(Default)]
pub struct RequestTracker {
    facts: IndustrialFacts,
    /// One bit for each function code.
    functions: [u64; 4],
    /// The requests with a new target among the latest ones that have no response yet.
    pending_new_count: u8,
}

impl RequestTracker {
    /// Counts a request. `target` identifies what it addresses, without any value that it writes.
    pub fn add_request(&mut self, function: u8, effect: Effect, target: impl Hash, context: &mut Context) {
        self.functions[usize::from(function / 64)] |= 1 << (function % 64);
        let is_new = context.record_value((function, target));
        self.pending_new_count = if is_new { self.pending_new_count.saturating_add(1) } else { 0 };
        add_count(&mut self.facts.requests, 1);
        add_count(&mut self.facts.new_targets, is_new);
        add_count(&mut self.facts.writes, effect == Effect::Write);
        add_count(&mut self.facts.controls, effect == Effect::Control);
    }

    pub fn add_response(&mut self, is_error: bool) {
        add_count(&mut self.facts.errors, is_error);
        add_count(&mut self.facts.invalid_targets, is_error && self.pending_new_count > 0);
        self.pending_new_count = self.pending_new_count.saturating_sub(1);
    }

    pub fn export(&self, protocol: IndustrialProtocol, flow: &mut Flow) {
        let mut facts = Box::new(IndustrialFacts { protocol: Some(protocol), ..self.facts.clone() });
        for function in (0..256).filter(|function| self.functions[function / 64] >> (function % 64) & 1 == 1) {
            add_to_list(&mut facts.functions, function, MAX_FUNCTION_LIST_BYTES);
        }
        flow.get_facts_mut().industrial = Some(facts);
    }
}

/// Passes the message of `length` bytes at the start of `chunk` to `parse`, once enough of it has arrived.
pub fn parse_frame(chunk: &Chunk, length: usize, parse: impl FnOnce(&[u8]) -> Option<()>) -> Progress {
    if chunk.can_grow && chunk.bytes.len() < length.min(MAX_PARSED_BYTES) {
        return Progress::Incomplete;
    }
    parse(get_prefix(chunk.bytes, length));
    Progress::Consumed(length)
}
