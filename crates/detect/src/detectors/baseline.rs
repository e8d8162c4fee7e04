//! Departures from a device's baseline, and new devices.

use flowwarden_flows::{Addr, AlignedTime, Observation};

use super::ScoredRecord;
use crate::Baselines;
use crate::finding::{Finding, FindingSource, Owner};

/// Learns from `observation`, or checks it if the device has been learned and the model did not flag it.
pub fn inspect<'a>(
    baselines: &mut Baselines,
    observation: &'a Observation,
    time: AlignedTime,
    ScoredRecord { record, verdict }: ScoredRecord<'a>,
    has_open_incident: &dyn Fn(Addr) -> bool,
    findings: &mut Vec<Finding<'a>>,
) {
    let mut reports = Vec::new();
    baselines.on_observation(observation, time.now, record, verdict.is_flagged(), has_open_incident, &mut reports);
    findings.extend(reports.into_iter().map(|report| Finding {
        source: FindingSource::Baseline { description: report.description, lasting: report.lasting },
        kind: report.kind,
        owner: if report.is_victim {
            Owner::Victim(report.device_address)
        } else {
            Owner::Actor(report.device_address)
        },
        observation,
        time,
        record: Some(record),
        score: verdict.score,
    }));
}
