//! Ranks the local devices by the incidents in which they take part.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use flowwarden_detect::Party;
use flowwarden_store::{IncidentFilter, Review, Status, Store, StoredIncident};
use serde_json::{Value, json};

use super::incidents::to_summary_json;
use crate::api_error::ApiError;

/// How many of the latest incidents of each severity, and of the confirmed ones, are weighed.
const MAX_WEIGHED_INCIDENTS: u32 = 100;
const MAX_LISTED_DEVICES: usize = 5;

/// The devices with a confirmed attack that is not resolved, or a severe incident to review; worst first.
pub fn list_devices_at_risk(store: &Store, site: Option<&str>) -> Result<Vec<Value>, ApiError> {
    let mut incidents = store.list_unresolved_incidents(site, MAX_WEIGHED_INCIDENTS)?;
    // An attack from outside that was confirmed says nothing of its victim's state.
    incidents.retain(is_device_acting);
    for severity in [1, 2] {
        let (site, status, limit) = (site.map(String::from), Some(Status::New), Some(MAX_WEIGHED_INCIDENTS));
        incidents.extend(store.list_incidents(&IncidentFilter {
            site,
            status,
            severity: Some(severity),
            limit,
            ..IncidentFilter::default()
        })?);
    }
    let mut by_device = BTreeMap::<_, Vec<&StoredIncident>>::new();
    for incident in incidents.iter().filter(|incident| incident.report.device().local) {
        by_device.entry((&incident.site, incident.report.device().addr)).or_default().push(incident);
    }
    let mut groups = Vec::from_iter(by_device.into_values());
    groups.sort_by_cached_key(|group| Reverse(compute_rank(group)));
    let to_json = |group: Vec<&StoredIncident>| json!({ "confirmed": is_confirmed(&group), "kinds": list_kinds(&group, |_| true), "incident": to_summary_json(store, group[0]) });
    Ok(groups.into_iter().take(MAX_LISTED_DEVICES).map(to_json).collect())
}

fn is_device_acting(incident: &StoredIncident) -> bool {
    matches!(incident.report.party, Party::Actor(_)) && incident.report.src.local
}

fn is_confirmed(group: &[&StoredIncident]) -> bool {
    group.iter().any(|incident| incident.review == Review::True)
}

fn list_kinds<'a>(group: &[&'a StoredIncident], is_included: fn(&StoredIncident) -> bool) -> BTreeSet<&'a str> {
    group.iter().filter(|incident| is_included(incident)).map(|incident| incident.report.kind.name()).collect()
}

/// A device that does several kinds of harm is more surely infected than one with a single, more severe incident.
fn compute_rank(group: &[&StoredIncident]) -> impl Ord + use<> {
    let severity = group.iter().map(|incident| incident.report.severity).min();
    (is_confirmed(group), list_kinds(group, is_device_acting).len(), Reverse(severity), group[0].number)
}
