//! Host and port scans.

use super::{AttackClass, add_label_rule, brute_force, choose_attacker};
use crate::network::SimulatedNetwork;
use crate::packet::{ACK, FIN, Host, PSH, Payload, RST, TcpStack};
use crate::session::{AppProtocol, Client, CloseMode, Server, Session};

/// Ports that worms and scanners commonly target.
const COMMON_PORTS: [u16; 24] = [
    23, 23, 23, 2323, 22, 22, 80, 8080, 81, 443, 445, 139, 21, 25, 3389, 5555, 5900, 7547, 8081, 37_215, 52_869, 1433,
    502, 1883,
];

#[derive(Clone, Copy, PartialEq)]
enum Technique {
    /// A SYN, and a RST if it is accepted.
    HalfOpen,
    /// A `connect` call, with SYN retransmissions for this many seconds.
    Connect(f64),
    /// One segment with these flags, which belongs to no connection.
    Stealth(u8),
    /// A datagram of this size.
    Udp(u32),
    /// An echo request of this size.
    Ping(u32),
}

#[derive(Clone, Copy, PartialEq)]
enum PortState {
    Open,
    Closed,
    Filtered,
}

struct Scanner {
    host: Host,
    technique: Technique,
    /// Raw-socket scanners often use a fixed source port.
    source_port: Option<u16>,
}

impl Scanner {
    fn new(network: &mut SimulatedNetwork, host: Host, may_ping: bool) -> Self {
        use Technique::*;
        let (connect, udp) =
            (Connect(network.rng.log_uniform(0.5..20.0)), Udp(network.rng.log_uniform_int(1..=120) - 1));
        let stealth = Stealth(network.rng.choose(&[FIN, 0, FIN | PSH | 0x20, ACK]));
        let ping = Ping(network.rng.choose(&[0, 8, 32, 56, 64]));
        let technique = network.rng.choose_weighted(&[
            (10, HalfOpen),
            (6, connect),
            (2, stealth),
            (3, udp),
            (2 * u32::from(may_ping), ping),
        ]);
        let uses_raw_socket = !matches!(technique, Connect(_));
        let stack = if uses_raw_socket {
            network.rng.choose(&[
                TcpStack::Raw,
                TcpStack::Raw,
                TcpStack::Embedded,
                TcpStack::Embedded,
                TcpStack::Linux,
                TcpStack::Windows,
            ])
        } else {
            host.stack
        };
        Self {
            host: Host { stack, ..host },
            technique,
            source_port: (uses_raw_socket && network.rng.bernoulli(0.6)).then(|| network.ephemeral_port()),
        }
    }

    fn probe(&self, network: &mut SimulatedNetwork, time: f64, target: Host, port: u16, state: PortState) {
        let state = if network.is_reachable(time, self.host, target) { state } else { PortState::Filtered };
        let source_port = self.source_port.unwrap_or_else(|| network.ephemeral_port());
        let mut session = Session::new(network, time, self.host, target, port).with_source_port(source_port);
        match (self.technique, state) {
            (Technique::Ping(size), _) => network.ping(time, self.host, target, size, state != PortState::Filtered),
            (Technique::Udp(size), _) => {
                network.exchange_udp(
                    time,
                    self.host,
                    target,
                    (source_port, port),
                    Payload::opaque(size),
                    (state == PortState::Open).then_some(Payload::opaque(80)),
                );
                if state == PortState::Closed && network.rng.bernoulli(0.3) {
                    network.send_unreachable(time, target, self.host, 3);
                }
            }
            (Technique::Stealth(flags), _) => {
                session.send_segment(network, Client, flags, Payload::NONE);
                if state == PortState::Closed {
                    session.send_reply(network, Server, RST, Payload::NONE);
                }
            }
            (_, PortState::Closed) => session.connect_refused(network),
            (Technique::Connect(timeout), PortState::Filtered) => session.time_out(network, timeout),
            (_, PortState::Filtered) => session.time_out(network, 0.0),
            (technique, PortState::Open) => {
                session.start_handshake(network);
                if technique != Technique::HalfOpen {
                    session.send_segment(network, Client, ACK, Payload::NONE);
                }
                session.close(network, CloseMode::Reset(Client));
            }
        }
    }

    fn choose_ports(&self, network: &mut SimulatedNetwork, max_count: u32) -> Vec<u16> {
        let choose = |network: &mut SimulatedNetwork| match self.technique {
            _ if network.rng.bernoulli(0.15) => network.rng.uniform_port(1..=65_535),
            Technique::Udp(_) => network.rng.choose(&[53, 69, 123, 161, 1900, 5060, 5683, 53_413]),
            _ => network.rng.choose(&COMMON_PORTS),
        };
        if matches!(self.technique, Technique::Ping(_)) {
            vec![0]
        } else {
            (0..network.rng.log_uniform_int(1..=max_count)).map(|_| choose(network)).collect()
        }
    }
}

pub fn simulate_worm_scan(network: &mut SimulatedNetwork, device: Host, start: f64) {
    let scanner = Scanner::new(network, device, true);
    let ports = scanner.choose_ports(network, 4);
    let (interval, count) = (network.rng.log_uniform(0.001..10.0), network.rng.log_uniform_int(100..=8000));
    let (open, closed) = (network.rng.log_uniform(0.002..0.08), network.rng.log_uniform(0.005..0.2));
    // Peer-to-peer botnets try a different port on every host, and almost none responds.
    let any_port = matches!(scanner.technique, Technique::Udp(_)) && network.rng.bernoulli(0.3);
    let mut time = start;
    for _ in 0..count {
        let (target, port) = (
            network.new_remote_host(device),
            if any_port { network.rng.uniform_port(1024..=65_535) } else { network.rng.choose(&ports) },
        );
        let state = if network.rng.bernoulli(open) {
            PortState::Open
        } else if network.rng.bernoulli(closed) {
            PortState::Closed
        } else {
            PortState::Filtered
        };
        scanner.probe(network, time, target, port, state);
        if state == PortState::Open && matches!(port, 22 | 23 | 2323) {
            brute_force::attempt_login(
                network,
                time + 0.5,
                device,
                target,
                (port, if port == 22 { AppProtocol::Ssh } else { AppProtocol::Telnet }),
                2,
                1.5,
            );
        }
        time += network.rng.exponential(interval);
    }
    for port in if any_port { vec![None] } else { ports.into_iter().map(Some).collect() } {
        add_label_rule(network, AttackClass::Scan, start..time + 70.0, Some(device.addr), None, port);
    }
}

pub fn simulate_host_sweep(network: &mut SimulatedNetwork, device: Host, start: f64) {
    let attacker = if network.rng.bernoulli(0.5) { device } else { choose_attacker(network, device) };
    let scanner = Scanner::new(network, attacker, false);
    let mut ports = scanner.choose_ports(network, 12);
    // On the attacker's subnet, only hosts that respond to ARP are probed. On a routed subnet, every address is.
    let routed = |network: &SimulatedNetwork, last_octet| Host {
        addr: network.subnet_address(1, last_octet),
        ..network.gateway
    };
    let mut targets: Vec<_> =
        network.hosts.iter().filter(|host| host.addr != attacker.addr).map(|&host| (host, true)).collect();
    if targets.len() < 6 || network.rng.bernoulli(0.5) {
        let up_probability = network.rng.log_uniform(0.02..0.4);
        targets.extend(
            (1..network.rng.uniform_int(40..=254) as u8)
                .map(|last_octet| (routed(network, last_octet), network.rng.bernoulli(up_probability))),
        );
    } else {
        ports.extend([22, 23, 80, 445]);
    }
    let (interval, mut time) = (network.rng.log_uniform(0.002..8.0), start);
    for (target, is_alive) in targets {
        for &port in &ports {
            let state = if is_alive {
                network.rng.choose_weighted(&[(1, PortState::Open), (5, PortState::Closed), (1, PortState::Filtered)])
            } else {
                PortState::Filtered
            };
            scanner.probe(network, time, target, port, state);
            time += network.rng.exponential(interval);
        }
    }
    for port in ports {
        add_label_rule(network, AttackClass::Scan, start..time + 20.0, Some(attacker.addr), None, Some(port));
    }
}

pub fn simulate_port_scan(network: &mut SimulatedNetwork, device: Host, start: f64) {
    let (attacker, first) = if network.rng.bernoulli(0.25) {
        (device, network.new_remote_host(device))
    } else {
        (choose_attacker(network, device), device)
    };
    let scanner = Scanner::new(network, attacker, false);
    let mut targets = vec![first];
    targets.extend((1..network.rng.log_uniform_int(1..=4)).map(|_| network.choose_neighbor(attacker)));
    let count = network.rng.log_uniform_int(40..=3000) as u16;
    let mut ports: Vec<_> = match network.rng.uniform_int(0..=3) {
        0 => (1..=count).collect(),
        1 => (0..count).map(|_| network.rng.uniform_port(1..=65_535)).collect(),
        _ => COMMON_PORTS
            .into_iter()
            .chain((0..count).map(|_| network.rng.log_uniform_int(20..=65_535) as u16))
            .collect(),
    };
    if network.rng.bernoulli(0.8) {
        network.rng.shuffle(&mut ports);
    }
    let interval = if network.rng.bernoulli(0.8) {
        network.rng.log_uniform(0.0003..0.5)
    } else {
        network.rng.log_uniform(0.5..40.0)
    };
    let (is_firewalled, is_sequential) = (network.rng.bernoulli(0.4), network.rng.bernoulli(0.5));
    let repeats = if is_firewalled { network.rng.uniform_int(1..=2) } else { 1 };
    let mut time = start;
    for target in targets {
        let from = if is_sequential { time } else { start };
        time = from;
        for &port in &ports {
            let default_state = if is_firewalled { PortState::Filtered } else { PortState::Closed };
            let state = if matches!(port, 22 | 80 | 443) || network.rng.bernoulli(0.003) {
                PortState::Open
            } else {
                default_state
            };
            (0..repeats).for_each(|retry| scanner.probe(network, time + f64::from(retry), target, port, state));
            time += network.rng.exponential(interval);
        }
        add_label_rule(network, AttackClass::Scan, from..time + 20.0, Some(attacker.addr), Some(target.addr), None);
    }
}

pub fn simulate_background_scanning(network: &mut SimulatedNetwork, device: Host) {
    // A dedicated host keeps the label from matching the device's legitimate clients.
    let exposed = if network.hosts.len() > 1 { network.add_host(TcpStack::Linux) } else { device };
    let (interval, default_state) =
        (network.rng.log_uniform(2.0..60.0), network.rng.choose(&[PortState::Closed, PortState::Filtered]));
    let time_range = network.choose_subrange(&(0.0..network.end), 2500.0 * interval);
    for time in network.periodic_times(&time_range, interval, 1.0) {
        let host = network.new_remote_host(exposed);
        let scanner = Scanner::new(network, host, true);
        for (n, port) in scanner.choose_ports(network, 2).into_iter().enumerate() {
            let port = if network.rng.bernoulli(0.4) { network.rng.log_uniform_int(20..=65_535) as u16 } else { port };
            scanner.probe(
                network,
                time + n as f64,
                exposed,
                port,
                if port == 22 { PortState::Open } else { default_state },
            );
        }
    }
    add_label_rule(network, AttackClass::Scan, time_range, None, Some(exposed.addr), None);
}
