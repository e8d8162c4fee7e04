//! Comparison of several recipes on identical splits.

use std::path::PathBuf;

use flowwarden_tables::split::Split;
use serde::Serialize;

use super::significance::{FriedmanTest, adjust_by_holm, compute_mcnemar_p_value, compute_t_test_p_value};
use super::{PhaseSeconds, PreparedDataset, run_experiment};
use crate::evaluation::{Evaluation, InferenceCost, Predictions};
use crate::{Error, FitOptions, Recipe, Result, Task};

/// One row of a comparison.
#[derive(Clone, Debug)]
pub enum Candidate {
    /// A recipe, which is trained on each split.
    Recipe(Recipe),
    /// Another tool's predictions.
    Predictions {
        /// The name of the row.
        name: String,
        /// The file, in the form that [`Predictions::read`] takes. `{seed}` and `{fold}` are replaced for each split.
        path: PathBuf,
    },
}

impl Candidate {
    /// The name of its row.
    pub fn name(&self) -> &str {
        match self {
            Self::Recipe(recipe) => recipe.name(),
            Self::Predictions { name, .. } => name,
        }
    }

    /// Scores the predictions of each split. A recipe has none.
    fn evaluate_predictions(
        &self,
        dataset: &PreparedDataset,
        splits: &[SeededSplit],
        task: Task,
    ) -> Result<Vec<Evaluation>> {
        let Self::Predictions { path, .. } = self else { return Ok(Vec::new()) };
        let (template, table) = (path.to_string_lossy(), &dataset.table);
        // One file cannot hold held-out predictions for splits that train on each other's test rows.
        if !template.contains("{seed}")
            && !dataset.has_fixed_split()
            && splits.iter().any(|split| split.0 != splits[0].0)
        {
            return Err(Error::Input(format!(
                "{template} has the predictions of one seed's split, and there are several seeds\n  use one seed or a \
                 saved split, or put {{seed}} in the file's name"
            )));
        }
        let is_covered =
            |&row: &u32| task != Task::AttackType || !table.classes[table.labels[row as usize] as usize].benign;
        let evaluate_split = |(seed, fold, split): &SeededSplit| {
            let path = template.replace("{seed}", &seed.to_string()).replace("{fold}", &fold.to_string());
            let rows: Vec<u32> = split.test.iter().copied().filter(is_covered).collect();
            let predictions = Predictions::read(path.as_ref(), table, &rows)?;
            if predictions.is_binary && task != Task::Binary && table.classes.len() > 2 {
                return Err(Error::Input(format!(
                    "{path} predicts only benign or attack, and the task is {task}\n  use the task binary"
                )));
            }
            Ok(Evaluation::new(&if task == Task::Binary { predictions.into_binary() } else { predictions }, table))
        };
        splits.iter().map(evaluate_split).collect()
    }
}

/// A split with its seed and its one-based fold number.
type SeededSplit = (u64, usize, Split);

/// One candidate on one split.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// The recipe's name.
    pub recipe: String,
    /// The seed of the split and of the fit.
    pub seed: u64,
    /// The one-based fold number.
    pub fold: usize,
    /// The number of training rows.
    pub train_rows: usize,
    /// The model's inference cost. `None` for another tool's predictions.
    #[serde(flatten)]
    pub cost: Option<InferenceCost>,
    /// The time of each phase. `None` for another tool's predictions.
    pub seconds: Option<PhaseSeconds>,
    /// The test metrics.
    pub test: Evaluation,
}

/// One metric of a trial.
pub struct Metric {
    /// Its name in files.
    pub key: &'static str,
    /// Its name in a table's heading.
    pub title: &'static str,
    /// Whether it is a fraction, to be shown as a percentage. The other metrics are costs.
    pub is_fraction: bool,
    /// Extracts it from a trial, if the trial has it.
    pub extract: fn(&Trial) -> Option<f64>,
}

const fn fraction_metric(key: &'static str, title: &'static str, extract: fn(&Trial) -> Option<f64>) -> Metric {
    Metric { key, title, is_fraction: true, extract }
}

const fn cost_metric(key: &'static str, title: &'static str, extract: fn(&Trial) -> Option<f64>) -> Metric {
    Metric { key, title, is_fraction: false, extract }
}

/// The metrics that are compared.
pub const METRICS: [Metric; 19] = [
    fraction_metric("accuracy", "Accuracy", |trial| Some(trial.test.accuracy)),
    fraction_metric("macro_f1", "Macro-F1", |trial| Some(trial.test.macro_f1)),
    fraction_metric("distinct_accuracy", "Accuracy, distinct", |trial| Some(trial.test.get_distinct().accuracy)),
    fraction_metric("distinct_macro_f1", "Macro-F1, distinct", |trial| Some(trial.test.get_distinct().macro_f1)),
    fraction_metric("mcc", "MCC", |trial| Some(trial.test.mcc)),
    fraction_metric("brier_score", "Brier", |trial| {
        Some(trial.test.binary.as_ref()?.calibration.as_ref()?.brier_score)
    }),
    fraction_metric("macro_precision", "Macro precision", |trial| Some(trial.test.macro_scores.precision)),
    fraction_metric("macro_recall", "Macro recall", |trial| Some(trial.test.macro_scores.recall)),
    fraction_metric("weighted_f1", "Weighted F1", |trial| Some(trial.test.weighted.f1)),
    fraction_metric("false_alarm_rate", "False alarms", |trial| trial.test.binary.as_ref()?.false_alarm_rate),
    fraction_metric("miss_rate", "Misses", |trial| trial.test.binary.as_ref()?.miss_rate),
    fraction_metric("roc_area", "ROC area", |trial| trial.test.binary.as_ref()?.roc_area),
    fraction_metric("pr_area", "PR area", |trial| trial.test.binary.as_ref()?.pr_area),
    cost_metric("training_seconds", "Training (s)", |trial| {
        let seconds = trial.seconds?;
        Some(seconds.search + seconds.prepare + seconds.resample + seconds.fit)
    }),
    cost_metric("model_bytes", "Size (bytes)", |trial| Some(trial.cost?.model_bytes as f64)),
    cost_metric("microseconds_per_row", "Per row (µs)", |trial| Some(trial.cost?.microseconds_per_row)),
    cost_metric("memory_bytes", "Memory (bytes)", |trial| Some(trial.cost?.memory_bytes? as f64)),
    cost_metric("microjoules_per_row", "Estimated energy (µJ)", |trial| Some(trial.cost?.microjoules_per_row)),
    cost_metric("accuracy_per_microjoule", "Estimated accuracy per µJ", |trial| {
        Some(trial.test.accuracy / trial.cost?.microjoules_per_row)
    }),
];

/// The mean and the standard deviation of a sample.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SampleStatistics {
    /// The mean.
    pub mean: f64,
    /// The sample standard deviation. `None` for a single value.
    pub deviation: Option<f64>,
}

impl SampleStatistics {
    /// `None` if there are no values.
    pub fn from_values(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().collect();
        let (count, mean) = (values.len() as f64, values.iter().sum::<f64>() / values.len() as f64);
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (count > 0.0).then(|| Self { mean, deviation: (count > 1.0).then(|| (squares / (count - 1.0)).sqrt()) })
    }
}

/// The difference between one recipe and the first, paired by split.
#[derive(Clone, Debug, Serialize)]
pub struct PairedDifference {
    /// The recipe.
    pub recipe: String,
    /// The metric's key.
    pub metric: &'static str,
    /// Its metric minus the first recipe's.
    #[serde(flatten)]
    pub statistics: SampleStatistics,
    /// The numbers of splits on which it was better, equal and worse.
    pub wins_ties_losses: [usize; 3],
    /// The two-sided p-value of a paired t-test, with Nadeau and Bengio's correction for splits that share rows.
    pub p_value: Option<f64>,
    /// That p-value after Holm's correction over the recipes.
    pub holm_p_value: Option<f64>,
}

/// McNemar's test of one recipe against the first, on the distinct test rows of the first seed.
#[derive(Clone, Debug, Serialize)]
pub struct McNemarResult {
    /// The recipe.
    pub recipe: String,
    /// The numbers of rows that only it, and only the first recipe, predicts correctly.
    pub discordant_rows: [u64; 2],
    /// The p-value of the exact test.
    pub p_value: f64,
    /// That p-value after Holm's correction over the recipes.
    pub holm_p_value: f64,
}

/// Friedman's test of one metric, with the splits as blocks.
#[derive(Clone, Debug, Serialize)]
pub struct FriedmanResult {
    /// The metric's key.
    pub metric: &'static str,
    /// The test, with the recipes in order.
    #[serde(flatten)]
    pub test: FriedmanTest,
}

/// Every recipe on every split.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    /// The recipes' names, in order.
    pub recipes: Vec<String>,
    /// The trials, ordered by split and then by recipe.
    pub trials: Vec<Trial>,
}

impl Comparison {
    /// Runs each candidate on each `(seed, fold, split)`, and calls `on_trial` after each trial. If the run is
    /// interrupted, the splits that every candidate has completed are kept.
    pub fn run(
        dataset: &PreparedDataset,
        splits: &[SeededSplit],
        candidates: &[Candidate],
        options: &FitOptions<'_>,
        mut on_trial: impl FnMut(&Trial),
    ) -> Result<Self> {
        // Files are read first, so that an error in one is reported before any training.
        let read_files = |candidate: &Candidate| candidate.evaluate_predictions(dataset, splits, options.task);
        let file_evaluations = candidates.iter().map(read_files).collect::<Result<Vec<_>>>()?;
        let mut trials = Vec::new();
        'splits: for (split_index, (seed, fold, split)) in splits.iter().enumerate() {
            for (candidate, evaluations) in candidates.iter().zip(&file_evaluations) {
                let (test, cost, seconds) = if let Candidate::Recipe(recipe) = candidate {
                    let result = run_experiment(dataset, split, recipe, &FitOptions { seed: *seed, ..options.clone() });
                    if options.control.is_stop_requested() {
                        break 'splits;
                    }
                    let result = result.map_err(|error| Error::Fit(format!("{}: {error}", recipe.name())))?;
                    let cost = InferenceCost::measure(&result.model, &dataset.table, &split.test)?;
                    (result.test, Some(cost), Some(result.seconds))
                } else {
                    (evaluations[split_index].clone(), None, None)
                };
                let (recipe, train_rows) = (candidate.name().into(), split.train.len());
                trials.push(Trial { recipe, seed: *seed, fold: *fold, train_rows, cost, seconds, test });
                on_trial(&trials[trials.len() - 1]);
            }
        }
        trials.truncate(trials.len() / candidates.len().max(1) * candidates.len());
        let recipes = candidates.iter().map(|candidate| candidate.name().into()).collect();
        if trials.is_empty() { Err(Error::Interrupted) } else { Ok(Self { recipes, trials }) }
    }

    /// The trials of the recipe with this index.
    pub fn get_trials(&self, recipe: usize) -> impl Iterator<Item = &Trial> {
        self.trials.iter().skip(recipe).step_by(self.recipes.len())
    }

    /// The statistics of one metric of one recipe over the splits.
    pub fn get_statistics(&self, recipe: usize, metric: &Metric) -> Option<SampleStatistics> {
        SampleStatistics::from_values(self.get_trials(recipe).filter_map(metric.extract))
    }

    /// The difference between each later recipe and the first, in accuracy and macro-F1.
    pub fn paired_differences(&self) -> Vec<PairedDifference> {
        let difference = |recipe: usize, metric: &Metric| {
            let pairs = self.get_trials(recipe).zip(self.get_trials(0));
            let values: Vec<f64> =
                pairs.filter_map(|(trial, first)| Some((metric.extract)(trial)? - (metric.extract)(first)?)).collect();
            let statistics = SampleStatistics::from_values(values.iter().copied())?;
            let variance_factor =
                1.0 / values.len() as f64 + self.trials[0].test.rows as f64 / self.trials[0].train_rows as f64;
            let t = statistics
                .deviation
                .filter(|&deviation| deviation > 0.0)
                .map(|deviation| statistics.mean / deviation / variance_factor.sqrt());
            let count = |test: fn(f64) -> bool| values.iter().filter(|&&value| test(value)).count();
            Some(PairedDifference {
                recipe: self.recipes[recipe].clone(),
                metric: metric.key,
                statistics,
                wins_ties_losses: [count(|d| d > 0.0), count(|d| d == 0.0), count(|d| d < 0.0)],
                p_value: t.and_then(|t| compute_t_test_p_value(t, values.len() - 1)),
                holm_p_value: None,
            })
        };
        let mut differences: Vec<PairedDifference> = (1..self.recipes.len())
            .flat_map(|recipe| METRICS[..2].iter().filter_map(move |metric| difference(recipe, metric)))
            .collect();
        for metric in &METRICS[..2] {
            let family: Vec<_> = differences.iter_mut().filter(|difference| difference.metric == metric.key).collect();
            let p_values: Vec<f64> = family.iter().map(|difference| difference.p_value.unwrap_or(1.0)).collect();
            for (difference, adjusted) in family.into_iter().zip(adjust_by_holm(&p_values)) {
                difference.holm_p_value = difference.p_value.map(|_| adjusted);
            }
        }
        differences
    }

    /// McNemar's test of each later recipe against the first. It pools the folds of the first seed, in which no row is
    /// tested twice, and counts duplicates once, because they are not independent.
    pub fn run_mcnemar_tests(&self) -> Vec<McNemarResult> {
        let list_outcomes = |recipe: usize| {
            let trials = self.get_trials(recipe).take_while(|trial| trial.seed == self.trials[0].seed);
            trials.flat_map(|trial| &trial.test.get_distinct().is_correct)
        };
        let count_discordant_rows = |recipe: usize| {
            let mut counts = [0; 2];
            for (_, &is_first_correct) in list_outcomes(recipe).zip(list_outcomes(0)).filter(|(a, b)| a != b) {
                counts[usize::from(is_first_correct)] += 1;
            }
            counts
        };
        let counts: Vec<[u64; 2]> = (1..self.recipes.len()).map(count_discordant_rows).collect();
        let p_values: Vec<f64> = counts.iter().copied().map(compute_mcnemar_p_value).collect();
        let holm_p_values = adjust_by_holm(&p_values);
        (0..counts.len())
            .map(|index| McNemarResult {
                recipe: self.recipes[index + 1].clone(),
                discordant_rows: counts[index],
                p_value: p_values[index],
                holm_p_value: holm_p_values[index],
            })
            .collect()
    }

    /// Friedman's test of accuracy and of macro-F1. Empty with fewer than three recipes or two splits.
    pub fn run_friedman_tests(&self) -> Vec<FriedmanResult> {
        let run_test = |metric: &Metric| {
            let get_scores = |trials: &[Trial]| trials.iter().map(metric.extract).collect::<Option<Vec<f64>>>();
            let blocks = self.trials.chunks(self.recipes.len()).map(get_scores).collect::<Option<Vec<_>>>()?;
            Some(FriedmanResult { metric: metric.key, test: FriedmanTest::new(&blocks)? })
        };
        METRICS[..2].iter().filter_map(run_test).collect()
    }
}
