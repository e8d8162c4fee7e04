//! Zeek's protocol logs and Suricata's events, joined to their flows.

use std::path::Path;

use flowwarden_flows::facts::{CertificateIssuer, Content, InjectionSyntax, LoginProtocol, NameSource};
use flowwarden_flows::{CappedTable, Flow, Inputs, Observation, Protocol, ReadSettings, ReadSummary};
use serde_json::{Value, json};

use crate::support::*;

const EPOCH: i64 = START / 1_000_000;

/// The name of a log, and one of its rows.
type Row = (&'static str, Value);

fn merge_objects(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn build_row(path: &'static str, second: i64, uid: &str, port: u16, fields: Value) -> Row {
    let ids = json!({"ts": EPOCH + second, "uid": uid, "id.orig_h": "192.168.1.20", "id.orig_p": 40_000, "id.resp_h": "203.0.113.7", "id.resp_p": port});
    (path, merge_objects(ids, fields))
}

fn build_conn_row(second: i64, uid: &str, port: u16) -> Row {
    build_row("conn", second, uid, port, json!({"proto": "tcp", "duration": 1, "conn_state": "SF"}))
}

fn build_dns_row(second: i64, uid: &str, name: &str) -> Row {
    let fields = json!({"proto": "udp", "trans_id": 7, "query": name, "qtype": 1, "rcode": 0, "answers": ["cdn.example.net", "203.0.113.7"]});
    build_row("dns", second, uid, 53, fields)
}

fn build_rows() -> Vec<Row> {
    let (subject, http) =
        ("CN=cam\\, one,O=Acme", json!({"method": "GET", "host": "Cloud.example.com:80", "request_body_len": 0}));
    vec![
        (
            "dhcp",
            json!({"ts": EPOCH, "uids": ["Cdhcp"], "mac": "b0:c5:54:00:00:50", "host_name": "lobby-camera", "assigned_addr": "192.168.1.20", "msg_types": ["REQUEST", "ACK"]}),
        ),
        build_conn_row(0, "Cdhcp", 67),
        build_dns_row(1, "Cdns", "api.example.com"),
        build_conn_row(1, "Cdns", 53),
        (
            "x509",
            json!({"ts": EPOCH + 2, "fingerprint": "ab12", "certificate.subject": subject, "certificate.issuer": subject, "certificate.not_valid_before": EPOCH, "certificate.not_valid_after": EPOCH + 30 * 86_400}),
        ),
        build_row(
            "ssl",
            2,
            "Cssl",
            443,
            json!({"version": "TLSv12", "server_name": "sni.example.com", "established": true, "cert_chain_fps": ["ab12", "cd34"]}),
        ),
        build_conn_row(2, "Cssl", 443),
        build_row(
            "http",
            3,
            "Chttp",
            80,
            merge_objects(
                http.clone(),
                json!({"uri": "/bins/7/mips.sh?a=1", "status_code": 200, "resp_mime_types": ["application/x-executable"]}),
            ),
        ),
        build_row(
            "http",
            3,
            "Chttp",
            80,
            merge_objects(http, json!({"uri": "/../../etc/passwd", "status_code": 401, "username": "admin"})),
        ),
        build_conn_row(3, "Chttp", 80),
        build_conn_row(4, "Cssh", 22),
        build_row("ssh", 4, "Cssh", 22, json!({"auth_success": false, "auth_attempts": 3})),
        build_row(
            "ftp",
            5,
            "Cftp",
            21,
            json!({"user": "a", "command": "STOR", "arg": "ftp://203.0.113.7/a.zip", "reply_code": 226}),
        ),
        build_conn_row(5, "Cftp", 21),
        build_row(
            "mqtt_connect",
            6,
            "Cmqtt",
            1883,
            json!({"proto_name": "MQTT", "connect_status": "Connection Accepted"}),
        ),
        build_row("mqtt_subscribe", 6, "Cmqtt", 1883, json!({"action": "MQTT::SUBSCRIBE", "topics": ["a/b", "#"]})),
        build_row("mqtt_publish", 6, "Cmqtt", 1883, json!({"from_client": true, "topic": "a/b", "payload_len": 10})),
        build_conn_row(6, "Cmqtt", 1883),
        build_row("modbus", 7, "Cmodbus", 502, json!({"unit": 1, "func": "WRITE_SINGLE_COIL", "pdu_type": "REQ"})),
        build_row(
            "modbus",
            7,
            "Cmodbus",
            502,
            json!({"unit": 1, "func": "WRITE_SINGLE_COIL_EXCEPTION", "pdu_type": "RESP"}),
        ),
        build_conn_row(7, "Cmodbus", 502),
        build_row("weird", 8, "Cmodbus", 502, json!({"name": "bad_checksum"})),
        // The address gets another name, which the earlier flows must not take.
        build_dns_row(9, "Clate", "other.example.org"),
        build_conn_row(9, "Clate", 53),
    ]
}

fn format_json(rows: &[&Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn format_tsv(rows: &[&Value]) -> String {
    fn format_cell(value: &Value) -> String {
        match value {
            Value::Null => "-".into(),
            Value::Bool(flag) => if *flag { "T" } else { "F" }.into(),
            Value::String(text) => text.clone(),
            Value::Array(items) => Vec::from_iter(items.iter().map(format_cell)).join(","),
            number => number.to_string(),
        }
    }
    let names =
        std::collections::BTreeSet::from_iter(rows.iter().flat_map(|row| row.as_object().unwrap().keys().cloned()));
    let format_row = |row: &&Value| Vec::from_iter(names.iter().map(|name| format_cell(&row[name]))).join("\t") + "\n";
    format!("#separator \\x09\n#fields\t{}\n", Vec::from_iter(names.clone()).join("\t"))
        + &String::from_iter(rows.iter().map(format_row))
}

fn write_logs(directory: &Path, suffix: &str, rows: &[Row], format: fn(&[&Value]) -> String) {
    std::fs::create_dir_all(directory).unwrap();
    for path in std::collections::BTreeSet::from_iter(rows.iter().map(|row| row.0)) {
        let selected = Vec::from_iter(rows.iter().filter(|row| row.0 == path).map(|row| &row.1));
        std::fs::write(directory.join(format!("{path}{suffix}")), format(&selected)).unwrap();
    }
}

fn read_directory(directory: &Path) -> (Vec<Flow>, ReadSummary) {
    let mut flows = Vec::new();
    let sink = &mut |observation: Observation| flows.push(observation.flow);
    let summary = Inputs::find(&[directory.into()]).unwrap().read(&ReadSettings::default(), sink).unwrap();
    (flows, summary)
}

fn read_rows(rows: &[Row], format: fn(&[&Value]) -> String) -> (Vec<Flow>, ReadSummary) {
    let directory = tempfile::tempdir().unwrap();
    write_logs(directory.path(), ".log", rows, format);
    read_directory(directory.path())
}

#[test]
fn each_protocol_log_fills_the_facts_of_its_flow() {
    let (flows, _) = read_rows(&build_rows(), format_tsv);
    let [dhcp, dns, ssl, http, ssh, ftp, mqtt, modbus, late] = &flows[..] else { panic!("{flows:?}") };
    let get_names = |flow: &Flow| [&flow.orig, &flow.resp].map(|side| side.name.as_deref().unwrap_or("-").to_owned());
    assert_eq!(
        [dhcp, ssl, late].map(get_names),
        [["lobby-camera", "-"], ["lobby-camera", "api.example.com"], ["lobby-camera", "other.example.org"]]
    );
    assert_eq!((ssl.orig.name_source, ssl.resp.name_source), (Some(NameSource::Dhcp), Some(NameSource::Dns)));

    assert_eq!(dhcp.dhcp().map(|facts| (facts.requests, facts.leases, facts.clients)), Some((1, 1, 1)));
    let dns = dns.dns().unwrap();
    assert_eq!(
        (dns.queries, dns.responses, dns.domain.as_str(), dns.subdomain_bytes, dns.resolved),
        (1, 1, "example.com", 3, 1)
    );
    let tls = ssl.tls().unwrap();
    assert_eq!(
        (tls.server_name.as_str(), tls.version, tls.subject.as_str()),
        ("sni.example.com", Some(771), "cam, one")
    );
    assert_eq!((tls.certificate, tls.validity_days), (Some(CertificateIssuer::SelfSigned), Some(30)));
    let facts = http.http().unwrap();
    assert_eq!(
        (facts.requests, facts.host.as_str(), facts.path_shape.as_str(), facts.errors),
        (2, "cloud.example.com", "/a/9/a.sh?1", 1)
    );
    assert_eq!(
        (facts.response_content, facts.injection_syntax),
        (Some(Content::Executable), Some(InjectionSyntax::Traversal))
    );
    let get_login =
        |flow: &Flow| flow.login().map(|login| (login.protocol.unwrap(), login.successes, login.failures)).unwrap();
    assert_eq!(
        [http, ssh, mqtt].map(get_login),
        [(LoginProtocol::Http, 0, 1), (LoginProtocol::Ssh, 0, 3), (LoginProtocol::Mqtt, 1, 0)]
    );
    assert_eq!(ftp.ftp().map(|facts| (facts.uploads, facts.upload_extension.as_str())), Some((1, "zip")));
    assert_eq!(mqtt.mqtt().map(|facts| (facts.subscriptions, facts.wildcards, facts.publish_bytes)), Some((2, 1, 15)));
    assert_eq!(
        modbus.industrial().map(|facts| (facts.functions.as_str(), facts.writes, facts.errors)),
        Some(("5", 1, 1))
    );
}

#[test]
fn json_logs_rotated_logs_and_one_stream_give_the_flows_of_the_tsv_logs() {
    let rows = build_rows();
    let expected = read_rows(&rows, format_tsv).0;
    assert_eq!(read_rows(&rows, format_json).0, expected);

    // The rotation falls between a flow's transactions and its row, and starts another day's directory.
    let directory = tempfile::tempdir().unwrap();
    write_logs(&directory.path().join("2023-11-14"), ".23:00:00-00:00:00.log", &rows[..6], format_tsv);
    write_logs(&directory.path().join("2023-11-15"), ".00:00:00-01:00:00.log", &rows[6..], format_tsv);
    assert_eq!(read_directory(directory.path()).0, expected);

    let with_paths =
        Vec::from_iter(rows.iter().map(|(path, row)| (*path, merge_objects(row.clone(), json!({"_path": path})))));
    assert_eq!(read_rows(&with_paths, format_json).0, expected);
    let (flows, summary) = read_flows(format_json(&Vec::from_iter(with_paths.iter().map(|row| &row.1)))).unwrap();
    assert_eq!((flows, summary.skipped.describe()), (expected, vec!["1 `weird` rows".to_owned()]));
}

#[test]
fn overlapping_directories_keep_their_own_names() {
    let directory = tempfile::tempdir().unwrap();
    for site in ["a", "b"] {
        let rows = [
            build_dns_row(0, "", &format!("{site}.example.com")),
            build_conn_row(1, site, 443),
            build_conn_row(2, site, 443),
            build_conn_row(4000, site, 443),
        ];
        write_logs(&directory.path().join(site), ".log", &rows, format_tsv);
    }
    let (flows, _) = read_directory(directory.path());
    assert_eq!(flows.len(), 6);
    assert!(
        flows.iter().all(|flow| flow.resp.name.as_deref() == Some(&format!("{}.example.com", flow.uid))),
        "{flows:?}"
    );
}

#[test]
fn a_long_directory_is_joined_in_step_despite_a_wrong_timestamp() {
    let mut rows = Vec::new();
    for second in 0..20_000 {
        let uid = format!("C{second}");
        rows.extend([
            build_dns_row(if second == 50 { 900_000 } else { second }, &uid, "a.example.com"),
            build_conn_row(second, &uid, 53),
        ]);
    }
    let (flows, summary) = read_rows(&rows, format_json);
    assert_eq!(
        (flows.iter().filter(|flow| flow.dns().is_some()).count(), summary.log_evictions[CappedTable::Transactions]),
        (20_000, 0)
    );
}

#[test]
fn a_log_without_flows_is_an_error_that_says_what_is_missing() {
    let read_error = |text: String| read_flows(text).unwrap_err().to_string();
    assert_eq!(
        read_error(format_tsv(&[&build_dns_row(0, "C1", "a.example.com").1])),
        "input holds no flows: 1 of 1 are `dns` rows; include the rows of conn.log"
    );
    assert!(
        read_error(format_json(&[&build_event("alert", 1, json!({}))]))
            .contains("`alert` events; enable `flow` or `netflow`")
    );
}

fn build_event(event_type: &str, flow_id: u64, object: Value) -> Value {
    json!({"timestamp": "2023-11-14T22:13:20.000000+0000", "flow_id": flow_id, "event_type": event_type, "src_ip": "192.168.1.20",
           "src_port": 40_000, "dest_ip": "203.0.113.7", "dest_port": 443, "proto": "TCP", event_type: object})
}

fn build_flow_event(flow_id: u64) -> Value {
    let times = json!({"start": "2023-11-14T22:13:20.000000+0000", "end": "2023-11-14T22:13:21.000000+0000"});
    let counters = json!({"pkts_toserver": 6, "pkts_toclient": 4, "bytes_toserver": 600, "bytes_toclient": 400});
    merge_objects(
        build_event("flow", flow_id, merge_objects(times, counters)),
        json!({"tcp": {"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"}, "vlan": [42]}),
    )
}

#[test]
fn suricatas_events_fill_the_facts_of_their_flows() {
    let answers = json!([{"rrtype": "CNAME", "rdata": "cdn.example.net"}, {"rrtype": "A", "rdata": "203.0.113.7"}]);
    let question = json!({"rrname": "API.example.com", "rrtype": "A"});
    for (query, response) in [
        (
            merge_objects(json!({"type": "query"}), question.clone()),
            merge_objects(json!({"type": "answer", "answers": answers}), question.clone()),
        ),
        (
            json!({"type": "request", "queries": [question]}),
            json!({"type": "response", "queries": [question], "grouped": {"A": ["203.0.113.7"]}}),
        ),
    ] {
        let tls = json!({"sni": "a.example.com", "version": "TLS 1.2", "subject": "C=US, CN=a", "issuerdn": "C=US, CN=Root",
                         "notbefore": "2023-01-01T00:00:00", "notafter": "2023-01-11T00:00:00"});
        let events = [
            build_event(
                "dhcp",
                9,
                json!({"type": "reply", "client_mac": "b0:c5:54:00:00:50", "assigned_ip": "192.168.1.20", "hostname": "cam"}),
            ),
            build_event("dns", 1, query),
            build_event("dns", 1, response),
            build_event("tls", 2, tls),
            build_event(
                "http",
                3,
                json!({"hostname": "a.example.com", "url": "/a?x=1", "http_method": "GET", "status": 404}),
            ),
        ];
        let flow_events = [1, 2, 3].map(build_flow_event);
        let (flows, _) = read_flows(format_json(&Vec::from_iter(events.iter().chain(&flow_events)))).unwrap();
        let [dns, tls, http] = &flows[..] else { panic!("{flows:?}") };
        assert_eq!(
            dns.dns().map(|facts| (facts.queries, facts.responses, facts.query.as_str())),
            Some((1, 1, "api.example.com"))
        );
        assert_eq!(
            (tls.orig.name.as_deref(), tls.resp.name.as_deref(), tls.vlan),
            (Some("cam"), Some("api.example.com"), Some(42))
        );
        assert_eq!(
            tls.tls().map(|facts| (facts.version, facts.issuer.as_str(), facts.validity_days)),
            Some((Some(771), "Root", Some(10)))
        );
        assert_eq!(http.http().map(|facts| (facts.path_shape.as_str(), facts.missing_paths)), Some(("/a?1", 1)));
    }
}

#[test]
fn suricatas_netflow_events_equal_its_flow_events_and_never_add_to_them() {
    let build_netflow_events = |flow_id| {
        let times = build_flow_event(flow_id)["flow"].clone();
        let reverse = json!({"src_ip": "203.0.113.7", "src_port": 443, "dest_ip": "192.168.1.20", "dest_port": 40_000});
        [(6, json!({})), (4, reverse)].map(|(packets, endpoints)| {
            let counters =
                json!({"pkts": packets, "bytes": 100 * packets, "start": times["start"], "end": times["end"]});
            merge_objects(
                merge_objects(build_event("netflow", flow_id, counters), endpoints),
                json!({"tcp": {"tcp_flags": "1b"}, "vlan": [42]}),
            )
        })
    };
    let read_events = |events: Vec<&Value>| read_flows(format_json(&events)).unwrap().0;
    let ([flow_1, flow_2], [[a, b], [c, d]]) = ([1, 2].map(build_flow_event), [1, 2].map(build_netflow_events));
    let expected = read_events(vec![&flow_1, &flow_2]);
    for events in [vec![&a, &b, &c, &d], vec![&a, &b, &flow_1, &c, &d, &flow_2], vec![&flow_1, &a, &b, &flow_2, &c, &d]]
    {
        assert_eq!(read_events(events), expected);
    }
}

#[test]
fn json_reads_the_same_in_an_array_indented_or_behind_a_syslog_header() {
    for row in [build_flow_event(1), build_conn_row(0, "C1", 443).1] {
        let expected = read_flows(format_json(&[&row, &row])).unwrap().0;
        let syslog_line = format!("<174>1 2023-11-14T22:13:20Z fw suricata 71 - [meta sequenceId=\"1\"] {row}\n");
        for text in [
            json!([row, row]).to_string(),
            format!("{:#}", json!([row, row])),
            format!("{row:#}\n{row:#}\n"),
            format!(
                "Nov 14 22:13:20 fw cron[5]: started\n{syslog_line}Nov 14 22:13:21 fw cron[5]: done\n{syslog_line}"
            ),
        ] {
            let (flows, summary) = read_flows(text.clone()).unwrap();
            assert_eq!((&flows, summary.warnings), (&expected, vec![]), "{text}");
        }
    }
}

#[test]
fn scaled_times_pandas_durations_and_protocol_names_are_read() {
    let read_changed =
        |row: Value, changes| read_flows(format_json(&[&merge_objects(row, changes)])).unwrap().0.remove(0);
    for scale in [1000, 1_000_000, 1_000_000_000] {
        let flow = read_changed(
            build_conn_row(0, "C1", 443).1,
            json!({"ts": EPOCH * scale, "duration": "1 days 00:01:01.500000"}),
        );
        assert_eq!((flow.start, flow.duration), (START, Some(86_461_500_000)));
    }
    let protocols = ["GRE", "SCTP", "IPv6-ICMP", "253"]
        .map(|name| read_changed(build_flow_event(1), json!({"proto": name})).protocol);
    assert_eq!(protocols, [47, 132, 58, 253].map(Protocol));
}
