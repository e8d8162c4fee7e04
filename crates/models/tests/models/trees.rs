//! Tests specific to tree learners.

use flowwarden_models::trees::{Ensemble, TreeExplainer};
use flowwarden_models::{FitOptions, Matrix, Model, Recipe, Task, fit};
use flowwarden_tables::{Class, Column, Table};

use crate::data::{compute_accuracy, fit_model, make_flows, to_row_major};

fn make_recipe(learner: &str) -> Recipe {
    Recipe::parse(learner, &format!("learner = {{ {learner} }}")).unwrap()
}

/// A table on which trees grow large, because a third of its labels are flipped.
fn make_noisy_flows(rows: usize, seed: u64) -> Table {
    let mut table = make_flows(rows, seed);
    table.labels.iter_mut().step_by(3).for_each(|label| *label = (*label + 2) % 4);
    table
}

/// The sum of a row's leaves in the last output, by following each tree's thresholds.
fn traverse_trees(ensemble: &Ensemble, row: &[f32]) -> f32 {
    let leaf = |tree: &flowwarden_models::trees::Tree| {
        let (links, mut node) = (tree.compute_links(), 0);
        while let Some((column, rule, threshold)) = tree.get_split(node) {
            node = if rule.goes_right(row[column], threshold) { links[node] } else { node + 1 };
        }
        tree.values[(links[node] + 1) * ensemble.leaf_width - 1]
    };
    ensemble.trees.iter().fold(ensemble.base[ensemble.base.len() - 1], |sum, tree| sum + leaf(tree))
}

#[test]
fn coded_trees_match_thresholds_and_shapley_values_sum_to_the_score() {
    let (train_table, test_table) = (make_noisy_flows(4000, 1), make_flows(300, 2));
    for learner in [
        "type = 'boosted', rounds = 4, depth = 8",
        "type = 'boosted', rounds = 2, depth = 20, min_hessian = 0",
        "type = 'forest', trees = 2",
        "type = 'tree', depth = 5",
    ] {
        let model = fit_model(&train_table, &make_recipe(learner), Task::Binary);
        let ensemble = model.stage_models()[0].pipeline.learner().ensemble().unwrap();
        let probabilities = model.predict_proba(&test_table.columns).unwrap();
        let (width, output_weights) = (test_table.columns.len(), &[0.0, 1.0][2 - ensemble.base.len()..]);
        let explainer = TreeExplainer::new(ensemble, &Vec::from_iter(0..width), width);
        let attributions =
            explainer.explain(&Matrix::from_columns(&test_table.columns), &output_weights.repeat(test_table.len()));
        for ((row, actual), attributions) in
            to_row_major(&test_table).chunks(width).zip(probabilities.chunks(2)).zip(attributions.chunks(width))
        {
            let (sum, is_boosted) = (traverse_trees(ensemble, row), ensemble.leaf_width == 1);
            assert!(
                (if is_boosted { 1.0 / (1.0 + (-sum).exp()) } else { sum } - actual[1]).abs() < 1e-6,
                "{learner}: {row:?}"
            );
            let total = explainer.expected_values()[output_weights.len() - 1] as f32 + attributions.iter().sum::<f32>();
            assert!((total - sum).abs() < 1e-4, "{learner}: {row:?}");
        }
    }
}

fn make_single_column_table(values: Vec<f32>, is_attack: impl Fn(usize, f32) -> bool) -> Table {
    let labels = values.iter().enumerate().map(|(row, &value)| is_attack(row, value).into()).collect();
    Table::new(vec![Column::numeric("x", values)], Class::binary_classes(), labels).unwrap()
}

fn predict_attack_probabilities(model: &Model, values: Vec<f32>) -> Vec<f32> {
    model.predict_proba(&[Column::numeric("x", values)]).unwrap().into_iter().skip(1).step_by(2).collect()
}

#[test]
fn single_split_learns_the_missing_value_direction() {
    let values = || (0..300).map(|row| if row % 3 == 0 { f32::NAN } else { row as f32 }).collect();
    let rules: [fn(usize, f32) -> bool; 3] = [|_, x| x > 200.0, |_, x| x > 200.0 || x.is_nan(), |_, x| x.is_nan()];
    for (table, learner) in rules.iter().flat_map(|rule| {
        ["type = 'tree', depth = 1", "type = 'boosted', depth = 1, rounds = 1, rate = 1"]
            .map(|l| (make_single_column_table(values(), rule), l))
    }) {
        assert_eq!(compute_accuracy(&fit_model(&table, &make_recipe(learner), Task::Binary), &table), 1.0, "{learner}");
    }
}

#[test]
fn monotone_constraint_makes_the_score_non_decreasing() {
    let values = || (0..1000).map(|row| row as f32).collect();
    let table = make_single_column_table(values(), |_, x| (300.0..500.0).contains(&x) || x > 700.0);
    let is_monotone = |learner: &str| {
        predict_attack_probabilities(&fit_model(&table, &make_recipe(learner), Task::Binary), values()).is_sorted()
    };
    assert!(is_monotone("type = 'boosted', monotone = { X = 1 }") && !is_monotone("type = 'boosted'"));
    let unknown = fit(&table, &make_recipe("type = 'boosted', monotone = { y = 1 }"), &FitOptions::default());
    assert!(unknown.unwrap_err().to_string().contains("`y`"));
}

#[test]
fn sample_weights_act_as_repeated_rows() {
    let mut table = make_single_column_table(vec![0.0; 400], |row, _| row % 2 == 0);
    table.weights = Some((0..400).map(|row| if row % 2 == 0 { 3.0 } else { 1.0 }).collect());
    for learner in ["type = 'tree'", "type = 'boosted'", "type = 'logistic'"] {
        assert!(
            (predict_attack_probabilities(&fit_model(&table, &make_recipe(learner), Task::Binary), vec![0.0])[0]
                - 0.75)
                .abs()
                < 1e-3,
            "{learner}"
        );
    }
}

#[test]
fn boosting_warm_starts_repeatedly() {
    let recipe = make_recipe("type = 'boosted', rounds = 30");
    let mut model = fit_model(&make_noisy_flows(3000, 0), &recipe, Task::TwoStage);
    let trees = |model: &Model| model.stage_models()[0].pipeline.learner().ensemble().unwrap().trees.len();
    for round in 1..4 {
        let table = if round < 3 { make_noisy_flows(3000, round) } else { make_flows(3000, round) };
        let next = fit(&table, &recipe, &FitOptions { warm_start: Some(&model), ..FitOptions::default() }).unwrap().0;
        assert!(
            trees(&next) == trees(&model) + 30 && compute_accuracy(&next, &table) > compute_accuracy(&model, &table)
        );
        model = Model::from_bytes(&next.to_bytes()).unwrap();
    }
}

#[test]
fn boosting_stops_early_on_validation_loss() {
    let (model, log) = fit(
        &make_noisy_flows(2000, 3),
        &make_recipe("type = 'boosted', rounds = 500, patience = 5"),
        &FitOptions::default(),
    )
    .unwrap();
    let (losses, tree_count) = (
        &log[0].pipeline.curves[0].validation,
        model.stage_models()[0].pipeline.learner().ensemble().unwrap().trees.len(),
    );
    assert!(losses.len() == tree_count + 5 && losses.iter().all(|loss| *loss >= losses[tree_count - 1]));
}

#[test]
fn corrupted_model_file_is_rejected_or_predicts_safely() {
    let table = make_flows(200, 4);
    let recipe =
        Recipe::parse("", "steps = [{ type = 'pca', keep = 3 }]\nlearner = { type = 'boosted', rounds = 2 }").unwrap();
    let bytes = fit_model(&table, &recipe, Task::TwoStage).to_bytes();
    let body = bytes.len() - 4;
    assert!(Model::from_bytes(&bytes[..body]).unwrap_err().to_string().contains("damaged"));
    for (offset, bit_mask) in (0..body).flat_map(|offset| [(offset, 1), (offset, 0x40)]) {
        let mut changed = bytes.clone();
        changed[offset] ^= bit_mask;
        assert!(Model::from_bytes(&changed).is_err());
        let checksum = crc32fast::hash(&changed[..body]);
        changed[body..].copy_from_slice(&checksum.to_le_bytes());
        if let Ok(model) = Model::from_bytes(&changed) {
            let probabilities = model.predict_proba(&table.columns).unwrap_or_default();
            assert!(
                probabilities.chunks(model.classes.len()).all(|row| model.predict_class(row) < model.classes.len())
            );
        }
    }
}

#[test]
fn split_search_reaches_the_last_column_of_a_wide_table() {
    let column =
        |c: u32| Column::numeric(c.to_string(), (0..300_u32).map(|row| ((row * (2 * c + 1)) % 601) as f32).collect());
    let mut table = make_single_column_table((0..300).map(|row| (row * row % 307) as f32).collect(), |_, x| x > 150.0);
    table.columns.splice(..0, (0..520).map(column));
    let model = fit_model(&table, &make_recipe("type = 'boosted', rounds = 1, depth = 1, rate = 1"), Task::Binary);
    assert_eq!(compute_accuracy(&model, &table), 1.0);
}
