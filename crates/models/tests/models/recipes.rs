//! Recipes and the features that they can specify.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use flowwarden_models::experiment::{self, PreparedDataset, SplitConfig};
use flowwarden_models::{Error, FitOptions, Recipe, StageLog, Task, fit, preprocess};
use flowwarden_tables::{Column, Table};
use rand::{RngExt, SeedableRng};

use crate::data::{compute_accuracy, fit_model, make_flows};

/// Each step's type, and any settings.
const ALL_STEPS: [&str; 23] = [
    "'impute'",
    "'one-hot'",
    "'ordinal'",
    "'min-max'",
    "'standard'",
    "'robust'",
    "'log'",
    "'sqrt'",
    "'box-cox'",
    "'winsorise'",
    "'drop-missing'",
    "'z-score'",
    "'iqr'",
    "'lof'",
    "'isolation-forest'",
    "'oversample'",
    "'smote'",
    "'borderline-smote'",
    "'adasyn'",
    "'enn'",
    "'class-weights'",
    "'pca', keep = 7",
    "'union', of = [{ by = 'vif' }, { by = 'anova' }]",
];

fn make_recipe(step: &str, learner: &str) -> Recipe {
    Recipe::parse(step, &format!("steps = [{{ type = {step} }}]\nlearner.type = '{learner}'")).unwrap()
}

fn fit_logs(table: &Table, recipe: &Recipe) -> Vec<StageLog> {
    fit(table, recipe, &FitOptions::default()).unwrap().1
}

fn get_step_names(log: &StageLog) -> Vec<&str> {
    log.pipeline.steps[1..].iter().map(|step| step.step.as_str()).collect()
}

#[test]
fn every_built_in_recipe_is_valid_and_round_trips() {
    for name in Recipe::built_in_names() {
        let recipe = Recipe::load(name).unwrap();
        assert!(!recipe.description().is_empty(), "{name}");
        let written: toml::Table = Recipe::parse(name, &recipe.to_toml()).unwrap().to_toml().parse().unwrap();
        assert_eq!(written, recipe.to_toml().parse().unwrap());
    }
}

#[test]
fn every_step_works_on_raw_rows_and_on_tiny_tables() {
    let (train_table, test_table) = (make_flows(600, 1), make_flows(200, 2));
    let one_of_each: Vec<u32> =
        (0..4).map(|expected| train_table.rows_where(|class, _| class == expected)[0]).collect();
    for step in ALL_STEPS {
        assert!(
            compute_accuracy(&fit_model(&train_table, &make_recipe(step, "tree"), Task::TwoStage), &test_table) > 0.95,
            "{step}"
        );
        let model = fit_model(&train_table.take(&one_of_each), &make_recipe(step, "knn"), Task::TwoStage);
        assert!(model.predict_proba(&test_table.columns).unwrap().iter().all(|p| p.is_finite()), "{step}");
    }
}

#[test]
fn conditions_select_steps_and_learners() {
    let text = "
        steps = [{ type = 'log', when = { stage = 'binary' } }, { type = 'sqrt', when = { data = 'netflow' } }]
        learner = { type = 'boosted', rounds = 3 }
        overrides = [{ when = { stage = ['attack-type'] }, learner.rounds = 5, more_steps = [{ type = 'smote' }] }]";
    let (recipe, mut table) = (Recipe::parse("", text).unwrap(), make_flows(300, 3));
    let untagged = fit_logs(&table, &recipe);
    assert_eq!((get_step_names(&untagged[0]), untagged[0].pipeline.epochs), (vec!["log"], 3));
    assert_eq!((get_step_names(&untagged[1]), untagged[1].pipeline.epochs), (vec!["impute", "one-hot", "smote"], 5));
    table.origin.tags = vec!["netflow".into()];
    let changed = fit_logs(
        &table,
        &recipe.with_assignment("learner.rounds = 2").unwrap().with_assignment("steps.smote.ratio=0.1").unwrap(),
    );
    assert_eq!(get_step_names(&changed[0]), ["log", "sqrt"]);
    assert_eq!(
        (changed[1].pipeline.epochs, &changed[1].pipeline.steps[4].rows),
        (2, &changed[1].pipeline.steps[0].rows)
    );
}

#[test]
fn recipe_errors_name_their_cause() {
    let boosted = Recipe::load("boosted").unwrap();
    for (error, expected) in [
        (Recipe::load("bosted"), "built in: "),
        (Recipe::parse("r", "learner.type = 'svn'"), "unknown variant `svn`"),
        (Recipe::parse("r", "base = 'tree'\nsteps = [{ type = 'smote', k = 3 }]"), "unknown field `k`"),
        (Recipe::parse("r", "base = 'tree'\nsteps = [{ type = 'log', when = { stage = 'gate' } }]"), "a stage is"),
        (boosted.with_assignment("learner.dept=3"), "unknown field `dept`"),
        (boosted.with_assignment("learner.depth=0"), "`depth` must be"),
        (boosted.with_assignment("steps.smote.ratio=1"), "no table that can hold `steps.smote.ratio`"),
        (boosted.with_assignment("threshold=high"), "`threshold` is a probability"),
    ] {
        let error = error.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn validation_rows_are_not_resampled_or_filtered() {
    let table = make_flows(1000, 4);
    let recipe =
        Recipe::parse("", "base = 'tree'\nvalidation = 0.2\nsteps = [{ type = 'iqr' }, { type = 'smote' }]").unwrap();
    let prepared = preprocess(&table, &recipe, &FitOptions::default()).unwrap();
    let validation = prepared.validation.unwrap();
    assert!(validation.len().abs_diff(200) <= 2);
    assert!(
        validation
            .x
            .column(0)
            .iter()
            .all(|v| table.columns[0].values.contains(v) && !prepared.train.x.column(0).contains(v))
    );
}

#[test]
fn best_alternative_is_chosen() {
    let text = "base = 'tree'\nalternatives = [{ name = 'stump', learner.depth = 1 }, { name = 'whole' }]";
    let log = fit_logs(&make_flows(500, 5), &Recipe::parse("", text).unwrap()).remove(0);
    assert_eq!(
        log.alternatives.iter().map(|alternative| (alternative.name.as_str(), alternative.chosen)).collect::<Vec<_>>(),
        [("stump", false), ("whole", true)]
    );
}

#[test]
fn swarm_selection_keeps_informative_columns_and_drops_most_noise() {
    let (mut table, mut rng) = (make_flows(400, 6), rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0));
    table
        .columns
        .extend((0..20).map(|n| Column::numeric(format!("noise{n}"), (0..400).map(|_| rng.random()).collect())));
    let options = FitOptions { task: Task::Multiclass, ..FitOptions::default() };
    let kept = preprocess(&table, &make_recipe("'select', by = 'ysga-pso'", "tree"), &options).unwrap().train.features;
    let names: Vec<&str> = kept.iter().map(|feature| feature.name.as_str()).collect();
    assert!(names.starts_with(&["rate", "size"]) && names.len() <= 8, "{names:?}");
}

#[test]
fn test_rows_do_not_leak_into_the_model() {
    let text = "base = 'logistic'\nthreshold = 'youden'\nsearch = { trials = 2, folds = 2 }\nmore_steps = [{ type = 'pca' }, { type = 'smote' }]";
    let mut dataset = PreparedDataset::new(make_flows(400, 7), None, &SplitConfig::default()).unwrap();
    let split = dataset.split(0.25, 0).unwrap();
    let run = |dataset: &PreparedDataset| {
        let mut model =
            experiment::run_experiment(dataset, &split, &Recipe::parse("", text).unwrap(), &FitOptions::default())
                .unwrap()
                .model;
        (model.test.take().unwrap().accuracy, model.to_bytes())
    };
    let before = run(&dataset);
    split.test.iter().for_each(|&row| dataset.table.columns[0].values[row as usize] = 1e6);
    let after = run(&dataset);
    assert!(after.0 < before.0 && after.1 == before.1);
}

#[test]
fn tuned_threshold_meets_the_false_positive_rate_on_test_rows() {
    let mut table = make_flows(20_000, 8);
    table.labels.iter_mut().step_by(9).for_each(|label| *label = (*label + 2) % 4);
    let dataset = PreparedDataset::new(table, None, &SplitConfig::default()).unwrap();
    let recipe = Recipe::load("logistic").unwrap().with_assignment("threshold={ false_alarms = 0.02 }").unwrap();
    let test = experiment::run_experiment(&dataset, &dataset.split(0.3, 0).unwrap(), &recipe, &FitOptions::default())
        .unwrap()
        .test;
    assert!((0.005..0.035).contains(&test.binary.unwrap().false_alarm_rate.unwrap()));
}

#[test]
fn interruption_after_the_binary_stage_returns_a_complete_model() {
    let recipe = Recipe::parse("", "steps = [{ type = 'enn' }]\nlearner.type = 'boosted'").unwrap();
    let stopped_at = |task_name: &'static str| {
        let mut options = FitOptions::default();
        let stop = options.control.stop_requested.clone();
        options.control.on_progress =
            Some(Arc::new(move |progress| _ = stop.fetch_or(progress.task_name == task_name, Ordering::Relaxed)));
        fit(&make_flows(300, 9), &recipe, &options)
    };
    assert!(matches!(stopped_at("binary: enn"), Err(Error::Interrupted)));
    let (model, logs) = stopped_at("attack-type: enn").unwrap();
    assert_eq!(logs.iter().map(|log| log.pipeline.epochs).collect::<Vec<_>>(), [100, 1, 1]);
    assert!(compute_accuracy(&model, &make_flows(300, 10)) > 0.95);
}

#[test]
fn open_set_detects_unseen_attacks_at_the_configured_false_positive_rate() {
    let dataset = PreparedDataset::new(make_flows(12_000, 11), None, &SplitConfig::default()).unwrap();
    let evaluate_unseen = |recipe: &str| {
        let recipe = Recipe::load(recipe).unwrap().with_assignment("threshold={ false_alarms = 0.02 }").unwrap();
        experiment::evaluate_unseen_attacks(&dataset, &dataset.split(0.3, 0).unwrap(), &recipe, &FitOptions::default())
            .unwrap()
    };
    assert!(evaluate_unseen("boosted").iter().all(|class| class.detected < class.rows / 10));
    for class in evaluate_unseen("open-set") {
        assert!(class.interval[0] > 0.9 && (0.01..0.035).contains(&class.false_alarm_rate), "{class:?}");
    }
}

#[test]
fn open_set_reports_missing_validation_rows() {
    let recipe = Recipe::load("open-set").unwrap().with_assignment("validation=0.0").unwrap();
    let error = fit(&make_flows(100, 12), &recipe, &FitOptions::default()).unwrap_err().to_string();
    assert!(error.contains("raise `validation`"), "{error}");
}

#[test]
fn one_hot_keeps_a_named_numeric_column_and_encodes_its_most_frequent_values() {
    let mut table = make_flows(8, 13);
    table.columns = vec![Column::numeric("Port", vec![443.0, 23.0, 443.0, 0.5, 0.5, 23.0, 80.0, f32::NAN])];
    let recipe = make_recipe("'one-hot', most = 2, numbers = ['port', 'absent']", "tree");
    let train = preprocess(&table, &recipe, &FitOptions::default()).unwrap().train;
    assert!(train.features.iter().map(|feature| &feature.name).eq(["Port", "Port=23", "Port=443"]));
    assert_eq!(train.x.column(2), [1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
}
