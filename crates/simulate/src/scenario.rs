//! Scenarios: whole networks, and attacks to overlay on a real capture.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use crate::attacks::{Attack, Intrusion};
use crate::benign::Device;
use crate::benign::look_alikes::simulate_look_alikes;
use crate::devices::DeviceKind::{self, *};
use crate::network::SimulatedNetwork;
use crate::packet::{Host, TcpStack};
use crate::recording::{Recording, SensorFaults};
use crate::rng::SimulationRng;

/// 2027-01-01T00:00:00Z, in seconds since the epoch.
pub(crate) const DEFAULT_EPOCH: f64 = 1_798_761_600.0;

/// A network to simulate. Each `None` is sampled from the seed.
#[derive(Clone, Debug, Default)]
pub struct ScenarioConfig {
    /// The seed of every random choice.
    pub seed: u64,
    /// The number of devices.
    pub devices: Option<u32>,
    /// The duration of the recording.
    pub hours: Option<f64>,
    /// The attacks, each on a randomly chosen device; empty for a benign network.
    pub attacks: Option<Vec<Attack>>,
    /// Whether there is a temporary Internet outage.
    pub outage: Option<bool>,
    /// Whether the sensor may drop packets, duplicate them, or capture only one direction.
    pub faulty_sensor: bool,
    /// Whether one device also sends the benign traffic that resembles tunnels, miners and searches.
    pub look_alikes: bool,
    /// When the recording begins, in seconds since the epoch.
    pub start: Option<f64>,
}

impl ScenarioConfig {
    /// Simulates the network.
    pub fn record(&self) -> Recording {
        let mut rng = SimulationRng::new(self.seed);
        let hours = self.hours.unwrap_or_else(|| rng.log_uniform(0.3..30.0));
        let [a, b, c, _] = rng.next_u32().to_be_bytes();
        // Some sites use public addresses inside.
        let gateway = rng.choose_weighted(&[
            (6, [192, 168, c, 1]),
            (2, [10, b, c, 254]),
            (1, [172, 16 + a % 16, c, 1]),
            (1, [130 + a % 30, b, c, 1]),
        ]);
        let mut network = SimulatedNetwork::new(rng, gateway.into(), hours * 3600.0);
        network.loss = network.rng.choose_weighted(&[(6, 0.0), (3, 0.02), (1, 0.25)]);
        if network.rng.bernoulli(0.25) {
            network.resolver = network.new_remote_host(network.gateway);
        }
        if self.outage.unwrap_or_else(|| network.rng.bernoulli(0.25)) {
            let length = network.rng.log_uniform(120.0..20_000.0).min(0.7 * network.end);
            network.outages = vec![network.choose_subrange(&(0.0..network.end), length)];
        }
        let home = [(6, Plug), (4, Camera), (3, Speaker), (3, Hub), (2, Board), (3, Phone), (3, Laptop), (1, Server)];
        let plant = [(8, Controller), (2, Hub), (1, Laptop), (1, Server), (1, Camera)];
        let kind_weights: &[_] = if self.devices.is_none() && network.rng.bernoulli(0.12) { &plant } else { &home };
        let count = self.devices.unwrap_or_else(|| network.rng.log_uniform_int(1..=14));
        let kinds: Vec<_> = (0..count).map(|_| network.rng.choose_weighted(kind_weights)).collect();
        let devices = add_devices(&mut network, &kinds);

        let attacks = self.attacks.clone().unwrap_or_else(|| {
            (0..network.rng.uniform_int(0..=4)).map(|_| network.rng.choose_weighted(&Attack::WEIGHTS)).collect()
        });
        // One infected device often performs several attacks.
        let mut target = network.rng.choose(&devices);
        for attack in attacks {
            if network.rng.bernoulli(0.5) {
                target = network.rng.choose(&devices);
            }
            let time = choose_attack_time(&mut network, &target.time_range);
            attack.simulate(&mut network, target.host, time);
        }
        if self.look_alikes {
            let time = choose_attack_time(&mut network, &target.time_range);
            simulate_look_alikes(&mut network, target.host, time);
        }
        let sensor = if self.faulty_sensor { SensorFaults::sample(&mut network.rng) } else { SensorFaults::NONE };
        let start = self.start.unwrap_or_else(|| DEFAULT_EPOCH + network.rng.uniform(0.0..3e7).floor());
        Recording::from_network(network, sensor, start)
    }
}

/// Many malware captures begin with the malware's first packet, so early start times are more probable.
fn choose_attack_time(network: &mut SimulatedNetwork, time_range: &Range<f64>) -> f64 {
    let (from, duration) = (time_range.start.max(0.0), time_range.end - time_range.start.max(0.0));
    from + if network.rng.bernoulli(0.35) {
        network.rng.log_uniform(0.5..120.0)
    } else {
        network.rng.uniform(0.0..0.7 * duration)
    }
}

/// Adds devices of these `kinds` and simulates their traffic. Most are powered on before the recording starts.
fn add_devices(network: &mut SimulatedNetwork, kinds: &[DeviceKind]) -> Vec<Device> {
    let prefix = network.rng.bernoulli(0.15).then(|| 0x2001_0db8 << 96 | u128::from(network.rng.next_u32()) << 64);
    let mut devices = Vec::new();
    for (index, kind) in kinds.iter().enumerate() {
        let stack = kind.choose_stack(network);
        let host = network.add_host(stack);
        let v6 = prefix
            .filter(|_| network.rng.bernoulli(0.6))
            .map(|prefix| Ipv6Addr::from_bits(prefix | u128::from(network.rng.next_u32())));
        let start = if network.rng.bernoulli(0.6) {
            -network.rng.uniform(100.0..1500.0)
        } else {
            network.rng.log_uniform(0.1..0.5 * network.end)
        };
        let internet_host = Host { addr: v6.map_or(host.addr, IpAddr::from), ..host };
        devices.push(Device {
            host,
            internet_host,
            name: format!("{}-{}", kind.name(), index + 1),
            time_range: start..network.end,
        });
    }
    kinds.iter().zip(&devices).for_each(|(kind, device)| kind.simulate(network, device));
    devices
}

/// Two hours of a home network in which an attacker scans the network and guesses the camera's password, after which
/// the camera connects to a C2 server, spreads and joins a flood.
pub fn record_smart_home() -> Recording {
    let mut network = SimulatedNetwork::new(SimulationRng::new(7), Ipv4Addr::new(192, 168, 1, 1), 7200.0);
    let devices = add_devices(&mut network, &[Camera, Speaker, Plug, Plug, Hub, Phone, Laptop]);
    let camera = devices[0].host;
    // Each attack has its own RNG, so that changing one does not affect the others.
    let attack_sequence = [
        (Attack::PortScan, 3700.0, 1),
        (Attack::Guessing, 4000.0, 1),
        (Attack::CommandChannel, 4500.0, 1),
        (Attack::Spread, 5400.0, 1),
        (Attack::FloodOut, 6600.0, 1),
    ];
    for (attack, time, seed) in attack_sequence {
        network.rng = SimulationRng::new(seed);
        attack.simulate(&mut network, camera, time);
    }
    Recording::from_network(network, SensorFaults::NONE, DEFAULT_EPOCH + 9.0 * 3600.0)
}

/// A device in a real capture, on whose traffic simulated attacks are overlaid.
#[derive(Clone, Debug)]
pub struct Victim {
    /// Its address.
    pub addr: Ipv4Addr,
    /// Its MAC address.
    pub mac: [u8; 6],
    /// When attacks may happen, in seconds since the epoch.
    pub span: Range<f64>,
}

impl Victim {
    fn record(&self, seed: u64, simulate: impl FnOnce(&mut SimulatedNetwork, Host)) -> Recording {
        let [a, b, c, last_octet] = self.addr.octets();
        let mut network = SimulatedNetwork::new(
            SimulationRng::new(seed),
            Ipv4Addr::new(a, b, c, if last_octet == 1 { 254 } else { 1 }),
            self.span.end - self.span.start,
        );
        let host =
            Host { addr: self.addr.into(), mac: self.mac, is_remote: false, round_trip: 0.002, stack: TcpStack::Linux };
        network.hosts.push(host);
        simulate(&mut network, host);
        Recording::from_network(network, SensorFaults::NONE, self.span.start)
    }
}

/// Only the packets of `count` attacks by or on a real device.
pub fn overlay_attacks(victim: &Victim, count: u32, seed: u64) -> Recording {
    victim.record(seed, |network, host| {
        for _ in 0..count {
            let (attack, time) =
                (network.rng.choose_weighted(&Attack::WEIGHTS), choose_attack_time(network, &(0.0..network.end)));
            // Its label would also match the real device's legitimate clients.
            if attack != Attack::BackgroundProbing {
                attack.simulate(network, host, time);
            }
        }
    })
}

/// Only the packets of one low-volume intrusion of a real device.
pub fn overlay_intrusion(victim: &Victim, intrusion: Intrusion, seed: u64) -> Recording {
    victim.record(seed, |network, host| {
        let time = network.rng.uniform(0.0..0.85 * network.end);
        intrusion.simulate(network, host, time);
    })
}
