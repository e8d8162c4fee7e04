//! A pipeline that is split at the first step that mixes columns.
//!
//! Up to that step, each preprocessed *feature* depends on one *source column*. A row that takes some columns from one
//! row and the rest from another can therefore be assembled from features, without preprocessing it again.

use flowwarden_models::steps::Transform;
use flowwarden_models::{Matrix, Pipeline};

pub(crate) struct SplitPipeline {
    head: Vec<Transform>,
    /// The input column of each feature.
    pub source_columns: Vec<usize>,
    /// The number of input columns.
    pub column_count: usize,
    /// The rest of the pipeline, from features to probabilities.
    pub tail: Pipeline,
}

impl SplitPipeline {
    pub fn new(pipeline: &Pipeline) -> Self {
        let steps = pipeline.transforms();
        let first_projection = steps.iter().position(|transform| matches!(transform, Transform::Project { .. }));
        let (head, rest) = steps.split_at(first_projection.unwrap_or(steps.len()));
        let mut source_columns: Vec<usize> = (0..pipeline.input_count).collect();
        for transform in head {
            if let Transform::Pick(picks) = transform {
                source_columns = picks.iter().map(|pick| source_columns[pick.0]).collect();
            }
        }
        let tail = Pipeline::new(source_columns.len(), rest.to_vec(), pipeline.learner().clone(), pipeline.class_count);
        Self { head: head.to_vec(), source_columns, column_count: pipeline.input_count, tail }
    }

    pub fn preprocess(&self, x: Matrix) -> Matrix {
        Transform::apply_all(&self.head, x)
    }

    /// The sorted input columns that yield at least one feature.
    pub fn used_columns(&self) -> Vec<usize> {
        let mut used = self.source_columns.clone();
        used.sort_unstable();
        used.dedup();
        used
    }

    /// For each input column, whether two preprocessed rows differ in it.
    pub fn find_differing_columns(&self, (a, first): (&Matrix, usize), (b, second): (&Matrix, usize)) -> Vec<bool> {
        let mut differ = vec![false; self.column_count];
        for (&source_column, (a, b)) in self.source_columns.iter().zip(a.columns().zip(b.columns())) {
            differ[source_column] |= a[first].to_bits() != b[second].to_bits();
        }
        differ
    }
}
