//! Compressed candidates for the pipeline of one stage.

use std::fmt;

use flowwarden_models::learners::FittedLearner;
use flowwarden_models::learners::network::FittedNetwork;
use flowwarden_models::steps::Transform;
use flowwarden_models::{FitOptions, Matrix, Pipeline, Recipe, Result, Task, TrainingControl, fit, preprocess};
use flowwarden_nn::{self as nn, LabeledRows, Layer, Network, QuantizedNetwork, Schedule, TrainingLoop};

use crate::distillation_set::DistillationSet;
use crate::{CompressionMethod, ShrinkSettings};

/// The preprocessing of a student network. The candidate defines its layers.
const STUDENT_RECIPE: &str =
    "steps = [{ type = 'impute' }, { type = 'log' }, { type = 'standard' }, { type = 'one-hot', most = 64 }]
learner = { type = 'logistic' }";
const BATCH_SIZE: usize = 128;

/// One compression of a pipeline.
#[derive(Clone, Copy)]
pub(crate) enum Candidate {
    /// A student network with dense layers of these sizes.
    Dense(&'static [usize]),
    /// A student ensemble of boosted trees.
    Trees {
        rounds: usize,
        depth: usize,
    },
    /// The original network, with its channel counts divided by this number.
    Pruned(usize),
    Original,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dense(units) => write!(f, "distilled to dense {units:?}"),
            Self::Trees { rounds, depth } => write!(f, "distilled to {rounds} rounds of depth {depth}"),
            Self::Pruned(divisor) => write!(f, "pruned to 1/{divisor}"),
            Self::Original => write!(f, "the original"),
        }
    }
}

impl Candidate {
    /// Sequences of candidates of one kind each, in ascending order of size. The kinds that are fastest to build come
    /// first.
    pub fn search_sequences() -> [(CompressionMethod, Vec<Self>); 4] {
        let trees = [(15, 4), (30, 5), (80, 6)].map(|(rounds, depth)| Self::Trees { rounds, depth });
        [
            (
                CompressionMethod::Distill,
                [&[32, 16][..], &[64, 32], &[128, 64, 32], &[256, 128, 64]].map(Self::Dense).into(),
            ),
            (CompressionMethod::Distill, trees.into()),
            (CompressionMethod::Prune, [16, 8, 4, 2].map(Self::Pruned).into()),
            (CompressionMethod::Int8, vec![Self::Original]),
        ]
    }

    /// Returns `None` if the candidate does not apply to `teacher`, or if its `f32` weights would exceed `max_bytes`.
    pub fn build(
        self,
        teacher: &Pipeline,
        training_set: &DistillationSet,
        max_bytes: usize,
        settings: &ShrinkSettings,
        (task_name, control): (&str, &TrainingControl),
    ) -> Result<Option<Pipeline>> {
        control.check_interrupted()?;
        let options =
            FitOptions { task: Task::Multiclass, seed: settings.seed, control: control.clone(), warm_start: None };
        let has_every_class = !training_set.table.class_counts().contains(&0);
        let (transforms, network, rate, steps) = match (self, teacher.learner()) {
            (Self::Original, _) => return Ok(Some(teacher.clone())),
            (Self::Trees { rounds, depth }, _) if has_every_class => {
                let rate = 1.8 / (rounds as f64).sqrt();
                let learner =
                    format!("type = 'boosted', rounds = {rounds}, depth = {depth}, rate = {rate}, max_step = 4.0");
                let recipe = Recipe::parse(
                    "student",
                    &format!("learner = {{ {learner}, column_share = 0.4, min_hessian = 0.5, min_gain = 0.1 }}"),
                )?;
                return Ok(Some(fit(&training_set.table, &recipe, &options)?.0.stage_models()[0].pipeline.clone()));
            }
            (Self::Dense(units), _) if has_every_class => {
                let prepared = preprocess(&training_set.table, &Recipe::parse("student", STUDENT_RECIPE)?, &options)?;
                let layers: Vec<Layer> =
                    units.iter().flat_map(|&units| [Layer::dense(units), Layer::Relu {}]).collect();
                let network =
                    Network::classifier(prepared.train.x.column_count(), teacher.class_count, &layers, settings.seed)?;
                (prepared.transforms, network, 0.01, settings.steps)
            }
            (Self::Pruned(divisor), FittedLearner::Network(trained)) => {
                let rows = Transform::apply_all(teacher.transforms(), training_set.calibration.clone()).to_row_major();
                let network = trained.network().prune((divisor as f32).recip(), &rows)?;
                (teacher.transforms().to_vec(), network, 0.003, settings.steps.div_ceil(4))
            }
            _ => return Ok(None),
        };
        if network.tensors().iter().map(|tensor| size_of_val(&tensor.values[..])).sum::<usize>() > max_bytes {
            return Ok(None);
        }
        let rows = Transform::apply_all(&transforms, Matrix::from_columns(&training_set.table.columns)).to_row_major();
        let (labels, weights) = (&training_set.table.labels, training_set.table.weights.as_deref());
        let examples = LabeledRows { rows: &rows, labels, weights, soft_targets: Some(&training_set.soft_targets) };
        let batches = labels.len().div_ceil(BATCH_SIZE);
        let epochs = steps.div_ceil(batches).min(1000);
        let schedule = Schedule::Exponential { factor: 0.02, steps: (epochs * batches) as u64 };
        let training = nn::NetworkConfig {
            epochs,
            batch: BATCH_SIZE,
            rate,
            schedule,
            patience: 0,
            ..nn::NetworkConfig::default()
        };
        let mut run = TrainingLoop::from_network(&training, network, settings.seed)?;
        while !run.is_finished() {
            match run.step(examples, None) {
                Err(nn::Error::Diverged { .. }) => return Ok(None),
                result => result?,
            }
            if run.progress().step_count.is_multiple_of(50) {
                control.check_interrupted()?;
                control.report_progress(task_name, run.progress().step_count as usize, epochs * batches, "");
            }
        }
        Ok(Some(Pipeline::new(
            teacher.input_count,
            transforms,
            FittedLearner::Network(FittedNetwork::new(run.best_network()?)),
            teacher.class_count,
        )))
    }
}

/// The type of the first layer that prevents pruning, if `pipeline` has a network with one.
pub(crate) fn find_unprunable_layer(pipeline: &Pipeline) -> Option<&'static str> {
    let FittedLearner::Network(trained) = pipeline.learner() else { return None };
    trained.network().layers().iter().find(|layer| !layer.supports_pruning()).map(Layer::kind)
}

/// A pipeline with the same inputs and outputs as `pipeline`, and no parameters.
pub(crate) fn empty_pipeline(pipeline: &Pipeline) -> Pipeline {
    Pipeline::new(pipeline.input_count, Vec::new(), FittedLearner::OneClass, pipeline.class_count)
}

/// `pipeline` with its networks quantized to int8, calibrated on `rows`. Returns `None` if no layer can be quantized.
pub(crate) fn quantize_pipeline(pipeline: &Pipeline, rows: &Matrix) -> Result<Option<Pipeline>> {
    let x = Transform::apply_all(pipeline.transforms(), rows.clone());
    let learner = match pipeline.learner() {
        FittedLearner::Network(trained) => {
            let quantized = QuantizedNetwork::calibrate(&trained.network(), &x.to_row_major())?;
            (!quantized.quantized_layers().is_empty())
                .then(|| FittedLearner::Network(FittedNetwork::from_quantized(quantized)))
        }
        FittedLearner::Bagging(bagging) => {
            let (mut bagging, mut any_quantized) = (bagging.clone(), false);
            for member in &mut bagging.members {
                if let Some(quantized_member) = quantize_pipeline(member, &x)? {
                    (*member, any_quantized) = (quantized_member, true);
                }
            }
            any_quantized.then_some(FittedLearner::Bagging(bagging))
        }
        _ => None,
    };
    Ok(learner.map(|learner| {
        Pipeline::new(pipeline.input_count, pipeline.transforms().to_vec(), learner, pipeline.class_count)
    }))
}
