//! Seeded synthetic tables.

use flowwarden_models::{FitOptions, Model, Recipe, Task, fit};
use flowwarden_tables::{Class, Column, Table};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Flows of four classes. `rate` identifies floods, `proto` scans, and `size` separates the two benign classes.
pub fn make_flows(row_count: usize, seed: u64) -> Table {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let labels: Vec<u32> = (0..row_count).map(|_| [0, 0, 0, 1, 1, 2, 2, 3][rng.random_range(0..8)]).collect();
    let mut column = |value: &dyn Fn(u32, f32) -> f32| labels.iter().map(|&l| value(l, rng.random())).collect();
    let columns = vec![
        Column::numeric("rate", column(&|label, u| if label == 2 { 50.0 + 40.0 * u } else { 30.0 * u })),
        Column::numeric("size", column(&|label, u| if label == 1 { 900.0 + 300.0 * u } else { 500.0 * u })),
        Column::categorical(
            "proto",
            ["icmp", "tcp", "udp"],
            column(&|l, u| if l == 3 { 0.0 } else { 1.0 + u.round() }),
        ),
        Column::numeric(
            "noise",
            column(&|_, u| {
                if u < 0.05 {
                    f32::NAN
                } else if u > 0.99 {
                    f32::INFINITY
                } else {
                    u
                }
            }),
        ),
        Column::numeric("constant", column(&|_, _| 7.0)),
    ];
    let classes = vec![Class::benign("bulb"), Class::benign("camera"), Class::attack("flood"), Class::attack("scan")];
    Table::new(columns, classes, labels).unwrap()
}

pub fn fit_model(table: &Table, recipe: &Recipe, task: Task) -> Model {
    fit(table, recipe, &FitOptions { task, seed: 1, ..FitOptions::default() }).unwrap().0
}

/// The accuracy of the model on the rows that its task covers.
pub fn compute_accuracy(model: &Model, table: &Table) -> f64 {
    let table = table.take(&table.rows_where(|_, class| model.task != Task::AttackType || !class.benign));
    let probabilities = model.predict_proba(&table.columns).unwrap();
    let correct = probabilities.chunks(model.classes.len()).zip(&table.labels).filter(|(row, label)| {
        let (predicted, truth) = (&model.classes[model.predict_class(row)], &table.classes[**label as usize]);
        if model.task == Task::Binary { predicted.benign == truth.benign } else { predicted == truth }
    });
    correct.count() as f64 / table.len() as f64
}

/// The values of a table in row-major order, as a detector passes them.
pub fn to_row_major(table: &Table) -> Vec<f32> {
    (0..table.len()).flat_map(|row| table.columns.iter().map(move |column| column.values[row])).collect()
}
