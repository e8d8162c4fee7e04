//! The rows that a model is retrained on.

use std::collections::HashMap;
use std::iter::repeat;

use flowwarden_detect::list_feature_fields;
use flowwarden_models::Scorer;
use flowwarden_tables::{Class, Column, Table};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::{FeatureValues, FeedbackData, simulate_single_attack};
use crate::Result;
use crate::scenario::{Label, Scenario};

/// Disjoint from the seeds of the built-in model and of the acceptance test.
const FIRST_SEED: u64 = 0xfeed << 40;
const REHEARSED_NETWORKS: u64 = 90;
/// The rows kept from each doubling of the flows of a device's benign behaviour, and of an attack.
const BENIGN_ROWS_PER_DOUBLING: u32 = 3;
const ATTACK_ROWS_PER_DOUBLING: u32 = 16;
/// The total weight of one reviewed incident, in rehearsed rows.
const REVIEW_WEIGHT: f32 = 2000.0;
const MAX_REHEARSAL_ROW_WEIGHT: f32 = 200.0;

/// Rows with their class indices and weights.
pub struct TrainingSet {
    classes: Vec<Class>,
    rows: Vec<FeatureValues>,
    labels: Vec<u32>,
    weights: Vec<f32>,
    /// The number of rehearsed rows, which come first.
    rehearsed_count: usize,
}

impl TrainingSet {
    /// `scorer` runs the model that is to be retrained.
    pub fn new(scorer: &mut Scorer, feedback: &FeedbackData) -> Result<Self> {
        let seeds = (FIRST_SEED..FIRST_SEED + REHEARSED_NETWORKS).into_par_iter();
        let samples = seeds.map(|seed| Ok(subsample_rows(&simulate_single_attack(seed)?)));
        let (benign, attacks): (Vec<_>, Vec<_>) = samples.collect::<Result<_>>()?;
        let (benign, attacks) = (benign.concat(), attacks.concat());
        let mut training_set = Self {
            classes: scorer.model().classes.clone(),
            rows: Vec::new(),
            labels: Vec::new(),
            weights: Vec::new(),
            rehearsed_count: 0,
        };
        for rows in [blend_with_false_positives(feedback, &attacks), attacks, benign] {
            training_set.add_rehearsal_rows(scorer, &rows);
        }
        training_set.rehearsed_count = training_set.rows.len();

        training_set.add_rows(scorer, false, &feedback.benign, repeat(1.0));
        for (is_attack, rows) in &feedback.reviews {
            training_set.add_rows(scorer, *is_attack, rows, repeat(REVIEW_WEIGHT / rows.len() as f32));
        }
        Ok(training_set)
    }

    /// Adds rows whose scores should not change. Each is added as an attack and as benign, weighted by the model's own
    /// probabilities, so that its loss is minimal at its current score. The loss is flat where the model is confident,
    /// so those rows get a higher weight.
    fn add_rehearsal_rows(&mut self, scorer: &mut Scorer, rows: &[FeatureValues]) {
        let mut scores = Vec::new();
        scorer.predict_attack_probabilities(rows.as_flattened(), &mut scores);
        let get_weight =
            |score: f32| (0.25 / (score * (1.0 - score))).min(if score > 0.5 { MAX_REHEARSAL_ROW_WEIGHT } else { 1.0 });
        self.add_rows(scorer, true, rows, scores.iter().map(|&score| get_weight(score) * score));
        self.add_rows(scorer, false, rows, scores.iter().map(|&score| get_weight(score) * (1.0 - score)));
    }

    /// An attack row gets the class that the model predicts, since a review names none.
    fn add_rows(
        &mut self,
        scorer: &mut Scorer,
        is_attack: bool,
        rows: &[FeatureValues],
        weights: impl Iterator<Item = f32>,
    ) {
        let class_indices: Vec<u32> =
            (0..).zip(&self.classes).filter(|(_, class)| class.benign != is_attack).map(|(index, _)| index).collect();
        let mut probabilities = vec![0.0; rows.len() * class_indices.len()];
        if is_attack {
            scorer.predict_attack_classes(rows.as_flattened(), &mut probabilities);
        }
        for ((row, probabilities), weight) in rows.iter().zip(probabilities.chunks(class_indices.len())).zip(weights) {
            let most_likely = probabilities.iter().zip(&class_indices).max_by(|a, b| a.0.total_cmp(b.0));
            if let Some((_, &class_index)) = most_likely.filter(|_| weight > 1e-3) {
                self.rows.push(*row);
                self.labels.push(class_index);
                self.weights.push(weight);
            }
        }
    }

    /// The table, with the weight of each rehearsed row multiplied by `rehearsal_weight`.
    pub fn to_table(&self, rehearsal_weight: f32) -> Result<Table> {
        let to_column =
            |(index, field): (usize, _)| Column { field, values: self.rows.iter().map(|row| row[index]).collect() };
        let columns = list_feature_fields().into_iter().enumerate().map(to_column).collect();
        let mut table = Table::new(columns, self.classes.clone(), self.labels.clone())?;
        for weight in &mut table.weights.insert(self.weights.clone())[..self.rehearsed_count] {
            *weight *= rehearsal_weight;
        }
        Ok(table)
    }
}

/// Attack rows with about half of their features taken from a false positive. Rehearsing them keeps the model from
/// accepting everything that shares one or two features with that false positive.
fn blend_with_false_positives(feedback: &FeedbackData, attacks: &[FeatureValues]) -> Vec<FeatureValues> {
    let false_positives: Vec<_> = feedback.iter_incidents(false).flatten().collect();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let blend_row = |attack: &FeatureValues| {
        let false_positive = false_positives.choose(&mut rng)?;
        Some(std::array::from_fn(|index| if rng.random() { false_positive[index] } else { attack[index] }))
    };
    attacks.iter().filter_map(blend_row).collect()
}

/// The benign rows and the attack rows of `scenario`, at a rate that halves with each doubling of a behaviour's flows,
/// so that a flood has few more rows than a slow command channel.
fn subsample_rows(scenario: &Scenario) -> (Vec<FeatureValues>, Vec<FeatureValues>) {
    let (mut flow_counts, mut benign, mut attack) = (HashMap::new(), Vec::new(), Vec::new());
    for (_, observation, features, label) in scenario.iter_features() {
        let (behavior, rows_per_doubling, rows) = match label {
            Label::Uncertain => continue,
            Label::Attack(_) => (None, ATTACK_ROWS_PER_DOUBLING, &mut attack),
            Label::Benign => {
                let behavior = (observation.flow.orig.addr, features.port_class.to_bits());
                (Some(behavior), BENIGN_ROWS_PER_DOUBLING, &mut benign)
            }
        };
        let flow_count: &mut u32 = flow_counts.entry(behavior).or_default();
        *flow_count += 1;
        if flow_count.is_multiple_of(((1 << flow_count.ilog2()) / rows_per_doubling).max(1)) {
            rows.push(features.values());
        }
    }
    (benign, attack)
}
