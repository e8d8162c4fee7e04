//! Attacks that show only in their payload. `benign/look_alikes.rs` has the healthy traffic that resembles each.

use std::ops::{Range, RangeInclusive};

use super::{AttackClass, add_label_rule, choose_attacker};
use crate::network::SimulatedNetwork;
use crate::packet::Host;
use crate::shapes::RequestSeries;

/// Samples a series between `[client, server]`, sends it with `simulate`, and labels it as `class`.
fn add_series(
    network: &mut SimulatedNetwork,
    class: AttackClass,
    ([client, server], start): ([Host; 2], f64),
    (counts, intervals): (RangeInclusive<u32>, Range<f64>),
    simulate: impl FnOnce(&mut SimulatedNetwork, RequestSeries) -> f64,
) {
    let (count, interval) = (network.rng.log_uniform_int(counts), network.rng.log_uniform(intervals));
    let end = simulate(network, RequestSeries { client, server, start, count, interval });
    add_label_rule(network, class, start..end, Some(client.addr), Some(server.addr), None);
}

pub fn simulate_dns_tunnel(network: &mut SimulatedNetwork, device: Host, time: f64) {
    let endpoints = ([device, network.resolver], time);
    add_series(network, AttackClass::Tunnel, endpoints, (60..=1000, 0.1..5.0), |network, series| {
        let label_length = network.rng.uniform_int(20..=63);
        series.look_up_subdomains(network, label_length, true, None)
    });
}

pub fn simulate_dns_upload(network: &mut SimulatedNetwork, device: Host, time: f64) {
    let endpoints = ([device, network.resolver], time);
    add_series(network, AttackClass::Exfiltration, endpoints, (150..=1000, 0.05..3.0), |network, series| {
        let label_length = network.rng.uniform_int(30..=63);
        series.look_up_subdomains(network, label_length, false, None)
    });
}

pub fn simulate_icmp_tunnel(network: &mut SimulatedNetwork, device: Host, time: f64) {
    let endpoints = ([device, network.new_remote_host(device)], time);
    add_series(network, AttackClass::Tunnel, endpoints, (20..=500, 0.2..10.0), |network, series| {
        series.ping(network, true)
    });
}

pub fn simulate_mining(network: &mut SimulatedNetwork, device: Host, time: f64) {
    let endpoints = ([device, network.new_remote_host(device)], time);
    add_series(network, AttackClass::Mining, endpoints, (5..=200, 5.0..60.0), |network, series| {
        series.call_json_rpc(network, "mining.submit", "mining.notify")
    });
}

pub fn simulate_web_scan(network: &mut SimulatedNetwork, device: Host, time: f64) {
    let endpoints = ([choose_attacker(network, device), device], time);
    add_series(network, AttackClass::WebAttack, endpoints, (120..=2000, 0.02..1.0), |network, series| {
        series.request_missing_pages(network, series.count)
    });
}

pub fn simulate_register_scan(network: &mut SimulatedNetwork, device: Host, time: f64) {
    let endpoints = ([choose_attacker(network, device), device], time);
    add_series(network, AttackClass::ProtocolAbuse, endpoints, (80..=2000, 0.02..1.0), |network, series| {
        series.read_missing_registers(network, series.count)
    });
}
