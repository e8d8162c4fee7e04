//! Bagging: recipes that are each fitted on a bootstrap sample, and combined by voting.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::{FitContext, FitResult, FittedLearner, LearningCurve};
use crate::error::{require, require_consistent};
use crate::math::{add_scaled, argmax, derive_seed, new_rng, normalize};
use crate::pipeline::{self, PipelineContext, Plan};
use crate::{Error, Matrix, Pipeline, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Voting {
    /// Hard voting, with ties broken by the mean probability.
    #[default]
    Majority,
    /// Soft voting: the mean of the members' probabilities.
    Average,
}

/// The hyperparameters of bagging.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BaggingConfig {
    pub(super) members: Vec<Plan>,
    /// The size of each bootstrap sample, as a fraction of the rows.
    #[serde(rename = "share")]
    sample_fraction: Option<f64>,
    #[serde(default)]
    vote: Voting,
}

/// A fitted bagging ensemble.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bagging {
    /// The members, each with its own fitted transforms.
    pub members: Vec<Pipeline>,
    vote: Voting,
}

/// Buffers that prediction reuses.
#[derive(Default)]
pub(super) struct BaggingScratch {
    members: Vec<pipeline::PipelineScratch>,
    probabilities: Vec<f32>,
}

impl BaggingConfig {
    pub(super) fn validate(&self) -> Result<()> {
        require((1..=1000).contains(&self.members.len()), "bagging needs from 1 to 1000 `members`")?;
        require(
            self.sample_fraction.is_none_or(|fraction| fraction > 0.0 && fraction <= 1.0),
            "`share` must be above 0 and at most 1",
        )?;
        self.members.iter().try_for_each(Plan::validate)
    }

    pub(super) fn fit(&self, context: &FitContext<'_>) -> Result<FitResult> {
        let warm_starts = match context.warm_start {
            Some(FittedLearner::Bagging(start)) if start.members.len() == self.members.len() => &start.members[..],
            Some(_) => return Err(Error::Fit("the saved model has other members than this recipe".into())),
            None => &[],
        };
        let (mut members, mut curves, mut epochs) = (Vec::new(), Vec::new(), 0);
        let mut importance = vec![0.0; context.train.x.column_count()];
        for (index, plan) in self.members.iter().enumerate() {
            // Stratified sampling keeps even the rarest class in every sample.
            let (mut rng, mut rows) = (new_rng(context.seed, index), Vec::new());
            for class in context.train.rows_by_class() {
                let draw_count = (class.len() as f64 * self.sample_fraction.unwrap_or(0.8)).ceil() as usize;
                rows.extend((0..draw_count).map(|_| class[rng.random_range(0..class.len())]));
            }
            rows.sort_unstable();
            let (name, seed) =
                (format!("{}, member {} ({})", context.name, index + 1, plan.name), derive_seed(context.seed, index));
            let pipeline_context = PipelineContext {
                stage: context.stage,
                name: &name,
                seed,
                control: context.control,
                warm_start: warm_starts.get(index),
            };
            let (member, log) = match Pipeline::fit(
                plan,
                context.train.take_rows(&rows),
                context.validation.cloned(),
                pipeline_context,
            ) {
                Err(Error::Interrupted) if index > 0 => break,
                result => result?,
            };
            members.push(member);
            curves.extend(
                log.curves
                    .into_iter()
                    .map(|curve| LearningCurve { name: format!("{}: {}", plan.name, curve.name), ..curve }),
            );
            epochs = epochs.max(log.epochs);
            importance.truncate(log.importance.len());
            add_scaled(&mut importance, 1.0, &log.importance);
            if context.control.is_stop_requested() {
                break;
            }
        }
        Ok(FitResult {
            epochs,
            curves,
            importance,
            ..FitResult::new(FittedLearner::Bagging(Bagging { members, vote: self.vote }))
        })
    }
}

impl Bagging {
    /// Whether the members vote with their predicted class rather than their probabilities.
    pub fn is_majority_vote(&self) -> bool {
        self.vote == Voting::Majority
    }

    pub(super) fn prepare(&mut self, input_count: usize, class_count: usize) -> Result<()> {
        require_consistent(!self.members.is_empty(), "members")?;
        self.members.iter_mut().try_for_each(|member| member.prepare(input_count, class_count))
    }

    pub(super) fn predict(&self, x: &Matrix, scratch: &mut BaggingScratch, out: &mut [f32]) {
        let (member_count, class_count) = (self.members.len(), self.members[0].class_count);
        scratch.members.resize_with(member_count.max(scratch.members.len()), Default::default);
        scratch.probabilities.resize(out.len(), 0.0);
        out.fill(0.0);
        for (member, member_scratch) in self.members.iter().zip(&mut scratch.members) {
            member_scratch.x.copy_from(x);
            member.predict_batch(member_scratch, &mut scratch.probabilities);
            // The probabilities sum to less than one vote, so they only break ties.
            add_scaled(out, 0.5 / member_count as f32, &scratch.probabilities);
            for (votes, row) in out.chunks_mut(class_count).zip(scratch.probabilities.chunks(class_count)) {
                votes[argmax(row)] += f32::from(self.is_majority_vote());
            }
        }
        out.chunks_mut(class_count).for_each(normalize);
    }
}
