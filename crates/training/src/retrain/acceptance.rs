//! Compares two models on the same local flows and simulated attacks.

use std::sync::Arc;

use flowwarden_detect::bind_model;
use flowwarden_models::{Model, Scorer};
use rayon::prelude::*;
use serde::Serialize;

use super::{FeatureValues, FeedbackData, simulate_single_attack};
use crate::Result;
use crate::scenario::{IncidentScore, Scenario};

/// Disjoint from the seeds of the built-in model and of the rehearsed networks.
const FIRST_SEED: u64 = 0xbeef << 40;
const STANDARD_ATTACK_COUNT: u64 = 54;
/// A reviewed incident counts as raised if the gate flags more than this share of its flows. A few flagged flows are
/// enough to repeat a false positive, while a true positive must be found with a margin.
const FALSE_POSITIVE_FLAGGED_SHARE: f32 = 0.02;
const TRUE_POSITIVE_FLAGGED_SHARE: f32 = 0.5;

/// One count for both models.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Metric {
    /// What is counted.
    pub name: &'static str,
    /// The number of cases.
    #[serde(rename = "of")]
    pub total: usize,
    /// The old model's count.
    pub old: usize,
    /// The new model's count.
    pub new: usize,
    /// Whether the new model is worse. Missing any attack that the old model finds is worse, whatever else it finds.
    pub worse: bool,
    /// Whether it is better.
    pub better: bool,
}

impl Metric {
    fn compare_errors(name: &'static str, old: &[bool], new: &[bool]) -> Self {
        let total = old.len();
        let [old, new] = [old, new].map(|cases| cases.iter().filter(|&&is_positive| is_positive).count());
        Self { name, total, old, new, worse: new > old, better: new < old }
    }

    fn compare_detections(name: &'static str, old: &[bool], new: &[bool]) -> Self {
        let counts = Self::compare_errors(name, old, new);
        let worse = old.iter().zip(new).any(|(old, new)| *old && !new);
        Self { worse, better: !worse && counts.new > counts.old, ..counts }
    }
}

/// How the new model compares with the old.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// Every metric.
    pub metrics: Vec<Metric>,
}

impl Comparison {
    /// Whether the new model is worse by any metric.
    pub fn is_worse(&self) -> bool {
        self.metrics.iter().any(|metric| metric.worse)
    }

    /// Whether it is better by some metric and worse by none.
    pub fn is_better(&self) -> bool {
        !self.is_worse() && self.metrics.iter().any(|metric| metric.better)
    }
}

/// For each case of each metric, whether a model flagged it or raised an alert.
struct Outcomes {
    false_positives: Vec<bool>,
    true_positives: Vec<bool>,
    holdout: Vec<bool>,
    simulated_attacks: Vec<bool>,
    simulated_false_alerts: Vec<bool>,
}

pub struct AcceptanceTest<'a> {
    feedback: &'a FeedbackData,
    scenarios: Vec<Scenario>,
    old: Outcomes,
}

impl<'a> AcceptanceTest<'a> {
    pub fn new(old: &Arc<Model>, feedback: &'a FeedbackData) -> Result<Self> {
        let seeds = (FIRST_SEED..FIRST_SEED + STANDARD_ATTACK_COUNT).into_par_iter();
        let scenarios = seeds.map(simulate_single_attack).collect::<Result<Vec<_>>>()?;
        Ok(Self { old: evaluate_model(old, feedback, &scenarios)?, feedback, scenarios })
    }

    pub fn compare(&self, new: &Arc<Model>) -> Result<Comparison> {
        let (old, new) = (&self.old, evaluate_model(new, self.feedback, &self.scenarios)?);
        let metrics = vec![
            Metric::compare_errors("marked false alerts still raised", &old.false_positives, &new.false_positives),
            Metric::compare_detections("marked true attacks still found", &old.true_positives, &new.true_positives),
            Metric::compare_errors("held-out local flows flagged", &old.holdout, &new.holdout),
            Metric::compare_detections("standard attacks found", &old.simulated_attacks, &new.simulated_attacks),
            Metric::compare_errors(
                "simulated networks with a false alert",
                &old.simulated_false_alerts,
                &new.simulated_false_alerts,
            ),
        ];
        Ok(Comparison { metrics })
    }
}

fn evaluate_model(model: &Arc<Model>, feedback: &FeedbackData, scenarios: &[Scenario]) -> Result<Outcomes> {
    let mut scorer = bind_model(model.clone())?;
    let mut check_incidents = |is_attack, min_share: f32| {
        let is_raised = |rows: &Vec<FeatureValues>| {
            let flagged_count = flag_rows(&mut scorer, rows).into_iter().filter(|&is_flagged| is_flagged).count();
            flagged_count as f32 > min_share * rows.len() as f32
        };
        feedback.iter_incidents(is_attack).map(is_raised).collect()
    };
    let scores = scenarios.par_iter().map(|scenario| IncidentScore::evaluate(model, scenario));
    let scores = scores.collect::<Result<Vec<_>>>()?;
    Ok(Outcomes {
        false_positives: check_incidents(false, FALSE_POSITIVE_FLAGGED_SHARE),
        true_positives: check_incidents(true, TRUE_POSITIVE_FLAGGED_SHARE),
        holdout: flag_rows(&mut scorer, &feedback.holdout),
        simulated_attacks: scores.iter().map(|score| score.found > 0).collect(),
        simulated_false_alerts: scores.iter().map(|score| score.false_alerts > 0).collect(),
    })
}

/// Whether the gate flags each row.
fn flag_rows(scorer: &mut Scorer, rows: &[FeatureValues]) -> Vec<bool> {
    let mut scores = Vec::new();
    scorer.predict_attack_probabilities(rows.as_flattened(), &mut scores);
    scores.into_iter().map(|score| score > scorer.threshold()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losing_one_attack_is_worse_even_if_others_are_gained() {
        let traded = Metric::compare_detections("", &[true, false, false], &[false, true, true]);
        let unchanged = Metric::compare_detections("", &[true], &[true]);
        let fewer_errors = Metric::compare_errors("", &[true, true], &[false, true]);
        assert!(Comparison { metrics: vec![traded, fewer_errors.clone()] }.is_worse());
        assert!(Comparison { metrics: vec![unchanged, fewer_errors] }.is_better());
    }
}
