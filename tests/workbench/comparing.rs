//! External predictions and significance tests in `compare`, and the evasion test.

use serde_json::json;

use crate::{CLASSES, TestDirectory};

#[test]
fn external_predictions_are_a_row_of_the_comparison() {
    let directory = TestDirectory::without_duplicates();
    let predictions: String = (0..600).map(|row| CLASSES[row % 4].replace("Scan", "Normal") + "\n").collect();
    (0..3).for_each(|seed| directory.write(&format!("theirs-{seed}.csv"), &format!("prediction\n{predictions}")));
    let arguments = "compare flows.csv --recipes tree,naive-bayes --predictions paper=theirs-{seed}.csv --seeds 3";
    let result = directory.run_json(arguments);
    assert_eq!(["tree", "paper"].map(|name| &result["summary"][name]["accuracy"]["mean"]), [1.0, 0.75]);
    let text = directory.run(arguments);
    assert!(["McNemar", "Friedman", "Holm", "MCC"].iter().all(|part| text.contains(part)), "{text}");
    directory.assert_fails(&arguments.replace("{seed}", "0"), "there are several seeds");
    directory.assert_fails(&arguments.replace("--seeds 3", "--seeds 4"), "theirs-3.csv");
}

#[test]
fn evasion_lowers_recall_only_through_columns_that_the_model_uses() {
    let directory = TestDirectory::new();
    let result = directory.run_json("train flows.csv -o model --recipe tree --evasion-columns orig_pkts,ttl");
    let get_case =
        |index: usize| ["columns", "recall_before", "recall_after"].map(|key| &result["evasion"][index][key]);
    assert_eq!(
        json!([0, 1, 2].map(get_case)),
        json!([[["orig_pkts"], 1.0, 0.5], [["ttl"], 1.0, 1.0], [["orig_pkts", "ttl"], 1.0, 0.5]])
    );
    directory.assert_fails("evaluate model flows.csv --evasion", "--evasion-columns");
    directory.assert_fails("evaluate model flows.csv --evasion-columns window", "no feature `window`");
}
