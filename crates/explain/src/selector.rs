//! Selection of the model output that is explained.

use flowwarden_models::math::{argmax_among, dot};
use flowwarden_models::{Model, Stage, Task};
use flowwarden_tables::{Class, name_key};

use crate::{Error, Result};

/// The model output to explain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The probability of an attack. For a model without both benign and attack classes, this is [`Self::AttackType`].
    Attack,
    /// The probability of each row's most probable attack class.
    AttackType,
    /// The probability of the class with this index in the model.
    Class(usize),
}

impl Target {
    /// The target for the model's class `name`.
    pub fn from_class_name(model: &Model, name: &str) -> Result<Self> {
        let index = model.classes.iter().position(|class| name_key(&class.name) == name_key(name));
        index.map(Self::Class).ok_or_else(|| unknown_class_error(model, name.into()))
    }
}

fn unknown_class_error(model: &Model, name: String) -> Error {
    Error::UnknownClass { name, classes: model.classes.iter().map(|class| class.name.clone()).collect() }
}

/// A [`Target`] resolved to a stage of the model and to outputs of that stage.
pub(crate) struct OutputSelector {
    pub stage_index: usize,
    pub description: String,
    /// Which of the stage's outputs are selected.
    is_selected: Vec<bool>,
    /// The model's class index of each output, if only the most probable selected output is explained.
    output_classes: Option<Vec<usize>>,
    /// Whether attack is contrasted with benign, rather than one class explained.
    is_binary: bool,
}

/// Per-row weights of the model output that is explained.
pub(crate) struct OutputWeights {
    output_count: usize,
    /// For each output of each row, 1 if its probability is included and otherwise 0.
    weights: Vec<f32>,
    probabilities: Vec<f32>,
    is_binary: bool,
    /// The explained class of each row, if it differs between rows.
    pub classes: Vec<usize>,
}

impl OutputSelector {
    pub fn new(model: &Model, target: Target) -> Result<Self> {
        let (stages, binary_classes) = (model.stage_models(), Class::binary_classes());
        let classes_of = |stage_index: usize| -> Vec<&Class> {
            match stages[stage_index].stage {
                Stage::Binary => binary_classes.iter().collect(),
                _ => stages[stage_index].classes.iter().map(|&class| &model.classes[class]).collect(),
            }
        };
        let multiclass_stage = |benign: bool| if model.task == Task::TwoStage { 1 + usize::from(benign) } else { 0 };
        let binary_selector = |benign: bool, description: &str| Self {
            stage_index: 0,
            description: description.into(),
            is_selected: classes_of(0).iter().map(|class| class.benign == benign).collect(),
            output_classes: None,
            is_binary: true,
        };
        let [benign, attacks] =
            [true, false].map(|is_benign| model.classes.iter().filter(|c| c.benign == is_benign).count());
        Ok(match target {
            _ if model.classes.len() < 2 => return Err(Error::SingleClass),
            Target::Attack if benign > 0 && attacks > 0 => binary_selector(false, "an attack"),
            Target::AttackType if attacks == 1 => binary_selector(false, "an attack"),
            Target::Attack | Target::AttackType => {
                let stage_index = multiclass_stage(attacks == 0);
                let is_selected = classes_of(stage_index).iter().map(|class| class.benign == (attacks == 0)).collect();
                let description = if attacks == 0 { "its likeliest class" } else { "its likeliest kind of attack" };
                let output_classes = Some(stages[stage_index].classes.clone());
                Self { stage_index, description: description.into(), is_selected, output_classes, is_binary: false }
            }
            Target::Class(class) => {
                let Class { name, benign } =
                    model.classes.get(class).ok_or_else(|| unknown_class_error(model, class.to_string()))?;
                match multiclass_stage(*benign) {
                    stage_index if stages[stage_index].classes.len() < 2 => {
                        binary_selector(*benign, &format!("`{name}`"))
                    }
                    stage_index => {
                        let qualifier =
                            ["", " rather than another attack", " rather than another benign class"][stage_index];
                        let is_selected = stages[stage_index].classes.iter().map(|&other| other == class).collect();
                        Self {
                            stage_index,
                            description: format!("`{name}`{qualifier}"),
                            is_selected,
                            output_classes: None,
                            is_binary: false,
                        }
                    }
                }
            }
        })
    }

    /// Computes the weights from the stage's `probabilities` for a batch of rows.
    pub fn compute_weights(&self, probabilities: Vec<f32>) -> OutputWeights {
        let (output_count, mut weights, mut classes) = (self.is_selected.len(), Vec::new(), Vec::new());
        for row in probabilities.chunks(output_count) {
            let top_output =
                self.output_classes.as_ref().and_then(|_| argmax_among(row, |output| self.is_selected[output]));
            weights.extend((0..output_count).map(|output| {
                f32::from(top_output.map_or(self.is_selected[output], |top_output| top_output == output))
            }));
            classes.extend(
                self.output_classes
                    .as_ref()
                    .zip(top_output)
                    .map(|(output_classes, top_output)| output_classes[top_output]),
            );
        }
        OutputWeights { output_count, weights, probabilities, is_binary: self.is_binary, classes }
    }
}

impl OutputWeights {
    /// The weight of each output of `row`.
    pub fn row_weights(&self, row: usize) -> &[f32] {
        &self.weights[row * self.output_count..][..self.output_count]
    }

    /// The explained probability of `row`.
    pub fn probability(&self, row: usize) -> f32 {
        dot(self.row_weights(row), &self.probabilities[row * self.output_count..][..self.output_count])
    }

    /// The explained probability in each of the model's `predictions` for perturbations of `row`.
    pub fn select_probabilities(&self, row: usize, predictions: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; predictions.len() / self.output_count];
        for output in (0..self.output_count).filter(|&output| self.row_weights(row)[output] > 0.0) {
            sums.iter_mut()
                .zip(predictions.chunks_exact(self.output_count))
                .for_each(|(sum, prediction)| *sum += prediction[output]);
        }
        sums
    }

    /// For each row, the coefficient of each probability.
    pub fn probability_coefficients(&self) -> Vec<f32> {
        self.weights.clone()
    }

    /// For each row, the coefficient of each of the learner's `logit_count` logits. With several logits, the log-odds
    /// of an attack are those of the most probable attack class against the most probable benign class, and a single
    /// class is explained by its own logit.
    pub fn logit_coefficients(&self, logit_count: usize) -> Vec<f32> {
        let mut coefficients = Vec::new();
        for (weights, probabilities) in
            self.weights.chunks(self.output_count).zip(self.probabilities.chunks(self.output_count))
        {
            if logit_count == 1 {
                coefficients.push(weights[1] - weights[0]);
            } else if self.is_binary {
                let [selected, unselected] =
                    [1.0, 0.0].map(|weight| argmax_among(probabilities, |output| weights[output] == weight));
                coefficients.extend(
                    (0..logit_count)
                        .map(|output| f32::from(selected == Some(output)) - f32::from(unselected == Some(output))),
                );
            } else {
                coefficients.extend(weights);
            }
        }
        coefficients
    }
}
