//! The second stage of detection: the model's scores. A batch's scores depend on no other batch.

use flowwarden_flows::Observation;

use crate::BoundModel;
use crate::context_stage::BatchFeatures;

/// The model's result for one observation. The default is that of one that the model does not score.
#[derive(Clone, Copy, Default)]
pub struct Verdict<'a> {
    /// The gate's attack probability.
    pub score: Option<f32>,
    /// The probability of each attack class; empty unless the gate flags it.
    pub kind_scores: &'a [f32],
    /// The input row; empty unless the gate flags it and the model's feature set is not the native one.
    pub row: &'a [f32],
}

impl Verdict<'_> {
    pub fn is_flagged(self) -> bool {
        !self.kind_scores.is_empty()
    }
}

/// The scores of a batch's observations.
#[derive(Default)]
pub struct BatchScores {
    threshold: f32,
    scores: Vec<f32>,
    /// These two have one row for each flagged score, of the length beside them.
    kind_scores: (Vec<f32>, usize),
    rows: (Vec<f32>, usize),
}

impl BatchScores {
    /// The verdict on each observation that has features and is an input of the model.
    pub fn iter_verdicts(&self) -> impl Iterator<Item = Verdict<'_>> {
        let mut flagged_indices = 0..;
        self.scores.iter().map(move |&score| {
            let index = (score > self.threshold).then(|| flagged_indices.next()).flatten();
            let [kind_scores, row] = [&self.kind_scores, &self.rows]
                .map(|(values, length)| index.map_or(&[][..], |index| &values[index * length..][..*length]));
            Verdict { score: Some(score), kind_scores, row }
        })
    }
}

/// Runs the gate on every row, and the second model on the rows that the gate flags.
pub struct ScoringStage {
    pub bound: BoundModel,
    row_width: usize,
    kind_count: usize,
    rows: Vec<f32>,
}

impl ScoringStage {
    pub fn new(bound: BoundModel) -> Self {
        let (row_width, kind_count) = (bound.list_fields().len(), bound.scorer.attack_class_names().len());
        Self { bound, row_width, kind_count, rows: Vec::new() }
    }

    /// Replaces the contents of `scores`.
    pub fn score(&mut self, observations: &[Observation], features: &BatchFeatures, scores: &mut BatchScores) {
        let is_standard = self.bound.feature_set.to_standard().is_some();
        let inputs = observations.iter().zip(&features.records).filter_map(|(observation, record)| {
            Some((observation, &record.as_ref().filter(|_| observation.standard.is_some() == is_standard)?.features))
        });
        self.rows.clear();
        self.bound.encode_rows(inputs, &mut self.rows);
        let (kept_width, width) = (if self.bound.is_native() { 0 } else { self.row_width }, self.row_width);
        let scorer = &mut self.bound.scorer;
        scorer.predict_attack_probabilities(&self.rows, &mut scores.scores);
        scores.threshold = scorer.threshold();
        // The flagged rows move to the front.
        let mut flagged_count = 0;
        for (row_index, _) in scores.scores.iter().enumerate().filter(|(_, score)| **score > scores.threshold) {
            self.rows.copy_within(row_index * width..(row_index + 1) * width, flagged_count * width);
            flagged_count += 1;
        }
        scorer.predict_attack_classes(&self.rows[..flagged_count * width], &mut scores.kind_scores.0);
        self.rows[..flagged_count * kept_width].clone_into(&mut scores.rows.0);
        (scores.kind_scores.1, scores.rows.1) = (self.kind_count, kept_width);
    }
}
