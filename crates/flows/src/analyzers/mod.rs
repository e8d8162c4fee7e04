//! Protocol analyzers, which turn a flow's payloads into [`crate::facts`]. They state facts and decide nothing.
//!
//! Each protocol is one module with a type that implements [`Analyzer`], listed in [`probe_analyzers`]. The meter gives
//! every payload to the flow's [`Inspector`], which follows the dialogue, chooses an analyzer, and reassembles TCP for
//! it until it is done. State that spans flows is in [`SharedTables`].

mod arp;
mod arp_sweep;
mod bacnet;
mod content;
mod dhcp;
mod dhcp_servers;
mod dialogue;
mod dnp3;
mod dns;
pub mod dns_message;
mod echo;
mod ethernet_ip;
mod ftp;
mod http;
mod http_head;
mod industrial;
mod injection;
mod inspector;
pub mod logged;
mod login;
mod mdns;
mod modbus;
mod mqtt;
mod names;
mod quic;
mod redis;
mod rtsp;
mod s7;
pub mod service;
mod smb;
mod ssdp;
mod stratum;
mod stream;
mod tables;
mod telnet;
mod tls;
mod tls_handshake;

use flowwarden_common::time::Micros;

pub use self::arp::ArpAnalyzer;
pub use self::dns::get_registered_domain;
pub use self::echo::is_echo;
pub use self::inspector::{Inspector, Payload};
pub use self::names::{HostName, NameTable};
pub use self::tables::{AnalyzerEvent, SharedTables};
use crate::facts::Side;
use crate::{Addr, Flow, Mac, Protocol, Service};

/// The parser of one protocol, and its state for one flow.
pub trait Analyzer: Send {
    /// Returns an analyzer if one of the flow's first payloads belongs to this protocol.
    fn probe(probe: &Probe) -> Option<Self>
    where
        Self: Sized;

    /// Parses the message at the start of `chunk`. It is called again for the bytes that it did not consume.
    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress;

    /// Writes the facts so far into `flow`.
    fn export(&self, flow: &mut Flow);

    /// The bytes that the analyzer itself buffers and has reported to [`SharedTables`].
    fn buffered_bytes(&self) -> usize {
        0
    }
}

/// What an analyzer is chosen by.
pub struct Probe<'a> {
    pub protocol: Protocol,
    pub service: Service,
    /// The originator's port and the responder's.
    pub ports: [u16; 2],
    pub sender: Side,
    pub bytes: &'a [u8],
}

impl Probe<'_> {
    fn is_tcp(&self) -> bool {
        self.protocol == Protocol::TCP
    }

    fn uses_port(&self, port: u16) -> bool {
        self.ports.contains(&port)
    }
}

/// A datagram, or the bytes of a TCP stream that have not been consumed.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub sender: Side,
    /// The captured bytes. They are never empty.
    pub bytes: &'a [u8],
    /// The length on the wire, which exceeds that of `bytes` if the capture cut the packet short.
    pub length: usize,
    /// Whether more bytes can be appended. If not, an analyzer takes what it can from an incomplete message.
    pub can_grow: bool,
    /// Whether bytes of this direction were lost, so that the chunk may start inside a message.
    pub follows_gap: bool,
}

impl<'a> Chunk<'a> {
    /// Waits for the rest of a message if it can arrive, and otherwise skips the chunk.
    fn wait_or_skip(&self) -> Progress {
        if self.can_grow { Progress::Incomplete } else { self.skip() }
    }

    fn skip(&self) -> Progress {
        Progress::Consumed(self.length)
    }

    /// The first line without its terminator, and its length with it.
    fn split_line(&self) -> Option<(&'a [u8], usize)> {
        let end = memchr::memchr(b'\n', self.bytes)?;
        Some((self.bytes[..end].strip_suffix(b"\r").unwrap_or(&self.bytes[..end]), end + 1))
    }
}

/// The result of [`Analyzer::parse`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// The message has this length. If that exceeds the chunk, the rest is skipped without being buffered.
    Consumed(usize),
    /// The message needs more bytes.
    Incomplete,
    /// The analyzer needs no more payload in either direction.
    Done,
}

/// The packet and the flow that a chunk belongs to.
pub struct Context<'a> {
    pub tables: &'a mut SharedTables,
    pub time: Micros,
    /// The originator's address and the responder's.
    pub addrs: [Addr; 2],
    /// The originator's MAC address.
    pub orig_mac: Option<Mac>,
    /// The source MAC address of the frame.
    pub sender_mac: Option<Mac>,
    /// For ICMP, the type, and the identifier with the sequence number.
    pub icmp_header: (u16, u32),
}

impl Context<'_> {
    /// Records that the originator sent `value` to the responder, and returns whether it is new.
    fn record_value(&mut self, value: impl std::hash::Hash) -> bool {
        self.tables.record_value((self.addrs, value), self.time)
    }
}

/// The analyzer of the first protocol whose probe matches.
fn probe_analyzers(probe: &Probe) -> Option<Box<dyn Analyzer>> {
    fn probe_one<A: Analyzer + 'static>(probe: &Probe) -> Option<Box<dyn Analyzer>> {
        A::probe(probe).map(|analyzer| Box::new(analyzer) as _)
    }
    probe_one::<mdns::MdnsAnalyzer>(probe)
        .or_else(|| probe_one::<dns::DnsAnalyzer>(probe))
        .or_else(|| probe_one::<tls::TlsAnalyzer>(probe))
        .or_else(|| probe_one::<quic::QuicAnalyzer>(probe))
        .or_else(|| probe_one::<dhcp::DhcpAnalyzer>(probe))
        .or_else(|| probe_one::<ssdp::SsdpAnalyzer>(probe))
        .or_else(|| probe_one::<echo::EchoAnalyzer>(probe))
        .or_else(|| probe_one::<rtsp::RtspAnalyzer>(probe))
        .or_else(|| probe_one::<http::HttpAnalyzer>(probe))
        .or_else(|| probe_one::<mqtt::MqttAnalyzer>(probe))
        .or_else(|| probe_one::<modbus::ModbusAnalyzer>(probe))
        .or_else(|| probe_one::<s7::S7Analyzer>(probe))
        .or_else(|| probe_one::<dnp3::Dnp3Analyzer>(probe))
        .or_else(|| probe_one::<ethernet_ip::EthernetIpAnalyzer>(probe))
        .or_else(|| probe_one::<bacnet::BacnetAnalyzer>(probe))
        .or_else(|| probe_one::<stratum::StratumAnalyzer>(probe))
        .or_else(|| probe_one::<smb::SmbAnalyzer>(probe))
        .or_else(|| probe_one::<redis::RedisAnalyzer>(probe))
        .or_else(|| probe_one::<ftp::FtpAnalyzer>(probe))
        .or_else(|| probe_one::<telnet::TelnetAnalyzer>(probe))
}

/// Adds to a count, which saturates.
fn add_count(count: &mut u32, amount: impl TryInto<u32>) {
    *count = count.saturating_add(amount.try_into().unwrap_or(u32::MAX));
}

/// Whether `text` contains `pattern`.
fn contains(text: &[u8], pattern: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(text, pattern.as_ref()).is_some()
}

/// Whether `text` starts with `prefix`, ignoring ASCII case.
fn starts_with_ignoring_case(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// The first `max_length` bytes of `bytes`, or all of them.
fn get_prefix(bytes: &[u8], max_length: usize) -> &[u8] {
    &bytes[..bytes.len().min(max_length)]
}
