//! Scores a model as an operator would: by incidents, not by flows.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::iter::Sum;
use std::net::IpAddr;
use std::sync::Arc;

use flowwarden_detect::{Detector, Event, Incident};
use flowwarden_flows::{Flow, ObservationBatch};
use flowwarden_models::{Model, TrafficCheck};
use rayon::prelude::*;
use serde::Serialize;

use super::{Label, LabeledAttack, Scenario};
use crate::Result;

/// A simulated attack of which the sensor saw less evidence than this is not counted.
const MIN_VISIBLE_EVIDENCE: f32 = 10.0;
/// The false alerts a day above which [`IncidentScore::compute_cost`] rises steeply.
const MAX_FALSE_ALERT_RATE: f64 = 0.1;

/// The attacks that a model found and its false alerts, in one scenario or summed over several.
#[derive(Clone, Debug, Default)]
pub struct IncidentScore {
    /// The attacks.
    pub attacks: usize,
    /// Those with an alert.
    pub found: usize,
    /// Those with an alert of the right kind.
    pub named: usize,
    /// The attacks of each kind.
    pub kinds: BTreeMap<String, KindScore>,
    /// Alerts on no attack.
    pub false_alerts: usize,
    /// Those of severity 1 or 2.
    pub severe_false_alerts: usize,
    /// Incidents on no attack that had enough evidence for a block.
    pub false_blocks: usize,
    /// The duration over which false alerts were counted.
    pub days: f64,
    /// Each miss and each alert on no attack.
    pub mistakes: Vec<Mistake>,
}

/// The attacks of one kind.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct KindScore {
    /// Their number.
    pub attacks: usize,
    /// Those with an alert of any kind.
    pub found: usize,
}

/// An originator and a responder.
type HostPair = (IpAddr, IpAddr);

pub(super) fn get_host_pair(flow: &Flow) -> HostPair {
    (flow.orig.addr.to_ip(), flow.resp.addr.to_ip())
}

/// The hosts of the attacks in one recording. An alert belongs to an attack if its top host pair does.
pub(crate) struct GroundTruth {
    attacks: Vec<(LabeledAttack, HashSet<HostPair>)>,
    /// The pairs of all attacks, and those whose flows are uncertain.
    pub(super) non_benign_pairs: HashSet<HostPair>,
}

impl GroundTruth {
    pub fn new(attacks: impl IntoIterator<Item = LabeledAttack>) -> Self {
        let attacks = attacks.into_iter().map(|attack| (attack, HashSet::new())).collect();
        Self { attacks, non_benign_pairs: HashSet::new() }
    }

    /// Returns the index of the attack.
    pub fn add_attack(&mut self, attack: LabeledAttack) -> usize {
        self.attacks.push((attack, HashSet::new()));
        self.attacks.len() - 1
    }

    pub fn add_attack_flow(&mut self, attack_index: usize, flow: &Flow) {
        self.attacks[attack_index].1.insert(get_host_pair(flow));
        self.non_benign_pairs.insert(get_host_pair(flow));
    }
}

/// One miss, or one alert on no attack.
#[derive(Clone, Debug)]
pub struct Mistake {
    /// Its type.
    pub kind: MistakeType,
    /// The scenario, and the attack or the alert.
    pub description: String,
}

/// The types of [`Mistake`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MistakeType {
    /// An attack with no alert.
    Missed,
    /// An attack whose alerts are all of another kind.
    Misnamed,
    /// An alert on no attack.
    FalseAlert,
    /// The same in traffic that may contain unlabelled attacks. It is not counted.
    StrayAlert,
}

impl IncidentScore {
    /// Runs `model` on `scenario`.
    pub fn evaluate(model: &Arc<Model>, scenario: &Scenario) -> Result<Self> {
        Ok(Self::from_scenario(Detector::for_scoring(model.clone(), true)?, scenario))
    }

    /// Runs `detector` on `scenario`.
    pub(crate) fn from_scenario(mut detector: Detector, scenario: &Scenario) -> Self {
        let events = detector.process(&ObservationBatch::from_recording(scenario.observations.clone())).events;
        let (mut truth, mut evidence) = (GroundTruth::new(scenario.attacks.clone()), vec![0.0; scenario.attacks.len()]);
        for (observation, &label) in scenario.observations.iter().zip(&scenario.labels) {
            match label {
                Label::Attack(attack_index) => {
                    truth.add_attack_flow(attack_index, &observation.flow);
                    evidence[attack_index] += if observation.standard.is_none() { observation.weight() } else { 0.0 };
                }
                Label::Uncertain => _ = truth.non_benign_pairs.insert(get_host_pair(&observation.flow)),
                Label::Benign => {}
            }
        }
        let mut evidence = evidence.into_iter();
        truth.attacks.retain(|_| evidence.next() >= Some(MIN_VISIBLE_EVIDENCE) || scenario.network.is_some());
        Self::from_events(&scenario.name, &events, &truth, scenario.hours)
    }

    /// Scores the `events` of the recording `name`. False alerts are counted only if `hours` is positive.
    pub(crate) fn from_events(name: &str, events: &[Event], truth: &GroundTruth, hours: f64) -> Self {
        let get_pair = |incident: &Incident| (incident.src.addr, incident.dst.addr);
        let mut score = Self { days: hours / 24.0, ..Self::default() };
        for (attack, pairs) in &truth.attacks {
            let alerts = events.iter().filter(|event| event.change.is_alert()).map(|event| &event.incident);
            let mut matching = alerts.filter(|alert| pairs.contains(&get_pair(alert))).peekable();
            let is_found = matching.peek().is_some();
            let is_named = matching.any(|alert| alert.kind.name() == attack.kind);
            let counts = score.kinds.entry(attack.kind.clone()).or_default();
            (counts.attacks, counts.found) = (counts.attacks + 1, counts.found + usize::from(is_found));
            score.attacks += 1;
            score.found += usize::from(is_found);
            score.named += usize::from(is_named);
            if !is_named {
                let kind = if is_found { MistakeType::Misnamed } else { MistakeType::Missed };
                score
                    .mistakes
                    .push(Mistake { kind, description: format!("{name}: {} of {}", attack.kind, attack.host) });
            }
        }
        let (is_counted, mut blocked_ids) = (hours > 0.0, HashSet::new());
        for Event { change, incident, .. } in events {
            if truth.non_benign_pairs.contains(&get_pair(incident)) {
                continue;
            }
            if is_counted && incident.list_offenders().next().is_some() {
                blocked_ids.insert(incident.id);
            }
            if change.is_alert() {
                score.false_alerts += usize::from(is_counted);
                score.severe_false_alerts += usize::from(is_counted && incident.severity <= 2);
                score.mistakes.push(Mistake {
                    kind: if is_counted { MistakeType::FalseAlert } else { MistakeType::StrayAlert },
                    description: format!(
                        "{name}: {} of severity {}: {}",
                        incident.kind, incident.severity, incident.summary
                    ),
                });
            }
        }
        Self { false_blocks: blocked_ids.len(), ..score }
    }

    /// The false alerts a day; `None` if they were not counted anywhere.
    pub fn get_false_alert_rate(&self) -> Option<f64> {
        (self.days > 0.0).then(|| self.false_alerts as f64 / self.days)
    }

    /// What a model records of this score.
    pub fn to_traffic_check(&self) -> TrafficCheck {
        TrafficCheck { hours: 24.0 * self.days, false_alerts: self.false_alerts, false_blocks: self.false_blocks }
    }

    /// Runs `model` on each of `scenarios` in parallel, and sums the scores.
    pub fn evaluate_all<'a>(model: &Arc<Model>, scenarios: impl IntoIterator<Item = &'a Scenario>) -> Result<Self> {
        let scores = Vec::from_iter(scenarios).into_par_iter().map(|scenario| Self::evaluate(model, scenario));
        Ok(scores.collect::<Result<Vec<_>>>()?.into_iter().sum())
    }

    /// The objective by which thresholds and recipes are selected: the share of attacks missed, with a penalty for
    /// false alerts that is steep above one in ten days. A severe false alert counts three times.
    pub fn compute_cost(&self) -> f64 {
        let false_rate = (self.false_alerts + 2 * self.severe_false_alerts) as f64 / self.days.max(1.0);
        let miss_rate = 1.0 - self.found as f64 / self.attacks.max(1) as f64;
        miss_rate + 0.1 * false_rate + 10.0 * (false_rate - MAX_FALSE_ALERT_RATE).max(0.0)
    }
}

impl Sum for IncidentScore {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        let mut total = Self::default();
        for score in scores {
            total.attacks += score.attacks;
            total.found += score.found;
            total.named += score.named;
            for (kind, counts) in score.kinds {
                let sum = total.kinds.entry(kind).or_default();
                (sum.attacks, sum.found) = (sum.attacks + counts.attacks, sum.found + counts.found);
            }
            total.false_blocks += score.false_blocks;
            total.false_alerts += score.false_alerts;
            total.severe_false_alerts += score.severe_false_alerts;
            total.days += score.days;
            total.mistakes.extend(score.mistakes);
        }
        total
    }
}

impl fmt::Display for IncidentScore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { attacks, found, named, false_alerts, severe_false_alerts, days, .. } = self;
        write!(f, "{found} of {attacks} attacks found, {named} named; ")?;
        write!(f, "{false_alerts} false alerts in {days:.1} days, {severe_false_alerts} severe")
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let label = match self.kind {
            MistakeType::Missed => "missed",
            MistakeType::Misnamed => "misnamed",
            MistakeType::FalseAlert => "false",
            MistakeType::StrayAlert => "stray",
        };
        write!(f, "{label} {}", self.description)
    }
}
