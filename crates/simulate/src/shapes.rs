//! Traffic shapes that an attack and its benign look-alike share. They differ only in their parameters, and hold random
//! filler: no exploit, no program and no work that a miner could do.

use crate::network::SimulatedNetwork;
use crate::packet::{Host, Transport};
use crate::payload;
use crate::session::{Client, CloseMode, Server, Session};

const MODBUS_PORT: u16 = 502;
const MODBUS_ILLEGAL_ADDRESS: u8 = 2;
const DNS_TYPE_TXT: u8 = 16;

/// `count` requests from `client` to `server`, about `interval` seconds apart. Each method returns when they end.
#[derive(Clone, Copy)]
pub struct RequestSeries {
    pub client: Host,
    pub server: Host,
    pub start: f64,
    pub count: u32,
    pub interval: f64,
}

impl RequestSeries {
    /// Calls `send` with the time and the index of each request.
    fn repeat(self, network: &mut SimulatedNetwork, mut send: impl FnMut(&mut SimulatedNetwork, f64, u32)) -> f64 {
        (0..self.count).fold(self.start, |time, index| {
            send(network, time, index);
            time + network.rng.jitter(self.interval, 0.3)
        })
    }

    /// Sends each pair of `build_messages` in one connection to `port`.
    fn converse(
        self,
        network: &mut SimulatedNetwork,
        port: u16,
        mut build_messages: impl FnMut(&mut SimulatedNetwork, u32) -> [Vec<u8>; 2],
    ) -> f64 {
        let Some(mut session) = Session::open(network, self.start, self.client, self.server, port) else {
            return self.start;
        };
        self.repeat(network, |network, time, index| {
            session.time = session.time.max(time);
            for (side, message) in [Client, Server].into_iter().zip(build_messages(network, index)) {
                session.send_message(network, side, &message, 0);
            }
        });
        session.close(network, CloseMode::Graceful(Client))
    }

    /// Looks up random subdomains of one domain. With `returns_data` they are TXT records; else they resolve to
    /// `address`, or do not exist.
    pub fn look_up_subdomains(
        self,
        network: &mut SimulatedNetwork,
        label_length: u32,
        returns_data: bool,
        address: Option<std::net::IpAddr>,
    ) -> f64 {
        let domain = network.random_domain();
        self.repeat(network, |network, time, _| {
            let name = format!("{}.{domain}", network.rng.random_word(label_length..=label_length));
            let mut query = payload::dns_query(&name, false);
            let response = if returns_data {
                let type_offset = query.len() - 3;
                query[type_offset] = DNS_TYPE_TXT;
                payload::dns_answer(
                    &query,
                    DNS_TYPE_TXT,
                    &[&[40], network.rng.random_word(40..=40).as_bytes()].concat(),
                )
            } else {
                payload::dns_response(&query, address)
            };
            let [request, response] = [query, response].map(|message| network.make_payload(&message, 0));
            let ports = (network.ephemeral_port(), 53);
            network.exchange_udp(time, self.client, self.server, ports, request, Some(response));
        })
    }

    /// Sends echo requests of growing size. With `carries_data`, each request and reply has its own payload.
    pub fn ping(self, network: &mut SimulatedNetwork, carries_data: bool) -> f64 {
        self.repeat(network, |network, time, index| {
            let size = 40 + 8 * (index % 20);
            for (kind, from, to, delay) in [(8, self.client, self.server, 0.0), (0, self.server, self.client, 0.03)] {
                let data = if carries_data { network.rng.random_word(size..=size) } else { String::new() };
                let data = network.make_payload(data.as_bytes(), size);
                network.send(time + delay, from, to, Transport::Icmp { kind, code: 0 }, data);
            }
        })
    }

    /// Calls the JSON-RPC `method`, and gets the notification `notification` each time.
    pub fn call_json_rpc(self, network: &mut SimulatedNetwork, method: &str, notification: &str) -> f64 {
        let port = network.rng.uniform_port(2000..=15_000);
        self.converse(network, port, |_, index| {
            [method, notification]
                .map(|name| format!("{{\"id\":{index},\"method\":\"{name}\",\"params\":[]}}\n").into())
        })
    }

    /// Asks for pages that do not exist, at `path_count` different paths.
    pub fn request_missing_pages(self, network: &mut SimulatedNetwork, path_count: u32) -> f64 {
        let paths: Vec<_> = (0..path_count).map(|_| network.rng.random_word(5..=12)).collect();
        self.converse(network, 80, |_, index| {
            let path = &paths[index as usize % paths.len()];
            let request = format!("GET /{path} HTTP/1.1\r\nHost: {}\r\nUser-Agent: client/1\r\n\r\n", self.server.addr);
            [request.into(), b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".into()]
        })
    }

    /// Reads Modbus registers that do not exist, at `address_count` different addresses.
    pub fn read_missing_registers(self, network: &mut SimulatedNetwork, address_count: u32) -> f64 {
        self.converse(network, MODBUS_PORT, |_, index| {
            let [[id_high, id_low], [high, low]] =
                [index, index % address_count].map(|value| (value as u16).to_be_bytes());
            [
                vec![id_high, id_low, 0, 0, 0, 6, 1, 3, high, low, 0, 1],
                vec![id_high, id_low, 0, 0, 0, 3, 1, 0x83, MODBUS_ILLEGAL_ADDRESS],
            ]
        })
    }
}
