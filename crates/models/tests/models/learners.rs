//! The suite that every learner passes.

use flowwarden_models::steps::Transform;
use flowwarden_models::{Error, Matrix, Model, Pipeline, Recipe, Scorer, Task};
use flowwarden_tables::Column;

use crate::data::{compute_accuracy, fit_model, make_flows, to_row_major};

/// A small recipe of each learner.
const LEARNER_RECIPES: &[&str] = &[
    "learner = { type = 'boosted', rounds = 20, column_share = 0.8, row_share = 0.8 }",
    "learner = { type = 'forest', trees = 15 }",
    "learner = { type = 'extra-trees', trees = 15 }",
    "learner = { type = 'tree' }",
    "base = 'naive-bayes'",
    "base = 'svm'\nlearner.max_rows = 800",
    "learner = { type = 'stacking', folds = 2, members = ['tree', 'naive-bayes'] }",
    "steps = [{ type = 'standard' }]\nlearner = { type = 'logistic', iterations = 50 }",
    "steps = [{ type = 'min-max' }]\nlearner = { type = 'knn', weights = 'distance' }",
    "learner = { type = 'bagging', members = ['tree', 'knn', { base = 'forest', learner = { trees = 5 } }] }",
    "steps = [{ type = 'standard' }]\nlearner = { type = 'network', batch = 32, rate = 0.01, layers = [{ type = 'dense', units = 32 }, { type = 'relu' }] }",
    "base = 'open-set'\nthreshold = 0.5\nlearner.supervised = { base = 'boosted', learner = { rounds = 20 } }",
];

fn parse_recipes() -> impl Iterator<Item = Recipe> {
    LEARNER_RECIPES.iter().map(|text| Recipe::parse(text, text).unwrap())
}

#[test]
fn learns_every_task_with_normalized_probabilities() {
    let (train_table, test_table) = (make_flows(800, 1), make_flows(400, 2));
    for recipe in parse_recipes() {
        for task in Task::ALL {
            let model = fit_model(&train_table, &recipe, task);
            // One Gaussian per column fits a side that consists of two classes only roughly.
            let min_accuracy =
                if recipe.name() == "base = 'naive-bayes'" && task != Task::Multiclass { 0.7 } else { 0.97 };
            let accuracy = compute_accuracy(&model, &test_table);
            assert!(accuracy > min_accuracy, "{} on {task}: {accuracy}", recipe.name());
            for row in model.predict_proba(&test_table.columns).unwrap().chunks(model.classes.len()) {
                assert!((row.iter().sum::<f32>() - 1.0).abs() < 1e-4 && row.iter().all(|p| *p >= 0.0), "{row:?}");
            }
        }
    }
}

#[test]
fn seed_determines_the_model_file_for_any_thread_count() {
    let mut table = make_flows(20_000, 3);
    // Label noise keeps large nodes impure, so that they are grown in parallel.
    table.labels.iter_mut().step_by(50).for_each(|label| *label = (*label + 2) % 4);
    for recipe in parse_recipes() {
        let table = if recipe.name().contains("network") { &make_flows(600, 3) } else { &table };
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| fit_model(table, &recipe, Task::TwoStage).to_bytes())
        });
        assert!(one == three, "{}", recipe.name());
    }
}

#[test]
fn serialization_round_trips() {
    let table = make_flows(600, 4);
    for recipe in parse_recipes() {
        let model = fit_model(&table, &recipe, Task::TwoStage);
        let loaded = Model::from_bytes(&model.to_bytes()).unwrap();
        assert_eq!(loaded.predict_proba(&table.columns).unwrap(), model.predict_proba(&table.columns).unwrap());
        assert!(loaded.to_bytes() == model.to_bytes());
    }
}

#[test]
fn columns_and_categories_are_matched_by_name() {
    let table = make_flows(600, 5);
    for recipe in parse_recipes() {
        let model = fit_model(&table, &recipe, Task::Multiclass);
        let mut columns = table.columns.clone();
        columns[0].field.name = " RATE ".into();
        columns[2] =
            Column::categorical("proto", ["UDP", "TCP", "ICMP"], columns[2].values.iter().map(|v| 2.0 - v).collect());
        columns.reverse();
        assert_eq!(model.predict_proba(&columns).unwrap(), model.predict_proba(&table.columns).unwrap());
        columns.pop();
        assert!(matches!(model.predict_proba(&columns), Err(Error::MissingColumns(names)) if names == ["rate"]));
    }
}

#[test]
fn extreme_and_unseen_values_give_valid_probabilities() {
    let extremes = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 0.0];
    let mut columns = make_flows(extremes.len(), 6).columns;
    columns.iter_mut().for_each(|column| column.values = extremes.to_vec());
    columns[2] = Column::categorical("proto", ["sctp"], vec![0.0, f32::NAN, 0.0, 0.0, 0.0, 0.0]);
    for recipe in parse_recipes() {
        let probabilities = fit_model(&make_flows(600, 6), &recipe, Task::TwoStage).predict_proba(&columns).unwrap();
        assert!(probabilities.chunks(4).all(|row| (row.iter().sum::<f32>() - 1.0).abs() < 1e-4), "{}", recipe.name());
    }
}

#[test]
fn scorer_matches_the_model_for_any_batch_size() {
    let table = make_flows(700, 7);
    let rows = to_row_major(&table);
    for (recipe, task) in
        parse_recipes().flat_map(|r| [Task::Binary, Task::Multiclass, Task::TwoStage].map(|t| (r.clone(), t)))
    {
        let model = fit_model(&table, &recipe, task);
        let expected = model.predict_proba(&table.columns).unwrap();
        let mut scorer = Scorer::new(model, &table.fields()).unwrap();
        let (mut attack_probabilities, mut attack_classes, mut batch_probabilities) =
            (Vec::new(), Vec::new(), Vec::new());
        scorer.predict_attack_probabilities(&rows, &mut attack_probabilities);
        scorer.predict_attack_classes(&rows, &mut attack_classes);
        let count = scorer.attack_class_names().len();
        for ((expected, attack_probabilities), attack_classes) in
            expected.chunks(2 * count).zip(&attack_probabilities).zip(attack_classes.chunks(count))
        {
            assert!(
                expected[count..]
                    .iter()
                    .zip(attack_classes)
                    .all(|(p, attack_class)| (p - attack_probabilities * attack_class).abs() < 1e-5)
            );
        }
        for size in [1, 9, 300] {
            for (batch, attack_probabilities) in
                rows.chunks(size * table.columns.len()).zip(attack_probabilities.chunks(size))
            {
                scorer.predict_attack_probabilities(batch, &mut batch_probabilities);
                assert_eq!(batch_probabilities, attack_probabilities, "{} in batches of {size}", recipe.name());
            }
        }
    }
}

#[test]
fn folding_scaling_into_a_network_preserves_probabilities() {
    let mut table = make_flows(600, 8);
    // Like a timestamp: its mean is a million times its standard deviation.
    table.columns[4].values = table.columns[0].values.iter().map(|rate| 1e8 + 8.0 * rate.round()).collect();
    let first_layers = ["{ type = 'dense', units = 16 }", "{ type = 'batch-norm' }", "{ type = 'conv', filters = 4 }"];
    for (scaling, first_layer) in
        ["standard", "min-max", "robust"].into_iter().flat_map(|own| first_layers.map(|one| (own, one)))
    {
        let text =
            format!("steps = [{{ type = '{scaling}' }}]\nlearner = {{ type = 'network', layers = [{first_layer}] }}");
        let model = fit_model(&table, &Recipe::parse("scaled", &text).unwrap(), Task::Multiclass);
        let (pipeline, x) = (&model.stage_models()[0].pipeline, Matrix::from_columns(&table.columns));
        let scaled = Transform::apply_all(pipeline.transforms(), x.clone());
        let unfolded =
            Pipeline::new(scaled.column_count(), Vec::new(), pipeline.learner().clone(), pipeline.class_count);
        let (folded, expected) = (pipeline.predict(&x), unfolded.predict(&scaled));
        assert!(folded.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{text}");
        // Only rounding differences show that the scaling was folded into the weights.
        assert_eq!(folded == expected, first_layer.contains("conv"), "{text}");
    }
}
