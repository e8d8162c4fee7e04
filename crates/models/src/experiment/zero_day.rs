//! Zero-day tests: evaluation on attacks that differ from the training data.

use flowwarden_tables::split::Split;
use flowwarden_tables::statistics::mean_and_std;
use flowwarden_tables::{Table, take};
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::StandardNormal;
use serde::Serialize;

use super::PreparedDataset;
use crate::evaluation::{Predictions, wilson_interval};
use crate::math::new_rng;
use crate::{Error, FitOptions, Model, Recipe, Result, Task, TrainingControl, fit};

/// The number of benign rows, and of attack rows, that noise is added to.
const NOISE_SAMPLE_ROWS: usize = 1000;

/// The result for one attack class of a binary model that was trained without it.
#[derive(Clone, Debug, Serialize)]
pub struct UnseenAttackResult {
    /// The class.
    pub class: String,
    /// The number of its distinct rows, all of which are test rows.
    pub rows: u64,
    /// The number of them that were predicted as attacks.
    #[serde(rename = "caught")]
    pub detected: u64,
    /// The 95% interval of the detection rate.
    pub interval: [f64; 2],
    /// That model's false positive rate on the benign test rows.
    pub false_alarm_rate: f64,
}

/// The result for the benign or the attack test rows with noise added.
#[derive(Clone, Debug, Serialize)]
pub struct NoiseResult {
    /// `benign` or `attack`.
    pub side: &'static str,
    /// The number of sampled rows.
    pub rows: u64,
    /// The number that were predicted correctly without noise.
    #[serde(rename = "right_before")]
    pub correct_before: u64,
    /// The number that were predicted correctly with noise.
    #[serde(rename = "right_after")]
    pub correct_after: u64,
}

/// Counts the `rows` that the model predicts as attacks.
fn count_detections(model: &Model, table: &Table, rows: &[u32]) -> Result<u64> {
    if rows.is_empty() {
        return Ok(0);
    }
    let predicted = Predictions::from_model(model, table, rows)?.predicted;
    Ok(predicted.into_iter().filter(|&class| !model.classes[class as usize].benign).count() as u64)
}

/// The distinct benign rows, or the distinct attack rows, among `rows`.
pub(super) fn filter_by_side(table: &Table, rows: &[u32], benign: bool) -> Vec<u32> {
    let is_on_side = |&row: &u32| table.classes[table.labels[row as usize] as usize].benign == benign;
    table.filter_distinct(&Vec::from_iter(rows.iter().copied().filter(is_on_side)))
}

/// Leaves each attack class out of training in turn, and counts how many of its rows the binary model detects.
pub fn evaluate_unseen_attacks(
    dataset: &PreparedDataset,
    split: &Split,
    recipe: &Recipe,
    options: &FitOptions<'_>,
) -> Result<Vec<UnseenAttackResult>> {
    let table = &dataset.table;
    let filter_by_class = |rows: &[u32], class: usize, is_included: bool| -> Vec<u32> {
        rows.iter().copied().filter(|&row| (table.labels[row as usize] as usize == class) == is_included).collect()
    };
    let is_trained_attack =
        |&class: &usize| !table.classes[class].benign && !filter_by_class(&split.train, class, true).is_empty();
    let attacks: Vec<usize> = (0..table.classes.len()).filter(is_trained_attack).collect();
    if attacks.len() < 2 {
        return Err(Error::Fit("leaving an attack out of training needs at least two classes of attack".into()));
    }
    let control =
        TrainingControl { stop_requested: options.control.stop_requested.clone(), ..TrainingControl::default() };
    let silent_options = FitOptions { task: Task::Binary, seed: options.seed, control, warm_start: None };
    let (benign, all) = (filter_by_side(table, &split.test, true), [&split.train[..], &split.test].concat());
    let evaluate_without = |(completed, &class): (usize, &usize)| {
        let name = &table.classes[class].name;
        options.control.report_progress("leaving each attack out", completed, attacks.len(), name);
        let model =
            fit(&dataset.take_training_rows(&filter_by_class(&split.train, class, false)), recipe, &silent_options)?.0;
        options.control.check_interrupted()?;
        let mut rows = table.filter_distinct(&filter_by_class(&all, class, true));
        rows.sort_unstable();
        let (detected, rows) = (count_detections(&model, table, &rows)?, rows.len() as u64);
        let false_alarm_rate = count_detections(&model, table, &benign)? as f64 / benign.len().max(1) as f64;
        Ok(UnseenAttackResult {
            class: name.clone(),
            rows,
            detected,
            interval: wilson_interval(detected, rows),
            false_alarm_rate,
        })
    };
    attacks.iter().enumerate().map(evaluate_without).collect()
}

/// Adds Gaussian noise of `deviations` times each numeric column's standard deviation to samples of the benign and the
/// attack test rows, and evaluates both.
pub fn evaluate_noise(
    model: &Model,
    table: &Table,
    test: &[u32],
    deviations: f64,
    seed: u64,
) -> Result<Vec<NoiseResult>> {
    if model.task == Task::AttackType {
        return Err(Error::Input("the noise test needs a model with a benign class".into()));
    }
    let noise_scales: Vec<f64> =
        table.columns.iter().map(|c| deviations * mean_and_std(&take(&c.values, test)).1).collect();
    let evaluate_side = |benign: bool| {
        let (mut rng, mut rows) = (new_rng(seed, benign.into()), filter_by_side(table, test, benign));
        let mut sample = table.take(rows.partial_shuffle(&mut rng, NOISE_SAMPLE_ROWS).0);
        let (all, count): (Vec<u32>, _) = ((0..sample.len() as u32).collect(), sample.len() as u64);
        let count_correct = |sample: &Table| {
            count_detections(model, sample, &all).map(|detections| if benign { count - detections } else { detections })
        };
        let correct_before = count_correct(&sample)?;
        for (column, noise_scale) in
            sample.columns.iter_mut().zip(&noise_scales).filter(|(column, _)| column.field.levels.is_none())
        {
            column
                .values
                .iter_mut()
                .for_each(|value| *value += (noise_scale * rng.sample::<f64, _>(StandardNormal)) as f32);
        }
        Ok(NoiseResult {
            side: if benign { "benign" } else { "attack" },
            rows: count,
            correct_before,
            correct_after: count_correct(&sample)?,
        })
    };
    [true, false].into_iter().map(evaluate_side).collect()
}
