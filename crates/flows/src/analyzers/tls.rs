//! TLS: the records that carry the unencrypted part of the handshake.

use std::sync::Arc;

use flowwarden_common::text::escape_unprintable;

use super::tls_handshake::{self, CERTIFICATE, CLIENT_HELLO, ClientHello, HEADER_BYTES, SERVER_HELLO};
use super::{Analyzer, Chunk, Context, Probe, Progress, get_prefix};
use crate::facts::{NameSource, TlsFacts};
use crate::wire::read_be16;
use crate::{Flow, Service};

const RECORD_HEADER_BYTES: usize = 5;
const HANDSHAKE_RECORD: u8 = 22;
const TLS_1_3: u16 = 0x0304;
/// The analyzer gives up after this many records or unparsable chunks.
const MAX_RECORDS: u8 = 32;

pub fn is_handshake(payload: &[u8]) -> bool {
    matches!(payload, [HANDSHAKE_RECORD, 3, 0..=4, _, _, CLIENT_HELLO | SERVER_HELLO, ..])
}

pub struct TlsAnalyzer {
    facts: TlsFacts,
    /// The server name, if it is in the hello's first segment. Only that one names an endpoint, because the features
    /// count named peers and must keep their values.
    endpoint_name: Option<Arc<str>>,
    record_count: u8,
}

impl Analyzer for TlsAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.service == Service::Tls && is_handshake(probe.bytes)).then(|| {
            let body = probe.bytes.get(RECORD_HEADER_BYTES + HEADER_BYTES..);
            let hello = body.filter(|_| probe.bytes[RECORD_HEADER_BYTES] == CLIENT_HELLO).and_then(ClientHello::parse);
            let endpoint_name = hello.and_then(|hello| hello.read_server_name());
            let endpoint_name = endpoint_name.map(|name| escape_unprintable(&name).into());
            Self { facts: TlsFacts::default(), endpoint_name, record_count: 0 }
        })
    }

    fn parse(&mut self, chunk: &Chunk, _: &mut Context) -> Progress {
        // A message may span records. They stay in the stream's buffer until it is complete.
        let (mut rest, mut record_bytes) = (chunk.bytes, 0);
        let mut fragments = std::borrow::Cow::Borrowed(&[][..]);
        let progress = loop {
            let Some((header, body)) = rest.split_first_chunk::<RECORD_HEADER_BYTES>() else { break None };
            if header[..2] != [HANDSHAKE_RECORD, 3] {
                // What follows is encrypted. The client may send it before the server's certificate has been seen.
                break Some(if self.facts.version.is_some() { Progress::Done } else { chunk.skip() });
            }
            let length = usize::from(read_be16(header, 3));
            let fragment = get_prefix(body, length);
            match fragments.is_empty() {
                true => fragments = fragment.into(),
                false => fragments.to_mut().extend_from_slice(fragment),
            }
            (rest, record_bytes) = (&body[fragment.len()..], record_bytes + RECORD_HEADER_BYTES + length);
            if fragment.len() < length {
                break None;
            }
            if ends_with_complete_message(&fragments) {
                break Some(Progress::Consumed(record_bytes));
            }
        };
        if progress.is_none() && chunk.can_grow {
            return Progress::Incomplete;
        }
        self.record_count += 1;
        if self.parse_messages(&fragments) || self.record_count == MAX_RECORDS {
            return Progress::Done;
        }
        progress.unwrap_or(Progress::Consumed(record_bytes.max(chunk.length)))
    }

    fn export(&self, flow: &mut Flow) {
        if let Some(name) = self.endpoint_name.as_ref().filter(|_| flow.resp.name.is_none()) {
            (flow.resp.name, flow.resp.name_source) = (Some(name.clone()), Some(NameSource::ServerName));
        }
        if self.facts != TlsFacts::default() {
            flow.get_facts_mut().tls = Some(Box::new(self.facts.clone()));
        }
    }
}

fn ends_with_complete_message(mut messages: &[u8]) -> bool {
    while let Some(rest) =
        tls_handshake::read_body_length(messages).and_then(|length| messages.get(HEADER_BYTES + length..))
    {
        messages = rest;
    }
    messages.is_empty()
}

impl TlsAnalyzer {
    pub(super) fn from_logged(facts: TlsFacts) -> Self {
        let endpoint_name = (!facts.server_name.is_empty()).then(|| facts.server_name.as_str().into());
        Self { facts, endpoint_name, record_count: 0 }
    }

    /// Parses handshake messages, the last of which may be cut off. Returns whether nothing visible can follow.
    fn parse_messages(&mut self, mut messages: &[u8]) -> bool {
        while let Some(length) = tls_handshake::read_body_length(messages) {
            let body = get_prefix(&messages[HEADER_BYTES..], length);
            let is_complete = body.len() == length;
            match messages[0] {
                CLIENT_HELLO if self.facts.fingerprint.is_empty() => {
                    if let Some(hello) = ClientHello::parse(body) {
                        hello.export(is_complete.then_some('t'), &mut self.facts);
                    }
                }
                SERVER_HELLO if is_complete => {
                    self.facts.version = tls_handshake::parse_server_version(body).map(u32::from);
                    if self.facts.version == Some(TLS_1_3.into()) {
                        return true;
                    }
                }
                CERTIFICATE if self.facts.version.is_some() => {
                    if let Some(der) = tls_handshake::find_leaf_certificate(body) {
                        tls_handshake::export_certificate(der, &mut self.facts);
                    }
                    return true;
                }
                _ => {}
            }
            messages = &messages[HEADER_BYTES + body.len()..];
        }
        false
    }
}
