//! Data in DNS names: many new, long subdomains of one domain. A cache would answer a repeated name, so a tunnel never
//! repeats one.

use flowwarden_common::time::{MINUTE, Micros};

use super::{Inspection, Violation, attribute_to_client};
use crate::{IncidentKind, display};

const WINDOW: Micros = 30 * MINUTE;

/// A number of new subdomains and a mean length that are a tunnel together.
struct Threshold {
    subdomains: u32,
    mean_length: f32,
}

/// Content networks and trackers generate host names of up to about 50 characters, which resolve to their servers.
const RESOLVED: [Threshold; 1] = [Threshold { subdomains: 60, mean_length: 60.0 }];
/// Names that lead to no server. Search lists make many short ones.
const UNRESOLVED: [Threshold; 2] =
    [Threshold { subdomains: 20, mean_length: 60.0 }, Threshold { subdomains: 100, mean_length: 28.0 }];
/// Names of a type that returns data. An idle tunnel polls with short ones.
const DATA_TYPES: [Threshold; 3] = [
    Threshold { subdomains: 10, mean_length: 50.0 },
    Threshold { subdomains: 40, mean_length: 16.0 },
    Threshold { subdomains: 100, mean_length: 0.0 },
];

pub(super) fn check_subdomains(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, dns) = (inspection.flow, inspection.flow.dns().filter(|dns| dns.subdomains > 0)?);
    let counts = [dns.subdomains, dns.subdomain_bytes, dns.data_queries, dns.resolved.min(dns.subdomains)];
    let evidence = inspection.add_counts(("subdomains", flow.orig.addr, &dns.domain), WINDOW, counts)?;
    let [subdomains, bytes, data_queries, resolved] = evidence.counts;
    let is_two_way = data_queries.recent > 0.5 * subdomains.recent;
    let thresholds: &[Threshold] = match () {
        () if is_two_way => &DATA_TYPES,
        () if resolved.recent > 0.25 * subdomains.recent => &RESOLVED,
        () => &UNRESOLVED,
    };
    let mean_length = bytes.recent / subdomains.recent;
    if !thresholds
        .iter()
        .any(|threshold| subdomains.reaches(threshold.subdomains) && mean_length >= threshold.mean_length)
    {
        return None;
    }
    let names = match dns.domain.as_str() {
        "." => format!("{} that end in no domain", subdomains.format_total("different name")),
        domain => format!("{} of {domain}", subdomains.format_total("different subdomain")),
    };
    let description = format!(
        "{} looked up {names} in {}, {mean_length:.0} characters long on average and {} in all{}; a device asks for a \
         few short names again and again",
        display::format_host(&flow.orig),
        display::format_duration(evidence.duration),
        display::format_bytes(bytes.total.into()),
        if is_two_way { ", with record types that return data" } else { "" },
    );
    let kind = if is_two_way { IncidentKind::Tunnel } else { IncidentKind::Exfiltration };
    Some(Violation { kind, owner: attribute_to_client(flow), description, is_conclusive: true })
}
