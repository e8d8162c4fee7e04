//! A Telnet session from the Internet. Nobody administers a device that way, and botnets log in like that.

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_common::time::{MINUTE, Micros};
use flowwarden_flows::features::Direction;
use flowwarden_flows::{AlignedTime, Observation, Protocol, Service};

use super::ScoredRecord;
use crate::finding::{Finding, FindingSource, Owner};
use crate::{IncidentKind, display};

/// A login prompt times out within a minute, and a refused login gets less output than this.
const MIN_SESSION_DURATION: Micros = 2 * MINUTE;
const MIN_OUTPUT_BYTES: u64 = 2000;

#[inline]
pub fn inspect<'a>(
    observation: &'a Observation,
    time: AlignedTime,
    ScoredRecord { record, .. }: ScoredRecord<'a>,
) -> Option<Finding<'a>> {
    let flow = &observation.flow;
    let is_telnet = flow.service == Service::Telnet || (flow.protocol == Protocol::TCP && flow.resp.port == 23);
    if record.direction != Direction::Inbound || !is_telnet {
        return None;
    }
    let duration = flow.duration.filter(|&duration| duration >= MIN_SESSION_DURATION)?;
    let output_bytes = flow.resp.bytes.filter(|&bytes| bytes >= MIN_OUTPUT_BYTES)?;
    let description = format!(
        "{} held a Telnet session from the Internet on {} for {}, and received {}",
        display::format_host(&flow.orig),
        display::format_host(&flow.resp),
        display::format_duration(duration),
        display::format_bytes(output_bytes)
    );
    Some(Finding {
        source: FindingSource::Protocol {
            description,
            topic: compute_stable_hash(&flow.orig.addr.to_octets()),
            is_conclusive: false,
        },
        kind: IncidentKind::Anomaly,
        owner: Owner::Victim(flow.resp.addr),
        observation,
        time,
        record: Some(record),
        score: None,
    })
}
