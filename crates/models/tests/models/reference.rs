//! Steps, learners and metrics against other implementations. `reference.py` made the expected values.

use std::sync::LazyLock;

use flowwarden_models::evaluation::{Calibration, Evaluation, Predictions, ThresholdCurve};
use flowwarden_models::experiment::significance::{
    FriedmanTest, adjust_by_holm, compute_mcnemar_p_value, compute_t_test_p_value,
};
use flowwarden_models::learners::FittedLearner;
use flowwarden_models::trees::TreeExplainer;
use flowwarden_models::{Covariance, FitOptions, Matrix, Recipe, Samples, Task, preprocess};
use flowwarden_tables::{Class, Column, Table};
use serde_json::Value;

use crate::data::{fit_model, to_row_major};

const WIDTH: usize = 7;

static EXPECTED: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("reference.json")).unwrap());

fn parse_floats(value: &Value) -> Vec<f32> {
    value
        .as_array()
        .map_or_else(|| vec![value.as_f64().unwrap() as f32], |items| items.iter().flat_map(parse_floats).collect())
}

fn parse_indices(value: &Value) -> Vec<usize> {
    parse_floats(value).into_iter().map(|number| number as usize).collect()
}

fn get_cases(key: &str) -> impl Iterator<Item = (&'static String, &'static Value)> {
    EXPECTED[key].as_object().unwrap().iter()
}

/// Compares the first `expected.len()` values.
#[track_caller]
fn assert_close(context: &str, actual: &[f32], expected: &Value, tolerance: f32) {
    let expected = parse_floats(expected);
    for (index, (actual, expected)) in actual[..expected.len()].iter().zip(&expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance * expected.abs().max(1.0),
            "{context}, value {index}: {actual} for {expected}"
        );
    }
}

#[track_caller]
fn assert_statistics_close(key: &str, actual: &[f64]) {
    assert_close(key, &actual.iter().map(|&value| value as f32).collect::<Vec<_>>(), &EXPECTED[key], 1e-5);
}

fn make_table() -> Table {
    let x = parse_floats(&EXPECTED["x"]);
    let column = |c: usize| Column::numeric(c.to_string(), x[c..].iter().copied().step_by(WIDTH).collect());
    let labels = parse_indices(&EXPECTED["y"]).into_iter().map(|label| label as u32).collect();
    Table::new(
        (0..WIDTH).map(column).collect(),
        vec![Class::benign("a"), Class::attack("b"), Class::attack("c")],
        labels,
    )
    .unwrap()
}

fn apply_step(table: &Table, step: &str) -> Samples {
    apply_step_with_seed(table, step, 0)
}

fn apply_step_with_seed(table: &Table, step: &str, seed: u64) -> Samples {
    let recipe = Recipe::parse(step, &format!("steps = [{{ {step} }}]\nlearner.type = 'tree'")).unwrap();
    preprocess(table, &recipe, &FitOptions { task: Task::Multiclass, seed, ..FitOptions::default() }).unwrap().train
}

fn get_selected_columns(selector: &str) -> Vec<usize> {
    apply_step(&make_table(), &format!("type = 'select', {selector}"))
        .features
        .iter()
        .map(|f| f.name.parse().unwrap())
        .collect()
}

fn get_removed_rows(step: &str) -> Vec<usize> {
    let (table, kept) = (make_table(), apply_step(&make_table(), step).x.to_row_major());
    let rows = to_row_major(&table);
    (0..table.len()).filter(|row| !kept.chunks(WIDTH).any(|kept| kept == &rows[row * WIDTH..][..WIDTH])).collect()
}

#[test]
fn transforms_match_the_reference() {
    for (step, expected) in get_cases("transforms") {
        let samples = apply_step(&make_table(), step);
        assert_eq!(samples.x.column_count(), expected[0].as_array().unwrap().len(), "{step}");
        assert_close(step, &samples.x.to_row_major(), expected, 1e-4);
    }
    let mut with_missing = make_table();
    with_missing.columns[1].values.iter_mut().step_by(5).for_each(|value| *value = f32::NAN);
    for (strategy, expected) in get_cases("imputed") {
        assert_close(
            strategy,
            apply_step(&with_missing, &format!("type = 'impute', with = '{strategy}'")).x.column(1),
            expected,
            1e-6,
        );
    }
    assert_close(
        "weights",
        &apply_step(&make_table(), "type = 'class-weights'").weights,
        &EXPECTED["class_weights"],
        1e-6,
    );
}

#[test]
fn feature_selection_matches_the_reference() {
    let best = |ranking: &Value, keep: usize| {
        std::collections::BTreeSet::from_iter(parse_indices(ranking).into_iter().take(keep))
    };
    for (selector, ranking) in get_cases("rankings") {
        for keep in 1..WIDTH {
            assert!(
                get_selected_columns(&format!("{selector}, keep = {keep}")).iter().eq(&best(ranking, keep)),
                "{selector}, {keep}"
            );
        }
    }
    assert!(get_selected_columns("by = 'forest', keep = 3").iter().eq(&best(&EXPECTED["forest_ranking"], 3)));
    for (limit, kept) in get_cases("vif") {
        assert_eq!(get_selected_columns(&format!("by = 'vif', limit = {limit}")), parse_indices(kept));
    }
    let table = make_table();
    let covariance =
        Covariance::from_columns(&table.columns.iter().map(|column| &column.values[..]).collect::<Vec<_>>()).unwrap();
    let correlations: Vec<f32> =
        (0..WIDTH * WIDTH).map(|index| covariance.correlation(index / WIDTH, index % WIDTH) as f32).collect();
    assert_close("correlation", &correlations, &EXPECTED["correlation"], 1e-5);
    assert_eq!(get_selected_columns("by = 'correlation', limit = 0.8"), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn outlier_removal_matches_the_reference() {
    for (step, expected) in get_cases("removed") {
        assert_eq!(get_removed_rows(step), parse_indices(expected), "{step}");
    }
    let (actual, expected) = (
        get_removed_rows("type = 'isolation-forest', trees = 1000, share = 0.1"),
        parse_indices(&EXPECTED["isolated"]),
    );
    let shared = actual.iter().filter(|row| expected.contains(row)).count();
    assert!(actual.len() == expected.len() && shared * 10 >= expected.len() * 8, "{shared} of {}", expected.len());
}

#[test]
fn oversampling_matches_the_reference() {
    let (table, in_danger) = (make_table(), parse_indices(&EXPECTED["in_danger"]));
    let old = to_row_major(&table);
    let old: Vec<&[f32]> = old.chunks(WIDTH).collect();
    let lies_between = |new: &[f32], from: &[f32], to: &[f32]| {
        let distance = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
        distance(from, new) + distance(new, to) - distance(from, to) < 1e-5
    };
    for (step, expected) in get_cases("oversampled") {
        let samples = apply_step(&table, &format!("type = '{step}'"));
        let all = samples.x.to_row_major();
        assert_eq!(all[..old.len() * WIDTH], old.concat());
        for class in [1, 2] {
            let new = all.chunks(WIDTH).zip(&samples.labels).skip(old.len()).filter(|row| *row.1 == class as u32);
            let new: Vec<&[f32]> = new.map(|row| row.0).collect();
            assert_eq!(new.len(), parse_indices(&expected["added"])[class], "{step}");
            let neighbors = parse_indices(&EXPECTED["neighbors_in_class"][class.to_string()]);
            let starts = table
                .rows_where(|row_class, _| row_class == class)
                .into_iter()
                .map(|row| row as usize)
                .zip(neighbors.chunks(5));
            let starts: Vec<_> =
                starts.filter(|(row, _)| step != "borderline-smote" || in_danger.contains(row)).collect();
            for new in &new {
                assert!(
                    starts
                        .iter()
                        .any(|(from, nearest)| nearest.iter().any(|&to| lies_between(new, old[*from], old[to]))),
                    "{step}"
                );
            }
            let mut means = [0.0; WIDTH];
            for run in (0..100).map(|seed| apply_step_with_seed(&table, &format!("type = '{step}'"), seed)) {
                for row in (old.len()..run.len()).filter(|&row| run.labels[row] == class as u32) {
                    means
                        .iter_mut()
                        .zip(run.x.columns())
                        .for_each(|(mean, column)| *mean += column[row] / (100 * new.len()) as f32);
                }
            }
            assert_close(step, &means, &expected["means"][class - 1], 0.04);
        }
    }
    let copied = apply_step(&table, "type = 'oversample', classes = 'smallest', ratio = 0.5");
    assert_eq!(copied.rows_by_class().iter().map(Vec::len).collect::<Vec<_>>(), [130, 60, 65]);
    assert!(copied.x.to_row_major().chunks(WIDTH).all(|row| old.contains(&row)));
}

const BOOSTED: &str = "type = 'boosted', rounds = 8, depth = 3, min_hessian = 4";
const TREE: &str = "type = 'tree', depth = 3, min_leaf = 8";
const LOGISTIC: &str = "type = 'logistic', iterations = 3000, tolerance = 0";

const STACKING: &str = "type = 'stacking', final = { type = 'logistic', iterations = 3000, tolerance = 0 }, \
    members = [{ learner = { type = 'naive-bayes' } }, { learner = { type = 'knn' } }]";

fn make_recipe(learner: &str) -> Recipe {
    Recipe::parse(learner, &format!("learner = {{ {learner} }}")).unwrap()
}

#[test]
fn learners_match_the_reference() {
    for (key, learner, task, shift, tolerance) in [
        ("logistic", LOGISTIC, Task::Multiclass, 0.2, 5e-3),
        ("logistic_binary", LOGISTIC, Task::Binary, 0.2, 5e-3),
        ("knn", "type = 'knn'", Task::Multiclass, 0.2, 1e-5),
        ("knn_distance", "type = 'knn', weights = 'distance'", Task::Multiclass, 0.2, 1e-5),
        ("tree", TREE, Task::Binary, 0.0, 1e-5),
        ("boosted_binary", BOOSTED, Task::Binary, 0.0, 1e-5),
        ("naive_bayes", "type = 'naive-bayes', smoothing = 0.01", Task::Multiclass, 0.2, 1e-4),
        // Both forests are random, and this is 4 standard errors of their difference.
        ("extra_trees", "type = 'extra-trees', trees = 2000", Task::Multiclass, 0.5, 0.05),
        ("stacking", STACKING, Task::Multiclass, 0.2, 5e-3),
        ("stacking_binary", STACKING, Task::Binary, 0.2, 5e-3),
        ("boosted", BOOSTED, Task::Multiclass, 0.0, 1e-5),
    ] {
        let mut table = make_table();
        let model = fit_model(&table, &make_recipe(learner), task);
        table.columns.iter_mut().flat_map(|column| &mut column.values).for_each(|value| *value += shift);
        assert_close(key, &model.predict_proba(&table.columns).unwrap(), &EXPECTED[key], tolerance);
    }
}

#[test]
fn svm_decision_values_match_the_reference() {
    let table = make_table();
    let x = Matrix::from_columns(&table.take(&Vec::from_iter(0..12)).columns);
    for (settings, expected) in get_cases("svm_decisions") {
        let recipe = make_recipe(&format!("type = 'svm', tolerance = 1e-5, {settings}"));
        let (model, mut decisions) = (fit_model(&table, &recipe, Task::Multiclass), Vec::new());
        let FittedLearner::Svm(svm) = model.stage_models()[0].pipeline.learner() else { panic!("not an SVM") };
        svm.compute_decisions(&x, &mut decisions);
        assert_close(settings, &decisions, expected, 5e-3);
    }
}

#[test]
fn calibration_matches_the_reference() {
    let table = make_table();
    let rows = table.columns[1].values.iter().zip(&table.labels).map(|(value, &label)| (value / 10.01, label > 0, 1));
    let Calibration { brier_score, reliability } = Calibration::new(rows).unwrap();
    assert_statistics_close("brier_score", &[brier_score]);
    let points = reliability.iter().flat_map(|bin| [bin.attack_rate, bin.mean_probability]);
    assert_statistics_close("reliability", &Vec::from_iter(points));
}

#[test]
fn significance_tests_match_the_reference() {
    let t_tests = [(2.5, 4), (-0.3, 1), (1.9, 60)].map(|(t, freedom)| compute_t_test_p_value(t, freedom).unwrap());
    assert_statistics_close("t_test", &t_tests);
    assert_statistics_close("mcnemar", &[[3, 12], [7, 7], [5100, 4900], [0, 0]].map(compute_mcnemar_p_value));
    assert_statistics_close("holm", &adjust_by_holm(&[0.04, 0.001, 0.6, 0.03, 0.7]));
    let blocks: Vec<Vec<f64>> = serde_json::from_value(EXPECTED["friedman_blocks"].clone()).unwrap();
    let test = FriedmanTest::new(&blocks).unwrap();
    assert_statistics_close(
        "friedman",
        &[vec![test.statistic, test.p_value], test.mean_ranks, test.holm_p_values].concat(),
    );
    assert!(FriedmanTest::new(&[vec![1.0; 3], vec![2.0; 3]]).is_none());
}

#[test]
fn shapley_values_match_the_reference() {
    let table = make_table();
    let explained =
        table.take(&parse_indices(&EXPECTED["shap_rows"]).into_iter().map(|row| row as u32).collect::<Vec<_>>());
    for (key, learner) in [("shap_tree", TREE), ("shap_boosted", BOOSTED)] {
        let model = fit_model(&table, &make_recipe(learner), Task::Binary);
        let ensemble = model.stage_models()[0].pipeline.learner().ensemble().unwrap();
        let output_weights = [0.0, 1.0][2 - ensemble.base.len()..].repeat(explained.len());
        let explainer = TreeExplainer::new(ensemble, &Vec::from_iter(0..WIDTH), WIDTH);
        let actual = explainer.explain(&Matrix::from_columns(&explained.columns), &output_weights);
        assert_close(key, &actual, &EXPECTED[key], 1e-4);
    }
}

#[test]
fn metrics_match_the_reference() {
    let (table, scores) = (make_table(), parse_floats(&EXPECTED["scores"]));
    let predictions = Predictions {
        rows: (0..table.len() as u32).collect(),
        classes: table.classes.clone(),
        predicted: parse_indices(&EXPECTED["predicted"]).into_iter().map(|class| class as u32).collect(),
        probabilities: None,
        attack_scores: Some(scores.clone()),
        is_binary: false,
        seconds: None,
    };
    let test = Evaluation::new(&predictions, &table);
    let check = assert_statistics_close;
    let to_array = |scores: flowwarden_models::evaluation::ClassScores| [scores.precision, scores.recall, scores.f1];
    assert!(
        test.confusion.counts.concat().into_iter().map(|rows| rows as usize).eq(parse_indices(&EXPECTED["confusion"]))
    );
    check("accuracy", &[test.accuracy, test.accuracy_interval[0], test.accuracy_interval[1]]);
    check("by_class", &test.classes.iter().flat_map(|class| to_array(class.scores)).collect::<Vec<_>>());
    check("macro", &to_array(test.macro_scores));
    check("mcc", &[test.mcc]);
    check("weighted", &to_array(test.weighted));
    let binary = test.binary.unwrap();
    check("areas", &[binary.roc_area.unwrap(), binary.pr_area.unwrap()]);
    assert_eq!(binary.false_alarm_rate, Some((130 - test.confusion.counts[0][0]) as f64 / 130.0));
    assert!(test.macro_f1_interval[0] < test.macro_f1 - 0.03 && test.macro_f1 + 0.03 < test.macro_f1_interval[1]);
    assert_eq!(test.baselines.majority.accuracy, 130.0 / 220.0);

    let ranking = ThresholdCurve::new(scores.iter().copied().zip(table.labels.iter().map(|&label| label > 0))).unwrap();
    let min_score_above =
        |threshold: f32| scores.iter().copied().filter(|&score| score > threshold).fold(f32::MAX, f32::min).into();
    check(
        "min_detected_scores",
        &[ranking.youden_threshold(), ranking.threshold_for_false_positive_rate(0.1)].map(min_score_above),
    );
}
