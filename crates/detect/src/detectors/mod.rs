//! The detectors. Each is one module that turns observations into findings; [`Detectors::inspect`] lists them.

mod baseline;
mod channel;
mod dead_server;
mod exposure;
mod indicator;
pub mod model;
mod protocol;
mod reasons;
pub mod reflection;
mod review;

use std::sync::Arc;

use flowwarden_flows::features::FeatureRecord;
use flowwarden_flows::{Addr, AlignedTime, Observation};

use self::channel::ChannelDetector;
use self::model::ModelDetector;
use self::protocol::ProtocolChecks;
use crate::finding::Finding;
use crate::scoring_stage::Verdict;
use crate::{Baselines, IndicatorSet, Rule, RuleSet};

/// The detectors that have state.
pub struct Detectors {
    pub model: ModelDetector,
    pub rules: RuleSet,
    pub baselines: Option<Baselines>,
    pub protocols: ProtocolChecks,
    pub channels: ChannelDetector,
    pub indicators: Option<Arc<IndicatorSet>>,
}

/// The features of an observation, and the model's verdict on them.
#[derive(Clone, Copy)]
pub struct ScoredRecord<'a> {
    pub record: &'a FeatureRecord,
    pub verdict: Verdict<'a>,
}

impl Detectors {
    /// Runs every detector on `observation`. `scored` is `None` if the observation has no features.
    #[inline]
    pub fn inspect<'a>(
        &mut self,
        observation: &'a Observation,
        time: AlignedTime,
        scored: Option<ScoredRecord<'a>>,
        has_open_incident: &dyn Fn(Addr) -> bool,
        findings: &mut Vec<Finding<'a>>,
    ) {
        if observation.standard.is_some() {
            // The others inspect these packets in their connection. Replies alone must not accuse their receiver.
            let scored = scored.filter(|_| observation.flow.orig.packets > Some(0));
            return findings
                .extend(scored.and_then(|scored| self.model.inspect(observation, time, scored, self.rules)));
        }
        self.protocols.inspect(observation, time, scored, self.rules, findings);
        findings.extend(self.channels.inspect(observation, time, scored));
        let Some(scored) = scored else { return };
        if let Some(finding) = self.model.inspect(observation, time, scored, self.rules) {
            findings.push(finding);
        }
        findings
            .extend(dead_server::inspect(observation, time, scored).filter(|_| self.rules.contains(Rule::DeadServer)));
        findings.extend(exposure::inspect(observation, time, scored).filter(|_| self.rules.contains(Rule::Exposure)));
        if let Some(indicators) = &self.indicators {
            findings.extend(indicator::inspect(indicators, observation, time, scored));
        }
        if let Some(baselines) = &mut self.baselines {
            baseline::inspect(baselines, observation, time, scored, has_open_incident, findings);
        }
    }
}
