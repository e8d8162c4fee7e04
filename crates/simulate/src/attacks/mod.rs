//! Attack traffic. Each attack adds its packets to the network, with the rules that label them.

mod brute_force;
mod channel;
mod flood;
mod intrusion;
mod payloads;
mod scan;
mod spoof;

use std::net::IpAddr;
use std::ops::Range;

pub use self::intrusion::Intrusion;
use crate::network::SimulatedNetwork;
use crate::packet::Host;
use crate::recording::LabelRule;

/// The kinds of incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are the kinds' names")]
pub enum AttackClass {
    Scan,
    Flood,
    PasswordGuessing,
    CommandAndControl,
    Spoofing,
    Anomaly,
    Tunnel,
    Mining,
    WebAttack,
    ProtocolAbuse,
    Exfiltration,
}

impl AttackClass {
    /// The name in a labels file and in an alert.
    pub fn name(self) -> &'static str {
        [
            "scan",
            "flood",
            "password-guessing",
            "command-and-control",
            "spoofing",
            "anomaly",
            "tunnel",
            "mining",
            "web-attack",
            "protocol-abuse",
            "exfiltration",
        ][self as usize]
    }
}

/// An attack family. Its rate, duration, ports and technique are sampled for each instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attack {
    /// A device probes the Internet on a few ports and tries passwords where they are open, as Mirai spreads.
    Spread,
    /// Many local hosts are probed on a few ports.
    Sweep,
    /// A few hosts are probed on many ports, fast or slowly, openly or by stealth.
    PortScan,
    /// Internet background scanning of an exposed host.
    BackgroundProbing,
    /// A device floods a remote host.
    FloodOut,
    /// A device is flooded by a local or remote attacker, possibly from spoofed sources.
    FloodIn,
    /// Passwords are guessed on SSH, Telnet, HTTP, MQTT or another login.
    Guessing,
    /// A device connects to a C2 server that may be unresponsive, refusing, flapping or up.
    CommandChannel,
    /// A device looks up its C2 server with a domain generation algorithm.
    GeneratedNames,
    /// A host claims the gateway's address by ARP.
    ArpSpoofing,
    /// A device polls a server for tasks, or takes commands from it.
    Agent,
    /// A device exchanges data in DNS names and TXT records.
    DnsTunnel,
    /// A device sends data in DNS names.
    DnsUpload,
    /// A device exchanges data in echo messages.
    IcmpTunnel,
    /// A device takes work from a mining pool.
    Mining,
    /// A device's web server is searched for pages.
    WebScan,
    /// A controller is searched for Modbus registers.
    RegisterScan,
}

impl Attack {
    /// Every family by its name on the command line.
    pub const NAMES: [(&str, Self); 17] = [
        ("spread", Self::Spread),
        ("sweep", Self::Sweep),
        ("port-scan", Self::PortScan),
        ("background-probing", Self::BackgroundProbing),
        ("flood-out", Self::FloodOut),
        ("flood-in", Self::FloodIn),
        ("guessing", Self::Guessing),
        ("command-channel", Self::CommandChannel),
        ("generated-names", Self::GeneratedNames),
        ("arp-spoofing", Self::ArpSpoofing),
        ("agent", Self::Agent),
        ("dns-tunnel", Self::DnsTunnel),
        ("dns-upload", Self::DnsUpload),
        ("icmp-tunnel", Self::IcmpTunnel),
        ("mining", Self::Mining),
        ("web-scan", Self::WebScan),
        ("register-scan", Self::RegisterScan),
    ];

    /// The families that show in flow counters, with their sampling weights. The others are written only when named,
    /// since a model of counters would learn from them to flag their look-alikes.
    pub(crate) const WEIGHTS: [(u32, Self); 10] = [
        (5, Self::Spread),
        (3, Self::Sweep),
        (6, Self::PortScan),
        (1, Self::BackgroundProbing),
        (6, Self::FloodOut),
        (6, Self::FloodIn),
        (7, Self::Guessing),
        (14, Self::CommandChannel),
        (1, Self::GeneratedNames),
        (1, Self::ArpSpoofing),
    ];

    /// Simulates the attack from about `time`, with `device` as the attacker or the victim.
    pub(crate) fn simulate(self, network: &mut SimulatedNetwork, device: Host, time: f64) {
        match self {
            Self::Spread => scan::simulate_worm_scan(network, device, time),
            Self::Sweep => scan::simulate_host_sweep(network, device, time),
            Self::PortScan => scan::simulate_port_scan(network, device, time),
            Self::BackgroundProbing => scan::simulate_background_scanning(network, device),
            Self::FloodOut => flood::simulate_outbound(network, device, time),
            Self::FloodIn => flood::simulate_inbound(network, device, time),
            Self::Guessing => brute_force::simulate_password_guessing(network, device, time),
            Self::CommandChannel => channel::simulate_command_channel(network, device, time),
            Self::GeneratedNames => channel::simulate_dga(network, device, time),
            Self::ArpSpoofing => spoof::simulate_arp_spoofing(network, device, time),
            Self::Agent => {
                let agent = crate::agents::sample_agent(network, device);
                agent.simulate(network, time);
                add_label_rule(
                    network,
                    AttackClass::CommandAndControl,
                    time..network.end,
                    Some(device.addr),
                    Some(agent.server.addr),
                    None,
                );
            }
            Self::DnsTunnel => payloads::simulate_dns_tunnel(network, device, time),
            Self::DnsUpload => payloads::simulate_dns_upload(network, device, time),
            Self::IcmpTunnel => payloads::simulate_icmp_tunnel(network, device, time),
            Self::Mining => payloads::simulate_mining(network, device, time),
            Self::WebScan => payloads::simulate_web_scan(network, device, time),
            Self::RegisterScan => payloads::simulate_register_scan(network, device, time),
        }
    }
}

/// Labels the flows from `src` to `dst` and `port` that start within `time_range`. `None` matches any value.
fn add_label_rule(
    network: &mut SimulatedNetwork,
    class: AttackClass,
    time_range: Range<f64>,
    src: Option<IpAddr>,
    dst: Option<IpAddr>,
    port: Option<u16>,
) {
    network.rules.push(LabelRule { class, time_range: time_range.start - 0.01..time_range.end + 0.01, src, dst, port });
}

/// Chooses the attacker of `victim`: a remote host, an existing local host, or a newly connected one.
fn choose_attacker(network: &mut SimulatedNetwork, victim: Host) -> Host {
    match network.rng.uniform_int(0..=9) {
        0..3 => network.new_remote_host(victim),
        3..6 if network.hosts.len() > 1 => network.choose_neighbor(victim),
        _ => network.add_host(crate::packet::TcpStack::Linux),
    }
}
