//! Adapts a model to a network, from that network's benign traffic.
//!
//! The last part of each recording is held out. [`adapt`] optionally trains the model further on the rest, raises its
//! threshold until few false alerts remain there, and then runs the old model and the new on the held-out part and on
//! simulated attacks.

mod benign_traffic;
mod further_training;

use std::sync::Arc;

use flowwarden_detect::{BoundModel, Detector};
use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::{Inputs, LocalNetworks};
use flowwarden_models::{Model, TrainingControl};
use flowwarden_simulate::Attack;
use flowwarden_tables::Table;
use rayon::prelude::*;

use self::benign_traffic::BenignTraffic;
use crate::scenario::{ATTACK_FAMILIES, IncidentScore, Scenario};
use crate::{Error, Result};

/// Disjoint from the seeds of the built-in model, of retraining and of further training.
const FIRST_TEST_SEED: u64 = 0xada1 << 40;
const TEST_ATTACK_COUNT: u64 = 18;
/// The attacks that a model can tell from single flows. A command channel takes context.
const FLOW_LEVEL_ATTACKS: [Attack; 6] =
    [Attack::Spread, Attack::Sweep, Attack::PortScan, Attack::FloodOut, Attack::FloodIn, Attack::Guessing];
/// The threshold is chosen for this share of the target rate, as other days have behaviour that these lack.
const TARGET_MARGIN: f64 = 0.5;
/// The share of the adaptation traffic that is trained on. The threshold is chosen on all of it.
const TRAINED_FRACTION: f64 = 0.75;

/// How a model is adapted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AdaptMethod {
    /// Only the threshold is raised.
    #[default]
    Threshold,
    /// The first stage of a network or a boosted model is trained further, and then the threshold is raised.
    Train,
}

/// The settings of [`adapt`].
#[derive(Clone, Debug)]
pub struct AdaptSettings {
    /// How the model is adapted.
    pub method: AdaptMethod,
    /// The false alerts a day to aim for.
    pub target_rate: f64,
    /// The last share of each recording's duration, which is only used for the comparison.
    pub holdout_fraction: f64,
    /// The epochs of a network's further training.
    pub epochs: usize,
    /// The protected networks.
    pub local_networks: LocalNetworks,
}

impl Default for AdaptSettings {
    fn default() -> Self {
        let (method, local_networks) = (AdaptMethod::default(), LocalNetworks::default());
        Self { method, target_rate: 0.1, holdout_fraction: 0.25, epochs: 5, local_networks }
    }
}

/// What a model does on traffic that it was not adapted to.
#[derive(Clone, Debug)]
pub struct Assessment {
    /// The model's decision threshold.
    pub threshold: f32,
    /// The share of the held-out benign flows that it flags.
    pub flagged_share: f64,
    /// Its alerts on the held-out benign traffic.
    pub benign: IncidentScore,
    /// Its alerts on simulated attacks.
    pub simulated: IncidentScore,
}

/// The result of [`adapt`].
#[derive(Clone, Debug)]
pub struct Adaptation {
    /// The adapted model, which records its check on the held-out traffic.
    pub model: Model,
    /// The assessment of the original model.
    pub before: Assessment,
    /// That of the adapted one.
    pub after: Assessment,
    /// The warnings of reading the traffic.
    pub warnings: Vec<String>,
}

/// Adapts `old` to the traffic of `benign`. Further training rehearses the labelled rows of `original_data`, if given.
pub fn adapt(
    old: &Arc<Model>,
    benign: &Inputs,
    original_data: Option<&Table>,
    settings: &AdaptSettings,
    control: &TrainingControl,
) -> Result<Adaptation> {
    let start_step = |description: &str| -> Result<()> {
        control.report_progress(description, 0, 1, "");
        Ok(control.check_interrupted()?)
    };
    let bound = BoundModel::new(old.clone())?;
    start_step("reading the benign traffic")?;
    let (traffic, warnings) = BenignTraffic::read(benign, &bound, &settings.local_networks)?;
    let fraction = 1.0 - settings.holdout_fraction;
    let (adaptation_traffic, holdout) = (traffic.select_span(0.0..fraction), traffic.select_span(fraction..1.0));
    if adaptation_traffic.is_empty() || holdout.is_empty() {
        return Err(Error::TooLittleTraffic);
    }

    let mut new = Model::clone(old);
    if settings.method == AdaptMethod::Train {
        start_step("training further")?;
        let training_traffic = traffic.select_span(0.0..fraction * TRAINED_FRACTION);
        new = further_training::train_further(old, &training_traffic, original_data, settings.epochs, control)?;
    }
    if !bound.is_native() {
        new.origin.feature_set = Some(bound.feature_set.to_string());
    }
    start_step("choosing the threshold")?;
    choose_threshold(&mut new, &adaptation_traffic, TARGET_MARGIN * settings.target_rate)?;

    start_step("comparing the old model and the new")?;
    let simulated = simulate_attacks(FIRST_TEST_SEED..FIRST_TEST_SEED + TEST_ATTACK_COUNT, bound.feature_set)?;
    let before = assess_model(old, &holdout, &simulated)?;
    let after = assess_model(&Arc::new(new.clone()), &holdout, &simulated)?;
    new.traffic_check = Some(after.benign.to_traffic_check());
    Ok(Adaptation { model: new, before, after, warnings })
}

/// One small network with one attack for each seed.
fn simulate_attacks(seeds: std::ops::Range<u64>, feature_set: FeatureSetName) -> Result<Vec<Scenario>> {
    let families = if feature_set == FeatureSetName::Native { &ATTACK_FAMILIES[..] } else { &FLOW_LEVEL_ATTACKS };
    let simulate = |seed| Scenario::simulate_single_attack(seed, families, feature_set.to_standard());
    seeds.into_par_iter().map(simulate).collect()
}

/// Raises the threshold of `model` to the lowest benign score at which `traffic` has at most `max_rate` false alerts a
/// day. The search assumes that alerts become fewer as the threshold rises.
fn choose_threshold(model: &mut Model, traffic: &BenignTraffic, max_rate: f64) -> Result<()> {
    const CANDIDATE_COUNT: usize = 256;
    let mut scores = traffic.compute_scores(&Arc::new(model.clone()))?;
    scores.retain(|&score| score > model.threshold());
    scores.sort_by(|a, b| b.total_cmp(a));
    // From the highest score, which flags nothing. The candidates are densest there, since few flows make an alert.
    let rank_of = |index: usize| (scores.len() as f64).powf(index as f64 / CANDIDATE_COUNT as f64) as usize;
    let mut candidates: Vec<f32> =
        (0..CANDIDATE_COUNT).filter_map(|index| scores.get(rank_of(index).max(1) - 1).copied()).collect();
    candidates.push(model.threshold());
    candidates.dedup();

    let (mut passing, mut failing) = (0, candidates.len());
    while failing - passing > 1 {
        let middle = passing.midpoint(failing);
        let mut candidate = model.clone();
        candidate.chosen_threshold = Some(candidates[middle]);
        let score = traffic.count_false_alerts(&Arc::new(candidate))?;
        if score.false_alerts as f64 <= max_rate * score.days { passing = middle } else { failing = middle }
    }
    if candidates[passing] > model.threshold() {
        // The test metrics were those of the old threshold.
        (model.chosen_threshold, model.test) = (Some(candidates[passing]), None);
    }
    Ok(())
}

fn assess_model(model: &Arc<Model>, holdout: &BenignTraffic, simulated: &[Scenario]) -> Result<Assessment> {
    let (scores, threshold) = (holdout.compute_scores(model)?, model.threshold());
    let flagged_count = scores.iter().filter(|&&score| score > threshold).count();
    let evaluate = |scenario| Ok(IncidentScore::from_scenario(Detector::for_scoring(model.clone(), false)?, scenario));
    Ok(Assessment {
        threshold,
        flagged_share: flagged_count as f64 / scores.len().max(1) as f64,
        benign: holdout.count_false_alerts(model)?,
        simulated: simulated.par_iter().map(evaluate).collect::<Result<Vec<_>>>()?.into_iter().sum(),
    })
}
