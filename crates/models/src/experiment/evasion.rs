//! The evasion test: recall when an attacker gives the fields that it controls the values of benign rows.

use flowwarden_tables::{Table, format_names, get_attacker_controlled_columns, name_key};
use rand::seq::IndexedRandom;
use serde::Serialize;

use super::zero_day::filter_by_side;
use crate::evaluation::wilson_interval;
use crate::math::new_rng;
use crate::{Error, Model, Result, Task, sample_evenly};

/// The maximum number of distinct attack rows that are changed.
const MAX_ATTACK_ROWS: usize = 10_000;
/// The number of benign rows whose values an adaptive attacker tries for each attack row.
const ADAPTIVE_ATTEMPTS: usize = 10;

/// The recall on attack rows in which some columns were replaced.
#[derive(Clone, Debug, Serialize)]
pub struct EvasionResult {
    /// The columns that were replaced together.
    pub columns: Vec<String>,
    /// The number of distinct attack rows.
    pub rows: usize,
    /// The fraction that was detected unchanged.
    pub recall_before: f64,
    /// The fraction that was detected with the values of one random benign row.
    pub recall_after: f64,
    /// Its 95% interval.
    pub interval: [f64; 2],
    /// The fraction that was detected unchanged and with the values of each of ten benign rows.
    pub adaptive_recall: f64,
}

/// The indices in `table` of the features `names`, or by default of those that its data set declares.
fn find_controlled_columns(model: &Model, table: &Table, names: &[String]) -> Result<Vec<usize>> {
    let find_column = |name: &str| {
        model.fields.iter().find(|field| name_key(&field.name) == name_key(name))?;
        table.columns.iter().position(|column| name_key(&column.field.name) == name_key(name))
    };
    let mut columns: Vec<usize> = if names.is_empty() {
        let declared = get_attacker_controlled_columns(model.origin.data_set.as_deref().unwrap_or_default());
        declared.into_iter().filter_map(find_column).collect()
    } else {
        let features = format_names(&Vec::from_iter(model.fields.iter().map(|field| &field.name)));
        let make_error =
            |name| Error::Input(format!("the model has no feature `{name}`\n  its features are {features}"));
        names.iter().map(|name| find_column(name).ok_or_else(|| make_error(name))).collect::<Result<_>>()?
    };
    columns.sort_unstable();
    columns.dedup();
    if columns.is_empty() { Err(Error::UnknownControlledColumns) } else { Ok(columns) }
}

/// Replaces the features `names` of the attack rows among `rows` with the values of benign rows: each feature alone,
/// and then all together. With no names, it uses the fields that the model's data set declares.
pub fn evaluate_evasion(
    model: &Model,
    table: &Table,
    rows: &[u32],
    names: &[String],
    seed: u64,
) -> Result<Vec<EvasionResult>> {
    let columns = find_controlled_columns(model, table, names)?;
    let (benign_rows, attack_rows) = (filter_by_side(table, rows, true), filter_by_side(table, rows, false));
    if model.task == Task::AttackType || benign_rows.is_empty() || attack_rows.is_empty() {
        return Err(Error::Input(
            "the evasion test needs benign rows, attacks, and a model with a benign class".into(),
        ));
    }
    let attacks = table.take(&sample_evenly(&attack_rows, MAX_ATTACK_ROWS));
    let detect_attacks = |attacks: &Table| -> Result<Vec<bool>> {
        let probabilities = model.predict_proba(&attacks.columns)?;
        Ok(probabilities
            .chunks(model.classes.len())
            .map(|row| !model.classes[model.predict_class(row)].benign)
            .collect())
    };
    let count_detected = |is_detected: &[bool]| is_detected.iter().filter(|&&is_detected| is_detected).count();
    let detected_before = detect_attacks(&attacks)?;

    let evaluate_columns = |columns: &[usize]| {
        let (mut rng, mut changed, mut always_detected) = (new_rng(seed, 0), attacks.clone(), detected_before.clone());
        let mut first_count = None;
        for _ in 0..ADAPTIVE_ATTEMPTS {
            for (row, &donor) in (0..changed.len()).filter_map(|row| Some((row, benign_rows.choose(&mut rng)?))) {
                for &column in columns {
                    changed.columns[column].values[row] = table.columns[column].values[donor as usize];
                }
            }
            let is_detected = detect_attacks(&changed)?;
            first_count.get_or_insert(count_detected(&is_detected));
            for (always_detected, is_detected) in always_detected.iter_mut().zip(is_detected) {
                *always_detected &= is_detected;
            }
        }
        let (detected_count, row_count) = (first_count.unwrap_or(0), attacks.len());
        Ok(EvasionResult {
            columns: columns.iter().map(|&column| table.columns[column].field.name.clone()).collect(),
            rows: row_count,
            recall_before: count_detected(&detected_before) as f64 / row_count as f64,
            recall_after: detected_count as f64 / row_count as f64,
            interval: wilson_interval(detected_count as u64, row_count as u64),
            adaptive_recall: count_detected(&always_detected) as f64 / row_count as f64,
        })
    };
    columns.chunks(1).chain((columns.len() > 1).then_some(&columns[..])).map(evaluate_columns).collect()
}
