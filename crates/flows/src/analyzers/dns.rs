//! DNS over UDP and TCP: names, response codes, the volume of subdomains, and responses matched to their queries.

use compact_str::CompactString;
use flowwarden_common::text::escape_unprintable;
use flowwarden_common::time::{Micros, SECOND};
use smallvec::SmallVec;

use super::dns_message::{MAX_NAME_BYTES, Message, NXDOMAIN, TYPE_AAAA};
use super::logged::LoggedDns;
use super::{Analyzer, Chunk, Context, Probe, Progress, add_count};
use crate::facts::{DnsFacts, MAX_FACT_TEXT_BYTES, to_fact_text};
use crate::wire::Cursor;
use crate::{Addr, Flow, Service};

const MAX_PENDING_QUERIES: usize = 8;
const MAX_DOMAINS: usize = 4;
/// A query that is seen again this soon was forwarded or duplicated by the network, not retried by the client.
const MAX_COPY_DELAY: Micros = SECOND / 10;
/// A later response belongs to another query with the same id.
const RESPONSE_TIMEOUT: Micros = 5 * SECOND;
/// A last label that is longer, and is in no public suffix, is data and not a private top-level domain.
const MAX_PRIVATE_SUFFIX_BYTES: usize = 15;

pub struct DnsAnalyzer {
    is_tcp: bool,
    /// Whether the names are those of the Internet, not of LLMNR or NetBIOS.
    is_global: bool,
    facts: DnsFacts,
    unknown_name: CompactString,
    queries: SmallVec<[PendingQuery; 1]>,
    domains: SmallVec<[DomainVolume; 1]>,
}

struct PendingQuery {
    /// The hash of its id, name and type.
    key: u64,
    time: Micros,
    is_repeated: bool,
    is_copied: bool,
    /// The lowest address of its first answer.
    answer: Option<Addr>,
}

/// The new subdomains of one registered domain.
#[derive(Default)]
struct DomainVolume {
    domain: CompactString,
    subdomains: u32,
    bytes: u32,
    data_queries: u32,
    resolved: u32,
}

impl Analyzer for DnsAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.service == Service::Dns).then(|| Self::new(probe.is_tcp(), probe.ports))
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        if !self.is_tcp {
            self.parse_message(chunk.bytes, context);
            return chunk.skip();
        }
        let mut rest = Cursor(chunk.bytes);
        let Some(length) = rest.read_u16() else { return chunk.wait_or_skip() };
        if rest.0.len() < length && chunk.can_grow {
            return Progress::Incomplete;
        }
        self.parse_message(super::get_prefix(rest.0, length), context);
        Progress::Consumed(2 + length)
    }

    fn export(&self, flow: &mut Flow) {
        let mut facts = Box::new(self.facts.clone());
        if let Some(volume) = self.domains.iter().max_by_key(|volume| volume.bytes) {
            facts.domain = volume.domain.clone();
            (facts.subdomains, facts.subdomain_bytes) = (volume.subdomains, volume.bytes);
            (facts.data_queries, facts.resolved) = (volume.data_queries, volume.resolved);
        }
        flow.get_facts_mut().dns = Some(facts);
        if !self.unknown_name.is_empty() {
            flow.extra.get_or_insert_default().unknown_name = self.unknown_name.clone();
        }
    }
}

impl DnsAnalyzer {
    fn new(is_tcp: bool, ports: [u16; 2]) -> Self {
        Self {
            is_tcp,
            is_global: !ports.contains(&137) && !ports.contains(&5355),
            facts: DnsFacts::default(),
            unknown_name: CompactString::default(),
            queries: SmallVec::new(),
            domains: SmallVec::new(),
        }
    }

    pub(super) fn for_log(ports: [u16; 2]) -> Self {
        Self::new(false, ports)
    }

    pub(super) fn add_logged(&mut self, logged: &LoggedDns, context: &mut Context) {
        add_count(&mut self.facts.queries, logged.has_query);
        if logged.has_response {
            self.count_response(logged.response_code);
        }
        let name = super::get_prefix(&logged.name, MAX_NAME_BYTES);
        if name.is_empty() {
            return;
        }
        self.record_question(name, logged.query_type);
        // A response that Zeek could not match has no type.
        let key = context.tables.compute_hash((logged.id, name));
        if logged.has_query {
            if logged.id.is_some() {
                self.record_query(key, context.time);
            }
            self.record_name(name, logged.query_type, context);
        }
        if logged.has_response {
            self.record_response(key, name, logged.response_code, &logged.addresses, context.time);
        }
    }

    fn parse_message(&mut self, bytes: &[u8], context: &mut Context) {
        let Some(message) = Message::parse(bytes, true) else { return };
        if message.is_response() {
            self.count_response(message.response_code());
        } else {
            add_count(&mut self.facts.queries, 1);
        }
        let Some((name, query_type)) = message.read_first_question().filter(|_| message.question_count() == 1) else {
            return;
        };
        self.record_question(&name, query_type);
        let key = context.tables.compute_hash((message.id(), &name[..], query_type));
        if message.is_response() {
            let addresses: SmallVec<[Addr; 16]> = message.answer_addresses().collect();
            // The features count named peers, and were defined on UDP only.
            if !self.is_tcp && message.response_code() != NXDOMAIN {
                context.tables.report_answers(&name, &addresses);
            }
            self.record_response(key, &name, message.response_code(), &addresses, context.time);
        } else {
            self.record_query(key, context.time);
            self.record_name(&name, query_type, context);
        }
    }

    fn count_response(&mut self, response_code: u8) {
        add_count(&mut self.facts.responses, 1);
        add_count(&mut self.facts.nxdomains, response_code == NXDOMAIN);
        self.facts.response_code.get_or_insert(response_code.into());
    }

    fn record_question(&mut self, name: &[u8], query_type: Option<u16>) {
        if self.facts.query.is_empty() {
            self.facts.query = to_fact_text(name, MAX_FACT_TEXT_BYTES);
            self.facts.query_type = query_type.map(u32::from);
        }
    }

    fn record_name(&mut self, name: &[u8], query_type: Option<u16>, context: &mut Context) {
        // A client asks for several types of one name, of which only some have an answer.
        let is_service_binding = matches!(query_type, Some(64 | 65));
        if self.is_global && !is_service_binding && context.record_value((name, query_type == Some(TYPE_AAAA))) {
            self.count_subdomain(name, query_type);
        }
    }

    fn record_query(&mut self, key: u64, time: Micros) {
        if let Some(query) =
            self.queries.iter_mut().find(|query| query.key == key && time - query.time < MAX_COPY_DELAY)
        {
            query.is_copied = true;
            return;
        }
        let count_before = self.queries.len();
        self.queries.retain(|query| query.key != key);
        let is_repeated = self.queries.len() < count_before;
        if self.queries.len() == MAX_PENDING_QUERIES {
            self.queries.remove(0);
        }
        self.queries.push(PendingQuery { key, time, is_repeated, is_copied: false, answer: None });
    }

    fn record_response(&mut self, key: u64, name: &[u8], response_code: u8, addresses: &[Addr], time: Micros) {
        // The features count unknown names, and were defined on UDP only.
        if !self.is_tcp && response_code == NXDOMAIN {
            self.unknown_name = escape_unprintable(name).into();
        }
        let Some(&lowest) = addresses.iter().min() else { return };
        self.facts.answer.get_or_insert(addresses[0]);
        if !lowest.is_private()
            && let Some(volume) = self.domains.iter_mut().find(|volume| name.ends_with(volume.domain.as_bytes()))
        {
            add_count(&mut volume.resolved, 1);
        }
        // A repeated query may reach two servers, whose answers may differ.
        let is_match =
            |query: &&mut PendingQuery| query.key == key && !query.is_repeated && time - query.time < RESPONSE_TIMEOUT;
        let Some(query) = self.queries.iter_mut().find(is_match) else { return };
        let first = *query.answer.get_or_insert(lowest);
        let is_explained = query.is_copied && first.is_private() == lowest.is_private();
        if !is_explained && !addresses.contains(&first) {
            add_count(&mut self.facts.conflicts, 1);
            self.facts.conflict_name = to_fact_text(name, MAX_FACT_TEXT_BYTES);
            (self.facts.conflict_first, self.facts.conflict_second) = (Some(first), Some(lowest));
            query.is_repeated = true;
        }
    }

    fn count_subdomain(&mut self, name: &[u8], query_type: Option<u16>) {
        let Some((domain, subdomain_bytes)) = split_subdomain(name) else { return };
        let domain = to_fact_text(domain, MAX_FACT_TEXT_BYTES);
        let index = self.domains.iter().position(|volume| volume.domain == domain).unwrap_or_else(|| {
            if self.domains.len() == MAX_DOMAINS {
                self.domains.sort_by_key(|volume| std::cmp::Reverse(volume.bytes));
                self.domains.pop();
            }
            self.domains.push(DomainVolume { domain, ..DomainVolume::default() });
            self.domains.len() - 1
        });
        let volume = &mut self.domains[index];
        add_count(&mut volume.subdomains, 1);
        add_count(&mut volume.bytes, subdomain_bytes);
        // Service discovery and mail policies use these types too, under labels that start with an underscore.
        let is_service_name = name.starts_with(b"_") || super::contains(name, "._");
        add_count(&mut volume.data_queries, query_type.is_some_and(can_return_data) && !is_service_name);
    }
}

/// CNAME, NULL, MX, TXT, KEY, SRV and the types for private use.
fn can_return_data(query_type: u16) -> bool {
    matches!(query_type, 5 | 10 | 15 | 16 | 25 | 33 | 65_280..)
}

/// The registered domain of `name` and the length of what precedes it; `None` if nothing does, or for a reverse lookup.
fn split_subdomain(name: &[u8]) -> Option<(&[u8], usize)> {
    let suffix = psl::suffix(name)?;
    if !suffix.is_known() && suffix.as_bytes().len() > MAX_PRIVATE_SUFFIX_BYTES {
        return Some((b".", name.len()));
    }
    let domain_length = psl::domain(name).filter(|_| !name.ends_with(b".arpa"))?.as_bytes().len();
    let subdomain_length = name.len().checked_sub(domain_length + 1)?;
    Some((&name[subdomain_length + 1..], subdomain_length))
}

/// The registered domain of a lower-case host name, by the public suffix list with its private section.
pub fn get_registered_domain(name: &str) -> Option<&str> {
    psl::domain_str(name)
}
