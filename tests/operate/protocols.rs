//! The protocol checks, on captures that the tests build. Each attack has a benign look-alike.

use serde_json::Value;

use self::traffic::sessions::*;
use self::traffic::support::{CLIENT, Packet, SERVER, SocketEndpoint, build_pcap, build_udp_frame};
use crate::support::TestDirectory;

#[path = "../../crates/flows/tests/flows"]
#[expect(dead_code, reason = "these tests use only the packet builders")]
mod traffic {
    pub mod sessions;
    pub mod support;
}

const HUB: [u8; 4] = [192, 168, 1, 30];
const GATEWAY: [u8; 4] = [192, 168, 1, 1];
const TYPE_A: u8 = 1;
const TYPE_TXT: u8 = 16;

fn get_mac(host: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, host]
}

/// The packets of `count` calls of `build`, which gets the time, a client with a new port, and the index.
fn repeat(count: u16, interval: f64, build: impl Fn(f64, SocketEndpoint, u16) -> Vec<Packet>) -> Vec<Packet> {
    (0..count).flat_map(|index| build(f64::from(index) * interval, (CLIENT.0, 30_000 + index), index)).collect()
}

/// A pseudo-random hexadecimal label.
fn generate_label(seed: u16, length: usize) -> String {
    let get_word = |index: u8| flowwarden_common::hash::compute_stable_hash(&[seed as u8, (seed >> 8) as u8, index]);
    (0..4).map(|index| format!("{:016x}", get_word(index))).collect::<String>()[..length].into()
}

/// The last alert of each incident. It also asserts that the capture's log gives the same incidents.
fn detect_incidents(mut packets: Vec<Packet>) -> Vec<Value> {
    packets.sort_by(|a, b| a.0.total_cmp(&b.0));
    let directory = TestDirectory::new();
    directory.write("input.pcap", build_pcap(&packets));
    directory.write("input.log", directory.run("flows input.pcap").0);
    let [of_capture, of_log] = ["input.pcap", "input.log"].map(|input| {
        let alerts = directory.detect_alerts(input).into_iter();
        let by_id: std::collections::BTreeMap<_, _> = alerts.map(|alert| (alert["flow_id"].as_u64(), alert)).collect();
        by_id.into_values().collect::<Vec<_>>()
    });
    let summarize = |alerts: &[Value]| {
        let mut summaries: Vec<_> = alerts
            .iter()
            .map(|alert| (get_text(alert, "kind"), get_text(alert, "party"), alert["alert"]["severity"].as_u64()))
            .collect();
        summaries.sort();
        summaries
    };
    assert_eq!(summarize(&of_log), summarize(&of_capture), "the log differs from its capture");
    of_capture
}

fn get_text(alert: &Value, key: &str) -> String {
    alert["alert"]["metadata"][key][0].as_str().unwrap_or_default().into()
}

/// Asserts that `packets` are exactly one incident, and returns its first sentence.
#[track_caller]
fn assert_incident(packets: Vec<Packet>, kind: &str, severity: u8, expected_text: &str) -> String {
    let incidents = detect_incidents(packets);
    let [alert] = &incidents[..] else { panic!("expected one incident, and found {incidents:#?}") };
    let reason = get_text(alert, "reason");
    assert_eq!((get_text(alert, "kind").as_str(), &alert["alert"]["severity"]), (kind, &severity.into()), "{reason}");
    assert!(reason.contains(expected_text), "{reason}");
    assert!(get_text(alert, "mitre_technique_id").starts_with('T'));
    reason
}

#[track_caller]
fn assert_no_incident(packets: Vec<Packet>) {
    assert_eq!(detect_incidents(packets), [Value::Null; 0]);
}

#[test]
fn data_in_dns_names_is_found_and_generated_host_names_are_not() {
    let look_up = |length, query_type, answer: &'static [u8], has_one_socket: bool| {
        repeat(60, 1.0, |time, client, index| {
            let name = format!("{}.{}.example.net", generate_label(index, length), generate_label(index + 99, 8));
            build_lookup(time, if has_one_socket { CLIENT } else { client }, &name, query_type, answer)
        })
    };
    for has_one_socket in [false, true] {
        assert_incident(look_up(60, TYPE_TXT, b"\x02ok", has_one_socket), "tunnel", 2, "subdomains of example.net");
    }
    assert_incident(look_up(60, TYPE_A, &[127, 0, 0, 1], false), "exfiltration", 2, "69 characters long");
    assert_no_incident(look_up(32, TYPE_A, &SERVER.0, false));
    let name = format!("{}.example.net", generate_label(0, 60));
    assert_no_incident(repeat(200, 1.0, |time, client, _| build_lookup(time, client, &name, TYPE_TXT, b"\x02ok")));
}

#[test]
fn data_in_echo_messages_is_found_and_an_mtu_search_is_not() {
    let hosts = [CLIENT.0, SERVER.0];
    let tunnel = repeat(12, 1.0, |time, _, index| {
        let [request, reply] = [0, 99].map(|seed| generate_label(seed + index, 30 + usize::from(index)));
        build_ping(time, hosts, index, request.as_bytes(), reply.as_bytes())
    });
    assert_incident(tunnel, "tunnel", 2, "did not return the request's payload");
    let upload = repeat(20, 1.0, |time, _, index| {
        let text = generate_label(index, 56);
        build_ping(time, hosts, index, text.as_bytes(), text.as_bytes())
    });
    assert_incident(upload, "exfiltration", 2, "held new text");
    assert_no_incident(repeat(40, 1.0, |time, _, index| {
        let pattern = (16..100 + 30 * index).map(|offset| offset as u8);
        let payload: Vec<_> = [index as u8; 16].into_iter().chain(pattern).collect();
        build_ping(time, hosts, index, &payload, &payload)
    }));
}

#[test]
fn stratum_is_found_and_other_json_rpc_is_not() {
    let call = |request: &str, response: &str| {
        Session::open(0.0, CLIENT, (SERVER.0, 4000)).send(format!("{request}\n")).reply(format!("{response}\n")).close()
    };
    let bitcoin = call(r#"{"id":1,"method":"mining.subscribe"}"#, r#"{"method":"mining.notify","params":[]}"#);
    assert_incident(bitcoin, "mining", 2, "sent it 1 job");
    let login = r#"{"method":"login","params":{"login":"a","pass":"b"}}"#;
    assert_incident(call(login, r#"{"result":{"job":{"blob":"00","job_id":"1"}}}"#), "mining", 2, "203.0.113.7:4000");
    assert_no_incident(call(login, r#"{"result":{"session":"1"}}"#));
}

#[test]
fn guessed_passwords_are_one_incident_and_an_outdated_password_is_none() {
    for (protocol, port) in LOGIN_PORTS {
        let guesses = repeat(40, 2.0, |time, client, index| {
            build_login(time, client, (HUB, port), &format!("secret{index}"), false)
        });
        let reason = assert_incident(guesses, "password-guessing", 1, &format!("passwords at the {protocol} login"));
        assert!(!reason.contains("secret"));
    }
    assert_no_incident(repeat(40, 30.0, |time, client, _| build_login(time, client, (HUB, 1883), "outdated", false)));
}

#[test]
fn web_attacks_are_found_and_polling_a_missing_page_is_not() {
    let request_paths = |count, status: u16, get_path: &dyn Fn(u16) -> String| {
        let mut session = Session::open(0.0, CLIENT, (HUB, 80));
        for index in 0..count {
            session = session.send(format!("GET {} HTTP/1.1\r\nHost: hub\r\n\r\n", get_path(index)));
            session = session.reply(format!("HTTP/1.1 {status} X\r\nContent-Length: 2\r\n\r\nno")).wait(0.2);
        }
        session.close()
    };
    assert_incident(request_paths(100, 404, &|index| format!("/page{index}")), "web-attack", 2, "different paths");
    let injection = |index| format!("/item?id={index}%27+or+1%3D1");
    assert_incident(request_paths(1, 200, &injection), "web-attack", 3, "SQL that alters a query");
    assert_incident(request_paths(3, 200, &injection), "web-attack", 2, "3 requests with injected syntax");
    assert_no_incident(request_paths(100, 404, &|index| format!("/status?time={index}")));
    assert_no_incident(request_paths(100, 200, &|index| format!("/page{index}")));
}

#[test]
fn a_page_that_polls_with_a_changing_parameter_is_not_guessing_passwords() {
    for interval in [0.1, 0.3, 1.0] {
        assert_no_incident(repeat(200, interval, |time, client, index| {
            let request =
                format!("GET /state.json?{} HTTP/1.1\r\nHost: hub\r\n{:250}\r\n\r\n", 1000 + index, "Accept: */*");
            let response = format!("HTTP/1.0 200 OK\r\nContent-Length: 150\r\n\r\n{:150}", "{}");
            Session::open(time, client, (SERVER.0, 80)).send(request).reply(response).close()
        }));
    }
}

#[test]
fn a_tool_is_known_by_its_user_agent() {
    let request = |agent| {
        Session::open(0.0, CLIENT, (HUB, 80)).send(format!("GET / HTTP/1.1\r\nUser-Agent: {agent}\r\n\r\n")).close()
    };
    assert_incident(request("sqlmap/1.0"), "web-attack", 2, "as sqlmap");
    assert_incident(request("Mozilla/5.0 (compatible; Nmap Scripting Engine)"), "scan", 2, "as Nmap");
    assert_no_incident(request("OpenMapViewer/2.0"));
}

#[test]
fn floods_of_valid_requests_are_found_and_the_same_count_over_time_is_not() {
    let send_batches = |server, batch: Vec<u8>, pause| {
        let session = Session::open(0.0, CLIENT, server);
        (0..150).fold(session, |session, _| session.send(&batch).wait(pause)).close()
    };
    let (publishes, writes) =
        (build_mqtt_packet(0x30, b"", &["a"], b"1").repeat(100), build_modbus_frame(6, &[0, 1, 0, 1]).repeat(20));
    assert_incident(send_batches((HUB, 1883), publishes.clone(), 0.01), "flood", 2, "published 15,000 messages");
    assert_incident(send_batches((HUB, 502), writes.clone(), 0.01), "flood", 2, "3,000 writes");
    assert_no_incident(send_batches((HUB, 1883), publishes, 2.0));
    assert_no_incident(send_batches((HUB, 502), writes, 2.0));
}

#[test]
fn malformed_mqtt_is_found_and_a_faulty_client_is_not() {
    let publish = |get_topic: fn(u16) -> String| {
        repeat(50, 0.5, move |time, client, index| {
            let session = Session::open(time, client, (HUB, 1883)).send(build_mqtt_connect("a")).reply([0x20, 2, 0, 0]);
            session.send(build_mqtt_packet(0x30, b"", &[&get_topic(index)], b"21.5")).close()
        })
    };
    assert_incident(publish(|index| format!("{index}/#")), "protocol-abuse", 2, "malformed packets");
    assert_no_incident(publish(|index| format!("{index}/temperature")));
    assert_no_incident(publish(|_| "home/#".into()));
    let subscribe = |client| {
        let session = Session::open(0.0, client, (HUB, 1883)).send(build_mqtt_connect("a")).reply([0x20, 2, 0, 0]);
        session.send(build_mqtt_packet(0x82, &[0, 1], &["#"], &[0])).close()
    };
    assert_incident(subscribe((SERVER.0, 40_000)), "protocol-abuse", 3, "every topic");
    assert_no_incident(subscribe(CLIENT));
}

#[test]
fn mapping_a_controller_is_found_and_polling_it_is_not() {
    let read_registers = |get_address: fn(u16) -> u16| {
        let mut session = Session::open(0.0, CLIENT, (HUB, 502));
        for index in 0..200 {
            session = session.send(build_modbus_frame(3, &[get_address(index).to_be_bytes(), [0, 1]].concat()));
            session = session.reply(build_modbus_frame(0x83, &[2])).wait(0.1);
        }
        session.close()
    };
    assert_incident(read_registers(|index| index), "protocol-abuse", 2, "different requests");
    assert_no_incident(read_registers(|index| index % 10));
}

#[test]
fn a_write_by_a_stranger_is_found_and_one_by_the_polling_client_is_not() {
    let call = |time, client, function| {
        let frame = build_modbus_frame(function, &[0, 1, 0, 1]);
        Session::open(time, client, (HUB, 502)).send(&frame).reply(&frame).close()
    };
    let write_after_polls =
        |writer| [repeat(60, 10.0, |time, client, _| call(time, client, 3)), call(595.0, (writer, 50_000), 6)].concat();
    assert_incident(write_after_polls([192, 168, 1, 77]), "protocol-abuse", 3, "as its first contact");
    assert_incident(write_after_polls(SERVER.0), "protocol-abuse", 2, "from the Internet");
    assert_no_incident(write_after_polls(CLIENT.0));
    assert_no_incident(repeat(20, 10.0, |time, (_, port), index| {
        call(time, (SERVER.0, port), if index < 15 { 3 } else { 6 })
    }));
}

#[test]
fn files_that_leave_unencrypted_are_found_and_camera_uploads_are_not() {
    let store = |name: &str| {
        let session = Session::open(0.0, CLIENT, (SERVER.0, 21)).reply("220 ready\r\n");
        session.send(format!("STOR {name}\r\n")).reply("226 done\r\n").close()
    };
    assert_incident(store("notes.txt"), "exfiltration", 3, "a .txt file by FTP");
    assert_no_incident(store("frame.JPG"));
    assert_no_incident([build_lookup(-1.0, CLIENT, "backup.example", TYPE_A, &SERVER.0), store("notes.txt")].concat());
    let send_accounts =
        |server| Session::open(0.0, CLIENT, (server, 9000)).send("root:x:0:0:root:/root:/bin/sh\n").close();
    assert_incident(send_accounts(SERVER.0), "exfiltration", 2, "a password file");
    assert_no_incident(send_accounts(HUB));
}

#[test]
fn a_reverse_shell_is_found_and_a_serial_console_is_not() {
    let open = || Session::open(0.0, CLIENT, (SERVER.0, 9000));
    assert_incident(open().send("/ # ").wait(2.0).reply("ls\n").close(), "command-and-control", 1, "a command shell");
    let program = [&b"\x7fELF"[..], &[0; 5000]].concat();
    let converse =
        |session: Session, count| (0..count).fold(session, |session, _| session.send([1; 40]).reply([2; 40])).close();
    assert_incident(converse(open().reply(&program), 4), "command-and-control", 1, "began with a program");
    assert_no_incident(converse(open().reply(&program), 1));
    assert_no_incident(open().send("<14>hub app: saved /tmp/a for user@hub, cost in $ ").reply("ok\n").close());
    assert_no_incident(open().reply("/ # ").wait(2.0).send("ls\n").close());
}

#[test]
fn a_second_dhcp_server_is_found_and_a_failover_partner_is_not() {
    let offer = |time, server: [u8; 4], router: [u8; 4]| {
        (time, build_dhcp_frame(get_mac(20), Some(server), &[&[3, 4][..], &router].concat()))
    };
    let packets = vec![offer(0.0, GATEWAY, GATEWAY), offer(900.0, HUB, HUB), offer(900.1, GATEWAY, GATEWAY)];
    let reason = assert_incident(packets, "spoofing", 2, "second DHCP server");
    assert!(reason.starts_with("192.168.1.30 (02:00:00:00:00:1e)"), "{reason}");
    assert_no_incident(vec![offer(0.0, GATEWAY, GATEWAY), offer(0.1, HUB, GATEWAY)]);
}

#[test]
fn dhcp_starvation_is_found_and_the_end_of_a_power_cut_is_not() {
    let discover = |first_byte: u8| {
        repeat(150, 0.1, move |time, _, index| {
            vec![(time, build_dhcp_frame([first_byte, 0, 0x5e, 0, 0x53, index as u8], None, &[55, 2, 1, 3]))]
        })
    };
    assert_incident(discover(0x02), "protocol-abuse", 2, "new DHCP clients");
    assert_no_incident(discover(0x00));
}

#[test]
fn conflicting_dns_answers_are_found_and_a_retried_query_is_not() {
    let build_answer = |time, addr: &[u8]| {
        (time, build_udp_frame(RESOLVER, CLIENT, &build_dns_message("a.example", TYPE_A, Some(addr))))
    };
    let lookup = build_lookup(0.0, CLIENT, "a.example", TYPE_A, &HUB);
    let forged = [lookup.clone(), vec![build_answer(0.03, &SERVER.0)]].concat();
    assert_incident(forged, "spoofing", 2, "192.168.1.30 and then 203.0.113.7");
    assert_no_incident([lookup.clone(), vec![build_answer(0.03, &HUB)]].concat());
    assert_no_incident([lookup, build_lookup(1.0, CLIENT, "a.example", TYPE_A, &SERVER.0)].concat());
}

#[test]
fn an_arp_scan_is_found_and_one_pass_of_a_discovery_app_is_not() {
    let sweep = |pass_count: u16| {
        repeat(254 * pass_count, 0.01, |time, _, index| {
            let target = [192, 168, 1, (index % 254) as u8 + 1];
            vec![(time, build_arp_frame(false, get_mac(20), CLIENT.0, BROADCAST_MAC, target))]
        })
    };
    assert_incident(sweep(2), "scan", 3, "different addresses");
    assert_incident(sweep(5), "scan", 2, "ARP requests");
    assert_no_incident(sweep(1));
}

#[test]
fn the_forger_of_arp_replies_is_named_first() {
    const FORGER: &str = "02:00:00:00:00:1e";
    let announce =
        |time, host, addr| vec![(time, build_arp_frame(false, get_mac(host), addr, BROADCAST_MAC, [192, 168, 1, 9]))];
    let poison = |count| {
        repeat(count, 2.0, |time, _, _| {
            vec![(10.0 + time, build_arp_frame(true, get_mac(30), GATEWAY, get_mac(20), CLIENT.0))]
        })
    };
    let send_through = |time, port, next_hop| {
        let mut frame = build_udp_frame((CLIENT.0, port), SERVER, b"x");
        frame[..6].copy_from_slice(&get_mac(next_hop));
        vec![(time, frame)]
    };
    for (packets, expected_text) in [
        // The forger is seen before the owner, and has an address of its own.
        (
            [announce(0.0, 30, HUB), announce(1.0, 30, GATEWAY), announce(2.0, 1, GATEWAY), announce(3.0, 30, GATEWAY)]
                .concat(),
            "also claims to be 192.168.1.30",
        ),
        // The owner never reclaims its address.
        ([announce(0.0, 1, GATEWAY), poison(3)].concat(), "belongs to 02:00:00:00:00:01"),
        // The owner is never seen.
        ([announce(0.0, 30, HUB), poison(5)].concat(), "nobody asked for"),
        // The owner is seen only as the victim's next hop.
        (
            [send_through(0.0, 1000, 1), poison(1), send_through(12.0, 1001, 30)].concat(),
            "belongs to 02:00:00:00:00:01",
        ),
    ] {
        let reason = assert_incident(packets, "spoofing", 2, expected_text);
        assert!(reason.starts_with(FORGER), "{reason}");
    }
    // A standby router takes over by broadcast, and then answers when it is asked.
    let answers = repeat(10, 5.0, |time, _, _| {
        let request = build_arp_frame(false, get_mac(20), CLIENT.0, get_mac(30), GATEWAY);
        vec![(20.0 + time, request), (20.01 + time, build_arp_frame(true, get_mac(30), GATEWAY, get_mac(20), CLIENT.0))]
    });
    let takeover = [announce(0.0, 1, GATEWAY), announce(1.0, 30, HUB), announce(9.0, 30, GATEWAY)].concat();
    assert_no_incident([takeover, send_through(2.0, 1000, 1), send_through(30.0, 1001, 30), answers].concat());
}

#[test]
fn a_device_is_listed_with_the_model_that_it_announces() {
    let record =
        [&b"\x04lamp\x04_hap\x04_tcp\x05local\0\0\x10\0\x01\0\0\0\x78\0\x11"[..], b"\x04ci=5\x0bmd=Bulb A19"].concat();
    let message = [&[0, 0, 0x84, 0, 0, 0, 0, 1, 0, 0, 0, 0][..], &record].concat();
    let directory = TestDirectory::new();
    directory.write(
        "input.pcap",
        build_pcap(&[(0.0, build_udp_frame((CLIENT.0, 5353), ([224, 0, 0, 251], 5353), &message))]),
    );
    let devices: Value = serde_json::from_str(&directory.run("devices input.pcap --format json").0).unwrap();
    assert_eq!(devices[0]["model"], "Bulb A19");
}
