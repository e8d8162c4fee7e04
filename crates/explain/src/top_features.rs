//! Retraining on the top-ranked columns.

use flowwarden_models::experiment::{self, ExperimentResult, PreparedDataset};
use flowwarden_models::math::{add_scaled, normalize};
use flowwarden_models::{FitOptions, Matrix, Recipe, Task, sample_balanced};
use flowwarden_tables::split::Split;

use crate::{Explainer, ExplainerSettings, Result, Target};

/// The approximate number of training rows that are explained to rank the columns.
const RANKED_ROWS: usize = 240;

/// One recipe with all columns and with the top-ranked ones, trained and tested on the same rows.
pub struct TopFeatureComparison {
    /// The top-ranked columns, in descending order of importance.
    pub columns: Vec<String>,
    /// The result with all columns.
    pub all_features: ExperimentResult,
    /// The result with the top-ranked columns.
    pub top_features: ExperimentResult,
}

/// Trains `recipe`, ranks the columns by their attributions, and retrains it on the top `count`. The other columns are
/// removed from the data set. The ranking uses a class-balanced sample of the training rows only, and both the attack
/// and the attack-type targets.
pub fn retrain_on_top_features(
    count: usize,
    (dataset, split): (&mut PreparedDataset, &Split),
    recipe: &Recipe,
    options: &FitOptions<'_>,
    settings: ExplainerSettings,
) -> Result<TopFeatureComparison> {
    let all_features = experiment::run_experiment(dataset, split, recipe, options)?;
    let (model, mut importance) = (&all_features.model, vec![0.0; dataset.table.columns.len()]);
    let targets =
        if model.task == Task::Binary { &[Target::Attack][..] } else { &[Target::Attack, Target::AttackType] };
    let rows = dataset.table.take(&sample_balanced(
        &dataset.table.labels,
        &dataset.table.filter_distinct(&split.train),
        RANKED_ROWS,
    ));
    let x = Matrix::from_columns(&model.encode_columns(&rows)?);
    for &target in targets {
        let mut explainer = Explainer::new(model, &model.background_rows, ExplainerSettings { target, ..settings })?;
        let mut target_importance = explainer.explain(&x, &options.control)?.importance();
        normalize(&mut target_importance);
        add_scaled(&mut importance, 1.0, &target_importance);
    }
    let ranking = crate::explanations::argsort_by_magnitude(&importance);
    let columns: Vec<String> =
        ranking.into_iter().take(count).map(|column| model.fields[column].name.clone()).collect();
    dataset.table.columns.retain(|column| columns.contains(&column.field.name));
    let top_features = experiment::run_experiment(dataset, split, recipe, options)?;
    Ok(TopFeatureComparison { columns, all_features, top_features })
}
