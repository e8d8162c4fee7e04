//! Live capture, on a network of namespaces.

use crate::network::*;
use crate::processes::*;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn capture_expires_flows_on_a_quiet_link_and_survives_the_link_going_away() {
    check_expiry_and_link_loss("--threads 1", "");
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn so_does_a_sharded_capture_with_fanout() {
    check_expiry_and_link_loss("--threads 8", "input.fanout = 3");
}

fn check_expiry_and_link_loss(options: &str, settings: &str) {
    let net = Network::new();
    let sensor = net.start_sensor(&net.gateway, &format!("flows -i lan -i wan0 --format json {options}"), settings);
    // The translated side's flows are counted by their own source.
    let finished = |src: &str| {
        parse_json_lines(&net.directory.read("sensor.out"))
            .iter()
            .filter(|flow| flow["id.orig_h"] == src && flow["conn_state"] == "SF")
            .count()
    };
    let logs = |text: &str| wait_until(text, || net.directory.read("sensor.err").contains(text));
    assert!(can_reach(&net.offender, SERVER));
    wait_until("the flow ended by the clock alone", || finished(OFFENDER) == 1 && finished("10.77.2.1") == 1);

    net.gateway.run_script("ip link set lan down; ip link del wan0");
    logs("lan is down");
    logs("wan0 is down");
    net.gateway.run_script(&format!("ip link set lan up; ip link add wan0 type veth peer name eth0 netns {}; ip addr add 10.77.2.1/24 dev wan0; ip link set wan0 up", net.server.0));
    net.server.run_script("ip addr add 10.77.2.2/24 dev eth0; ip link set eth0 up");
    logs("lan is up again");
    logs("wan0 is up again");
    wait_until("the server answered", || can_reach(&net.offender, SERVER));
    wait_until("both interfaces were captured again", || finished(OFFENDER) == 2 && finished("10.77.2.1") == 2);
    sensor.stop();
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn with_fanout_each_packet_is_counted_once() {
    let net = Network::new();
    let sensor = net.start_sensor(&net.gateway, "flows -i lan --format json --threads 8", "input.fanout = 2");
    let send = format!("head -c 100000 /dev/zero | socat -u -b 100 - UDP-DATAGRAM:{SERVER}:9");
    // A veth delivers on the sender's CPU, so the lowest and the highest CPU use different rings if there are two.
    net.offender.run_script(&format!(
        "for cpu in $(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*' | sed -n '1p;$p'); do taskset -c $cpu sh -c '{send}'; done"
    ));
    sensor.stop();
    let flows = parse_json_lines(&net.directory.read("sensor.out"));
    let packet_counts: Vec<_> =
        flows.iter().filter(|flow| flow["id.resp_p"] == 9).map(|flow| &flow["orig_pkts"]).collect();
    assert_eq!(packet_counts, [1000, 1000]);
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn kernel_drops_are_reported() {
    let net = Network::new();
    let sensor = net.start_sensor(&net.gateway, "detect -i lan", "input.buffer_mib = 1");
    sensor.send_signal("STOP");
    // One way only: the echo server deadlocks once a bulk transfer fills its pipe.
    net.offender.run_script(&format!("head -c 30M /dev/zero | socat -u -b 1400 - UDP-DATAGRAM:{SERVER}:9"));
    sensor.send_signal("CONT");
    wait_until("the drops were reported", || {
        net.directory.read("sensor.err").contains("warning: the kernel has dropped")
    });
    sensor.stop();
    assert!(net.directory.read("sensor.err").contains("packets dropped by the kernel"));
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn check_distinguishes_a_mirror_port_from_a_switch_port_and_from_nat() {
    let net = Network::new();
    let run_check = |namespace: &Namespace, arguments: &str| {
        let check = net.start_sensor(namespace, &format!("check --seconds 80 {arguments}"), "");
        // The first lookup is by ARP and neighbour discovery, which every port of a switch sees.
        net.offender.run_script("ip neigh flush all; echo hello | socat - UDP-DATAGRAM:10.77.1.255:9,broadcast");
        (0..8).for_each(|_| assert!(can_reach(&net.offender, SERVER)));
        check.stop();
        net.directory.read("sensor.out")
    };
    let inside = run_check(&net.gateway, "-i lan --local-net 10.77.1.0/24");
    assert!(inside.contains("  10.77.1.2 ") && inside.ends_with("This is a useful place to listen.\n"), "{inside}");
    assert!(run_check(&net.neighbor, "-i eth0").contains("broadcast-only"));
    assert!(run_check(&net.gateway, "-i wan0 --local-net 10.77.2.1").contains("already translated"));
    assert!(run_check(&net.gateway, "-i lan -i a0").contains("doubled"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn without_the_capability_the_error_says_how_to_grant_it() {
    let output = Namespace::new()
        .build_shell_command(&format!("setpriv --bounding-set=-net_raw --inh-caps=-net_raw {BINARY} flows -i lo"))
        .output()
        .unwrap();
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("needs CAP_NET_RAW\n  grant it with: sudo setcap cap_net_raw=ep ")
    );
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn the_packet_buffer_keeps_the_latest_packets_within_its_size() {
    let net = Network::new();
    let sensor =
        net.start_sensor(&net.gateway, "detect -i lan", "input.packet_buffer = 'packets'\ninput.packet_buffer_mib = 1");
    let list_files = || Vec::from_iter(net.directory.path("packets").read_dir().unwrap().map(Result::unwrap));
    wait_until("the first file was deleted", || {
        net.offender.run_script(&format!("head -c 200K /dev/zero | socat -u -b 1400 - UDP-DATAGRAM:{SERVER}:9"));
        list_files().len() > 1 && !net.directory.path("packets/packets-00000001.pcapng").exists()
    });
    assert!(can_reach(&net.offender, SERVER));
    sensor.stop();
    assert!(list_files().iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
    let flows = parse_json_lines(&net.directory.run("flows packets --format json").0);
    assert!(flows.iter().any(|flow| flow["id.resp_p"] == 7 && flow["resp_bytes"] == 6), "{flows:?}");
}
