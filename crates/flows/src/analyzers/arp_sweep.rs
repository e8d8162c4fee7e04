//! Counts the addresses that one station asks for by ARP, and makes `arp-sweep` records.

use flowwarden_common::time::{MINUTE, Micros};

use crate::facts::ArpFacts;
use crate::wire::arp::Claim;
use crate::{Flow, FlowEndpoint, Service};

const WINDOW: Micros = 2 * MINUTE;
/// The number of addresses within a window that makes a record.
const MIN_TARGETS: u32 = 100;
/// Addresses are told apart by their lowest ten bits.
const TARGET_BITS: usize = 1024;

#[derive(Default)]
pub struct SweepCounter {
    window_end: Micros,
    targets: [u64; TARGET_BITS / 64],
    request_count: u32,
    /// The number of requests at which the next record is made.
    next_report: u32,
}

impl SweepCounter {
    /// Counts a broadcast request. Returns a record at `MIN_TARGETS`, and whenever the requests have grown by a quarter.
    pub fn add_request(&mut self, time: Micros, claim: &Claim) -> Option<Flow> {
        if !(self.window_end - WINDOW..self.window_end).contains(&time) {
            *self = Self { window_end: time + WINDOW, ..Self::default() };
        }
        let index = u32::from_be_bytes(claim.target.as_v4()?) as usize % TARGET_BITS;
        self.targets[index / 64] |= 1 << (index % 64);
        self.request_count = self.request_count.saturating_add(1);
        let target_count = self.targets.iter().map(|word| word.count_ones()).sum();
        if target_count < MIN_TARGETS || self.request_count < self.next_report {
            return None;
        }
        self.next_report = self.request_count.saturating_add(self.request_count / 4);
        let create_endpoint = |addr, mac| FlowEndpoint { addr, local: true, mac, ..FlowEndpoint::default() };
        let endpoints = [create_endpoint(claim.addr, Some(claim.mac)), create_endpoint(claim.target, None)];
        let mut flow = Flow::from_link_event(Service::ArpSweep, time, endpoints);
        let facts = ArpFacts { targets: Some(target_count), requests: Some(self.request_count), ..ArpFacts::default() };
        flow.get_facts_mut().arp = Some(Box::new(facts));
        Some(flow)
    }
}
