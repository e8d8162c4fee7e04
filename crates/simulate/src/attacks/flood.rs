//! Denial of service.

use std::net::{IpAddr, Ipv4Addr};

use super::{AttackClass, add_label_rule, choose_attacker};
use crate::network::SimulatedNetwork;
use crate::packet::{ACK, FIN, Host, PSH, Payload, RST, SYN, TcpStack, Transport};
use crate::session::{AppProtocol, Client, CloseMode, Server, Session};

#[derive(Clone, Copy, PartialEq)]
enum FloodMethod {
    /// Raw TCP segments with these flags.
    TcpFlags(u8),
    Udp,
    Ping,
    /// GRE packets with a meaningless payload.
    Gre,
    /// Complete HTTP requests at a high rate.
    HttpRequests,
    /// Connections held open by a few bytes at a time.
    Slowloris,
}

/// The source addresses of a flood's packets.
#[derive(Clone, Copy, PartialEq)]
enum SourceAddresses {
    Attacker,
    /// This many real hosts.
    Botnet(u32),
    /// Random addresses that share a prefix of this many bits with a spoofed base address.
    Spoofed(u32),
}

pub fn simulate_outbound(network: &mut SimulatedNetwork, device: Host, start: f64) {
    let victim = network.new_remote_host(device);
    let sources = if network.rng.bernoulli(0.1) { SourceAddresses::Spoofed(1) } else { SourceAddresses::Attacker };
    simulate_flood(network, device, victim, sources, start);
}

pub fn simulate_inbound(network: &mut SimulatedNetwork, device: Host, start: f64) {
    let attacker = choose_attacker(network, device);
    let (botnet, spoofed) = (
        SourceAddresses::Botnet(network.rng.log_uniform_int(5..=500)),
        SourceAddresses::Spoofed(network.rng.choose(&[1, 1, 8, 16])),
    );
    let sources = network.rng.choose_weighted(&[(5, SourceAddresses::Attacker), (1, botnet), (4, spoofed)]);
    simulate_flood(network, attacker, device, sources, start);
}

fn simulate_flood(network: &mut SimulatedNetwork, attacker: Host, victim: Host, sources: SourceAddresses, start: f64) {
    use FloodMethod::*;
    let unusual_flags = TcpFlags(network.rng.choose(&[ACK, ACK, ACK | PSH, RST, FIN | ACK]));
    let connection_weight = 2 * u32::from(!matches!(sources, SourceAddresses::Spoofed(_)));
    let method = network.rng.choose_weighted(&[
        (8, TcpFlags(SYN)),
        (2, unusual_flags),
        (8, Udp),
        (2, Ping),
        (1, Gre),
        (connection_weight, HttpRequests),
        (connection_weight, Slowloris),
    ]);
    let random_port = network.rng.log_uniform_int(1..=65_535) as u16;
    let port = match method {
        HttpRequests | Slowloris => Some(network.rng.choose(&[80, 80, 443, 8080])),
        Ping | Gre => Some(0),
        _ if network.rng.bernoulli(if method == Udp { 0.25 } else { 0.04 }) => None,
        _ => Some(network.rng.choose_weighted(&[(4, 80), (2, 443), (1, 53), (1, 22), (1, 1883), (6, random_port)])),
    };
    let spoofed_base = network.new_remote_host(victim);
    let bots: Vec<_> = match sources {
        SourceAddresses::Botnet(count) => (0..count).map(|_| network.new_remote_host(victim)).collect(),
        _ => vec![attacker],
    };
    let source = |network: &mut SimulatedNetwork| match (sources, spoofed_base.addr) {
        (SourceAddresses::Spoofed(prefix_length), IpAddr::V4(base)) => {
            let addr = Ipv4Addr::from_bits(base.to_bits() ^ network.rng.next_u32() >> prefix_length);
            Host { addr: if addr.is_multicast() || addr.octets()[0] >= 240 { base } else { addr }.into(), ..attacker }
        }
        _ => network.rng.choose(&bots),
    };
    let end = match method {
        HttpRequests | Slowloris => {
            send_connection_flood(network, source, victim, port.unwrap_or(80), method == Slowloris, start)
        }
        _ => send_packet_flood(network, source, victim, port, method, sources == SourceAddresses::Attacker, start),
    };
    add_label_rule(
        network,
        AttackClass::Flood,
        start..end,
        (sources == SourceAddresses::Attacker).then_some(attacker.addr),
        Some(victim.addr),
        port,
    );
}

fn send_packet_flood(
    network: &mut SimulatedNetwork,
    source: impl Fn(&mut SimulatedNetwork) -> Host,
    victim: Host,
    port: Option<u16>,
    method: FloodMethod,
    is_one_source: bool,
    start: f64,
) -> f64 {
    let source_ports = network.rng.choose_weighted(&[(6, 1), (2, 100), (5, 28_000)]);
    let few_flows = is_one_source
        && port.is_some()
        && (source_ports <= 100 || matches!(method, FloodMethod::Ping | FloodMethod::Gre));
    let (rate, count) = if few_flows {
        (
            network.rng.log_uniform(if method == FloodMethod::Udp { 700.0 } else { 150.0 }..30_000.0),
            network.rng.log_uniform_int(8000..=40_000),
        )
    } else {
        (network.rng.log_uniform(25.0..10_000.0), network.rng.log_uniform_int(800..=8000))
    };
    let size = match method {
        FloodMethod::TcpFlags(flags) if flags & ACK == 0 || network.rng.bernoulli(0.5) => 0,
        _ if network.rng.bernoulli(0.5) => network.rng.uniform_int(0..=1460),
        _ => network.rng.choose(&[0, 1, 32, 56, 64, 512, 1024]),
    };
    let (reply_probability, is_open) =
        (network.rng.choose_weighted(&[(5, 0.0), (2, 0.1), (2, 0.6), (2, 1.0)]), network.rng.bernoulli(0.6));
    let (stack, first_port, seq) = (
        network.rng.choose(&[TcpStack::Raw, TcpStack::Raw, TcpStack::Linux, TcpStack::Embedded, TcpStack::Windows]),
        network.rng.uniform_port(1024..=35_000),
        network.rng.bernoulli(0.3).then(|| network.rng.next_u32()),
    );
    let mut time = start;
    for _ in 0..count {
        time += network.rng.exponential(1.0 / rate);
        let (from, data, replies) =
            (Host { stack, ..source(network) }, Payload::opaque(size), network.rng.bernoulli(reply_probability));
        let ports = (
            first_port + network.rng.uniform_port(1..=source_ports),
            port.unwrap_or_else(|| network.rng.uniform_port(1..=65_535)),
        );
        match method {
            FloodMethod::TcpFlags(flags) => {
                let seq = seq.unwrap_or_else(|| network.rng.next_u32());
                network.send(time, from, victim, Transport::Tcp { ports, flags, seq, ack: 1 }, data);
                if replies && flags != RST {
                    let flags = if flags == SYN && is_open { SYN | ACK } else { RST | ACK };
                    let reply = Transport::Tcp {
                        ports: (ports.1, ports.0),
                        flags,
                        seq: seq.rotate_left(9),
                        ack: seq.wrapping_add(1),
                    };
                    network.send(time + 0.00005, victim, from, reply, Payload::NONE);
                }
            }
            FloodMethod::Ping => network.ping(time, from, victim, size, replies),
            FloodMethod::Gre => {
                network.send(time, from, victim, Transport::Other { protocol: 47 }, data.with_size(size + 4))
            }
            _ => {
                network.send_udp(time, from, victim, ports, data);
                if replies && network.rng.bernoulli(1.0 / rate) {
                    network.send_unreachable(time, victim, from, 3);
                }
            }
        }
    }
    time
}

fn send_connection_flood(
    network: &mut SimulatedNetwork,
    source: impl Fn(&mut SimulatedNetwork) -> Host,
    victim: Host,
    port: u16,
    is_slow: bool,
    start: f64,
) -> f64 {
    let (rate, count) = (
        network.rng.log_uniform(if is_slow { 5.0 } else { 20.0 }..1000.0),
        network.rng.log_uniform_int(if is_slow { 150..=800 } else { 600..=3000 }),
    );
    let (request, response, close) =
        (network.rng.log_uniform_int(40..=600), network.rng.log_uniform_int(150..=4000), CloseMode::sample(network));
    let (drop_probability, pause, rounds) =
        (network.rng.uniform(0.0..0.6), network.rng.uniform(5.0..20.0), network.rng.log_uniform_int(3..=12));
    let mut time = start;
    for n in 0..count {
        time += network.rng.exponential(1.0 / rate);
        let from = source(network);
        if n > 100 && network.rng.bernoulli(drop_probability) {
            Session::new(network, time, from, victim, port).time_out(network, 4.0);
            continue;
        }
        let Some(mut session) = Session::open(network, time, from, victim, port) else { continue };
        session.start_protocol(network, if port == 443 { AppProtocol::Tls } else { AppProtocol::Http }, None);
        session.send_data(network, Client, request);
        for _ in 0..if is_slow { rounds } else { 0 } {
            session.time += pause;
            session.send_data(network, Client, 12);
        }
        session.send_data(network, Server, if is_slow { 0 } else { response });
        session.close(network, close);
    }
    time + 5.0
}
