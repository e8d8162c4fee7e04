//! The learners. Each has a configuration, which a recipe specifies, and a fitted form, which a model file stores.

pub mod bagging;
pub mod boosted;
pub mod forest;
pub mod knn;
pub mod logistic;
pub mod naive_bayes;
pub mod network;
pub mod open_set;
pub mod stacking;
pub mod svm;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::require_consistent;
use crate::pipeline::Plan;
use crate::{Matrix, Result, Samples, Stage, TrainingControl, trees};

/// The inputs of a learner's fit.
#[derive(Clone, Copy)]
pub struct FitContext<'a> {
    /// The preprocessed training rows, resampled and weighted as the recipe specifies.
    pub train: &'a Samples,
    /// Rows that were held out before any step, and then only transformed.
    pub validation: Option<&'a Samples>,
    /// The stage being fitted.
    pub stage: Stage,
    /// The name of this fit within the run, such as `binary` or `binary, edge-cnn1`.
    pub name: &'a str,
    /// The seed of every random choice.
    pub seed: u64,
    /// Progress reporting, interruption and checkpoints.
    pub control: &'a TrainingControl,
    /// The learner of a saved model to continue from. The rows were preprocessed by that model's transforms.
    pub warm_start: Option<&'a FittedLearner>,
}

impl FitContext<'_> {
    /// The checkpoint file of this fit, from which it resumes if the file exists.
    pub fn get_checkpoint_path(&self) -> Option<PathBuf> {
        self.control.get_checkpoint_path(self.name)
    }
}

/// The values of one metric during training.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LearningCurve {
    /// The metric, such as `log loss`.
    pub name: String,
    /// The unit of the x axis, such as `epoch`.
    pub unit: String,
    /// On training rows. May be empty.
    pub train: Vec<f32>,
    /// On validation rows. May be empty.
    pub validation: Vec<f32>,
}

/// The result of a learner's fit.
pub struct FitResult {
    /// The fitted learner.
    pub fitted: FittedLearner,
    /// The number of passes over the rows.
    pub epochs: usize,
    /// Learning curves.
    pub curves: Vec<LearningCurve>,
    /// The importance of each feature, in any unit. Empty if the learner has no such measure.
    pub importance: Vec<f32>,
}

impl FitResult {
    /// A result with one epoch, no curves and no importance.
    pub fn new(fitted: FittedLearner) -> Self {
        Self { fitted, epochs: 1, curves: Vec::new(), importance: Vec::new() }
    }
}

/// The `[learner]` of a recipe.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum LearnerConfig {
    /// Logistic regression.
    Logistic(logistic::LogisticConfig),
    /// k nearest neighbors.
    Knn(knn::KnnConfig),
    /// A voting ensemble of other recipes.
    Bagging(bagging::BaggingConfig),
    /// Gradient boosting.
    Boosted(boosted::BoostingConfig),
    /// A random forest.
    Forest(forest::ForestConfig),
    /// Extremely randomized trees.
    ExtraTrees(forest::ForestConfig),
    /// Gaussian naive Bayes.
    NaiveBayes(naive_bayes::NaiveBayesConfig),
    /// A support vector machine.
    Svm(svm::SvmConfig),
    /// Other recipes, combined by a learner on their out-of-fold probabilities.
    Stacking(stacking::StackingConfig),
    /// One decision tree.
    Tree(forest::TreeConfig),
    /// A neural network.
    Network(network::NetworkLearnerConfig),
    /// A supervised recipe combined with a novelty score.
    OpenSet(open_set::OpenSetConfig),
}

impl LearnerConfig {
    /// Rejects hyperparameters that are out of range.
    pub(crate) fn validate(&self) -> Result<()> {
        match self {
            Self::Logistic(config) => config.validate(),
            Self::Knn(config) => config.validate(),
            Self::Bagging(config) => config.validate(),
            Self::Boosted(config) => config.validate(),
            Self::Forest(config) | Self::ExtraTrees(config) => config.validate(),
            Self::NaiveBayes(config) => config.validate(),
            Self::Svm(config) => config.validate(),
            Self::Stacking(config) => config.validate(),
            Self::Tree(config) => config.to_forest_config().validate(),
            Self::Network(config) => config.validate(),
            Self::OpenSet(config) => config.validate(),
        }
    }

    /// Whether it accepts only finite numbers, so that missing values must be imputed and categories encoded.
    pub(crate) fn requires_finite_numbers(&self) -> bool {
        !matches!(
            self,
            Self::Bagging(_)
                | Self::Stacking(_)
                | Self::Boosted(_)
                | Self::Forest(_)
                | Self::ExtraTrees(_)
                | Self::Tree(_)
        )
    }

    /// Whether it needs validation rows even if the recipe specifies none.
    pub(crate) fn requires_validation(&self) -> bool {
        match self {
            Self::Boosted(config) => config.patience > 0,
            Self::Bagging(_) | Self::Stacking(_) => {
                self.get_members().iter().any(|member| member.learner.requires_validation())
            }
            Self::Network(config) => config.needs_validation(),
            Self::OpenSet(_) => true,
            Self::Logistic(_) | Self::Knn(_) | Self::Forest(_) | Self::Tree(_) => false,
            Self::ExtraTrees(_) | Self::NaiveBayes(_) | Self::Svm(_) => false,
        }
    }

    /// Whether it, or one of its members, is trained by stochastic gradient descent.
    pub(crate) fn uses_mini_batches(&self) -> bool {
        matches!(self, Self::Network(_)) || self.get_members().iter().any(|member| member.learner.uses_mini_batches())
    }

    fn get_members(&self) -> &[Plan] {
        match self {
            Self::Bagging(config) => &config.members,
            Self::Stacking(config) => &config.members,
            _ => &[],
        }
    }

    /// Whether it can continue training from a saved model.
    pub(crate) fn supports_warm_start(&self) -> bool {
        matches!(self, Self::Bagging(_) | Self::Boosted(_) | Self::Network(_))
    }

    pub(crate) fn fit(&self, context: &FitContext<'_>) -> Result<FitResult> {
        match self {
            Self::Logistic(config) => Ok(config.fit(context)),
            Self::Knn(config) => Ok(config.fit(context)),
            Self::Bagging(config) => config.fit(context),
            Self::Boosted(config) => config.fit(context),
            Self::Forest(config) => forest::fit_forest(config, context),
            Self::ExtraTrees(config) => {
                forest::fit_forest(&forest::ForestConfig { has_random_splits: true, ..config.clone() }, context)
            }
            Self::NaiveBayes(config) => Ok(config.fit(context)),
            Self::Svm(config) => config.fit(context),
            Self::Stacking(config) => config.fit(context),
            Self::Tree(config) => forest::fit_forest(&config.to_forest_config(), context),
            Self::Network(config) => config.fit(context),
            Self::OpenSet(config) => config.fit(context),
        }
    }
}

/// A fitted learner.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FittedLearner {
    /// The constant prediction of a stage that has one class.
    OneClass,
    /// Logistic regression.
    Logistic(logistic::Logistic),
    /// k nearest neighbors.
    Knn(knn::Knn),
    /// A voting ensemble of pipelines.
    Bagging(bagging::Bagging),
    /// Boosted trees.
    Boosted(boosted::BoostedTrees),
    /// A forest, or one tree.
    Forest(forest::Forest),
    /// A neural network.
    Network(network::FittedNetwork),
    /// A supervised pipeline combined with a novelty score.
    OpenSet(open_set::OpenSet),
    /// Gaussian naive Bayes.
    NaiveBayes(naive_bayes::NaiveBayes),
    /// A support vector machine.
    Svm(svm::Svm),
    /// Pipelines whose probabilities a final pipeline combines.
    Stacking(stacking::Stacking),
}

/// Buffers that prediction reuses, so that it allocates nothing once they have grown.
#[derive(Default)]
pub(crate) struct LearnerScratch {
    trees: trees::EnsembleScratch,
    search: crate::neighbors::SearchScratch,
    bagging: bagging::BaggingScratch,
    open_set: open_set::OpenSetScratch,
    stacking: stacking::StackingScratch,
    rows: Vec<f32>,
}

impl FittedLearner {
    /// Validates a deserialized learner against its input and class counts, and builds the state that is not stored.
    pub(crate) fn prepare(&mut self, input_count: usize, class_count: usize) -> Result<()> {
        let output_count = match self {
            Self::OneClass => 1,
            Self::Network(network) => return network.validate(input_count, class_count),
            Self::Logistic(logistic) => return logistic.validate(input_count, class_count),
            Self::Knn(knn) => return knn.prepare(input_count, class_count),
            Self::Bagging(bagging) => return bagging.prepare(input_count, class_count),
            Self::OpenSet(open_set) => return open_set.prepare(input_count, class_count),
            Self::NaiveBayes(naive_bayes) => return naive_bayes.validate(input_count, class_count),
            Self::Svm(svm) => return svm.validate(input_count, class_count),
            Self::Stacking(stacking) => return stacking.prepare(input_count, class_count),
            Self::Boosted(boosted) => boosted.ensemble.prepare(input_count).map(|()| boosted.class_count())?,
            Self::Forest(forest) => forest.ensemble.prepare(input_count).map(|()| forest.ensemble.base.len())?,
        };
        require_consistent(output_count == class_count, "classes")
    }

    /// Writes the class probabilities of each row of `x` to that row of `out`.
    pub(crate) fn predict(&self, x: &Matrix, scratch: &mut LearnerScratch, out: &mut [f32]) {
        match self {
            Self::OneClass => out.fill(1.0),
            Self::Network(network) => network.predict(x, &mut scratch.rows, out),
            Self::Logistic(logistic) => logistic.predict(x, out),
            Self::Knn(knn) => knn.predict(x, &mut scratch.search, out),
            Self::Bagging(bagging) => bagging.predict(x, &mut scratch.bagging, out),
            Self::OpenSet(open_set) => open_set.predict(x, &mut scratch.open_set, out),
            Self::NaiveBayes(naive_bayes) => naive_bayes.predict(x, out),
            Self::Svm(svm) => svm.predict(x, &mut scratch.rows, out),
            Self::Stacking(stacking) => stacking.predict(x, &mut scratch.stacking, out),
            Self::Boosted(boosted) => boosted.predict(x, &mut scratch.trees, out),
            Self::Forest(forest) => forest.predict(x, &mut scratch.trees, out),
        }
    }

    /// The trees, if the learner is tree-based.
    pub fn ensemble(&self) -> Option<&trees::Ensemble> {
        match self {
            Self::Boosted(boosted) => Some(&boosted.ensemble),
            Self::Forest(forest) => Some(&forest.ensemble),
            _ => None,
        }
    }
}
