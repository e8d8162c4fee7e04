//! ARP spoofing and ARP sweeps.

use flowwarden_flows::{Flow, Service};

use super::Violation;
use crate::finding::Owner;
use crate::{IncidentKind, display};

/// Discovery apps ask once for each address of a /24. Scanners retry, or cover more.
const MAX_DISCOVERY_TARGETS: u32 = 300;
const MIN_REQUESTS_PER_TARGET: f32 = 1.5;
/// An operating system tries each address three times for an app, which makes fewer requests than this in a /24.
const CONCLUSIVE_REQUESTS: u32 = 900;

/// Two MAC addresses that claim one IP address. The analyzer has put the forger first.
pub(super) fn check_conflict(flow: &Flow) -> Option<Violation> {
    if flow.service != Service::ArpConflict {
        return None;
    }
    let forger = flow.orig.mac.map_or("A station".into(), |mac| mac.to_string());
    let mut description = forger;
    if let Some(other_addr) = flow.arp().and_then(|arp| arp.other_addr) {
        description += &format!(", which also claims to be {other_addr},");
    }
    description += &format!(" announces the address {}", flow.orig.addr);
    if flow.resp.addr != flow.orig.addr {
        description += &format!(" to {}", flow.resp.addr);
    }
    description += &match flow.resp.mac {
        Some(owner) => format!(", but it belongs to {owner}"),
        None => " in repeated replies that nobody asked for; a host answers only when asked".into(),
    };
    Some(Violation {
        kind: IncidentKind::Spoofing,
        owner: Owner::Victim(flow.orig.addr),
        description,
        is_conclusive: true,
    })
}

pub(super) fn check_sweep(flow: &Flow) -> Option<Violation> {
    let arp = flow.arp().filter(|_| flow.service == Service::ArpSweep)?;
    let (targets, requests) = arp.targets.zip(arp.requests)?;
    if targets <= MAX_DISCOVERY_TARGETS && (requests as f32) < MIN_REQUESTS_PER_TARGET * targets as f32 {
        return None;
    }
    let description = format!(
        "{}{} asked for {targets} different addresses in {} within 2 min; a host asks for the few that it talks to",
        flow.orig.addr,
        flow.orig.mac.map(|mac| format!(" ({mac})")).unwrap_or_default(),
        display::format_count(requests.into(), "ARP request"),
    );
    let is_conclusive = requests >= CONCLUSIVE_REQUESTS;
    Some(Violation { kind: IncidentKind::Scan, owner: Owner::Actor(flow.orig.addr), description, is_conclusive })
}
