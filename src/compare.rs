//! Comparing recipes on identical splits.

use std::path::PathBuf;
use std::time::Instant;

use flowwarden_models::FitOptions;
use flowwarden_models::experiment::{Candidate, Comparison, PreparedDataset};
use flowwarden_tables::split::Split;

use crate::error::check_option;
use crate::{Control, Data, DataSummary, Event, Recipe, Result, SplitOptions, Task};

/// The test fraction if neither the options nor all recipes agree on one.
const DEFAULT_TEST_FRACTION: f64 = 0.2;

/// The options of [`compare`].
#[derive(Clone, Debug)]
pub struct CompareOptions {
    /// The classification task.
    pub task: Task,
    /// One seed for each split, or for each cross-validation. The default is 0, 1 and 2.
    pub seeds: Vec<u64>,
    /// The number of cross-validation folds, or `None` for one split per seed.
    pub folds: Option<usize>,
    /// Which rows are held out for testing.
    pub split: SplitOptions,
    /// The name and the file of other tools' predictions, which are compared after the recipes. `{seed}` and `{fold}` in
    /// a path are replaced for each split.
    pub predictions: Vec<(String, PathBuf)>,
}

impl Default for CompareOptions {
    fn default() -> Self {
        Self {
            task: Task::default(),
            seeds: vec![0, 1, 2],
            folds: None,
            split: SplitOptions::default(),
            predictions: Vec::new(),
        }
    }
}

/// The result of [`compare`].
pub struct CompareResult {
    /// The metrics and costs of each recipe on each split.
    pub comparison: Comparison,
    /// The rows that are used.
    pub dataset: PreparedDataset,
    /// Each split of `dataset`, with its seed and its 1-based fold.
    pub splits: Vec<(u64, usize, Split)>,
    /// The input as it was loaded.
    pub summary: DataSummary,
}

/// Trains and tests each of `recipes` on the same splits of `data`. The others are compared with the first.
///
/// ```
/// use flowwarden::{CompareOptions, Control, Recipe};
///
/// # let table = include!("doctest_table.rs");
/// let recipes = [Recipe::load("tree")?, Recipe::load("logistic")?];
/// let result = flowwarden::compare(&recipes, table, &CompareOptions::default(), &Control::default())?;
/// assert_eq!((result.splits.len(), result.comparison.trials.len()), (3, 6));
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn compare(
    recipes: &[Recipe],
    data: impl Into<Data>,
    options: &CompareOptions,
    control: &Control,
) -> Result<CompareResult> {
    check_option(!recipes.is_empty() && !options.seeds.is_empty(), "`recipes` and `seeds` must not be empty")?;
    check_option(options.folds.is_none_or(|folds| folds >= 2), "`folds` must be at least 2")?;
    let from_file =
        |(name, path): &(String, PathBuf)| Candidate::Predictions { name: name.clone(), path: path.clone() };
    let candidates: Vec<Candidate> =
        recipes.iter().cloned().map(Candidate::Recipe).chain(options.predictions.iter().map(from_file)).collect();
    let is_unique = |name: &str| candidates.iter().filter(|candidate| candidate.name() == name).count() == 1;
    check_option(
        options.predictions.iter().all(|(name, _)| is_unique(name)),
        "each file of `predictions` needs a name that no recipe or other file has",
    )?;
    let (dataset, summary) = options.split.prepare_dataset(data.into(), None, control)?;

    let common_fraction = Some(recipes[0].test_fraction())
        .filter(|&fraction| recipes.iter().all(|recipe| recipe.test_fraction() == fraction));
    let test_fraction = options.split.test_fraction.or(common_fraction).unwrap_or(DEFAULT_TEST_FRACTION);
    let mut splits = Vec::new();
    for &seed in &options.seeds {
        let folds = match options.folds {
            Some(fold_count) => dataset.folds(fold_count, seed)?,
            None => vec![dataset.split(test_fraction, seed)?],
        };
        splits.extend(folds.into_iter().zip(1..).map(|(split, fold)| (seed, fold, split)));
    }

    let fit_options =
        FitOptions { task: options.task, control: control.to_training_control(), ..FitOptions::default() };
    let (mut completed, total, start_time) = (0, splits.len() * candidates.len(), Instant::now());
    let comparison = Comparison::run(&dataset, &splits, &candidates, &fit_options, |trial| {
        completed += 1;
        control.emit(Event::TrialFinished { trial, completed, total, elapsed: start_time.elapsed() });
    })?;
    Ok(CompareResult { comparison, dataset, splits, summary })
}
