//! Shapley values by permutation sampling (Štrumbelj and Kononenko, 2010).
//!
//! Each permutation transforms a background row into the explained row one column at a time, and attributes each change
//! in the output to that column, so the contributions sum exactly. Each permutation is also evaluated in reverse
//! (antithetic sampling), which makes the estimate exact for interactions of at most two columns.

use flowwarden_models::Matrix;
use flowwarden_models::math::new_rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::first_layer::FirstLayerCache;
use crate::selector::OutputWeights;
use crate::{ExplainerSettings, Explanations, SplitPipeline};

struct Permutation {
    /// The index of the background row.
    background_row: usize,
    order: Vec<usize>,
}

pub(crate) struct PermutationShap {
    /// The preprocessed background rows.
    background: Matrix,
    /// The stage's probabilities for those rows.
    background_predictions: Vec<f32>,
    permutations: Vec<Permutation>,
    first_layer_cache: Option<FirstLayerCache>,
}

/// One permutation applied to one row, without the columns in which it equals the background row.
struct Path {
    /// The index of its first sample.
    start: usize,
    steps: Vec<usize>,
    /// For each column, the number of samples before it takes the explained row's value.
    switch_offsets: Vec<usize>,
}

impl PermutationShap {
    pub fn new(split_pipeline: &SplitPipeline, background: Matrix, settings: ExplainerSettings) -> Self {
        let (background, mut order, mut rng) =
            (split_pipeline.preprocess(background), split_pipeline.used_columns(), new_rng(settings.seed, 0));
        // Background rows get equal weight. At least two are used, so that both a benign row and an attack are
        // included.
        let (rows, max_pairs) = (background.row_count(), (settings.samples / order.len() / 2).max(2));
        let pairs = if max_pairs > rows { max_pairs / rows * rows } else { max_pairs / 2 * 2 };
        let mut permutations = Vec::new();
        for pair in 0..pairs {
            let background_row = (2 * pair + 1) * rows / (2 * pairs);
            order.shuffle(&mut rng);
            permutations.extend(
                [order.clone(), order.iter().rev().copied().collect()]
                    .map(|order| Permutation { background_row, order }),
            );
        }
        Self {
            background_predictions: split_pipeline.tail.predict(&background),
            first_layer_cache: FirstLayerCache::new(split_pipeline, &background),
            background,
            permutations,
        }
    }

    pub fn permutation_count(&self) -> usize {
        self.permutations.len()
    }

    pub fn explain(
        &self,
        split_pipeline: &SplitPipeline,
        features: &Matrix,
        output_weights: &OutputWeights,
        explanations: &mut Explanations,
    ) {
        let rows: Vec<_> = (0..features.row_count())
            .into_par_iter()
            .map(|row| self.explain_row(split_pipeline, features, row, output_weights))
            .collect();
        for (row, (base, contributions)) in rows.into_iter().enumerate() {
            explanations.push(base, output_weights.probability(row), &contributions);
        }
    }

    /// The base value and each column's contribution.
    fn explain_row(
        &self,
        split_pipeline: &SplitPipeline,
        features: &Matrix,
        row: usize,
        output_weights: &OutputWeights,
    ) -> (f32, Vec<f32>) {
        let (mut paths, mut samples) = (Vec::new(), 0);
        for pair in self.permutations.chunks(2) {
            let differs =
                split_pipeline.find_differing_columns((features, row), (&self.background, pair[0].background_row));
            for permutation in pair {
                let steps: Vec<usize> = permutation.order.iter().copied().filter(|&column| differs[column]).collect();
                let mut switch_offsets = vec![0; split_pipeline.column_count];
                steps.iter().enumerate().for_each(|(offset, &column)| switch_offsets[column] = offset);
                let start = samples;
                samples += steps.len();
                paths.push(Path { start, steps, switch_offsets });
            }
        }
        let predictions = match &self.first_layer_cache {
            Some(layer) => layer.predict_permutations(
                (features, row),
                self.permutations
                    .iter()
                    .zip(&paths)
                    .map(|(permutation, path)| (permutation.background_row, &path.steps[..])),
            ),
            None => self.predict_paths(split_pipeline, (features, row), &paths, samples),
        };
        let (background_outputs, outputs) = (
            output_weights.select_probabilities(row, &self.background_predictions),
            output_weights.select_probabilities(row, &predictions),
        );
        let (mut base, mut contributions, weight) =
            (0.0, vec![0.0; split_pipeline.column_count], 1.0 / self.permutations.len() as f32);
        for (path, permutation) in paths.iter().zip(&self.permutations) {
            let mut before = background_outputs[permutation.background_row];
            base += weight * before;
            for (&column, &output) in path.steps.iter().zip(&outputs[path.start..]) {
                contributions[column] += weight * (output - std::mem::replace(&mut before, output));
            }
        }
        (base, contributions)
    }

    /// The probabilities after each step of each path.
    fn predict_paths(
        &self,
        split_pipeline: &SplitPipeline,
        (features, row): (&Matrix, usize),
        paths: &[Path],
        samples: usize,
    ) -> Vec<f32> {
        split_pipeline.tail.predict_with(samples, |feature, first, output| {
            output.fill(features.column(feature)[row]);
            let (background, end) = (self.background.column(feature), first + output.len());
            let first_path = paths.partition_point(|path| path.start <= first) - 1;
            for (path, permutation) in
                paths[first_path..].iter().zip(&self.permutations[first_path..]).take_while(|(r, _)| r.start < end)
            {
                let span = [path.start, path.start + path.switch_offsets[split_pipeline.source_columns[feature]]];
                let [from, until] = span.map(|sample| sample.clamp(first, end) - first);
                output[from..until].fill(background[permutation.background_row]);
            }
        })
    }
}
