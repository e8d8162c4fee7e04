//! Discovery and polling between local devices.

use std::net::Ipv4Addr;

use super::Device;
use crate::link::{ClientLink, ConnectionMode, RetryPolicy, ServerFailure};
use crate::network::SimulatedNetwork;
use crate::packet::{Host, Payload};
use crate::payload;
use crate::session::{AppProtocol, Client, CloseMode, Session};

/// Announcements by SSDP, multicast DNS or a proprietary broadcast.
pub fn announce_service(network: &mut SimulatedNetwork, device: &Device) {
    let (vendor_port, size) = (network.rng.uniform_port(1024..=60_000), network.rng.log_uniform_int(20..=400));
    let (group, port, data) = match network.rng.uniform_int(0..=3) {
        0 => (network.group_host([239, 255, 255, 250]), 1900, network.make_payload(payload::SSDP_NOTIFY, 300)),
        1 => (
            network.group_host([224, 0, 0, 251]),
            5353,
            network.make_payload(&payload::dns_query("_device._tcp.local", false), size),
        ),
        2 => (
            network.group_host(network.subnet_address(0, 255)),
            network.rng.choose(&[137, 138, vendor_port]),
            Payload::opaque(size),
        ),
        _ => (network.group_host(Ipv4Addr::BROADCAST), vendor_port, Payload::opaque(size)),
    };
    let (period, burst) = (
        network.rng.log_uniform(2.0..900.0).max((device.time_range.end - device.time_range.start) / 1000.0),
        network.rng.log_uniform_int(1..=8),
    );
    let same_port = network.rng.bernoulli(0.6);
    for time in network.periodic_times(&device.time_range, period, 0.05) {
        let ports = (if same_port { port } else { network.ephemeral_port() }, port);
        (0..burst).for_each(|n| network.send_udp(time + 0.02 * f64::from(n), device.host, group, ports, data));
    }
}

/// Multicast discovery. Each round's responses go to a new port, so each responder appears to scan the requester.
pub fn discover_services(network: &mut SimulatedNetwork, device: &Device) {
    let (is_ssdp, size) = (network.rng.bernoulli(0.6), network.rng.log_uniform_int(40..=700));
    let (port, request, response) = if is_ssdp {
        (
            1900,
            network.make_payload(payload::SSDP_SEARCH, 120),
            network.make_payload(payload::HTTP_RESPONSE, 200 + size / 3),
        )
    } else {
        (network.rng.uniform_port(1024..=60_000), Payload::opaque(30), Payload::opaque(size))
    };
    let responders: Vec<_> = (0..network.rng.log_uniform_int(1..=6))
        .map(|_| {
            (network.choose_neighbor(device.host), network.rng.log_uniform_int(1..=12), network.rng.bernoulli(0.6))
        })
        .collect();
    let period = network.rng.log_uniform(2.0..600.0);
    let time_range = network.choose_subrange(&device.time_range, 400.0 * period);
    for time in network.periodic_times(&time_range, period, 0.1) {
        let source_port = network.ephemeral_port();
        network.send_udp(time, device.host, network.group_host([239, 255, 255, 250]), (source_port, port), request);
        for &(responder, count, from_service_port) in &responders {
            let ports = (if from_service_port { port } else { network.ephemeral_port() }, source_port);
            (1..=count)
                .for_each(|n| network.send_udp(time + 0.03 * f64::from(n), responder, device.host, ports, response));
        }
    }
}

/// Discovery by sweep: an ARP request for every address, then a probe of one port on each host that responds.
pub fn sweep_subnet(network: &mut SimulatedNetwork, device: &Device) {
    let vendor_port = network.rng.uniform_port(1024..=60_000);
    let (is_tcp, port) = network.rng.choose(&[
        (true, 80),
        (true, vendor_port),
        (true, 9100),
        (false, 137),
        (false, 161),
        (false, vendor_port),
        (false, 0),
    ]);
    let (period, interval) = (network.rng.log_uniform(300.0..30_000.0), network.rng.log_uniform(0.002..0.1));
    for start in network.periodic_times(&device.time_range, period, 0.2).into_iter().take(12) {
        for last_octet in 1..=254 {
            let (time, addr) = (start + interval * f64::from(last_octet), network.subnet_address(0, last_octet));
            let owner = network.hosts.iter().copied().find(|host| host.addr == addr && *host != device.host);
            network.resolve_arp(time, device.host, addr, owner);
            match owner {
                Some(owner) if is_tcp => {
                    Session::new(network, time + 0.02, device.host, owner, port).connect_refused(network)
                }
                Some(owner) if port == 0 => network.ping(time + 0.02, device.host, owner, 32, true),
                Some(owner) => {
                    let ports = (network.ephemeral_port(), port);
                    network.send_udp(time + 0.02, device.host, owner, ports, Payload::opaque(50));
                    network.send_unreachable(time + 0.02, owner, device.host, 3);
                }
                None => {}
            }
        }
    }
}

/// Polls `count` local hosts on one port. Some of them may be offline.
pub fn poll_neighbors(network: &mut SimulatedNetwork, device: &Device, count: u32, is_industrial: bool) {
    use AppProtocol::*;
    let vendor = network.rng.uniform_port(1024..=60_000);
    let (port, protocol) = if is_industrial {
        network.rng.choose_weighted(&[
            (5, (502, Modbus)),
            (2, (102, Opaque)),
            (2, (44_818, Opaque)),
            (1, (20_000, Opaque)),
            (1, (4840, Opaque)),
            (3, (vendor, Opaque)),
        ])
    } else {
        network.rng.choose_weighted(&[
            (6, (80, Http)),
            (2, (vendor, Http)),
            (2, (443, Tls)),
            (4, (1883, Mqtt)),
            (4, (vendor, Opaque)),
            (1, (554, Opaque)),
            (1, (445, Opaque)),
        ])
    };
    let is_persistent = network.rng.bernoulli(if is_industrial || protocol == Mqtt { 0.7 } else { 0.25 });
    let period = network.rng.log_uniform(if is_industrial && is_persistent { 0.01..5.0 } else { 0.25..300.0 });
    let sizes = if protocol == Http {
        (network.rng.log_uniform_int(80..=600), network.rng.log_uniform_int(150..=9000))
    } else {
        (network.rng.log_uniform_int(12..=200), network.rng.log_uniform_int(9..=900))
    };
    let (close, size_jitter) = (CloseMode::sample(network), network.rng.choose(&[0.0, 0.0, 0.4]));
    let time_range = network.choose_subrange(&device.time_range, period * 2500.0 / f64::from(count));
    for _ in 0..count {
        let (failure, downtime) = (
            network.rng.choose(&[ServerFailure::Unresponsive, ServerFailure::Refuses]),
            network.rng.log_uniform(60.0..100_000.0),
        );
        let delay = period.max(1.0);
        let link = ClientLink {
            client: device.host,
            servers: vec![network.choose_neighbor(device.host)],
            port,
            name: None,
            protocol,
            mode: if is_persistent { ConnectionMode::Persistent(1e6, Client) } else { ConnectionMode::Poll },
            period: (period, network.rng.choose(&[0.01, 0.2])),
            sizes: (sizes.0, sizes.1, size_jitter),
            close,
            failures: Vec::from_iter(
                network.rng.bernoulli(0.15).then(|| (network.choose_subrange(&time_range, downtime), failure)),
            ),
            retry: RetryPolicy { timeout: network.rng.log_uniform(1.0..20.0), delay, max_delay: delay },
        };
        let start = time_range.start - if is_persistent && time_range.start < 60.0 { 5.0 * period + 60.0 } else { 0.0 };
        link.simulate(network, &(start..time_range.end));
    }
}

/// Periodic datagrams to a local host: cyclic I/O, SNMP, CoAP, BACnet or syslog.
pub fn send_telemetry(network: &mut SimulatedNetwork, device: &Device) {
    let (port, is_answered, min_period) = network.rng.choose(&[
        (2222, false, 0.004),
        (2222, true, 0.004),
        (161, true, 0.1),
        (5683, true, 1.0),
        (47_808, true, 0.1),
        (514, false, 0.2),
        (4713, false, 0.015),
    ]);
    let (peer, period, data) = (
        network.choose_neighbor(device.host),
        network.rng.log_uniform(min_period..min_period * 100.0),
        Payload::opaque(network.rng.log_uniform_int(20..=400)),
    );
    let source_port = (min_period < 0.05 || network.rng.bernoulli(0.5)).then(|| network.ephemeral_port());
    let time_range =
        network.choose_subrange(&device.time_range, period * if source_port.is_some() { 10_000.0 } else { 1000.0 });
    for time in network.periodic_times(&time_range, period, 0.05) {
        let ports = (source_port.unwrap_or_else(|| network.ephemeral_port()), port);
        network.exchange_udp(time, device.host, peer, ports, data, is_answered.then_some(data));
    }
}

/// Serves web pages to remote or local clients.
pub fn serve_web(network: &mut SimulatedNetwork, device: &Device) {
    let (port, protocol) = network.rng.choose(&[
        (80, AppProtocol::Http),
        (443, AppProtocol::Tls),
        (8123, AppProtocol::Http),
        (32_400, AppProtocol::Tls),
    ]);
    let (is_public, interval) = (network.rng.bernoulli(0.5), network.rng.log_uniform(2.0..3000.0));
    let time_range = network.choose_subrange(&device.time_range, 150.0 * interval);
    for time in network.periodic_times(&time_range, interval, 1.0) {
        let client: Host =
            if is_public { network.new_remote_host(device.host) } else { network.choose_neighbor(device.host) };
        for _ in 0..network.rng.log_uniform_int(1..=20) {
            let time = time + network.rng.log_uniform(0.01..8.0);
            let Some(mut session) = Session::open(network, time, client, device.host, port) else { break };
            session.start_protocol(network, protocol, None);
            let (request, response, close) = (
                network.rng.log_uniform_int(200..=900),
                network.rng.log_uniform_int(200..=30_000),
                CloseMode::sample(network),
            );
            session.exchange(network, Client, request, response);
            session.close(network, close);
        }
    }
}
