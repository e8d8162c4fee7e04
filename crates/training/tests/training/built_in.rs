use std::fs::File;
use std::io::BufWriter;

use flowwarden_models::{Model, Recipe};
use flowwarden_simulate::{ScenarioConfig, record_smart_home};
use flowwarden_training::built_in::{BuiltInOptions, CrossValidation, load_recipe, train_built_in};
use flowwarden_training::scenario::{IncidentScore, MistakeType, Scenario, SensorView};

#[test]
fn small_run_selects_a_threshold_and_scores_each_network_left_out() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(directory.path().join("benign/ics")).unwrap();
    let healthy =
        ScenarioConfig { seed: 7, devices: Some(2), hours: Some(6.0), attacks: Some(Vec::new()), ..Default::default() };
    let capture = File::create(directory.path().join("benign/ics/plant.pcap")).unwrap();
    healthy.record().write_pcap(BufWriter::new(capture)).unwrap();
    let truth = "file\tkind\thost\tpeer\thours\nbenign/ics/plant.pcap\tbenign\t\t\t6\nnot/open.pcap\tbenign\t\t\t9\n";
    std::fs::write(directory.path().join("TRUTH.tsv"), truth).unwrap();

    let mut recipe: toml::Table = load_recipe().unwrap().to_toml().parse().unwrap();
    recipe["learner"]["rounds"] = 15.into();
    let options = BuiltInOptions {
        recipes: vec![Recipe::parse("small", &recipe.to_string()).unwrap()],
        // No score exceeds the first threshold, so the selection must prefer the second.
        thresholds: vec![1.0, 0.7],
        max_rows: Some(4000),
        network_count: 10,
        seed: 1,
        cross_validation: CrossValidation::LeaveOneOut,
    };
    let result = train_built_in(directory.path(), &options, &|_| {}).unwrap();
    assert_eq!((result.candidates[0].simulated.found, result.model.threshold()), (0, 0.7));
    assert!(result.selected.simulated.found > 0 && result.model.test.is_some());
    let scored: Vec<_> = result.folds.iter().filter(|fold| fold.score.days > 0.0).collect();
    assert_eq!(Vec::from_iter(scored.iter().map(|fold| (fold.network, fold.score.days))), [("ITI", 0.25)]);
    flowwarden_detect::Detector::new(Model::from_bytes(&result.model.to_bytes()).unwrap()).unwrap();
}

#[test]
fn score_counts_misses_and_false_alerts() {
    let mut scenario = Scenario::from_recording("home".into(), &record_smart_home(), SensorView::Capture).unwrap();
    let mut model = flowwarden_detect::load_built_in_model().unwrap();
    let score = IncidentScore::evaluate(&model.clone().into(), &scenario).unwrap();
    assert!(score.attacks >= 4 && score.found == score.attacks && score.false_alerts == 0, "{score:?}");

    let labels = std::mem::take(&mut scenario.labels);
    scenario.labels = vec![flowwarden_training::scenario::Label::Benign; labels.len()];
    assert!(IncidentScore::evaluate(&model.clone().into(), &scenario).unwrap().false_alerts >= score.found);

    (scenario.labels, model.chosen_threshold) = (labels, Some(1.0));
    let blind = IncidentScore::evaluate(&model.into(), &scenario).unwrap();
    assert_eq!(blind.mistakes.iter().filter(|mistake| mistake.kind == MistakeType::Missed).count(), score.attacks);
}
