//! The built-in network recipes, and custom ones.

use std::path::PathBuf;

use crate::{TestDirectory, generate_table, get_accuracy};

const NETWORKS: &str = "cnn-mlp cnn autoencoder dnn edge-cnn1 edge-cnn2 edge-dnn1 edge-dnn2 edge-dnn3 bagging mlp \
    rt-cnn1 rt-cnn2 rt-cnn3 rt-cnn4 rt-cnn5a rt-cnn5b rt-cnn6 light-cnn neural-forest cnn-forest hourglass \
    cnn-lstm transformer";

#[test]
fn every_recipe_learns_both_stages_and_predicts_from_its_file() {
    let directory = TestDirectory::new(500);
    directory.write("new.csv", &generate_table(70, 2));
    for recipe in NETWORKS.split(' ') {
        let batch_key = if recipe == "bagging" { "members.*.learner.batch" } else { "batch" };
        directory.run(&format!("train rows.csv -o m --recipe {recipe} --epochs 10 --set learner.{batch_key}=16"));
        let result = directory.run_json("evaluate m new.csv");
        assert!(get_accuracy(&result) > 0.9, "{recipe}: {}", get_accuracy(&result));
    }
}

#[test]
fn cnn_mlp_learns_every_task() {
    let directory = TestDirectory::new(400);
    for task in ["binary", "multiclass", "attack-type"] {
        let result = directory
            .run_json(&format!("train rows.csv -o m --recipe cnn-mlp --task {task} --epochs 5 --set learner.batch=16"));
        assert!(get_accuracy(&result) > 0.9 && result["epochs"] == 5, "{task}: {result}");
    }
}

#[test]
fn model_file_depends_on_seed_but_not_thread_count() {
    let directory = TestDirectory::new(400);
    let [alternative, three, other] = ["--threads 1", "--threads 3", "--seed 1"].map(|option| {
        directory.run(&format!("train rows.csv -o m --recipe cnn-mlp --epochs 1 {option}"));
        directory.read("m")
    });
    assert!(alternative == three && alternative != other);
}

#[test]
fn neural_forest_reports_all_four_selections() {
    let result =
        TestDirectory::new(400).run_json("train rows.csv -o m --recipe neural-forest --task binary --epochs 2");
    let alternatives = result["stages"][0]["alternatives"].as_array().unwrap();
    assert_eq!(
        alternatives.iter().map(|alternative| &alternative["name"]).collect::<Vec<_>>(),
        ["pca", "lasso", "anova", "forest"]
    );
    assert_eq!(alternatives.iter().filter(|alternative| alternative["chosen"] == true).count(), 1);
}

#[test]
fn documented_custom_recipe_learns() {
    let manual = include_str!("../../docs/networks.md");
    let directory = TestDirectory::new(500);
    directory.write("own.toml", manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap());
    assert!(get_accuracy(&directory.run_json("train rows.csv -o m --recipe own.toml")) > 0.95);
}

#[test]
fn layer_errors_identify_the_layer() {
    let directory = TestDirectory::new(100);
    for (layers, expected) in [
        ("{ type = 'dense', units = 4 }, { type = 'max-pool' }", "layer 2 (`max-pool`)"),
        ("{ type = 'dense', unit = 4 }", "unknown field `unit`"),
        ("{ type = 'capsule' }", "expected one of `dense`"),
    ] {
        directory.write("own.toml", &format!("learner = {{ type = 'network', layers = [{layers}] }}"));
        let error = directory.run_failing("train rows.csv -o m --recipe own.toml");
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn divergence_fails_with_a_hint_and_keeps_the_old_model() {
    let directory = TestDirectory::new(400);
    directory.write("m", "the old model");
    let error = directory.run_failing("train rows.csv -o m --recipe mlp --set learner.rate=1e9");
    assert!(error.contains("diverged in epoch 1") && error.contains("lower `rate`"), "{error}");
    assert_eq!(directory.read("m"), b"the old model");
}

#[test]
fn training_warm_starts_from_a_saved_model() {
    let directory = TestDirectory::new(1000);
    directory.write("few.csv", &generate_table(60, 2));
    directory.run("train rows.csv -o first --recipe mlp --epochs 10");
    let minimal_training = "--epochs 1 --set learner.rate=1e-5";
    directory.run(&format!("train few.csv -o further --from first {minimal_training}"));
    directory.run(&format!("train few.csv -o fresh --recipe mlp {minimal_training}"));
    let [fine_tuned, fresh] =
        ["further", "fresh"].map(|model| get_accuracy(&directory.run_json(&format!("evaluate {model} rows.csv"))));
    assert!(fine_tuned > 0.98 && fresh < 0.9, "{fine_tuned}, {fresh}");
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn networks_learn_real_tables() {
    let tables = PathBuf::from(std::env::var_os("FLOWWARDEN_DATA").expect("FLOWWARDEN_DATA is not set")).join("tables");
    let directory = TestDirectory::new(0);
    for (file, recipe, min_accuracy) in
        [("rt-iot2022/RT_IOT2022.csv.gz", "mlp", 0.95), ("nsl-kdd/KDDTest+.txt.gz", "edge-cnn1", 0.9)]
    {
        std::fs::copy(tables.join(file), directory.0.path().join("real")).unwrap();
        let result = directory.run_json(&format!("train real -o m --recipe {recipe} --task binary --epochs 3"));
        assert!(get_accuracy(&result) > min_accuracy, "{recipe} on {file}: {}", get_accuracy(&result));
    }
}
