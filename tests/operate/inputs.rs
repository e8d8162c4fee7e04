//! Directories, archives and the logs of other tools, and the exit status when some of them cannot be read.

use std::path::Path;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;

use crate::support::*;

pub const DNS_HEADER: &str =
    "#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tquery\tqtype\trcode\tanswers\n";
pub const DHCP_LOG: &str = "#fields\tts\tuids\tmac\thost_name\tassigned_addr\tmsg_types\n\
                            1699999990\tCd\tb0:c5:54:00:00:50\tlobby-camera\t192.168.1.66\tREQUEST,ACK\n";
const SCAN: [&str; 1] = ["scan 192.168.1.66"];

fn build_scan_log() -> String {
    format!("{HEADER}{}", build_port_scan_rows(START, "192.168.1.66", "192.168.1.9"))
}

pub fn build_dns_row(time: f64, uid: &str, name: &str, query_type: u16, answer: &str) -> String {
    format!("{time:.6}\t{uid}\t192.168.1.66\t40000\t192.168.1.1\t53\t{name}\t{query_type}\t0\t{answer}\n")
}

/// A capture of Ethernet frames, or of the link type `link`.
fn build_pcap(link: u32, frames: &[Vec<u8>]) -> Vec<u8> {
    let encode_record = |frame: &Vec<u8>| {
        [[1, 0, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat(), frame.clone()].concat()
    };
    [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, link]
        .map(u32::to_le_bytes)
        .concat()
        .into_iter()
        .chain(frames.iter().flat_map(encode_record))
        .collect()
}

#[test]
fn a_damaged_or_unsupported_file_is_reported_after_the_rest_has_been_read() {
    let directory = TestDirectory::new();
    std::fs::create_dir(directory.path("logs")).unwrap();
    directory.write("logs/conn.log", build_scan_log());
    directory.write("logs/notes.txt", "not traffic");
    assert_eq!(summarize_incidents(&directory.detect_alerts("logs")), SCAN);
    for (name, content, cause) in [
        ("usb.pcap", build_pcap(189, &[]), "has link type 189"),
        ("zeroed.pcap", vec![0; 100], "is neither a capture"),
        ("damaged.pcap", [build_pcap(1, &[]), vec![0xff; 40]].concat(), "is damaged after 0 packets"),
        ("wifi.pcap", build_pcap(105, &[[&[0x08, 0x41][..], &[7; 60]].concat()]), "encrypted 802.11 frames"),
        ("old.log.gz", [&[0x1f, 0x8b][..], &[7; 60]].concat(), "cannot read"),
        ("nfcapd.202701020900", [&[0x0c, 0xa5, 2, 0][..], &[0; 60]].concat(), "nfdump -r"),
    ] {
        let path = format!("logs/{name}");
        directory.write(&path, content);
        for inputs in ["logs".into(), format!("{path} logs/conn.log")] {
            let output =
                directory.build_command(&format!("detect {inputs} --format eve")).assert().code(1).get_output().clone();
            let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
            assert_eq!(summarize_incidents(&parse_json_lines(&stdout)), SCAN, "{name}");
            assert!(
                stderr.split_once("error: ").is_some_and(|(_, error)| error.contains(&path) && error.contains(cause)),
                "{stderr}"
            );
        }
        for command in ["flows", "check"] {
            assert!(directory.run_expecting_failure(&format!("{command} logs")).contains(cause), "{command} {name}");
        }
        std::fs::remove_file(directory.path(&path)).unwrap();
    }
}

#[test]
fn a_zeek_directory_gives_names_and_protocol_findings_also_from_an_archive() {
    let directory = TestDirectory::new();
    let (mut conn, mut dns) = (
        build_scan_log(),
        DNS_HEADER.to_owned() + &build_dns_row(START - 5.0, "Cn", "nas.example.com", 1, "192.168.1.9"),
    );
    for number in 0..30 {
        let time = START + 10.0 + f64::from(number);
        conn += &format!(
            "{time}\tCt{number}\t192.168.1.66\t40000\t192.168.1.1\t53\tudp\tdns\t0.1\t90\t90\tSF\tDd\t1\t118\t1\t118\n"
        );
        dns += &build_dns_row(time, &format!("Ct{number}"), &format!("{number:060}.tunnel.example"), 16, "-");
    }
    std::fs::create_dir(directory.path("logs")).unwrap();
    for (name, content) in [("conn", conn), ("dns", dns), ("dhcp", DHCP_LOG.into())] {
        directory.write(&format!("logs/{name}.log"), content);
    }
    let expected = directory.run("detect logs").0;
    assert!(expected.contains("192.168.1.66 (lobby-camera)") && expected.contains("(nas.example.com)"), "{expected}");
    assert!(expected.contains("ALERT tunnel") && expected.contains("tunnel.example"), "{expected}");

    Command::new("tar").args(["-czf", "logs.tgz", "logs"]).current_dir(&directory.0).assert().success();
    assert_eq!(directory.run("detect logs.tgz").0, expected);
    assert_eq!(directory.run("detect logs/dns.log logs/conn.log logs/dhcp.log").0, expected);
    let piped =
        directory.build_command("detect -").stdin(std::fs::File::open(directory.path("logs.tgz")).unwrap()).output();
    assert_eq!(String::from_utf8(piped.unwrap().stdout).unwrap(), expected);
    assert!(directory.run_expecting_failure("detect logs/dns.log").contains("include the rows of conn.log"));
}

#[test]
fn parquet_written_by_flows_reads_back_as_the_same_flows() {
    let directory = TestDirectory::new();
    let capture = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/flows/tests/flows/protocols.pcap");
    std::fs::copy(capture, directory.path("in.pcap")).unwrap();
    directory
        .write("flows.parquet", directory.build_command("flows in.pcap --format parquet").output().unwrap().stdout);
    assert_eq!(directory.run("flows flows.parquet").0, directory.run("flows in.pcap").0);
}

#[test]
fn check_notices_merged_packets_and_long_exporter_timeouts() {
    let directory = TestDirectory::new();
    let row = "1700000000\tC1\t192.168.1.5\t40000\t203.0.113.7\t443\ttcp\tssl\t9\t99\t900000\tSF\tShADadFf\t11\t700\t21\t901000\n";
    directory.write("merged.log", format!("{HEADER}{row}"));
    assert!(directory.run("check merged.log").0.contains("problem: packets are merged"));
    directory.write("plain.log", format!("{HEADER}{}", row.replace("\t21\t", "\t621\t")));
    assert!(directory.run("check plain.log").0.contains("a useful place to listen"));
    directory.write(
        "nfdump.csv",
        "ts,td,sa,da,sp,dp,pr,ipkt,ibyt\n2023-11-14 22:13:20,1800.0,192.168.1.5,203.0.113.7,40000,443,UDP,9,900\n",
    );
    assert!(directory.run("check nfdump.csv").0.contains("active timeout is too long: one record covers 30 min"));
}

#[test]
#[ignore = "needs FLOWWARDEN_DATA"]
fn real_zeek_directories_join_every_dns_tls_and_http_row() {
    // The counts are those of the identifiers that ssl.log and http.log share with conn.log, by jq and comm.
    for (name, tls_count, http_count, device_name) in
        [("lab-tsv", 7, 4, "DESKTOP-FIFQIJB"), ("slips-json", 205, 110, "John-PC")]
    {
        let (stdout, stderr) = TestDirectory::new()
            .run(&format!("flows {} --format json", get_data_path("zeek-logs").join(name).display()));
        let flows = parse_json_lines(&stdout);
        let count_with = |key: &str| flows.iter().filter(|flow| flow.get(key).is_some()).count();
        assert_eq!((count_with("tls_server_name"), count_with("http_requests")), (tls_count, http_count), "{name}");
        assert!(
            flows.iter().any(|flow| flow["orig_name"] == device_name) && !stderr.contains("bad rows"),
            "{name}: {stderr}"
        );
        assert!(
            flows
                .iter()
                .filter(|flow| flow["id.resp_p"] == 53 && flow["service"] == "dns")
                .all(|flow| flow["dns_queries"].is_number())
        );
    }
}
