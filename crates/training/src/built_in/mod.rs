//! Trains the model that ships in the binary, and scores it on networks that it was not trained on.

mod corpus;
mod selection;

use std::path::Path;
use std::sync::Arc;

use flowwarden_models::evaluation::{Evaluation, Predictions};
use flowwarden_models::{Model, Recipe, TestMetrics};
use rayon::prelude::*;

use self::selection::{ModelSelection, select_best};
use crate::Result;
use crate::scenario::{IncidentScore, OPEN_NETWORKS, Scenario, load_open_captures};
use crate::traffic::FeatureRow;

/// The number of copies of each benign capture that get simulated attacks.
const OVERLAY_COUNT: u32 = 6;
/// The sampling rate of real captures relative to simulated networks, which are far more.
const REAL_SAMPLING_RATE: usize = 6;

/// How the built-in model is trained.
#[derive(Clone, Debug)]
pub struct BuiltInOptions {
    /// The recipes to select from; at least one.
    pub recipes: Vec<Recipe>,
    /// The thresholds to select from; at least one.
    pub thresholds: Vec<f32>,
    /// Fits on a stratified sample of this size, to make slow recipes affordable.
    pub max_rows: Option<usize>,
    /// The number of typical simulated networks to train on. As many again oversample rare attacks; a fifth as many
    /// validate, and a fifth test.
    pub network_count: u64,
    /// The seed of the simulations and of training.
    pub seed: u64,
    /// How the real networks take part in the selection.
    pub cross_validation: CrossValidation,
}

/// How the real networks take part in the selection of a recipe and a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrossValidation {
    /// Not at all: the selection uses simulated networks only.
    None,
    /// Each is left out in turn.
    LeaveOneOut,
    /// That selection is repeated inside each reported fold, so that the reported network never influences it.
    Nested,
}

/// A recipe with a threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The index in [`BuiltInOptions::recipes`].
    pub recipe_index: usize,
    /// The gate's threshold.
    pub threshold: f32,
}

/// The validation scores of a candidate.
#[derive(Clone, Debug)]
pub struct CandidateScore {
    /// The candidate.
    pub candidate: Candidate,
    /// On the simulated validation networks.
    pub simulated: IncidentScore,
    /// On the real networks, each left out of training in turn.
    pub real: IncidentScore,
}

/// The score on one real network that was left out of training.
#[derive(Clone, Debug)]
pub struct FoldScore {
    /// The network's name.
    pub network: &'static str,
    /// The candidate that was used.
    pub candidate: Candidate,
    /// The score.
    pub score: IncidentScore,
}

/// The trained model and its evaluation.
pub struct BuiltInResult {
    /// The selected candidate, fitted on all training data.
    pub model: Model,
    /// Every candidate.
    pub candidates: Vec<CandidateScore>,
    /// The one with the lowest cost.
    pub selected: CandidateScore,
    /// Its score on simulated networks that took no part in training or selection.
    pub test: IncidentScore,
    /// One score for each real network; empty without cross-validation.
    pub folds: Vec<FoldScore>,
}

/// The disjoint seed ranges of the simulated networks.
#[derive(Clone, Copy)]
enum Partition {
    Training,
    Validation,
    Test,
    RareTraining,
}

impl BuiltInOptions {
    fn iter_seeds(&self, partition: Partition) -> impl ParallelIterator<Item = u64> + use<> {
        let count = match partition {
            Partition::Training | Partition::RareTraining => self.network_count,
            Partition::Validation | Partition::Test => self.network_count.div_ceil(5),
        };
        let first = (self.seed << 32) + ((partition as u64) << 24);
        (first..first + count).into_par_iter()
    }
}

/// The recipe of the model that ships.
pub fn load_recipe() -> Result<Recipe> {
    Ok(Recipe::parse("built-in", include_str!("built-in.toml"))?)
}

/// Trains on simulated networks and on the open captures that `TRUTH.tsv` in `traffic_directory` lists. `on_progress`
/// receives a description of each step as it starts.
pub fn train_built_in(
    traffic_directory: &Path,
    options: &BuiltInOptions,
    on_progress: &dyn Fn(&str),
) -> Result<BuiltInResult> {
    let real = load_open_captures(traffic_directory)?;
    on_progress(&format!("simulating {} networks", 2 * options.network_count));
    let rows = sample_training_rows(&real, options)?;
    let validation = options.iter_seeds(Partition::Validation).map(corpus::simulate_typical).collect::<Result<_>>()?;
    let mut selection = ModelSelection { options, on_progress, rows, real, validation, models: Default::default() };

    let uses_real = options.cross_validation != CrossValidation::None;
    let candidates = selection.score_candidates(&[], uses_real)?;
    let selected = select_best(&candidates).clone();
    let (model, test) = test_model(selection.get_model(selected.candidate, &[])?, options)?;
    let mut folds = Vec::new();
    for (index, (network, _)) in OPEN_NETWORKS.iter().enumerate().filter(|_| uses_real) {
        let candidate = match options.cross_validation {
            CrossValidation::Nested => select_best(&selection.score_candidates(&[index], true)?).candidate,
            _ => selected.candidate,
        };
        folds.push(FoldScore { network, candidate, score: selection.score_left_out(candidate, index, &[])? });
    }
    Ok(BuiltInResult { model, candidates, selected, test, folds })
}

fn sample_training_rows(real: &[Scenario], options: &BuiltInOptions) -> Result<Vec<(Option<usize>, Vec<FeatureRow>)>> {
    let typical = options.iter_seeds(Partition::Training).map(|seed| (seed, corpus::simulate_typical(seed)));
    let rare = options.iter_seeds(Partition::RareTraining).map(|seed| (seed, corpus::simulate_rare(seed)));
    let simulated =
        typical.chain(rare).map(|(seed, scenario)| Ok((None, corpus::sample_rows(&scenario?, seed as u32, 1))));
    let mut rows = simulated.collect::<Result<Vec<_>>>()?;
    // File indices of real captures start above those of the simulated networks, with room for their overlays.
    for (file_index, scenario) in (1 << 30..).step_by(64).zip(real) {
        rows.push((scenario.network, corpus::sample_rows(scenario, file_index, REAL_SAMPLING_RATE)));
        for overlay_index in (file_index + 1..=file_index + OVERLAY_COUNT).filter(|_| scenario.attacks.is_empty()) {
            if let Some(overlaid) =
                scenario.overlay_simulated_attacks((options.seed << 32) + u64::from(overlay_index))?
            {
                rows.push((overlaid.network, corpus::sample_rows(&overlaid, overlay_index, 1)));
            }
        }
    }
    Ok(rows)
}

/// Scores `model` by incident on the simulated test networks, and stores its metrics by flow in it.
fn test_model(model: Arc<Model>, options: &BuiltInOptions) -> Result<(Model, IncidentScore)> {
    let results = options.iter_seeds(Partition::Test).map(|seed| {
        let scenario = corpus::simulate_typical(seed)?;
        Ok((IncidentScore::evaluate(&model, &scenario)?, corpus::sample_rows(&scenario, seed as u32, 1)))
    });
    let (scores, rows): (Vec<_>, Vec<_>) = results.collect::<Result<_>>()?;
    let table = corpus::build_table(rows.iter().flatten())?;
    let predictions = Predictions::from_model(&model, &table, &Vec::from_iter(0..table.len() as u32))?;
    let description = "flows sampled from simulated networks that it was not trained on";
    let mut model = Arc::unwrap_or_clone(model);
    model.test = Some(TestMetrics::new(&Evaluation::new(&predictions, &table), description.into()));
    Ok((model, scores.into_iter().sum()))
}
