//! A second DHCP server, and DHCP starvation.

use flowwarden_common::time::{MINUTE, Micros};
use flowwarden_flows::{Addr, Flow, Service};

use super::{Inspection, Violation};
use crate::finding::Owner;
use crate::{IncidentKind, display};

const STARVATION_WINDOW: Micros = 2 * MINUTE;
/// After a power cut many real devices ask at once, so only clients that look generated count.
const MIN_GENERATED_CLIENTS: u32 = 50;

pub(super) fn check_conflict(flow: &Flow) -> Option<Violation> {
    let dhcp = flow.dhcp().filter(|_| flow.service == Service::DhcpConflict)?;
    let format_addr = |addr: Option<Addr>| addr.map_or("none".into(), |addr| addr.to_string());
    let (setting, value, established_value) = match dhcp.router == dhcp.other_router {
        true => ("DNS server", dhcp.dns_server, dhcp.other_dns_server),
        false => ("router", dhcp.router, dhcp.other_router),
    };
    let description = format!(
        "{}{} is a second DHCP server, and assigns the {setting} {}; {}, which was seen first, assigns {}",
        flow.orig.addr,
        flow.orig.mac.map(|mac| format!(" ({mac})")).unwrap_or_default(),
        format_addr(value),
        flow.resp.addr,
        format_addr(established_value),
    );
    Some(Violation {
        kind: IncidentKind::Spoofing,
        owner: Owner::Actor(flow.orig.addr),
        description,
        is_conclusive: true,
    })
}

pub(super) fn check_starvation(inspection: &mut Inspection) -> Option<Violation> {
    let flow = inspection.flow;
    let evidence = inspection.add_counts("dhcp-clients", STARVATION_WINDOW, [flow.dhcp()?.generated_clients])?;
    let [clients] = evidence.counts;
    clients.reaches(MIN_GENERATED_CLIENTS).then(|| Violation {
        kind: IncidentKind::ProtocolAbuse,
        owner: Owner::Actor(flow.orig.addr),
        description: format!(
            "{} with generated MAC addresses asked for leases in {}, which exhausts the address pool; real devices \
             join a few at a time",
            clients.format_total("new DHCP client"),
            display::format_duration(evidence.duration),
        ),
        is_conclusive: true,
    })
}
