//! Alerts reaching real receivers on loopback.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::live::{NO_METRICS, log_scan_and_wait, start_following_sensor};
use crate::processes::*;
use crate::receiver::{WebhookReceiver, answer_request};
use crate::support::*;

/// Responds to one request, and returns its headers in lower case and its body.
fn receive_request(listener: &TcpListener, status: &str) -> (String, String) {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    wait_until("a request came", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    answer_request(accepted.unwrap().0, status).unwrap()
}

fn build_webhook_config(listener: &TcpListener, more: &str) -> String {
    format!("[[output]]\ntype = 'webhook'\nurl = 'http://{}/hook'\n{more}\n", listener.local_addr().unwrap())
}

#[test]
fn a_receiver_that_hangs_stalls_nothing_and_gets_its_alerts_after_a_restart() {
    let (directory, listener) = (TestDirectory::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    directory.write("token", "s3cret\n");
    let (settings, addr) = (
        format!("{NO_METRICS}{}", build_webhook_config(&listener, "token = { file = 'token' }")),
        listener.local_addr().unwrap(),
    );
    let sensor = start_following_sensor(&directory, &settings);
    log_scan_and_wait(&directory, 66);
    log_scan_and_wait(&directory, 67);
    drop((sensor, listener));

    let listener = TcpListener::bind(addr).unwrap();
    std::fs::remove_file(directory.path("conn.log")).unwrap();
    let sensor = start_following_sensor(&directory, &settings);
    let sources = ["503 Busy", "200 OK", "200 OK"].map(|status| {
        let (headers, body) = receive_request(&listener, status);
        assert!(headers.contains("authorization: bearer s3cret"), "{headers}");
        parse_json_lines(&body)[0]["src"]["addr"].as_str().unwrap().to_owned()
    });
    assert_eq!(sources, ["192.168.1.66", "192.168.1.66", "192.168.1.67"]);
    sensor.stop();
    let log = directory.read("sensor.err");
    assert!(log.contains("it answered 503") && !log.contains("s3cret") && !log.contains("/hook"), "{log}");
}

#[test]
fn notifications_are_routed_by_kind_and_carry_advice_and_a_link() {
    let directory = TestDirectory::new();
    let [for_scans, for_miners] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let outputs =
        build_webhook_config(&for_scans, "kinds = ['Scan']") + &build_webhook_config(&for_miners, "kinds = ['mining']");
    directory.write("sensor.toml", format!("console.url = 'https://warden.example/'\n{outputs}"));
    directory.write("scan.log", format!("{HEADER}{}", build_port_scan_rows(START, "192.168.1.66", "192.168.1.9")));
    let _run =
        Process::start(&directory, "run", directory.build_command("detect scan.log --config sensor.toml --notify"));
    let notification = parse_json_lines(&receive_request(&for_scans, "200 OK").1).remove(0);
    assert_eq!(notification["link"], format!("https://warden.example/#/incidents?search={}", notification["id"]));
    assert!(notification["advice"][0].as_str().unwrap().contains("network scanner"), "{notification}");
    wait_until("the run ended", || directory.read("run.err").contains("1 incident"));
    for_miners.set_nonblocking(true).unwrap();
    assert!(for_miners.accept().is_err());
}

#[test]
fn severe_incidents_notify_in_each_form_and_minor_ones_go_into_a_digest() {
    let directory = TestDirectory::new();
    let [ntfy, slack] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    directory.write(
        "sensor.toml",
        build_webhook_config(&ntfy, "form = 'ntfy'") + &build_webhook_config(&slack, "form = 'slack'"),
    );
    let rows = build_port_scan_rows(START, "192.168.1.66", "192.168.1.9").replace('\n', "\t<!channel>\n")
        + &build_port_scan_rows(START + 60.0, "203.0.113.5", "192.168.1.9").replace('\n', "\t-\n");
    directory.write("two.log", format!("{}\torig_name\n{rows}", HEADER.trim_end()));
    let _run =
        Process::start(&directory, "run", directory.build_command("detect two.log --config sensor.toml --notify"));

    let (headers, body) = receive_request(&ntfy, "200 OK");
    assert!(
        headers.contains("title: scan: 192.168.1.66")
            && headers.contains("priority: high")
            && body.contains("ports on 192.168.1.9"),
        "{headers}\n{body}"
    );
    let (_, body) = receive_request(&slack, "200 OK");
    assert!(body.contains("&lt;!channel&gt;") && !body.contains('<'), "{body}");
    let (headers, body) = receive_request(&ntfy, "200 OK");
    assert!(
        headers.contains("title: daily digest: 1 minor incident") && body.starts_with("scan: 203.0.113.5 tried"),
        "{headers}\n{body}"
    );
}

#[test]
fn files_notify_only_on_request() {
    let (directory, receiver) = (TestDirectory::new(), WebhookReceiver::start());
    directory.write("sensor.toml", receiver.format_settings());
    for (host, option) in [(66, ""), (67, " --notify")] {
        directory.write(
            "old.log",
            HEADER.to_owned() + &build_port_scan_rows(START, &format!("192.168.1.{host}"), "192.168.1.9"),
        );
        directory.run(&format!("detect old.log --config sensor.toml{option}"));
    }
    wait_until("the webhook was called", || !receiver.list_sources().is_empty());
    assert_eq!(receiver.list_sources(), ["192.168.1.67"]);
}

#[test]
fn a_corrected_url_gets_the_queued_alerts_after_a_restart_or_a_reload() {
    for is_restart in [true, false] {
        let (directory, receiver) = (TestDirectory::new(), WebhookReceiver::start());
        let wrong = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sensor =
            start_following_sensor(&directory, &format!("{NO_METRICS}{}", build_webhook_config(&wrong, "")));
        log_scan_and_wait(&directory, 66);
        receive_request(&wrong, "404 Not Found");
        drop(wrong);
        let settings = format!("{NO_METRICS}{}", receiver.format_settings());
        if is_restart {
            sensor.stop();
            sensor = start_following_sensor(&directory, &settings);
        } else {
            directory.write("sensor.toml", settings);
            sensor.send_signal("HUP");
        }
        wait_until("the queued alert arrived", || receiver.list_sources() == ["192.168.1.66"]);
        sensor.stop();
    }
}

#[test]
fn a_retry_comes_no_earlier_than_the_receiver_asks() {
    let (directory, listener) = (TestDirectory::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let _sensor = start_following_sensor(&directory, &format!("{NO_METRICS}{}", build_webhook_config(&listener, "")));
    log_scan_and_wait(&directory, 66);
    let start = Instant::now();
    receive_request(&listener, "429 Too Many Requests\r\nRetry-After: 4");
    receive_request(&listener, "200 OK");
    // A lower bound holds on a machine of any speed.
    assert!(start.elapsed() >= Duration::from_secs(4));
}

#[test]
fn a_long_digest_fits_ntfy_and_a_local_webhook_uses_no_proxy() {
    let directory = TestDirectory::new();
    let [ntfy, proxy] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    directory.write("sensor.toml", build_webhook_config(&ntfy, "form = 'ntfy'\nseverity = 1"));
    let build_rows = |host: u8| {
        build_port_scan_rows(
            START + 9.0 * f64::from(host),
            &format!("192.168.101.{host}"),
            &format!("192.168.102.{host}"),
        )
    };
    directory.write("many.log", HEADER.to_owned() + &(101..=160).map(build_rows).collect::<String>());
    let mut command = directory.build_command("detect many.log --config sensor.toml --notify");
    command.env_remove("NO_PROXY").env_remove("no_proxy");
    for variable in ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"] {
        command.env(variable, format!("http://{}", proxy.local_addr().unwrap()));
    }
    let _run = Process::start(&directory, "run", command);
    let (_, body) = receive_request(&ntfy, "200 OK");
    let listed_count = body.lines().count() - 1;
    assert!(
        body.len() <= 4096 && listed_count < 50 && body.ends_with(&format!("and {} more", 60 - listed_count)),
        "{body}"
    );
}

#[test]
fn the_mqtt_client_id_is_the_same_in_every_run() {
    let (directory, broker) = (TestDirectory::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = broker.local_addr().unwrap().port();
    let [first, second] = [(); 2].map(|()| {
        let _sensor = start_following_sensor(
            &directory,
            &format!("{NO_METRICS}[[output]]\ntype = 'mqtt'\nhost = '127.0.0.1'\nport = {port}"),
        );
        // The id follows the fixed header, the protocol's name and level, the flags and the keep-alive.
        let (mut stream, mut header) = (broker.accept().unwrap().0, [0; 14]);
        stream.read_exact(&mut header).unwrap();
        let mut id = vec![0; header[13].into()];
        stream.read_exact(&mut id).unwrap();
        String::from_utf8(id).unwrap()
    });
    assert!(first.starts_with("flowwarden-") && first == second, "{first}, {second}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn syslog_reaches_a_server_that_listens_on_one_of_a_names_addresses() {
    let (directory, namespace) = (TestDirectory::new(), Namespace::new());
    directory.write("hosts", "::1 localhost\n127.0.0.1 localhost\n");
    directory.write("scan.log", HEADER.to_owned() + &build_port_scan_rows(START, "192.168.1.66", "192.168.1.9"));
    let servers = [
        ("udp", "UDP4-RECV:514"),
        ("udp", "UDP6-RECV:515,ipv6only"),
        ("tcp", "TCP4-LISTEN:516"),
        ("tcp", "TCP6-LISTEN:517,ipv6only"),
    ];
    let mut settings = String::new();
    let mut processes = Vec::new();
    for (port, (scheme, address)) in (514..).zip(servers) {
        settings += &format!("[[output]]\ntype = 'syslog'\naddress = '{scheme}://localhost:{port}'\n");
        processes.push(Process::start(
            &directory,
            &port.to_string(),
            namespace.build_shell_command(&format!("exec socat -u {address} -")),
        ));
    }
    directory.write("sensor.toml", format!("state_dir = 'state'\n{settings}"));
    wait_until("the servers listened", || namespace.run_script("ss -Hltun").lines().count() == 4);
    let path = directory.0.path().display();
    namespace.run_script(&format!(
        "cd {path}; mount --bind hosts /etc/hosts; {BINARY} detect scan.log --config sensor.toml --notify"
    ));
    wait_until("each server had the alert", || {
        (514..518).all(|port| directory.read(&format!("{port}.out")).contains("192.168.1.66"))
    });
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_takes_alerts_by_socket_udp_and_tcp() {
    let (directory, port) = (TestDirectory::new(), find_free_port());
    let (socket, log) =
        (directory.path("log.sock").display().to_string(), directory.path("messages").display().to_string());
    directory.write(
        "rsyslog.conf",
        format!(
            "module(load=\"imuxsock\" SysSock.Use=\"off\") input(type=\"imuxsock\" Socket=\"{socket}\")\n\
         module(load=\"imudp\") input(type=\"imudp\" address=\"127.0.0.1\" port=\"{port}\")\n\
         module(load=\"imtcp\") input(type=\"imtcp\" address=\"127.0.0.1\" port=\"{port}\")\n\
         template(name=\"t\" type=\"string\" string=\"%inputname% %pri-text% %programname% %msg%\\n\")\n\
         daemon.* action(type=\"omfile\" file=\"{log}\" template=\"t\")\n"
        ),
    );
    let mut rsyslog = Command::new("rsyslogd");
    rsyslog.arg("-n").arg("-f").arg(directory.path("rsyslog.conf")).arg("-i").arg(directory.path("rsyslog.pid"));
    let _rsyslog = Process::start(&directory, "rsyslog", rsyslog);
    wait_until("rsyslog listened", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    let outputs = [socket, format!("udp://127.0.0.1:{port}"), format!("tcp://127.0.0.1:{port}")];
    let _sensor = start_following_sensor(
        &directory,
        &outputs
            .iter()
            .fold(NO_METRICS.into(), |all: String, to| format!("{all}[[output]]\ntype = 'syslog'\naddress = '{to}'\n")),
    );
    log_scan_and_wait(&directory, 66);
    wait_until("three messages came", || directory.read("messages").lines().count() == 3);
    let messages = directory.read("messages").replace("  ", " ");
    for input in ["imuxsock", "imudp", "imtcp"] {
        assert!(messages.contains(&format!("{input} daemon.err flowwarden scan, severity 2")), "{messages}");
    }
}

#[test]
#[ignore = "needs mosquitto and openssl"]
fn mosquitto_takes_alerts_over_tls_with_a_password_and_home_assistant_discovery() {
    let (directory, port) = (TestDirectory::new(), find_free_port());
    let shell = |script: String| {
        let mut command = Command::new("bash");
        command.args(["-ec", &script]).current_dir(directory.0.path());
        command
    };
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let result = shell(format!(
        "openssl req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.pem
         openssl req -x509 {key} -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \
             -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem
         mosquitto_passwd -b -c passwords warden s3cret; echo s3cret > password"
    )).output().unwrap();
    assert!(result.status.success(), "{result:?}");
    directory.write(
        "mosquitto.conf",
        format!(
            "user root\nlistener {port} 127.0.0.1\npassword_file passwords\ncertfile server.pem\nkeyfile server.key\n"
        ),
    );
    let _broker = Process::start(&directory, "broker", shell("exec mosquitto -c mosquitto.conf".into()));
    wait_until("mosquitto listened", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let subscribe = format!("exec mosquitto_sub -h localhost -p {port} --cafile ca.pem -u warden -P s3cret -v -t '#'");
    let _subscriber = Process::start(&directory, "topics", shell(subscribe));
    let wait_for_message = |text: &str| wait_until(text, || directory.read("topics.out").contains(text));

    let output = format!(
        "type = 'mqtt'\nhost = 'localhost'\nport = {port}\nca_file = 'ca.pem'\nusername = 'warden'\npassword = {{ file = 'password' }}\nhome_assistant = true"
    );
    let sensor = start_following_sensor(&directory, &format!("{NO_METRICS}[[output]]\n{output}"));
    wait_for_message("flowwarden/status online");
    wait_for_message("homeassistant/sensor/flowwarden/incident/config {");
    append_to_file(&directory, "conn.log", &build_port_scan_rows(START, "192.168.1.66", "192.168.1.9"));
    wait_for_message("\"title\":\"scan: 192.168.1.66\"");
    wait_for_message("flowwarden/state {\"open\":1,\"title\":\"scan: 192.168.1.66\"}");
    wait_for_message("homeassistant/binary_sensor/flowwarden/192_168_1_66/config {");
    wait_for_message("flowwarden/device/192_168_1_66 {\"open\":1,");
    // Traffic that goes on for an hour without the scan closes it.
    let later =
        (1..=40).map(|n| build_exchange_row(START + 120.0 * f64::from(n), "192.168.1.9", "192.0.2.1", 443, 900));
    append_to_file(&directory, "conn.log", &String::from_iter(later));
    wait_for_message("flowwarden/closed {\"advice\":[\"Find out");
    wait_for_message("flowwarden/device/192_168_1_9 {\"open\":0,\"title\":\"none\"}");
    drop(sensor);
    wait_for_message("flowwarden/status offline");
    assert_eq!(directory.read("topics.out").matches("\nflowwarden/incident {").count(), 1);
}
