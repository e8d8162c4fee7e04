//! Real captures, and Zeek's own logs of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const COMPARED_COLUMNS: &str = "id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes";

fn parse_records(log: &str) -> Vec<BTreeMap<&str, &str>> {
    let mut lines =
        log.lines().filter_map(|line| line.strip_prefix("#fields\t").or((!line.starts_with('#')).then_some(line)));
    let names: Vec<_> = lines.next().unwrap().split('\t').collect();
    lines.map(|line| names.iter().copied().zip(line.split('\t')).collect()).collect()
}

/// The share of records on which Zeek's log and ours agree in every compared column.
fn measure_agreement(capture: &Path, zeek_log: &str) -> f64 {
    let actual = TestDirectory::new().run(&format!("flows {}", capture.display())).0;
    let (expected, actual) = (parse_records(zeek_log), parse_records(&actual));
    let key = |record: &BTreeMap<&str, &str>| {
        let cell = |name| record[name].parse::<f64>().map_or(record[name].to_owned(), |number| format!("{number:.3}"));
        COMPARED_COLUMNS.split(' ').filter(|name| expected[0].contains_key(name)).map(cell).collect::<Vec<_>>()
    };
    let mut unmatched: Vec<_> = actual.iter().map(key).collect();
    let matched = expected
        .iter()
        .map(key)
        .filter_map(|record| unmatched.iter().position(|other| *other == record).map(|at| unmatched.swap_remove(at)))
        .count();
    matched as f64 / expected.len().max(actual.len()) as f64
}

/// The rows of a tab-separated list in the data directory, without its header. There is at least one.
fn read_list(path: &str) -> Vec<Vec<String>> {
    let list = std::fs::read_to_string(get_data_path(path)).unwrap();
    let rows: Vec<_> = list.lines().skip(1).map(|row| row.split('\t').map(String::from).collect()).collect();
    assert!(!rows.is_empty(), "{path} is empty");
    rows
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn flows_are_cut_as_zeek_cuts_them() {
    let captures =
        read_list("conformance/MANIFEST.tsv").into_iter().map(|row| get_data_path("conformance").join(&row[0]));
    let shares: Vec<_> = captures
        .map(|capture| {
            measure_agreement(&capture, &std::fs::read_to_string(capture.with_extension("conn.log")).unwrap())
        })
        .collect();
    assert!(shares.iter().sum::<f64>() / shares.len() as f64 > 0.995, "{shares:?}");

    let log = Command::new("gzip")
        .arg("-dc")
        .arg(get_data_path("traffic/benign/iot23/philips-hue-4-1.conn.log.labeled.gz"))
        .output()
        .unwrap()
        .stdout;
    assert!(
        measure_agreement(
            &get_data_path("traffic/benign/iot23/philips-hue-4-1.pcap.gz"),
            str::from_utf8(&log).unwrap()
        ) > 0.98
    );
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn services_are_recognised_in_real_traffic() {
    for (capture, service) in [
        ("unpaired/ndpi-coap_mqtt.pcap", "coap"),
        ("unpaired/zeek-mqtt.pcap", "mqtt"),
        ("unpaired/ndpi-ssdp-m-search.pcap", "ssdp"),
        ("unpaired/ndpi-telnet.pcap", "telnet"),
        ("unpaired/nfstream-dhcp_big_endian.pcapng", "dhcp"),
        ("unpaired/nfstream-irc.pcap", "irc"),
        ("unpaired/zeek-ipv6-fragmented-dns.pcap", "dns"),
        ("unpaired/zeek-modbusSmall.pcap", "modbus"),
        ("unpaired/zeek-ntp.pcap", "ntp"),
        ("quicv2-http3-443.pcap", "quic"),
        ("ssh_kex_dh_group18.pcap", "ssh"),
        ("pppoe-over-qinq.pcap", "ssl"),
        ("wikipedia.pcap", "http"),
    ] {
        let log =
            TestDirectory::new().run(&format!("flows {}", get_data_path("conformance").join(capture).display())).0;
        assert!(parse_records(&log).iter().any(|record| record["service"] == service), "{capture}");
    }
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn real_attacks_are_found_with_few_false_positives() {
    let (directory, mut attacks, mut found, mut false_alerts) = (TestDirectory::new(), 0, 0, 0);
    let mut benign_count = 0;
    for row in read_list("traffic/TRUTH.tsv") {
        let [file, kind, host, peers, _] = &row[..] else { panic!("{row:?}") };
        let path = get_data_path("traffic").join(file).display().to_string();
        if kind == "benign" {
            false_alerts += directory.assert_nothing_severe(&path);
            benign_count += 1;
            continue;
        }
        let matches_attack = |alert: &serde_json::Value| {
            let names = |addr: &str| alert["src_ip"] == addr || alert["dest_ip"] == addr;
            names(host)
                && (peers.is_empty() || peers.split(',').any(names))
                && alert["alert"]["metadata"]["kind"][0] == *kind
        };
        (attacks, found) =
            (attacks + 1, found + usize::from(directory.detect_alerts(&path).iter().any(matches_attack)));
    }
    assert!(attacks > 0 && benign_count > 0, "{attacks} attacks and {benign_count} benign files are listed");
    assert!(10 * found >= 9 * attacks && false_alerts <= 2, "{found} of {attacks} found; {false_alerts} false alerts");
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn real_captures_and_their_logs_give_the_same_incidents() {
    let directory = TestDirectory::new();
    let mut incident_count = 0;
    for row in read_list("traffic/TRUTH.tsv").iter().filter(|row| row[0].ends_with(".pcap.gz")) {
        let path = get_data_path("traffic").join(&row[0]).display().to_string();
        directory.write("conn.log", directory.run(&format!("flows {path}")).0);
        let expected = summarize_incidents(&directory.detect_alerts(&path));
        assert_eq!(summarize_incidents(&directory.detect_alerts("conn.log")), expected, "{}", row[0]);
        incident_count += expected.len();
    }
    assert!(incident_count > 0);
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn the_internets_probing_of_an_open_host_is_a_few_minor_incidents() {
    for log in ["exposed-host-1.conn.log.labeled.gz", "exposed-host-2.conn.log.labeled.gz", "exposed-host.eve.json.gz"]
    {
        let found = summarize_incidents(
            &TestDirectory::new().detect_alerts(&get_data_path("traffic/other").join(log).display().to_string()),
        );
        assert!(
            (1..=3).contains(&found.len()) && found.iter().all(|incident| !incident.starts_with("command")),
            "{log}: {found:?}"
        );
    }
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn the_built_in_channel_model_is_what_its_command_trains() {
    let directory = TestDirectory::new();
    let [traffic, field] = ["traffic", "field-traffic"].map(|name| get_data_path(name).display().to_string());
    directory.run(&format!("train-channel-model {traffic} {field} -o model.json"));
    let [trained, built_in] =
        [&directory.read("model.json"), include_str!("../../crates/detect/src/channel/model.json")]
            .map(|text| serde_json::from_str::<flowwarden_detect::channel::ChannelModel>(text).unwrap());
    let pairs = trained.list_weights().into_iter().zip(built_in.list_weights()).chain([(trained.bias, built_in.bias)]);
    assert!(pairs.into_iter().all(|(a, b)| (a - b).abs() < 0.1), "{trained:?}");
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn a_rule_that_only_one_network_needs_is_left_out_for_that_network() {
    let (directory, mut truth) = (TestDirectory::new(), String::from("file\tkind\thost\tpeer\thours\n"));
    for mut row in read_list("field-traffic/TRUTH.tsv") {
        if ["sanders-arp-poison", "ubalt-arp", "qut-s7-flood"].iter().any(|name| row[0].contains(name)) {
            row[0] = get_data_path("field-traffic").join(&row[0]).display().to_string();
            truth += &(row.join("\t") + "\n");
        }
    }
    directory.write("TRUTH.tsv", truth);
    let report = directory.run("field-trial left-out .").0;
    assert!(report.contains("qut-s7-flood.pcap.gz needs [IcsFlood]"), "{report}");
    assert!(report.contains("flood, of 1: [1, 1, 1, 0, 0] [0, 0, 0, 0, 0]"), "{report}");
    assert!(report.contains("spoofing, of 2: [2, 2, 2, 0, 0] [2, 2, 2, 0, 0]"), "{report}");
}
