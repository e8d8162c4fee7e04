//! The risk of a device. Minor findings notify if a channel lasts, or if independent ones implicate the same device.

use flowwarden_common::time::{HOUR, Micros};

use super::state::IncidentState;
use crate::finding::{Finding, FindingSource};
use crate::{IncidentKind, display};

/// A suspected command channel that is answered for this long is no failed update and no outage.
const LASTING_CHANNEL_AGE: Micros = HOUR;

/// Why `incident`, to which `finding` was just added, should notify by itself.
pub fn find_lasting_channel(incident: &IncidentState, finding: &Finding) -> Option<String> {
    if let FindingSource::Baseline { lasting, .. } = &finding.source {
        return lasting.clone();
    }
    let (stats, flow) = (&incident.stats, &finding.observation.flow);
    let age = stats.last_seen - stats.answered_since?;
    let is_lasting = incident.kind == IncidentKind::CommandAndControl && flow.orig.local && age >= LASTING_CHANNEL_AGE;
    (is_lasting && flow.resp.bytes > Some(0)).then(|| {
        let [sent, received] = stats.bytes.map(display::format_bytes);
        format!("the peer answers: {sent} sent and {received} received in {}", display::format_duration(age))
    })
}

/// Why `incident` should notify together with `other`, which has the same actor. One change, such as a cloud service
/// that is down, can cause two kinds of finding about one peer, so their peers must differ unless the peer answers.
pub fn find_corroboration(incident: &IncidentState, other: &IncidentState) -> Option<String> {
    let is_working_channel = |incident: &IncidentState| {
        incident.kind == IncidentKind::CommandAndControl && incident.stats.answered_since.is_some()
    };
    let has_other_peer = incident.stats.example.resp.addr != other.stats.example.resp.addr;
    let is_independent =
        incident.kind != other.kind && (has_other_peer || is_working_channel(incident) || is_working_channel(other));
    let implicates = |incident: &IncidentState| incident.is_open() && incident.kind.policy().implicates_actor;
    (is_independent && implicates(incident) && implicates(other) && incident.stats.example.orig.local)
        .then(|| format!("the device has another open incident, of the kind {}: {}", other.kind, other.describe()))
}
