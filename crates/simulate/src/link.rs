//! A client that communicates periodically with one server. Cloud connections, polled controllers and C2 channels all
//! use this implementation, so that they differ only in the parameters that differ in reality.

use std::ops::Range;

use crate::network::SimulatedNetwork;
use crate::packet::{ACK, Host, PSH, Payload};
use crate::session::{AppProtocol, Client, CloseMode, Server, Session, Side};

/// The maximum number of connections and messages of one link, which bounds a recording's size.
const MAX_EVENTS: u32 = 3000;

pub struct ClientLink {
    pub client: Host,
    /// The server's addresses, among which the client alternates.
    pub servers: Vec<Host>,
    pub port: u16,
    /// The name that the client looks up, and the TTL of its cached response in seconds.
    pub name: Option<(String, f64)>,
    pub protocol: AppProtocol,
    pub mode: ConnectionMode,
    /// The seconds between messages, and their relative jitter.
    pub period: (f64, f64),
    /// The request size and the response size in bytes, and their relative jitter.
    pub sizes: (u32, u32, f64),
    pub close: CloseMode,
    pub failures: Vec<(Range<f64>, ServerFailure)>,
    pub retry: RetryPolicy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConnectionMode {
    /// A new connection for each message.
    Poll,
    /// A connection that lasts about this many seconds, with keep-alives from this side.
    Persistent(f64, Side),
}

/// How a server fails.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerFailure {
    Unresponsive,
    Refuses,
    /// It accepts, and disconnects after about this many seconds.
    Disconnects(f64),
    /// It behaves like `Disconnects` on this fraction of attempts, and ignores the rest.
    Flaps(f64, f64),
}

/// A client's retry policy.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    /// The connect timeout, in seconds.
    pub timeout: f64,
    pub delay: f64,
    /// The limit of the exponential backoff.
    pub max_delay: f64,
}

impl ClientLink {
    pub fn simulate(&self, network: &mut SimulatedNetwork, time_range: &Range<f64>) {
        let (mut time, mut delay, mut last_lookup) = (time_range.start, self.retry.delay, f64::MIN);
        let (mut server, mut budget) = (self.servers[0], MAX_EVENTS);
        while time < time_range.end.min(network.end) && budget > 0 {
            budget -= u32::from(time > 0.0);
            if self.name.as_ref().is_none_or(|(_, ttl)| time - last_lookup >= *ttl) {
                server = network.rng.choose(&self.servers);
                if let Some((name, _)) = &self.name {
                    // Without a response, the client falls back on its cached address.
                    time = network.resolve_name(time, self.client, name, Some(server.addr)).unwrap_or(time + 15.0);
                    last_lookup = time;
                }
            }
            let mut session = Session::new(network, time, self.client, server, self.port);
            let failure =
                if session.is_reachable(network) { self.failure_at(time) } else { Some(ServerFailure::Unresponsive) };
            time = match failure {
                None => {
                    delay = self.retry.delay;
                    self.simulate_connection(network, session, time_range.end, &mut budget)
                }
                Some(failure) => {
                    self.simulate_failure(network, &mut session, failure);
                    delay = (2.0 * delay).min(self.retry.max_delay);
                    session.time + network.rng.jitter(delay, self.period.1)
                }
            };
        }
    }

    fn failure_at(&self, time: f64) -> Option<ServerFailure> {
        self.failures.iter().find(|(time_range, _)| time_range.contains(&time)).map(|&(_, failure)| failure)
    }

    fn establish(&self, network: &mut SimulatedNetwork, session: &mut Session) {
        session.start_handshake(network);
        session.send_segment(network, Client, ACK, Payload::NONE);
        session.start_protocol(network, self.protocol, self.name.as_ref().map(|(name, _)| name.as_str()));
    }

    fn simulate_failure(&self, network: &mut SimulatedNetwork, session: &mut Session, failure: ServerFailure) {
        let disconnect_delay = match failure {
            ServerFailure::Refuses => return session.connect_refused(network),
            ServerFailure::Disconnects(seconds) => seconds,
            ServerFailure::Flaps(seconds, fraction) if network.rng.bernoulli(fraction) => seconds,
            _ => return session.time_out(network, self.retry.timeout),
        };
        self.establish(network, session);
        session.send_data(network, Client, self.sizes.0);
        session.time += network.rng.jitter(disconnect_delay, 0.3);
        let finished = std::mem::replace(session, Session::new(network, 0.0, self.client, self.servers[0], self.port));
        session.time = finished.close(
            network,
            if self.close == CloseMode::Graceful(Client) { CloseMode::HalfClose(Server) } else { self.close },
        );
    }

    /// Simulates one successful connection, and returns the start time of the next.
    fn simulate_connection(
        &self,
        network: &mut SimulatedNetwork,
        mut session: Session,
        until: f64,
        budget: &mut u32,
    ) -> f64 {
        let ((period, jitter), (request_size, response_size, size_jitter)) = (self.period, self.sizes);
        let send_message = |network: &mut SimulatedNetwork, session: &mut Session, side| {
            let [request_size, response_size] =
                [request_size, response_size].map(|size| network.rng.jitter(size.into(), size_jitter).round() as u32);
            if request_size + response_size == 0 {
                session.send_keepalive(network, side)
            } else {
                session.exchange(network, side, request_size, response_size)
            }
        };
        self.establish(network, &mut session);
        let ConnectionMode::Persistent(lifetime, sender) = self.mode else {
            if request_size + response_size > 0 {
                send_message(network, &mut session, Client);
            }
            return session.close(network, self.close) + network.rng.jitter(period, jitter);
        };
        session.exchange(network, Client, request_size.max(4), response_size);
        let end_time = until.min(network.end).min(session.time + network.rng.jitter(lifetime, 0.5));
        while *budget > 0 {
            session.time += network.rng.jitter(period, jitter);
            if session.time >= end_time {
                session.time = end_time;
                break;
            }
            *budget -= u32::from(session.time > 0.0);
            if !session.is_reachable(network) || self.failure_at(session.time).is_some() {
                session.send_segment(network, Client, ACK | PSH, Payload::opaque(request_size.max(1)));
                return session.time + self.retry.timeout;
            }
            send_message(network, &mut session, sender);
        }
        session.close(network, self.close) + self.retry.delay.min(30.0)
    }
}
