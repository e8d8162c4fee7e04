//! Incremental evaluation of a network whose first layer is dense.
//!
//! Changing one input feature shifts the layer's pre-activations by a multiple of one weight row, so evaluating a
//! permutation needs no matrix product in that layer. In a small network, that product is most of the cost.

use flowwarden_models::Matrix;
use flowwarden_models::learners::FittedLearner;
use flowwarden_models::math::add_scaled;
use flowwarden_nn::{Layer, MAX_INPUT_MAGNITUDE, Network, Predictor};
use flowwarden_tables::vectorized;

use crate::SplitPipeline;

pub(crate) struct FirstLayerCache {
    /// One row per input feature.
    weights: Vec<f32>,
    units: usize,
    /// For each background row, its features and their pre-activations.
    background_sums: Vec<[Vec<f32>; 2]>,
    /// The features of each input column.
    column_features: Vec<Vec<usize>>,
    remaining_layers: Predictor,
    class_count: usize,
}

fn clamp_row(features: &Matrix, row: usize) -> Vec<f32> {
    features.columns().map(|feature| feature[row].clamp(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE)).collect()
}

impl FirstLayerCache {
    pub fn new(split_pipeline: &SplitPipeline, background: &Matrix) -> Option<Self> {
        let network = match split_pipeline.tail.learner() {
            FittedLearner::Network(trained)
                if trained.quantized_layers().is_empty() && split_pipeline.tail.transforms().is_empty() =>
            {
                trained.network().fold_for_inference()
            }
            _ => return None,
        };
        let [Layer::Dense { .. }, later_layers @ ..] = network.layers() else { return None };
        let mut values = network.tensor_values();
        let (weights, bias) = (values.remove(0), values.remove(0));
        let start = |row: usize| {
            let (values, mut sums) = (clamp_row(background, row), bias.clone());
            values
                .iter()
                .zip(weights.chunks(bias.len()))
                .for_each(|(&value, weight_row)| add_scaled(&mut sums, value, weight_row));
            [values, sums]
        };
        let (background_sums, mut column_features) =
            ((0..background.row_count()).map(start).collect(), vec![Vec::new(); split_pipeline.column_count]);
        split_pipeline
            .source_columns
            .iter()
            .enumerate()
            .for_each(|(feature, &source_column)| column_features[source_column].push(feature));
        let remaining_layers = Predictor::new(&Network::with_values(bias.len(), later_layers.to_vec(), values).ok()?);
        Some(Self {
            weights,
            units: bias.len(),
            background_sums,
            column_features,
            remaining_layers,
            class_count: split_pipeline.tail.class_count,
        })
    }

    /// The probabilities after each step of each of the `permutations`, given as a background row and the columns that
    /// are replaced in turn.
    pub fn predict_permutations<'a>(
        &self,
        (features, row): (&Matrix, usize),
        permutations: impl Iterator<Item = (usize, &'a [usize])>,
    ) -> Vec<f32> {
        let (values, mut rows, mut predictions) = (clamp_row(features, row), Vec::new(), Vec::new());
        for (background_row, steps) in permutations {
            let [background_values, start] = &self.background_sums[background_row];
            let mut sums = start.clone();
            rows.clear();
            vectorized(
                #[inline(always)]
                || {
                    for &column in steps {
                        for &feature in &self.column_features[column] {
                            add_scaled(
                                &mut sums,
                                values[feature] - background_values[feature],
                                &self.weights[feature * self.units..],
                            );
                        }
                        rows.extend_from_slice(&sums);
                    }
                },
            );
            let offset = predictions.len();
            predictions.resize(offset + steps.len() * self.class_count, 0.0);
            self.remaining_layers.predict(&rows, &mut predictions[offset..]);
        }
        predictions
    }
}
