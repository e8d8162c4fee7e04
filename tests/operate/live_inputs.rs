//! A followed Zeek directory, and exporters, through a running process.

use std::net::UdpSocket;
use std::process::Command;

use etherparse::PacketBuilder;

use crate::inputs::{DHCP_LOG, DNS_HEADER, build_dns_row};
use crate::processes::*;
use crate::support::*;

#[test]
fn a_followed_directory_is_joined_through_a_rotation() {
    let directory = TestDirectory::new();
    directory.write("conn.log", HEADER);
    directory.write("dhcp.log", DHCP_LOG);
    let sensor = Process::start_sensor(&directory, directory.build_command("flows --follow . --format json"));
    for hour in [0, 1] {
        let time = START + 3600.0 * f64::from(hour);
        let rows =
            (1..=3).map(|second| build_exchange_row(time + f64::from(second), "192.168.1.66", "203.0.113.7", 443, 500));
        directory.write(
            "dns.log",
            DNS_HEADER.to_owned() + &build_dns_row(time, "Cn", &format!("h{hour}.example.com"), 1, "203.0.113.7"),
        );
        append_to_file(&directory, "conn.log", &(HEADER.to_owned() + &String::from_iter(rows)));
        wait_until("the rows were read", || {
            directory.read("sensor.out").matches('\n').count() == 3 * (hour as usize + 1)
        });
        for name in ["conn", "dns"] {
            std::fs::rename(directory.path(&format!("{name}.log")), directory.path(&format!("{name}.log.{hour}")))
                .unwrap();
        }
    }
    sensor.stop();
    let flows = parse_json_lines(&directory.read("sensor.out"));
    let mut names = Vec::from_iter(
        flows.iter().map(|flow| format!("{} {}", flow["orig_name"], flow["resp_name"]).replace('"', "")),
    );
    names.dedup();
    assert_eq!(names, ["lobby-camera h0.example.com", "lobby-camera h1.example.com"]);
}

#[test]
fn check_names_the_cause_when_an_exporter_sends_sflow() {
    let (directory, port) = (TestDirectory::new(), find_free_port());
    let mut check = Process::start_sensor(
        &directory,
        directory.build_command(&format!("check --netflow 127.0.0.1:{port} --seconds 2")),
    );
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(&[&[0, 0, 0, 5, 0, 0, 0, 1][..], &[1; 40]].concat(), ("127.0.0.1", port)).unwrap();
    assert!(check.0.wait().unwrap().success());
    assert!(
        directory.read("sensor.out").contains("1 of 1 are sFlow datagrams; export NetFlow"),
        "{}",
        directory.read("sensor.out")
    );
}

/// A capture of a refused SYN or FIN scan, from the higher address to the lower.
fn build_scan_capture(is_fin_scan: bool) -> Vec<u8> {
    let (scanner, victim) = ([192, 168, 1, 66], [192, 168, 1, 9]);
    let mut capture = [0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for number in 0..300 {
        let build_header = |src, dst, ports: [u16; 2]| {
            PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(src, dst, 64).tcp(ports[0], ports[1], 1, 1000)
        };
        let (port, mut frames) = (2000 + number as u16, [Vec::new(), Vec::new()]);
        let probe = build_header(scanner, victim, [1500, port]);
        if is_fin_scan { probe.fin() } else { probe.syn() }.write(&mut frames[0], &[]).unwrap();
        build_header(victim, scanner, [port, 1500]).rst().ack(2).write(&mut frames[1], &[]).unwrap();
        for frame in frames {
            capture.extend(
                [START as u32, 2000 * number, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat(),
            );
            capture.extend(frame);
        }
    }
    capture
}

#[test]
#[ignore = "needs softflowd"]
fn softflowd_attributes_each_probe_to_the_scanner() {
    for (is_fin_scan, options) in [(false, &["-v", "10", "-b"][..]), (true, &["-v", "10", "-b"]), (true, &["-v", "9"])]
    {
        let (directory, port) = (TestDirectory::new(), find_free_port());
        directory.write("in.pcap", build_scan_capture(is_fin_scan));
        let collector = Process::start_sensor(
            &directory,
            directory.build_command(&format!("flows --netflow 127.0.0.1:{port} --format json")),
        );
        let mut softflowd = Command::new("softflowd");
        softflowd.args(["-d", "-c", "none", "-r", "in.pcap", "-n", &format!("127.0.0.1:{port}")]).args(options);
        assert!(softflowd.current_dir(&directory.0).output().unwrap().status.success());
        wait_until("the flows were printed", || directory.read("sensor.out").matches('\n').count() >= 300);
        collector.stop();
        let flows = parse_json_lines(&directory.read("sensor.out"));
        assert!(
            flows.len() == 300 && flows.iter().all(|flow| flow["id.orig_h"] == "192.168.1.66"),
            "{options:?}: {}",
            flows[0]
        );
    }
}
