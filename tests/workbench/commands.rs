//! Each command, on a small synthetic table.

use serde_json::json;

use crate::{CLASSES, TestDirectory, generate_flows};

#[test]
fn default_training_predicts_every_row_in_order() {
    let directory = TestDirectory::new();
    let result = directory.run_json("train flows.csv -o model");
    assert_eq!(result["features"], json!(["duration", "orig_pkts", "proto", "ttl"]));
    let get_row_count = |key: &str| result["rows"][key].as_u64().unwrap();
    assert_eq!(["read", "duplicates", "distinct_train", "distinct_test"].map(get_row_count), [700, 100, 480, 120]);
    assert_eq!(get_row_count("train") + get_row_count("test"), 700);
    assert_eq!([&result["test"]["accuracy"], &result["test"]["macro_f1"]], [1.0, 1.0]);
    let baselines = &result["test"]["distinct"]["baselines"];
    assert_eq!([&baselines["majority"]["accuracy"], &baselines["single_feature"]["accuracy"]], [0.5, 0.75]);
    assert!(result["epochs"].is_u64() && result["seconds"]["fit"].is_f64() && result["seconds"]["resample"].is_f64());

    let expected = ["prediction"].into_iter().chain((0..700).map(|row| CLASSES[row % 4]));
    assert!(directory.run("predict model flows.csv").lines().eq(expected));
    let unlabelled = "TTL;Proto;duration;orig pkts\n60;ICMP;0,5;3\n61;sctp;;120\n";
    directory.command("predict model -").write_stdin(unlabelled).assert().success().stdout("prediction\nScan\nFlood\n");
    let detailed = directory.run("predict model flows.csv --probabilities");
    assert!(detailed.starts_with("prediction,attack_probability,p_Normal,p_Flood,p_Scan\nNormal,0.0"), "{detailed}");
}

#[test]
fn model_file_depends_on_seed_but_not_thread_count() {
    let directory = TestDirectory::new();
    for arguments in ["a --threads 1", "b --threads 3", "c --seed 1"] {
        directory.run(&format!("train flows.csv -o {arguments}"));
    }
    assert!(directory.read("a") == directory.read("b") && directory.read("a") != directory.read("c"));
}

#[test]
fn task_and_split_options_take_effect() {
    let directory = TestDirectory::new();
    directory.run("train flows.csv -o model --task binary");
    assert!(directory.run("predict model flows.csv").starts_with("prediction\nbenign\nattack\n"));
    assert_eq!(directory.run_json("train flows.csv -o model --task attack-type")["rows"]["distinct_test"], 60);
    let kept = directory.run_json("train flows.csv -o model --keep-duplicates");
    assert!(kept["rows"]["test"] == 140 && kept["rows"]["test_share_in_training"].as_f64() > Some(0.1));
    assert_eq!(directory.run_json("train flows.csv -o model --group src_ip")["split"], "by src_ip");
    directory.write("distinct.csv", &generate_flows(0..600));
    directory.run("train distinct.csv -o model --split time --save-split split.csv");
    assert!(directory.read("split.csv").contains("479,train\n480,test\n"));
    directory.write("later.csv", &generate_flows(600..800).replace("Scan", "Sweep"));
    let tested = directory.run_json("train flows.csv -o model --test later.csv");
    assert_eq!([&tested["test"]["accuracy"], &tested["test"]["binary"]["accuracy"]], [0.75, 1.0]);
}

#[test]
fn external_predictions_are_scored_on_a_saved_split() {
    let directory = TestDirectory::new();
    let trained =
        directory.run_json("train flows.csv -o model --recipe tree --set learner.depth=1 --save-split split.csv");
    directory.run("predict model flows.csv --probabilities -o theirs.csv");
    for arguments in ["model", "--predictions theirs.csv"] {
        let test = &directory.run_json(&format!("evaluate {arguments} flows.csv --load-split split.csv"))["test"];
        assert_eq!(
            [&test["confusion"], &test["binary"], &test["baselines"]],
            ["confusion", "binary", "baselines"].map(|key| &trained["test"][key])
        );
    }
    assert!(directory.run("evaluate model flows.csv").contains("About 80% of these distinct rows were trained on"));
    directory.write("few.csv", "row,prediction\n0,1\n");
    directory.assert_fails("evaluate --predictions few.csv flows.csv", "no prediction for row 1");
    directory.write("sides.csv", &format!("prediction\n{}", "0\n1\n".repeat(350)));
    assert_eq!(directory.run_json("evaluate --predictions sides.csv flows.csv")["test"]["accuracy"], 1.0);
}

#[test]
fn search_and_zero_day_results_are_reported() {
    let directory = TestDirectory::without_duplicates();
    directory
        .write("mine.toml", &(directory.run("recipes tree").replace("type = \"tree\"", "type = \"tree\"\ndepth = 1")));
    let result = directory
        .run_json("train flows.csv -o model --recipe mine.toml --search 3 --threshold youden --zero-day --noise 0.05");
    assert!(result["search"][0]["chosen"] == false && result["test"]["accuracy"] == 1.0);
    // The two attacks share no feature, so a binary stage that was not trained on one must miss it.
    assert_eq!(
        [&result["unseen"][0]["rows"], &result["unseen"][0]["caught"], &result["unseen"][1]["caught"]],
        [150, 0, 0]
    );
    assert_eq!(result["noised"][1], json!({ "side": "attack", "rows": 60, "right_before": 60, "right_after": 60 }));
}

#[test]
fn compare_writes_tables_plots_and_splits() {
    let directory = TestDirectory::without_duplicates();
    let printed = directory.run("compare flows.csv --recipes forest,tree --set tree:learner.depth=1 --seeds 2 --folds 3 -o out --format markdown");
    assert_eq!(printed, directory.read("out/tables.md"));
    let row = |start: &str| printed.lines().find(|line| line.replace(' ', "").starts_with(start)).is_some();
    assert!(
        row("|forest|100.00±0.00|") && row("|tree|75.00±0.00|") && row("|tree|Accuracy|-25.00±0.00|0|0|6|"),
        "{printed}"
    );
    assert_eq!(directory.read("out/runs.csv").lines().count(), 13);
    assert!(
        directory.read("out/tables.tex").contains("100.00 $\\pm$ 0.00")
            && directory.read("out/macro_f1.svg").starts_with("<svg")
    );
    assert_eq!(directory.run_json("train flows.csv -o model --load-split out/split-1-3.csv")["rows"]["test"], 200);
}

#[test]
fn only_a_portable_model_runs_on_another_data_set() {
    let directory = TestDirectory::new();
    directory.write("nf.csv", "L4_DST_PORT,PROTOCOL,L7_PROTO,IN_BYTES,IN_PKTS,Attack\n80,6,7,1,120,DDoS\n80,6,7,1,3,Benign\n0,1,0,1,2,Recon\n");
    directory.run("train flows.csv -o model");
    directory.assert_fails(
        "predict model nf.csv",
        "nf.csv has no column `duration`, `orig_pkts`, `proto`, `ttl`, which this model needs",
    );
    assert_eq!(
        directory.run_json("train flows.csv -o model --portable")["features"],
        json!(["proto", "duration", "orig_pkts"])
    );
    let result = directory.run_json("evaluate model nf.csv");
    assert_eq!(
        [&result["test"]["accuracy"], &result["test"]["other_classes"], &result["missing_columns"]],
        [&json!(1.0), &json!(true), &json!(["duration"])]
    );
    let log = "#separator \\x09\n#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tduration\torig_pkts\tconn_state\n\
               9\t10.0.0.1\t1\t10.0.0.2\t80\ttcp\t1\t130\tS0\n1\t10.0.0.1\t8\t10.0.0.2\t0\ticmp\t1\t1\tOTH\n";
    directory.write("conn.log", log);
    assert_eq!(directory.run("predict model conn.log"), "prediction\nFlood\nScan\n");
}

#[test]
fn reports_are_complete_and_escape_input_text() {
    let directory = TestDirectory::new();
    directory.write(
        "flows.csv",
        &directory.read("flows.csv").replace("Scan", "=<script>\x1b[2J").replace("ttl", "<img src=x>"),
    );
    for (arguments, parts) in [
        (
            "train flows.csv -o model",
            &["Confusion matrix", "ROC curve", "Learning curve", "Feature importance", "Steps, binary", "[learner]"][..],
        ),
        ("compare flows.csv --recipes tree,knn", &["Macro-F1: each run", "Against tree", "Precision-recall curve"]),
        ("inspect flows.csv", &["Duplicates: 100 rows", "Leaking columns"]),
    ] {
        let text = directory.run(&format!("{arguments} --report page.html"));
        let lists_classes = !arguments.starts_with("compare");
        assert!(text.starts_with("Data\n") && !text.contains('\x1b'), "{text}");
        assert_eq!(text.contains("=<script>\u{fffd}[2J"), lists_classes, "{text}");
        let page = directory.read("page.html");
        for part in parts.iter().chain(&[
            "Class balance",
            "Correlation",
            "=&lt;script&gt;",
            &format!("flowwarden {arguments} --report"),
        ]) {
            assert!(page.contains(part), "{arguments}: {part}");
        }
        assert!(!["<script", "<img", "NaN", "https:"].iter().any(|text| page.contains(text)), "{arguments}");
    }
    assert!(directory.run("predict model flows.csv").contains("\n'=<script>\u{fffd}[2J\n"));
}

#[test]
fn outputs_never_overwrite_inputs_or_remain_after_failure() {
    let directory = TestDirectory::new();
    let data = directory.read("flows.csv");
    directory.run("train flows.csv -o model");
    for arguments in [
        "train flows.csv -o ./flows.csv",
        "train . -o flows.csv",
        "train flows.csv -o a --report a",
        "predict model flows.csv -o model",
    ] {
        directory.assert_fails(arguments, "it is also an input or another output");
    }
    directory.assert_fails("train flows.csv -o nowhere/model", "cannot write nowhere/model");
    directory.write(
        "bad.csv",
        &(generate_flows(0..2) + "2,10.0.0.2,soon,1,tcp,60,Normal\n3,10.0.0.3,1,1,icmp,60,Scan\n4\n"),
    );
    directory.assert_fails(
        "predict model bad.csv -o flows.csv",
        "bad.csv, line 4: column `duration`: `soon` is not a number",
    );
    assert_eq!((directory.read("flows.csv"), directory.0.path().read_dir().unwrap().count()), (data, 3));
    assert_eq!(directory.run("predict model bad.csv --skip-bad-rows"), "prediction\nNormal\nFlood\n\"\"\nScan\n\"\"\n");
}

#[test]
fn invalid_input_fails_with_cause_and_hint() {
    let directory = TestDirectory::new();
    directory.write("one.csv", &generate_flows((0..40).step_by(2)));
    directory.write("odd.csv", &generate_flows(0..40).replace("Normal", "ok").replace("label", "verdict"));
    directory.assert_fails("train one.csv -o model", "every row is of the class `Normal`");
    directory.assert_fails("train odd.csv -o model", "--label");
    directory.assert_fails("train odd.csv -o model --label verdict", "--benign");
    directory.assert_fails("train odd.csv -o model --label verdict --benign fine", "no row is of the class `fine`");
    directory.assert_fails("predict flows.csv flows.csv", "not a flowwarden model");
    directory.run("train odd.csv -o model --label verdict --benign ok --task binary");
    assert_eq!(directory.run_json("evaluate model odd.csv")["test"]["binary"]["false_alarm_rate"], 0.0);
}

#[test]
fn library_errors_get_hints_that_name_the_option() {
    let directory = TestDirectory::new();
    directory.write("text.csv", &(generate_flows(0..300) + "300,10.0.0.1,soon,1,tcp,60,Normal\n"));
    directory.write("short.csv", &(generate_flows(0..300) + "300,10.0.0.1\n"));
    directory.write("untimed.csv", &generate_flows(0..300).replace("ts,", "sequence,"));
    directory.assert_fails(
        "train text.csv -o model",
        "--skip-bad-rows, or if the column holds categories, name it with --categorical",
    );
    directory.assert_fails("train short.csv -o model", "with --skip-bad-rows\n");
    directory.assert_fails(
        "train untimed.csv -o model --split time",
        "no time to split by\n  name the column that holds it with --time",
    );
    directory.assert_fails("train flows.csv -o model --split file", "or a test file with --test");
    directory.assert_fails("train flows.csv -o model --labels text.csv", "--labels is for captures");
}

#[test]
fn recipes_are_listed_by_name() {
    let listed = TestDirectory::new().run("recipes");
    let names: Vec<&str> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(["boosted", "forest", "knn", "logistic", "tree"].iter().all(|name| names.contains(name)));
}
