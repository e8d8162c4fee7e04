//! Findings from the verdicts of the learned model.

use flowwarden_flows::features::{Direction, FeatureRecord, Features};
use flowwarden_flows::{AlignedTime, Observation};
use flowwarden_models::Model;

use super::ScoredRecord;
use super::reasons::ReasonExplainer;
use super::review::{Review, review_verdict};
use crate::finding::{Finding, FindingSource, Owner};
use crate::{BoundModel, IncidentKind, Reason, Result, RuleSet, list_class_kinds};

/// Evidence is strong if its odds of an attack are this many times the odds at the threshold.
const STRONG_ODDS_RATIO: f32 = 5.0;
/// From this many sources a minute, an incident is attributed to their victim.
const MANY_SOURCES: f32 = 10.0;

/// Loads the model that ships in the binary.
pub fn load_built_in_model() -> Result<Model> {
    Ok(Model::from_bytes(include_bytes!("../../built-in.model"))?)
}

pub struct ModelDetector {
    pub bound: BoundModel,
    /// `None` if alerts need no reasons.
    pub explainer: Option<ReasonExplainer>,
    /// The kind of each of the model's attack classes.
    kinds: Vec<IncidentKind>,
    strong_threshold: f32,
}

impl ModelDetector {
    pub fn new(bound: BoundModel) -> Self {
        let threshold = bound.scorer.threshold();
        Self {
            kinds: list_class_kinds(bound.scorer.model()).into_iter().map(|(_, kind)| kind).collect(),
            strong_threshold: STRONG_ODDS_RATIO * threshold / (1.0 - threshold + STRONG_ODDS_RATIO * threshold),
            bound,
            explainer: Some(ReasonExplainer::default()),
        }
    }

    pub fn model(&self) -> &Model {
        self.bound.scorer.model()
    }

    /// The finding for an observation, if the gate flagged it.
    #[inline]
    pub fn inspect<'a>(
        &self,
        observation: &'a Observation,
        time: AlignedTime,
        scored: ScoredRecord<'a>,
        rules: RuleSet,
    ) -> Option<Finding<'a>> {
        let ScoredRecord { record, verdict } = scored;
        let (kind_scores, kind_count) = (verdict.is_flagged().then_some(verdict.kind_scores)?, self.kinds.len());
        // Malware connects outwards, so an inbound flow is of another kind if the model has one.
        let is_possible = |kind: &&IncidentKind| {
            record.direction != Direction::Inbound || **kind != IncidentKind::CommandAndControl || kind_count == 1
        };
        // Several classes may have one kind.
        let sum_scores =
            |kind| self.kinds.iter().zip(kind_scores).filter(|(other, _)| *other == kind).map(|(_, score)| score).sum();
        let candidates = self.kinds.iter().filter(is_possible).map(|kind| (kind, sum_scores(kind)));
        let kind =
            candidates.max_by(|a, b| f32::total_cmp(&a.1, &b.1)).map_or(&IncidentKind::Anomaly, |(kind, _)| kind);
        let (kind, is_confirmed) = match review_verdict(kind, &observation.flow, record, rules) {
            Review::Confirmed => (kind.clone(), true),
            Review::Reclassified(kind) => (kind, true),
            Review::Weakened => (kind.clone(), false),
            Review::Dismissed => return None,
        };
        let is_strong = is_confirmed && verdict.score > Some(self.strong_threshold);
        let row = (!verdict.row.is_empty()).then(|| verdict.row.into());
        Some(Finding {
            source: FindingSource::Model { is_strong, row },
            owner: attribute_finding(&kind, observation, record),
            kind,
            observation,
            time,
            record: Some(record),
            score: verdict.score,
        })
    }

    /// The features that contributed most to the gate's score, most important first. `row` is that of the finding.
    pub fn explain(&mut self, features: &Features, row: Option<&[f32]>) -> Vec<Reason> {
        match (&mut self.explainer, row) {
            (Some(explainer), _) if self.bound.is_native() => explainer.explain(&self.bound.scorer, features),
            // The model may have been replaced since the finding.
            (Some(explainer), Some(row)) if row.len() == self.bound.scorer.model().fields.len() => {
                explainer.explain_columns(&mut self.bound.scorer, row)
            }
            _ => Vec::new(),
        }
    }
}

/// The party of a flagged flow: its source, unless the sources are remote or many.
fn attribute_finding(kind: &IncidentKind, observation: &Observation, record: &FeatureRecord) -> Owner {
    let (flow, features) = (&observation.flow, &record.features);
    let (actor, victim) = (Owner::Actor(flow.orig.addr), Owner::Victim(flow.resp.addr));
    let is_distributed =
        features.dst_sources_1m >= MANY_SOURCES && features.pair_flows_1m < 0.5 * features.dst_flows_1m;
    match (kind, record.direction) {
        (IncidentKind::Spoofing, _) => Owner::Victim(flow.orig.addr),
        (IncidentKind::Scan, Direction::Inbound) => Owner::Network,
        (_, Direction::Inbound) | (IncidentKind::Flood, Direction::Transit) => victim,
        (IncidentKind::CommandAndControl | IncidentKind::Anomaly, _) => actor,
        (_, Direction::Transit) if features.dst_sources_1h >= 2.0 * MANY_SOURCES => victim,
        (IncidentKind::Flood | IncidentKind::Other(_), _) if is_distributed => victim,
        _ => actor,
    }
}
