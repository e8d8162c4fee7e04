//! Publishers, workers and the console, around a real broker.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use flowwarden_cluster::{NatsSettings, OverflowPolicy, Publisher};
use flowwarden_detect::{Detector, Event, load_built_in_model};
use flowwarden_flows::{Inputs, Observation, ObservationBatch, Sink};
use flowwarden_store::{Health, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// A simulated home, and what one undisturbed detector finds in it.
static HOME: LazyLock<(Vec<Observation>, Vec<Event>)> = LazyLock::new(|| {
    let mut capture = Vec::new();
    flowwarden_simulate::record_smart_home().write_pcap(&mut capture).unwrap();
    let batch = ObservationBatch::from_recording(Inputs::parse_bytes(capture).unwrap());
    let events = Detector::new(load_built_in_model().unwrap()).unwrap().process(&batch).events;
    (batch.observations, events)
});

/// A broker on an ephemeral loopback port, and a directory for its clients.
struct TestCluster {
    broker: BackgroundProcess,
    port: String,
    directory: TempDir,
}

impl TestCluster {
    fn new() -> Self {
        Self::with_broker_config(tempfile::tempdir().unwrap(), "")
    }

    fn with_broker_config(directory: TempDir, more: &str) -> Self {
        std::fs::write(directory.path().join("nats.conf"), format!("jetstream {{ store_dir: broker }}\n{more}"))
            .unwrap();
        let (broker, port) = Self::start_broker(directory.path(), "-1");
        let cluster = Self { broker, port, directory };
        cluster.write_config("nats", "");
        cluster
    }

    fn start_broker(directory: &Path, port: &str) -> (BackgroundProcess, String) {
        let mut command = Command::new("nats-server");
        command.current_dir(directory).args(["-c", "nats.conf", "-a", "127.0.0.1", "-p", port]);
        let broker = BackgroundProcess::start(command);
        let port = broker.wait_for_log("Listening for client connections on 127.0.0.1:");
        (broker, port)
    }

    fn restart_broker(&mut self) {
        self.broker.kill();
        self.broker = Self::start_broker(self.directory.path(), &self.port).0;
    }

    fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    fn write_config(&self, name: &str, more: &str) {
        let text = format!("[nats]\nurl = '{}'\nlease_seconds = 3\nstream_mib = 128\n{more}", self.url());
        std::fs::write(self.directory.path().join(format!("{name}.toml")), text).unwrap();
    }

    fn start_worker(&self) -> BackgroundProcess {
        let arguments = format!("detect {} --config nats.toml --format eve", self.url());
        let worker = BackgroundProcess::start(build_command(self.directory.path(), &arguments));
        worker.wait_for_log("working for the broker");
        worker
    }

    fn start_console(&self) -> BackgroundProcess {
        let arguments = "serve --store store --config nats.toml --listen 127.0.0.1:0";
        let console = BackgroundProcess::start(build_command(self.directory.path(), arguments));
        console.connect_to_console();
        console
    }

    fn start_publisher(&self, site: &str, buffer_mib: u16) -> Publisher {
        let (url, site, buffer_mib) = (Some(self.url()), Some(site.into()), buffer_mib.try_into().unwrap());
        let settings =
            NatsSettings { url, site, buffer_mib, stream_mib: 128.try_into().unwrap(), ..NatsSettings::default() };
        Publisher::start(&settings, OverflowPolicy::Drop).unwrap()
    }

    fn open_store(&self) -> Store {
        Store::open(&self.directory.path().join("store")).unwrap()
    }

    fn list_incidents(&self, site: &str) -> Vec<flowwarden_store::StoredIncident> {
        list_stored_incidents(&self.directory.path().join("store"), Some(site))
    }

    fn wait_until_finished(&self, site: &str) -> Health {
        let health = || self.open_store().list_sites(Some(site)).unwrap().pop().map(|site| site.health);
        wait_until("the site's end", || health().filter(|health| health.finished))
    }

    /// The console has each incident and each flow once, and no alert was printed twice.
    fn assert_nothing_lost_or_repeated(&self, site: &str, workers: &[&BackgroundProcess]) {
        let health = self.wait_until_finished(site);
        let key = |it: &flowwarden_detect::Incident| (it.id, it.kind.to_string(), it.severity, it.first_seen);
        let last = HOME.1.iter().filter(|event| event.change == flowwarden_detect::Change::Closed);
        let (mut expected, incidents): (Vec<_>, _) =
            (last.map(|it| key(&it.incident)).collect(), self.list_incidents(site));
        let mut found: Vec<_> = incidents.iter().map(|it| key(&it.report)).collect();
        expected.sort();
        found.sort();
        assert_eq!(found, expected);
        assert!(expected.len() >= 3 && incidents.iter().all(|it| !it.ongoing));
        let counted: f64 = self.open_store().get_timeline(Some(site), 1 << 40).unwrap().iter().map(|it| it.flows).sum();
        assert_eq!((counted as u64, health.lost_flows), (health.flows, 0));

        let alerts: Vec<_> =
            workers.iter().flat_map(|worker| parse_alerts(worker)).filter(|it| it["host"] == site).collect();
        let distinct: BTreeSet<_> = alerts.iter().map(|it| format!("{} {}", it["flow_id"], it["timestamp"])).collect();
        assert_eq!(alerts.len(), distinct.len());
        assert!(alerts.len() <= HOME.1.iter().filter(|event| event.change.is_alert()).count());
    }
}

fn parse_alerts(worker: &BackgroundProcess) -> Vec<Value> {
    worker.read_stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// The home's traffic in three parts, cut while incidents are open.
fn split_into_thirds() -> [&'static [Observation]; 3] {
    let alerts: Vec<_> = HOME.1.iter().filter(|event| event.change.is_alert()).collect();
    let [a, b] =
        [alerts[1], alerts[alerts.len() - 1]].map(|alert| HOME.0.partition_point(|it| it.time <= alert.at) + 1);
    [&HOME.0[..a], &HOME.0[a..b], &HOME.0[b..]]
}

fn publish_observations(publisher: &mut Publisher, observations: &[Observation]) {
    observations.iter().for_each(|observation| publisher.on_observation(observation.clone()));
}

fn end_recording(mut publisher: Publisher) -> flowwarden_cluster::PublishCounts {
    publisher.restart();
    publisher.finish().unwrap();
    publisher.counts()
}

/// Lets the publishers send what they hold until something has happened.
#[track_caller]
fn tick_until(publishers: &mut [&mut Publisher], description: &str, has_happened: impl Fn() -> bool) {
    wait_until(description, || {
        publishers.iter_mut().for_each(|publisher| publisher.tick(None, Health::default));
        has_happened().then_some(())
    });
}

#[test]
#[ignore = "needs nats-server"]
fn workers_share_the_sites_and_a_killed_one_loses_and_repeats_nothing() {
    let cluster = TestCluster::new();
    let (mut first, second, mut console) = (cluster.start_worker(), cluster.start_worker(), cluster.start_console());
    let (mut north, mut south, [early, middle, late]) =
        (cluster.start_publisher("north", 32), cluster.start_publisher("south", 32), split_into_thirds());
    publish_observations(&mut north, early);
    publish_observations(&mut south, early);
    tick_until(&mut [&mut north, &mut south], "alerts from both", || {
        !parse_alerts(&first).is_empty() && !parse_alerts(&second).is_empty()
    });
    assert_ne!(parse_alerts(&first)[0]["host"], parse_alerts(&second)[0]["host"]);

    publish_observations(&mut north, middle);
    publish_observations(&mut south, middle);
    first.kill();
    console.kill();
    let _console = cluster.start_console();
    for mut publisher in [north, south] {
        publish_observations(&mut publisher, late);
        end_recording(publisher);
    }
    for site in ["north", "south"] {
        cluster.assert_nothing_lost_or_repeated(site, &[&first, &second]);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_that_wakes_after_losing_its_site_adds_nothing() {
    let cluster = TestCluster::new();
    let (paused, _console) = (cluster.start_worker(), cluster.start_console());
    let (mut publisher, [early, middle, late]) = (cluster.start_publisher("home", 32), split_into_thirds());
    publish_observations(&mut publisher, early);
    tick_until(&mut [&mut publisher], "an alert", || !parse_alerts(&paused).is_empty());
    paused.send_signal("STOP");
    let successor = cluster.start_worker();
    publish_observations(&mut publisher, middle);
    tick_until(&mut [&mut publisher], "the successor's alert", || !parse_alerts(&successor).is_empty());
    paused.send_signal("CONT");
    publish_observations(&mut publisher, late);
    end_recording(publisher);
    cluster.assert_nothing_lost_or_repeated("home", &[&paused, &successor]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_broker_restart_loses_and_repeats_nothing() {
    let mut cluster = TestCluster::new();
    let (worker, _console) = (cluster.start_worker(), cluster.start_console());
    let (mut publisher, [early, middle, late]) = (cluster.start_publisher("home", 32), split_into_thirds());
    publish_observations(&mut publisher, early);
    tick_until(&mut [&mut publisher], "an alert", || !parse_alerts(&worker).is_empty());
    let (before, during) = middle.split_at(middle.len() / 2);
    publish_observations(&mut publisher, before);
    cluster.broker.kill();
    publish_observations(&mut publisher, during);
    cluster.restart_broker();
    publish_observations(&mut publisher, late);
    end_recording(publisher);
    cluster.assert_nothing_lost_or_repeated("home", &[&worker]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_sensor_buffers_within_its_bound_while_the_broker_is_away() {
    let mut cluster = TestCluster::new();
    cluster.broker.kill();
    let mut publisher = cluster.start_publisher("home", 1);
    let benign = HOME.0.iter().find(|it| it.previous.is_none() && it.flow.resp.port == 53).unwrap();
    for _ in 0..100_000 {
        publisher.on_observation(benign.clone());
        assert!(publisher.counts().buffered <= 1 << 20);
    }
    cluster.restart_broker();
    let (_worker, _console) = (cluster.start_worker(), cluster.start_console());
    let published = end_recording(publisher);
    let health = cluster.wait_until_finished("home");
    let scored: f64 = cluster.open_store().get_timeline(None, 1 << 40).unwrap().iter().map(|it| it.flows).sum();
    assert!(scored > 5000.0 && health.lost_flows > 0);
    assert_eq!((published.flows, scored as u64 + published.lost), (100_000, 100_000));
}

#[test]
#[ignore = "needs nats-server"]
fn a_rule_from_the_console_reaches_the_worker_for_its_site_alone() {
    let cluster = TestCluster::new();
    let (worker, console, directory) = (cluster.start_worker(), cluster.start_console(), cluster.directory.path());
    let publish = |site: &str, host: u8| {
        std::fs::write(
            directory.join("conn.log"),
            build_scan_rows(host, START + 60.0 * f64::from(host))
                + &build_scan_rows(200 + host, START + 60.0 * f64::from(host) + 30.0),
        )
        .unwrap();
        run_expecting_success(directory, &format!("publish conn.log --site {site} --config nats.toml"));
        let has_alerted = |host| {
            parse_alerts(&worker).iter().any(|it| it["host"] == site && it["src_ip"] == format!("192.168.1.{host}"))
        };
        wait_until("the alert that no rule hides", || has_alerted(200 + host).then_some(()));
        has_alerted(host)
    };
    assert!(publish("shop", 1));
    cluster.wait_until_finished("shop");
    console.connect_to_console().post("rules", &json!({"site": "shop", "allow": {"device": "192.168.1.0/25"}}));
    assert!((2..50).any(|host| !publish("shop", host)));
    assert!(publish("plant", 1));
    cluster.wait_until_finished("plant");
    assert!(
        console
            .connect_to_console()
            .list_incidents("site=plant")
            .iter()
            .all(|it| it["site"] == "plant" && it["status"] == "new")
    );
}

#[test]
#[ignore = "needs nats-server and openssl"]
fn the_documented_broker_takes_only_tls_passwords_and_each_sensors_own_site() {
    let directory = tempfile::tempdir().unwrap();
    let key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, more) in [("ca", ""), ("other", ""), ("broker", signed)] {
        let arguments = format!("{key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}");
        let made = Command::new("openssl").current_dir(&directory).args(arguments.split_whitespace()).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let manual = include_str!("../../docs/sites.md").split_once("```conf\n").unwrap().1.split_once("```").unwrap().0;
    let rest: Vec<_> = manual.lines().filter(|line| !line.starts_with("jetstream")).collect();
    let cluster = TestCluster::with_broker_config(
        directory,
        &rest.join("\n").replace("/etc/nats/", "").replace("BCRYPT-HASH", TOKEN),
    );
    let directory = cluster.directory.path();
    std::fs::write(directory.join("password"), TOKEN).unwrap();
    std::fs::write(directory.join("conn.log"), build_scan_rows(1, START)).unwrap();
    let login =
        |user, password, ca| format!("user = '{user}'\npassword = {{ file = '{password}' }}\nca_file = '{ca}.pem'");
    cluster.write_config("nats", &login("central", "password", "ca"));
    cluster.write_config("shop", &login("shop-17", "password", "ca"));
    let (_worker, _console) = (cluster.start_worker(), cluster.start_console());
    run_expecting_success(directory, "publish conn.log --site shop-17 --config shop.toml");
    cluster.wait_until_finished("shop-17");
    assert!(!cluster.list_incidents("shop-17").is_empty());

    BackgroundProcess::start(build_command(directory, "publish conn.log --site shop-18 --config shop.toml"))
        .wait_for_log("Permissions Violation");
    for (wrong, message) in
        [(login("shop-17", "ca.key", "ca"), "authorization"), (login("shop-17", "password", "other"), "certificate")]
    {
        cluster.write_config("wrong", &wrong);
        for command in ["publish conn.log --site shop-17", "serve --store refused --listen 127.0.0.1:0"] {
            let error = run_expecting_failure(directory, &format!("{command} --config wrong.toml"));
            assert!(error.contains(message) && !error.contains(TOKEN), "{error}");
        }
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_batch_from_the_future_hides_nothing() {
    let cluster = TestCluster::new();
    let (worker, mut publisher) = (cluster.start_worker(), cluster.start_publisher("shop", 32));
    let answered = HOME.0.iter().find(|it| it.flow.resp.packets > Some(0)).unwrap().time as f64 / 1e6;
    publish_observations(&mut publisher, &HOME.0[..200]);
    for rows in
        [build_syn_row(answered + 4000.0, "192.168.1.5", "192.168.1.6", 80), build_scan_rows(7, answered + 1000.0)]
    {
        publish_observations(&mut publisher, &Inputs::parse_bytes(rows.into()).unwrap());
    }
    tick_until(&mut [&mut publisher], "the scan", || {
        parse_alerts(&worker).iter().any(|it| it["src_ip"] == "192.168.1.7")
    });
}

#[test]
#[ignore = "needs nats-server"]
fn rows_that_the_broker_never_stored_are_published_by_the_next_run() {
    let mut cluster = TestCluster::new();
    let worker = cluster.start_worker();
    let (path, arguments) =
        (cluster.directory.path().to_owned(), "publish --follow conn.log --site shop --config nats.toml");
    let start_publisher = || {
        let mut command = build_command(&path, arguments);
        command.env("XDG_STATE_HOME", path.join("state"));
        let publisher = BackgroundProcess::start(command);
        publisher.wait_for_log("watching ");
        publisher
    };
    let wait_for_scan =
        |src| wait_until("the scan", || parse_alerts(&worker).into_iter().find(|it| it["src_ip"] == src));
    std::fs::write(path.join("conn.log"), build_scan_rows(7, START)).unwrap();
    let mut publisher = start_publisher();
    wait_for_scan("192.168.1.7");
    cluster.broker.kill();
    std::fs::write(path.join("conn.log"), build_scan_rows(7, START) + &build_scan_rows(8, START + 60.0)).unwrap();
    // Longer than the interval at which offsets are saved.
    std::thread::sleep(std::time::Duration::from_secs(7));
    publisher.kill();
    cluster.restart_broker();
    let _publisher = start_publisher();
    wait_for_scan("192.168.1.8");
    assert_eq!(parse_alerts(&worker).iter().filter(|it| it["src_ip"] == "192.168.1.7").count(), 1);
}

#[test]
#[ignore = "needs nats-server"]
fn the_brokers_reason_for_refusing_the_stream_is_logged() {
    let cluster = TestCluster::new();
    let path = cluster.directory.path();
    std::fs::write(path.join("huge.toml"), "nats.stream_mib = 4000000000").unwrap();
    std::fs::write(path.join("conn.log"), build_scan_rows(7, START)).unwrap();
    let arguments = format!("publish conn.log --site shop --to {} --config huge.toml", cluster.url());
    let reason = BackgroundProcess::start(build_command(path, &arguments)).wait_for_log("cannot be created: ");
    assert!(reason.contains("insufficient storage"), "{reason}");
}
