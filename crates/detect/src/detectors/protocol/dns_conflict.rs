//! Forged DNS answers: one query that gets two different answers, as when a forger races the resolver.

use flowwarden_common::time::{MINUTE, Micros};

use super::{Inspection, Violation};
use crate::finding::Owner;
use crate::{IncidentKind, display};

const WINDOW: Micros = 10 * MINUTE;
/// A query that is duplicated beyond the sensor can get two true answers, but not a private and a public one.
const CONCLUSIVE_CONFLICTS: u32 = 3;

pub(super) fn check_answers(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, dns) = (inspection.flow, inspection.flow.dns()?);
    let (first, second) = dns.conflict_first.zip(dns.conflict_second)?;
    let [conflicts] = inspection.add_counts(("dns-conflicts", flow.orig.addr), WINDOW, [dns.conflicts])?.counts;
    let is_conclusive = first.is_private() != second.is_private() || conflicts.reaches(CONCLUSIVE_CONFLICTS);
    Some(Violation {
        kind: IncidentKind::Spoofing,
        owner: Owner::Victim(flow.orig.addr),
        description: format!(
            "{} got two answers from {} to one DNS query for {}, {first} and then {second}; a resolver answers once",
            display::format_host(&flow.orig),
            flow.resp.addr,
            dns.conflict_name,
        ),
        is_conclusive,
    })
}
