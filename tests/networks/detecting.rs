//! A network that is trained on labelled traffic runs in the sensor.

use std::fmt::Write;

use serde_json::Value;

use crate::TestDirectory;

/// A labelled Zeek log in which five devices talk to a server, and one scans for Telnet in the second half.
fn generate_log(scanner: &str) -> String {
    let fields = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes \
        conn_state history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes label";
    let mut rows = String::new();
    for n in 0..1200 {
        let (time, port, device) = (1_700_000_000.0 + f64::from(n) / 4.0, 30_000 + n, 10 + n % 5);
        let flow = match n >= 600 && n % 4 != 0 {
            true => format!("{scanner} {port} 198.51.{}.{} 23 tcp - - - - S0 S 1 40 0 0 scan", n / 250, n % 250 + 1),
            false => format!(
                "192.168.1.{device} {port} 203.0.113.5 443 tcp ssl 0.1 {n} 3000 SF ShADadFf 9 {} 8 3400 benign",
                n + 400
            ),
        };
        writeln!(rows, "{time} C{n} {flow}").unwrap();
    }
    format!("#separator \\x09\n{}", format!("#path conn\n#fields {fields}\n{rows}").replace(' ', "\t"))
}

#[test]
fn network_model_detects_a_scan_and_reports_reasons() {
    let directory = TestDirectory::new(0);
    directory.write("seen.log", &generate_log("192.168.1.66"));
    directory.write("new.log", &generate_log("192.168.1.77"));
    directory
        .run("train seen.log -o m --recipe cnn-mlp --portable --split stratified --epochs 3 --set learner.batch=16");
    let alerts = String::from_utf8(directory.run("detect new.log --model m --format eve")).unwrap();
    let alerts: Vec<Value> = alerts.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!alerts.is_empty() && alerts.iter().all(|alert| alert["src_ip"] == "192.168.1.77"), "{alerts:?}");
    let reasons = alerts[0]["alert"]["metadata"]["reason"].to_string();
    assert!(reasons.contains("the destination port: 23"), "{reasons}");
}
