//! Blocking, on a network of namespaces.

use serde_json::json;

use crate::live::NO_METRICS;
use crate::network::*;
use crate::processes::*;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn the_offender_is_cut_off_while_its_neighbour_is_not_and_the_block_lapses_after_a_kill() {
    let net = Network::new();
    let sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block", "block.seconds = 15");
    let chat = format!(
        "exec 3<>/dev/tcp/{SERVER}/7; for n in $(seq 600); do echo $n >&3; read -t 3 <&3 || exec echo cut; echo $REPLY; sleep 0.1; done"
    );
    let _established = Process::start(&net.directory, "chat", net.offender.build_shell_command(&chat));
    wait_until("the connection was in use", || net.directory.read("chat.out").contains('2'));

    assert_eq!(
        net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), OFFENDER, SERVER)),
        "blocked traffic between 10.77.1.2 and 10.77.2.2 for 15 s"
    );
    assert!(net.run(&net.gateway, "blocks").starts_with("traffic between 10.77.1.2 and 10.77.2.2, for "));
    drop(sensor);
    assert!(!can_reach(&net.offender, SERVER) && can_reach(&net.neighbor, SERVER));
    wait_until("the established connection was cut", || net.directory.read("chat.out").ends_with("cut\n"));
    wait_until("the block lapsed", || can_reach(&net.offender, SERVER));
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn blocks_are_narrow_capped_and_can_be_lifted() {
    let net = Network::new();
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block", "block.max_blocks = 2");
    let sweep = build_syn_rows(
        get_epoch_seconds(),
        0.002,
        OFFENDER,
        (3..254).flat_map(|last| [(format!("10.77.2.{last}"), 23)]),
    );
    assert_eq!(net.wait_for_decision(&sweep), "blocked traffic from 10.77.1.2 to TCP port 23 for 60 min");
    assert!(can_reach(&net.offender, SERVER));
    assert!(
        net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), "fd77:1::3", "fd77:2::2"))
            .starts_with("blocked traffic between fd77:1::3 and fd77:2::2")
    );
    assert!(!can_reach(&net.neighbor, "fd77:2::2"));
    assert!(
        net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), "10.77.1.3", SERVER))
            .ends_with("there are 2 blocks already; see `max_blocks`")
    );

    assert_eq!(
        net.run(&net.gateway, "unblock fd77:1::3"),
        "lifted the block on traffic between fd77:1::3 and fd77:2::2\n"
    );
    assert!(can_reach(&net.neighbor, "fd77:2::2"));
    assert!(net.run(&net.gateway, "blocks").starts_with("traffic from 10.77.1.2 to TCP port 23, for "));
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn quarantine_and_rate_limits_are_there_on_request() {
    let net = Network::new();
    let _sensor = net.start_sensor(
        &net.gateway,
        "detect --follow conn.log --block",
        "block = { quarantine = true, rate_limit = true }",
    );
    let with_handshakes = build_port_scan_rows(get_epoch_seconds(), OFFENDER, SERVER)
        .replace("0\ttcp\t-\t-\t-\t-\tS0\tS\t1\t44\t0\t0", "0\ttcp\t-\t0.001\t0\t0\tRSTO\tShAR\t3\t164\t1\t44");
    assert!(net.wait_for_decision(&with_handshakes).starts_with("blocked all traffic from 10.77.1.2"));
    let start = get_epoch_seconds();
    let forged = (0..3000).map(|n| {
        build_syn_rows(
            start + f64::from(n) / 2000.0,
            0.0,
            &format!("11.0.{}.{}", n / 250, n % 250),
            [("10.77.1.1".into(), 80)].into_iter(),
        )
    });
    assert!(
        net.wait_for_decision(&forged.collect::<String>())
            .starts_with("blocked excess traffic to TCP port 80 of 10.77.1.1")
    );
    assert!(!can_reach(&net.offender, SERVER) && can_reach(&net.neighbor, SERVER));
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn what_must_not_or_cannot_be_blocked_is_refused_with_the_reason() {
    let net = Network::new();
    net.gateway.run_script("ip route add default via 10.77.2.9");
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block", "block.never = ['10.77.1.3']");
    let answers = |port: u16, own_port: u16, service: &str, server: &str| {
        format!(
            "{}\tC{port}\t{OFFENDER}\t{own_port}\t{server}\t{port}\tudp\t{service}\t0.01\t40\t90\tSF\tDd\t1\t68\t1\t118\n",
            get_epoch_seconds()
        )
    };
    append_to_file(
        &net.directory,
        "conn.log",
        &(answers(53, 40_000, "dns", "10.77.1.53") + &answers(67, 68, "dhcp", "10.77.1.67")),
    );
    for (src, dst, reason) in [
        ("10.77.2.9", "10.77.1.50", "10.77.2.9 is a gateway"),
        ("10.77.1.1", SERVER, "10.77.1.1 is this host"),
        ("10.77.1.53", SERVER, "10.77.1.53 is a DNS server"),
        ("10.77.1.67", SERVER, "10.77.1.67 is a DHCP server"),
        ("10.77.1.3", SERVER, "10.77.1.3 is allow-listed"),
        ("10.77.1.40", "10.77.1.41", "this host does not carry that traffic"),
    ] {
        let decision = net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), src, dst));
        assert!(decision.starts_with("did not block") && decision.ends_with(reason), "{decision}");
    }

    // The allow-listed device is seen with its hardware address, and then scans from its IPv6 address.
    let gateway_mac = net.gateway.run_script("cat /sys/class/net/lan/address");
    let rows = build_exchange_row(get_epoch_seconds() - 2.0, "10.77.1.3", SERVER, 443, 500)
        + &build_port_scan_rows(get_epoch_seconds(), "fd77:1::3", "fd77:2::2");
    let log = format!(
        "{}\torig_l2_addr\tresp_l2_addr\n{}",
        HEADER.trim_end(),
        rows.replace('\n', &format!("\t02:00:00:00:00:03\t{gateway_mac}"))
    );
    assert!(net.wait_for_decision(&log).ends_with("fd77:1::3 is allow-listed"));
    assert_eq!(net.run(&net.gateway, "blocks"), "");
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn this_host_is_defended_too() {
    let net = Network::new();
    let _echo = Process::start(&net.directory, "own", net.gateway.build_shell_command(ECHO));
    wait_until("the gateway answered", || can_reach(&net.offender, "10.77.1.1"));
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block", "");
    assert!(
        net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), OFFENDER, "10.77.1.1"))
            .starts_with("blocked traffic between")
    );
    assert!(
        !can_reach(&net.offender, "10.77.1.1")
            && can_reach(&net.neighbor, "10.77.1.1")
            && can_reach(&net.offender, SERVER)
    );
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn traffic_that_is_only_bridged_is_cut_too() {
    let (net, victim) = (Network::new(), "10.77.1.3");
    // With these on, bridged frames would pass through the IP table as well.
    net.gateway.run_script("sysctl -eqw net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0");
    let _echo = Process::start(&net.directory, "own", net.neighbor.build_shell_command(ECHO));
    wait_until("the neighbour answered", || can_reach(&net.offender, victim) && can_reach(&net.neighbor, SERVER));
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block", "");
    assert!(
        net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), OFFENDER, victim))
            .starts_with("blocked traffic between")
    );
    assert!(!can_reach(&net.offender, victim) && can_reach(&net.offender, SERVER) && can_reach(&net.neighbor, SERVER));
    assert_eq!(net.run(&net.gateway, "unblock --all"), "lifted the block on traffic between 10.77.1.2 and 10.77.1.3\n");
    assert!(can_reach(&net.offender, victim));
}

#[test]
#[ignore = "needs root, iproute2, nftables, socat and curl"]
fn the_console_blocks_and_unblocks_through_the_sensor() {
    let net = Network::new();
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block --store store --serve", "");
    let api = |path: &str, body| net.call_api(path, body);
    let outcome_of = |path: &str, body| {
        let action = api(path, Some(body))["action"].clone();
        let latest = || api("blocks", None)["actions"][0].clone();
        wait_until("the sensor answered", || latest()["number"] == action && latest()["outcome"].is_string());
        latest()["outcome"].clone()
    };
    assert!(net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), OFFENDER, SERVER)).starts_with("blocked"));
    wait_until("the console listed the block", || api("blocks", None)["blocks"][0].is_object());
    let lift = json!({"target": api("blocks", None)["blocks"][0]["target"]});
    for _ in 0..2 {
        assert!(!can_reach(&net.offender, SERVER) && can_reach(&net.neighbor, SERVER));
        assert_eq!(
            outcome_of("blocks/lift", lift.clone()),
            "lifted the block on traffic between 10.77.1.2 and 10.77.2.2"
        );
        assert!(can_reach(&net.offender, SERVER));
        assert_eq!(
            outcome_of("incidents/1/block", json!({})),
            "blocked traffic between 10.77.1.2 and 10.77.2.2 for 60 min"
        );
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn a_port_that_is_published_by_dnat_is_blocked_from_either_side() {
    let (net, inner, outer) = (Network::new(), "10.77.1.3", "10.77.2.1");
    let _echo = Process::start(&net.directory, "own", net.neighbor.build_shell_command(ECHO));
    net.gateway.run_script(&format!(
        "nft 'add chain ip router in {{ type nat hook prerouting priority -100; }}
              add rule ip router in ip daddr {outer} tcp dport 7 dnat to {inner}
              add chain ip router early {{ type filter hook forward priority -200; }}; add rule ip router early accept'"
    ));
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block", "");
    for (src, dst) in [(SERVER, outer), ("10.77.2.3", inner)] {
        wait_until("the published port answered", || can_reach(&net.server, outer));
        let decision = net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), src, dst));
        assert_eq!(decision, format!("blocked traffic between {src} and {dst} for 60 min"));
        assert!(!can_reach(&net.server, outer));
        // A masqueraded connection from the LAN to that remote host is no part of the block.
        assert!(can_reach(&net.offender, src));
        net.server.run_script("ip -4 addr flush dev eth0; ip addr add 10.77.2.3/24 dev eth0");
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables, socat and curl"]
fn the_listed_blocks_follow_the_kernel_and_a_lost_table_is_restored() {
    let net = Network::new();
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --block --store store --serve", "");
    let count_listed = || net.call_api("blocks", None)["blocks"].as_array().unwrap().len();
    assert!(net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), OFFENDER, SERVER)).starts_with("blocked"));
    for (count, command) in (1..).zip(["flush ruleset", "flush chain inet flowwarden forward"]) {
        net.gateway.run_script(&format!("nft {command}"));
        wait_until("the table was restored", || {
            net.directory.read("sensor.err").matches("restored with 1 block").count() == count
        });
        assert!(!can_reach(&net.offender, SERVER) && can_reach(&net.neighbor, SERVER));
        assert_eq!(count_listed(), 1);
    }
    net.run(&net.gateway, "unblock --all");
    wait_until("the API listed no block", || count_listed() == 0);
    assert!(can_reach(&net.offender, SERVER));
}

#[test]
#[ignore = "needs root, iproute2, nftables, socat and curl"]
fn a_new_allow_rule_or_never_entry_lifts_the_block() {
    let net = Network::new();
    let arguments = "detect --follow conn.log --block --store store --serve";
    let sensor = net.start_sensor(&net.gateway, arguments, "");
    for src in [OFFENDER, "10.77.1.3", "fd77:1::3"] {
        let dst = if src.contains(':') { "fd77:2::2" } else { SERVER };
        assert!(net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), src, dst)).starts_with("blocked"));
    }
    net.call_api("rules", Some(json!({"site": "local", "allow": {"device": OFFENDER, "kind": "scan"}})));
    wait_until("the rule lifted its block", || can_reach(&net.offender, SERVER));
    assert!(!can_reach(&net.neighbor, SERVER));
    net.directory.write("sensor.toml", format!("{NO_METRICS}block.never = ['10.77.1.3']"));
    sensor.send_signal("HUP");
    wait_until("the reload lifted its block", || can_reach(&net.neighbor, SERVER));
    sensor.stop();
    assert!(!can_reach(&net.neighbor, "fd77:2::2"));
    let _sensor = net.start_sensor(&net.gateway, arguments, "allow = [{ device = 'fd77:1::3', kind = 'scan' }]");
    wait_until("the restart lifted its block", || can_reach(&net.neighbor, "fd77:2::2"));
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn an_nft_that_hangs_stalls_no_alert_and_blocks_nothing() {
    let net = Network::new();
    let directory = net.directory.0.path().display();
    net.directory
        .write("nft", format!("#!/bin/sh\n[ ! -e {directory}/hang ] || exec sleep 60\nexec /usr/sbin/nft \"$@\"\n"));
    net.gateway.run_script(&format!("chmod +x {directory}/nft"));
    net.directory.write("conn.log", HEADER);
    let mut command = net.directory.build_command("detect --follow conn.log --block");
    command.env("PATH", format!("{directory}:/usr/sbin:/usr/bin:/sbin:/bin"));
    let _sensor = Process::start_sensor(&net.directory, net.gateway.wrap_command(&command));
    net.directory.write("hang", "");
    let rows = [OFFENDER, "10.77.1.3"].map(|src| build_port_scan_rows(get_epoch_seconds(), src, SERVER));
    assert!(net.wait_for_decision(&rows.concat()).ends_with("nft did not answer within 10 s"));
    let printed = net.directory.read("sensor.out");
    assert_eq!(printed.split("did not block").next().unwrap().matches("ALERT").count(), 2, "{printed}");
}

#[test]
#[ignore = "needs root, iproute2, nftables and socat"]
fn a_dry_run_touches_no_firewall() {
    let net = Network::new();
    let _sensor = net.start_sensor(&net.gateway, "detect --follow conn.log --dry-run", "");
    assert!(
        net.wait_for_decision(&build_port_scan_rows(get_epoch_seconds(), OFFENDER, SERVER))
            .starts_with("would block traffic between")
    );
    assert_eq!(net.gateway.run_script("nft list tables"), "table ip router\n");
}

#[test]
#[ignore = "needs root, iproute2, nftables, socat, openssl, Chromium, and tests/console/check-scripts to have run"]
fn a_device_is_isolated_and_released_from_the_page_behind_a_tls_proxy() {
    const TOKEN: &str = "a-token-for-the-tests-only";
    let net = Network::new();
    net.directory.write("token", TOKEN);
    let _sensor =
        net.start_sensor(&net.gateway, "detect --follow conn.log --block --store store --serve --token-file token", "");
    let mut proxy = net.gateway.build_shell_command(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem
         exec socat -T 60 OPENSSL-LISTEN:8443,bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,verify=0 TCP:127.0.0.1:8417",
    );
    proxy.current_dir(net.directory.0.path());
    let _proxy = Process::start(&net.directory, "proxy", proxy);
    wait_until("the proxy answered", || {
        net.gateway.script_succeeds("curl -skf --noproxy '*' -o /dev/null https://127.0.0.1:8443/")
    });
    let scan = build_port_scan_rows(get_epoch_seconds(), OFFENDER, "10.77.2.9");
    assert!(net.wait_for_decision(&scan).starts_with("blocked traffic between"));
    assert!(can_reach(&net.offender, SERVER));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/console/blocking.js");
    for (action, is_reachable) in [("isolate", false), ("lift", true)] {
        net.gateway.run_script(&format!("node {script} https://127.0.0.1:8443 {TOKEN} {action}"));
        assert_eq!((can_reach(&net.offender, SERVER), can_reach(&net.neighbor, SERVER)), (is_reachable, true));
    }
}
