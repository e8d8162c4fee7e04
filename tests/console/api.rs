use flowwarden_store::{LOCAL, SiteUpdate, Store};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

fn start_console(options: &str) -> (TempDir, BackgroundProcess, Client) {
    let directory = tempfile::tempdir().unwrap();
    let update = SiteUpdate {
        events: vec![build_opened_event(1, "camera", 1), build_opened_event(2, "plug", 3)],
        ..SiteUpdate::default()
    };
    Store::create(&directory.path().join("store")).unwrap().apply_update(LOCAL, &update).unwrap();
    std::fs::write(directory.path().join("token"), format!("{TOKEN}\n")).unwrap();
    let server = BackgroundProcess::start(build_command(
        directory.path(),
        &format!("serve --store store --listen 127.0.0.1:0 {options}"),
    ));
    let client = server.connect_to_console();
    (directory, server, client)
}

#[test]
fn the_demo_fills_every_view() {
    let directory = tempfile::tempdir().unwrap();
    let demo = BackgroundProcess::start(build_command(directory.path(), "demo --serve --listen 127.0.0.1:0"));
    let client = demo.connect_to_console();
    let overview =
        wait_until("the demo's end", || Some(client.get("overview")).filter(|it| it["sensors"]["finished"] == 1));
    assert!(overview["devices"].as_u64() >= Some(7) && overview["timeline"].as_array().unwrap().len() > 30);

    let incident = client.get(&format!("incidents/{}", overview["urgent"][0]["number"]));
    assert!(incident["evidence"][0]["features"]["orig_pkts"].is_number() && incident["advice"][0].is_string());
    assert_eq!(incident["blocking"]["obstacle"], "no sensor is running");
    let camera = &client.get("devices?search=CAMERA")["devices"][0];
    let camera = client.get(&format!("devices/local/{}", camera["id"].as_str().unwrap()));
    assert!(camera["peers"][0].is_string() && camera["incidents"][0].is_object());
    assert!(client.get("model")["material"]["sample"].as_u64() > Some(0));

    // Each suggested rule covers its incident.
    for summary in client.list_incidents("") {
        let path = format!("incidents/{}", summary["number"]);
        client.post("rules", &json!({"allow": client.get(&path)["suggested_rule"]}));
        assert_eq!(client.get(&path)["status"], "allowed");
    }
}

#[test]
fn long_poll_returns_after_a_review() {
    let (_directory, _server, client) = start_console("");
    let before = client.get("changes")["revision"].clone();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| client.get(&format!("changes?after={before}")));
        assert_eq!(client.post("incidents/1/review", &json!({"review": "false"}))["status"], "false");
        assert!(waiting.join().unwrap()["revision"].as_i64() > before.as_i64());
    });
    assert_eq!(client.list_incidents("status=new")[0]["number"], 2);
}

#[test]
fn other_hosts_and_origins_are_refused() {
    let (_directory, _server, client) = start_console("");
    let own = format!("http://{}", client.0);
    for (header, status) in [
        (("Host", "localhost:1"), 200),
        (("Host", "[::1]"), 200),
        (("Origin", &own), 200),
        (("Host", "rebound.example"), 403),
        (("Host", "127.0.0.1.rebound.example"), 403),
        (("Host", "rebound.example@localhost"), 403),
        (("Host", "192.0.2.1"), 403),
        (("Origin", "http://other.example"), 403),
        (("Origin", "http://127.0.0.1:1"), 403),
        (("Origin", "null"), 403),
        (("Sec-Fetch-Site", "cross-site"), 403),
        (("Content-Type", "text/plain"), 415),
    ] {
        client.post("incidents/1/review", &json!({"review": "new"}));
        let reply = client.send("POST /api/incidents/1/review", &[header], r#"{"review": "false"}"#);
        assert_eq!(
            (reply.status, client.get("incidents/1")["status"] == "false"),
            (status, status == 200),
            "{header:?}"
        );
        assert!(reply.headers.contains("content-security-policy: default-src 'none'; script-src 'self';"));
    }
}

#[test]
fn a_token_guards_all_data() {
    let (_directory, _server, client) = start_console("--token-file token --host console.example");
    let (right, longer) = (format!("Bearer {TOKEN}"), format!("Bearer {TOKEN}x"));
    let status = |path, host, token| client.send(path, &[("Host", host), ("Authorization", token)], "").status;
    for wrong in ["", "Bearer ", &longer, &right[..right.len() - 1], TOKEN] {
        assert_eq!(status("GET /api/incidents", "localhost", wrong), 401, "{wrong}");
    }
    assert_eq!(
        ["GET /", "GET //api/incidents", "GET /x/../api/incidents"].map(|path| status(path, "localhost", "")),
        [200, 404, 404]
    );
    assert_eq!(
        ["console.example", "192.0.2.1", "other.example"].map(|host| status("GET /api/incidents", host, &right)),
        [200, 200, 403]
    );
}

#[test]
fn console_refuses_to_start_exposed_without_a_token() {
    let (directory, _server, client) = start_console("");
    std::fs::write(directory.path().join("short"), "secret").unwrap();
    for (options, message) in [
        ("--store store --listen 0.0.0.0:0", "needs a token"),
        ("--store store --host console.example", "needs a token"),
        ("--store store --token-file short", "at least 16"),
        (&format!("--store store --listen {}", client.0), "cannot listen"),
        ("--store elsewhere", "there is no store"),
    ] {
        assert!(run_expecting_failure(directory.path(), &format!("serve {options}")).contains(message), "{options}");
    }
}

#[test]
fn bad_requests_get_a_status_and_a_message() {
    let (_directory, _server, client) = start_console("");
    let (large, long) = (" ".repeat(20_000), format!("GET /api/incidents?search={}", "a".repeat(3000)));
    for (request, body, status) in [
        ("GET /api/incidents/9", "", 404),
        ("GET /api/incidents/x", "", 400),
        ("GET /api/incidents?sverity=1", "", 400),
        ("GET /api/overview?hours=-1", "", 400),
        ("GET /api/devices/local/%ff", "", 400),
        ("GET /api/nothing", "", 404),
        ("GET /../Cargo.toml", "", 404),
        ("PUT /api/rules", "", 405),
        ("POST /api/rules", "{", 400),
        ("POST /api/rules", r#"{"allow": {}}"#, 422),
        ("POST /api/rules", r#"{"site": "nowhere", "allow": {"port": 1}}"#, 404),
        ("POST /api/incidents/1/block", "{}", 409),
        ("POST /api/rules", &large, 413),
        (&long, "", 414),
    ] {
        let reply = client.send(request, &[], body);
        assert!(reply.status == status && reply.json["error"].is_string(), "{request}: {}", reply.headers);
    }
    assert_eq!(client.send("GET /", &[("Padding", &large.repeat(2).replace(' ', "x"))], "").status, 431);
    for hours in [0, 65_535] {
        assert!(client.get(&format!("overview?hours={hours}"))["timeline"][0].is_object());
    }
}
