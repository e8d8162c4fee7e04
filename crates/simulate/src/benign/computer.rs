//! Traffic of phones, laptops and servers, which is far more varied than an appliance's.

use super::Device;
use crate::network::SimulatedNetwork;
use crate::packet::{Host, Payload};
use crate::payload;
use crate::session::{AppProtocol, Client, CloseMode, Server, Session};

/// Loads pages, each from many hosts, possibly through a proxy. Some hosts are blocked, and some names do not exist.
pub fn browse_web(network: &mut SimulatedNetwork, device: &Device) {
    let sites: Vec<_> = (0..network.rng.log_uniform_int(20..=400))
        .map(|_| (network.new_remote_host(device.internet_host), network.random_domain(), network.rng.bernoulli(0.04)))
        .collect();
    let proxy = network.rng.bernoulli(0.15).then(|| {
        let (random_port, remote) = (network.rng.uniform_port(1024..=20_000), network.rng.bernoulli(0.5));
        (
            if remote { network.new_remote_host(device.host) } else { network.choose_neighbor(device.host) },
            network.rng.choose(&[3128, 8080, 443, 1080, random_port]),
        )
    });
    let (interval, pages) = (network.rng.log_uniform(5.0..900.0), network.rng.log_uniform_int(5..=60));
    let time_range = network.choose_subrange(&device.time_range, interval * f64::from(pages));
    // Browsers test their resolver with names that cannot exist.
    for n in 0..network.rng.choose(&[0, 3, 9]) {
        let name = network.rng.random_word(7..=15);
        network.resolve_name(time_range.start + 0.01 * f64::from(n), device.host, &name, None);
    }
    for start in network.periodic_times(&time_range, interval, 1.0) {
        for _ in 0..network.rng.log_uniform_int(1..=50) {
            let (server, name, is_blocked) = &sites[network.rng.log_uniform_int(1..=sites.len() as u32) as usize - 1];
            let time = start + network.rng.log_uniform(0.01..6.0);
            if let Some((proxy, port)) = proxy {
                fetch_resource(network, time, device.host, proxy, (port, AppProtocol::Http), name);
                continue;
            }
            let time = if network.rng.bernoulli(0.7) {
                network.resolve_name(time, device.host, name, Some(server.addr)).unwrap_or(time)
            } else {
                time
            };
            match network.rng.uniform_int(0..=9) {
                _ if *is_blocked => {
                    Session::new(network, time, device.internet_host, *server, 443).time_out(network, 20.0)
                }
                0 => fetch_resource(network, time, device.internet_host, *server, (80, AppProtocol::Http), name),
                1 | 2 => {
                    let (ports, initial) =
                        ((network.ephemeral_port(), 443), network.make_payload(payload::QUIC_INITIAL, 1250));
                    for n in 0..network.rng.log_uniform_int(3..=40) {
                        network.exchange_udp(
                            time + 0.03 * f64::from(n),
                            device.internet_host,
                            *server,
                            ports,
                            if n == 0 { initial } else { Payload::opaque(45) },
                            Some(Payload::opaque(1200)),
                        );
                    }
                }
                _ => fetch_resource(network, time, device.internet_host, *server, (443, AppProtocol::Tls), name),
            }
        }
    }
}

fn fetch_resource(
    network: &mut SimulatedNetwork,
    time: f64,
    client: Host,
    server: Host,
    (port, protocol): (u16, AppProtocol),
    name: &str,
) {
    let Some(mut session) = Session::open(network, time, client, server, port) else { return };
    // Browsers open speculative connections that stay unused.
    if network.rng.bernoulli(0.92) {
        session.start_protocol(network, protocol, Some(name));
        let (request, response) = (network.rng.log_uniform_int(200..=2500), network.rng.log_uniform_int(200..=25_000));
        session.exchange(network, Client, request, response);
    }
    session.time += network.rng.log_uniform(0.01..240.0);
    let close = CloseMode::sample(network);
    session.close(network, close);
}

/// Peer-to-peer file sharing, gaming or calling: many remote hosts on arbitrary ports, about half of them offline.
pub fn share_files(network: &mut SimulatedNetwork, device: &Device) {
    let (source_port, interval, up_probability) =
        (network.ephemeral_port(), network.rng.log_uniform(0.05..10.0), network.rng.uniform(0.3..0.8));
    let (count, tcp_probability) = (network.rng.log_uniform_int(100..=2500), network.rng.choose(&[0.0, 0.1, 0.4]));
    let (time_range, is_reachable) =
        (network.choose_subrange(&device.time_range, interval * f64::from(count)), network.rng.bernoulli(0.4));
    let mut peers: Vec<(Host, u16, bool)> = Vec::new();
    for time in network.periodic_times(&time_range, interval, 1.0) {
        if peers.is_empty() || network.rng.bernoulli(0.75) {
            let random_port = network.rng.uniform_port(1025..=65_535);
            peers.push((
                network.new_remote_host(device.host),
                network.rng.choose_weighted(&[(2, 6881), (1, 51_413), (9, random_port)]),
                network.rng.bernoulli(up_probability),
            ));
        }
        let (peer, port, is_alive) = peers[peers.len() - network.rng.log_uniform_int(1..=peers.len() as u32) as usize];
        let (request, response) =
            (Payload::opaque(network.rng.uniform_int(60..=140)), Payload::opaque(network.rng.uniform_int(60..=400)));
        if is_reachable && network.rng.bernoulli(0.25) {
            network.exchange_udp(time, peer, device.host, (port, source_port), request, Some(response));
        } else if !network.rng.bernoulli(tcp_probability) {
            network.exchange_udp(time, device.host, peer, (source_port, port), request, is_alive.then_some(response));
        } else if is_alive {
            fetch_resource(network, time, device.host, peer, (port, AppProtocol::Opaque), "");
        } else {
            Session::new(network, time, device.host, peer, port).time_out(network, 10.0);
        }
    }
}

/// SSH or Telnet logins to other hosts, either interactive or by a script that runs every few minutes.
pub fn open_remote_shells(network: &mut SimulatedNetwork, device: &Device) {
    let is_script = network.rng.bernoulli(0.4);
    let server = if network.rng.bernoulli(0.6) {
        network.choose_neighbor(device.host)
    } else {
        network.new_remote_host(device.host)
    };
    let (port, protocol) = if !server.is_remote && network.rng.bernoulli(0.2) {
        (23, AppProtocol::Telnet)
    } else {
        (22, AppProtocol::Ssh)
    };
    let (period, response_size) = (
        network.rng.log_uniform(if is_script { 60.0..3600.0 } else { 600.0..20_000.0 }),
        network.rng.log_uniform_int(1500..=30_000),
    );
    for mut time in
        network.periodic_times(&device.time_range, period, if is_script { 0.01 } else { 1.0 }).into_iter().take(80)
    {
        for _ in 0..if is_script { 1 } else { network.rng.log_uniform_int(1..=5) } {
            let Some(mut session) = Session::open(network, time, device.host, server, port) else { break };
            session.start_protocol(network, protocol, None);
            session.exchange(network, Client, 700, response_size);
            for _ in 0..if is_script { 3 } else { network.rng.log_uniform_int(2..=200) } {
                session.time += if is_script { 0.05 } else { network.rng.log_uniform(0.1..40.0) };
                let echo = network.rng.log_uniform_int(36..=900);
                session.exchange(network, Client, 36, echo);
            }
            time = session.close(network, CloseMode::Graceful(Client)) + network.rng.log_uniform(1.0..60.0);
        }
    }
}

/// Fetches mail or messages on the ports of their protocols.
pub fn check_mail(network: &mut SimulatedNetwork, device: &Device) {
    let (server, name, port) = (
        network.new_remote_host(device.internet_host),
        network.random_domain(),
        network.rng.choose(&[993, 995, 587, 143, 5222, 6697]),
    );
    let period = network.rng.log_uniform(60.0..1800.0);
    for time in network.periodic_times(&device.time_range, period, 0.02).into_iter().take(150) {
        let time = network.resolve_name(time, device.host, &name, Some(server.addr)).unwrap_or(time);
        let Some(mut session) = Session::open(network, time, device.internet_host, server, port) else { continue };
        session.start_protocol(network, AppProtocol::Tls, Some(&name));
        let mail_size = network.rng.log_uniform_int(200..=9000);
        session.exchange(network, Server, mail_size, 120);
        session.close(network, CloseMode::Graceful(Client));
    }
}

/// Recursive DNS resolution, which queries many authoritative servers.
pub fn resolve_recursively(network: &mut SimulatedNetwork, device: &Device) {
    let servers: Vec<_> =
        (0..network.rng.log_uniform_int(30..=500)).map(|_| network.new_remote_host(device.host)).collect();
    let interval = network.rng.log_uniform(0.1..30.0);
    let time_range = network.choose_subrange(&device.time_range, 1500.0 * interval);
    let (name, address) = (network.random_domain(), network.new_remote_host(device.host).addr);
    let query = payload::dns_query(&name, false);
    let (request, response) =
        (network.make_payload(&query, 0), network.make_payload(&payload::dns_response(&query, Some(address)), 250));
    for time in network.periodic_times(&time_range, interval, 1.0) {
        let (server, ports, is_answered) =
            (network.rng.choose(&servers), (network.ephemeral_port(), 53), network.rng.bernoulli(0.95));
        network.exchange_udp(time, device.host, server, ports, request, is_answered.then_some(response));
    }
}
