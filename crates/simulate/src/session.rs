//! TCP connections, and attempts that fail.

use crate::network::SimulatedNetwork;
use crate::packet::{ACK, FIN, Host, PSH, Payload, RST, SYN, TcpStack, Transport};
use crate::payload;

const MAX_SEGMENT_SIZE: u32 = 1400;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    Server,
}

pub use Side::{Client, Server};

impl Side {
    pub fn other(self) -> Self {
        if self == Client { Server } else { Client }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum CloseMode {
    /// A FIN in each direction, this side's first.
    Graceful(Side),
    /// This side's FIN, which the other only acknowledges.
    HalfClose(Side),
    Reset(Side),
    /// No further segment is sent.
    Abandon,
}

/// The application protocol of a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum AppProtocol {
    Tls,
    Http,
    Mqtt,
    Ssh,
    Telnet,
    Irc,
    Modbus,
    /// A protocol that no sensor identifies.
    Opaque,
}

/// A simulated TCP connection. Its `time` advances with each segment.
pub struct Session {
    pub time: f64,
    hosts: [Host; 2],
    ports: [u16; 2],
    next_seq: [u32; 2],
    /// The prefix of each side's next payload.
    prefixes: [Payload; 2],
}

impl Session {
    /// A connection of which nothing has been sent.
    pub fn new(network: &mut SimulatedNetwork, time: f64, client: Host, server: Host, port: u16) -> Self {
        let (ports, next_seq) = ([network.ephemeral_port(), port], [network.rng.next_u32(), network.rng.next_u32()]);
        Self { time, hosts: [client, server], ports, next_seq, prefixes: [Payload::NONE; 2] }
    }

    pub fn with_source_port(mut self, port: u16) -> Self {
        self.ports[0] = port;
        self
    }

    /// Connects, or fails as the client would if the server cannot be reached.
    pub fn open(network: &mut SimulatedNetwork, time: f64, client: Host, server: Host, port: u16) -> Option<Self> {
        let mut session = Self::new(network, time, client, server, port);
        if !session.is_reachable(network) {
            session.time_out(network, 20.0);
            return None;
        }
        session.start_handshake(network);
        session.send_segment(network, Client, ACK, Payload::NONE);
        Some(session)
    }

    pub fn is_reachable(&self, network: &SimulatedNetwork) -> bool {
        network.is_reachable(self.time, self.hosts[0], self.hosts[1])
    }

    /// Sends one segment at the current time.
    pub fn send_segment(&mut self, network: &mut SimulatedNetwork, side: Side, flags: u8, data: Payload) {
        let (from, to) = (side as usize, side.other() as usize);
        let ack = if flags & ACK == 0 { 0 } else { self.next_seq[to] };
        let transport =
            Transport::Tcp { ports: (self.ports[from], self.ports[to]), flags, seq: self.next_seq[from], ack };
        network.send(self.time, self.hosts[from], self.hosts[to], transport, data);
        self.next_seq[from] = self.next_seq[from].wrapping_add(data.size + u32::from(flags & (SYN | FIN) != 0));
        self.time += 0.00002;
    }

    /// Sends a segment after `side` has received the previous one.
    pub fn send_reply(&mut self, network: &mut SimulatedNetwork, side: Side, flags: u8, data: Payload) {
        self.time += network.rng.jitter(self.hosts[side as usize].round_trip.into(), 0.15);
        self.send_segment(network, side, flags, data);
    }

    /// A SYN and its SYN-ACK.
    pub fn start_handshake(&mut self, network: &mut SimulatedNetwork) {
        self.send_segment(network, Client, SYN, Payload::NONE);
        self.send_reply(network, Server, SYN | ACK, Payload::NONE);
        self.time += f64::from(self.hosts[0].round_trip);
    }

    /// Sends a SYN and retransmits it for up to `timeout` seconds, without a response.
    pub fn time_out(&mut self, network: &mut SimulatedNetwork, timeout: f64) {
        let (start, retries) = (self.time, self.hosts[0].stack.syn_retry_times());
        for delay in [0.0].iter().chain(retries).take_while(|&&delay| delay <= timeout) {
            self.time = start + network.rng.jitter(*delay, 0.02);
            self.retransmit_syn(network);
        }
        self.time = start + timeout.min(retries.last().map_or(1.0, |last| 2.0 * last));
    }

    /// Sends a SYN that is answered by a RST. Windows makes three attempts.
    pub fn connect_refused(&mut self, network: &mut SimulatedNetwork) {
        for _ in 0..if self.hosts[0].stack == TcpStack::Windows { 3 } else { 1 } {
            self.send_segment(network, Client, SYN, Payload::NONE);
            self.send_reply(network, Server, RST | ACK, Payload::NONE);
            self.next_seq[0] = self.next_seq[0].wrapping_sub(1);
            self.time += 0.5;
        }
        self.time -= 0.5;
    }

    fn retransmit_syn(&mut self, network: &mut SimulatedNetwork) {
        self.send_segment(network, Client, SYN, Payload::NONE);
        self.next_seq[0] = self.next_seq[0].wrapping_sub(1);
    }

    /// Simulates the handshake of `protocol`, or sets the prefixes that identify it in the first request and response.
    pub fn start_protocol(&mut self, network: &mut SimulatedNetwork, protocol: AppProtocol, server_name: Option<&str>) {
        let mut set_prefixes = |client: &[u8], server: &[u8]| {
            self.prefixes = [network.make_payload(client, 0), network.make_payload(server, 0)]
        };
        let messages: &[_] = match protocol {
            AppProtocol::Opaque => &[],
            AppProtocol::Http => return set_prefixes(payload::HTTP_REQUEST, payload::HTTP_RESPONSE),
            AppProtocol::Modbus => return set_prefixes(payload::MODBUS_READ, &[]),
            AppProtocol::Tls => {
                set_prefixes(&payload::tls_client_hello(server_name), payload::TLS_SERVER_HELLO);
                &[(Client, 150, 520), (Server, 1500, 5500), (Client, 60, 350), (Server, 50, 300)]
            }
            AppProtocol::Ssh => {
                set_prefixes(payload::SSH_BANNER, payload::SSH_BANNER);
                &[
                    (Client, 20, 45),
                    (Server, 20, 45),
                    (Client, 300, 1500),
                    (Server, 300, 1100),
                    (Client, 48, 300),
                    (Server, 200, 900),
                ]
            }
            AppProtocol::Mqtt => {
                set_prefixes(payload::MQTT_CONNECT, &[]);
                &[(Client, 25, 120), (Server, 4, 4)]
            }
            AppProtocol::Telnet => {
                set_prefixes(&[], payload::TELNET_OPTIONS);
                &[(Server, 6, 15), (Client, 6, 15), (Server, 10, 120)]
            }
            AppProtocol::Irc => {
                set_prefixes(payload::IRC_NICK, &[]);
                &[(Client, 40, 120), (Server, 60, 2500)]
            }
        };
        // Handshake sizes are constant per server.
        let size_factor = f64::from(self.hosts[1].round_trip.to_bits() % 97) / 97.0;
        for &(side, min, max) in messages {
            self.send_data(network, side, min + (f64::from(max - min) * size_factor) as u32);
        }
    }

    /// Sends `head`, and `body_size` further bytes.
    pub fn send_message(&mut self, network: &mut SimulatedNetwork, side: Side, head: &[u8], body_size: u32) {
        self.prefixes[side as usize] = network.make_payload(head, 0);
        self.send_data(network, side, head.len() as u32 + body_size);
    }

    /// Sends `size` bytes, which the other side acknowledges.
    pub fn send_data(&mut self, network: &mut SimulatedNetwork, side: Side, size: u32) {
        let bytes_per_second = if size > 20_000 { network.rng.log_uniform(1e5..1e7) } else { 1e7 };
        self.send_at_rate(network, side, size, bytes_per_second);
    }

    pub fn send_at_rate(&mut self, network: &mut SimulatedNetwork, side: Side, size: u32, bytes_per_second: f64) {
        let first = std::mem::take(&mut self.prefixes[side as usize]);
        let (mut remaining, mut count) = (size.max(first.size), 0);
        while remaining > 0 && self.time < network.end {
            let data = if count == 0 { first } else { Payload::NONE }.with_size(remaining.min(MAX_SEGMENT_SIZE));
            (remaining, count) = (remaining - data.size, count + 1);
            self.time += f64::from(data.size) / bytes_per_second;
            self.send_segment(network, side, ACK | PSH, data);
            if remaining == 0 {
                self.send_reply(network, side.other(), ACK, Payload::NONE);
            } else if count % 2 == 0 {
                self.send_segment(network, side.other(), ACK, Payload::NONE);
            }
        }
    }

    /// A request from `side` and its response.
    pub fn exchange(&mut self, network: &mut SimulatedNetwork, side: Side, request: u32, response: u32) {
        self.send_data(network, side, request);
        self.time += network.rng.log_uniform(0.0005..0.05);
        self.send_data(network, side.other(), response);
    }

    /// A TCP keep-alive probe and its acknowledgement.
    pub fn send_keepalive(&mut self, network: &mut SimulatedNetwork, side: Side) {
        self.send_segment(network, side, ACK, Payload::NONE);
        self.send_reply(network, side.other(), ACK, Payload::NONE);
    }

    /// Ends the connection and returns the time.
    pub fn close(mut self, network: &mut SimulatedNetwork, close: CloseMode) -> f64 {
        match close {
            CloseMode::Graceful(side) => {
                self.send_segment(network, side, FIN | ACK, Payload::NONE);
                self.send_reply(network, side.other(), FIN | ACK, Payload::NONE);
                self.send_reply(network, side, ACK, Payload::NONE);
            }
            CloseMode::HalfClose(side) => {
                self.send_segment(network, side, FIN | ACK, Payload::NONE);
                self.send_reply(network, side.other(), ACK, Payload::NONE);
            }
            CloseMode::Reset(side) => self.send_segment(network, side, RST, Payload::NONE),
            CloseMode::Abandon => {}
        }
        self.time
    }
}

impl CloseMode {
    /// Samples a close mode from the distribution seen in real programs.
    pub fn sample(network: &mut SimulatedNetwork) -> Self {
        use CloseMode::*;
        network.rng.choose_weighted(&[
            (10, Graceful(Client)),
            (8, Graceful(Server)),
            (3, Reset(Client)),
            (2, Reset(Server)),
            (1, HalfClose(Server)),
            (1, Abandon),
        ])
    }
}
