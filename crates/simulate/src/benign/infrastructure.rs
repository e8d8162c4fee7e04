//! Infrastructure traffic: DHCP, ARP, NTP, DNS and connectivity checks.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::Device;
use crate::network::SimulatedNetwork;
use crate::packet::{Host, Payload, Transport};
use crate::payload;
use crate::session::{CloseMode, Session};

/// DHCP, ARP, and the multicast that a host sends at startup.
pub fn join_network(network: &mut SimulatedNetwork, device: &Device) {
    let (host, gateway) = (device.host, network.gateway);
    let request = network.make_payload(&payload::dhcp(host.mac, Some(&device.name)), 300);
    let offer = network.make_payload(&payload::dhcp(host.mac, None), 300);
    let time = device.time_range.start;
    network.send_udp(
        time,
        Host { addr: Ipv4Addr::UNSPECIFIED.into(), ..host },
        network.group_host(Ipv4Addr::BROADCAST),
        (68, 67),
        request,
    );
    network.send_udp(time + 0.05, gateway, host, (67, 68), offer);
    network.send(
        time + 0.3,
        host,
        network.group_host([224, 0, 0, 22]),
        Transport::Other { protocol: 2 },
        Payload::opaque(16),
    );
    let lease = network.rng.choose(&[600.0, 1800.0, 3600.0, 21_600.0]);
    for time in network.periodic_times(&device.time_range, lease, 0.01) {
        network.exchange_udp(time, host, gateway, (68, 67), request, Some(offer));
    }
    for time in [time + 0.1].into_iter().chain(network.periodic_times(&device.time_range, 240.0, 0.5)) {
        network.resolve_arp(time, host, gateway.addr, Some(gateway));
        if device.internet_host.addr.is_ipv6() {
            let routers = network.group_host(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 1));
            network.send(
                time,
                device.internet_host,
                routers,
                Transport::Icmp { kind: 135, code: 0 },
                Payload::opaque(24),
            );
        }
    }
}

/// NTP with a few fixed servers or with a pool. Some servers never respond.
pub fn sync_clock(network: &mut SimulatedNetwork, device: &Device) {
    let request = network.make_payload(payload::NTP, 48);
    let period = network.rng.log_uniform(30.0..7200.0);
    let fixed_port = network.rng.bernoulli(0.3);
    let uses_pool = period > 200.0 && network.rng.bernoulli(0.4);
    for _ in 0..network.rng.log_uniform_int(1..=6) {
        let (mut server, name) = (network.new_remote_host(device.host), network.random_domain());
        let reply_probability = network.rng.choose_weighted(&[(6, 1.0), (2, 0.6), (2, 0.0)]);
        let jitter = network.rng.choose(&[0.01, 0.5]);
        for time in network.periodic_times(&device.time_range, period, jitter) {
            if uses_pool {
                server = network.new_remote_host(device.host);
                network.resolve_name(time - 0.1, device.host, &name, Some(server.addr));
            }
            let (port, is_answered) =
                (if fixed_port { 123 } else { network.ephemeral_port() }, network.rng.bernoulli(reply_probability));
            network.exchange_udp(time, device.host, server, (port, 123), request, is_answered.then_some(request));
        }
    }
}

/// Repeated lookups of a few names that may not exist, possibly to a blocked resolver.
pub fn repeat_lookups(network: &mut SimulatedNetwork, device: &Device) {
    let names: Vec<_> = (0..network.rng.log_uniform_int(1..=6))
        .map(|_| {
            (network.random_domain(), network.rng.bernoulli(0.6).then(|| network.new_remote_host(device.host).addr))
        })
        .collect();
    let blocked = network
        .rng
        .bernoulli(0.3)
        .then(|| if network.rng.bernoulli(0.3) { network.resolver } else { network.new_remote_host(device.host) });
    let period = network.rng.log_uniform(3.0..600.0).max((device.time_range.end - device.time_range.start) / 1500.0);
    for time in network.periodic_times(&device.time_range, period, 0.1) {
        let (name, address) = network.rng.choose(&names);
        match blocked {
            None => _ = network.resolve_name(time, device.host, &name, address),
            Some(resolver) => {
                let (ports, request) =
                    ((network.ephemeral_port(), 53), network.make_payload(&payload::dns_query(&name, false), 0));
                network.send_udp(time, device.host, resolver, ports, request);
            }
        }
    }
}

/// Connectivity checks of the gateway or the Internet, by ping or by a connection without payload.
pub fn check_connectivity(network: &mut SimulatedNetwork, device: &Device) {
    let targets: Vec<_> = (0..network.rng.log_uniform_int(1..=5))
        .map(|_| if network.rng.bernoulli(0.4) { network.gateway } else { network.new_remote_host(device.host) })
        .collect();
    let period = network.rng.log_uniform(1.0..600.0).max((device.time_range.end - device.time_range.start) / 800.0);
    let (port, close) =
        (network.rng.choose_weighted(&[(5, 0), (2, 80), (2, 443), (1, 53)]), CloseMode::sample(network));
    let (count, is_answered) =
        (if period > 30.0 { network.rng.log_uniform_int(1..=10) } else { 1 }, network.rng.bernoulli(0.85));
    for time in network.periodic_times(&device.time_range, period, 0.02) {
        let target = network.rng.choose(&targets);
        if port == 0 {
            (0..count).for_each(|n| network.ping(time + f64::from(n), device.host, target, 56, is_answered));
        } else if let Some(session) = Session::open(network, time, device.host, target, port) {
            session.close(network, close);
        }
    }
}

/// A traceroute: a few dozen probes to successive ports, to which routers respond by ICMP.
pub fn trace_route(network: &mut SimulatedNetwork, device: &Device) {
    let (target, period) = (network.new_remote_host(device.host), network.rng.log_uniform(1800.0..40_000.0));
    let routers: Vec<_> = (0..network.rng.uniform_int(4..=12)).map(|_| network.new_remote_host(device.host)).collect();
    for start in network.periodic_times(&device.time_range, period, 0.1) {
        for probe in 0..3 * routers.len() {
            let (time, port) = (start + 0.05 * probe as f64, network.ephemeral_port());
            network.send_udp(time, device.host, target, (port, 33_434 + probe as u16), Payload::opaque(32));
            network.send(
                time + 0.02,
                routers[probe / 3],
                device.host,
                Transport::Icmp { kind: 11, code: 0 },
                Payload::opaque(60),
            );
        }
    }
}
