//! Trains a model's first stage further on local benign flows. Simulated networks and the model's own data are trained on
//! with them, since benign rows alone would teach it to flag nothing.

use std::sync::Arc;

use flowwarden_detect::BoundModel;
use flowwarden_models::{FitOptions, Model, TrainingControl, fit_first_stage, sample_evenly};
use flowwarden_tables::{Column, Field, Table};

use super::{BenignTraffic, simulate_attacks};
use crate::Result;
use crate::retrain::derive_recipe;
use crate::scenario::Label;

/// Disjoint from the seeds that the result is compared on.
const FIRST_SEED: u64 = 0xada0 << 40;
const SIMULATED_NETWORKS: u64 = 54;
/// The row limits: of the local traffic, of each side of one simulated network, and of each side of the original data.
const MAX_LOCAL_ROWS: usize = 20_000;
const MAX_SIMULATED_ROWS: usize = 150;
const MAX_ORIGINAL_ROWS: usize = 5_000;

/// Rows in the model's own columns.
struct LabelledRows<'a> {
    model: &'a Model,
    columns: Vec<Column>,
    is_benign: Vec<bool>,
}

pub fn train_further(
    old: &Arc<Model>,
    traffic: &BenignTraffic,
    original_data: Option<&Table>,
    epochs: usize,
    control: &TrainingControl,
) -> Result<Model> {
    let mut bound = BoundModel::new(old.clone())?;
    let fields = bound.list_fields();
    let columns = old.fields.iter().map(|field| Column { field: field.clone(), values: Vec::new() }).collect();
    let mut rows = LabelledRows { model: old, columns, is_benign: Vec::new() };
    rows.add_rows(&fields, &traffic.encode_rows(&mut bound), true, MAX_LOCAL_ROWS)?;
    for scenario in simulate_attacks(FIRST_SEED..FIRST_SEED + SIMULATED_NETWORKS, bound.feature_set)? {
        let (mut benign, mut attack) = (Vec::new(), Vec::new());
        for (_, observation, features, label) in scenario.iter_features() {
            if label != Label::Uncertain && bound.is_input(observation) {
                let side = if label == Label::Benign { &mut benign } else { &mut attack };
                bound.encode_rows([(observation, &features)].into_iter(), side);
            }
        }
        rows.add_rows(&fields, &benign, true, MAX_SIMULATED_ROWS)?;
        rows.add_rows(&fields, &attack, false, MAX_SIMULATED_ROWS)?;
    }
    for (table, is_benign) in original_data.into_iter().flat_map(|table| [(table, true), (table, false)]) {
        let side = table.rows_where(|_, class| class.benign == is_benign);
        rows.add_table(&table.take(&sample_evenly(&side, MAX_ORIGINAL_ROWS)), is_benign)?;
    }

    let options = FitOptions { task: old.task, seed: old.seed, warm_start: Some(old), control: control.clone() };
    let mut new = fit_first_stage(&rows.into_table()?, &derive_recipe(old)?.with_epochs(epochs)?, &options)?;
    control.check_interrupted()?;
    (new.recipe_name, new.recipe) = (old.recipe_name.clone(), old.recipe.clone());
    Ok(new)
}

impl LabelledRows<'_> {
    /// Adds an even sample of at most `max_rows` of the row-major `values`, whose columns are `fields`.
    fn add_rows(&mut self, fields: &[Field], values: &[f32], is_benign: bool, max_rows: usize) -> Result<()> {
        let sample = sample_evenly(&Vec::from_iter(0..(values.len() / fields.len()) as u32), max_rows);
        let to_column = |(index, field): (usize, &Field)| Column {
            field: field.clone(),
            values: sample.iter().map(|&row| values[row as usize * fields.len() + index]).collect(),
        };
        self.add_table(&Table::unlabelled(fields.iter().enumerate().map(to_column).collect())?, is_benign)
    }

    fn add_table(&mut self, table: &Table, is_benign: bool) -> Result<()> {
        for (column, added) in self.columns.iter_mut().zip(self.model.encode_columns(table)?) {
            column.values.extend(added.values);
        }
        self.is_benign.resize(self.is_benign.len() + table.len(), is_benign);
        Ok(())
    }

    /// Each row gets the class of its side that the model finds most likely.
    fn into_table(self) -> Result<Table> {
        let (classes, probabilities) = (&self.model.classes, self.model.predict_proba(&self.columns)?);
        let choose_class = |(row, &is_benign): (&[f32], &bool)| {
            let candidates = (0..classes.len()).filter(|&index| classes[index].benign == is_benign);
            candidates.max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0) as u32
        };
        let labels = probabilities.chunks(classes.len()).zip(&self.is_benign).map(choose_class).collect();
        // The recipe's conditions on the data must select the steps that the model was fitted with.
        Ok(Table { origin: self.model.origin.clone(), ..Table::new(self.columns, classes.clone(), labels)? })
    }
}
