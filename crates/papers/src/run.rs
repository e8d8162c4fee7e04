//! Execution of one experiment, and its stored result.

use std::collections::BTreeMap;

use cpu_time::ProcessTime;
use flowwarden_models::evaluation::{Predictions, wilson_interval};
use flowwarden_models::experiment::{self, PreparedDataset, SplitConfig, evaluate_noise};
use flowwarden_models::{FitOptions, Model, Task, TrainingControl};
use flowwarden_tables::split::{Split, stratified};
use flowwarden_tables::{Table, name_key, take};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::discovery::DataSetIndex;
use crate::experiment::{Experiment, Protocol};

/// The noise level of the first paper's synthetic attacks, in standard deviations.
const NOISE_STD: f64 = 0.05;

/// The resource limits of a run. `None` is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// The maximum number of training rows, drawn as a stratified sample. The test set is not reduced.
    pub rows: Option<usize>,
    /// The maximum number of epochs of a network.
    pub epochs: Option<usize>,
}

impl Budget {
    /// Whether every limit is at least that of `other`.
    fn covers(self, other: Self) -> bool {
        let limit = |limit: Option<usize>| limit.unwrap_or(usize::MAX);
        limit(self.rows) >= limit(other.rows) && limit(self.epochs) >= limit(other.epochs)
    }
}

/// A proportion with its 95% confidence interval.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Estimate {
    #[serde(rename = "share")]
    pub fraction: f64,
    pub interval: [f64; 2],
}

impl Estimate {
    fn new(fraction: f64, rows: f64) -> Self {
        Self { fraction, interval: wilson_interval((fraction * rows).round() as u64, rows.round() as u64) }
    }
}

/// One feature selection, with its metrics on the validation rows.
#[derive(Serialize, Deserialize)]
pub struct FeatureSelection {
    pub name: String,
    pub accuracy: f64,
    pub microseconds_per_row: f64,
    pub chosen: bool,
    pub features: Vec<String>,
}

/// A finished run.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    pub processor: String,
    /// The limits of the budget that truncated the run.
    #[serde(rename = "cut")]
    pub binding_limits: Budget,
    pub train_rows: usize,
    pub test_rows: u64,
    /// The number of epochs, for a network.
    pub epochs: Option<usize>,
    /// The CPU time of all threads for preprocessing, training and testing. `None` if the run resumed from a
    /// checkpoint.
    pub processor_seconds: Option<f64>,
    pub accuracy: Estimate,
    pub macro_f1: f64,
    #[serde(rename = "balanced")]
    pub balanced_accuracy: f64,
    pub unseen: Option<Estimate>,
    pub noised: Option<Estimate>,
    /// The input features of the learner.
    pub features: Vec<String>,
    pub selectors: Vec<FeatureSelection>,
}

impl RunRecord {
    /// Whether `budget` raises a limit that truncated this run, and is nowhere below what the run used.
    pub fn is_superseded_by(&self, budget: Budget) -> bool {
        let used = Budget { rows: self.binding_limits.rows.or(Some(self.train_rows)), epochs: self.epochs };
        !self.binding_limits.covers(budget) && budget.covers(used)
    }
}

pub fn run_experiment(
    experiment: &Experiment,
    sources: &mut DataSetIndex,
    budget: Budget,
    seed: u64,
    control: &TrainingControl,
) -> Result<RunRecord> {
    let Experiment { task, setup, protocol, .. } = experiment;
    let (dataset, recipe) = (prepare_dataset(experiment, sources)?, experiment.build_recipe(budget.epochs)?);
    let (table, mut binding_limits) = (&dataset.table, Budget::default());
    let Split { mut train, mut test } = dataset.split(recipe.test_fraction(), seed)?;
    let is_unseen = |class: &str| setup.unseen.as_ref().is_some_and(|unseen| name_key(unseen) == name_key(class));
    let class_of = |row: u32| &table.classes[table.labels[row as usize] as usize];
    for part in [&mut train, &mut test] {
        part.retain(|&row| !(is_unseen(&class_of(row).name) || (*task == Task::AttackType && class_of(row).benign)));
    }
    let get_counted_rows =
        |rows: &[u32]| if *protocol == Protocol::Honest { table.filter_distinct(rows) } else { rows.to_vec() };
    let (mut counted_train, mut test) = (get_counted_rows(&train), get_counted_rows(&test));
    let is_resampled = !setup.class_percentages.is_empty();
    if is_resampled {
        for part in [&mut counted_train, &mut test] {
            *part = resample_to_percentages(table, part, &setup.class_percentages, seed);
        }
        train.clone_from(&counted_train);
    }
    if let Some(rows) = budget.rows.filter(|&rows| rows < counted_train.len()) {
        let dropped_fraction = 1.0 - rows as f64 / counted_train.len() as f64;
        let sample = stratified(&take(&table.labels, &counted_train), dropped_fraction, seed).train;
        (train, binding_limits.rows) = (take(&counted_train, &sample), Some(rows));
    }
    let (split, is_resumed) = (Split { train, test }, control.has_checkpoints());
    // Resampling repeats rows on purpose, so they are not merged again.
    let config = SplitConfig { keep_duplicates: true, ..SplitConfig::default() };
    let unmerged = is_resampled.then(|| PreparedDataset::new(table.clone(), None, &config)).transpose()?;

    let options = FitOptions { task: *task, seed, control: control.clone(), warm_start: None };
    let started = ProcessTime::now();
    let outcome = experiment::run_experiment(unmerged.as_ref().unwrap_or(&dataset), &split, &recipe, &options)?;
    let processor_seconds = (!is_resumed).then(|| started.elapsed().as_secs_f64());

    let stage = outcome.stages.first();
    let is_network = stage.is_some_and(|stage| stage.pipeline.curves.iter().any(|curve| curve.unit == "epoch"));
    let is_capped = recipe.to_toml() != experiment.build_recipe(None)?.to_toml();
    binding_limits.epochs = budget.epochs.filter(|&limit| is_capped && outcome.max_epochs() >= limit);
    let unseen = get_counted_rows(&table.rows_where(|_, class| is_unseen(&class.name)));
    let noise = (*task == Task::Binary)
        .then(|| evaluate_noise(&outcome.model, table, &split.test, NOISE_STD, seed))
        .transpose()?;
    let noised_attacks = noise.into_iter().flatten().find(|result| result.side == "attack" && result.rows > 0);
    let selectors = stage.iter().flat_map(|stage| &stage.alternatives).map(|alternative| FeatureSelection {
        name: alternative.name.clone(),
        accuracy: alternative.accuracy,
        microseconds_per_row: alternative.microseconds_per_row,
        chosen: alternative.chosen,
        features: alternative.features.clone(),
    });
    Ok(RunRecord {
        processor: cpu_model(),
        binding_limits,
        train_rows: outcome.training_row_count,
        test_rows: outcome.test.rows,
        epochs: is_network.then(|| outcome.max_epochs()),
        processor_seconds,
        accuracy: Estimate::new(outcome.test.accuracy, effective_sample_size(&split.test)),
        macro_f1: outcome.test.macro_f1,
        balanced_accuracy: outcome.test.macro_scores.recall,
        unseen: (!unseen.is_empty()).then(|| detection_rate(&outcome.model, table, &unseen)).transpose()?,
        noised: noised_attacks
            .map(|result| Estimate::new(result.correct_after as f64 / result.rows as f64, result.rows as f64)),
        features: stage.map(|stage| stage.pipeline.features.clone()).unwrap_or_default(),
        selectors: selectors.collect(),
    })
}

fn prepare_dataset(
    Experiment { data, protocol, setup, .. }: &Experiment,
    sources: &mut DataSetIndex,
) -> Result<PreparedDataset> {
    let keep_duplicates = *protocol == Protocol::Paper;
    let table = sources.load_table(data, setup.test.is_some())?;
    let other =
        setup.test.as_ref().filter(|test| *test != data).map(|test| sources.load_table(test, true)).transpose()?;
    let other = other.map(|other| other.take(&other.distinct_rows()));
    Ok(PreparedDataset::new(
        Table::clone(&table),
        other.as_ref(),
        &SplitConfig { keep_duplicates, ..Default::default() },
    )?)
}

/// Resamples about as many `rows` to the given class `percentages`. A class with too few rows repeats them.
fn resample_to_percentages(table: &Table, rows: &[u32], percentages: &BTreeMap<String, f64>, seed: u64) -> Vec<u32> {
    let (mut rng, mut drawn) = (Xoshiro256PlusPlus::seed_from_u64(seed), Vec::new());
    for (class, percent) in percentages {
        let label = table.classes.iter().position(|other| name_key(&other.name) == name_key(class));
        let mut class_rows =
            Vec::from_iter(rows.iter().filter(|&&row| Some(table.labels[row as usize] as usize) == label));
        class_rows.shuffle(&mut rng);
        drawn.extend(class_rows.into_iter().cycle().take((rows.len() as f64 * percent / 100.0).ceil() as usize));
    }
    drawn.sort_unstable();
    drawn
}

/// Kish's effective sample size of `rows`, which are sorted and may repeat.
fn effective_sample_size(rows: &[u32]) -> f64 {
    (rows.len() as f64).powi(2) / rows.chunk_by(|a, b| a == b).map(|same| (same.len() as f64).powi(2)).sum::<f64>()
}

fn detection_rate(model: &Model, table: &Table, rows: &[u32]) -> Result<Estimate> {
    let predicted = Predictions::from_model(model, table, rows)?.predicted;
    let detected = predicted.iter().filter(|&&class| !model.classes[class as usize].benign).count();
    Ok(Estimate::new(detected as f64 / rows.len() as f64, rows.len() as f64))
}

fn cpu_model() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).into()
}

#[cfg(test)]
mod tests {
    use flowwarden_tables::{Class, Column};

    use super::*;

    #[test]
    fn resampling_matches_percentages_stays_in_its_part_and_lowers_effective_size() {
        let (classes, labels) = (Class::binary_classes(), (0..200).map(|row| row % 2).collect());
        let table = Table::new(vec![Column::numeric("x", vec![0.0; 200])], classes, labels).unwrap();
        let part = Vec::from_iter(100..120);
        let drawn =
            resample_to_percentages(&table, &part, &[("Benign".into(), 75.0), ("attack".into(), 25.0)].into(), 0);
        assert!(drawn.iter().all(|row| part.contains(row)));
        assert_eq!((drawn.len(), drawn.iter().filter(|&&row| row % 2 == 1).count()), (20, 5));
        // Five rows occur twice and ten once.
        assert_eq!((effective_sample_size(&part), effective_sample_size(&drawn)), (20.0, 400.0 / 30.0));
    }
}
