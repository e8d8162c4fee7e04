//! Layer-wise relevance propagation (LRP), continued through the preprocessing steps to the input columns.
//!
//! An input's relevance is measured from the mean of the background rows and not from zero, which under min-max scaling
//! is only the training minimum.

use flowwarden_models::learners::FittedLearner;
use flowwarden_models::math::add_scaled;
use flowwarden_models::steps::Transform;
use flowwarden_models::{Matrix, Pipeline};
use flowwarden_nn::RelevancePropagator;
use flowwarden_tables::statistics::mean_and_std;

use crate::selector::OutputWeights;
use crate::{Error, Explanations, Result, SplitPipeline};

/// ε, as a fraction of the root mean square of a layer's pre-activations.
const EPSILON: f32 = 0.01;

struct NetworkExplainer {
    split_pipeline: SplitPipeline,
    relevance: RelevancePropagator,
    logit_count: usize,
    /// The background mean before each step of the tail, and after the last.
    centers: Vec<Vec<f32>>,
}

/// The explainers of one network, or of the members of a bagging ensemble, whose results are averaged.
pub(crate) struct Lrp(Vec<NetworkExplainer>);

impl Lrp {
    /// Fails unless the learner is a network or a bagging ensemble of only networks, and every layer has a rule.
    pub fn new(pipeline: &Pipeline, background: &Matrix) -> Result<Self> {
        let network = match pipeline.learner() {
            FittedLearner::Network(trained) => trained.network(),
            FittedLearner::Bagging(bagging) => {
                let with_shared_steps = |member: &Pipeline| {
                    let transforms = [pipeline.transforms(), member.transforms()].concat();
                    Pipeline::new(pipeline.input_count, transforms, member.learner().clone(), member.class_count)
                };
                let members =
                    bagging.members.iter().map(|member| Ok(Self::new(&with_shared_steps(member), background)?.0));
                return Ok(Self(members.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect()));
            }
            _ => return Err(Error::NotANetwork),
        };
        if let Some(layer) = network.layers().iter().find(|layer| !layer.supports_relevance()) {
            return Err(Error::UnsupportedLayer(layer.kind()));
        }
        let split_pipeline = SplitPipeline::new(pipeline);
        let means: Vec<f32> = split_pipeline
            .preprocess(background.clone())
            .columns()
            .map(|feature| mean_and_std(feature).0 as f32)
            .collect();
        let centers = compute_stage_values(&split_pipeline, Matrix::from_row_major(&means, means.len()));
        Ok(Self(vec![NetworkExplainer {
            split_pipeline,
            relevance: RelevancePropagator::new(&network),
            logit_count: network.output_count(),
            centers,
        }]))
    }

    pub fn explain(&mut self, x: &Matrix, output_weights: &OutputWeights, explanations: &mut Explanations) {
        let (mut outputs, mut contributions) = (vec![0.0; x.row_count()], vec![0.0; x.row_count() * x.column_count()]);
        let weight = 1.0 / self.0.len() as f32;
        for NetworkExplainer { split_pipeline, relevance, logit_count, centers } in &mut self.0 {
            let stages = compute_stage_values(split_pipeline, split_pipeline.preprocess(x.clone()));
            let inputs = &stages[stages.len() - 1];
            let (scores, factors) =
                relevance.compute_factors(inputs, &output_weights.logit_coefficients(*logit_count), EPSILON);
            add_scaled(&mut outputs, weight, &scores);
            for (row, (factors, contributions)) in
                factors.chunks(inputs.len() / x.row_count()).zip(contributions.chunks_mut(x.column_count())).enumerate()
            {
                let distances = |stage: usize| -> Vec<f32> {
                    let values = &stages[stage][row * centers[stage].len()..];
                    values.iter().zip(&centers[stage]).map(|(value, center)| value - center).collect()
                };
                let steps = split_pipeline.tail.transforms().iter().enumerate().rev();
                let factors = steps.fold(factors.to_vec(), |factors, (stage, transform)| {
                    backpropagate_step(transform, factors, &distances(stage), &distances(stage + 1))
                });
                for ((&source_column, factor), distance) in
                    split_pipeline.source_columns.iter().zip(factors).zip(distances(0))
                {
                    contributions[source_column] += weight * factor * distance;
                }
            }
        }
        for (output, contributions) in outputs.into_iter().zip(contributions.chunks(x.column_count())) {
            explanations.push(output - contributions.iter().sum::<f32>(), output, contributions);
        }
    }
}

/// The row-major values before each step of the tail, and after the last.
fn compute_stage_values(split_pipeline: &SplitPipeline, mut x: Matrix) -> Vec<Vec<f32>> {
    let mut stages = vec![x.to_row_major()];
    for transform in split_pipeline.tail.transforms() {
        transform.apply(&mut x, &mut Matrix::default());
        stages.push(x.to_row_major());
    }
    stages
}

/// Propagates `factors` back through `transform`, conserving the sum of their products with the offsets from the
/// center.
fn backpropagate_step(transform: &Transform, factors: Vec<f32>, before: &[f32], after: &[f32]) -> Vec<f32> {
    let mut input_factors = vec![0.0; before.len()];
    match transform {
        Transform::Map(_) => {
            for (column, factor) in factors.into_iter().enumerate().filter(|(column, _)| before[*column] != 0.0) {
                input_factors[column] = factor * after[column] / before[column];
            }
        }
        Transform::Pick(picks) => picks.iter().zip(factors).for_each(|(pick, factor)| input_factors[pick.0] += factor),
        Transform::Project { components, .. } => {
            components
                .chunks(before.len())
                .zip(factors)
                .for_each(|(weights, f)| add_scaled(&mut input_factors, f, weights));
        }
    }
    input_factors
}
