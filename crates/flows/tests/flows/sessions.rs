//! Builds the packets of application protocols. The tests of the binary use this file too.

use etherparse::PacketBuilder;

use super::support::{Packet, SocketEndpoint, build_tcp_frame, build_udp_frame};

pub const RESOLVER: SocketEndpoint = ([192, 168, 1, 1], 53);
pub const BROADCAST_MAC: [u8; 6] = [0xff; 6];
const PACKET_INTERVAL: f64 = 0.001;

/// A TCP connection whose packets follow each other by a millisecond.
pub struct Session {
    endpoints: [SocketEndpoint; 2],
    sequences: [u32; 2],
    time: f64,
    pub packets: Vec<Packet>,
}

impl Session {
    /// A connection with its handshake.
    pub fn open(time: f64, client: SocketEndpoint, server: SocketEndpoint) -> Self {
        let session = Self { endpoints: [client, server], sequences: [100, 500], time, packets: Vec::new() };
        session.add_segment(0, "S", b"").add_segment(1, "SA", b"").add_segment(0, "A", b"")
    }

    /// Adds a segment from the client.
    pub fn send(self, payload: impl AsRef<[u8]>) -> Self {
        self.add_segment(0, "A", payload.as_ref())
    }

    /// Adds a segment from the server.
    pub fn reply(self, payload: impl AsRef<[u8]>) -> Self {
        self.add_segment(1, "A", payload.as_ref())
    }

    pub fn wait(self, seconds: f64) -> Self {
        Self { time: self.time + seconds, ..self }
    }

    pub fn close(self) -> Vec<Packet> {
        self.add_segment(0, "FA", b"").add_segment(1, "FA", b"").add_segment(0, "A", b"").packets
    }

    fn add_segment(mut self, side: usize, flags: &str, payload: &[u8]) -> Self {
        let (from, to) = (self.endpoints[side], self.endpoints[1 - side]);
        let frame = build_tcp_frame(from, to, flags, self.sequences[side], self.sequences[1 - side], payload);
        self.packets.push((self.time, frame));
        self.sequences[side] += payload.len() as u32 + u32::from(flags.contains(['S', 'F']));
        self.wait(PACKET_INTERVAL)
    }
}

/// A query, or with `answer` its response. An answer of four bytes is an address, and an empty one is NXDOMAIN.
pub fn build_dns_message(name: &str, query_type: u8, answer: Option<&[u8]>) -> Vec<u8> {
    let flags = answer.map_or([0x01, 0], |data| [0x81, if data.is_empty() { 0x83 } else { 0x80 }]);
    let answer = answer.filter(|data| !data.is_empty());
    let mut message = vec![0, 7, flags[0], flags[1], 0, 1, 0, answer.is_some().into(), 0, 0, 0, 0];
    for label in name.split('.') {
        message.push(label.len() as u8);
        message.extend(label.bytes());
    }
    message.extend([0, 0, query_type, 0, 1]);
    if let Some(data) = answer {
        message.extend([0xc0, 12, 0, query_type, 0, 1, 0, 0, 0, 60, 0, data.len() as u8]);
        message.extend(data);
    }
    message
}

/// A query to [`RESOLVER`], and its response.
pub fn build_lookup(time: f64, client: SocketEndpoint, name: &str, query_type: u8, answer: &[u8]) -> Vec<Packet> {
    vec![
        (time, build_udp_frame(client, RESOLVER, &build_dns_message(name, query_type, None))),
        (time + PACKET_INTERVAL, build_udp_frame(RESOLVER, client, &build_dns_message(name, query_type, Some(answer)))),
    ]
}

/// An echo request and its reply.
pub fn build_ping(time: f64, [from, to]: [[u8; 4]; 2], sequence: u16, request: &[u8], reply: &[u8]) -> Vec<Packet> {
    let build_header = |from: [u8; 4], to: [u8; 4]| {
        PacketBuilder::ethernet2([2, 0, 0, 0, 0, from[3]], [2, 0, 0, 0, 0, to[3]]).ipv4(from, to, 64)
    };
    let mut frames = [Vec::new(), Vec::new()];
    build_header(from, to).icmpv4_echo_request(1, sequence).write(&mut frames[0], request).unwrap();
    build_header(to, from).icmpv4_echo_reply(1, sequence).write(&mut frames[1], reply).unwrap();
    [time, time + PACKET_INTERVAL].into_iter().zip(frames).collect()
}

/// An ARP packet in which `mac` claims `addr`.
pub fn build_arp_frame(is_reply: bool, mac: [u8; 6], addr: [u8; 4], destination: [u8; 6], target: [u8; 4]) -> Vec<u8> {
    let header = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1 + u8::from(is_reply)];
    [&destination[..], &mac, &header, &mac, &addr, &[0; 6], &target].concat()
}

/// A broadcast from a client, or with `server` that server's offer. `options` are encoded.
pub fn build_dhcp_frame(client: [u8; 6], server: Option<[u8; 4]>, options: &[u8]) -> Vec<u8> {
    let mut message = vec![1 + u8::from(server.is_some()), 1, 6];
    message.resize(16, 0);
    message.extend(server.map_or([0; 4], |[a, b, c, _]| [a, b, c, 100]));
    message.resize(28, 0);
    message.extend(client);
    message.resize(236, 0);
    message.extend([99, 130, 83, 99]);
    if let Some(server) = server {
        message.extend([&[54, 4][..], &server, &[1, 4, 255, 255, 255, 0]].concat());
    }
    message.extend([options, &[255]].concat());
    let Some(server) = server else {
        let mut frame = build_udp_frame(([0; 4], 68), ([255; 4], 67), &message);
        frame[6..12].copy_from_slice(&client);
        return frame;
    };
    build_udp_frame((server, 67), ([255; 4], 68), &message)
}

/// An MQTT packet with a body of less than 128 bytes.
pub fn build_mqtt_packet(first_byte: u8, prefix: &[u8], texts: &[&str], suffix: &[u8]) -> Vec<u8> {
    let texts = texts.iter().flat_map(|text| [0, text.len() as u8].into_iter().chain(text.bytes()));
    let body: Vec<_> = prefix.iter().copied().chain(texts).chain(suffix.iter().copied()).collect();
    [&[first_byte, body.len() as u8][..], &body].concat()
}

pub fn build_mqtt_connect(password: &str) -> Vec<u8> {
    build_mqtt_packet(0x10, b"\0\x04MQTT\x04\xc2\0\x3c", &["plug", "admin", password], b"")
}

pub fn build_modbus_frame(function: u8, data: &[u8]) -> Vec<u8> {
    [&[0, 1, 0, 0, 0, data.len() as u8 + 2, 1, function][..], data].concat()
}

/// The ports of the protocols that [`build_login`] knows.
pub const LOGIN_PORTS: [(&str, u16); 6] =
    [("ftp", 21), ("telnet", 23), ("http", 80), ("rtsp", 554), ("mqtt", 1883), ("redis", 6379)];

/// A connection with one login attempt, in the protocol that `server`'s port has in [`LOGIN_PORTS`].
pub fn build_login(
    time: f64,
    client: SocketEndpoint,
    server: SocketEndpoint,
    password: &str,
    is_accepted: bool,
) -> Vec<Packet> {
    let session = Session::open(time, client, server);
    let choose = |accepted: &'static str, refused: &'static str| if is_accepted { accepted } else { refused };
    let (authorization, status) = (format!("Authorization: Basic {password}\r\n\r\n"), choose("200 OK", "401 No"));
    match server.1 {
        21 => (session.reply("220 ready\r\n").send("USER admin\r\n").reply("331 password\r\n"))
            .send(format!("PASS {password}\r\n"))
            .reply(choose("230 ok\r\n", "530 no\r\n")),
        23 => (session.reply(b"\xff\xfd\x01\xff\xfd\x1f").reply("hub login: ").send("admin\r\n").reply("Password: "))
            .send(format!("{password}\r\n"))
            .reply(choose("\r\nLast failed login: never\r\n~ # ", "\r\nLogin incorrect\r\nhub login: ")),
        80 => (session.send(format!("GET / HTTP/1.1\r\n{authorization}")))
            .reply(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n")),
        554 => (session.send(format!("DESCRIBE rtsp://cam/ RTSP/1.0\r\n{authorization}")))
            .reply(format!("RTSP/1.0 {status}\r\n\r\n")),
        1883 => session.send(build_mqtt_connect(password)).reply([0x20, 2, 0, if is_accepted { 0 } else { 5 }]),
        _ => (session.send(format!("*2\r\n$4\r\nAUTH\r\n${}\r\n{password}\r\n", password.len())))
            .reply(choose("+OK\r\n", "-WRONGPASS\r\n")),
    }
    .close()
}
