//! From the overview to the device at risk, to what it did before, and to a rule that hides no more than it must.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub const CAMERA: &str = "192.168.1.244";

/// A console on the store of the simulated smart home, whose capture is `home.pcap`.
pub fn serve_smart_home() -> (TempDir, BackgroundProcess, Client) {
    let directory = tempfile::tempdir().unwrap();
    let capture = std::fs::File::create(directory.path().join("home.pcap")).unwrap();
    flowwarden_simulate::record_smart_home().write_pcap(std::io::BufWriter::new(capture)).unwrap();
    run_expecting_success(directory.path(), "detect home.pcap --store store");
    let server = BackgroundProcess::start(build_command(directory.path(), "serve --store store --listen 127.0.0.1:0"));
    let client = server.connect_to_console();
    (directory, server, client)
}

fn list_kinds(incidents: &[Value]) -> Vec<&str> {
    incidents.iter().map(|incident| incident["kind"].as_str().unwrap()).collect()
}

#[test]
fn the_infected_device_comes_first_and_stays_until_it_is_resolved() {
    let (_directory, _server, client) = serve_smart_home();
    let get_worst = || client.get("overview")["at_risk"][0].clone();
    assert_eq!(
        (&get_worst()["incident"]["device"]["addr"], &get_worst()["confirmed"]),
        (&json!(CAMERA), &json!(false))
    );
    let incidents = client.list_incidents("");
    for incident in &incidents {
        let review = if incident["src"]["addr"] == CAMERA { "true" } else { "false" };
        client.post(&format!("incidents/{}/review", incident["number"]), &json!({ "review": review }));
    }
    for incident in incidents.iter().filter(|incident| incident["src"]["addr"] == CAMERA) {
        assert_eq!(get_worst()["confirmed"], true);
        client.post(&format!("incidents/{}/resolve", incident["number"]), &json!({"resolved": true}));
    }
    assert_eq!(get_worst(), Value::Null);
}

#[test]
fn the_history_shows_what_came_before_and_a_second_reading_adds_nothing() {
    let (directory, _server, client) = serve_smart_home();
    let channel = &client.list_incidents("kind=command-and-control")[0];
    let before = client.get(&format!("history?device=camera&port=22&group=true&to={}", channel["first_seen"]));
    let sessions = before["flows"].as_array().unwrap();
    assert!(sessions.iter().any(|flow| flow["src"] == "192.168.1.150" && flow["count"] == 104), "{before}");
    assert_eq!(before["devices"][CAMERA]["name"], "camera-1");

    let lookups = client.get("history?port=53&limit=1000");
    let lookup = lookups["flows"].as_array().unwrap().iter().find(|flow| flow["answer"].is_string()).unwrap();
    let by_name = client.get(&format!("history?peer={}&port=53", lookup["name"].as_str().unwrap()));
    assert!(by_name["flows"].as_array().unwrap().contains(lookup));
    run_expecting_success(directory.path(), "detect home.pcap --store store");
    assert_eq!(client.get("history?port=53&limit=1000"), lookups);

    std::fs::write(directory.path().join("off.toml"), "[store]\nhistory_rows = 0").unwrap();
    run_expecting_success(directory.path(), "detect home.pcap --store store --config off.toml");
    assert_eq!(client.get("history")["flows"], json!([]));
}

#[test]
fn incidents_are_found_by_a_current_name_a_scanned_port_and_an_id() {
    let (directory, _server, client) = serve_smart_home();
    let flood = &client.list_incidents("kind=flood")[0];
    client.post(&format!("devices/local/{}", flood["device_id"].as_str().unwrap()), &json!({"name": "Front Porch"}));
    let found = client.list_incidents("search=porch");
    assert_eq!((found.len(), &found[0]["device"]["name"]), (5, &json!("Front Porch")));

    let printed = run_expecting_success(directory.path(), "detect home.pcap");
    let short_id = printed.lines().find(|line| line.contains("ALERT flood")).unwrap().rsplit('#').next().unwrap();
    for search in [format!("%23{short_id}"), flood["id"].to_string()] {
        assert_eq!(list_kinds(&client.list_incidents(&format!("search={search}"))), ["flood"]);
    }
    let scan = client.get("incidents/1");
    let evidence = scan["evidence"].as_array().unwrap();
    let mut ports = scan["targets"]["ports"].as_array().unwrap().iter().rev();
    let port = ports.find(|port| evidence.iter().all(|flow| flow["dst"]["port"] != **port)).unwrap();
    assert_eq!(list_kinds(&client.list_incidents(&format!("search={port}"))), ["scan"]);
}

#[test]
fn a_rule_for_probing_from_the_internet_does_not_hide_local_scans() {
    let directory = tempfile::tempdir().unwrap();
    let build_probe = |n: u16| {
        let (src, dst) = (format!("198.51.100.{}", 1 + n / 100), format!("192.168.1.{}", 1 + n / 100));
        build_syn_row(START + 0.01 * f64::from(n), &src, &dst, 1 + n % 100)
    };
    let sweep = (1..250)
        .map(|n| build_syn_row(START + 900.0 + 0.01 * f64::from(n), "192.168.1.7", &format!("192.168.2.{n}"), 23));
    std::fs::write(directory.path().join("conn.log"), String::from_iter((0..800).map(build_probe).chain(sweep)))
        .unwrap();
    run_expecting_success(directory.path(), "detect conn.log --store store");
    let server = BackgroundProcess::start(build_command(directory.path(), "serve --store store --listen 127.0.0.1:0"));
    let client = server.connect_to_console();
    assert_eq!(list_kinds(&client.list_incidents("host=192.168.2.123")), ["scan"]);
    let rule = client.get("incidents/1")["suggested_rule"].clone();
    assert_eq!(rule, json!({"kind": "scan", "direction": "inbound"}));
    assert_eq!(client.post("rules/preview", &json!({"allow": {"kind": "Scan"}}))["covered"], 2);
    assert_eq!(client.post("rules/preview", &json!({ "allow": rule }))["covered"], 1);
    let number = client.post("rules", &json!({ "allow": rule }))["number"].clone();
    assert_eq!(client.list_incidents("status=new")[0]["src"]["addr"], "192.168.1.7");

    let edited = json!({"allow": {"device": "192.168.1.7", "expires": "2400-01-01"}});
    assert_eq!(client.send(&format!("PUT /api/rules/{number}"), &[], &edited.to_string()).json["covered"], 1);
    assert_eq!(client.list_incidents("status=new")[0]["number"], 1);
    for (allow, expected) in [
        (json!({"kind": "any"}), "there is no kind \"any\""),
        (json!({"device": "Any"}), "leave the device or the peer empty"),
        (json!({"port": 1, "expires": "2001-01-01"}), "the rule's expiry has already passed"),
        (json!({"port": 70_000}), "`allow.port` has a value of the wrong type"),
        (json!({"direction": "up"}), "`allow.direction` must be one of inbound, outbound, internal"),
        (json!({"host": "a"}), "there is no field `host`"),
    ] {
        let reply = client.send("POST /api/rules", &[], &json!({ "allow": allow }).to_string());
        assert!(reply.json["error"].as_str().unwrap().starts_with(expected), "{}", reply.json);
    }
    for (expires, expected_count) in [("2400-01-01", 1), ("2001-01-01", 2)] {
        std::fs::write(
            directory.path().join("a.toml"),
            format!("[[allow]]\ndevice = '192.168.1.7'\nport = 23\nexpires = '{expires}'"),
        )
        .unwrap();
        let printed = run_expecting_success(directory.path(), "detect conn.log --config a.toml");
        assert_eq!(printed.matches("ALERT").count(), expected_count, "{printed}");
    }
}

#[test]
#[ignore = "needs tshark"]
fn extract_copies_the_packets_that_wireshark_shows_for_the_filter() {
    let (directory, _server, client) = serve_smart_home();
    let list_packets = |file: &str, filter: &str| {
        let mut tshark = std::process::Command::new("tshark");
        tshark.current_dir(directory.path()).args(["-n", "-r", file, "-Y", filter, "-T", "fields"]);
        let output =
            tshark.args(["-e", "frame.time_epoch", "-e", "frame.len", "-e", "ip.src", "-e", "ip.id"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    for number in [1, 3] {
        run_expecting_success(
            directory.path(),
            &format!("extract home.pcap --store store --incident {number} -o incident.pcapng"),
        );
        let incident = client.get(&format!("incidents/{number}"));
        let expected = list_packets("home.pcap", incident["display_filter"].as_str().unwrap());
        assert!(expected.lines().count() as u64 >= incident["packets"][0].as_u64().unwrap());
        assert_eq!(list_packets("incident.pcapng", ""), expected);
    }
    let error =
        run_expecting_failure(directory.path(), "extract incident.pcapng --store store --incident 1 -o none.pcapng");
    assert!(error.contains("no packet matches") && !directory.path().join("none.pcapng").exists(), "{error}");
}
