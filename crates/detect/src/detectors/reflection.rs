//! A reflection flood: replies from many hosts to requests that the victim never sent.
//!
//! The meter takes the receiver of a reply for the flow's originator, so the model would accuse the victim of a scan.

use flowwarden_common::text::Thousands;
use flowwarden_flows::{AlignedTime, Flow, Observation, PreviousCounters};

use super::ScoredRecord;
use crate::finding::{Finding, FindingSource, Owner};
use crate::{IncidentKind, display};

/// More hosts a minute than a device contacts, in case the sensor sees only the replies.
const MIN_REFLECTORS_PER_MINUTE: f32 = 200.0;

/// Whether `flow` consists of replies, and its supposed originator sent nothing.
#[inline]
pub fn is_unsolicited(flow: &Flow) -> bool {
    flow.orig.packets == Some(0) && flow.history.starts_with('^') && !flow.history.contains(['C', 'c'])
}

/// The observation with its sender as the originator.
pub fn reverse_observation(observation: &Observation) -> Observation {
    let mut reversed = observation.clone();
    std::mem::swap(&mut reversed.flow.orig, &mut reversed.flow.resp);
    reversed.previous = observation.previous.map(|previous| PreviousCounters {
        duration: previous.duration,
        orig_packets: previous.resp_packets,
        orig_ip_bytes: previous.resp_ip_bytes,
        resp_packets: previous.orig_packets,
        resp_ip_bytes: previous.orig_ip_bytes,
    });
    reversed
}

/// `reversed` is from [`reverse_observation`], and `scored` describes the original.
pub fn inspect<'a>(reversed: &'a Observation, time: AlignedTime, scored: ScoredRecord) -> Option<Finding<'a>> {
    let (flow, reflector_count) = (&reversed.flow, scored.record.features.src_hosts_1m);
    if reflector_count < MIN_REFLECTORS_PER_MINUTE || reflector_count.is_nan() {
        return None;
    }
    let description = format!(
        "{} hosts in a minute sent {} replies that it never asked for, lately from {}; someone forges its address",
        Thousands(reflector_count as u64),
        display::format_host(&flow.resp),
        display::format_port(flow.protocol, flow.orig.port),
    );
    Some(Finding {
        source: FindingSource::Protocol { description, topic: 0, is_conclusive: true },
        kind: IncidentKind::Flood,
        owner: Owner::Victim(flow.resp.addr),
        observation: reversed,
        time,
        record: None,
        score: None,
    })
}
