//! ARP spoofing.

use super::{AttackClass, add_label_rule};
use crate::network::SimulatedNetwork;
use crate::packet::{Host, Payload, TcpStack, Transport};

/// A host repeatedly sends `victim` ARP replies for the gateway's address, while the gateway keeps replying too.
pub fn simulate_arp_spoofing(network: &mut SimulatedNetwork, victim: Host, start: f64) {
    let (gateway, attacker) = (network.gateway, network.add_host(TcpStack::Linux));
    let (time_range, period) =
        (start..start + network.rng.log_uniform(120.0..1800.0), network.rng.log_uniform(1.0..10.0));
    for time in network.periodic_times(&time_range, period, 0.01) {
        network.send(
            time,
            Host { addr: gateway.addr, ..attacker },
            victim,
            Transport::Arp { is_reply: true },
            Payload::NONE,
        );
    }
    for time in network.periodic_times(&time_range, 30.0, 0.5) {
        network.resolve_arp(time, victim, gateway.addr, Some(gateway));
    }
    add_label_rule(network, AttackClass::Spoofing, time_range, Some(gateway.addr), None, Some(0));
}
