//! Fitting a recipe on a table.

use flowwarden_tables::{Class, Table};

use crate::math::derive_seed;
use crate::model::{CategoryIndex, RowSketch};
use crate::pipeline::PipelineContext;
use crate::stage::StageDataset;
use crate::{
    Error, Model, Pipeline, PreprocessedData, Recipe, Result, StageLog, StageModel, Task, Tensor, TrainingControl,
    select_background_rows,
};

/// The options of a fit.
#[derive(Clone, Default)]
pub struct FitOptions<'a> {
    /// The classification task.
    pub task: Task,
    /// The seed of every random choice.
    pub seed: u64,
    /// Progress reporting, interruption and checkpoints.
    pub control: TrainingControl,
    /// A saved model to continue training from. Its columns, classes and fitted transforms are kept.
    pub warm_start: Option<&'a Model>,
}

/// Fits a recipe on every row of a table. Also returns the log of each stage that has more than one class.
pub fn fit(table: &Table, recipe: &Recipe, options: &FitOptions<'_>) -> Result<(Model, Vec<StageLog>)> {
    fit_stages(table, recipe, options, usize::MAX)
}

/// As [`fit`], but only the first stage of [`FitOptions::warm_start`] is trained further, and its others are kept.
pub fn fit_first_stage(table: &Table, recipe: &Recipe, options: &FitOptions<'_>) -> Result<Model> {
    Ok(fit_stages(table, recipe, options, 1)?.0)
}

fn fit_stages(
    table: &Table,
    recipe: &Recipe,
    options: &FitOptions<'_>,
    trained_stage_count: usize,
) -> Result<(Model, Vec<StageLog>)> {
    table.validate()?;
    let conformed = options.warm_start.map(|warm_start| warm_start.conform_table(table, options.task)).transpose()?;
    let table = conformed.as_ref().unwrap_or(table);
    let mut model = match options.warm_start {
        Some(warm_start) => Model { stage_models: Vec::new(), test: None, traffic_check: None, ..warm_start.clone() },
        None => new_empty_model(table, options.task)?,
    };
    (model.recipe_name, model.recipe, model.seed) = (recipe.name().into(), recipe.to_toml(), options.seed);
    model.sketch = RowSketch::from_columns(&table.columns);
    model.background_rows = Tensor(select_background_rows(table));
    let mut logs = Vec::new();
    for (index, &stage) in options.task.stages().iter().enumerate() {
        let dataset = StageDataset::new(table, &model.classes, stage);
        let warm_start = options.warm_start.map(|warm_start| &warm_start.stage_models[index]);
        let is_kept = index >= trained_stage_count || !dataset.has_rows();
        let (pipeline, alternative) = if let Some(warm_start) = warm_start.filter(|_| is_kept) {
            (warm_start.pipeline.clone(), warm_start.alternative.clone())
        } else if dataset.classes.len() == 1 {
            (Pipeline::one_class(table.columns.len()), String::new())
        } else {
            let mut plans = dataset.get_plans(recipe)?;
            if warm_start.is_some_and(|warm_start| plans.iter().any(|plan| plan.name == warm_start.alternative)) {
                plans.retain(|plan| warm_start.is_some_and(|warm_start| plan.name == warm_start.alternative));
            }
            let (name, seed) = (stage.to_string(), derive_seed(options.seed, index));
            let context = PipelineContext {
                stage,
                name: &name,
                seed,
                control: &options.control,
                warm_start: warm_start.map(|warm_start| &warm_start.pipeline),
            };
            let stage_fit = match dataset.fit(&plans, options.seed, context) {
                // To preserve the earlier stages, this one is completed without its slow steps.
                Err(Error::Interrupted) if index > 0 => {
                    plans.truncate(1);
                    plans[0].steps.retain(|step| {
                        !step.requires_finite_numbers() || (warm_start.is_some() && step.produces_transform())
                    });
                    dataset.fit(&plans, options.seed, context)?
                }
                stage_fit => stage_fit?,
            };
            model.chosen_threshold = stage_fit.threshold.or(model.chosen_threshold);
            logs.push(stage_fit.log);
            (stage_fit.pipeline, stage_fit.alternative)
        };
        model.stage_models.push(StageModel { stage, classes: dataset.model_classes, alternative, pipeline });
    }
    Ok((model, logs))
}

/// Returns the preprocessed rows that the learner of the task's first stage would get, to compare with another tool.
pub fn preprocess(table: &Table, recipe: &Recipe, options: &FitOptions<'_>) -> Result<PreprocessedData> {
    let stage = options.task.stages()[0];
    let dataset = StageDataset::new(table, &new_empty_model(table, options.task)?.classes, stage);
    let plans = dataset.get_plans(recipe)?;
    let (train, validation) = dataset.split_validation(&plans, options.seed);
    let context = PipelineContext {
        stage,
        name: &stage.to_string(),
        seed: derive_seed(options.seed, 0),
        control: &options.control,
        warm_start: None,
    };
    PreprocessedData::new(&plans[0], train, validation.map(|rows| rows.samples), context)
}

/// Rejects a table that supports no task.
pub(crate) fn validate_classes(table: &Table) -> Result<()> {
    let first = table.labels.first().map(|&label| &table.classes[label as usize].name);
    Err(Error::Fit(match first {
        None => "the table has no rows".into(),
        Some(_) if table.columns.is_empty() => "the table has no column to learn from".into(),
        Some(_) if table.labels.iter().any(|&label| label != table.labels[0]) => return Ok(()),
        Some(class) => format!(
            "every row is of the class `{class}`, but a classifier needs at least two classes\n  add a file with rows of another class"
        ),
    }))
}

/// Returns a model without stages, or an error if the table does not support `task`.
fn new_empty_model(table: &Table, task: Task) -> Result<Model> {
    validate_classes(table)?;
    let labels: Vec<Class> =
        table.classes.iter().zip(table.class_counts()).filter(|(_, rows)| *rows > 0).map(|(c, _)| c.clone()).collect();
    let names: Vec<String> = labels.iter().map(|class| class.name.clone()).collect();
    let attacks: Vec<Class> = labels.iter().filter(|class| !class.benign).cloned().collect();
    let classes = match task {
        Task::Multiclass => labels.clone(),
        Task::AttackType if attacks.len() < 2 => {
            return Err(Error::Fit(format!(
                "the task attack-type needs two attack classes, and the classes are {}\n  use the task binary",
                flowwarden_tables::format_names(&names)
            )));
        }
        Task::AttackType => attacks,
        _ if attacks.is_empty() || attacks.len() == labels.len() => {
            return Err(Error::MissingBenignOrAttack { classes: names, has_benign: attacks.is_empty() });
        }
        Task::Binary => Class::binary_classes(),
        Task::TwoStage => labels.clone(),
    };
    Ok(Model {
        recipe_name: String::new(),
        recipe: String::new(),
        task,
        seed: 0,
        fields: table.fields(),
        origin: table.origin.clone(),
        labels,
        classes,
        chosen_threshold: None,
        test: None,
        traffic_check: None,
        background_rows: Tensor::default(),
        is_shrunk: false,
        sketch: RowSketch::default(),
        categories: CategoryIndex::default(),
        stage_models: Vec::new(),
    })
}
