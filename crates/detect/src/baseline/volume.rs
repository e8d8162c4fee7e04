//! Upload volume limits, learned from a device's hourly peaks.

use flowwarden_common::time::{HOUR, Micros, to_seconds};
use flowwarden_flows::{Flow, Observation, Protocol};
use serde::{Deserialize, Serialize};

/// The number of hourly peaks kept.
const PEAK_COUNT: usize = 8;
/// The minimum and maximum ratio of the limit to the highest peak.
const LIMIT_FACTOR_RANGE: (f32, f32) = (2.0, 5.0);
/// The odds against a period as long as the learning period exceeding the limit by chance.
const EXCEEDANCE_ODDS: f32 = 25.0;
/// The minimum limit, unless there are enough peaks and the maximum factor gives a lower one.
const MIN_UPLOAD_BYTES: f32 = 20_000.0;
/// The absolute minimum limit, which covers a TLS handshake with client certificates.
const HANDSHAKE_BYTES: f32 = 4_000.0;

/// The highest hourly maxima.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peaks {
    /// In descending order, each with its hour since the epoch.
    peaks: Vec<(f32, i64)>,
    /// The first and the latest hour that was learned from.
    span: (i64, i64),
}

impl Peaks {
    pub fn learn(&mut self, bytes: f32, time: Micros) {
        let (peaks, hour) = (&mut self.peaks, time / HOUR);
        self.span = (if peaks.is_empty() { hour } else { self.span.0 }, hour);
        if bytes < 1.0 || peaks.get(PEAK_COUNT - 1).is_some_and(|lowest| bytes <= lowest.0) {
            return;
        }
        match peaks.iter_mut().find(|peak| peak.1 == hour) {
            Some(peak) => peak.0 = peak.0.max(bytes),
            None => peaks.push((bytes, hour)),
        }
        peaks.sort_by(|a, b| b.0.total_cmp(&a.0));
        peaks.truncate(PEAK_COUNT);
    }

    pub fn highest(&self) -> f32 {
        self.peaks.first().map_or(0.0, |peak| peak.0)
    }

    /// Whether there are enough peaks to estimate their spread, over a period long enough to include a daily job.
    pub fn has_enough_samples(&self) -> bool {
        self.peaks.len() >= PEAK_COUNT && self.span.1.saturating_sub(self.span.0) >= 24
    }

    /// The largest volume that is not a departure.
    ///
    /// Peaks that are close together, such as a camera's fixed-length clips, are unlikely to double; scattered ones
    /// are. Their mean log excess over the lowest is Hill's estimator of the tail index.
    fn compute_limit(&self) -> f32 {
        let max_limit = LIMIT_FACTOR_RANGE.1 * self.highest();
        let Some((lowest, above)) = self.peaks.split_last().filter(|_| self.has_enough_samples()) else {
            return max_limit.max(MIN_UPLOAD_BYTES);
        };
        let tail_index = above.iter().map(|peak| (peak.0 / lowest.0).ln()).sum::<f32>() / above.len() as f32;
        (EXCEEDANCE_ODDS.powf(tail_index).max(LIMIT_FACTOR_RANGE.0) * self.highest())
            .max(MIN_UPLOAD_BYTES)
            .min(max_limit)
            .max(HANDSHAKE_BYTES)
    }

    /// Whether `bytes` exceeds the limit multiplied by `limit_factor`.
    pub fn is_limit_exceeded(&self, bytes: f32, limit_factor: impl Fn() -> f32) -> bool {
        bytes > HANDSHAKE_BYTES.max(self.highest())
            && bytes > self.compute_limit()
            && bytes > self.compute_limit() * limit_factor()
    }
}

/// The bytes that a device has sent, decayed with a time constant of one hour.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HourlyBytes {
    bytes: f32,
    updated_at: Micros,
}

impl HourlyBytes {
    /// Adds the new bytes of `observation`, and returns the total.
    pub fn add(&mut self, observation: &Observation, now: Micros) -> f32 {
        let (flow, previous) = (&observation.flow, observation.previous.unwrap_or_default());
        let new = (estimate_sent_payload(flow)
            - estimate_payload(flow.protocol, previous.orig_ip_bytes, previous.orig_packets))
        .max(0.0);
        let decay = (-to_seconds((now - self.updated_at).max(0)) / to_seconds(HOUR)).exp();
        *self = Self {
            bytes: self.bytes * decay + scale_to_hour(new, flow.duration.unwrap_or(0) - previous.duration),
            updated_at: now,
        };
        self.bytes
    }
}

/// The payload sent, scaled to one hour for a longer flow, since a long-lived connection's total grows without bound.
pub fn compute_hourly_upload(flow: &Flow) -> f32 {
    scale_to_hour(estimate_sent_payload(flow), flow.duration.unwrap_or(0))
}

fn scale_to_hour(bytes: f32, duration: Micros) -> f32 {
    bytes * to_seconds(HOUR) / to_seconds(duration.max(HOUR))
}

fn estimate_sent_payload(flow: &Flow) -> f32 {
    estimate_payload(flow.protocol, flow.orig.ip_bytes.unwrap_or(0), flow.orig.packets.unwrap_or(0))
}

/// IP bytes minus typical header sizes, which works for every input format. Pure acknowledgements count as zero.
fn estimate_payload(protocol: Protocol, ip_bytes: u64, packets: u64) -> f32 {
    ip_bytes.saturating_sub(packets.saturating_mul(if protocol == Protocol::TCP { 52 } else { 28 })) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learn_limit(values: impl Iterator<Item = (f32, Micros)>) -> f32 {
        let mut peaks = Peaks::default();
        values.for_each(|(bytes, time)| peaks.learn(bytes, time));
        peaks.compute_limit()
    }

    #[test]
    fn the_limit_is_narrow_only_for_close_peaks_of_more_than_a_day() {
        let steady = |peak: f32, gap| learn_limit((0..50).map(|n| (peak - n as f32, n * gap)));
        assert_eq!([steady(1e6, HOUR), steady(1e6, HOUR / 4)], [2e6, 5e6]);
        assert_eq!([steady(1000.0, HOUR), steady(1000.0, HOUR / 4), steady(100.0, HOUR)], [5e3, 2e4, 4e3]);
        assert_eq!(learn_limit((0..30).map(|n| (1e6 / 1.5_f32.powi(n as i32), n * HOUR))), 5e6);
    }
}
