use std::sync::Arc;

use flowwarden_common::time::DAY;
use flowwarden_detect::{
    Baselines, BlockTarget, DetectionBatch, Detector, LearningMode, SampledFlow, load_built_in_model,
};
use flowwarden_flows::{Inputs, ObservationBatch};
use flowwarden_simulate::ScenarioConfig;
use flowwarden_store::{ActionRequest, ActionType, Health, Recorder, Retention, Review};

use super::*;

fn open_recorder(directory: &TempDir) -> Recorder {
    Recorder::for_live_sensor(directory.path(), Retention::default(), Vec::new())
}

fn record_events(recorder: &mut Recorder, events: impl Into<Vec<Event>>) -> flowwarden_store::Result<()> {
    recorder.record_results(DetectionBatch { events: events.into(), ..DetectionBatch::default() })
}

fn build_finished_health() -> Health {
    Health { finished: true, ..Health::default() }
}

#[test]
fn run_stores_traffic_devices_and_samples() {
    let (directory, store) = create_store();
    let (mut recorder, mut detector) =
        (open_recorder(&directory), Detector::new(load_built_in_model().unwrap()).unwrap());
    recorder.choose_model(detector.model().clone().into()).unwrap();
    detector.enable_recording(Recorder::DEVICE_INTERVAL);
    detector.set_baselines(Baselines::new(LearningMode::For(DAY)));
    let plan = ScenarioConfig {
        seed: 1,
        devices: Some(4),
        hours: Some(1.0),
        attacks: Some(Vec::new()),
        ..ScenarioConfig::default()
    };
    let mut capture = Vec::new();
    plan.record().write_pcap(&mut capture).unwrap();
    let batch = ObservationBatch::from_recording(Inputs::parse_bytes(capture).unwrap());
    recorder.record_results(detector.process(&batch)).unwrap();
    recorder.record_health(build_finished_health()).unwrap();

    let flows: f64 = store.get_timeline(None, DAY).unwrap().iter().map(|bucket| bucket.flows).sum();
    assert_eq!(flows as u64, detector.counts().flows);
    assert_eq!(store.list_devices(None, "", 0).unwrap().len(), detector.baselines().unwrap().devices().len());
    assert!((10..flows as usize).contains(&store.list_benign_samples().unwrap().len()));
    assert!(store.list_sites(None).unwrap()[0].health.finished && store.get_model_card(None).unwrap().is_some());
}

#[test]
fn an_attackers_flows_are_no_benign_sample_until_the_alert_is_marked_false() {
    let (_directory, store) = create_store();
    let flow = |host, at| {
        let features = vec![0; flowwarden_flows::features::FEATURE_COUNT];
        SampledFlow {
            at,
            src: [192, 168, 1, host].into(),
            dst: [9; 4].into(),
            port: 23,
            flagged: false,
            feature_set: Default::default(),
            features,
        }
    };
    let sample = vec![flow(1, START), flow(2, START + 1), flow(1, START + DAY)];
    store
        .apply_update(
            LOCAL,
            &SiteUpdate { events: vec![build_opened_event(1)], samples: sample, ..SiteUpdate::default() },
        )
        .unwrap();
    let times = || store.list_benign_samples().unwrap().iter().map(|flow| flow.at - START).collect::<Vec<_>>();
    assert_eq!(times(), [1, DAY]);
    store.set_review(1, Review::False).unwrap();
    assert_eq!(times(), [0, 1, DAY]);
}

#[test]
fn an_incidents_sample_holds_no_other_activity_of_its_host() {
    let (_directory, store) = create_store();
    let Event { at, incident: Incident { src, dst, .. }, .. } = build_opened_event(1);
    let flows = [(at, 23, true), (at, 22, true), (at, 23, false), (at + DAY, 23, true)];
    let sample = (0_u8..).zip(flows).map(|(mark, (at, port, flagged))| {
        let features = vec![f32::from(mark).to_bits(); flowwarden_flows::features::FEATURE_COUNT];
        SampledFlow { at, src: src.addr, dst: dst.addr, port, flagged, feature_set: Default::default(), features }
    });
    store
        .apply_update(
            LOCAL,
            &SiteUpdate { events: vec![build_opened_event(1)], samples: sample.collect(), ..SiteUpdate::default() },
        )
        .unwrap();
    let rows = store.list_flagged_samples(&store.get_incident(1).unwrap(), 9).unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row[0])), [0.0]);
}

#[test]
fn a_new_run_closes_what_the_last_left_open() {
    let (directory, store) = create_store();
    store_events(&store, [build_opened_event(1)]);
    record_events(&mut open_recorder(&directory), [build_opened_event(2)]).unwrap();
    assert_eq!(list_ids(&store, IncidentFilter { ongoing: Some(true), ..IncidentFilter::default() }), [2]);
}

#[test]
fn events_that_could_not_be_written_follow_later() {
    let (directory, store) = create_store();
    let mut recorder = open_recorder(&directory);
    let other = rusqlite::Connection::open(directory.path().join("flowwarden.db")).unwrap();
    other.execute_batch("CREATE TRIGGER fault BEFORE INSERT ON evidence BEGIN SELECT raise(FAIL, 'x'); END").unwrap();
    assert!(record_events(&mut recorder, [build_opened_event(1), build_opened_event(2)]).is_err());
    assert!(record_events(&mut recorder, [Event { change: Change::Closed, ..build_opened_event(1) }]).is_err());
    assert_eq!(list_ids(&store, IncidentFilter::default()), [0; 0]);
    other.execute_batch("DROP TRIGGER fault").unwrap();
    recorder.record_health(build_finished_health()).unwrap();
    assert_eq!(list_ids(&store, IncidentFilter::default()), [2, 1]);
    assert!(!store.get_incident(1).unwrap().ongoing);
}

#[test]
fn request_is_executed_once() {
    let (directory, store) = create_store();
    let mut recorder = open_recorder(&directory);
    let request = ActionRequest::new(ActionType::Block, BlockTarget::Source { src: [203, 0, 113, 5].into() });
    store.submit_action(request, None).unwrap();
    let mut taken = Vec::new();
    for _ in 0..2 {
        let execute = |request, _| {
            taken.push(request);
            Err("it is the gateway".into())
        };
        recorder.serve_requests(execute).unwrap();
    }
    let action = &store.list_actions(None).unwrap()[0];
    assert_eq!(taken, [request]);
    assert_eq!((action.succeeded, action.outcome.as_deref()), (Some(false), Some("it is the gateway")));
}

#[test]
fn a_retrained_model_succeeds_only_its_own_original() {
    let (directory, store) = create_store();
    let mut recorder = open_recorder(&directory);
    let with_seed = |seed| {
        let mut model = load_built_in_model().unwrap();
        model.seed = seed;
        Arc::new(model)
    };
    assert_eq!(recorder.choose_model(with_seed(1)).unwrap().seed, 1);
    assert!(!recorder.has_model_changed() && store.models().roll_back().is_err());
    store.models().add_successor(&with_seed(1), &with_seed(2), &"a note".into()).unwrap();
    store.models().add_successor(&with_seed(2), &with_seed(3), &"a note".into()).unwrap();
    assert!(recorder.has_model_changed());
    assert_eq!([1, 9, 1].map(|seed| recorder.choose_model(with_seed(seed)).unwrap().seed), [3, 9, 3]);
    for earlier in [2, 1] {
        store.models().roll_back().unwrap();
        assert_eq!(recorder.choose_model(with_seed(1)).unwrap().seed, earlier);
    }
}
