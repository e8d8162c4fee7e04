//! The inventory, and the operator's corrections of a device.

use serde_json::{Value, json};

use crate::investigation::{CAMERA, serve_smart_home};
use crate::sensor::{append_rows, start_following_sensor};
use crate::support::*;

const PLUG: [&str; 2] = ["192.168.1.125", "b8:27:eb:00:00:7d"];
const ROUTER_MAC: &str = "00:00:0c:00:00:01";

/// An answered connection from the address and MAC address `src` to those of `dst`.
fn build_row(time: f64, src: [&str; 2], dst: [&str; 2], (protocol, port, service): (&str, u16, &str)) -> String {
    let row = json!({
        "ts": time, "uid": format!("C{time}"), "id.orig_h": src[0], "id.orig_p": 40_000, "id.resp_h": dst[0], "id.resp_p": port,
        "proto": protocol, "service": service, "duration": 1.2, "orig_bytes": 900, "resp_bytes": 3000, "conn_state": "SF",
        "history": if protocol == "tcp" { "ShADadFf" } else { "Dd" }, "orig_pkts": 8, "orig_ip_bytes": 1316, "resp_pkts": 8,
        "resp_ip_bytes": 3416, "orig_l2_addr": src[1], "resp_l2_addr": dst[1],
    });
    format!("{row}\n")
}

#[test]
fn the_command_says_what_each_device_is_and_serves_and_exports_its_behaviour() {
    let directory = tempfile::tempdir().unwrap();
    let rows = [
        build_row(START, PLUG, ["203.0.113.5", ROUTER_MAC], ("tcp", 1883, "mqtt")),
        build_row(START + 5.0, PLUG, ["192.168.1.1", ROUTER_MAC], ("udp", 53, "dns")),
        build_row(START + 9.0, PLUG, ["198.51.100.9", ROUTER_MAC], ("udp", 123, "ntp")),
        build_row(START + 15.0, ["198.51.100.7", ROUTER_MAC], PLUG, ("tcp", 80, "http")),
    ];
    std::fs::write(directory.path().join("conn.log"), rows.concat()).unwrap();
    let run = |arguments: &str| run_expecting_success(directory.path(), arguments);
    let listed = run("devices conn.log --format json");
    let [router, plug] = &serde_json::from_str::<[Value; 2]>(&listed).unwrap();
    assert_eq!((&router["roles"], &router["vendor"]), (&json!(["router", "resolver"]), &json!("Cisco Systems, Inc")));
    assert_eq!(router["serves"][0]["clients"], json!([PLUG[0]]));
    assert_eq!((&plug["mac"], &plug["vendor"]), (&json!(PLUG[1]), &json!("Raspberry Pi Foundation")));
    assert_eq!((&plug["clear_text"], &plug["serves"][0]["is_exposed"]), (&json!(["MQTT"]), &json!(true)));
    run("detect conn.log --store store");
    assert_eq!(run("devices store --format json"), listed);
    assert!(run("devices store").contains("tcp/80 (http) to THE INTERNET"));

    let rules = run("devices store --device 192.168.1.125 --format nftables");
    for rule in [
        "ip daddr 203.0.0.0/16 tcp dport 1883 accept",
        "ip daddr 0.0.0.0/0 udp dport 123 accept",
        "ipv4 tcp dport 80 accept",
    ] {
        assert!(rules.contains(rule), "{rules}");
    }
    let mud: Value = serde_json::from_str(&run("devices store --device 192.168.1.125 --format mud")).unwrap();
    let list = &mud["ietf-access-control-list:acls"]["acl"][0];
    assert_eq!(list["name"], mud["ietf-mud:mud"]["from-device-policy"]["access-lists"]["access-list"][0]["name"]);
    let expected = json!({
        "ipv4": {"protocol": 6, "destination-ipv4-network": "203.0.0.0/16"},
        "tcp": {"destination-port": {"operator": "eq", "port": 1883}, "ietf-mud:direction-initiated": "from-device"},
    });
    assert_eq!(list["aces"]["ace"][0]["matches"], expected);
    assert!(run_expecting_failure(directory.path(), "devices store --format mud").contains("choose one with --device"));

    // A baseline of a few seconds is not a learned one, and a device that it lacks is listed.
    run("baseline conn.log -o short.baseline");
    std::fs::write(
        directory.path().join("later.log"),
        build_row(START + 99.0, ["192.168.1.9", "02:00:00:00:00:09"], PLUG, ("tcp", 80, "http")),
    )
    .unwrap();
    run("detect later.log --store store --baseline short.baseline");
    let devices: Vec<Value> = serde_json::from_str(&run("devices store --format json")).unwrap();
    assert!(
        devices.len() == 3 && devices.iter().all(|device| device["progress"].as_f64() < Some(0.01)),
        "{devices:#?}"
    );
}

#[test]
fn a_name_and_a_merge_outlive_the_next_run() {
    let (directory, _server, client) = serve_smart_home();
    let list = |search: &str| client.get(&format!("devices?search={search}"))["devices"].as_array().unwrap().clone();
    let (count, [camera, hub]) = (list("").len(), ["camera", "hub"].map(|name| list(name).remove(0)));
    let [camera_path, hub_path] =
        [&camera, &hub].map(|device| format!("devices/local/{}", device["id"].as_str().unwrap()));
    client.post(&hub_path, &json!({"name": "Attic", "known": true}));
    client.post(&camera_path, &json!({"merge_into": hub["id"]}));
    assert_eq!(
        client.send(&format!("POST /api/{hub_path}"), &[], &json!({"merge_into": camera["id"]}).to_string()).status,
        422
    );
    run_expecting_success(directory.path(), "detect home.pcap --store store");
    let merged = client.get(&camera_path);
    assert_eq!((&merged["name"], &merged["known"], list("").len()), (&json!("Attic"), &json!(true), count - 1));
    assert_eq!((merged["incidents"].as_array().unwrap().len(), &list(CAMERA)[0]["id"]), (5, &hub["id"]));
    client.post(&camera_path, &json!({"merge_into": ""}));
    assert_eq!((list("").len(), list(CAMERA)), (count, vec![camera]));
}

#[test]
fn one_departure_is_accepted_and_one_device_is_learned_again() {
    let directory = tempfile::tempdir().unwrap();
    let sensor = start_following_sensor(directory.path(), "store");
    let client = sensor.connect_to_console();
    let mut time = START;
    // Each call is followed by eight hours of the usual traffic, which close its incident.
    let mut connect_to = |ports: &[u16]| {
        let peers = ports.iter().map(|&port| ("198.51.100.7", port, 5.0)).chain([("203.0.113.5", 443, 300.0); 96]);
        let mut rows = String::new();
        for (peer, port, gap) in peers {
            time += gap;
            rows += &build_row(time, PLUG, [peer, ROUTER_MAC], ("tcp", port, "-"));
        }
        append_rows(directory.path(), &rows);
    };
    let wait_for_closed = |number: usize| {
        wait_until("a closed anomaly", || {
            (client.list_incidents("kind=anomaly&ongoing=false").len() == number).then_some(())
        });
        client.get(&format!("incidents/{number}"))
    };
    let request = |path: &str, body: Value| {
        wait_until("the sensor's health report", || client.get("blocks")["obstacle"].is_null().then_some(()));
        client.post(path, &body);
        assert!(
            wait_until("the answer", || client.get("blocks")["actions"][0]["succeeded"].as_bool()),
            "{}",
            client.get("blocks")
        );
    };
    for ports in [&[][..], &[], &[], &[], &[4444, 5555]] {
        connect_to(ports);
    }
    let reasons = wait_for_closed(1)["reasons"].as_array().unwrap().clone();
    let index = reasons.iter().position(|reason| reason["text"].as_str().unwrap().contains("4444")).unwrap();
    request("incidents/1/accept", json!({ "reason": index }));
    connect_to(&[4444, 6000]);
    let reasons = wait_for_closed(2)["reasons"].to_string();
    assert!(reasons.contains("6000") && !reasons.contains("4444"), "{reasons}");

    request(&format!("devices/local/{}/relearn", PLUG[1]), json!({}));
    for ports in [&[7000][..], &[], &[], &[], &[7000, 7001]] {
        connect_to(ports);
    }
    let reasons = wait_for_closed(3)["reasons"].to_string();
    assert!(reasons.contains("7001") && !reasons.contains("7000"), "{reasons}");
}
