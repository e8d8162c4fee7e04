//! Low-volume intrusions, which are detectable only against a device's baseline.

use super::{AttackClass, add_label_rule};
use crate::network::SimulatedNetwork;
use crate::packet::Host;
use crate::session::{AppProtocol, Client, CloseMode, Session};

/// A deviation from a device's baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intrusion {
    /// A few TLS connections to a host that the device has never contacted.
    NewPeer,
    /// A few connections to a local or remote port that the device has never used.
    NewService,
    /// An upload over TLS.
    Upload {
        /// The size of the upload.
        bytes: u32,
        /// The destination address and port, or `None` for a new remote host.
        to: Option<(std::net::IpAddr, u16)>,
    },
}

impl Intrusion {
    pub(crate) fn simulate(self, network: &mut SimulatedNetwork, device: Host, start: f64) {
        let mut peer = if self == Self::NewService && network.rng.bernoulli(0.4) {
            network.add_host(device.stack)
        } else {
            network.new_remote_host(device)
        };
        let random_port = network.rng.uniform_port(1024..=20_000);
        let (mut port, protocol, count) = match self {
            Self::NewPeer => (443, AppProtocol::Tls, network.rng.uniform_int(3..=8)),
            Self::Upload { .. } => (443, AppProtocol::Tls, 1),
            Self::NewService => {
                let (port, protocol) = network.rng.choose(&[
                    (22, AppProtocol::Ssh),
                    (23, AppProtocol::Telnet),
                    (6667, AppProtocol::Irc),
                    (445, AppProtocol::Opaque),
                    (random_port, AppProtocol::Opaque),
                ]);
                (port, protocol, network.rng.uniform_int(1..=5))
            }
        };
        if let Self::Upload { to: Some(to), .. } = self {
            (peer.addr, port) = to;
        }
        let name = (self == Self::NewPeer && network.rng.bernoulli(0.5)).then(|| network.random_domain());
        let (interval, mut time) = (network.rng.log_uniform(5.0..1200.0), start);
        for _ in 0..count {
            let Some(mut session) = Session::open(network, time, device, peer, port) else { continue };
            session.start_protocol(network, protocol, name.as_deref());
            let (request, response) = (
                if let Self::Upload { bytes, .. } = self { bytes } else { network.rng.log_uniform_int(50..=2000) },
                network.rng.log_uniform_int(50..=2000),
            );
            session.exchange(network, Client, request, response);
            time = session.close(network, CloseMode::Graceful(Client)) + network.rng.jitter(interval, 0.5);
        }
        add_label_rule(network, AttackClass::Anomaly, start..time, Some(device.addr), Some(peer.addr), Some(port));
    }
}
