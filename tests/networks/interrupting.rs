//! Interrupting training, and `--resume`.

use std::sync::Arc;

use flowwarden::{Checkpoints, Control, Event, Recipe, Task, TrainOptions, TrainResult};

use crate::TestDirectory;

const TRAIN: &str = "train rows.csv --recipe mlp --task binary --set learner.patience=0";

/// Trains the recipe of [`TRAIN`] without an epoch limit, and requests a stop in epoch 20 of the first stage.
fn train_until_interrupted(directory: &TestDirectory, task: Task) -> TrainResult {
    let recipe = Recipe::load("mlp").unwrap().with_assignment("learner.patience=0").unwrap();
    let options = TrainOptions {
        recipe: Some(recipe.with_epochs(1_000_000).unwrap()),
        task: Some(task),
        checkpoints: Some(Checkpoints { directory: directory.0.path().join("m.checkpoint"), resume: false }),
        ..TrainOptions::default()
    };
    let handle = Control::default();
    let stop_requested = handle.stop_requested.clone();
    let on_event = move |event: Event<'_>| {
        if matches!(event, Event::Progress(progress) if progress.detail.starts_with("epoch 20/")) {
            handle.request_stop();
        }
    };
    let control = Control { stop_requested, on_event: Some(Arc::new(on_event)) };
    flowwarden::train(&directory.0.path().join("rows.csv"), &options, &control).unwrap()
}

#[test]
fn an_interrupted_run_keeps_its_best_model_and_resumes_to_the_same_weights() {
    let directory = TestDirectory::new(2000);
    let result = train_until_interrupted(&directory, Task::Binary);
    assert!(result.is_interrupted && result.experiment.test.accuracy > 0.95, "{:?}", result.experiment.test);
    assert!(directory.exists("m.checkpoint"));

    let error = directory.run_failing(&format!("{TRAIN} -o m --epochs 23 --resume --seed 1"));
    assert!(error.contains("other rows, settings or seed"), "{error}");
    directory.run(&format!("{TRAIN} -o m --epochs 23 --resume"));
    directory.run(&format!("{TRAIN} -o uninterrupted --epochs 23"));
    assert!(directory.read("m") == directory.read("uninterrupted") && !directory.exists("m.checkpoint"));
}

#[test]
fn unrelated_files_in_the_checkpoint_directory_are_kept() {
    let directory = TestDirectory::new(200);
    std::fs::create_dir(directory.0.path().join("m.checkpoint")).unwrap();
    directory.write("m.checkpoint/notes", "mine");
    assert!(directory.run_failing(&format!("{TRAIN} -o m --epochs 1 --resume")).contains("nothing to resume from"));
    directory.run(&format!("{TRAIN} -o m --epochs 1"));
    assert_eq!(directory.read("m.checkpoint/notes"), b"mine");
}

#[test]
fn interrupting_the_first_stage_yields_a_complete_model() {
    let result = train_until_interrupted(&TestDirectory::new(2000), Task::TwoStage);
    assert!(result.is_interrupted && result.experiment.test.accuracy > 0.95, "{:?}", result.experiment.test);
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_saves_the_best_model_so_far() {
    use std::process::{Command, Stdio};
    const SIGINT_MASK: u64 = 1 << 1;

    let directory = TestDirectory::new(500);
    directory.write("endless.toml", "learner = { type = 'network', epochs = 1000000, patience = 0 }");
    let mut command = directory.command("train rows.csv -o m --recipe endless.toml --task binary --format json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let status_path = format!("/proc/{}/status", child.id());
    let handles_sigint = || {
        let status = std::fs::read_to_string(&status_path).unwrap();
        let caught_signals = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught_signals.trim(), 16).unwrap() & SIGINT_MASK != 0
    };
    while !handles_sigint() {
        assert_eq!(child.try_wait().unwrap(), None, "training ended by itself");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());

    let result: serde_json::Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(result["interrupted"], true);
    assert_eq!(directory.run_json("evaluate m rows.csv")["test"]["rows"], 500);
}
