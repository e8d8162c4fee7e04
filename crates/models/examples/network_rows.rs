//! Flowwarden's side of `bench/networks_accuracy.py`: `network_rows DATA RECIPE TASK SEED EPOCHS ROWS DIRECTORY`.
//!
//! Splits the distinct rows of a table and samples about `ROWS` training rows, writes the preprocessed rows to
//! `DIRECTORY` as raw little-endian arrays, trains the recipe on them, and prints the numbers of inputs and classes.

use std::error::Error;
use std::fs;
use std::path::Path;

use flowwarden_models::{FitOptions, Matrix, Recipe, Task, fit, preprocess};
use flowwarden_tables::split::stratified;
use flowwarden_tables::{ReadOptions, read};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data, recipe, task, seed, epochs, rows, directory] = &arguments[..] else {
        return Err("usage: network_rows DATA RECIPE TASK SEED EPOCHS ROWS DIRECTORY".into());
    };
    let task = Task::ALL.into_iter().find(|candidate| candidate.to_string() == *task).ok_or("no such task")?;
    let (recipe, seed) = (Recipe::load(recipe)?.with_epochs(epochs.parse()?)?, seed.parse()?);
    let table = read(&[data.into()], &ReadOptions::default())?.0;
    let table = table.take(&table.distinct_rows());
    let split = stratified(&table.labels, recipe.test_fraction(), seed);
    let (mut train, test) = (table.take(&split.train), table.take(&split.test));
    let fraction = rows.parse::<f64>()? / train.len() as f64;
    if fraction < 1.0 {
        train = train.take(&stratified(&train.labels, 1.0 - fraction, seed).train);
    }

    let options = FitOptions { task, seed, ..FitOptions::default() };
    let (prepared, (model, _)) = (preprocess(&train, &recipe, &options)?, fit(&train, &recipe, &options)?);
    let write = |name: &str, bytes: &[u8]| fs::write(Path::new(directory).join(name), bytes);
    let validation = prepared.validation.as_ref().ok_or("the recipe has no validation rows")?;
    for (name, samples) in [("train", &prepared.train), ("validation", validation)] {
        write(&format!("{name}.rows"), bytemuck::cast_slice(&samples.x.to_row_major()))?;
        write(&format!("{name}.labels"), bytemuck::cast_slice(&samples.labels))?;
        write(&format!("{name}.weights"), bytemuck::cast_slice(&samples.weights))?;
    }

    let columns: Vec<&[f32]> = table.columns.iter().map(|column| &column.values[..]).collect();
    let mut x = Matrix::gather(&columns, &split.test);
    prepared.transforms.iter().for_each(|transform| transform.apply(&mut x, &mut Matrix::default()));
    let classes = test.labels.iter().map(|&label| &test.classes[label as usize]);
    let labels = classes.map(|class| match task {
        Task::Binary => Some(u32::from(!class.benign)),
        _ => model.classes.iter().position(|candidate| candidate == class).map(|index| index as u32),
    });
    let labels: Vec<u32> = labels.collect::<Option<_>>().ok_or("a test row's class is not among the model's")?;
    write("test.rows", bytemuck::cast_slice(&x.to_row_major()))?;
    write("test.labels", bytemuck::cast_slice(&labels))?;
    write("test.probabilities", bytemuck::cast_slice(&model.predict_proba(&test.columns)?))?;
    println!("{} {}", x.column_count(), model.classes.len());
    Ok(())
}
