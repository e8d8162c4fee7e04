//! Acceptance tests that compare a compressed model with the original.

use flowwarden_models::evaluation::Predictions;
use flowwarden_models::{Model, Result, Task, sample_evenly};
use flowwarden_tables::split::Split;
use flowwarden_tables::{Class, Table, format_names, name_key};
use serde::Serialize;

use crate::Error;

/// The maximum number of validation rows, on which candidates are selected.
const MAX_VALIDATION_ROWS: usize = 50_000;
/// A class with fewer held-out rows than this is also scored on its training rows.
const RARE_CLASS_ROWS: usize = 20;
/// The relative drop in a class's recall at which a candidate is rejected, and at which the final model has lost the
/// class.
const MAX_CANDIDATE_RECALL_DROP: f64 = 0.1;
pub(crate) const LOST_CLASS_RECALL_DROP: f64 = 0.25;

/// The number of correct predictions in one class.
#[derive(Clone, Debug, Serialize)]
pub struct ClassRecall {
    /// The class, as the data spells it.
    pub name: String,
    /// The number of distinct held-out rows.
    pub rows: usize,
    /// The number of those whose class was predicted, or whose benign/attack label was if the model lacks the class.
    #[serde(rename = "right")]
    pub correct: usize,
    /// The same count among its training rows, if the class is rare.
    #[serde(skip)]
    correct_in_training: usize,
}

/// The scores of a model on an [`AcceptanceTest`].
pub(crate) struct Scores {
    pub classes: Vec<ClassRecall>,
    /// Whether each held-out row was classified correctly, and whether each benign row was a true negative, each with
    /// the number of input rows that it represents.
    is_correct: Vec<(bool, u32)>,
    is_true_negative: Vec<(bool, u32)>,
}

/// A set of held-out rows, and the training rows of the classes that are rare in it.
pub(crate) struct AcceptanceTest<'a> {
    table: &'a Table,
    pub rows: Vec<u32>,
    rare_training_rows: Vec<u32>,
}

/// The model's index of `class`, which is a class of the data.
pub(crate) fn find_class_index(model: &Model, class: &Class) -> Option<usize> {
    model
        .classes
        .iter()
        .position(|model_class| name_key(&model_class.name) == name_key(&class.name))
        .filter(|_| model.task != Task::Binary)
}

fn is_covered(model: &Model, class: &Class) -> bool {
    model.task != Task::AttackType || !class.benign
}

/// The classes that `model` was trained on and that have no row in `table`.
pub(crate) fn find_missing_classes(model: &Model, table: &Table) -> Vec<String> {
    let present =
        |model_class: &Class| table.classes.iter().any(|class| name_key(&model_class.name) == name_key(&class.name));
    model
        .labels
        .iter()
        .filter(|model_class| is_covered(model, model_class) && !present(model_class))
        .map(|model_class| model_class.name.clone())
        .collect()
}

impl<'a> AcceptanceTest<'a> {
    /// Divides the held-out rows of each class alternately into a validation set and a test set.
    pub fn validation_and_test(model: &Model, table: &'a Table, split: &Split) -> crate::Result<[Self; 2]> {
        let label = |row: &u32| table.labels[*row as usize] as usize;
        let covered = |row: &u32| is_covered(model, &table.classes[label(row)]);
        let mut held_out: Vec<u32> = split.test.iter().copied().filter(covered).collect();
        if held_out.len() < 2 {
            return Err(Error::TooFewRows);
        }
        held_out.sort_by_key(label);
        Ok([0, 1].map(|half| {
            let rows: Vec<u32> = held_out.iter().copied().skip(half).step_by(2).collect();
            let mut counts = vec![0; table.classes.len()];
            rows.iter().for_each(|row| counts[label(row)] += 1);
            let rare_training_rows: Vec<u32> = split
                .train
                .iter()
                .copied()
                .filter(|row| covered(row) && counts[label(row)] < RARE_CLASS_ROWS)
                .collect();
            let rare_training_rows =
                flowwarden_models::sample_balanced(&table.labels, &rare_training_rows, MAX_VALIDATION_ROWS);
            Self {
                table,
                rows: if half == 0 { sample_evenly(&rows, MAX_VALIDATION_ROWS) } else { rows },
                rare_training_rows,
            }
        }))
    }

    pub fn score(&self, model: &Model) -> Result<Scores> {
        let Table { classes, labels, .. } = self.table;
        let class_indices: Vec<Option<usize>> = classes.iter().map(|class| find_class_index(model, class)).collect();
        let empty_recall =
            |class: &Class| ClassRecall { name: class.name.clone(), rows: 0, correct: 0, correct_in_training: 0 };
        let mut scores = Scores {
            classes: classes.iter().map(empty_recall).collect(),
            is_correct: Vec::new(),
            is_true_negative: Vec::new(),
        };
        for (rows, is_held_out) in
            [(&self.rows, true), (&self.rare_training_rows, false)].into_iter().filter(|entry| !entry.0.is_empty())
        {
            for (&row, predicted) in rows.iter().zip(Predictions::from_model(model, self.table, rows)?.predicted) {
                let (class, predicted) = (labels[row as usize] as usize, predicted as usize);
                let binary_correct = model.classes[predicted].benign == classes[class].benign;
                let (correct, recall) = (
                    usize::from(class_indices[class].map_or(binary_correct, |index| index == predicted)),
                    &mut scores.classes[class],
                );
                if is_held_out {
                    (recall.rows, recall.correct) = (recall.rows + 1, recall.correct + correct);
                    let count = self.table.get_count(row);
                    scores.is_correct.push((correct == 1, count));
                    scores.is_true_negative.extend(classes[class].benign.then_some((binary_correct, count)));
                } else {
                    recall.correct_in_training += correct;
                }
            }
        }
        Ok(scores)
    }
}

/// The decrease in the number of correct rows.
struct PairedDrop {
    rows: f64,
    standard_error: f64,
    total_rows: f64,
}

/// The decrease per distinct row and per original row. A compressed model must hold up in both.
fn compute_paired_drops(before: &[(bool, u32)], after: &[(bool, u32)]) -> [PairedDrop; 2] {
    [1, u32::MAX].map(|max_count| {
        let (mut rows, mut variance, mut total_rows) = (0.0, 0.0, 0.0);
        for (&(was_correct, count), &(is_correct, _)) in before.iter().zip(after) {
            let weight = f64::from(count.min(max_count));
            let change = weight * (f64::from(was_correct) - f64::from(is_correct));
            (rows, variance, total_rows) = (rows + change, variance + change * change, total_rows + weight);
        }
        PairedDrop { rows, standard_error: f64::sqrt(variance), total_rows }
    })
}

impl Scores {
    /// The decrease in accuracy relative to `before` and its standard error, per distinct or per original row, whichever
    /// has the higher sum.
    pub fn accuracy_loss(&self, before: &Self) -> (f64, f64) {
        let [distinct, original] = compute_paired_drops(&before.is_correct, &self.is_correct)
            .map(|drop| (drop.rows / drop.total_rows, drop.standard_error / drop.total_rows));
        if original.0 + original.1 > distinct.0 + distinct.1 { original } else { distinct }
    }

    /// The classes whose correct count fell to zero, or by more than both `max_drop` of its value in `before` and one
    /// row.
    pub fn find_lost_classes(&self, before: &Self, max_drop: f64) -> Vec<String> {
        let is_lost = |(now, before): &(&ClassRecall, &ClassRecall)| {
            let [now, before] = [now, before].map(|recall| (recall.correct + recall.correct_in_training) as f64);
            before - now > (max_drop * before).max(1.0) || (now == 0.0 && before > 0.0)
        };
        self.classes.iter().zip(&before.classes).filter(is_lost).map(|(now, _)| now.name.clone()).collect()
    }

    /// The reason for rejecting the model with these scores, or `None` if it is accepted.
    pub fn rejection_reason(&self, before: &Self, tolerance: f64, allow_class_loss: bool) -> Option<String> {
        let lost = self.find_lost_classes(before, MAX_CANDIDATE_RECALL_DROP);
        // Selecting among several candidates biases the score upwards, so a margin of one standard error is required.
        let (loss, standard_error) = self.accuracy_loss(before);
        if loss + standard_error > tolerance {
            Some(if loss > tolerance { "less accurate" } else { "too close to call" }.into())
        } else if !lost.is_empty() && !allow_class_loss {
            Some(format!("weaker on {}", format_names(&lost)))
        } else {
            compute_paired_drops(&before.is_true_negative, &self.is_true_negative)
                .iter()
                .any(|drop| drop.rows + drop.standard_error > (tolerance * drop.total_rows).max(2.0))
                .then(|| "may raise false alarms".into())
        }
    }
}
