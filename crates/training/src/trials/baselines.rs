//! Learns a baseline from the start of a real capture, and checks the rest with and without simulated intrusions.

use std::path::Path;
use std::sync::Arc;

use flowwarden_common::time::{DAY, HOUR, Micros, SECOND};
use flowwarden_detect::Incident;
use flowwarden_flows::Observation;
use flowwarden_models::Model;
use flowwarden_simulate::{Intrusion, Victim, overlay_intrusion};

use super::autoencoder::Autoencoder;
use super::device::LearnedDevice;
use crate::Result;

/// The autoencoder's thresholds, as multiples of its largest training error.
pub const AUTOENCODER_MARGINS: [f32; 3] = [1.0, 2.0, 4.0];
const UPLOAD_FACTOR: u32 = 20;

/// The result of [`run_baseline_trial`].
#[derive(Clone, Debug)]
pub struct BaselineTrial {
    /// The duration of the part that was checked.
    pub days: f64,
    /// The alerts on that part without intrusions.
    pub false_alerts: Vec<Incident>,
    /// The autoencoder's number of false alerts at each of [`AUTOENCODER_MARGINS`].
    pub autoencoder_false_alerts: [usize; 3],
    /// The result for each type of intrusion.
    pub intrusions: Vec<IntrusionResult>,
}

/// How often one type of intrusion was found.
#[derive(Clone, Debug)]
pub struct IntrusionResult {
    /// A description of the type.
    pub name: &'static str,
    /// The number of attempts that the detector found.
    pub found: u64,
    /// The same for the autoencoder, at each of [`AUTOENCODER_MARGINS`].
    pub found_by_autoencoder: [u64; 3],
}

/// Learns from the first `learning_hours` of `path`, a gzipped little-endian pcap file of one healthy device, and
/// simulates each type of intrusion `attempt_count` times on the rest.
pub fn run_baseline_trial(
    model: &Arc<Model>,
    path: &Path,
    learning_hours: u32,
    attempt_count: u64,
) -> Result<BaselineTrial> {
    let device = LearnedDevice::learn(model, path, learning_hours)?;
    let (channel, split_time, end) = (&device.channel, device.test_period.start, device.test_period.end);
    let autoencoder = Autoencoder::fit(channel.device.into(), &device.learned)?;
    let healthy = device.observe_test_period(&[])?;
    // Anomalies within six hours of each other are one incident, as they are in the detector.
    let autoencoder_false_alerts = AUTOENCODER_MARGINS
        .map(|margin| autoencoder.find_anomalies(&healthy, margin).chunk_by(|a, b| b.time - a.time < 6 * HOUR).count());
    let false_alerts = device.find_alerts(healthy)?.into_iter().map(|alert| alert.incident).collect();

    let victim =
        Victim { addr: channel.device, mac: channel.mac, span: (split_time / SECOND) as f64..(end / SECOND) as f64 };
    let upload =
        |mean_bytes: u64| Intrusion::Upload { bytes: UPLOAD_FACTOR * mean_bytes as u32, to: Some(channel.peer) };
    let mut intrusions = Vec::new();
    for (name, intrusion) in [
        ("a new peer", Intrusion::NewPeer),
        ("a new service", Intrusion::NewService),
        ("20 times its mean flow, to its main peer", upload(channel.mean_flow_bytes)),
        ("20 times its mean hour, to its main peer", upload(channel.total_bytes / u64::from(learning_hours))),
    ] {
        let mut result = IntrusionResult { name, found: 0, found_by_autoencoder: [0; 3] };
        for seed in 0..attempt_count {
            let (recording, mut overlay) = (overlay_intrusion(&victim, intrusion, seed), Vec::new());
            recording.write_pcap(&mut overlay)?;
            let observations = device.observe_test_period(&overlay)?;
            let rule = &recording.rules()[0];
            let is_during = |time: Micros| {
                (rule.time_range.start..rule.time_range.end + 3600.0).contains(&((time / SECOND + 1) as f64))
            };
            let is_intrusion = |Observation { time, flow, .. }: &Observation| {
                Some(flow.resp.addr.to_ip()) == rule.dst && is_during(flow.start) && is_during(*time)
            };
            for (found, margin) in result.found_by_autoencoder.iter_mut().zip(AUTOENCODER_MARGINS) {
                *found += u64::from(autoencoder.find_anomalies(&observations, margin).into_iter().any(is_intrusion));
            }
            let alerts = device.find_alerts(observations)?;
            result.found +=
                u64::from(alerts.iter().any(|alert| Some(alert.incident.dst.addr) == rule.dst && is_during(alert.at)));
        }
        intrusions.push(result);
    }
    Ok(BaselineTrial {
        days: (end - split_time) as f64 / DAY as f64,
        false_alerts,
        autoencoder_false_alerts,
        intrusions,
    })
}
