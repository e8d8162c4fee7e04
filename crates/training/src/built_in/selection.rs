//! Selects a recipe and a threshold by leave-one-network-out cross-validation.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowwarden_models::{FitOptions, Model, Task};
use flowwarden_tables::split::stratified;

use super::{BuiltInOptions, Candidate, CandidateScore, corpus};
use crate::Result;
use crate::scenario::{IncidentScore, OPEN_NETWORKS, Scenario};
use crate::traffic::FeatureRow;

pub struct ModelSelection<'a> {
    pub options: &'a BuiltInOptions,
    pub on_progress: &'a dyn Fn(&str),
    /// The training rows of each scenario, with the index of its real network.
    pub rows: Vec<(Option<usize>, Vec<FeatureRow>)>,
    pub real: Vec<Scenario>,
    pub validation: Vec<Scenario>,
    /// The fitted models, by recipe index and the sorted indices of the networks left out.
    pub models: BTreeMap<(usize, Vec<usize>), Model>,
}

impl ModelSelection<'_> {
    /// The model of `candidate`, fitted without the networks in `left_out`.
    pub fn get_model(&mut self, candidate: Candidate, left_out: &[usize]) -> Result<Arc<Model>> {
        let mut key = (candidate.recipe_index, left_out.to_vec());
        key.1.sort_unstable();
        if !self.models.contains_key(&key) {
            let kept = self.rows.iter().filter(|(network, _)| network.is_none_or(|index| !left_out.contains(&index)));
            let mut table = corpus::build_table(kept.flat_map(|(_, rows)| rows))?;
            let seed = self.options.seed;
            if let Some(max_rows) = self.options.max_rows.filter(|&max_rows| max_rows < table.len()) {
                table.retain(&stratified(&table.labels, max_rows as f64 / table.len() as f64, seed).test);
            }
            (self.on_progress)(&format!("fitting recipe {} on {} rows, without {:?}", key.0 + 1, table.len(), key.1));
            let options = FitOptions { task: Task::TwoStage, seed, ..FitOptions::default() };
            let (model, _) = flowwarden_models::fit(&table, &self.options.recipes[key.0], &options)?;
            self.models.insert(key.clone(), model);
        }
        let mut model = self.models[&key].clone();
        model.chosen_threshold = Some(candidate.threshold);
        Ok(Arc::new(model))
    }

    /// Scores `candidate` on one real network, fitted without that network and those in `also_left_out`.
    pub fn score_left_out(
        &mut self,
        candidate: Candidate,
        network: usize,
        also_left_out: &[usize],
    ) -> Result<IncidentScore> {
        let model = self.get_model(candidate, &[also_left_out, &[network]].concat())?;
        IncidentScore::evaluate_all(&model, self.real.iter().filter(|scenario| scenario.network == Some(network)))
    }

    /// Scores every candidate on networks that it was not fitted on, without using the networks in `held_out` at all.
    pub fn score_candidates(&mut self, held_out: &[usize], uses_real: bool) -> Result<Vec<CandidateScore>> {
        let mut scores = Vec::new();
        for recipe_index in 0..self.options.recipes.len() {
            for &threshold in &self.options.thresholds {
                let candidate = Candidate { recipe_index, threshold };
                let simulated = IncidentScore::evaluate_all(&self.get_model(candidate, held_out)?, &self.validation)?;
                let networks = (0..OPEN_NETWORKS.len()).filter(|network| uses_real && !held_out.contains(network));
                let real =
                    networks.map(|network| self.score_left_out(candidate, network, held_out)).sum::<Result<_>>()?;
                scores.push(CandidateScore { candidate, simulated, real });
            }
        }
        Ok(scores)
    }
}

/// The first of the candidates with the lowest cost.
pub fn select_best(scores: &[CandidateScore]) -> &CandidateScore {
    let compute_cost = |score: &CandidateScore| {
        score.simulated.compute_cost() + if score.real.attacks > 0 { score.real.compute_cost() } else { 0.0 }
    };
    scores.iter().min_by(|a, b| compute_cost(a).total_cmp(&compute_cost(b))).expect("there is a candidate")
}
