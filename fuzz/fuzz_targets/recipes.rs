//! Recipes. One that is accepted begins to train on a small table, and what it makes must save, load and predict.
#![no_main]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flowwarden_models::{FitOptions, Model, Recipe, Task, TrainingControl, fit};
use flowwarden_tables::{Class, Column, Table};

libfuzzer_sys::fuzz_target!(init: flowwarden_fuzz::use_one_thread(), |text: &str| {
    let Ok(recipe) = Recipe::parse("input", text) else { return };
    Recipe::parse("input", &recipe.to_toml()).unwrap();
    // A recipe may ask for any amount of work, so the run is stopped at its first sign of progress, as by Ctrl-C.
    let stop_requested = Arc::<AtomicBool>::default();
    let flag = stop_requested.clone();
    let on_progress =
        move |progress: flowwarden_models::Progress| _ = flag.fetch_or(progress.completed > 0, Ordering::Relaxed);
    let control =
        TrainingControl { stop_requested, on_progress: Some(Arc::new(on_progress)), checkpoint_directory: None };
    let (table, task) = (build_table(), [Task::Binary, Task::Multiclass][text.len() % 2]);
    if let Ok((model, _)) = fit(&table, &recipe, &FitOptions { task, control, ..FitOptions::default() }) {
        Model::from_bytes(&model.to_bytes()).unwrap().predict_proba(&table.columns).unwrap();
    }
});

fn build_table() -> Table {
    const ROWS: u32 = 30;
    let values = |modulus: u32| (0..ROWS).map(|row| (row * 7 % modulus) as f32).collect();
    let mut columns: Vec<_> = (4..12).map(|modulus| Column::numeric(format!("x{modulus}"), values(modulus))).collect();
    columns.push(Column::categorical("proto", ["icmp", "tcp", "udp"], values(3)));
    columns[0].values[0] = f32::NAN;
    let classes = vec![Class::benign("benign"), Class::attack("flood"), Class::attack("scan")];
    Table::new(columns, classes, (0..ROWS).map(|row| (row % 4).saturating_sub(1)).collect()).unwrap()
}
