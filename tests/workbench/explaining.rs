//! `explain`.

use serde_json::Value;

use crate::{TestDirectory, generate_flows};

fn to_numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[test]
fn row_explanation_uses_input_columns_and_ignores_other_rows() {
    let directory = TestDirectory::new();
    directory.write("one.csv", &generate_flows(3..4).replace("Scan", ""));
    for (recipe, method_description, methods) in [("boosted", "exact TreeSHAP", 2), ("mlp", "SHAP, sampled", 3)] {
        directory.run(&format!("train flows.csv -o m --recipe {recipe}"));
        let text = directory.run("explain m flows.csv --row 3");
        assert!(text.starts_with("Row 3: Scan\n") && text.contains(method_description), "{text}");
        let first = text.lines().skip_while(|line| !line.contains("Contribution")).nth(1).unwrap();
        assert_eq!(first.split_whitespace().take(2).collect::<Vec<_>>(), ["proto", "icmp"], "{text}");
        for method in &["shap", "lime", "lrp"][..methods] {
            let [in_table, in_own_file] = ["flows.csv --row 3", "one.csv"]
                .map(|rows| directory.run_json(&format!("explain m {rows} --method {method}")));
            assert_eq!(in_table["rows"][0]["contributions"], in_own_file["rows"][0]["contributions"]);
            assert_eq!(in_own_file["ranking"][0]["column"], "proto", "{method}");
        }
    }
}

#[test]
fn table_explanation_has_ranking_report_and_additive_contributions() {
    let directory = TestDirectory::new();
    directory.run("train flows.csv -o m");
    let result = directory.run_json("explain m flows.csv --report why.html --retrain 2 --rows 50");
    assert_eq!(result["rows"].as_array().unwrap().len(), 50);
    assert!(result["agreement"][0]["rank_correlation"].as_f64().unwrap() > 0.9, "{}", result["agreement"]);
    let mut kept: Vec<_> =
        result["retrained"]["columns"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    kept.sort_unstable();
    assert_eq!((kept, &result["retrained"]["top"]["accuracy"]), (vec!["orig_pkts", "proto"], &1.0.into()));
    let page = directory.read("why.html");
    assert!(
        ["Each row's contributions", "From the base to the output", "SHAP and LIME"]
            .iter()
            .all(|part| page.contains(part))
    );

    let csv = directory.run("explain m flows.csv --format csv");
    assert_eq!(csv.lines().next(), Some("row,prediction,output,base,duration,orig_pkts,proto,ttl"));
    assert_eq!(csv.lines().count(), 701);
    for line in csv.lines().skip(1) {
        let cells: Vec<f64> = line.split(',').skip(2).map(|cell| cell.parse().unwrap()).collect();
        assert!(
            (cells[0] - cells[1..].iter().sum::<f64>()).abs() < 1e-3 && (cells[0] < 0.0) == line.contains("Normal"),
            "{line}"
        );
    }
    assert_eq!(csv, directory.run("explain m flows.csv --format csv --threads 1"));

    let [flood, scan] =
        ["--kind", "--class SCAN"].map(|target| directory.run_json(&format!("explain m flows.csv --row 1 {target}")));
    assert_eq!(flood["rows"][0]["explained"], "Flood");
    let opposite: Vec<f64> =
        to_numbers(&scan["rows"][0]["contributions"]).iter().map(|contribution| -contribution).collect();
    assert_eq!(to_numbers(&flood["rows"][0]["contributions"]), opposite);
}

#[test]
fn invalid_explain_requests_fail_with_the_cause() {
    let directory = TestDirectory::new();
    directory.run("train flows.csv -o m");
    directory.write("other.csv", "a,b\n1,2\n");
    directory.assert_fails("explain m flows.csv --method lrp", "LRP explains networks");
    directory.assert_fails("explain m flows.csv --row 700", "run from 0 to 699");
    directory.assert_fails("explain m flows.csv --class worm", "its classes are");
    directory.assert_fails("explain m flows.csv --method lime --samples 3", "at least 16");
    directory.assert_fails("explain m other.csv", "other.csv has no column `duration`");
    directory.assert_fails("explain m flows.csv --report m", "also an input");
}

#[test]
fn every_learner_is_explained_and_lrp_names_an_unsupported_layer() {
    let directory = TestDirectory::new();
    for recipe in ["svm", "naive-bayes", "extra-trees", "stacking", "cnn-lstm --epochs 10 --set learner.batch=16"] {
        directory.run(&format!("train flows.csv -o m --recipe {recipe}"));
        assert_eq!(directory.run_json("explain m flows.csv --row 3")["ranking"][0]["column"], "proto", "{recipe}");
    }
    directory.assert_fails("explain m flows.csv --row 3 --method lrp", "no rule for the layer `lstm`");
    let text = directory.run("shrink m flows.csv -o small --methods prune,int8");
    assert!(text.contains("the layer `lstm` cannot be pruned"), "{text}");
}
