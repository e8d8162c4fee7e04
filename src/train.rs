//! Training a model and testing it on held-out rows.

use std::path::PathBuf;

use flowwarden_models::evaluation::{Evaluation, Predictions};
use flowwarden_models::experiment::{
    self, EvasionResult, ExperimentResult, NoiseResult, PreparedDataset, UnseenAttackResult,
};
use flowwarden_models::{FitOptions, TrainingControl};

use crate::data::find_feature_set_name;
use crate::evaluate::test_with_noise;
use crate::{Control, Data, Error, Model, Recipe, Result, SplitData, SplitOptions, Task};

/// The options of [`train`].
#[derive(Clone, Default)]
pub struct TrainOptions {
    /// The preprocessing steps and the learner. The default is that of `warm_start`, or else [`Recipe::DEFAULT`].
    pub recipe: Option<Recipe>,
    /// The classification task. The default is that of `warm_start`, or else [`Task::TwoStage`].
    pub task: Option<Task>,
    /// The seed of the split and of every other random choice.
    pub seed: u64,
    /// Which rows are held out for testing.
    pub split: SplitOptions,
    /// A network or boosted model to continue training. Its columns, classes and fitted steps are kept.
    pub warm_start: Option<Model>,
    /// Where networks save their state, so that an interrupted run can be resumed.
    pub checkpoints: Option<Checkpoints>,
}

/// A directory of network checkpoints.
#[derive(Clone, Debug)]
pub struct Checkpoints {
    /// The directory, which is created if needed.
    pub directory: PathBuf,
    /// Whether to resume from the checkpoints in it. Otherwise [`train`] removes them first.
    pub resume: bool,
}

/// The result of [`train`].
pub struct TrainResult {
    /// The model, its test metrics and its training logs.
    pub experiment: ExperimentResult,
    /// The rows that it was trained and tested on.
    pub data: SplitData,
    /// Whether a stop was requested, so that the model is the best one up to that point.
    pub is_interrupted: bool,
}

/// Trains a model on `data`, and tests it on held-out rows.
///
/// ```
/// use flowwarden::{Control, Recipe, Task, TrainOptions};
///
/// # let table = include!("doctest_table.rs");
/// let options = TrainOptions { recipe: Some(Recipe::load("tree")?), task: Some(Task::Binary), ..Default::default() };
/// let result = flowwarden::train(table, &options, &Control::default())?;
/// assert_eq!((result.data.split.train.len(), result.experiment.test.rows), (160, 40));
/// assert!(result.experiment.test.accuracy > 0.95);
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn train(data: impl Into<Data>, options: &TrainOptions, control: &Control) -> Result<TrainResult> {
    let recipe = options.resolve_recipe()?;
    let (dataset, summary) = options.split.prepare_dataset(data.into(), options.warm_start.as_ref(), control)?;
    let split = options.split.split_dataset(&dataset, &recipe, options.seed)?;

    let fit_options = options.to_fit_options(control);
    match &options.checkpoints {
        Some(Checkpoints { directory, resume: true }) if !fit_options.control.has_checkpoints() => {
            return Err(Error::NoCheckpoint(directory.clone()));
        }
        Some(checkpoints) if !checkpoints.resume => checkpoints.remove(),
        _ => {}
    }
    let mut experiment = experiment::run_experiment(&dataset, &split, &recipe, &fit_options)?;
    experiment.model.origin.feature_set = find_feature_set_name(&experiment.model);
    let data = SplitData { summary, dataset, split };
    Ok(TrainResult { experiment, data, is_interrupted: control.is_stop_requested() })
}

impl TrainOptions {
    /// The recipe that [`train`] runs with these options.
    pub fn resolve_recipe(&self) -> Result<Recipe> {
        match (&self.recipe, &self.warm_start) {
            (Some(recipe), _) => Ok(recipe.clone()),
            (None, Some(model)) => parse_model_recipe(model),
            (None, None) => Ok(Recipe::load(Recipe::DEFAULT)?),
        }
    }

    pub(crate) fn to_fit_options(&self, control: &Control) -> FitOptions<'_> {
        let checkpoint_directory = self.checkpoints.as_ref().map(|checkpoints| checkpoints.directory.clone());
        FitOptions {
            task: self.task.or(self.warm_start.as_ref().map(|model| model.task)).unwrap_or_default(),
            seed: self.seed,
            control: TrainingControl { checkpoint_directory, ..control.to_training_control() },
            warm_start: self.warm_start.as_ref(),
        }
    }
}

impl Checkpoints {
    /// Removes the checkpoints, and the directory unless it holds other files. Call it once the model is saved.
    pub fn remove(&self) {
        TrainingControl { checkpoint_directory: Some(self.directory.clone()), ..TrainingControl::default() }
            .remove_checkpoints();
    }
}

impl TrainResult {
    /// The zero-day test: retrains without each attack class in turn, and measures the recall on that class. `options`
    /// are those that were passed to [`train`].
    pub fn test_unseen_attacks(&self, options: &TrainOptions, control: &Control) -> Result<Vec<UnseenAttackResult>> {
        let (recipe, SplitData { dataset, split, .. }) = (parse_model_recipe(&self.experiment.model)?, &self.data);
        Ok(experiment::evaluate_unseen_attacks(dataset, split, &recipe, &options.to_fit_options(control))?)
    }

    /// Scores the model on the training and test rows together, if conflicting labels limit the accuracy on them. The
    /// largest groups of equal rows are only trained on, so the test rows alone can then hide most errors.
    pub fn evaluate_all_rows(&self) -> Result<Option<Evaluation>> {
        let PreparedDataset { table, label_conflicts, .. } = &self.data.dataset;
        if !label_conflicts.limits_accuracy() {
            return Ok(None);
        }
        let predictions =
            Predictions::from_model(&self.experiment.model, table, &Vec::from_iter(0..table.len() as u32))?;
        Ok(Some(Evaluation::new(&predictions, table)))
    }

    /// Scores the model on test rows with Gaussian noise of `noise` standard deviations in every numeric column.
    pub fn test_with_noise(&self, noise: f64) -> Result<Vec<NoiseResult>> {
        let (model, SplitData { dataset, split, .. }) = (&self.experiment.model, &self.data);
        test_with_noise(model, &dataset.table, &split.test, noise, model.seed)
    }

    /// The evasion test on the test rows. `columns` are the features that an attacker controls, or empty for those that
    /// the known data set declares.
    pub fn test_evasion(&self, columns: &[String]) -> Result<Vec<EvasionResult>> {
        let (model, SplitData { dataset, split, .. }) = (&self.experiment.model, &self.data);
        Ok(experiment::evaluate_evasion(model, &dataset.table, &split.test, columns, model.seed)?)
    }
}

/// The recipe that `model` was trained with, including the settings that a search chose.
pub(crate) fn parse_model_recipe(model: &Model) -> Result<Recipe> {
    Ok(Recipe::parse(&model.recipe_name, &model.recipe)?)
}
