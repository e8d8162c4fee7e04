//! Selection among the candidates for one stage.

use flowwarden_models::{Model, Pipeline, Result, TrainingControl};

use crate::acceptance::{AcceptanceTest, Scores};
use crate::candidates::{self, Candidate, quantize_pipeline};
use crate::distillation_set::DistillationSet;
use crate::{CandidateResult, CompressionMethod, ShrinkSettings};

/// The search for one stage's smallest pipeline.
pub(crate) struct StageSearch<'a> {
    pub settings: &'a ShrinkSettings,
    pub validation: &'a AcceptanceTest<'a>,
    pub original: &'a Scores,
    pub tolerance: f64,
    pub stage_index: usize,
    /// The smallest model so far, and its size.
    pub best: (Model, usize),
    pub candidates: Vec<CandidateResult>,
}

impl StageSearch<'_> {
    fn allows(&self, method: CompressionMethod) -> bool {
        self.settings.methods.contains(&method)
    }

    pub fn run(&mut self, teacher: &Pipeline, training_set: &DistillationSet, control: &TrainingControl) -> Result<()> {
        let stage = self.best.0.stage_models()[self.stage_index].stage;
        // The size of the model without this stage.
        let other_stages_bytes =
            self.best.0.with_shrunk_stage(self.stage_index, candidates::empty_pipeline(teacher)).to_bytes().len();
        for (method, sequence) in Candidate::search_sequences() {
            if !self.allows(method) {
                continue;
            }
            if let Some(layer) =
                candidates::find_unprunable_layer(teacher).filter(|_| method == CompressionMethod::Prune)
            {
                let rejection_reason = Some(format!("the layer `{layer}` cannot be pruned"));
                let (name, model_bytes) = ("pruned".into(), self.best.1);
                self.candidates.push(CandidateResult {
                    stage,
                    name,
                    model_bytes,
                    accuracy_change: 0.0,
                    rejection_reason,
                    kept: false,
                });
                continue;
            }
            for candidate in sequence {
                let max_bytes = (self.best.1 - other_stages_bytes.min(self.best.1))
                    * if self.allows(CompressionMethod::Int8) { 4 } else { 1 };
                let task_name = format!("{stage}: {candidate}");
                let Some(pipeline) =
                    candidate.build(teacher, training_set, max_bytes, self.settings, (&task_name, control))?
                else {
                    break;
                };
                if self.evaluate_candidate(&candidate.to_string(), pipeline, training_set)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Evaluates `pipeline` quantized, and then unquantized. Returns whether the larger candidates of its kind can be
    /// skipped.
    fn evaluate_candidate(&mut self, name: &str, pipeline: Pipeline, training_set: &DistillationSet) -> Result<bool> {
        let quantized = self
            .allows(CompressionMethod::Int8)
            .then(|| quantize_pipeline(&pipeline, &training_set.calibration))
            .transpose()?
            .flatten();
        let variants = quantized
            .map(|quantized| (format!("{name}, int8"), quantized))
            .into_iter()
            .chain([(name.into(), pipeline)]);
        for (index, (name, pipeline)) in variants.enumerate() {
            let model = self.best.0.with_shrunk_stage(self.stage_index, pipeline);
            let model_bytes = model.to_bytes().len();
            // A saving of less than 1000 bytes does not justify a different model.
            if model_bytes + 1000 > self.best.1 {
                return Ok(index == 0);
            }
            let scores = self.validation.score(&model)?;
            let rejection_reason =
                scores.rejection_reason(self.original, self.tolerance, self.settings.allow_class_loss);
            let (stage, kept) = (model.stage_models()[self.stage_index].stage, rejection_reason.is_none());
            let accuracy_change = 0.0 - scores.accuracy_loss(self.original).0;
            self.candidates.iter_mut().for_each(|earlier| earlier.kept &= !kept);
            self.candidates.push(CandidateResult { stage, name, model_bytes, accuracy_change, rejection_reason, kept });
            if kept {
                self.best = (model, model_bytes);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
