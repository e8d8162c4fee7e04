//! Fitting a model on every row, for a caller that holds out its own test rows.

use std::collections::HashSet;

use flowwarden_models::StageLog;
use flowwarden_models::experiment::{SearchTrial, run_search};
use flowwarden_tables::name_key;

use crate::data::{find_feature_set_name, get_read_options};
use crate::{Control, Data, Model, Result, Task, TrainOptions, models};

/// The result of [`fit`].
pub struct FitResult {
    /// The model, without test metrics.
    pub model: Model,
    /// The log of each stage that had more than one class.
    pub stages: Vec<StageLog>,
    /// The trials of the random search, if the recipe has one.
    pub search: Vec<SearchTrial>,
}

/// Fits a model on all rows of `data`, as [`crate::train`] does on its training rows. Of [`TrainOptions::split`], only
/// `keep_duplicates` applies. A binary model of exactly two classes keeps their names.
///
/// ```
/// use flowwarden::{Control, Task, TrainOptions};
///
/// # let table = include!("doctest_table.rs");
/// let options = TrainOptions { task: Some(Task::Binary), ..Default::default() };
/// let model = flowwarden::fit(table, &options, &Control::default())?.model;
/// assert_eq!([&model.classes[0].name, &model.classes[1].name], ["benign", "flood"]);
/// assert!(model.test.is_none());
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn fit(data: impl Into<Data>, options: &TrainOptions, control: &Control) -> Result<FitResult> {
    let recipe = options.resolve_recipe()?;
    let configure = |read_options| options.warm_start.iter().fold(read_options, |o, model| get_read_options(model, o));
    let (mut table, _) = data.into().load(configure, control)?;
    // Sorting the classes would merge those whose names differ only in case or punctuation.
    let class_keys: HashSet<String> = table.classes.iter().map(|class| name_key(&class.name)).collect();
    if class_keys.len() == table.classes.len() {
        table.map_classes(Clone::clone);
    }
    for column in &mut table.columns {
        column.map_levels(str::to_owned);
    }
    if !options.split.keep_duplicates {
        table.merge_duplicates();
    }
    let fit_options = options.to_fit_options(control);
    let (recipe, search) = run_search(&table, &recipe, &fit_options)?;
    let (mut model, stages) = models::fit(&table, &recipe, &fit_options)?;
    if model.task == Task::Binary && model.labels.len() == 2 {
        model.classes.clone_from(&model.labels);
        model.classes.sort_by_key(|class| !class.benign);
    }
    model.origin.feature_set = find_feature_set_name(&model);
    Ok(FitResult { model, stages, search })
}
