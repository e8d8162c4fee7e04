//! TreeSHAP: exact Shapley values for a tree ensemble whose splits test unmixed input columns.

use flowwarden_models::Matrix;
use flowwarden_models::math::dot;
use flowwarden_models::trees::{Ensemble, TreeExplainer};
use rayon::prelude::*;

use crate::selector::OutputWeights;
use crate::{Explanations, SplitPipeline, Unit};

const ROWS_PER_TASK: usize = 256;

pub(crate) struct TreeShap {
    shapley: TreeExplainer,
    pub unit: Unit,
}

fn get_ensemble(split_pipeline: &SplitPipeline) -> Option<&Ensemble> {
    split_pipeline.tail.learner().ensemble().filter(|_| split_pipeline.tail.transforms().is_empty())
}

impl TreeShap {
    pub fn new(split_pipeline: &SplitPipeline) -> Option<Self> {
        let ensemble = get_ensemble(split_pipeline)?;
        let unit = if ensemble.leaf_width == 1 { Unit::LogOdds } else { Unit::Probability };
        Some(Self {
            shapley: TreeExplainer::new(ensemble, &split_pipeline.source_columns, split_pipeline.column_count),
            unit,
        })
    }

    pub fn explain(
        &self,
        split_pipeline: &SplitPipeline,
        features: &Matrix,
        output_weights: &OutputWeights,
        explanations: &mut Explanations,
    ) {
        let (ensemble, means) = (
            get_ensemble(split_pipeline).expect("`new` checked that the learner is a tree ensemble"),
            self.shapley.expected_values(),
        );
        let coefficients = match self.unit {
            Unit::LogOdds => output_weights.logit_coefficients(means.len()),
            Unit::Probability => output_weights.probability_coefficients(),
        };
        let rows: Vec<u32> = (0..features.row_count() as u32).collect();
        let tasks = rows.par_chunks(ROWS_PER_TASK).zip(coefficients.par_chunks(ROWS_PER_TASK * means.len()));
        let explain = |(rows, coefficients): (&[u32], &[f32])| {
            let x = features.take_rows(rows);
            (ensemble.predict_scores(&x), self.shapley.explain(&x, coefficients))
        };
        let (scores, contributions): (Vec<_>, Vec<_>) = tasks.map(explain).unzip();
        let scores = scores.iter().flat_map(|scores| scores.chunks(means.len()));
        let contributions =
            contributions.iter().flat_map(|contributions| contributions.chunks(split_pipeline.column_count));
        for ((row_coefficients, scores), contributions) in
            coefficients.chunks(means.len()).zip(scores).zip(contributions)
        {
            let base: f64 = row_coefficients.iter().zip(means).map(|(&factor, mean)| f64::from(factor) * mean).sum();
            explanations.push(base as f32, dot(row_coefficients, scores), contributions);
        }
    }
}
