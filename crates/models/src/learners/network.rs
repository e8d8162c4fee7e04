//! The neural network learner: runs `flowwarden_nn`'s training loop with progress reports, interruption and
//! checkpoints.

mod checkpoint;
mod fitted;

use std::time::{Duration, Instant};

use flowwarden_nn::{self as nn, EpochMetrics, LabeledRows, Schedule, TrainingLoop};
use serde::Deserialize;

use self::checkpoint::Checkpointer;
pub use self::fitted::FittedNetwork;
use super::{FitContext, FitResult, FittedLearner, LearningCurve};
use crate::{Error, Result, Samples};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// The minimum number of steps, which a network takes even if a stop was requested earlier.
const MIN_STEPS: u64 = 100;

/// The layers and the training hyperparameters.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct NetworkLearnerConfig(pub nn::NetworkConfig);

impl From<nn::Error> for Error {
    fn from(error: nn::Error) -> Self {
        match error {
            nn::Error::InvalidConfig(_) | nn::Error::InvalidLayer { .. } => Self::Recipe(error.to_string()),
            nn::Error::InvalidData(_) | nn::Error::Diverged { .. } => Self::Fit(error.to_string()),
        }
    }
}

impl NetworkLearnerConfig {
    pub(crate) fn validate(&self) -> Result<()> {
        Ok(self.0.validate()?)
    }

    pub(crate) fn needs_validation(&self) -> bool {
        self.0.patience > 0 || matches!(self.0.schedule, Schedule::Plateau { .. })
    }

    pub(crate) fn fit(&self, context: &FitContext<'_>) -> Result<FitResult> {
        let (input_count, class_count) = (context.train.x.column_count(), context.train.class_count);
        let mut training = match context.warm_start {
            None => TrainingLoop::new(&self.0, input_count, class_count, context.seed)?,
            Some(FittedLearner::Network(warm_start)) if warm_start.validate(input_count, class_count).is_ok() => {
                TrainingLoop::from_network(&self.0, warm_start.network().into_owned(), context.seed)?
            }
            Some(_) => {
                return Err(Error::Fit(format!(
                    "the saved model has no network for {} to continue training",
                    context.name
                )));
            }
        };
        // On a pool thread, each layer's parallel loops avoid a round trip through the operating system.
        rayon::scope(|_| self.train(&mut training, context))?;
        let history = training.progress().history.clone();
        let fitted = FittedLearner::Network(FittedNetwork::new(training.best_network()?));
        Ok(FitResult { epochs: history.len(), curves: make_curves(&history), ..FitResult::new(fitted) })
    }

    fn train(&self, training: &mut TrainingLoop, context: &FitContext<'_>) -> Result<()> {
        let (train_rows, validation_rows) =
            (context.train.x.to_row_major(), context.validation.map(|rows| rows.x.to_row_major()));
        let train = as_labeled_rows(context.train, &train_rows);
        let validation =
            context.validation.zip(validation_rows.as_deref()).map(|(samples, rows)| as_labeled_rows(samples, rows));
        // A stage that starts after a stop request may have incompletely preprocessed rows, so it is not checkpointed.
        let path = context.get_checkpoint_path().filter(|_| !context.control.is_stop_requested());
        let mut checkpointer =
            path.map(|path| Checkpointer::resume(path, training, &self.0, context, train)).transpose()?;
        let (batch_count, mut last_report) = (context.train.len().div_ceil(self.0.batch), Instant::now());
        while !training.is_finished() && !context.control.is_stop_requested() {
            training.step(train, validation)?;
            if training.progress().batch_index == 0 || last_report.elapsed() > REPORT_INTERVAL {
                report_progress(training, batch_count, context);
                last_report = Instant::now();
                checkpointer.as_mut().map_or(Ok(()), |checkpointer| checkpointer.save_if_due(training))?;
            }
        }
        checkpointer.map_or(Ok(()), |checkpointer| checkpointer.finish(training))?;
        Ok(training.finish_early(train, validation, MIN_STEPS)?)
    }
}

fn as_labeled_rows<'a>(samples: &'a Samples, rows: &'a [f32]) -> LabeledRows<'a> {
    LabeledRows { rows, labels: &samples.labels, weights: Some(&samples.weights), soft_targets: None }
}

fn report_progress(training: &TrainingLoop, batch_count: usize, context: &FitContext<'_>) {
    let progress = training.progress();
    let epoch = progress.history.len() + usize::from(progress.batch_index > 0);
    let Some(loss) = progress.mean_loss() else { return };
    let mut detail = format!("epoch {epoch}/{}, loss {loss:.4}", training.max_epochs());
    if let Some(EpochMetrics { validation_loss: Some(loss), validation_accuracy, .. }) = progress.history.last() {
        detail += &format!(", validation loss {loss:.4}");
        detail.extend(validation_accuracy.map(|accuracy| format!(", accuracy {:.2}%", 100.0 * accuracy)));
    }
    let task_name = format!("{}: {}", context.name, if progress.is_pretraining { "pre-training" } else { "training" });
    context.control.report_progress(
        &task_name,
        progress.history.len() * batch_count + progress.batch_index,
        training.max_epochs() * batch_count,
        &detail,
    );
}

fn make_curves(history: &[EpochMetrics]) -> Vec<LearningCurve> {
    let collect_points =
        |extract: fn(&EpochMetrics) -> Option<f32>| history.iter().filter_map(extract).collect::<Vec<_>>();
    let curve =
        |name: &str, train, validation| LearningCurve { name: name.into(), unit: "epoch".into(), train, validation };
    let mut curves = vec![
        curve("log loss", collect_points(|epoch| Some(epoch.loss)), collect_points(|epoch| epoch.validation_loss)),
        curve("accuracy", Vec::new(), collect_points(|epoch| epoch.validation_accuracy)),
    ];
    curves.retain(|curve| !(curve.train.is_empty() && curve.validation.is_empty()));
    curves
}
