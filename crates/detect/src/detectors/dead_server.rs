//! A device that keeps calling one server which has never answered, while its other connections work.
//!
//! A bot outlives its command server. A maker's cloud is known by name or on a common port, and usually fails as a whole.

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_common::time::{MINUTE, SECOND};
use flowwarden_flows::features::{Direction, FEATURES, FeatureType, Outcome};
use flowwarden_flows::{AlignedTime, Observation, Protocol};

use super::ScoredRecord;
use crate::finding::{Finding, FindingSource, Owner};
use crate::{IncidentKind, display};

const MIN_ATTEMPTS: f32 = 100.0;
const MIN_FAILING_SECONDS: f32 = (30 * MINUTE / SECOND) as f32;
/// With more failing channels in an hour, or fewer working connections, the network or the device's uplink is down.
const MAX_FAILED_CHANNELS: f32 = 1.5;
const MIN_OTHER_EXCHANGES: f32 = 10.0;

#[inline]
pub fn inspect<'a>(
    observation: &'a Observation,
    time: AlignedTime,
    ScoredRecord { record, verdict }: ScoredRecord<'a>,
) -> Option<Finding<'a>> {
    let (flow, features) = (&observation.flow, &record.features);
    let is_dead_server = features.channel_failure_run >= MIN_ATTEMPTS
        && features.channel_failing_for >= MIN_FAILING_SECONDS
        && features.channel_exchanges == 0.0
        && features.src_failed_channels_1h <= MAX_FAILED_CHANNELS
        && features.src_other_exchanges_1h >= MIN_OTHER_EXCHANGES
        && record.direction == Direction::Outbound
        && record.outcome != Some(Outcome::Answered)
        && flow.protocol == Protocol::TCP
        && flow.resp.name.is_none()
        && is_uncommon_port(features.port_class);
    // What the model flags joins the incident as its own finding, which may make it notify.
    if !is_dead_server || verdict.is_flagged() {
        return None;
    }
    let description = format!(
        "{} tried {} {} times in {}, and never got an answer; its other connections work, and a cloud service has a name",
        display::format_host(&flow.orig),
        display::format_socket(&flow.resp, flow.protocol, flow.resp.port),
        features.channel_failure_run,
        display::format_duration(features.channel_failing_for as i64 * SECOND),
    );
    let topic = compute_stable_hash(&flow.resp.addr.to_octets());
    Some(Finding {
        source: FindingSource::Protocol { description, topic, is_conclusive: false },
        kind: IncidentKind::CommandAndControl,
        owner: Owner::Actor(flow.orig.addr),
        observation,
        time,
        record: Some(record),
        score: verdict.score,
    })
}

fn is_uncommon_port(port_class: f32) -> bool {
    FEATURES.iter().any(|feature| match feature.kind {
        FeatureType::Category(levels) if feature.name == "port_class" => {
            matches!(levels.get(port_class as usize), Some(&("registered" | "dynamic")))
        }
        _ => false,
    })
}
