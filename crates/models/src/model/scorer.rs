//! Prediction for a stream of rows.

use std::sync::Arc;

use flowwarden_tables::Field;

use super::{ColumnBinding, Model, attack_probability};
use crate::math::normalize;
use crate::pipeline::{BATCH_ROWS, PipelineScratch};
use crate::{Error, Matrix, Result, Task};

/// A model bound to the caller's list of columns.
///
/// Rows are row-major in one slice, a category is its index in the caller's list of levels, and NaN is a missing value.
/// A scorer reuses its buffers, and a row's result does not depend on the other rows of its batch.
pub struct Scorer {
    model: Arc<Model>,
    binding: ColumnBinding,
    width: usize,
    scratch: PipelineScratch,
    probabilities: Vec<f32>,
}

/// A clone has buffers of its own.
impl Clone for Scorer {
    fn clone(&self) -> Self {
        let (model, binding) = (self.model.clone(), self.binding.clone());
        Self { model, binding, width: self.width, scratch: PipelineScratch::default(), probabilities: Vec::new() }
    }
}

impl Scorer {
    /// Binds a model that has a benign class. The error names the model's columns that `fields` lacks.
    pub fn new(model: impl Into<Arc<Model>>, fields: &[Field]) -> Result<Self> {
        let model = model.into();
        if model.classes.iter().all(|class| !class.benign) {
            let hint = "train one for the task two-stage";
            return Err(Error::Input(format!("this model has no benign class, so it cannot detect\n  {hint}")));
        }
        let binding = ColumnBinding::new(&model, &Vec::from_iter(fields))?;
        Ok(Self { model, binding, width: fields.len(), scratch: PipelineScratch::default(), probabilities: Vec::new() })
    }

    /// The model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The decision threshold: a row with a higher attack probability is predicted as an attack.
    pub fn threshold(&self) -> f32 {
        self.model.threshold()
    }

    /// The attack classes, in the order of [`Self::predict_attack_classes`]. A binary model has only `attack`.
    pub fn attack_class_names(&self) -> Vec<&str> {
        self.model.classes.iter().filter(|class| !class.benign).map(|class| class.name.as_str()).collect()
    }

    /// The indices of the caller's columns that the model reads.
    pub fn source_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.model.fields.len()).map(|input| self.binding.source_column(input))
    }

    /// Replaces the contents of `out` with each row's attack probability.
    pub fn predict_attack_probabilities(&mut self, rows: &[f32], out: &mut Vec<f32>) {
        out.clear();
        for batch in rows.chunks(BATCH_ROWS * self.width) {
            self.predict_stage(0, batch);
            if self.model.task == Task::Multiclass {
                let rows = self.probabilities.chunks(self.model.classes.len());
                out.extend(rows.map(|row| attack_probability(&self.model.classes, row)));
            } else {
                out.extend(self.probabilities.as_chunks::<2>().0.iter().map(|row| row[1]));
            }
        }
    }

    /// Replaces the contents of `out` with each row's probability of each of [`Self::attack_class_names`], conditional
    /// on the row being an attack.
    pub fn predict_attack_classes(&mut self, rows: &[f32], out: &mut Vec<f32>) {
        out.clear();
        for batch in rows.chunks(BATCH_ROWS * self.width) {
            match self.model.task {
                Task::Binary => out.resize(out.len() + batch.len() / self.width, 1.0),
                Task::TwoStage => {
                    self.predict_stage(1, batch);
                    out.extend(&self.probabilities);
                }
                Task::Multiclass | Task::AttackType => {
                    self.predict_stage(0, batch);
                    for row in self.probabilities.chunks(self.model.classes.len()) {
                        let start = out.len();
                        let attacks = row.iter().zip(&self.model.classes).filter(|(_, class)| !class.benign);
                        out.extend(attacks.map(|(p, _)| p.max(f32::MIN_POSITIVE)));
                        normalize(&mut out[start..]);
                    }
                }
            }
        }
    }

    /// Converts `rows` to the model's columns and category indices.
    pub fn encode_rows(&self, rows: &[f32]) -> Matrix {
        let mut x = Matrix::default();
        self.binding.load_rows(rows, self.width, |_| true, &mut x);
        x
    }

    fn predict_stage(&mut self, stage_index: usize, batch: &[f32]) {
        let pipeline = &self.model.stage_models[stage_index].pipeline;
        self.binding.load_rows(batch, self.width, |input| pipeline.uses_column(input), &mut self.scratch.x);
        self.probabilities.resize(self.scratch.x.row_count() * pipeline.class_count, 0.0);
        pipeline.predict_batch(&mut self.scratch, &mut self.probabilities);
    }
}
