//! Working command channels, by the model of a channel's history.

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_flows::{AlignedTime, Flow, Observation};

use super::ScoredRecord;
use crate::channel::{ChannelEvidence, ChannelModel, ChannelReport, ChannelTracker};
use crate::finding::{Finding, FindingSource, Owner};
use crate::{IncidentKind, display};

const MAX_REASONS: usize = 3;

pub struct ChannelDetector {
    pub tracker: ChannelTracker,
    model: ChannelModel,
}

impl Default for ChannelDetector {
    fn default() -> Self {
        Self { tracker: ChannelTracker::default(), model: ChannelModel::load_built_in() }
    }
}

impl ChannelDetector {
    #[inline]
    pub fn inspect<'a>(
        &mut self,
        observation: &'a Observation,
        time: AlignedTime,
        scored: Option<ScoredRecord<'a>>,
    ) -> Option<Finding<'a>> {
        let (report, flow) = (self.tracker.observe(observation, time)?, &observation.flow);
        let score =
            Some(self.model.score(&report.evidence)).filter(|&score| score >= ChannelModel::REPORT_THRESHOLD)?;
        let source = FindingSource::Protocol {
            description: self.describe(flow, &report),
            topic: compute_stable_hash(&[&flow.resp.addr.to_octets()[..], &flow.resp.port.to_be_bytes()].concat()),
            is_conclusive: score >= ChannelModel::NOTIFY_THRESHOLD,
        };
        let (record, score) = (scored.map(|scored| scored.record), scored.and_then(|scored| scored.verdict.score));
        let (kind, owner) = (IncidentKind::CommandAndControl, Owner::Actor(flow.orig.addr));
        Some(Finding { source, kind, owner, observation, time, record, score })
    }

    /// The channel's traffic, and the evidence that weighs most.
    fn describe(&self, flow: &Flow, report: &ChannelReport) -> String {
        let contributions =
            self.model.list_weights().into_iter().zip(report.evidence.values()).map(|(weight, value)| weight * value);
        let mut reasons: Vec<_> =
            contributions.zip(ChannelEvidence::DESCRIPTIONS).filter(|(weight, _)| *weight > 0.0).collect();
        reasons.sort_by(|a, b| b.0.total_cmp(&a.0));
        let reasons: Vec<_> = reasons.into_iter().take(MAX_REASONS).map(|(_, description)| description).collect();
        let [sent, received] = report.bytes.map(display::format_bytes);
        format!(
            "{} had {} with {} in {}, sent {sent} and received {received}; {}",
            display::format_host(&flow.orig),
            display::format_count(report.contact_count.into(), "exchange"),
            display::format_socket(&flow.resp, flow.protocol, flow.resp.port),
            display::format_duration(report.age),
            reasons.join("; ")
        )
    }
}
