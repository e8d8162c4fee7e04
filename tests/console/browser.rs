use std::process::Command;

use flowwarden_detect::{DeviceRecord, Drift, load_built_in_model};
use flowwarden_store::{BlockingMode, Health, LOCAL, SiteUpdate, Store};

use crate::support::*;

/// What a device might call itself.
const NAME: &str = "<img src=x onerror=alert(1)>-and-a-name-with-no-room-to-break-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx";

/// `browser.js` drives the browser. If FLOWWARDEN_SCREENSHOTS names a directory, it saves each page there.
#[test]
#[ignore = "needs Chromium, and tests/console/check-scripts to have run"]
fn an_operator_works_through_the_dashboard() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::create(directory.path()).unwrap();
    let camera = DeviceRecord {
        id: "02:00:00:00:00:01".into(),
        name: Some(NAME.into()),
        addresses: vec![[192, 168, 1, 1].into()],
        progress: 0.4,
        peers: vec![NAME.into()],
        ..DeviceRecord::default()
    };
    let update = SiteUpdate {
        events: (1..=60).map(|host| build_opened_event(host, NAME, if host == 1 { 1 } else { 3 })).collect(),
        devices: Some(vec![camera]),
        history: vec![build_history_row(NAME)],
        drifts: vec![Drift { at: 0, text: NAME.into() }],
        model: Some((&load_built_in_model().unwrap()).into()),
        health: Some(Health { blocking: BlockingMode::On, warnings: vec![NAME.into()], ..Health::default() }),
        ..SiteUpdate::default()
    };
    store.apply_update(LOCAL, &update).unwrap();
    store
        .apply_update("shop", &SiteUpdate { events: vec![build_opened_event(100, "till", 2)], ..SiteUpdate::default() })
        .unwrap();
    std::fs::write(directory.path().join("token"), TOKEN).unwrap();
    let server = BackgroundProcess::start(build_command(
        directory.path(),
        "serve --store . --listen 127.0.0.1:0 --token-file token",
    ));

    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/console/browser.js"));
    node.args([&format!("http://{}", server.connect_to_console().0), TOKEN])
        .args(std::env::var_os("FLOWWARDEN_SCREENSHOTS"));
    let (mut browser, mut newcomer) = (BackgroundProcess::start(node), Some(build_opened_event(200, "newcomer", 2)));
    let status = loop {
        // The sensor stays alive for as long as the browser takes.
        let events = newcomer.take_if(|_| browser.read_stdout().contains("add\n")).into_iter().collect();
        store.apply_update(LOCAL, &SiteUpdate { events, ..SiteUpdate::default() }).unwrap();
        if let Some(status) = browser.child.try_wait().unwrap() {
            break status;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    };
    assert!(status.success());
    println!("{}", browser.read_stdout());
}

fn build_history_row(name: &str) -> flowwarden_detect::HistoryRow {
    let row = serde_json::json!({
        "start": START as i64 * 1_000_000, "duration": 0, "is_open": false, "src": "192.168.1.1", "src_port": 40_000, "dst": "203.0.113.5",
        "port": 80, "protocol": 6, "service": "http", "state": "SF", "bytes": [500, 90_000], "name": name,
    });
    serde_json::from_value(row).unwrap()
}
