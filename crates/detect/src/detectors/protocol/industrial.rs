//! Abuse of industrial protocols: mapping a controller, commands from an unexpected client, and floods of writes.

use flowwarden_common::time::{DAY, MINUTE, Micros, SECOND};
use flowwarden_flows::facts::IndustrialProtocol;

use super::{Inspection, Violation, attribute_to_client, format_endpoints, is_inbound};
use crate::{IncidentKind, display};

const WINDOW: Micros = 10 * MINUTE;
const MIN_INVALID_TARGETS: u32 = 50;
/// A BACnet supervisor asks each new object for properties that are optional.
const MIN_INVALID_BACNET_TARGETS: u32 = 2000;
/// Maintenance stops or restarts a controller once or twice.
const MIN_CONTROLS: u32 = 5;
/// After a controller has been polled for this long, the clients that belong to it have been seen.
const MIN_POLLED_TIME: Micros = 2 * MINUTE;
/// A client on the Internet that has read this often is the controller's remote master.
const MIN_MASTER_READS: u32 = 10;
const RATE_WINDOW: Micros = 10 * SECOND;
const MIN_FLOOD_WRITES: u32 = 2000;

/// A client that tries units, functions or addresses which the controller does not have.
pub(super) fn check_enumeration(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, facts) = (inspection.flow, inspection.flow.industrial()?);
    let key = ("ics-targets", flow.orig.addr, flow.resp.addr);
    let evidence = inspection.add_counts(key, WINDOW, [facts.invalid_targets, facts.new_targets])?;
    let ([invalid, targets], protocol) = (evidence.counts, facts.protocol?);
    let threshold =
        if protocol == IndustrialProtocol::Bacnet { MIN_INVALID_BACNET_TARGETS } else { MIN_INVALID_TARGETS };
    if !invalid.reaches(threshold) || invalid.recent < 0.5 * targets.recent {
        return None;
    }
    let (client, controller) = format_endpoints(flow);
    let description = format!(
        "{client} sent {} to {controller} by {} in {}, of which {} were invalid; a configured client repeats a fixed \
         list of valid ones",
        targets.format_total("different request"),
        protocol.name(),
        display::format_duration(evidence.duration),
        display::format_percent(invalid.total.into(), targets.total.into()),
    );
    let owner = attribute_to_client(flow);
    Some(Violation { kind: IncidentKind::ProtocolAbuse, owner, description, is_conclusive: true })
}

/// Commands from the Internet, repeated stops, and a write by a new client that has read nothing.
pub(super) fn check_commands(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, facts) = (inspection.flow, inspection.flow.industrial()?);
    let (pair, controller_key) = ((flow.orig.addr, flow.resp.addr), ("ics-polls", flow.resp.addr));
    let command_count = facts.writes.saturating_add(facts.controls);
    let polled_time = inspection.get_duration(controller_key).unwrap_or(0);
    inspection.add_counts(controller_key, DAY, [facts.requests.saturating_sub(command_count)]);
    let history = inspection.add_counts(("ics-client", pair), 10 * DAY, [facts.requests, command_count]);
    let evidence = inspection.add_counts(("ics-commands", pair), WINDOW, [command_count, facts.controls])?;

    let [commands, controls] = evidence.counts;
    let (read_count, client_time) = history.map_or((0, 0), |history| {
        let [requests, commands] = history.counts;
        (requests.total.saturating_sub(commands.total), history.duration)
    });
    let is_newcomer = client_time < WINDOW && polled_time >= client_time + MIN_POLLED_TIME;
    // BACnet devices write to each other when an event occurs.
    let is_blind_write = is_newcomer && read_count == 0 && facts.protocol != Some(IndustrialProtocol::Bacnet);
    let duration = display::format_duration(evidence.duration);
    let (observed, normal, is_conclusive) = if is_inbound(flow) && read_count < MIN_MASTER_READS {
        (
            format!("{} from the Internet", commands.format_total("command")),
            "a remote master polls before it commands",
            true,
        )
    } else if controls.reaches(MIN_CONTROLS) {
        (
            format!("{} to stop or restart in {duration}", controls.format_total("command")),
            "maintenance needs one or two",
            true,
        )
    } else if is_blind_write {
        (format!("{} as its first contact", commands.format_total("write command")), "its other clients poll it", false)
    } else {
        return None;
    };
    let (client, controller) = format_endpoints(flow);
    let description =
        format!("{client} sent the {} controller {controller} {observed}; {normal}", facts.protocol?.name());
    Some(Violation { kind: IncidentKind::ProtocolAbuse, owner: attribute_to_client(flow), description, is_conclusive })
}

pub(super) fn check_write_rate(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, facts) = (inspection.flow, inspection.flow.industrial().filter(|facts| facts.writes > 0)?);
    let key = ("ics-writes", flow.orig.addr, flow.resp.addr);
    let evidence = inspection.add_counts(key, RATE_WINDOW, [facts.writes, facts.requests])?;
    let [writes, requests] = evidence.counts;
    // A fast control loop reads its inputs too.
    if !writes.reaches(MIN_FLOOD_WRITES) || writes.recent < 0.9 * requests.recent {
        return None;
    }
    let (client, controller) = format_endpoints(flow);
    let description = format!(
        "{client} sent {} to the {} controller {controller} in {} and read almost nothing; an operator's panel writes \
         a few a second",
        writes.format_total("write"),
        facts.protocol?.name(),
        display::format_duration(evidence.duration),
    );
    Some(Violation { kind: IncidentKind::Flood, owner: attribute_to_client(flow), description, is_conclusive: true })
}
