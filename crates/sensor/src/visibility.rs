//! Checks whether a capture point sees the devices' traffic. A sensor that sees almost nothing looks healthy.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use flowwarden_common::time::Micros;
use flowwarden_detect::display;
use flowwarden_flows::{Addr, Flow, FlowEndpoint, Mac, Observation, Protocol};

use crate::InputCounts;

const MAX_HOSTS: usize = 1024;
/// No ratio is evaluated on fewer flows.
const MIN_FLOWS: u64 = 5;
/// The largest IP packet of an Ethernet link, with a margin for tags and for logs that count them.
const MAX_PACKET_BYTES: u64 = 1600;

/// Statistics of the flows seen so far.
#[derive(Default)]
pub struct VisibilityCheck {
    /// This host's MAC addresses, whose traffic is visible on any switch port.
    own_macs: Vec<Mac>,
    hosts: BTreeMap<Addr, HostStats>,
    flows: u64,
    /// Unicast flows other than this host's own.
    unicast: u64,
    /// Connections that went beyond their handshake, and those of them seen in one direction only.
    connections: u64,
    one_way: u64,
    /// Flows in which duplicated packets would be detectable, and those in which they are detected.
    countable: u64,
    doubled: u64,
    /// The largest mean packet size of one direction of a TCP flow.
    max_mean_packet_bytes: u64,
}

#[derive(Default)]
struct HostStats {
    mac: Option<Mac>,
    name: Option<String>,
    flows: u64,
    /// Its flows to the Internet, and those of them that had passed a router before they were seen.
    outbound: u64,
    forwarded: u64,
}

impl VisibilityCheck {
    /// Creates a check for these interfaces, or for a recording if there are none.
    pub fn for_interfaces(interfaces: &[String]) -> Self {
        let mac = |name| Mac::parse(std::fs::read_to_string(format!("/sys/class/net/{name}/address")).ok()?.trim());
        Self { own_macs: interfaces.iter().filter_map(mac).collect(), ..Self::default() }
    }

    /// Counts a flow at its first observation.
    pub fn on_observation(&mut self, observation: &Observation) {
        let flow = &observation.flow;
        let is_multicast = flow.resp.addr.is_multicast() || flow.resp.mac.is_some_and(Mac::is_multicast);
        // A router's own MAC address is on every frame that it forwards, with the remote host's IP address.
        let is_own = |side: &FlowEndpoint| side.local && side.mac.is_some_and(|mac| self.own_macs.contains(&mac));
        let is_foreign = !(is_multicast || is_own(&flow.orig) || is_own(&flow.resp));
        if is_foreign && flow.protocol == Protocol::TCP {
            let mean_sizes = [&flow.orig, &flow.resp].map(|side| side.ip_bytes?.checked_div(side.packets?));
            self.max_mean_packet_bytes = mean_sizes.into_iter().flatten().fold(self.max_mean_packet_bytes, u64::max);
        }
        // The flow of a tunnel or a mirror says nothing about the traffic inside it.
        if observation.previous.is_some() || flow.service.is_tunnel() {
            return;
        }
        self.flows += 1;
        self.unicast += u64::from(is_foreign);

        let has_any = |letters: &str| flow.history.contains(|letter| letters.contains(letter));
        if is_foreign && flow.protocol == Protocol::TCP && has_any("ADad") {
            self.connections += 1;
            self.one_way += u64::from(flow.orig.packets == Some(0) || flow.resp.packets == Some(0));
        }
        // If every packet is duplicated, every count is even and all data looks retransmitted.
        let is_even = [&flow.orig, &flow.resp].iter().all(|side| side.packets.is_some_and(|packets| packets % 2 == 0));
        if flow.service != flowwarden_flows::Service::Dns && flow.packet_count() > 0 {
            self.countable += 1;
            self.doubled += u64::from(is_even && (flow.protocol != Protocol::TCP || !has_any("Dd") || has_any("Tt")));
        }
        self.update_hosts(flow, is_multicast);
    }

    fn update_hosts(&mut self, flow: &Flow, is_multicast: bool) {
        // Behind NAT, the one visible source address may be a public one.
        let is_outbound = !is_multicast && !flow.resp.local;
        let senders =
            [(&flow.orig, is_outbound), (&flow.resp, false)].into_iter().filter(|(side, _)| side.packets != Some(0));
        for (side, is_outbound) in senders.filter(|(side, _)| side.local && !side.addr.is_unspecified()) {
            if self.hosts.len() < MAX_HOSTS || self.hosts.contains_key(&side.addr) {
                let host = self.hosts.entry(side.addr).or_default();
                host.mac = side.mac.or(host.mac);
                host.name = side.name.as_deref().map(Into::into).or(host.name.take());
                host.flows += 1;
                host.outbound += u64::from(is_outbound);
                // The initial TTL is 64, 128 or 255.
                host.forwarded +=
                    u64::from(is_outbound && matches!(flow.hop_limit, Some(60..=63 | 124..=127 | 251..=254)));
            }
        }
    }

    /// The number of local hosts that have sent something.
    pub fn device_count(&self) -> usize {
        self.hosts.len()
    }

    /// One line for each of those hosts.
    pub fn format_devices(&self) -> String {
        let mut hosts_per_mac = BTreeMap::<Mac, usize>::new();
        self.hosts
            .iter()
            .filter(|(addr, _)| addr.as_v4().is_some())
            .filter_map(|(_, host)| host.mac)
            .for_each(|mac| *hosts_per_mac.entry(mac).or_default() += 1);
        self.hosts.iter().fold(String::new(), |mut text, (addr, host)| {
            let mac = host.mac.map_or(String::new(), |mac| {
                if hosts_per_mac.get(&mac) > Some(&1) { "behind a router".into() } else { mac.to_string() }
            });
            let line = format!(
                "  {addr:<25} {mac:<17}  {:>12}  {}",
                display::format_count(host.flows, "flow"),
                host.name.as_deref().unwrap_or_default()
            );
            _ = writeln!(text, "{}", line.trim_end());
            text
        })
    }

    /// The visibility problems found, in the flows and in the `counts` of their inputs.
    pub fn find_problems(&self, counts: &InputCounts) -> Vec<VisibilityProblem> {
        let is_mostly = |part: u64, total: u64| total >= MIN_FLOWS && 10 * part >= 8 * total;
        let mut problems = Vec::from_iter(counts.list_unread_causes().map(VisibilityProblem::Unread));
        if self.flows == 0 && problems.is_empty() {
            problems.push(VisibilityProblem::NoTraffic);
        } else if self.flows > 0 && self.unicast == 0 {
            problems.push(VisibilityProblem::BroadcastOnly);
        }
        if is_mostly(self.one_way, self.connections) {
            problems.push(VisibilityProblem::OneWay { one_way: self.one_way, connections: self.connections });
        }
        if is_mostly(self.doubled, self.countable) && 20 * self.doubled >= 19 * self.countable {
            problems.push(VisibilityProblem::DuplicatedPackets);
        }
        let outbound = self.hosts.values().map(|host| host.outbound).sum();
        let is_nat = |host: &HostStats| is_mostly(host.outbound, outbound) && 2 * host.forwarded >= host.outbound;
        if let Some((&address, _)) = self.hosts.iter().find(|(_, host)| is_nat(host)) {
            problems.push(VisibilityProblem::BehindNat(address));
        }
        if self.max_mean_packet_bytes > MAX_PACKET_BYTES {
            problems.push(VisibilityProblem::MergedPackets { mean_bytes: self.max_mean_packet_bytes });
        }
        problems.extend(counts.timeouts.find_long_active_timeout().map(VisibilityProblem::LongActiveTimeout));
        problems.extend(counts.timeouts.find_long_inactive_timeout().map(VisibilityProblem::LongInactiveTimeout));
        problems
    }
}

/// A reason why a capture point does not show what the devices do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VisibilityProblem {
    /// No flow was seen.
    NoTraffic,
    /// No unicast flow of another host was seen.
    BroadcastOnly,
    /// Most connections were seen in one direction only.
    OneWay {
        /// The connections seen in one direction.
        one_way: u64,
        /// All connections.
        connections: u64,
    },
    /// Every packet is captured twice.
    DuplicatedPackets,
    /// Most outbound flows have this source address and have already passed a router.
    BehindNat(Addr),
    /// Most of a live input was not understood, for this cause.
    Unread(String),
    /// Packets are larger than the link allows.
    MergedPackets {
        /// The largest mean packet size of a flow's direction.
        mean_bytes: u64,
    },
    /// An exporter sent a record of this duration.
    LongActiveTimeout(Micros),
    /// An exporter holds flows that have ended for at least this long.
    LongInactiveTimeout(Micros),
}

impl fmt::Display for VisibilityProblem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::NoTraffic => f.write_str(
                "no traffic was seen; check the cable and the mirror's settings, or allow for the timeouts of an \
                 exporter or a log",
            ),
            Self::Unread(ref cause) => write!(f, "most of the input is not read: {cause}"),
            Self::MergedPackets { mean_bytes } => write!(
                f,
                "packets are merged: one flow's average {mean_bytes} bytes, so packet counts are too low, unless the \
                 link has jumbo frames; turn offloading off with `ethtool -K IFACE gro off lro off tso off gso off`"
            ),
            Self::LongActiveTimeout(duration) => write!(
                f,
                "the exporter's active timeout is too long: one record covers {}, which delays alerts; set it to 60 s",
                display::format_duration(duration)
            ),
            Self::LongInactiveTimeout(delay) => write!(
                f,
                "the exporter's inactive timeout is too long: flows arrive {} or more after their end, which delays \
                 alerts and merges repeated requests; set it to 15 s",
                display::format_duration(delay)
            ),
            Self::BroadcastOnly => f.write_str(
                "traffic is broadcast-only, besides this host's own: this looks like an ordinary switch port, from \
                 which attacks cannot be seen; listen on a mirror port or on the router",
            ),
            Self::OneWay { one_way, connections } => write!(
                f,
                "traffic is one-way: {} of connections show a single direction; mirror both directions of the port",
                display::format_percent(one_way, connections)
            ),
            Self::DuplicatedPackets => f.write_str(
                "packets are doubled: each is seen twice; mirror one port in both directions, or several in one",
            ),
            Self::BehindNat(address) => write!(
                f,
                "traffic is already translated (NAT): it all comes from {address}, through a router, so many devices \
                 will look like one; listen on the inner side of that router"
            ),
        }
    }
}
