//! `shrink`.

use serde_json::Value;

use crate::{TestDirectory, generate_flows};

const WIDE_RECIPE: &str = "steps = [{ type = 'standard' }]
[learner]
type = 'network'
epochs = 8
batch = 32
layers = [
    { type = 'conv', filters = 64 }, { type = 'batch-norm' }, { type = 'relu' }, { type = 'conv', filters = 64 }, { type = 'relu' },
    { type = 'dense', units = 256 }, { type = 'relu' },
]";

fn get_metric(result: &Value, phase: &str, name: &str) -> f64 {
    result[phase][name].as_f64().unwrap()
}

#[test]
fn each_method_reduces_size_and_preserves_predictions() {
    let directory = TestDirectory::new();
    directory.write("wide.toml", WIDE_RECIPE);
    directory.run("train flows.csv -o big --recipe wide.toml");
    let predictions = directory.run("predict big flows.csv");
    for (methods, kept, min_ratio) in
        [("int8", "the original, int8", 3.0), ("prune", "pruned to", 20.0), ("distil", "distilled", 20.0)]
    {
        let result = directory.run_json(&format!("shrink big flows.csv -o small --methods {methods} --steps 1500"));
        let chosen: Vec<_> =
            result["tried"].as_array().unwrap().iter().filter(|candidate| candidate["kept"] == true).collect();
        assert!(
            chosen.len() == 2 && chosen.iter().all(|candidate| candidate["name"].as_str().unwrap().starts_with(kept)),
            "{chosen:?}"
        );
        assert!(
            get_metric(&result, "before", "model_bytes") > min_ratio * get_metric(&result, "after", "model_bytes"),
            "{result}"
        );
        assert!(get_metric(&result, "before", "memory_bytes") > get_metric(&result, "after", "memory_bytes"));
        assert_eq!(directory.run("predict small flows.csv"), predictions, "{methods}");
        assert_eq!(directory.run_json("explain small flows.csv --row 3")["ranking"][0]["column"], "proto");
    }
    directory.assert_fails("train flows.csv --from small -o further", "was shrunk");
}

#[test]
fn distillation_is_deterministic_and_a_tiny_model_is_unchanged() {
    let directory = TestDirectory::new();
    directory.run("train flows.csv -o big --recipe forest --task multiclass");
    let text = directory.run("shrink big flows.csv -o small --steps 500 --threads 1");
    assert!(
        ["Recall of Scan", "Size (bytes)", "Latency", "Memory", "Estimated energy"]
            .iter()
            .all(|line| text.contains(line)),
        "{text}"
    );
    directory.run("shrink big flows.csv -o again --steps 500 --threads 3");
    assert!(
        directory.read("small") == directory.read("again")
            && directory.read("small").len() * 3 < directory.read("big").len()
    );
    directory.assert_fails("shrink big flows.csv -o none --methods int8", "need a network");

    directory.run("train flows.csv -o tiny --recipe tree --task multiclass");
    directory.run("shrink tiny flows.csv -o same --steps 100");
    assert_eq!(directory.read("same"), directory.read("tiny"));
}

#[test]
fn rare_class_is_preserved_by_default() {
    let directory = TestDirectory::new();
    // Only a nearest-neighbor model finds these rows: each differs from a benign row by 0.001.
    let normal = generate_flows((0..2400).step_by(300));
    let rare = normal.lines().skip(1).map(|line| line.replace(",60,Normal", ",60.001,Worm") + "\n").collect::<String>();
    directory.write("rare.csv", &(generate_flows(0..3000) + &rare));
    directory.run("train rare.csv -o big --recipe knn --task multiclass --set learner.neighbours=1");
    let shrink = "shrink big rare.csv -o small --methods distil --steps 300 --max-loss 20";
    let result = directory.run_json(shrink);
    let candidates = result["tried"].as_array().unwrap();
    assert!(
        candidates[0]["fault"] == "weaker on `Worm`"
            && directory.run("predict small rare.csv").matches("Worm").count() >= 7,
        "{candidates:?}"
    );
    assert_eq!(directory.run_json(&format!("{shrink} --allow-class-loss"))["lost"][0], "Worm");
    directory.assert_fails("shrink big flows.csv -o small", "no rows of `Worm`");
}
