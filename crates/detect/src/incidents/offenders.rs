//! Per-source evidence for an incident with several sources, such as scans from the Internet.

use std::collections::BTreeMap;

use flowwarden_common::time::{MINUTE, Micros, to_seconds};
use flowwarden_flows::Addr;
use serde::{Deserialize, Serialize};

use super::stats::IncidentStats;
use crate::Offender;
use crate::finding::Finding;
use crate::policy::{BLOCK_THRESHOLD, EVIDENCE_DECAY};

/// The maximum number of tracked sources. The one with the least evidence is evicted.
const MAX_SUSPECTS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct OffenderTracker {
    suspects: BTreeMap<Addr, Suspect>,
    /// Whether some source has enough evidence for a block.
    pub has_due_offenders: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Suspect {
    /// Its strong evidence as of `updated_at`, which decays with a time constant of one hour.
    strong_evidence: f32,
    updated_at: Micros,
    /// The statistics of its flows since it was last reported.
    stats: Option<Box<IncidentStats>>,
    cooldown_until: Micros,
}

impl Suspect {
    fn get_evidence_at(&self, now: Micros) -> f32 {
        self.strong_evidence * (-to_seconds(now - self.updated_at) / to_seconds(EVIDENCE_DECAY)).exp()
    }
}

impl OffenderTracker {
    /// Adds a finding that is strong evidence against its source.
    pub fn add(&mut self, finding: &Finding, weight: f32, key_limit: usize) {
        let (now, flow) = (finding.time.now, &finding.observation.flow);
        if self.suspects.len() >= MAX_SUSPECTS && !self.suspects.contains_key(&flow.orig.addr) {
            let evidence = self.suspects.iter().map(|(addr, suspect)| (suspect.get_evidence_at(now), *addr));
            let weakest = evidence.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(flow.orig.addr, |(_, addr)| addr);
            self.suspects.remove(&weakest);
        }
        let suspect = self.suspects.entry(flow.orig.addr).or_default();
        if now >= suspect.cooldown_until {
            (suspect.strong_evidence, suspect.updated_at) = (suspect.get_evidence_at(now) + weight, now);
            suspect.stats.get_or_insert_with(|| Box::new(IncidentStats::new(finding))).add(finding, false, key_limit);
            self.has_due_offenders |= suspect.strong_evidence >= BLOCK_THRESHOLD;
        }
    }

    /// Returns the sources with enough evidence for a block. Each starts to collect evidence again after one minute.
    pub fn take_due(&mut self, now: Micros) -> Vec<Offender> {
        self.has_due_offenders = false;
        let due = self.suspects.values_mut().filter(|suspect| suspect.strong_evidence >= BLOCK_THRESHOLD);
        let take_offender = |suspect: &mut Suspect| {
            let stats =
                std::mem::replace(suspect, Suspect { cooldown_until: now + MINUTE, ..Suspect::default() }).stats?;
            Some(Offender {
                src: (&stats.example.orig).into(),
                dst: (&stats.example.resp).into(),
                link_addrs: stats.link_addrs(),
                source_may_be_forged: !stats.is_source_verified,
                block: stats.choose_block_target()?,
            })
        };
        due.filter_map(take_offender).collect()
    }
}
