use std::sync::Arc;

use flowwarden_detect::load_built_in_model;
use flowwarden_simulate::{Attack, ScenarioConfig, record_smart_home};
use flowwarden_training::channels::train_channel_model;
use flowwarden_training::trials::{
    measure_alert_latencies, run_baseline_trial, run_long_trial, run_readdressing_trial,
};

#[test]
fn fast_floods_raise_an_alert_within_a_minute() {
    let latencies = measure_alert_latencies(&load_built_in_model().unwrap().into(), Attack::FloodOut, 5).unwrap();
    assert!(!latencies.is_empty() && (0.0..60.0).contains(&latencies[latencies.len() / 2]), "{latencies:?}");
}

#[test]
fn long_trial_reports_the_alerts_of_an_overlaid_capture() {
    let (model, capture) = (Arc::new(load_built_in_model().unwrap()), tempfile::NamedTempFile::new().unwrap());
    record_smart_home().write_pcap(std::io::BufWriter::new(&capture)).unwrap();
    let healthy = run_long_trial(&model, &[], 2, 1).unwrap();
    let attacked = run_long_trial(&model, &[capture.path().into()], 2, 1).unwrap();
    assert!(healthy.flow_count > 0 && attacked.flow_count > healthy.flow_count);
    assert!(attacked.false_alerts.len() >= healthy.false_alerts.len() + 4);
}

#[test]
fn baseline_trial_finds_a_new_service() {
    let config = ScenarioConfig {
        seed: 3,
        devices: Some(1),
        hours: Some(40.0),
        attacks: Some(Vec::new()),
        outage: Some(false),
        ..ScenarioConfig::default()
    };
    let capture = tempfile::NamedTempFile::new().unwrap();
    config.record().write_pcap(flate2::write::GzEncoder::new(&capture, flate2::Compression::none())).unwrap();
    let model = Arc::new(load_built_in_model().unwrap());
    let trial = run_baseline_trial(&model, capture.path(), 30, 2).unwrap();
    assert_eq!((trial.intrusions[1].name, trial.intrusions[1].found), ("a new service", 2), "{trial:?}");
    let error = run_baseline_trial(&model, capture.path(), 50, 1).unwrap_err();
    assert!(error.to_string().contains("ends within the learning period"));
}

#[test]
fn readdressing_trial_moves_an_attack_onto_the_device() {
    let directory = tempfile::tempdir().unwrap();
    let write_capture = |name: &str, seed, hours, attacks| {
        let config = ScenarioConfig {
            seed,
            devices: Some(1),
            hours: Some(hours),
            attacks: Some(attacks),
            outage: Some(false),
            ..ScenarioConfig::default()
        };
        let (recording, file) = (config.record(), std::fs::File::create(directory.path().join(name)).unwrap());
        recording.write_pcap(flate2::write::GzEncoder::new(file, flate2::Compression::none())).unwrap();
        recording
    };
    write_capture("device.pcap.gz", 3, 40.0, Vec::new());
    let attack = write_capture("miner.pcap.gz", 4, 1.0, vec![Attack::Mining]);
    let (host, peer) = attack.rules()[0].src.zip(attack.rules()[0].dst).unwrap();
    let truth = format!("file\nminer.pcap.gz\tmining\t{host}\t{peer}\t\nminer.pcap.gz\ttunnel\t{host}\t192.0.2.1\t\n");
    std::fs::write(directory.path().join("TRUTH.tsv"), truth).unwrap();
    let (model, device) = (Arc::new(load_built_in_model().unwrap()), directory.path().join("device.pcap.gz"));
    let results = run_readdressing_trial(&model, &device, 30, &[directory.path().into()]).unwrap();
    assert_eq!(results.iter().map(|result| result.severity).collect::<Vec<_>>(), [Some(2), None]);
}

#[test]
fn a_channel_model_separates_held_out_simulated_channels() {
    let [agent_share, benign_share] = train_channel_model(&[], 100).unwrap().simulated_shares;
    assert!(agent_share > 0.25 && benign_share < 0.03, "{agent_share} {benign_share}");
}
