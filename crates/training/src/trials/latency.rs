//! The time from the start of a fast attack to its first alert.

use std::sync::Arc;

use flowwarden_common::time::{SECOND, to_seconds};
use flowwarden_detect::Detector;
use flowwarden_models::Model;
use flowwarden_simulate::{Attack, ScenarioConfig};

use crate::Result;
use crate::scenario::SensorView;

/// The attacks that can be fast.
pub const FAST_ATTACKS: [Attack; 4] = [Attack::FloodIn, Attack::FloodOut, Attack::PortScan, Attack::Spread];
/// Disjoint from the seeds of training.
const FIRST_SEED: u64 = 8 << 48;

/// Simulates `attack` in `network_count` networks. Returns the latency in seconds for each in which it is fast, in
/// ascending order, with infinity for a miss. An attack is fast if its first ten seconds have 200 flows or 5,000
/// packets.
pub fn measure_alert_latencies(model: &Arc<Model>, attack: Attack, network_count: u64) -> Result<Vec<f32>> {
    let mut latencies = Vec::new();
    for seed in FIRST_SEED..FIRST_SEED + network_count {
        let config = ScenarioConfig {
            seed,
            devices: Some(2),
            hours: Some(0.3),
            attacks: Some(vec![attack]),
            outage: Some(false),
            ..ScenarioConfig::default()
        };
        let recording = config.record();
        let observations = SensorView::Capture.read_observations(&recording)?;
        let start = (recording.rules()[0].time_range.start * 1e6) as i64;
        let (mut flow_count, mut packet_count) = (0, 0);
        for observation in &observations {
            if observation.previous.is_none() && (start..start + 10 * SECOND).contains(&observation.flow.start) {
                flow_count += 1;
                packet_count += observation.new_packets();
            }
        }
        if flow_count >= 200 || packet_count >= 5000 {
            let alerts = Detector::new(model.clone())?.find_alerts(observations);
            let first_alert = alerts.iter().find(|alert| alert.at >= start);
            latencies.push(first_alert.map_or(f32::INFINITY, |alert| to_seconds(alert.at - start)));
        }
    }
    latencies.sort_by(f32::total_cmp);
    Ok(latencies)
}
