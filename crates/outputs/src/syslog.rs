//! Syslog: to this host's socket, or as RFC 5424 over UDP or TCP.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use flowwarden_common::time::format_time;
use serde::Deserialize;

use crate::delivery::{DeliveryError, Transport};
use crate::notification::Notification;
use crate::{Error, Result, TIMEOUT, eve, text};

const DAEMON_FACILITY: u8 = 3;
/// The time in which an ICMP error arrives from a host on the local network.
const REFUSAL_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyslogSettings {
    /// A socket's path, `udp://HOST:PORT` or `tcp://HOST:PORT`.
    pub address: String,
    format: MessageFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MessageFormat {
    Text,
    Eve,
}

impl Default for SyslogSettings {
    fn default() -> Self {
        Self { address: "/dev/log".into(), format: MessageFormat::Text }
    }
}

impl SyslogSettings {
    pub fn build_transport(&self) -> Result<Box<dyn Transport>> {
        let has_port = |host: &str| host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        match self.address.split_once("://") {
            Some(("udp" | "tcp", host)) if has_port(host) => Ok(Box::new(self.clone())),
            None if self.address.starts_with('/') => Ok(Box::new(self.clone())),
            _ => Err(Error::Setting(format!(
                "the syslog address {:?} is not a path, udp://HOST:PORT or tcp://HOST:PORT",
                self.address
            ))),
        }
    }
}

impl Transport for SyslogSettings {
    fn deliver(&mut self, notification: &Notification) -> Result<(), DeliveryError> {
        let Notification::Alert { event, is_blocked, .. } = notification else { return Ok(()) };
        let incident = &event.incident;
        let message = match self.format {
            MessageFormat::Eve => eve::format_alert(event, *is_blocked).unwrap_or_default(),
            MessageFormat::Text => format!(
                "{}, severity {} {}: {}{}{}",
                incident.kind,
                incident.severity,
                text::format_short_id(incident.id),
                incident.summary,
                if *is_blocked { " (blocked)" } else { "" },
                String::from_iter(incident.additional_reasons().map(|reason| format!("; {reason}")))
            ),
        };
        // Critical, error and warning.
        let priority = 8 * DAEMON_FACILITY + 1 + incident.severity;
        let Some((scheme, host)) = self.address.split_once("://") else {
            return Ok(send_to_local_socket(
                &self.address,
                &format!("<{priority}>flowwarden[{}]: {message}", std::process::id()),
            )?);
        };
        let line = format!(
            "<{priority}>1 {} - flowwarden - alert - {message}\n",
            format_time(event.at, "%Y-%m-%dT%H:%M:%S.%6fZ")
        );
        // A name may have addresses of both families, and most servers listen on IPv4.
        let mut addresses: Vec<_> = host.to_socket_addrs()?.collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let mut result = Err(io::ErrorKind::NotFound.into());
        for address in addresses {
            result = result
                .or_else(|_| if scheme == "udp" { send_by_udp(address, &line) } else { send_by_tcp(address, &line) });
        }
        Ok(result?)
    }
}

/// Fails if the host refuses the datagram promptly, because nothing listens.
fn send_by_udp(address: SocketAddr, line: &str) -> io::Result<()> {
    let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(address)?;
    socket.send(line.as_bytes())?;
    if !address.ip().is_loopback() {
        std::thread::sleep(REFUSAL_DELAY);
    }
    socket.take_error()?.map_or(Ok(()), Err)
}

/// One connection for each alert: the first write to a silently dead connection would be lost.
fn send_by_tcp(address: SocketAddr, line: &str) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(line.as_bytes())
}

#[cfg(unix)]
fn send_to_local_socket(path: &str, line: &str) -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.send_to(line.as_bytes(), path).map(drop)
}

#[cfg(not(unix))]
fn send_to_local_socket(_: &str, _: &str) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
