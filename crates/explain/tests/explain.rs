//! Each method against the definition of what it estimates, and on every kind of model.

use flowwarden_explain::{Explainer, ExplainerSettings, ExplanationMethod, Explanations, Target, Unit};
use flowwarden_models::math::new_rng;
use flowwarden_models::steps::Transform;
use flowwarden_models::trees::Tree;
use flowwarden_models::{FitOptions, Matrix, Model, Recipe, Task, TrainingControl, fit};
use flowwarden_tables::{Class, Column, Table};
use rand::RngExt;
use rand::seq::SliceRandom;

const WIDTH: usize = 8;
const NETWORK: &str = "type = 'network', epochs = 12, rate = 0.02, batch = 32, layers = [{ type = 'dense', units = 16 }, { type = 'relu' }]";

/// A flood has a high rate and a small size together, and a scan is ICMP. The other columns are noise.
fn make_flows(rows: usize, seed: u64) -> Table {
    let mut rng = new_rng(seed, 0);
    let mut values: Vec<Vec<f32>> = (0..WIDTH).map(|_| (0..rows).map(|_| rng.random()).collect()).collect();
    values[2].iter_mut().for_each(|value| *value = (*value * 4.0).floor());
    values[3].iter_mut().step_by(9).for_each(|value| *value = f32::NAN);
    let label =
        |row: usize| if values[2][row] == 0.0 { 2 } else { u32::from(values[0][row] > 0.5 && values[1][row] < 0.6) };
    let labels = (0..rows).map(label).collect();
    let column = |(index, values)| match index {
        2 => Column::categorical("proto", ["icmp", "sctp", "tcp", "udp"], values),
        _ => Column::numeric(format!("x{index}"), values),
    };
    let classes = vec![Class::benign("benign"), Class::attack("flood"), Class::attack("scan")];
    Table::new(values.into_iter().enumerate().map(column).collect(), classes, labels).unwrap()
}

fn train(steps: &str, learner: &str, task: Task) -> Model {
    let recipe = Recipe::parse("test", &format!("steps = [{steps}]\nlearner = {{ {learner} }}")).unwrap();
    fit(&make_flows(1500, 1), &recipe, &FitOptions { task, seed: 1, ..FitOptions::default() }).unwrap().0
}

fn explain(model: &Model, x: &Matrix, method: ExplanationMethod, target: Target, samples: usize) -> Explanations {
    let mut explainer =
        Explainer::new(model, &model.background_rows, ExplainerSettings { method, target, samples, seed: 3 }).unwrap();
    explainer.explain(x, &TrainingControl::default()).unwrap()
}

fn attack_probabilities(model: &Model, rows: &[f32]) -> Vec<f32> {
    let probabilities = model.stage_models()[0].pipeline.predict(&Matrix::from_row_major(rows, WIDTH));
    probabilities.chunks(2).map(|pair| pair[1]).collect()
}

/// Shapley values by their definition, from the value of every coalition of columns.
fn brute_force_shapley(value_function: impl Fn(usize) -> f32) -> Vec<f32> {
    let (coalition_values, factorial): (Vec<f32>, _) =
        ((0..1 << WIDTH).map(value_function).collect(), |n: usize| (1..=n).product::<usize>() as f32);
    let shapley_value = |column: usize| {
        let gain = |coalition: usize| {
            let size = coalition.count_ones() as usize;
            factorial(size) * factorial(WIDTH - 1 - size) / factorial(WIDTH)
                * (coalition_values[coalition | 1 << column] - coalition_values[coalition])
        };
        (0..1 << WIDTH).filter(|coalition| coalition >> column & 1 == 0).map(gain).sum()
    };
    (0..WIDTH).map(shapley_value).collect()
}

/// The mean prediction when the columns outside `coalition` are taken from each background row in turn.
fn coalition_value(model: &Model, row: &[f32], coalition: usize) -> f32 {
    let mixed = model
        .background_rows
        .iter()
        .enumerate()
        .map(|(index, &other)| if coalition >> (index % WIDTH) & 1 == 1 { row[index % WIDTH] } else { other });
    let predictions = attack_probabilities(model, &mixed.collect::<Vec<_>>());
    predictions.iter().sum::<f32>() / predictions.len() as f32
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert!(!actual.is_empty() && actual.len() == expected.len(), "{actual:?}\n{expected:?}");
    assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < tolerance), "{actual:?}\n{expected:?}");
}

#[test]
fn tree_shap_matches_brute_force_with_one_hot_features_grouped() {
    fn expected_value(tree: &Tree, links: &[usize], node: usize, known: &dyn Fn(usize) -> Option<f32>) -> f32 {
        let Some((feature, rule, point)) = tree.get_split(node) else { return tree.values[links[node] * 2 + 1] };
        let children = [node + 1, links[node]];
        match known(feature) {
            Some(value) => expected_value(tree, links, children[usize::from(rule.goes_right(value, point))], known),
            None => children
                .iter()
                .map(|&child| tree.covers[child] / tree.covers[node] * expected_value(tree, links, child, known))
                .sum(),
        }
    }
    let model = train("{ type = 'one-hot' }", "type = 'forest', trees = 3, column_share = 0.2", Task::Binary);
    let (pipeline, x) = (&model.stage_models()[0].pipeline, Matrix::from_columns(&make_flows(6, 2).columns));
    let (actual, features) = (
        explain(&model, &x, ExplanationMethod::Shap, Target::Attack, 0),
        Transform::apply_all(pipeline.transforms(), x.clone()),
    );
    let source_column = |feature: usize| if feature < 2 { feature } else { feature.saturating_sub(3).max(2) };
    assert_eq!((actual.method_description.as_str(), actual.unit), ("exact TreeSHAP", Unit::Probability));
    for row in 0..x.row_count() {
        let value_function = |coalition: usize| {
            let known =
                |feature: usize| (coalition >> source_column(feature) & 1 == 1).then(|| features.column(feature)[row]);
            pipeline
                .learner()
                .ensemble()
                .unwrap()
                .trees
                .iter()
                .map(|tree| expected_value(tree, &tree.compute_links(), 0, &known))
                .sum()
        };
        assert_close(actual.row(row), &brute_force_shapley(value_function), 1e-5);
    }
}

#[test]
fn sampled_shap_approximates_brute_force_with_and_without_pca() {
    for steps in ["{ type = 'standard' }", "{ type = 'standard' }, { type = 'pca', variance = 1.0 }"] {
        let (model, x) = (train(steps, NETWORK, Task::Binary), Matrix::from_columns(&make_flows(4, 2).columns));
        let actual = explain(&model, &x, ExplanationMethod::Shap, Target::Attack, 50_000);
        for (index, row) in x.to_row_major().chunks(WIDTH).enumerate() {
            let expected = brute_force_shapley(|coalition| coalition_value(&model, row, coalition));
            assert_close(actual.row(index), &expected, 0.01);
            assert_close(&[actual.row(index).iter().sum()], &[expected.iter().sum()], 1e-4);
        }
    }
}

#[test]
fn lime_finds_the_coefficients_of_an_additive_model() {
    let model = train("", "type = 'forest', trees = 20, depth = 1", Task::Binary);
    let x = Matrix::from_columns(&make_flows(4, 2).columns);
    let actual = explain(&model, &x, ExplanationMethod::Lime, Target::Attack, 20_000);
    for (index, row) in x.to_row_major().chunks(WIDTH).enumerate() {
        let gain = |column: usize| coalition_value(&model, row, 1 << column) - coalition_value(&model, row, 0);
        assert_close(actual.row(index), &(0..WIDTH).map(gain).collect::<Vec<_>>(), 0.01);
        assert_close(
            &[actual.base_values[index] + actual.row(index).iter().sum::<f32>()],
            &actual.outputs[index..=index],
            0.02,
        );
    }
}

/// Without a hidden layer, the relevance that the inputs do not receive is the score at the center, plus the 1% that ε
/// absorbs.
#[test]
fn lrp_conserves_relevance_through_preprocessing() {
    let steps = "{ type = 'log' }, { type = 'pca', keep = 8 }, { type = 'standard' }, { type = 'select', by = 'anova', keep = 6 }";
    let model = train(steps, "type = 'network', epochs = 5, rate = 0.05", Task::Binary);
    let actual =
        explain(&model, &Matrix::from_columns(&make_flows(50, 2).columns), ExplanationMethod::Lrp, Target::Attack, 0);
    let centers: Vec<f32> =
        (0..50).map(|row| actual.outputs[row] - 1.01 * actual.row(row).iter().sum::<f32>()).collect();
    assert_close(&centers, &[centers[0]; 50], 1e-4);
    assert!(actual.importance()[2] > 0.3, "{:?}", actual.importance());
}

fn model_cases() -> [(&'static str, String, &'static [ExplanationMethod]); 7] {
    let (model_agnostic, members) = (&ExplanationMethod::ALL[..2], format!("{{ learner = {{ {NETWORK} }} }}"));
    [
        ("", "type = 'boosted', rounds = 20".into(), model_agnostic),
        ("", "type = 'forest', trees = 10".into(), model_agnostic),
        ("{ type = 'pca', variance = 1.0 }", "type = 'boosted', rounds = 20".into(), model_agnostic),
        ("", "type = 'logistic'".into(), model_agnostic),
        ("", "type = 'knn'".into(), model_agnostic),
        ("{ type = 'standard' }, { type = 'pca', variance = 1.0 }", NETWORK.into(), &ExplanationMethod::ALL),
        (
            "{ type = 'standard' }",
            format!("type = 'bagging', vote = 'average', members = [{members}, {members}]"),
            &ExplanationMethod::ALL,
        ),
    ]
}

#[test]
fn contributions_sum_to_the_output_for_every_learner_task_and_target() {
    let table = make_flows(20, 2);
    let x = Matrix::from_columns(&table.columns);
    for ((steps, learner, methods), task) in
        model_cases().into_iter().flat_map(|case| Task::ALL.map(|task| (case.clone(), task)))
    {
        let model = train(steps, &learner, task);
        let probabilities = model.predict_proba(&table.columns).unwrap();
        for (&method, target) in methods
            .iter()
            .flat_map(|method| [Target::Attack, Target::AttackType, Target::Class(1)].map(|t| (method, t)))
        {
            let (actual, single_row) =
                (explain(&model, &x, method, target, 100), explain(&model, &x.take_rows(&[7]), method, target, 100));
            assert_close(single_row.row(0), actual.row(7), 1e-5);
            for (row, probabilities) in probabilities.chunks(model.classes.len()).enumerate() {
                let (total, output) =
                    (actual.base_values[row] + actual.row(row).iter().sum::<f32>(), actual.outputs[row]);
                assert!(
                    method == ExplanationMethod::Lime || (total - output).abs() < 1e-4,
                    "{learner} {task} {method:?} {target:?}"
                );
                let is_binary_stage = target == Target::Attack && matches!(task, Task::Binary | Task::TwoStage);
                if is_binary_stage && !(method == ExplanationMethod::Lrp && learner.contains("bagging")) {
                    let probability = if actual.unit == Unit::LogOdds { 1.0 / (1.0 + (-output).exp()) } else { output };
                    assert_close(&[probability], &[model.attack_probability(probabilities)], 1e-4);
                }
            }
        }
    }
}

#[test]
fn ablating_top_columns_lowers_the_output_more_than_random_ones() {
    let table = make_flows(200, 2);
    let x = Matrix::from_columns(&table.take(&table.rows_where(|_, class| !class.benign)).columns);
    let (benign, mut rng) = ([0.2, 0.8, 2.0, 0.5, 0.5, 0.5, 0.5, 0.5], new_rng(5, 0));
    for (steps, learner, methods) in model_cases() {
        let model = train(steps, &learner, Task::Binary);
        let probability_drop = |removed: &mut dyn FnMut(usize) -> Vec<usize>| {
            let mut rows = x.to_row_major();
            for (index, row) in rows.chunks_mut(WIDTH).enumerate() {
                removed(index).into_iter().take(2).for_each(|column| row[column] = benign[column]);
            }
            let [before, after] =
                [x.to_row_major(), rows].map(|rows| attack_probabilities(&model, &rows).iter().sum::<f32>());
            (before - after) / x.row_count() as f32
        };
        let random_drop = probability_drop(&mut |_| {
            let mut columns = Vec::from_iter(0..WIDTH);
            columns.shuffle(&mut rng);
            columns
        });
        for &method in methods {
            let actual = explain(&model, &x, method, Target::Attack, 500);
            let ranked_drop = probability_drop(&mut |row| {
                actual.rank_row(row).into_iter().filter(|&column| actual.row(row)[column] > 0.0).collect()
            });
            assert!(
                ranked_drop > 1.5 * random_drop && ranked_drop > 0.4,
                "{learner} {method:?}: {ranked_drop} against {random_drop}"
            );
        }
    }
}
