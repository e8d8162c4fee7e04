//! Device kinds, each a weighted set of benign behaviors.

use crate::benign::{Device, cloud, computer, infrastructure, lan};
use crate::network::SimulatedNetwork;
use crate::packet::TcpStack;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceKind {
    Plug,
    Camera,
    Speaker,
    Hub,
    Controller,
    /// A small Linux board with almost no traffic.
    Board,
    Phone,
    Laptop,
    Server,
}

type Behavior = fn(&mut SimulatedNetwork, &Device);

impl DeviceKind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn choose_stack(self, network: &mut SimulatedNetwork) -> TcpStack {
        match self {
            Self::Plug | Self::Controller => {
                network.rng.choose(&[TcpStack::Embedded, TcpStack::Embedded, TcpStack::Linux])
            }
            Self::Laptop => network.rng.choose(&[TcpStack::Windows, TcpStack::Linux]),
            _ => TcpStack::Linux,
        }
    }

    /// Each behavior, with its mean number of instances per device.
    fn behaviors(self) -> Vec<(f64, Behavior)> {
        use cloud::*;
        use computer::*;
        use infrastructure::*;
        use lan::*;
        let specific: &[(f64, Behavior)] = match self {
            Self::Plug => &[
                (1.3, connect_to_cloud),
                (0.5, announce_service),
                (0.15, send_nat_keepalives),
                (0.2, poll_one_neighbor),
            ],
            Self::Camera => &[
                (1.6, connect_to_cloud),
                (0.6, send_nat_keepalives),
                (0.5, upload_clip),
                (0.35, stream_video),
                (0.5, announce_service),
                (0.1, serve_web),
            ],
            Self::Speaker => &[
                (3.5, connect_to_cloud),
                (1.0, announce_service),
                (0.4, discover_services),
                (0.5, send_request_bursts),
                (0.15, sweep_subnet),
                (0.05, trace_route),
            ],
            Self::Hub => &[
                (1.8, connect_to_cloud),
                (0.8, announce_service),
                (0.4, discover_services),
                (0.8, poll_many_neighbors),
                (0.4, send_request_bursts),
                (0.2, sweep_subnet),
                (0.2, send_telemetry),
                (0.15, serve_web),
            ],
            Self::Controller => {
                return vec![
                    (1.0, poll_controllers),
                    (0.4, send_telemetry),
                    (0.2, announce_service),
                    (0.1, sync_clock),
                    (0.1, connect_to_cloud),
                ];
            }
            Self::Board => &[(0.3, connect_to_cloud), (0.6, sync_clock), (0.2, poll_one_neighbor)],
            Self::Phone => &[
                (3.0, connect_to_cloud),
                (0.8, browse_web),
                (0.4, discover_services),
                (0.6, announce_service),
                (0.3, poll_one_neighbor),
                (0.15, sweep_subnet),
                (0.15, make_call),
                (0.2, send_request_bursts),
                (0.1, send_nat_keepalives),
            ],
            Self::Laptop => &[
                (3.0, connect_to_cloud),
                (1.2, browse_web),
                (0.8, announce_service),
                (0.3, discover_services),
                (0.25, share_files),
                (0.4, open_remote_shells),
                (0.3, check_mail),
                (0.2, upload_clip),
                (0.15, make_call),
                (0.15, trace_route),
                (0.2, poll_one_neighbor),
                (0.15, send_nat_keepalives),
            ],
            Self::Server => &[
                (1.0, connect_to_cloud),
                (0.8, serve_web),
                (0.25, resolve_recursively),
                (0.5, poll_many_neighbors),
                (0.4, open_remote_shells),
                (0.3, send_telemetry),
                (0.1, share_files),
            ],
        };
        let common: [(f64, Behavior); 4] =
            [(0.7, sync_clock), (0.25, repeat_lookups), (0.3, check_connectivity), (0.15, download_firmware)];
        specific.iter().copied().chain(common).collect()
    }

    /// Simulates all traffic of `device`.
    pub fn simulate(self, network: &mut SimulatedNetwork, device: &Device) {
        infrastructure::join_network(network, device);
        for (mean, behavior) in self.behaviors() {
            for _ in 0..mean as u32 + u32::from(network.rng.bernoulli(mean.fract())) {
                behavior(network, device);
            }
        }
    }
}

fn choose_time(network: &mut SimulatedNetwork, device: &Device) -> f64 {
    network.choose_subrange(&device.time_range, 60.0).start
}

fn poll_one_neighbor(network: &mut SimulatedNetwork, device: &Device) {
    lan::poll_neighbors(network, device, 1, false);
}

fn poll_many_neighbors(network: &mut SimulatedNetwork, device: &Device) {
    let count = network.rng.log_uniform_int(1..=12);
    lan::poll_neighbors(network, device, count, false);
}

fn poll_controllers(network: &mut SimulatedNetwork, device: &Device) {
    let count = network.rng.log_uniform_int(1..=15);
    lan::poll_neighbors(network, device, count, true);
}

fn download_firmware(network: &mut SimulatedNetwork, device: &Device) {
    let time = choose_time(network, device);
    cloud::transfer_file(network, device, time, false);
}

fn upload_clip(network: &mut SimulatedNetwork, device: &Device) {
    let time = choose_time(network, device);
    cloud::transfer_file(network, device, time, true);
}

fn stream_video(network: &mut SimulatedNetwork, device: &Device) {
    let (time, viewer) = (
        choose_time(network, device),
        if network.rng.bernoulli(0.6) {
            network.new_remote_host(device.host)
        } else {
            network.choose_neighbor(device.host)
        },
    );
    cloud::stream_media(network, device.host, viewer, time);
}

fn make_call(network: &mut SimulatedNetwork, device: &Device) {
    let (time, peer) = (choose_time(network, device), network.new_remote_host(device.host));
    if network.rng.bernoulli(0.6) {
        cloud::stream_media(network, device.host, peer, time)
    } else {
        cloud::stream_media(network, peer, device.host, time)
    }
}
