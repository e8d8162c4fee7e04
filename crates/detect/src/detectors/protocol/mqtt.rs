//! Abuse of an MQTT broker: forbidden packets, eavesdropping from the Internet, and floods of connections or messages.

use flowwarden_common::time::{MINUTE, Micros, SECOND};

use super::{Inspection, Violation, attribute_to_client, format_endpoints, is_inbound};
use crate::{IncidentKind, display};

const VIOLATION_WINDOW: Micros = 2 * MINUTE;
/// A faulty client repeats its one violation at each reconnection, so only different packets count.
const MIN_VIOLATIONS: u32 = 30;
/// A dashboard subscribes to everything once in each session.
const MIN_LOCAL_WILDCARDS: u32 = 20;
const RATE_WINDOW: Micros = 10 * SECOND;
const MIN_FLOOD_CONNECTS: u32 = 200;
/// A bridge or a hub publishes all of its state when it starts.
const MIN_FLOOD_PUBLISHES: u32 = 3000;
const CONCLUSIVE_PUBLISHES: u32 = 10_000;

pub(super) fn check_packets(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, mqtt) = (inspection.flow, inspection.flow.mqtt()?);
    let counts = [mqtt.new_violations, mqtt.wildcards];
    let evidence = inspection.add_counts(("mqtt-packets", flow.orig.addr, flow.resp.addr), VIOLATION_WINDOW, counts)?;
    let [violations, wildcards] = evidence.counts;
    let is_conclusive = violations.reaches(MIN_VIOLATIONS);
    if !is_conclusive && !wildcards.reaches(if is_inbound(flow) { 1 } else { MIN_LOCAL_WILDCARDS }) {
        return None;
    }
    let (client, broker) = format_endpoints(flow);
    let description = match is_conclusive {
        true => format!(
            "{client} sent {} to the MQTT broker {broker} in {}; a client library sends none",
            violations.format_total("different malformed packet"),
            display::format_duration(evidence.duration),
        ),
        false => format!(
            "{client} subscribed to every topic of the MQTT broker {broker} {}; a device subscribes once, to its own topics",
            if is_inbound(flow) { "from the Internet".into() } else { wildcards.format_total("time") },
        ),
    };
    Some(Violation { kind: IncidentKind::ProtocolAbuse, owner: attribute_to_client(flow), description, is_conclusive })
}

pub(super) fn check_rates(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, mqtt) = (inspection.flow, inspection.flow.mqtt()?);
    // Refused and malformed connections have checks of their own.
    let is_refused = flow.login().is_some_and(|login| login.failures > 0);
    let counts = [if is_refused || mqtt.violations > 0 { 0 } else { mqtt.connects }, mqtt.publishes];
    let evidence = inspection.add_counts(("mqtt-rates", flow.orig.addr, flow.resp.addr), RATE_WINDOW, counts)?;
    let [connects, publishes] = evidence.counts;
    let (observed, normal) = if connects.reaches(MIN_FLOOD_CONNECTS) {
        (format!("opened {}", connects.format_total("session")), "a client keeps one open")
    } else if publishes.reaches(MIN_FLOOD_PUBLISHES) {
        (format!("published {}", publishes.format_total("message")), "a busy gateway publishes tens a second")
    } else {
        return None;
    };
    let (client, broker) = format_endpoints(flow);
    let duration = display::format_duration(evidence.duration);
    let description = format!("{client} {observed} at the MQTT broker {broker} in {duration}; {normal}");
    let is_conclusive = connects.reaches(MIN_FLOOD_CONNECTS) || publishes.reaches(CONCLUSIVE_PUBLISHES);
    Some(Violation { kind: IncidentKind::Flood, owner: attribute_to_client(flow), description, is_conclusive })
}
