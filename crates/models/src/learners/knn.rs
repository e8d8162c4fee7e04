//! The k-nearest-neighbors classifier.

use serde::{Deserialize, Serialize};

use super::{FitContext, FitResult, FittedLearner};
use crate::error::{require_consistent, validate_neighbor_count};
use crate::math::normalize;
use crate::neighbors::{KdTree, SearchScratch};
use crate::{Matrix, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum NeighborWeighting {
    Uniform,
    /// Each neighbor is weighted by its inverse distance.
    Distance,
}

/// The hyperparameters of k nearest neighbors.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KnnConfig {
    #[serde(rename = "neighbours")]
    neighbor_count: usize,
    weights: NeighborWeighting,
}

impl Default for KnnConfig {
    fn default() -> Self {
        Self { neighbor_count: 5, weights: NeighborWeighting::Uniform }
    }
}

/// A fitted k-nearest-neighbors classifier: the preprocessed training rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Knn {
    #[serde(rename = "settings")]
    config: KnnConfig,
    /// Column-major.
    values: Tensor,
    labels: Tensor<u32>,
    weights: Tensor,
    #[serde(skip)]
    index: KdTree,
}

impl KnnConfig {
    pub(super) fn validate(&self) -> Result<()> {
        validate_neighbor_count(self.neighbor_count)
    }

    pub(super) fn fit(&self, FitContext { train, .. }: &FitContext<'_>) -> FitResult {
        FitResult::new(FittedLearner::Knn(Knn {
            config: self.clone(),
            values: Tensor(train.x.values().to_vec()),
            labels: Tensor(train.labels.clone()),
            weights: Tensor(train.weights.clone()),
            index: KdTree::new(&train.x),
        }))
    }
}

impl Knn {
    pub(super) fn prepare(&mut self, input_count: usize, class_count: usize) -> Result<()> {
        let row_count = self.labels.len();
        require_consistent(
            row_count > 0 && self.weights.len() == row_count && self.values.len() == row_count * input_count,
            "rows",
        )?;
        require_consistent(
            self.config.validate().is_ok() && self.labels.iter().all(|&label| (label as usize) < class_count),
            "labels",
        )?;
        let mut x = Matrix::zeros(row_count, input_count);
        x.values_mut().copy_from_slice(&self.values);
        self.index = KdTree::new(&x);
        Ok(())
    }

    pub(super) fn predict(&self, x: &Matrix, search: &mut SearchScratch, out: &mut [f32]) {
        out.fill(0.0);
        let class_count = out.len() / x.row_count().max(1);
        for (votes, neighbors) in
            out.chunks_mut(class_count).zip(self.index.find_nearest(x, self.config.neighbor_count, search))
        {
            for neighbor in neighbors {
                // Weights are relative to the nearest neighbor, so that rows equal to the query get all the weight.
                let has_unit_weight = self.config.weights == NeighborWeighting::Uniform
                    || neighbor.squared_distance == neighbors[0].squared_distance;
                let distance_weight = if has_unit_weight {
                    1.0
                } else {
                    (neighbors[0].squared_distance / neighbor.squared_distance).sqrt()
                };
                votes[self.labels[neighbor.row as usize] as usize] +=
                    distance_weight * self.weights[neighbor.row as usize];
            }
            normalize(votes);
        }
    }
}
