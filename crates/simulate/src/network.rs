//! The simulated network, and its connectionless traffic.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use crate::packet::{Host, Packet, Payload, PrefixId, TcpStack, Transport};
use crate::payload;
use crate::recording::LabelRule;
use crate::rng::SimulationRng;

/// Times are in seconds from the start of the recording. Traffic before 0 is simulated but not recorded, so that a
/// capture starts in the middle of connections, as real ones do.
pub struct SimulatedNetwork {
    pub rng: SimulationRng,
    pub end: f64,
    pub gateway: Host,
    pub resolver: Host,
    /// The local hosts, excluding the gateway.
    pub hosts: Vec<Host>,
    /// The time ranges in which no remote host responds.
    pub outages: Vec<Range<f64>>,
    /// The fraction of datagrams to remote hosts that get no response.
    pub loss: f64,
    pub packets: Vec<Packet>,
    pub prefixes: Vec<Vec<u8>>,
    pub rules: Vec<LabelRule>,
    prefix_ids: HashMap<Vec<u8>, PrefixId>,
}

impl SimulatedNetwork {
    pub fn new(mut rng: SimulationRng, gateway_addr: Ipv4Addr, end: f64) -> Self {
        let gateway = new_local_host(&mut rng, gateway_addr.into(), TcpStack::Linux);
        let (hosts, outages, packets, rules, prefix_ids) = Default::default();
        Self {
            rng,
            end,
            gateway,
            resolver: gateway,
            hosts,
            outages,
            loss: 0.0,
            packets,
            prefixes: vec![vec![]],
            rules,
            prefix_ids,
        }
    }

    /// An unused address in the gateway's /24, or in the following ones when there are many hosts.
    pub fn allocate_address(&mut self) -> IpAddr {
        loop {
            let subnet = self.rng.uniform_int(0..=self.hosts.len() as u32 / 200);
            let last_octet = self.rng.uniform_int(2..=253) as u8;
            let addr = self.subnet_address(subnet as u8, last_octet);
            if addr != self.gateway.addr && self.hosts.iter().all(|host| host.addr != addr) {
                return addr;
            }
        }
    }

    /// The address with `last_octet` in the /24 that is `subnet_offset` after the gateway's.
    pub fn subnet_address(&self, subnet_offset: u8, last_octet: u8) -> IpAddr {
        let IpAddr::V4(gateway) = self.gateway.addr else { return self.gateway.addr };
        let [a, b, c, _] = gateway.octets();
        Ipv4Addr::new(a, b, c.wrapping_add(subnet_offset), last_octet).into()
    }

    pub fn add_host(&mut self, stack: TcpStack) -> Host {
        let addr = self.allocate_address();
        let host = new_local_host(&mut self.rng, addr, stack);
        self.hosts.push(host);
        host
    }

    /// A random local host other than `host`, or the gateway if there is none.
    pub fn choose_neighbor(&mut self, host: Host) -> Host {
        let others: Vec<_> = self.hosts.iter().copied().filter(|other| other.addr != host.addr).collect();
        if others.is_empty() { self.gateway } else { self.rng.choose(&others) }
    }

    /// A random Internet host of the same address family as `client`.
    pub fn new_remote_host(&mut self, client: Host) -> Host {
        let bits = self.rng.next_u32();
        let addr = if client.addr.is_ipv6() {
            Ipv6Addr::from_bits(0x2a00 << 112 | u128::from(bits) << 64 | 1).into()
        } else {
            let first = match self.rng.uniform_int(1..=223) {
                special @ (10 | 100 | 127 | 169 | 172 | 192 | 198) => special + 1,
                first => first,
            };
            Ipv4Addr::from_bits(first << 24 | bits >> 8).into()
        };
        let round_trip = self.rng.log_uniform(0.005..0.3) as f32;
        Host { addr, mac: self.gateway.mac, is_remote: true, round_trip, stack: TcpStack::Linux }
    }

    /// The broadcast or multicast address `addr`, as a destination.
    pub fn group_host(&self, addr: impl Into<IpAddr>) -> Host {
        let addr: IpAddr = addr.into();
        let mac = if addr.is_multicast() { [1, 0, 0x5e, 0, 0, 1] } else { [0xff; 6] };
        Host { addr, mac, ..self.gateway }
    }

    pub fn random_domain(&mut self) -> String {
        format!("{}.{}.example", self.rng.random_word(3..=8), self.rng.random_word(4..=10))
    }

    pub fn ephemeral_port(&mut self) -> u16 {
        self.rng.uniform_port(32_768..=60_999)
    }

    /// Whether packets between `a` and `b` are delivered at `time`.
    pub fn is_reachable(&self, time: f64, a: Host, b: Host) -> bool {
        !(a.is_remote || b.is_remote) || !self.outages.iter().any(|outage| outage.contains(&time))
    }

    /// A payload that starts with `prefix`, of `size` bytes or the length of `prefix` if that is greater.
    pub fn make_payload(&mut self, prefix: &[u8], size: u32) -> Payload {
        let prefix_id = self.prefix_ids.get(prefix).copied().unwrap_or_else(|| {
            self.prefixes.push(prefix.to_vec());
            *self.prefix_ids.entry(prefix.to_vec()).or_insert(PrefixId(self.prefixes.len() as u32 - 1))
        });
        Payload { size: size.max(prefix.len() as u32), prefix: prefix_id }
    }

    pub fn send(&mut self, time: f64, from: Host, to: Host, transport: Transport, data: Payload) {
        if (0.0..self.end).contains(&time) && (!from.is_remote || self.is_reachable(time, from, to)) {
            self.packets.push(Packet { time, from, to: (to.addr, to.mac), transport, payload: data });
        }
    }

    pub fn send_udp(&mut self, time: f64, from: Host, to: Host, ports: (u16, u16), data: Payload) {
        self.send(time, from, to, Transport::Udp { ports }, data);
    }

    /// The arrival time of `to`'s response to a datagram sent at `time`, or `None` if it is lost.
    fn response_time(&mut self, time: f64, from: Host, to: Host) -> Option<f64> {
        let lost = to.is_remote && self.rng.bernoulli(self.loss);
        (self.is_reachable(time, from, to) && !lost).then(|| time + self.rng.jitter(to.round_trip.into(), 0.2))
    }

    /// Sends `request`, and then `response` if it is given and not lost. Returns the arrival time of the response.
    pub fn exchange_udp(
        &mut self,
        time: f64,
        from: Host,
        to: Host,
        ports: (u16, u16),
        request: Payload,
        response: Option<Payload>,
    ) -> Option<f64> {
        self.send_udp(time, from, to, ports, request);
        let (response, time) = response.zip(self.response_time(time, from, to))?;
        self.send_udp(time, to, from, (ports.1, ports.0), response);
        Some(time)
    }

    pub fn ping(&mut self, time: f64, from: Host, to: Host, size: u32, is_answered: bool) {
        let (request, reply) = if to.addr.is_ipv6() { (128, 129) } else { (8, 0) };
        self.send(time, from, to, Transport::Icmp { kind: request, code: 0 }, Payload::opaque(size));
        if let Some(time) = self.response_time(time, from, to).filter(|_| is_answered) {
            self.send(time, to, from, Transport::Icmp { kind: reply, code: 0 }, Payload::opaque(size));
        }
    }

    /// Sends an ICMP destination unreachable message with `code`.
    pub fn send_unreachable(&mut self, time: f64, from: Host, to: Host, code: u8) {
        self.send(time + f64::from(from.round_trip), from, to, Transport::Icmp { kind: 3, code }, Payload::opaque(36));
    }

    /// Sends an ARP request for `addr`, and the reply of `owner` if there is one.
    pub fn resolve_arp(&mut self, time: f64, from: Host, addr: IpAddr, owner: Option<Host>) {
        self.send(time, from, self.group_host(addr), Transport::Arp { is_reply: false }, Payload::NONE);
        if let Some(owner) = owner {
            self.send(
                time + f64::from(owner.round_trip),
                owner,
                from,
                Transport::Arp { is_reply: true },
                Payload::NONE,
            );
        }
    }

    /// Resolves `name`, with retries. Returns the time of the resolver's response, if any.
    pub fn resolve_name(&mut self, time: f64, client: Host, name: &str, address: Option<IpAddr>) -> Option<f64> {
        let client = self.hosts.iter().copied().find(|host| host.mac == client.mac).unwrap_or(client);
        let query = payload::dns_query(name, client.addr.is_ipv6() || address.is_some_and(|addr| addr.is_ipv6()));
        let padding = self.rng.uniform_int(0..=2) * 16 * (name.len() as u32 % 4);
        let response = payload::dns_response(&query, address);
        let (request, response) =
            (self.make_payload(&query, 0), self.make_payload(&response, response.len() as u32 + padding));
        let (resolver, ports) = (self.resolver, (self.ephemeral_port(), 53));
        let upstream = Host { is_remote: true, ..resolver };
        (0..3).map(|retry| time + 5.0 * f64::from(retry)).find_map(|time| {
            let response = self.is_reachable(time, client, upstream).then_some(response);
            self.exchange_udp(time, client, resolver, ports, request, response)
        })
    }

    /// The times of a periodic event within `time_range`, with a random phase.
    pub fn periodic_times(&mut self, time_range: &Range<f64>, period: f64, jitter: f64) -> Vec<f64> {
        let first = time_range.start + self.rng.uniform(0.0..period.min(time_range.end - time_range.start));
        let times = std::iter::successors(Some(first), |time| Some(time + self.rng.jitter(period, jitter)));
        times.take_while(|&time| time < time_range.end.min(self.end)).collect()
    }

    /// A random subrange of `time_range`, of `length` seconds if it fits.
    pub fn choose_subrange(&mut self, time_range: &Range<f64>, length: f64) -> Range<f64> {
        let start =
            self.rng.uniform(time_range.start.max(0.0)..(time_range.end - length).max(time_range.start.max(0.0) + 1.0));
        start..(start + length).min(time_range.end)
    }
}

fn new_local_host(rng: &mut SimulationRng, addr: IpAddr, stack: TcpStack) -> Host {
    let [a, b, c, device] = rng.next_u32().to_be_bytes();
    Host {
        addr,
        mac: [2, 0, a, b, c, device],
        is_remote: false,
        round_trip: rng.log_uniform(0.0003..0.02) as f32,
        stack,
    }
}
