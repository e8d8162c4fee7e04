//! Command-and-control (C2) channels.

use super::{AttackClass, add_label_rule};
use crate::link::{ClientLink, ConnectionMode, RetryPolicy, ServerFailure};
use crate::network::SimulatedNetwork;
use crate::packet::Host;
use crate::session::{AppProtocol, Client, CloseMode, Server, Session};

/// Simulates a C2 channel: a custom protocol on an arbitrary port, usually to a hard-coded address. C2 servers are
/// taken down, overloaded or not yet running far more often than a vendor's.
pub fn simulate_command_channel(network: &mut SimulatedNetwork, device: Host, start: f64) {
    use AppProtocol::*;
    let (low, middle, high) = (
        network.rng.uniform_port(24..=1023),
        network.rng.log_uniform_int(1024..=20_000) as u16,
        network.rng.uniform_port(20_001..=65_535),
    );
    let irc = network.rng.uniform_port(6660..=6669);
    let (port, protocol) = network.rng.choose_weighted(&[
        (5, (23, Opaque)),
        (6, (low, Opaque)),
        (12, (middle, Opaque)),
        (5, (high, Opaque)),
        (4, (irc, Irc)),
        (2, (middle, Irc)),
        (3, (443, Opaque)),
        (1, (80, Opaque)),
        (1, (8080, Opaque)),
    ]);
    let duration = network.rng.log_uniform(1800.0..90_000.0);
    let time_range = start..(start + duration).min(network.end);
    let (disconnect_delay, fraction) = (network.rng.log_uniform(0.05..60.0), network.rng.uniform(0.1..0.7));
    let failure = network.rng.choose_weighted(&[
        (5, ServerFailure::Unresponsive),
        (2, ServerFailure::Refuses),
        (1, ServerFailure::Disconnects(disconnect_delay)),
        (2, ServerFailure::Flaps(disconnect_delay, fraction)),
    ]);
    let failures =
        match network.rng.choose_weighted(&[(if matches!(port, 80 | 443) { 0 } else { 5 }, 0), (3, 1), (2, 2)]) {
            0 => vec![(time_range.clone(), failure)],
            1 => (0..network.rng.log_uniform_int(1..=5))
                .map(|n| {
                    let downtime = network.rng.log_uniform(60.0..duration / 4.0);
                    (
                        if n == 0 && network.rng.bernoulli(0.5) {
                            start..start + downtime
                        } else {
                            network.choose_subrange(&time_range, downtime)
                        },
                        failure,
                    )
                })
                .collect(),
            _ => vec![],
        };
    let polls = network.rng.bernoulli(0.12);
    // A bot's heartbeat is a few bytes; a remote-access tool also reports the victim's activity.
    let max_size = if polls { 300 } else { network.rng.choose_weighted(&[(2, 12), (1, 120)]) };
    let (size, delay) = (network.rng.log_uniform_int(1..=max_size), network.rng.log_uniform(0.5..120.0));
    let link = ClientLink {
        client: device,
        servers: (0..network.rng.choose_weighted(&[(8, 1), (2, 2), (1, 3)]))
            .map(|_| network.new_remote_host(device))
            .collect(),
        port,
        name: network.rng.bernoulli(0.35).then(|| (network.random_domain(), network.rng.choose(&[0.0, 300.0, 1e6]))),
        protocol,
        mode: if polls {
            ConnectionMode::Poll
        } else {
            ConnectionMode::Persistent(
                network.rng.log_uniform(200.0..300_000.0),
                network.rng.choose(&[Client, Client, Server]),
            )
        },
        period: (network.rng.log_uniform(4.0..180.0), network.rng.choose(&[0.01, 0.01, 0.3, 0.8])),
        sizes: (
            size,
            if network.rng.bernoulli(0.6) { size } else { network.rng.log_uniform_int(1..=60) - 1 },
            network.rng.choose(&[0.0, 0.0, 0.5]),
        ),
        close: CloseMode::sample(network),
        failures,
        retry: RetryPolicy { timeout: network.rng.log_uniform(2.0..130.0), delay, max_delay: delay },
    };
    if network.rng.bernoulli(0.25) {
        simulate_dropper(network, device, link.servers[0], start);
    }
    link.simulate(network, &time_range);
    for server in &link.servers {
        add_label_rule(
            network,
            AttackClass::CommandAndControl,
            start..time_range.end + 130.0,
            Some(device.addr),
            Some(server.addr),
            Some(port),
        );
    }
}

/// Simulates a dropper that downloads the bot for several CPU architectures. It is indistinguishable from other
/// downloads, so it is not labelled.
fn simulate_dropper(network: &mut SimulatedNetwork, device: Host, server: Host, mut time: f64) {
    for _ in 0..network.rng.log_uniform_int(1..=12) {
        let Some(mut session) = Session::open(network, time, device, server, 80) else { return };
        session.start_protocol(network, AppProtocol::Http, None);
        let size = network.rng.log_uniform_int(30_000..=200_000);
        session.exchange(network, Client, 150, size);
        time = session.close(network, CloseMode::Graceful(Server)) + 0.1;
    }
}

/// Simulates a domain generation algorithm (DGA), whose lookups may eventually lead to a C2 channel.
pub fn simulate_dga(network: &mut SimulatedNetwork, device: Host, start: f64) {
    let (interval, mut time) = (network.rng.log_uniform(0.05..20.0), start);
    for _ in 0..network.rng.log_uniform_int(60..=1000) {
        let name = format!("{}.example", network.rng.random_word(8..=20));
        time =
            network.resolve_name(time, device, &name, None).unwrap_or(time + 15.0) + network.rng.jitter(interval, 0.2);
    }
    add_label_rule(
        network,
        AttackClass::CommandAndControl,
        start..time,
        Some(device.addr),
        Some(network.resolver.addr),
        Some(53),
    );
    if network.rng.bernoulli(0.6) && time < network.end {
        simulate_command_channel(network, device, time);
    }
}
