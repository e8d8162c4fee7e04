//! DHCP: host names, new clients, and the settings that servers assign.

use std::sync::Arc;

use flowwarden_common::text::escape_unprintable;

use super::dhcp_servers::Lease;
use super::logged::LoggedDhcp;
use super::{Analyzer, AnalyzerEvent, Chunk, Context, Probe, Progress, add_count};
use crate::facts::{DhcpFacts, NameSource, to_fact_text};
use crate::wire::{Cursor, read_array, read_be32};
use crate::{Addr, Flow, Mac, Service};

mod field {
    pub const TRANSACTION_ID: usize = 4;
    pub const ASSIGNED_ADDR: usize = 16;
    pub const RELAY_ADDR: usize = 24;
    pub const CLIENT_MAC: usize = 28;
    pub const MAGIC_COOKIE: usize = 236;
    pub const OPTIONS: usize = 240;
}

mod option {
    pub const PAD: u8 = 0;
    pub const SUBNET_MASK: u8 = 1;
    pub const ROUTER: u8 = 3;
    pub const DNS_SERVERS: u8 = 6;
    pub const HOST_NAME: u8 = 12;
    pub const SERVER_ID: u8 = 54;
    pub const PARAMETER_LIST: u8 = 55;
    pub const VENDOR_CLASS: u8 = 60;
    pub const END: u8 = 255;
}

const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const MAGIC_COOKIE: [u8; 4] = [99, 130, 83, 99];
const MAX_VENDOR_CLASS_BYTES: usize = 64;
/// The bits of a MAC address's first byte that mark it as multicast or locally administered.
const NOT_FROM_VENDOR: u8 = 0x03;

pub fn is_dhcp(payload: &[u8]) -> bool {
    matches!(payload, [REQUEST | REPLY, 1, 6, ..])
        && payload.get(field::MAGIC_COOKIE..field::OPTIONS).is_none_or(|cookie| cookie == MAGIC_COOKIE)
}

#[derive(Default)]
pub struct DhcpAnalyzer {
    facts: DhcpFacts,
    /// The host name of the flow's originator.
    orig_name: Option<Arc<str>>,
}

impl Analyzer for DhcpAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.service == Service::Dhcp).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        match chunk.bytes.first_chunk::<{ field::OPTIONS }>() {
            Some(header @ [REQUEST, ..]) => self.parse_request(header, chunk, context),
            Some(header @ [REPLY, ..]) => self.parse_reply(header, chunk, context),
            _ => {}
        }
        chunk.skip()
    }

    fn export(&self, flow: &mut Flow) {
        if let Some(name) = &self.orig_name {
            (flow.orig.name, flow.orig.name_source) = (Some(name.clone()), Some(NameSource::Dhcp));
        }
        if self.facts != DhcpFacts::default() {
            flow.get_facts_mut().dhcp = Some(Box::new(self.facts.clone()));
        }
    }
}

impl DhcpAnalyzer {
    pub(super) fn add_logged(&mut self, logged: &LoggedDhcp, context: &mut Context) {
        add_count(&mut self.facts.requests, logged.request_count);
        add_count(&mut self.facts.leases, logged.lease_count);
        if !logged.vendor_class.is_empty() {
            self.facts.vendor_class = to_fact_text(logged.vendor_class.as_bytes(), MAX_VENDOR_CLASS_BYTES);
        }
        if logged.request_count > 0 && context.tables.record_value(logged.client, context.time) {
            self.count_client(logged.client, false);
        }
    }

    fn count_client(&mut self, client: Mac, has_generated_request: bool) {
        add_count(&mut self.facts.clients, 1);
        add_count(&mut self.facts.generated_clients, has_generated_request || client.0[0] & NOT_FROM_VENDOR != 0);
    }

    fn parse_request(&mut self, header: &[u8], chunk: &Chunk, context: &mut Context) {
        let client = Mac(read_array(header, field::CLIENT_MAC));
        add_count(&mut self.facts.requests, 1);
        let name = find_option(chunk, option::HOST_NAME).and_then(|name| name.split(|&byte| byte == 0).next());
        if let Some(name) = name.filter(|name| !name.is_empty()) {
            let name: Arc<str> = escape_unprintable(name).into();
            context.tables.events.push(AnalyzerEvent::DeviceName(client, name.clone()));
            if context.orig_mac == Some(client) {
                self.orig_name = Some(name);
            }
        }
        if let Some(class) = find_option(chunk, option::VENDOR_CLASS) {
            self.facts.vendor_class = to_fact_text(class, MAX_VENDOR_CLASS_BYTES);
        }
        if context.tables.record_value(client, context.time) {
            let is_relayed = read_be32(header, field::RELAY_ADDR) != 0;
            let is_foreign = !is_relayed && context.sender_mac.is_some_and(|mac| mac != client);
            let asks_nothing = has_all_options(chunk) && find_option(chunk, option::PARAMETER_LIST).is_none();
            self.count_client(client, is_foreign || asks_nothing);
        }
    }

    fn parse_reply(&mut self, header: &[u8], chunk: &Chunk, context: &mut Context) {
        let assigned = read_be32(header, field::ASSIGNED_ADDR);
        // A boot server's offer, a refusal and the answer to DHCPINFORM assign no address.
        if assigned == 0 {
            return;
        }
        let read_lowest_addr = |code| find_option(chunk, code)?.as_chunks().0.iter().copied().map(Addr::v4).min();
        add_count(&mut self.facts.leases, 1);
        (self.facts.router, self.facts.dns_server) =
            (read_lowest_addr(option::ROUTER), read_lowest_addr(option::DNS_SERVERS));
        // A lease that is cut off may lack settings that the server did send.
        let Some(server) = read_lowest_addr(option::SERVER_ID).filter(|_| has_all_options(chunk)) else {
            return;
        };
        let mask = find_option(chunk, option::SUBNET_MASK).and_then(|mask| mask.try_into().ok());
        let lease = Lease {
            time: context.time,
            server,
            server_mac: context.sender_mac,
            transaction: (read_be32(header, field::TRANSACTION_ID), Mac(read_array(header, field::CLIENT_MAC))),
            subnet: mask.map(|mask| assigned & u32::from_be_bytes(mask)),
            router: self.facts.router,
            dns_server: self.facts.dns_server,
        };
        let conflict = context.tables.dhcp_servers.record_lease(lease);
        context.tables.events.extend(conflict.map(|record| AnalyzerEvent::LinkRecord(Box::new(record))));
    }
}

/// Whether the capture has every option, even if it lacks the padding after them.
fn has_all_options(chunk: &Chunk) -> bool {
    chunk.bytes.len() == chunk.length || find_option(chunk, option::END).is_some()
}

fn find_option<'a>(chunk: &Chunk<'a>, expected_code: u8) -> Option<&'a [u8]> {
    let mut options = Cursor(chunk.bytes.get(field::OPTIONS..)?);
    loop {
        match options.read_u8()? as u8 {
            option::PAD => {}
            option::END => return (expected_code == option::END).then_some(&[]),
            code if code == expected_code => return options.read_u8_prefixed(),
            _ => _ = options.read_u8_prefixed()?,
        }
    }
}
