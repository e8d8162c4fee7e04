//! The training rows of a student, with the teacher's predictions as soft targets.

use flowwarden_models::math::{argmax, new_rng};
use flowwarden_models::{Matrix, Model, Stage, TrainingControl, sample_balanced};
use flowwarden_tables::{Class, Column, Table};
use rand::RngExt;

use crate::acceptance::find_class_index;
use crate::{CompressionMethod, ShrinkSettings};

/// The maximum number of real rows, and the number of rows on which int8 layers are calibrated.
const MAX_REAL_ROWS: usize = 100_000;
const CALIBRATION_ROWS: usize = 512;
/// The probability that a synthetic row takes a column from a second row of its class.
const SWAP_PROBABILITY: f64 = 0.2;

/// The distillation data of one stage.
pub(crate) struct DistillationSet {
    /// The real rows, then about as many synthetic ones. The classes are the stage's outputs, and the labels are the
    /// argmax of the soft targets.
    pub table: Table,
    /// Each row's target probability of each output.
    pub soft_targets: Vec<f32>,
    /// A small class-balanced sample of real rows.
    pub calibration: Matrix,
}

impl DistillationSet {
    /// Returns `None` if the stage has no rows.
    pub fn new(
        model: &Model,
        stage_index: usize,
        table: &Table,
        rows: &[u32],
        settings: &ShrinkSettings,
        control: &TrainingControl,
    ) -> Option<Self> {
        let (stage, mut rng) = (&model.stage_models()[stage_index], new_rng(settings.seed, stage_index));
        let output = |class: &Class| match stage.stage {
            Stage::Binary => Some(usize::from(!class.benign)),
            _ => stage.classes.iter().position(|&index| Some(index) == find_class_index(model, class)),
        };
        let outputs: Vec<Option<usize>> = table.classes.iter().map(output).collect();
        let class = |row: u32| table.labels[row as usize] as usize;
        let rows: Vec<u32> = rows.iter().copied().filter(|&row| outputs[class(row)].is_some()).collect();
        let calibration =
            Matrix::from_columns(&table.take(&sample_balanced(&table.labels, &rows, CALIBRATION_ROWS)).columns);
        let needs_training = settings.methods.iter().any(|&method| method != CompressionMethod::Int8);
        let real = sample_balanced(&table.labels, &rows, if needs_training { MAX_REAL_ROWS } else { 0 });
        let mut by_class = vec![Vec::new(); table.classes.len()];
        real.iter().for_each(|&row| by_class[class(row)].push(row));

        // Classes are sampled and weighted by the inverse square root of their frequency. So are the stage's outputs,
        // because otherwise an output with many classes would outweigh the other and raise the false positive rate.
        let mut totals = vec![[0.0; 2]; stage.pipeline.class_count];
        for (output, rows) in
            outputs.iter().zip(&by_class).filter_map(|(output, rows)| Some(((*output)?, rows.len() as f32)))
        {
            totals[output] = [totals[output][0] + rows, totals[output][1] + rows.sqrt()];
        }
        let weight = |row: u32| {
            let [rows, sqrt_sum] = totals[outputs[class(row)].unwrap_or(0)];
            rows.sqrt() / sqrt_sum / (by_class[class(row)].len() as f32).sqrt()
        };
        let mean = real.iter().map(|&row| weight(row)).sum::<f32>() / real.len() as f32;
        let mut pairs = Vec::new();
        for &row in &real {
            let partners = &by_class[class(row)];
            let copies = (weight(row) / mean + rng.random::<f32>()) as usize;
            pairs.extend((0..copies).map(|_| [row, partners[rng.random_range(0..partners.len())]]));
        }
        let augment = |Column { field, values }: &Column| {
            let synthetic = pairs.iter().map(|pair| pair[usize::from(rng.random_bool(SWAP_PROBABILITY))]);
            Column {
                field: field.clone(),
                values: real.iter().copied().chain(synthetic).map(|row| values[row as usize]).collect(),
            }
        };
        let columns: Vec<Column> = table.columns.iter().map(augment).collect();

        control.report_progress(&format!("{}: asking the model", stage.stage), 0, 1, "");
        let (mut soft_targets, classes) =
            (stage.pipeline.predict(&Matrix::from_columns(&columns)), stage.pipeline.class_count);
        // A real row's target is 0.5 * label + 0.5 * teacher probability, unless a threshold was fitted to the
        // teacher's scores.
        let label_weight = if model.chosen_threshold.is_some() { 0.0 } else { 0.5 };
        for (soft_targets, &row) in soft_targets.chunks_mut(classes).zip(&real) {
            soft_targets.iter_mut().for_each(|target| *target *= 1.0 - label_weight);
            soft_targets[outputs[class(row)]?] += label_weight;
        }
        let labels = soft_targets.chunks(classes).map(|soft_targets| argmax(soft_targets) as u32).collect();
        // As in training a network, a row that occurs `n` times has the weight `sqrt(n)`.
        let real_weights = real.iter().map(|&row| weight(row) / mean * (table.get_count(row) as f32).sqrt());
        let weights = real_weights.chain(pairs.iter().map(|_| 1.0)).collect();
        let classes = (0..classes).map(|output| Class::attack(output.to_string())).collect();
        let table = Table { weights: Some(weights), ..Table::new(columns, classes, labels).ok()? };
        (!real.is_empty()).then_some(Self { table, soft_targets, calibration })
    }
}
