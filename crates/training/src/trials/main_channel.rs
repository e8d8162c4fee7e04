//! Finds the device of a capture, by its busiest channel to the Internet.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use flowwarden_flows::Observation;

/// The outbound channel with the most bytes sent.
pub struct MainChannel {
    pub device: Ipv4Addr,
    pub mac: [u8; 6],
    pub peer: (IpAddr, u16),
    pub mean_flow_bytes: u64,
    /// The device's bytes on all channels.
    pub total_bytes: u64,
}

pub fn find_main_channel(observations: &[Observation]) -> Option<MainChannel> {
    let get_new_bytes = |observation: &Observation| {
        observation.flow.orig.ip_bytes.unwrap_or(0) - observation.previous.unwrap_or_default().orig_ip_bytes
    };
    let get_peer = |Observation { flow, .. }: &Observation| (flow.resp.addr.to_ip(), flow.resp.port);
    let mut channel_bytes = BTreeMap::<_, u64>::new();
    for observation @ Observation { flow, .. } in observations {
        if flow.orig.local && !flow.resp.local && flow.history.starts_with('S') {
            let key = (flow.orig.addr.to_ip(), flow.orig.mac.map_or([2; 6], |mac| mac.0), get_peer(observation));
            *channel_bytes.entry(key).or_default() += get_new_bytes(observation);
        }
    }
    let ((IpAddr::V4(device), mac, peer), bytes) = channel_bytes.into_iter().max_by_key(|(_, bytes)| *bytes)? else {
        return None;
    };
    let flows =
        observations.iter().filter(|observation| observation.previous.is_none() && get_peer(observation) == peer);
    let of_device = observations.iter().filter(|observation| observation.flow.orig.addr.to_ip() == device);
    let (mean_flow_bytes, total_bytes) = (bytes / flows.count() as u64, of_device.map(get_new_bytes).sum());
    Some(MainChannel { device, mac, peer, mean_flow_bytes, total_bytes })
}
