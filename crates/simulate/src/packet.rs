//! A simulated packet and its wire encoding.

use std::net::{IpAddr, Ipv4Addr};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

/// The properties of a host that are visible in its packets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    pub addr: IpAddr,
    /// For a remote host, the gateway's.
    pub mac: [u8; 6],
    pub is_remote: bool,
    /// The round-trip time from the sensor, in seconds.
    pub round_trip: f32,
    pub stack: TcpStack,
}

/// The behavior of a TCP/IP implementation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TcpStack {
    Linux,
    Windows,
    /// lwIP and similar stacks.
    Embedded,
    /// A program that uses raw sockets.
    Raw,
}

impl TcpStack {
    /// The retransmission times of a SYN, in seconds after the first.
    pub fn syn_retry_times(self) -> &'static [f64] {
        match self {
            Self::Linux => &[1.02, 3.1, 7.2, 15.5, 32.0, 64.0],
            Self::Windows => &[3.0, 9.0],
            Self::Embedded => &[2.9, 5.9, 8.9, 11.9, 14.9, 17.9],
            Self::Raw => &[],
        }
    }

    fn option_bytes(self, flags: u8) -> u32 {
        match (self, flags & SYN != 0) {
            _ if flags & RST != 0 => 0,
            (Self::Linux, true) => 20,
            (Self::Linux, false) | (Self::Windows, true) => 12,
            (Self::Embedded, true) => 4,
            _ => 0,
        }
    }
}

/// The index of a payload's first bytes in the network's prefix table. The remaining bytes are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PrefixId(pub u32);

/// A payload's size and first bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Payload {
    pub size: u32,
    pub prefix: PrefixId,
}

impl Payload {
    pub const NONE: Self = Self::opaque(0);

    pub const fn opaque(size: u32) -> Self {
        Self { size, prefix: PrefixId(0) }
    }

    pub fn with_size(self, size: u32) -> Self {
        Self { size, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Tcp { ports: (u16, u16), flags: u8, seq: u32, ack: u32 },
    Udp { ports: (u16, u16) },
    Icmp { kind: u8, code: u8 },
    Other { protocol: u8 },
    Arp { is_reply: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub time: f64,
    pub from: Host,
    pub to: (IpAddr, [u8; 6]),
    pub transport: Transport,
    pub payload: Payload,
}

impl Packet {
    /// Appends the frame's headers and the payload `prefix` to `out`, and returns the full frame length.
    pub fn encode(&self, prefix: &[u8], out: &mut Vec<u8>) -> u32 {
        let (dst, dst_mac) = self.to;
        out.extend(dst_mac);
        out.extend(self.from.mac);
        let (protocol, header) = match self.transport {
            Transport::Tcp { flags, .. } => (6, 20 + self.from.stack.option_bytes(flags)),
            Transport::Udp { .. } => (17, 8),
            Transport::Icmp { .. } => (if dst.is_ipv6() { 58 } else { 1 }, 8),
            Transport::Other { protocol } => (protocol, 0),
            Transport::Arp { is_reply } => {
                let v4 = |addr| if let IpAddr::V4(addr) = addr { addr } else { Ipv4Addr::UNSPECIFIED }.octets();
                out.extend([8, 6, 0, 1, 8, 0, 6, 4, 0, 1 + u8::from(is_reply)]);
                out.extend(
                    [&self.from.mac[..], &v4(self.from.addr), &if is_reply { dst_mac } else { [0; 6] }, &v4(dst)]
                        .concat(),
                );
                return 42;
            }
        };
        let length = header + self.payload.size;
        let ip_header_size = encode_ip(self.from.addr, dst, protocol, length as u16, out);
        match self.transport {
            Transport::Tcp { ports, flags, seq, ack } => {
                out.extend([ports.0, ports.1].map(u16::to_be_bytes).as_flattened());
                out.extend([seq, ack].map(u32::to_be_bytes).as_flattened());
                out.extend([(header as u8 / 4) << 4, flags, if flags & RST == 0 { 0x72 } else { 0 }, 0, 0, 0, 0, 0]);
                out.resize(out.len() + header as usize - 20, 1);
            }
            Transport::Udp { ports } => {
                out.extend([ports.0, ports.1, length as u16, 0].map(u16::to_be_bytes).as_flattened())
            }
            Transport::Icmp { kind, code } => out.extend([kind, code, 0, 0, 0, 0, 0, 0]),
            _ => {}
        }
        out.extend(&prefix[..prefix.len().min(self.payload.size as usize)]);
        14 + ip_header_size + length
    }
}

/// Appends the Ethernet type and the IP header, and returns that header's size.
fn encode_ip(src: IpAddr, dst: IpAddr, protocol: u8, body: u16, out: &mut Vec<u8>) -> u32 {
    let v6 = |addr| match addr {
        IpAddr::V4(addr) => addr.to_ipv6_mapped().octets(),
        IpAddr::V6(addr) => addr.octets(),
    };
    if let (IpAddr::V4(src), IpAddr::V4(dst)) = (src, dst) {
        let (src, dst) = (src.to_bits(), dst.to_bits());
        let mut words = [
            0x4500,
            20 + body,
            0,
            0x4000,
            64 << 8 | u16::from(protocol),
            0,
            (src >> 16) as u16,
            src as u16,
            (dst >> 16) as u16,
            dst as u16,
        ];
        let sum: u32 = words.iter().map(|&word| u32::from(word)).sum();
        let sum = (sum & 0xffff) + (sum >> 16);
        words[5] = !((sum + (sum >> 16)) as u16);
        out.extend([8, 0]);
        out.extend(words.map(u16::to_be_bytes).as_flattened());
        return 20;
    }
    out.extend([0x86, 0xdd, 0x60, 0, 0, 0, (body >> 8) as u8, body as u8, protocol, 64]);
    out.extend([v6(src), v6(dst)].as_flattened());
    40
}
