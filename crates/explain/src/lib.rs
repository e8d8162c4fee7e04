//! Feature attribution: explains a model's outputs in terms of its input columns.
//!
//! An [`Explainer`] takes a model, an [`ExplanationMethod`] and a [`Target`], and returns [`Explanations`]: for each
//! row, a base value and the contribution of each column, which sum to the model's output. [`Agreement`] compares two
//! methods, and [`retrain_on_top_features`] tests whether the top-ranked columns suffice.
//!
//! A row's explanation depends on the seed, but not on the other rows or on the number of threads.

mod error;
mod explanations;
mod first_layer;
mod lime;
mod lrp;
mod permutations;
mod selector;
mod split_pipeline;
mod top_features;
mod trees;

use flowwarden_models::math::new_rng;
use flowwarden_models::{Matrix, Model, TrainingControl};
use serde::Serialize;

pub use self::error::{Error, Result};
pub use self::explanations::{Agreement, Explanations, Unit};
use self::selector::OutputSelector;
pub use self::selector::Target;
use self::split_pipeline::SplitPipeline;
pub use self::top_features::{TopFeatureComparison, retrain_on_top_features};

/// A feature attribution method.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExplanationMethod {
    /// Shapley values: exact for trees, and sampled for the rest.
    Shap,
    /// A local linear surrogate model, fitted around each row.
    Lime,
    /// Layer-wise relevance propagation, for networks.
    Lrp,
}

impl ExplanationMethod {
    /// Every method.
    pub const ALL: [Self; 3] = [Self::Shap, Self::Lime, Self::Lrp];

    /// The conventional name of the method.
    pub fn name(self) -> &'static str {
        ["SHAP", "LIME", "LRP"][self as usize]
    }
}

/// The settings of an [`Explainer`].
#[derive(Clone, Copy, Debug)]
pub struct ExplainerSettings {
    /// The attribution method.
    pub method: ExplanationMethod,
    /// The model output to explain.
    pub target: Target,
    /// The approximate number of model evaluations per explained row, for a sampling method.
    pub samples: usize,
    /// The seed for sampling.
    pub seed: u64,
}

/// The number of rows per thread that are explained between two progress reports.
const EXACT_BATCH_ROWS: usize = 4096;
const SAMPLED_BATCH_ROWS: usize = 16;

enum Algorithm {
    Trees(trees::TreeShap),
    Permutations(Box<permutations::PermutationShap>),
    Lime(lime::Lime),
    Lrp(lrp::Lrp),
}

/// Computes feature attributions for one model.
pub struct Explainer {
    selector: OutputSelector,
    split_pipeline: SplitPipeline,
    algorithm: Algorithm,
    /// An empty result, with the metadata that all results share.
    template: Explanations,
}

impl Explainer {
    /// Prepares to explain `model`. `background` holds the reference rows in row-major order, in the model's columns.
    /// Only TreeSHAP needs none.
    pub fn new(model: &Model, background: &[f32], settings: ExplainerSettings) -> Result<Self> {
        let (selector, columns) = (OutputSelector::new(model, settings.target)?, model.fields.len());
        let pipeline = &model.stage_models()[selector.stage_index].pipeline;
        let split_pipeline = SplitPipeline::new(pipeline);
        let background = || match Matrix::from_row_major(background, columns) {
            rows if rows.row_count() > 0 => Ok(rows),
            _ => Err(Error::MissingBackground),
        };
        let (algorithm, unit, method_description) = match settings.method {
            ExplanationMethod::Shap => match trees::TreeShap::new(&split_pipeline) {
                Some(tree_shap @ trees::TreeShap { unit, .. }) => {
                    (Algorithm::Trees(tree_shap), unit, "exact TreeSHAP".into())
                }
                None => {
                    let sampler = permutations::PermutationShap::new(&split_pipeline, background()?, settings);
                    let method_description =
                        format!("SHAP, sampled from {} orders of the columns", sampler.permutation_count());
                    (Algorithm::Permutations(sampler.into()), Unit::Probability, method_description)
                }
            },
            ExplanationMethod::Lime => {
                let lime = lime::Lime::new(&split_pipeline, background()?, settings)?;
                (Algorithm::Lime(lime), Unit::Probability, format!("LIME, on {} samples", settings.samples))
            }
            ExplanationMethod::Lrp => {
                let lrp = lrp::Lrp::new(pipeline, &background()?)?;
                (Algorithm::Lrp(lrp), Unit::LogOdds, "LRP, by the ε rule".into())
            }
        };
        let template =
            Explanations::empty(settings.method, method_description, selector.description.clone(), unit, columns);
        Ok(Self { selector, split_pipeline, algorithm, template })
    }

    /// Whether the method evaluates the model on many samples per row, which is slow.
    pub fn is_sampling(&self) -> bool {
        matches!(self.algorithm, Algorithm::Permutations(_) | Algorithm::Lime(_))
    }

    /// Explains the rows of `x`, which has the model's columns, in parallel.
    pub fn explain(&mut self, x: &Matrix, control: &TrainingControl) -> Result<Explanations> {
        let (mut explanations, batch_rows) =
            (self.template.clone(), if self.is_sampling() { SAMPLED_BATCH_ROWS } else { EXACT_BATCH_ROWS });
        let indices: Vec<u32> = (0..x.row_count() as u32).collect();
        for rows in indices.chunks(batch_rows * rayon::current_num_threads()) {
            control.check_interrupted()?;
            control.report_progress(explanations.method.name(), explanations.len(), x.row_count(), "");
            let x = x.take_rows(rows);
            let features = self.split_pipeline.preprocess(x.clone());
            let output_weights = self.selector.compute_weights(self.split_pipeline.tail.predict(&features));
            explanations.classes.extend(&output_weights.classes);
            match &mut self.algorithm {
                Algorithm::Trees(tree_shap) => {
                    tree_shap.explain(&self.split_pipeline, &features, &output_weights, &mut explanations)
                }
                Algorithm::Permutations(sampler) => {
                    sampler.explain(&self.split_pipeline, &features, &output_weights, &mut explanations)
                }
                Algorithm::Lime(lime) => {
                    lime.explain(&self.split_pipeline, &features, &output_weights, &mut explanations)
                }
                Algorithm::Lrp(lrp) => lrp.explain(&x, &output_weights, &mut explanations),
            }
        }
        Ok(explanations)
    }
}

/// The sorted indices of `count` rows, sampled without replacement from `row_count`.
pub fn sample_rows(row_count: usize, count: usize, seed: u64) -> Vec<u32> {
    let drawn = rand::seq::index::sample(&mut new_rng(seed, 1), row_count, count.min(row_count));
    let mut drawn: Vec<u32> = drawn.into_iter().map(|row| row as u32).collect();
    drawn.sort_unstable();
    drawn
}
