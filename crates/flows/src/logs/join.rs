//! Joins transactions to their flows by identifier, and names the flows' endpoints.

use std::collections::VecDeque;

use compact_str::CompactString;
use flowwarden_common::text::escape_unprintable;
use flowwarden_common::time::{MINUTE, Micros};

use super::Transaction;
use super::name_history::NameHistory;
use crate::analyzers::SharedTables;
use crate::analyzers::logged::{Certificate, LoggedFlow, LoggedMessage};
use crate::facts::NameSource;
use crate::meter::compute_fixed_hash;
use crate::{CappedTable, EvictionCounts, Flow, GenerationalCache, Mac};

const MAX_PENDING_FLOWS: usize = 114_688;
const MAX_CERTIFICATES: usize = 16_384;
const MAX_DEVICES: usize = 32_768;
const MAX_NAME_BYTES: usize = 255;
const MDNS_PORT: u16 = 5353;
/// A row is written when its transaction ends, but dated at its start. A protocol log is read this far beyond a flow's
/// end, which covers Zeek's timeout of an idle connection.
const LOOKAHEAD: Micros = 6 * MINUTE;
/// The number of flows of one log that may be read ahead, whatever their times.
const MAX_FLOWS_AHEAD: usize = 8192;
/// The time of a log is the earliest of this many next rows, so that a wrong timestamp does not stall it.
const PEEKED_ROWS: usize = 4;

/// A log of transactions.
pub trait TransactionSource {
    /// The next transaction; `None` if there is none at present.
    fn read_transaction(&mut self) -> Option<Transaction>;
}

/// A log of transactions that is read in step with a log of flows.
pub struct ProtocolLog<S> {
    /// Where its rows come from.
    pub source: S,
    peeked: VecDeque<Transaction>,
    /// The time of the first transaction of each flow that has been read ahead.
    times_ahead: VecDeque<Micros>,
}

impl<S> ProtocolLog<S> {
    /// Whether a log that starts at `start_time` is needed for a flow that ends at `flow_time`.
    pub fn is_due(start_time: Micros, flow_time: Micros) -> bool {
        start_time <= flow_time + LOOKAHEAD
    }

    /// Creates a log at the current position of `source`.
    pub fn new(source: S) -> Self {
        Self { source, peeked: VecDeque::new(), times_ahead: VecDeque::new() }
    }

    /// Whether every transaction that `source` has returned has been passed on.
    pub fn is_drained(&self) -> bool {
        self.peeked.is_empty()
    }
}

/// Holds the facts of transactions until the row of their flow is read.
pub struct TransactionJoiner {
    /// By the hash of the flow's identifier.
    pending: GenerationalCache<u64, LoggedFlow>,
    certificates: GenerationalCache<CompactString, Certificate>,
    device_names: GenerationalCache<Mac, CompactString>,
    lease_names: NameHistory,
    dns_names: NameHistory,
    tables: SharedTables,
    has_transactions: bool,
    /// Earlier transactions give only names.
    min_fact_time: Micros,
    /// The time of the latest flow that was joined.
    previous_time: Option<Micros>,
}

impl Default for TransactionJoiner {
    fn default() -> Self {
        Self {
            pending: GenerationalCache::new(MAX_PENDING_FLOWS),
            certificates: GenerationalCache::new(MAX_CERTIFICATES),
            device_names: GenerationalCache::new(MAX_DEVICES),
            lease_names: NameHistory::new(),
            dns_names: NameHistory::new(),
            tables: SharedTables::new(),
            has_transactions: false,
            min_fact_time: Micros::MIN,
            previous_time: None,
        }
    }
}

impl TransactionJoiner {
    /// Adds a transaction. Returns whether it is the first of its flow.
    pub fn add(&mut self, transaction: Transaction) -> bool {
        self.has_transactions = true;
        match &transaction.message {
            LoggedMessage::Certificate { id, certificate } => {
                self.certificates.get_or_insert_with(id.clone(), || certificate.clone());
            }
            // Multicast DNS has facts of its own, which logs do not show.
            LoggedMessage::Dns(_) if transaction.ports.contains(&MDNS_PORT) => return false,
            LoggedMessage::Dns(dns) if (1..=MAX_NAME_BYTES).contains(&dns.name.len()) => {
                let name = escape_unprintable(&dns.name);
                for &addr in &dns.addresses {
                    self.dns_names.set_name(addr, transaction.time, Some(&name));
                }
            }
            LoggedMessage::Dhcp(dhcp) => {
                if !dhcp.host_name.is_empty() {
                    self.device_names.get_or_insert_with(dhcp.client, Default::default).clone_from(&dhcp.host_name);
                }
                if let Some(addr) = dhcp.addr.filter(|addr| !addr.is_unspecified()) {
                    let name = self.device_names.get(&dhcp.client).map(CompactString::as_str);
                    self.lease_names.set_name(addr, transaction.time, name);
                }
            }
            _ => {}
        }
        if transaction.uid.is_empty() || transaction.time < self.min_fact_time {
            return false;
        }
        let mut is_first = false;
        let logged = self.pending.get_or_insert_with(compute_fixed_hash(&transaction.uid), || {
            is_first = true;
            LoggedFlow::default()
        });
        logged.add_transaction(transaction, &mut self.tables);
        SharedTables::enforce_limits(&mut [&mut self.tables]);
        is_first
    }

    /// Adds the transactions of `log` that may belong to a flow that ends at `flow_time`.
    pub fn read_log(&mut self, log: &mut ProtocolLog<impl TransactionSource>, flow_time: Micros) {
        // One flow with a wrong time must not pull a whole log into memory.
        let settled_time = flow_time.min(self.previous_time.unwrap_or(flow_time));
        loop {
            while log.times_ahead.pop_front_if(|time| *time <= settled_time).is_some() {}
            while log.peeked.len() < PEEKED_ROWS
                && let Some(transaction) = log.source.read_transaction()
            {
                log.peeked.push_back(transaction);
            }
            let Some(time) = log.peeked.iter().map(|transaction| transaction.time).min() else { return };
            if time > flow_time + LOOKAHEAD || log.times_ahead.len() == MAX_FLOWS_AHEAD {
                return;
            }
            if log.peeked.pop_front().is_some_and(|transaction| self.add(transaction)) {
                log.times_ahead.push_back(time);
            }
        }
    }

    /// Adds names and facts to `flow`, which ends at `flow_time`.
    #[inline]
    pub fn join(&mut self, flow: &mut Flow, flow_time: Micros) {
        self.previous_time = Some(flow_time);
        if self.has_transactions {
            self.add_names(flow);
            self.add_facts(flow);
        }
    }

    fn add_names(&self, flow: &mut Flow) {
        for side in [&mut flow.orig, &mut flow.resp].into_iter().filter(|side| side.name.is_none()) {
            let find_name = |history: &NameHistory, source| Some((history.get_name(side.addr, flow.start)?, source));
            let found =
                find_name(&self.lease_names, NameSource::Dhcp).or_else(|| find_name(&self.dns_names, NameSource::Dns));
            (side.name, side.name_source) = found.unzip();
        }
    }

    fn add_facts(&mut self, flow: &mut Flow) {
        let Some(logged) = self.pending.remove(&compute_fixed_hash(&flow.uid)) else { return };
        let id = Some(&logged.certificate_id).filter(|id| !id.is_empty());
        let certificate = id.and_then(|id| self.certificates.get(id)).cloned();
        // Zeek logs a certificate once a day, so one that is in use must stay.
        if let Some((id, certificate)) = id.zip(certificate.as_ref()) {
            self.certificates.get_or_insert_with(id.clone(), || certificate.clone());
        }
        logged.export(certificate, flow);
    }

    /// Takes only names from the transactions of flows that an earlier run has joined. `flow_time` is the end of the
    /// first flow of this run.
    pub fn resume_at(&mut self, flow_time: Micros) {
        self.min_fact_time = flow_time - LOOKAHEAD;
    }

    /// Forgets the names and the recent values of a recording that has ended.
    pub fn clear_history(&mut self) {
        self.lease_names.0.clear();
        self.dns_names.0.clear();
        self.tables.clear_history();
        self.previous_time = None;
    }

    /// The entries that have been evicted since the previous call.
    pub fn take_evictions(&mut self) -> EvictionCounts {
        let mut evictions = EvictionCounts::default();
        let name_counts = [&mut self.lease_names.0.eviction_count, &mut self.dns_names.0.eviction_count];
        evictions[CappedTable::Names] = name_counts.into_iter().map(std::mem::take).sum();
        evictions[CappedTable::Transactions] = std::mem::take(&mut self.pending.eviction_count);
        evictions
    }
}
