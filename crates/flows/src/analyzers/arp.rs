//! ARP: who claims which address, and who asks for many. ARP has no flows, so its facts are records of their own.
//!
//! An `arp-conflict` record is made when:
//! - an address goes back to the MAC address that had lost it;
//! - a MAC address repeats unsolicited replies for an address that had another owner, or while it has another address;
//! - a host changes its next hop to a MAC address that has just sent it an unsolicited reply.

use flowwarden_common::time::{MINUTE, Micros, SECOND};

use super::arp_sweep::SweepCounter;
use crate::facts::ArpFacts;
use crate::generational_cache::GenerationalCache;
use crate::wire::arp::Claim;
use crate::{Addr, Flow, FlowEndpoint, Mac, Service};

const MAX_ADDRESSES: usize = 32_768;
const MAX_STATIONS: usize = 32_768;
const MAX_REQUESTS: usize = 4096;
/// Claims further apart than this are a lease change, not a conflict.
const CONFLICT_WINDOW: Micros = 10 * MINUTE;
/// The minimum interval between reports of one conflicting address.
const REPORT_INTERVAL: Micros = MINUTE;
/// A reply is solicited for this long after a request.
const REQUEST_TIMEOUT: Micros = 5 * SECOND;
/// Unsolicited replies that are closer are copies of one frame, and those that are further apart are no series. A host
/// that refreshes its cache by requests that the capture lacks gets replies less often than that.
const REPLY_SPACING: std::ops::Range<Micros> = SECOND / 10..15 * SECOND;
/// The length of a series that contests an address, if it had another owner and if not.
const MIN_REPLIES_AGAINST_OWNER: u32 = 3;
const MIN_REPLIES_WITHOUT_OWNER: u32 = 5;
/// The maximum time from an unsolicited reply to the change of next hop that it caused.
const REDIRECT_WINDOW: Micros = MINUTE;

pub struct ArpAnalyzer {
    addresses: GenerationalCache<Addr, AddressEntry>,
    stations: GenerationalCache<Mac, Station>,
    /// The time of the latest request, by its sender and its target.
    requests: GenerationalCache<(Addr, Addr), Micros>,
}

/// One MAC address's claims on one IP address.
#[derive(Clone, Copy)]
struct Holder {
    mac: Mac,
    claimed_at: Micros,
    /// The host that its latest claim was sent to.
    target: Addr,
    /// Its current series of unsolicited replies to one host.
    series: Option<ReplySeries>,
}

#[derive(Clone, Copy)]
struct ReplySeries {
    target: Addr,
    count: u32,
    last_time: Micros,
}

struct AddressEntry {
    /// The MAC address that claimed the address last, and the one before it.
    current: Holder,
    displaced: Option<Holder>,
    /// The first MAC address in the current conflict.
    first_owner: Mac,
    reported_at: Option<Micros>,
}

#[derive(Default)]
struct Station {
    /// The latest two addresses that it claimed, and when.
    claims: [Option<(Addr, Micros)>; 2],
    /// The MAC address to which it sent its latest flow to a remote host.
    next_hop: Option<Mac>,
    is_router: bool,
    /// The latest unsolicited reply that it received: the address, the claimant and the time.
    unsolicited_reply: Option<(Addr, Mac, Micros)>,
    sweep: Option<Box<SweepCounter>>,
}

impl Holder {
    fn get_series_length(&self) -> u32 {
        self.series.map_or(0, |series| series.count)
    }

    fn add_unsolicited_reply(&mut self, target: Addr, time: Micros) {
        match &mut self.series {
            Some(series) if time - series.last_time < REPLY_SPACING.end => {
                if series.target == target && time - series.last_time >= REPLY_SPACING.start {
                    (series.count, series.last_time) = (series.count.saturating_add(1), time);
                }
            }
            series => *series = Some(ReplySeries { target, count: 1, last_time: time }),
        }
    }
}

impl ArpAnalyzer {
    pub fn new() -> Self {
        Self {
            addresses: GenerationalCache::new(MAX_ADDRESSES),
            stations: GenerationalCache::new(MAX_STATIONS),
            requests: GenerationalCache::new(MAX_REQUESTS),
        }
    }

    pub fn eviction_count(&self) -> u64 {
        self.addresses.eviction_count + self.stations.eviction_count
    }

    /// Records a packet whose frame went to `destination`, and appends the records that it causes to `events`.
    pub fn record_packet(&mut self, time: Micros, claim: &Claim, destination: Option<Mac>, events: &mut Vec<Flow>) {
        if claim.mac.is_multicast() {
            return;
        }
        let recipient = destination.filter(|mac| !mac.is_multicast());
        if !claim.is_reply {
            *self.requests.get_or_insert_with((claim.addr, claim.target), || time) = time;
            let station = self.stations.get_or_insert_with(claim.mac, Station::default);
            // A router asks on behalf of every remote sender.
            if recipient.is_none() && !station.is_router && claim.addr != claim.target {
                events.extend(station.sweep.get_or_insert_default().add_request(time, claim));
            }
        }
        if claim.addr.is_unspecified() {
            return;
        }
        let is_solicited =
            self.requests.get(&(claim.target, claim.addr)).is_some_and(|asked_at| time - asked_at < REQUEST_TIMEOUT);
        let recipient = recipient.filter(|_| claim.is_reply && !is_solicited && claim.addr != claim.target);
        if let Some(recipient) = recipient {
            self.stations.get_or_insert_with(recipient, Station::default).unsolicited_reply =
                Some((claim.addr, claim.mac, time));
        }
        let claims = &mut self.stations.get_or_insert_with(claim.mac, Station::default).claims;
        if claims[0].is_some_and(|(addr, _)| addr != claim.addr) {
            claims[1] = claims[0];
        }
        claims[0] = Some((claim.addr, time));
        events.extend(self.record_claim(time, claim, recipient.is_some()));
    }

    /// Records that `host` sent a new flow to a remote address through `next_hop`.
    #[inline]
    pub fn record_next_hop(&mut self, time: Micros, host: Mac, next_hop: Mac, events: &mut Vec<Flow>) {
        if self.stations.get(&host).is_none_or(|station| station.next_hop != Some(next_hop)) {
            events.extend(self.change_next_hop(time, host, next_hop));
        }
    }

    #[cold]
    fn change_next_hop(&mut self, time: Micros, host: Mac, next_hop: Mac) -> Option<Flow> {
        self.stations.get_or_insert_with(next_hop, Station::default).is_router = true;
        let station = self.stations.get_or_insert_with(host, Station::default);
        let previous_hop = station.next_hop.replace(next_hop)?;
        let (addr, claimant, replied_at) = station.unsolicited_reply?;
        let entry =
            self.addresses.get(&addr).filter(|_| claimant == next_hop && time - replied_at < REDIRECT_WINDOW)?;
        // A forger that stops restores the true owner by unsolicited replies too.
        let holder = Some(entry.current).filter(|holder| holder.mac == claimant && entry.reported_at.is_none())?;
        self.report_conflict(time, addr, holder, Some(previous_hop))
    }

    fn record_claim(&mut self, time: Micros, claim: &Claim, is_unsolicited: bool) -> Option<Flow> {
        let new_holder = Holder { mac: claim.mac, claimed_at: time, target: claim.target, series: None };
        let has_other_address = self.find_other_address(claim.mac, claim.addr, time).is_some();
        let entry = self.addresses.get_or_insert_with(claim.addr, || AddressEntry {
            current: new_holder,
            displaced: None,
            first_owner: claim.mac,
            reported_at: None,
        });
        entry.displaced.take_if(|displaced| time - displaced.claimed_at >= CONFLICT_WINDOW);
        let mut is_regained = false;
        if entry.current.mac != claim.mac {
            let returning = entry.displaced.filter(|displaced| displaced.mac == claim.mac);
            is_regained = returning.is_some();
            if !is_regained {
                entry.first_owner = entry.current.mac;
            }
            entry.displaced = Some(std::mem::replace(&mut entry.current, returning.unwrap_or(new_holder)));
        }
        (entry.current.claimed_at, entry.current.target) = (time, claim.target);
        if is_unsolicited {
            entry.current.add_unsolicited_reply(claim.target, time);
        }
        let (current, displaced, first_owner) = (entry.current, entry.displaced, entry.first_owner);
        let series_length = if is_unsolicited { current.get_series_length() } else { 0 };
        match displaced {
            Some(other) if is_regained || series_length >= MIN_REPLIES_AGAINST_OWNER => {
                // The forger claims several addresses; else it sends unsolicited replies; else it came second.
                let rank = |holder: &Holder| {
                    let has_several = self.find_other_address(holder.mac, claim.addr, time).is_some();
                    (has_several, holder.get_series_length(), holder.mac != first_owner)
                };
                let (forger, owner) = if rank(&current) > rank(&other) { (current, other) } else { (other, current) };
                self.report_conflict(time, claim.addr, forger, Some(owner.mac))
            }
            None if has_other_address && series_length >= MIN_REPLIES_WITHOUT_OWNER => {
                self.report_conflict(time, claim.addr, current, None)
            }
            _ => None,
        }
    }

    /// Another address near `addr` that `mac` has claimed recently. A router has one address in each of its subnets.
    fn find_other_address(&self, mac: Mac, addr: Addr, time: Micros) -> Option<Addr> {
        let is_near = |other: Addr| other != addr && other.mask_to_network(24, 64) == addr.mask_to_network(24, 64);
        let mut claims = self.stations.get(&mac)?.claims.into_iter().flatten();
        claims
            .find(|&(other, claimed_at)| is_near(other) && time - claimed_at < CONFLICT_WINDOW)
            .map(|(other, _)| other)
    }

    fn report_conflict(&mut self, time: Micros, addr: Addr, forger: Holder, owner: Option<Mac>) -> Option<Flow> {
        let reported_at = &mut self.addresses.get_mut(&addr)?.reported_at;
        if reported_at.is_some_and(|reported_at| time - reported_at < REPORT_INTERVAL) {
            return None;
        }
        *reported_at = Some(time);
        let create_endpoint = |addr, mac| FlowEndpoint { addr, local: true, mac, ..FlowEndpoint::default() };
        let endpoints = [create_endpoint(addr, Some(forger.mac)), create_endpoint(forger.target, owner)];
        let mut flow = Flow::from_link_event(Service::ArpConflict, time, endpoints);
        flow.get_facts_mut().arp = Some(Box::new(ArpFacts {
            other_addr: self.find_other_address(forger.mac, addr, time),
            unsolicited_replies: Some(forger.get_series_length()),
            ..ArpFacts::default()
        }));
        Some(flow)
    }
}
