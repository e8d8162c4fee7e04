//! Moves real command channels, tunnels and miners onto a real device that has a baseline.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowwarden_common::time::{HOUR, Micros};
use flowwarden_detect::IncidentKind;
use flowwarden_flows::{Addr, Mac, Observation};
use flowwarden_models::Model;

use super::device::LearnedDevice;
use crate::Result;
use crate::truth::{TruthRow, read_truth};

const QUIET_KINDS: [IncidentKind; 3] = [IncidentKind::CommandAndControl, IncidentKind::Tunnel, IncidentKind::Mining];
/// The time from the end of the learning period to the start of an attack.
const ATTACK_DELAY: Micros = 5 * HOUR;

/// What became of one attack on one device.
#[derive(Clone, Debug)]
pub struct ReaddressedAttack {
    /// The capture that it came from.
    pub file: String,
    /// The highest severity, which is the lowest number, of the alerts on its flows; `None` if it was missed.
    pub severity: Option<u8>,
}

/// Learns from the first `learning_hours` of `device_capture`, and then adds each quiet attack of the directories
/// `attack_directories` in turn to the rest. An attack keeps only the flows between its host and its peers.
pub fn run_readdressing_trial(
    model: &Arc<Model>,
    device_capture: &Path,
    learning_hours: u32,
    attack_directories: &[PathBuf],
) -> Result<Vec<ReaddressedAttack>> {
    let device = LearnedDevice::learn(model, device_capture, learning_hours)?;
    let (healthy, mut results) = (device.observe_test_period(&[])?, Vec::new());
    for directory in attack_directories {
        for row in read_truth(directory)?.iter().filter(|row| QUIET_KINDS.iter().any(|kind| kind.name() == row.kind)) {
            let attack = readdress_attack(row, row.read_observations(directory)?, &device);
            let mut observations = [&healthy[..], &attack].concat();
            observations.sort_by_key(|observation| observation.time);
            let alerts = device.find_alerts(observations)?;
            let incidents = alerts.iter().map(|alert| &alert.incident).filter(|incident| {
                let hosts = [incident.src.addr, incident.dst.addr];
                attack.iter().any(|Observation { flow, .. }| {
                    [&flow.orig, &flow.resp].iter().all(|side| hosts.contains(&side.addr.to_ip()))
                })
            });
            results.push(ReaddressedAttack {
                file: row.file.clone(),
                severity: incidents.map(|incident| incident.severity).min(),
            });
        }
    }
    Ok(results)
}

fn readdress_attack(row: &TruthRow, mut observations: Vec<Observation>, device: &LearnedDevice) -> Vec<Observation> {
    observations.retain(|observation| row.matches(&observation.flow));
    let first_start = observations.iter().map(|observation| observation.flow.start).min().unwrap_or(0);
    let shift = device.test_period.start + ATTACK_DELAY - first_start;
    for Observation { time, flow, .. } in &mut observations {
        (*time, flow.start) = (*time + shift, flow.start + shift);
        for side in [&mut flow.orig, &mut flow.resp] {
            // A peer's MAC address is from another network, and would be reported as a new device.
            side.mac = None;
            if row.host == Some(side.addr.to_ip()) {
                side.addr = Addr::from(std::net::IpAddr::V4(device.channel.device));
                (side.mac, side.local, side.name, side.name_source) = (Some(Mac(device.channel.mac)), true, None, None);
            }
        }
    }
    observations.retain(|observation| observation.time < device.test_period.end);
    observations
}
