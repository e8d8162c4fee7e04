//! The DHCP servers that have been seen, and the `dhcp-conflict` records of two that serve the same clients.

use flowwarden_common::time::{HOUR, MINUTE, Micros};

use crate::facts::DhcpFacts;
use crate::{Addr, Flow, FlowEndpoint, Mac, Service};

/// The least recently active server is evicted beyond this.
const MAX_SERVERS: usize = 64;
/// A server that has been silent for longer may have been replaced.
const ACTIVE_PERIOD: Micros = HOUR;
/// The maximum time between two answers to one request.
const TRANSACTION_TIMEOUT: Micros = MINUTE;
/// The minimum interval between records of one server.
const REPORT_INTERVAL: Micros = MINUTE;

/// An offer or an acknowledgement.
#[derive(Clone, Copy)]
pub struct Lease {
    pub time: Micros,
    pub server: Addr,
    pub server_mac: Option<Mac>,
    /// The transaction id and the client.
    pub transaction: (u32, Mac),
    pub subnet: Option<u32>,
    pub router: Option<Addr>,
    pub dns_server: Option<Addr>,
}

impl Lease {
    /// Whether another server gave the same clients other settings. A failover pair gives the same ones.
    fn conflicts_with(&self, earlier: &Self) -> bool {
        let age = self.time - earlier.time;
        let is_same_transaction = self.transaction == earlier.transaction && age < TRANSACTION_TIMEOUT;
        let is_same_subnet = self.subnet.is_some() && self.subnet == earlier.subnet && age < ACTIVE_PERIOD;
        let has_other_router = self.router != earlier.router;
        // One server may give each client its own DNS server, so that is compared within a transaction only.
        (is_same_transaction && (has_other_router || self.dns_server != earlier.dns_server))
            || (is_same_subnet && has_other_router && self.server != earlier.server)
    }

    fn is_from_same_server(&self, other: &Self) -> bool {
        (self.server, self.server_mac) == (other.server, other.server_mac)
    }

    fn to_endpoint(self) -> FlowEndpoint {
        FlowEndpoint { addr: self.server, port: 67, local: true, mac: self.server_mac, ..FlowEndpoint::default() }
    }
}

struct Server {
    latest: Lease,
    reported_at: Option<Micros>,
}

/// The servers in the order in which they were first seen.
#[derive(Default)]
pub struct DhcpServerTable(Vec<Server>);

impl DhcpServerTable {
    /// Records `lease`. Returns a record if it conflicts with another server's; its originator is the newer server.
    pub fn record_lease(&mut self, lease: Lease) -> Option<Flow> {
        let known_index = self.0.iter().position(|server| server.latest.is_from_same_server(&lease));
        if known_index.is_none() {
            if self.0.len() == MAX_SERVERS {
                let oldest_index = (0..MAX_SERVERS).min_by_key(|&index| self.0[index].latest.time)?;
                self.0.remove(oldest_index);
            }
            self.0.push(Server { latest: lease, reported_at: None });
        }
        let index = known_index.unwrap_or(self.0.len() - 1);
        self.0[index].latest = lease;

        let is_rival = |other: &Lease| !other.is_from_same_server(&lease) && lease.conflicts_with(other);
        let rival_index = self.0.iter().position(|server| is_rival(&server.latest))?;
        let established = self.0[index.min(rival_index)].latest;
        let newer = &mut self.0[index.max(rival_index)];
        if newer.reported_at.is_some_and(|time| lease.time - time < REPORT_INTERVAL) {
            return None;
        }
        newer.reported_at = Some(lease.time);
        let endpoints = [newer.latest, established].map(Lease::to_endpoint);
        let mut flow = Flow::from_link_event(Service::DhcpConflict, lease.time, endpoints);
        flow.get_facts_mut().dhcp = Some(Box::new(DhcpFacts {
            router: newer.latest.router,
            dns_server: newer.latest.dns_server,
            other_router: established.router,
            other_dns_server: established.dns_server,
            ..DhcpFacts::default()
        }));
        Some(flow)
    }
}
