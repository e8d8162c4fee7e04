//! Open-set detection: a supervised recipe detects the attacks of its training rows, and the distance to the nearest
//! benign rows detects novel ones.
//!
//! The two scores have no common unit, so each is converted to a surprisal: the negative logarithm of its p-value among
//! the benign validation rows. Their sum ranks the rows, as in Fisher's method.

use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{FitContext, FitResult, FittedLearner};
use crate::error::{require, require_consistent, validate_neighbor_count};
use crate::math::{new_rng, sigmoid};
use crate::neighbors::{KdTree, Neighbor, SearchScratch};
use crate::pipeline::{self, BATCH_ROWS, PipelineContext, Plan};
use crate::{Error, Matrix, Pipeline, Result, Samples, Stage, Tensor};

/// The size of the tail that is fitted to the highest scores: a fraction of the rows, and a minimum count.
const TAIL_FRACTION_AND_MIN_ROWS: (f32, usize) = (0.01, 10);

/// The hyperparameters of open-set detection.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpenSetConfig {
    supervised: Box<Plan>,
    /// The novelty score is the mean distance to this many benign rows.
    #[serde(rename = "neighbours")]
    neighbor_count: Option<usize>,
    /// The maximum number of benign rows that the model stores.
    #[serde(rename = "rows")]
    max_rows: Option<usize>,
    /// The fraction of benign rows that should get an attack probability above 0.5. The recipe's `threshold` sets it.
    #[serde(skip)]
    pub(crate) false_positive_rate: Option<f64>,
}

/// A supervised pipeline and, in the binary stage, a novelty detector.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSet {
    /// The supervised pipeline.
    pub supervised: Box<Pipeline>,
    novelty: Option<NoveltyDetector>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct NoveltyDetector {
    #[serde(rename = "neighbours")]
    neighbor_count: usize,
    /// The benign reference rows, row-major.
    rows: Tensor,
    /// The benign distributions of the supervised log-odds and of the distances.
    #[serde(rename = "scales")]
    distributions: [ScoreDistribution; 2],
    /// The summed surprisal at which the attack probability is 0.5.
    #[serde(rename = "even")]
    decision_threshold: f32,
    #[serde(skip)]
    index: KdTree,
}

/// The empirical distribution of a score over benign rows, with an exponential tail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct ScoreDistribution {
    /// The scores below the tail, in ascending order.
    scores: Tensor,
    /// The number of rows in the tail.
    #[serde(rename = "beyond")]
    tail_count: u32,
    /// The mean excess of the tail's scores over its start.
    #[serde(rename = "excess")]
    mean_excess: f32,
}

/// Buffers that prediction reuses.
#[derive(Default)]
pub(super) struct OpenSetScratch {
    supervised: Option<Box<pipeline::PipelineScratch>>,
    search: SearchScratch,
}

impl OpenSetConfig {
    pub(super) fn validate(&self) -> Result<()> {
        self.neighbor_count.map_or(Ok(()), validate_neighbor_count)?;
        require(self.max_rows != Some(0), "`rows` must be at least 1")?;
        self.supervised.validate()
    }

    pub(super) fn fit(&self, context: &FitContext<'_>) -> Result<FitResult> {
        let pipeline_context = PipelineContext {
            stage: context.stage,
            name: context.name,
            seed: context.seed,
            control: context.control,
            warm_start: None,
        };
        let (supervised, log) =
            Pipeline::fit(&self.supervised, context.train.clone(), context.validation.cloned(), pipeline_context)?;
        let novelty =
            (context.stage == Stage::Binary).then(|| self.fit_novelty_detector(&supervised, context)).transpose()?;
        let fitted = FittedLearner::OpenSet(OpenSet { supervised: supervised.into(), novelty });
        Ok(FitResult { fitted, epochs: log.epochs, curves: log.curves, importance: log.importance })
    }

    fn fit_novelty_detector(&self, supervised: &Pipeline, context: &FitContext<'_>) -> Result<NoveltyDetector> {
        let sample_benign = |samples: &Samples| {
            let mut rows = samples.rows_by_class().swap_remove(0);
            let sampled = rows.partial_shuffle(&mut new_rng(context.seed, 0), self.max_rows.unwrap_or(100_000)).0;
            (!sampled.is_empty()).then(|| samples.x.take_rows(sampled))
        };
        let (Some(reference_rows), Some(validation)) =
            (sample_benign(context.train), context.validation.and_then(sample_benign))
        else {
            let hint = "provide more benign rows, or raise `validation`";
            return Err(Error::Fit(format!("open-set needs benign rows both to train and to validate on\n  {hint}")));
        };
        let mut novelty = NoveltyDetector {
            neighbor_count: self.neighbor_count.unwrap_or(1),
            rows: Tensor(reference_rows.to_row_major()),
            distributions: Default::default(),
            decision_threshold: 0.0,
            index: KdTree::new(&reference_rows),
        };
        let probabilities = supervised.predict(&validation);
        let rows = Vec::from_iter(0..validation.row_count() as u32);
        let batches = rows.par_chunks(BATCH_ROWS).zip(probabilities.par_chunks(2 * BATCH_ROWS));
        let scores: Vec<[f32; 2]> = batches
            .flat_map_iter(|(rows, class_probabilities)| {
                novelty.compute_scores(class_probabilities, &validation.take_rows(rows), &mut SearchScratch::default())
            })
            .collect();
        novelty.distributions = [0, 1].map(|score_index| {
            ScoreDistribution::from_scores(scores.iter().map(|score_pair| score_pair[score_index]).collect())
        });
        let mut surprisals: Vec<f32> = scores.into_iter().map(|score_pair| novelty.surprisal(score_pair)).collect();
        surprisals.sort_unstable_by(|a, b| b.total_cmp(a));
        novelty.decision_threshold =
            surprisals[(surprisals.len() as f64 * self.false_positive_rate.unwrap_or(0.001)) as usize];
        Ok(novelty)
    }
}

impl ScoreDistribution {
    fn from_scores(mut scores: Vec<f32>) -> Self {
        scores.sort_unstable_by(f32::total_cmp);
        let tail_count = ((scores.len() as f32 * TAIL_FRACTION_AND_MIN_ROWS.0) as usize)
            .max(TAIL_FRACTION_AND_MIN_ROWS.1)
            .min(scores.len() - 1);
        let tail = scores.split_off(scores.len() - tail_count);
        let mean_excess =
            tail.iter().map(|score| score - scores[scores.len() - 1]).sum::<f32>() / tail_count.max(1) as f32;
        Self { scores: Tensor(scores), tail_count: tail_count as u32, mean_excess: mean_excess.max(1e-3) }
    }

    /// The tail is modeled as exponential, so the surprisal keeps growing beyond the highest benign score.
    fn surprisal(&self, score: f32) -> f32 {
        let (below, start) = (self.scores.partition_point(|&value| value < score), self.scores[self.scores.len() - 1]);
        let total = self.scores.len() as f32 + self.tail_count as f32 + 1.0;
        (total / (total - below as f32)).ln() + ((score - start) / self.mean_excess).max(0.0)
    }
}

impl NoveltyDetector {
    /// The supervised log-odds of each row, and its distance from the benign rows.
    fn compute_scores(&self, probabilities: &[f32], x: &Matrix, search: &mut SearchScratch) -> Vec<[f32; 2]> {
        let score_pair = |(class_probabilities, neighbors): (&[f32], &[Neighbor])| {
            let distance =
                neighbors.iter().map(|neighbor| neighbor.squared_distance.sqrt()).sum::<f32>() / neighbors.len() as f32;
            [class_probabilities[1].max(1e-12).ln() - class_probabilities[0].max(1e-12).ln(), distance.min(1e12)]
        };
        probabilities.chunks(2).zip(self.index.find_nearest(x, self.neighbor_count, search)).map(score_pair).collect()
    }

    fn surprisal(&self, scores: [f32; 2]) -> f32 {
        self.distributions.iter().zip(scores).map(|(distribution, score)| distribution.surprisal(score)).sum()
    }
}

impl OpenSet {
    pub(super) fn prepare(&mut self, input_count: usize, class_count: usize) -> Result<()> {
        if let Some(NoveltyDetector { neighbor_count, rows, distributions, decision_threshold, index }) =
            &mut self.novelty
        {
            let is_finite = |values: &[f32]| !values.is_empty() && values.iter().all(|value| value.is_finite());
            let is_valid =
                |distribution: &ScoreDistribution| is_finite(&distribution.scores) && distribution.mean_excess > 0.0;
            require_consistent(is_finite(rows) && rows.len().is_multiple_of(input_count), "rows")?;
            require_consistent(class_count == 2 && validate_neighbor_count(*neighbor_count).is_ok(), "settings")?;
            require_consistent(distributions.iter().all(is_valid) && decision_threshold.is_finite(), "scores")?;
            *index = KdTree::new(&Matrix::from_row_major(rows, input_count));
        }
        self.supervised.prepare(input_count, class_count)
    }

    pub(super) fn predict(&self, x: &Matrix, scratch: &mut OpenSetScratch, out: &mut [f32]) {
        let supervised_scratch = scratch.supervised.get_or_insert_default();
        supervised_scratch.x.copy_from(x);
        self.supervised.predict_batch(supervised_scratch, out);
        let Some(novelty) = &self.novelty else { return };
        for (scores, class_probabilities) in
            novelty.compute_scores(out, x, &mut scratch.search).into_iter().zip(out.chunks_mut(2))
        {
            let attack = sigmoid(novelty.surprisal(scores) - novelty.decision_threshold);
            class_probabilities.copy_from_slice(&[1.0 - attack, attack]);
        }
    }
}
