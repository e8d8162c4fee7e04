//! Traffic between a device and its vendor's servers.

use super::Device;
use crate::link::{ClientLink, ConnectionMode, RetryPolicy, ServerFailure};
use crate::network::SimulatedNetwork;
use crate::packet::{Host, Payload};
use crate::session::{AppProtocol, Client, CloseMode, Server, Session};

/// A persistent connection, or a new connection for each report. The service may be down temporarily or permanently.
pub fn connect_to_cloud(network: &mut SimulatedNetwork, device: &Device) {
    use AppProtocol::*;
    let (low, high) = (network.rng.uniform_port(1024..=12_000), network.rng.uniform_port(12_001..=60_000));
    let (port, protocol) = network.rng.choose_weighted(&[
        (90, (443, Tls)),
        (18, (8883, Tls)),
        (4, (5223, Tls)),
        (4, (8443, Tls)),
        (26, (80, Http)),
        (4, (8080, Http)),
        (8, (1883, Mqtt)),
        (3, (5222, Opaque)),
        (8, (low, Tls)),
        (3, (high, Tls)),
        (2, (low, Http)),
        (9, (low, Opaque)),
        (3, (high, Opaque)),
        (1, (443, Opaque)),
        (1, (80, Opaque)),
    ]);
    let duration = device.time_range.end - device.time_range.start;
    let is_persistent = network.rng.bernoulli(if protocol == Http {
        0.15
    } else if port == 443 {
        0.45
    } else {
        0.85
    });
    let (mode, period, sizes) = if is_persistent {
        let sender = if network.rng.bernoulli(0.8) { Client } else { Server };
        let min = if protocol == Mqtt { 2 } else { 16 };
        let size = if network.rng.bernoulli(0.15) { 0 } else { network.rng.log_uniform_int(min..=400) };
        let response_size =
            if network.rng.bernoulli(0.5) { size } else { size.min(1) * network.rng.log_uniform_int(min..=400) };
        let lifetime = if network.rng.bernoulli(0.8) {
            network.rng.log_uniform(3600.0..1e6)
        } else {
            network.rng.log_uniform(60.0..3600.0)
        };
        (
            ConnectionMode::Persistent(lifetime, sender),
            network.rng.log_uniform(10.0..900.0),
            (size, response_size, network.rng.choose(&[0.0, 0.0, 0.5])),
        )
    } else {
        let sizes = (
            network.rng.log_uniform_int(60..=4000),
            network.rng.log_uniform_int(100..=12_000),
            network.rng.choose(&[0.0, 0.05, 0.7]),
        );
        (ConnectionMode::Poll, network.rng.log_uniform(10.0..7200.0), sizes)
    };
    let failure = network.rng.choose_weighted(&[
        (6, ServerFailure::Unresponsive),
        (3, ServerFailure::Refuses),
        (2, ServerFailure::Disconnects(0.3)),
    ]);
    let downtime = network.rng.log_uniform(60.0..20_000.0);
    let is_web = matches!(port, 80 | 443 | 8883);
    let failures = match network.rng.choose_weighted(&[(86, 0), (10, 1), (if is_web { 5 } else { 1 }, 2)]) {
        0 => vec![],
        1 => vec![(network.choose_subrange(&device.time_range, downtime), failure)],
        _ => vec![(device.time_range.clone(), failure)],
    };
    let delay = network.rng.log_uniform(2.0..120.0);
    let link = ClientLink {
        client: device.internet_host,
        servers: (0..network.rng.log_uniform_int(1..=8))
            .map(|_| network.new_remote_host(device.internet_host))
            .collect(),
        port,
        name: network
            .rng
            .bernoulli(0.93)
            .then(|| (network.random_domain(), network.rng.choose(&[0.0, 0.0, 60.0, 300.0, 3600.0]))),
        protocol,
        mode,
        period: (period.max(duration / 2000.0), network.rng.choose(&[0.001, 0.02, 0.3, 0.9])),
        sizes,
        close: CloseMode::sample(network),
        failures,
        retry: RetryPolicy {
            timeout: network.rng.log_uniform(3.0..130.0),
            delay,
            max_delay: delay * network.rng.choose(&[1.0, 1.0, 8.0, 60.0]),
        },
    };
    let start = device.time_range.start + network.rng.log_uniform(0.5..60.0);
    link.simulate(network, &(start..device.time_range.end));
}

/// Bursts of requests to one server, as when a device is set up or its app is open.
pub fn send_request_bursts(network: &mut SimulatedNetwork, device: &Device) {
    let (server, name) = (network.new_remote_host(device.internet_host), network.random_domain());
    let (port, protocol) = network.rng.choose(&[(80, AppProtocol::Http), (443, AppProtocol::Tls)]);
    let (sizes, close) = (
        (network.rng.log_uniform_int(150..=2000), network.rng.log_uniform_int(150..=6000)),
        CloseMode::sample(network),
    );
    let (period, interval, count) = (
        network.rng.log_uniform(600.0..30_000.0),
        network.rng.log_uniform(0.2..10.0),
        network.rng.log_uniform_int(5..=150),
    );
    let looks_up_each = network.rng.bernoulli(0.5);
    for mut time in network.periodic_times(&device.time_range, period, 0.9).into_iter().take(6) {
        for n in 0..count {
            if n == 0 || looks_up_each {
                network.resolve_name(time - 0.05, device.host, &name, Some(server.addr));
            }
            if let Some(mut session) = Session::open(network, time, device.internet_host, server, port) {
                session.start_protocol(network, protocol, Some(&name));
                session.exchange(network, Client, sizes.0, sizes.1);
                session.close(network, close);
            }
            time += network.rng.jitter(interval, 0.5);
        }
    }
}

/// Datagrams that keep NAT mappings to a few rendezvous servers open. Not all of the servers respond.
pub fn send_nat_keepalives(network: &mut SimulatedNetwork, device: &Device) {
    let vendor_port = network.rng.uniform_port(1024..=60_000);
    let port = network.rng.choose_weighted(&[(3, 3478), (1, 5684), (1, 443), (1, 4500), (6, vendor_port)]);
    let period = network.rng.log_uniform(5.0..300.0).max((device.time_range.end - device.time_range.start) / 600.0);
    let (size, source_port) =
        (network.rng.log_uniform_int(4..=200), network.rng.bernoulli(0.7).then(|| network.ephemeral_port()));
    for _ in 0..network.rng.log_uniform_int(1..=6) {
        let (server, name) = (network.new_remote_host(device.host), network.random_domain());
        if network.rng.bernoulli(0.7) {
            network.resolve_name(device.time_range.start + 1.0, device.host, &name, Some(server.addr));
        }
        let response = network.rng.bernoulli(0.75).then(|| Payload::opaque(network.rng.log_uniform_int(4..=200)));
        for time in network.periodic_times(&device.time_range, period, 0.03) {
            let ports = (source_port.unwrap_or_else(|| network.ephemeral_port()), port);
            network.exchange_udp(time, device.host, server, ports, Payload::opaque(size), response);
        }
    }
}

/// One large transfer: a firmware download or a video clip upload.
pub fn transfer_file(network: &mut SimulatedNetwork, device: &Device, time: f64, is_upload: bool) {
    let (server, name) = (network.new_remote_host(device.internet_host), network.random_domain());
    let (port, protocol) = network.rng.choose_weighted(&[(3, (443, AppProtocol::Tls)), (1, (80, AppProtocol::Http))]);
    let time = network.resolve_name(time, device.host, &name, Some(server.addr)).unwrap_or(time);
    let Some(mut session) = Session::open(network, time, device.internet_host, server, port) else { return };
    session.start_protocol(network, protocol, Some(&name));
    let size = network.rng.log_uniform_int(100_000..=12_000_000);
    let (request, response) = if is_upload { (size, 300) } else { (300, size) };
    session.exchange(network, Client, request, response);
    let close = CloseMode::sample(network);
    session.close(network, close);
}

/// Live audio or video over UDP. A remote viewer sends feedback; a local recorder may not.
pub fn stream_media(network: &mut SimulatedNetwork, from: Host, to: Host, time: f64) {
    let (high, rate) = (
        network.rng.uniform_port(1024..=65_000),
        network.rng.log_uniform(25.0..if to.is_remote { 900.0 } else { 500.0 }),
    );
    let ports = (network.ephemeral_port(), network.rng.choose_weighted(&[(5, high), (1, 443), (1, 3478), (1, 1194)]));
    let no_feedback_probability = if to.is_remote { 0.1 * f64::from(rate < 200.0) } else { 0.5 };
    let feedback_interval =
        if network.rng.bernoulli(no_feedback_probability) { u32::MAX } else { network.rng.log_uniform_int(1..=150) };
    let (size, count) = (
        if rate < 60.0 { network.rng.uniform_int(60..=300) } else { network.rng.uniform_int(600..=1350) },
        network.rng.log_uniform_int(1500..=25_000),
    );
    for n in 0..count {
        let (data, has_feedback) = (
            Payload::opaque(network.rng.jitter(size.into(), 0.05) as u32),
            n % feedback_interval == 0 && feedback_interval != u32::MAX,
        );
        network.exchange_udp(
            time + f64::from(n) / rate,
            from,
            to,
            ports,
            data,
            has_feedback.then_some(Payload::opaque(60)),
        );
    }
}
