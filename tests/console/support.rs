//! Running the binary in the background, speaking HTTP to it, and traffic for it to read.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use flowwarden_detect::Event;
use flowwarden_store::{IncidentFilter, Store, StoredIncident};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub const BINARY: &str = env!("CARGO_BIN_EXE_flowwarden");
pub const TOKEN: &str = "a-token-for-the-tests-only";
/// In seconds since the epoch.
pub const START: f64 = 1_798_761_600.0;

/// A command that runs the binary in `directory` with these whitespace-separated arguments.
pub fn build_command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(directory).args(arguments.split_whitespace()).env("RUST_BACKTRACE", "0");
    command
}

/// Runs it to a successful end, and returns its standard output.
pub fn run_expecting_success(directory: &Path, arguments: &str) -> String {
    let output = build_command(directory, arguments).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs it to a failure, and returns its standard error.
pub fn run_expecting_failure(directory: &Path, arguments: &str) -> String {
    let output = build_command(directory, arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{arguments}");
    String::from_utf8(output.stderr).unwrap()
}

/// Polls `probe` until it returns a value. The timeout only ends a test that would hang.
#[track_caller]
pub fn wait_until<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(probe) = probe() {
            return probe;
        }
        assert!(start.elapsed() < Duration::from_secs(90), "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A process that is killed when this is dropped.
pub struct BackgroundProcess {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl BackgroundProcess {
    pub fn start(mut command: Command) -> Self {
        let (out, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped()).stdout(out.reopen().unwrap()).stderr(log.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, stdout: out, stderr: log }
    }

    pub fn read_stdout(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn read_stderr(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits for `prefix` on standard error, and returns the rest of its line.
    #[track_caller]
    pub fn wait_for_log(&self, prefix: &str) -> String {
        wait_until(prefix, || {
            let log = self.read_stderr();
            assert!(!log.starts_with("error: "));
            Some(log.split_once(prefix)?.1.split_once('\n')?.0.into())
        })
    }

    pub fn connect_to_console(&self) -> Client {
        Client(self.wait_for_log("the console is at http://"))
    }

    pub fn send_signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- process {} wrote:\n{}{}", self.child.id(), self.read_stdout(), self.read_stderr());
        }
    }
}

/// The address of a console.
pub struct Client(pub String);

pub struct HttpResponse {
    pub status: u16,
    pub headers: String,
    pub json: Value,
}

impl Client {
    /// Sends the default headers, except those that `headers` overrides.
    pub fn send(&self, method_and_path: &str, headers: &[(&str, &str)], body: &str) -> HttpResponse {
        let length = body.len().to_string();
        let default_headers = [("Host", &*self.0), ("Content-Type", "application/json"), ("Content-Length", &length)];
        let default_headers =
            default_headers.into_iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let lines: String = default_headers
            .chain(headers.iter().copied())
            .flat_map(|(name, value)| [name, ": ", value, "\r\n"])
            .collect();
        let (mut stream, mut reply) = (TcpStream::connect(&self.0).unwrap(), Vec::new());
        // A server that refuses a request may close before all of it has been written or read.
        _ = stream
            .write_all(format!("{method_and_path} HTTP/1.1\r\n{lines}Connection: close\r\n\r\n{body}").as_bytes());
        _ = stream.read_to_end(&mut reply);
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        HttpResponse {
            status: head[9..12].parse().unwrap(),
            headers: head.into(),
            json: serde_json::from_str(body).unwrap_or_default(),
        }
    }

    #[track_caller]
    fn send_expecting_success(&self, method: &str, path: &str, body: &str) -> Value {
        let reply = self.send(&format!("{method} /api/{path}"), &[], body);
        assert_eq!(reply.status, 200, "{path}: {}", reply.json);
        reply.json
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send_expecting_success("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.send_expecting_success("POST", path, &body.to_string())
    }

    pub fn list_incidents(&self, query: &str) -> Vec<Value> {
        self.get(&format!("incidents?{query}"))["incidents"].as_array().unwrap().clone()
    }
}

/// A store's incidents, oldest first.
pub fn list_stored_incidents(directory: &Path, site: Option<&str>) -> Vec<StoredIncident> {
    let filter = IncidentFilter { site: site.map(Into::into), limit: Some(500), ..IncidentFilter::default() };
    Store::open(directory).unwrap().list_incidents(&filter).unwrap().into_iter().rev().collect()
}

/// An incident of the device 192.168.1.`host`.
pub fn build_opened_event(host: u8, name: &str, severity: u8) -> Event {
    let at = (START as i64 + 60 * i64::from(host)) * 1_000_000;
    let (addr, mac) = (format!("192.168.1.{host}"), format!("02:00:00:00:00:{host:02x}"));
    let src = json!({"addr": addr, "port": 40_000, "local": true, "mac": mac, "name": name});
    let dst = json!({"addr": "203.0.113.5", "port": 23, "local": false});
    let flow = json!({
        "start": at, "duration": 0, "src": src, "dst": dst, "protocol": 6, "service": name, "state": "S0",
        "packets": [1, 0], "bytes": [60, 0], "score": 0.99, "features": {"proto": 0, "channel_flows_1h": 40},
    });
    let incident = json!({
        "id": host, "kind": "command-and-control", "severity": severity, "confidence": 0.99,
        "party": {"role": "actor", "addr": addr}, "summary": format!("{addr} ({name}) tried 203.0.113.5:23 40 times"),
        "reasons": [{"text": name, "weight": 2.5}, {"text": "flows in the last hour: 40", "weight": 1}],
        "first_seen": at, "last_seen": at, "flows": 40, "packets": [40, 0], "bytes": [2400, 0], "src": src, "dst": dst,
        "protocol": 6, "source_may_be_forged": false, "evidence": [flow],
    });
    serde_json::from_value(json!({"at": at, "change": "opened", "incident": incident})).unwrap()
}

/// A row of a Zeek log in JSON: a SYN that was not answered.
pub fn build_syn_row(time: f64, src: &str, dst: &str, port: u16) -> String {
    let row = json!({
        "ts": time, "uid": format!("C{time}"), "id.orig_h": src, "id.orig_p": 40_000 + (time * 100.0) as u64 % 20_000,
        "id.resp_h": dst, "id.resp_p": port, "proto": "tcp", "conn_state": "S0", "history": "S", "missed_bytes": 0,
        "orig_pkts": 1, "orig_ip_bytes": 40, "resp_pkts": 0, "resp_ip_bytes": 0,
    });
    format!("{row}\n")
}

/// Half a minute of 192.168.1.`host` looking for Telnet, which any useful model flags. The addresses are for documentation.
pub fn build_scan_rows(host: u8, from: f64) -> String {
    (0..750).fold(String::new(), |mut log, step| {
        let dst = format!("{}.{}", ["192.0.2", "198.51.100", "203.0.113"][step % 3], 1 + step / 3);
        _ = write!(log, "{}", build_syn_row(from + 0.04 * step as f64, &format!("192.168.1.{host}"), &dst, 23));
        log
    })
}
