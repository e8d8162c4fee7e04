//! A program that keeps in touch with one server, with enough of its protocol for the analyzers. Agents and their
//! benign look-alikes share it, and differ only in their parameters. Bodies are zeros or filler text.

use crate::network::SimulatedNetwork;
use crate::packet::Host;
use crate::payload;
use crate::session::{Client, CloseMode, Server, Session, Side};

const MAX_CONTACTS: u32 = 120;
const FILLER_HEADERS: [&str; 8] = [
    "Accept: */*",
    "Connection: keep-alive",
    "Accept-Encoding: gzip",
    "Accept-Language: en",
    "Cache-Control: no-cache",
    "Pragma: no-cache",
    "DNT: 1",
    "Priority: u=1",
];

pub enum Transport {
    Http(HttpStyle),
    Tls {
        sends_name: bool,
    },
    /// A protocol that no analyzer knows.
    Raw {
        is_text: bool,
    },
}

pub struct HttpStyle {
    pub posts: bool,
    /// Empty for no such header.
    pub agent: &'static str,
    /// The number of headers besides the host, the agent and the length.
    pub extra_headers: u32,
    pub content_type: &'static str,
    pub path_count: u32,
}

pub struct PeriodicClient {
    pub client: Host,
    pub server: Host,
    pub port: u16,
    /// The server's name, if the client uses one.
    pub name: Option<String>,
    /// Whether the sensor sees the lookup of that name.
    pub is_lookup_visible: bool,
    pub transport: Transport,
    /// Whether one connection carries all contacts.
    pub is_persistent: bool,
    pub asker: Side,
    /// The seconds between contacts, and their relative jitter. From 1 on, contacts come at random times.
    pub period: (f64, f64),
    /// The bytes of a question and of its answer, and their relative jitter.
    pub sizes: (u32, u32, f64),
    /// The probability that a contact is a large transfer.
    pub burst_probability: f64,
    /// Whether the client first downloads a program from the server.
    pub downloads_program: bool,
}

impl PeriodicClient {
    pub fn simulate(&self, network: &mut SimulatedNetwork, mut time: f64) {
        if let Some(name) = self.name.as_ref().filter(|_| self.is_lookup_visible) {
            time = network.resolve_name(time, self.client, name, Some(self.server.addr)).unwrap_or(time);
        }
        if self.downloads_program {
            time = self.download_program(network, time);
        }
        let mut open_session: Option<Session> = None;
        for _ in 0..network.rng.log_uniform_int(10..=MAX_CONTACTS) {
            let Some(mut session) = open_session.take().or_else(|| self.connect(network, time)) else { return };
            session.time = session.time.max(time);
            self.exchange(network, &mut session);
            time = session.time;
            if self.is_persistent {
                open_session = Some(session);
            } else {
                session.close(network, CloseMode::Graceful(Client));
            }
            let (period, jitter) = self.period;
            time +=
                if jitter < 1.0 { network.rng.jitter(period, jitter) } else { 0.6 + network.rng.exponential(period) };
        }
    }

    fn download_program(&self, network: &mut SimulatedNetwork, time: f64) -> f64 {
        let Some(mut session) = Session::open(network, time, self.client, self.server, 80) else { return time };
        let size = network.rng.log_uniform_int(20_000..=200_000);
        let request = format!("GET /file HTTP/1.1\r\nHost: {}\r\n\r\n", self.format_host());
        session.send_message(network, Client, request.as_bytes(), 0);
        // Only the magic number of an ELF file.
        session.send_message(
            network,
            Server,
            format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n\x7fELF").as_bytes(),
            size - 4,
        );
        session.close(network, CloseMode::Graceful(Server)) + 1.0
    }

    fn format_host(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.server.addr.to_string())
    }

    fn connect(&self, network: &mut SimulatedNetwork, time: f64) -> Option<Session> {
        let mut session = Session::open(network, time, self.client, self.server, self.port)?;
        if let Transport::Tls { sends_name } = self.transport {
            let hello = payload::complete_tls_client_hello(self.name.as_deref().filter(|_| sends_name));
            session.send_message(network, Client, &hello, 0);
            session.send_message(network, Server, payload::TLS_SERVER_HELLO, 1500);
        }
        Some(session)
    }

    fn exchange(&self, network: &mut SimulatedNetwork, session: &mut Session) {
        let (question, answer, jitter) = self.sizes;
        let mut sizes = [question, answer].map(|size| network.rng.jitter(size.into(), jitter).round() as u32);
        if network.rng.bernoulli(self.burst_probability) {
            let is_upload = self.asker == Client && network.rng.bernoulli(0.3);
            sizes[usize::from(!is_upload)] = network.rng.log_uniform_int(3000..=150_000);
        }
        let [question, answer] = match &self.transport {
            Transport::Http(style) => self.format_http_heads(network, style, &mut sizes),
            Transport::Raw { is_text: true } => ["simulated request line\n".into(), "simulated answer line\n".into()],
            Transport::Raw { is_text: false } | Transport::Tls { .. } => {
                ["\x17\x03\x03\x01\x02".repeat(4), "\x17\x03\x03\x01\x02".repeat(4)]
            }
        };
        session.send_message(network, self.asker, question.as_bytes(), sizes[0]);
        session.time += network.rng.log_uniform(0.001..0.2);
        session.send_message(network, self.asker.other(), answer.as_bytes(), sizes[1]);
    }

    fn format_http_heads(
        &self,
        network: &mut SimulatedNetwork,
        style: &HttpStyle,
        sizes: &mut [u32; 2],
    ) -> [String; 2] {
        let (method, path) = (if style.posts { "POST" } else { "GET" }, network.rng.uniform_int(1..=style.path_count));
        let mut headers = vec![format!("Host: {}", self.format_host())];
        headers.extend((!style.agent.is_empty()).then(|| format!("User-Agent: {}", style.agent)));
        headers.extend(FILLER_HEADERS.iter().take(style.extra_headers as usize).map(|&header| header.into()));
        sizes[0] *= u32::from(style.posts);
        headers.extend(style.posts.then(|| format!("Content-Length: {}", sizes[0])));
        [
            format!("{method} /path{path} HTTP/1.1\r\n{}\r\n\r\n", headers.join("\r\n")),
            format!("HTTP/1.1 200 OK\r\nContent-Type: {}\r\nContent-Length: {}\r\n\r\n", style.content_type, sizes[1]),
        ]
    }
}
