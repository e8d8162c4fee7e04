//! Password guessing.

use super::{AttackClass, add_label_rule, choose_attacker};
use crate::network::SimulatedNetwork;
use crate::packet::Host;
use crate::session::{AppProtocol, Client, CloseMode, Server, Session};

pub fn simulate_password_guessing(network: &mut SimulatedNetwork, device: Host, start: f64) {
    use AppProtocol::*;
    let (attacker, victim) = if network.rng.bernoulli(0.2) {
        (device, network.new_remote_host(device))
    } else {
        (choose_attacker(network, device), device)
    };
    let service = network.rng.choose_weighted(&[
        (9, (22, Ssh)),
        (1, (2222, Ssh)),
        (6, (23, Telnet)),
        (1, (2323, Telnet)),
        (2, (80, Http)),
        (2, (1883, Mqtt)),
        (2, (21, Opaque)),
        (1, (3389, Tls)),
        (1, (5900, Opaque)),
    ]);
    // HTTP and MQTT logins fail immediately, and resemble polling unless their rate is high.
    let is_instant = matches!(service.1, Http | Mqtt);
    let (attempt_count, delay) =
        if is_instant { (1, 0.01) } else { (network.rng.log_uniform_int(1..=6), network.rng.log_uniform(0.05..4.0)) };
    let pause = if is_instant { network.rng.log_uniform(0.02..0.6) } else { network.rng.log_uniform(0.01..25.0) };
    let (workers, count) = (
        network.rng.log_uniform_int(if is_instant { 3..=16 } else { 1..=16 }),
        network.rng.log_uniform_int(if is_instant { 150..=1200 } else { 30..=700 }),
    );
    let throttle_probability = if workers > 3 && !is_instant { network.rng.choose(&[0.0, 0.3, 0.75]) } else { 0.0 };
    let mut end = start;
    for _ in 0..workers {
        let mut time = start + network.rng.uniform(0.0..1.0);
        for _ in 0..count.div_ceil(workers) {
            let connect =
                if network.rng.bernoulli(throttle_probability) { attempt_throttled_login } else { attempt_login };
            time = connect(network, time, attacker, victim, service, attempt_count, delay)
                + network.rng.jitter(pause, 0.3);
        }
        end = end.max(time);
    }
    add_label_rule(
        network,
        AttackClass::PasswordGuessing,
        start..end,
        Some(attacker.addr),
        Some(victim.addr),
        Some(service.0),
    );
}

/// Simulates one connection with `attempt_count` wrong passwords, each rejected after `delay` seconds. Returns its end
/// time.
pub fn attempt_login(
    network: &mut SimulatedNetwork,
    time: f64,
    attacker: Host,
    victim: Host,
    (port, protocol): (u16, AppProtocol),
    attempt_count: u32,
    delay: f64,
) -> f64 {
    let Some(mut session) = Session::open(network, time, attacker, victim, port) else { return time + 20.0 };
    session.start_protocol(network, protocol, None);
    let (password, rejection) = match protocol {
        AppProtocol::Ssh | AppProtocol::Tls => (84, 52),
        AppProtocol::Http => (240, 420),
        AppProtocol::Mqtt => (0, 0),
        _ => (10, 30),
    };
    // Message sizes are constant per server and differ between servers.
    let size_factor = 0.6 + f64::from(victim.round_trip.to_bits() % 64) / 32.0;
    let [password, rejection] = [password, rejection].map(|size: u32| (f64::from(size) * size_factor) as u32);
    for _ in 0..attempt_count {
        let password = password + password.min(1) * network.rng.uniform_int(0..=8);
        session.send_data(network, Client, password);
        session.time += network.rng.jitter(delay, 0.1);
        session.send_data(network, Server, rejection);
    }
    // A given client and server always close in the same way.
    let close_modes = [CloseMode::Graceful(Client), CloseMode::Graceful(Server), CloseMode::Reset(Client)];
    session.close(network, close_modes[attacker.round_trip.to_bits() as usize % close_modes.len()])
}

/// Simulates a connection that the server resets immediately because too many logins are in progress.
fn attempt_throttled_login(
    network: &mut SimulatedNetwork,
    time: f64,
    attacker: Host,
    victim: Host,
    (port, _): (u16, AppProtocol),
    _: u32,
    _: f64,
) -> f64 {
    let Some(mut session) = Session::open(network, time, attacker, victim, port) else { return time + 20.0 };
    session.send_data(network, Client, 30);
    session.close(network, CloseMode::Reset(Server))
}
