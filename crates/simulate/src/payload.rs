//! Payload prefixes of application protocols: enough for a sensor to identify the protocol and extract names.

use std::net::IpAddr;

pub const HTTP_REQUEST: &[u8] = b"GET /status HTTP/1.1\r\n";
pub const HTTP_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\n";
pub const TLS_SERVER_HELLO: &[u8] = &[22, 3, 3, 0, 90, 2];
pub const SSH_BANNER: &[u8] = b"SSH-2.0-simulated\r\n";
pub const TELNET_OPTIONS: &[u8] = &[255, 253, 1, 255, 253, 31];
pub const MQTT_CONNECT: &[u8] = b"\x10\x20\x00\x04MQTT\x04";
pub const IRC_NICK: &[u8] = b"NICK simulated\r\n";
pub const MODBUS_READ: &[u8] = &[0, 1, 0, 0, 0, 6, 1, 3, 0, 0, 0, 8];
pub const NTP: &[u8] = &[0x23];
pub const SSDP_SEARCH: &[u8] = b"M-SEARCH * HTTP/1.1\r\n";
pub const SSDP_NOTIFY: &[u8] = b"NOTIFY * HTTP/1.1\r\n";
pub const QUIC_INITIAL: &[u8] = &[0xc3, 0, 0, 0, 1, 8];

pub fn tls_client_hello(server_name: Option<&str>) -> Vec<u8> {
    let mut hello = vec![22, 3, 1, 1, 0, 1, 0, 0, 252, 3, 3];
    hello.extend([0x5a; 32]);
    hello.extend([0, 0, 2, 0x13, 1, 1, 0, 0, 200]);
    if let Some(name) = server_name {
        let size = name.len() as u8;
        hello.extend([0, 0, 0, size + 5, 0, size + 3, 0, 0, size]);
        hello.extend(name.bytes());
    }
    hello
}

/// A hello whose lengths are consistent, so that an analyzer reads all of it.
pub fn complete_tls_client_hello(server_name: Option<&str>) -> Vec<u8> {
    const EXTENSIONS_OFFSET: usize = 52;
    let mut hello = tls_client_hello(server_name);
    // Each length field counts the bytes after it: the record's, the handshake's and the extensions'.
    for end in [5, 9, EXTENSIONS_OFFSET] {
        let length = (hello.len() - end) as u16;
        hello[end - 2..end].copy_from_slice(&length.to_be_bytes());
    }
    hello
}

pub fn dns_query(name: &str, is_ipv6: bool) -> Vec<u8> {
    let mut message = vec![0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        message.push(label.len() as u8);
        message.extend(label.bytes());
    }
    message.extend([0, 0, if is_ipv6 { 28 } else { 1 }, 0, 1]);
    message
}

/// The response to `query`: `address`, or NXDOMAIN for `None`.
pub fn dns_response(query: &[u8], address: Option<IpAddr>) -> Vec<u8> {
    match address {
        None => [&query[..2], &[0x81, 0x83], &query[4..]].concat(),
        Some(IpAddr::V4(addr)) => dns_answer(query, 1, &addr.octets()),
        Some(IpAddr::V6(addr)) => dns_answer(query, 28, &addr.octets()),
    }
}

/// The response to `query` with one record.
pub fn dns_answer(query: &[u8], record_type: u8, data: &[u8]) -> Vec<u8> {
    let mut message = query.to_vec();
    (message[2], message[3], message[7]) = (0x81, 0x80, 1);
    message.extend([0xc0, 12, 0, record_type, 0, 1, 0, 0, 0, 60, 0, data.len() as u8]);
    message.extend(data);
    message
}

/// A DHCP request, or the server's reply if `host_name` is `None`.
pub fn dhcp(client: [u8; 6], host_name: Option<&str>) -> Vec<u8> {
    let mut message = vec![if host_name.is_some() { 1 } else { 2 }, 1, 6];
    message.resize(28, 0);
    message.extend(client);
    message.resize(236, 0);
    message.extend([99, 130, 83, 99, 53, 1, if host_name.is_some() { 3 } else { 5 }]);
    if let Some(name) = host_name {
        message.extend([12, name.len() as u8]);
        message.extend(name.bytes());
    }
    message.push(255);
    message
}
