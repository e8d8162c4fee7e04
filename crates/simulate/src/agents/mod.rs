//! Working command channels, and the benign programs that look most like them.
//!
//! The proportions are estimates from how such programs are built and configured. They are no measurement.

mod client;

use std::net::Ipv4Addr;

use self::client::{HttpStyle, PeriodicClient, Transport};
use crate::network::SimulatedNetwork;
use crate::packet::{Host, TcpStack};
use crate::recording::{Recording, SensorFaults};
use crate::rng::SimulationRng;
use crate::scenario::DEFAULT_EPOCH;
use crate::session::{Client, Server};

const BROWSER: &str = "Mozilla/5.0 (simulated) Gecko";
const SCRIPT: &str = "python-requests/2";
const FIRMWARE: &str = "firmware/1.0";
const PAGE: &str = "text/html";
const TEXT: &str = "text/plain";
const DATA: &str = "application/json";

/// Records one device with one channel: an agent's if `is_agent`, and otherwise a benign one.
pub fn record_channel(seed: u64, is_agent: bool) -> Recording {
    let mut network = SimulatedNetwork::new(SimulationRng::new(seed), Ipv4Addr::new(192, 168, 1, 1), 86_400.0);
    let device = network.add_host(TcpStack::Linux);
    let channel = if is_agent { sample_agent(&mut network, device) } else { sample_benign(&mut network, device) };
    // A service has other clients more often than an attacker's server has other victims on one network.
    if network.rng.bernoulli(if is_agent { 0.1 } else { 0.3 }) {
        let (client, transport) = (network.add_host(TcpStack::Linux), Transport::Raw { is_text: false });
        let other =
            PeriodicClient { client, transport, name: None, period: (0.0, 0.0), downloads_program: false, ..channel };
        other.simulate(&mut network, 0.0);
    }
    channel.simulate(&mut network, 60.0);
    Recording::from_network(network, SensorFaults::NONE, DEFAULT_EPOCH)
}

/// A client of a local or a remote server, which it knows by name with `name_probability`.
fn sample_endpoints(
    network: &mut SimulatedNetwork,
    client: Host,
    is_local: bool,
    name_probability: f64,
) -> PeriodicClient {
    PeriodicClient {
        client,
        server: if is_local { network.add_host(TcpStack::Linux) } else { network.new_remote_host(client) },
        port: network.rng.log_uniform_int(1024..=60_000) as u16,
        name: network.rng.bernoulli(name_probability).then(|| network.random_domain()),
        is_lookup_visible: network.rng.bernoulli(0.85),
        transport: Transport::Raw { is_text: false },
        is_persistent: network.rng.bernoulli(0.5),
        asker: Client,
        period: (60.0, 0.01),
        sizes: (
            network.rng.log_uniform_int(10..=800),
            network.rng.log_uniform_int(10..=2000),
            network.rng.choose(&[0.0, 0.1, 0.5]),
        ),
        burst_probability: 0.0,
        downloads_program: false,
    }
}

pub(crate) fn sample_agent(network: &mut SimulatedNetwork, device: Host) -> PeriodicClient {
    let is_local = network.rng.bernoulli(0.3);
    let mut agent = sample_endpoints(network, device, is_local, if is_local { 0.03 } else { 0.35 });
    let rng = &mut network.rng;
    agent.period = (rng.log_uniform(1.0..120.0), rng.choose(&[0.02, 0.02, 0.1, 0.3, 0.5]));
    agent.burst_probability = rng.choose(&[0.0, 0.05, 0.1, 0.25]);
    agent.downloads_program = rng.bernoulli(0.2);
    match rng.choose_weighted(&[(9, "http"), (5, "tls"), (4, "shell"), (2, "heartbeat")]) {
        "http" => {
            let (name, extra_headers) = rng.choose_weighted(&[
                (4, (BROWSER, 1)),
                (3, (BROWSER, 2)),
                (1, (BROWSER, 5)),
                (3, (SCRIPT, 2)),
                (1, ("", 1)),
            ]);
            let content_type =
                rng.choose_weighted(&[(11, PAGE), (4, TEXT), (3, "application/octet-stream"), (2, DATA)]);
            let (posts, path_count) = (rng.bernoulli(0.55), rng.choose_weighted(&[(5, 1), (4, 3), (1, 200)]));
            agent.transport =
                Transport::Http(HttpStyle { posts, agent: name, extra_headers, content_type, path_count });
            agent.port = rng.choose_weighted(&[(9, 80), (2, 8080), (2, 443), (7, agent.port)]);
        }
        "tls" => {
            agent.transport = Transport::Tls { sends_name: rng.bernoulli(0.8) };
            agent.port = rng.choose_weighted(&[(1, 443), (1, agent.port)]);
        }
        "shell" => {
            // An operator types commands, and the device returns their output.
            agent.transport = Transport::Raw { is_text: rng.bernoulli(0.65) };
            (agent.asker, agent.is_persistent, agent.period) = (Server, true, (rng.log_uniform(3.0..60.0), 1.0));
            agent.sizes = (rng.log_uniform_int(2..=150), rng.log_uniform_int(100..=3000), 0.9);
            agent.port = rng.choose_weighted(&[(1, 443), (1, 80), (6, agent.port)]);
        }
        _ => agent.port = rng.choose_weighted(&[(1, 443), (4, agent.port)]),
    }
    agent
}

fn sample_benign(network: &mut SimulatedNetwork, device: Host) -> PeriodicClient {
    let is_local = network.rng.bernoulli(0.35);
    let mut program = sample_endpoints(network, device, is_local, if is_local { 0.1 } else { 0.96 });
    let rng = &mut network.rng;
    let period = if is_local || rng.bernoulli(0.1) { rng.log_uniform(1.0..60.0) } else { rng.log_uniform(10.0..600.0) };
    program.period = (period, rng.choose(&[0.01, 0.01, 0.01, 0.1, 1.0]));
    program.burst_probability = rng.choose_weighted(&[(7, 0.0), (1, 0.05), (1, 0.3)]);
    program.downloads_program = rng.bernoulli(0.005);
    match rng.choose_weighted(&[
        (if is_local { 10 } else { 4 }, "http"),
        (if is_local { 3 } else { 13 }, "tls"),
        (4, "raw"),
    ]) {
        "http" => {
            let agents = [(50, (FIRMWARE, 2)), (20, (SCRIPT, 3)), (10, ("", 1)), (17, (BROWSER, 7)), (3, (BROWSER, 1))];
            let (agent, extra_headers) = rng.choose_weighted(&agents);
            let content_type = rng.choose_weighted(&[(12, DATA), (1, "image/jpeg"), (4, TEXT), (2, PAGE)]);
            let (posts, path_count) = (rng.bernoulli(0.35), rng.choose_weighted(&[(5, 1), (3, 3), (2, 200)]));
            program.transport = Transport::Http(HttpStyle { posts, agent, extra_headers, content_type, path_count });
            program.port = rng.choose_weighted(&[(20, 80), (3, 8080), (if is_local { 20 } else { 2 }, program.port)]);
        }
        "tls" => {
            program.transport = Transport::Tls { sends_name: rng.bernoulli(0.6) };
            program.port = rng.choose_weighted(&[(14, 443), (3, 8883), (if is_local { 20 } else { 2 }, program.port)]);
        }
        _ => {
            program.transport = Transport::Raw { is_text: rng.bernoulli(0.2) };
            program.port = rng.choose_weighted(&[(u32::from(!is_local), 443), (1, 80), (15, program.port)]);
        }
    }
    // Some servers send heartbeats or push commands, which the device acknowledges.
    if !matches!(program.transport, Transport::Http(_)) && rng.bernoulli(0.15) {
        let size = rng.log_uniform_int(2..=300);
        (program.asker, program.is_persistent, program.burst_probability) = (Server, true, 0.0);
        program.sizes = (size, rng.choose_weighted(&[(5, size), (3, 2), (2, 3 * size), (1, 8 * size)]), 0.1);
    }
    program
}
