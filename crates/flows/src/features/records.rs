//! The context records of each host, pair and channel.
//!
//! Windowed counts decay exponentially: in the one-minute window an event has the weight `exp(-age / minute)`. That
//! needs one number per count at any rate, and has no window boundaries that depend on absolute time.

use flowwarden_common::time::{DAY, HOUR, MINUTE, Micros};
use serde::{Deserialize, Serialize};

use super::summary::ReplyEvidence;

/// The factor by which a count in each window decays over some interval.
#[derive(Clone, Copy)]
pub struct DecayFactors {
    pub minute: f32,
    pub hour: f32,
}

impl DecayFactors {
    pub const ZERO: Self = Self { minute: 0.0, hour: 0.0 };

    #[inline]
    pub fn from_elapsed(elapsed: Micros) -> Self {
        Self { minute: compute_decay(elapsed, MINUTE), hour: compute_decay(elapsed, HOUR) }
    }
}

#[inline]
pub fn compute_decay(elapsed: Micros, window: Micros) -> f32 {
    let x = elapsed as f32 * (1.0 / window as f32);
    match x {
        ..0.05 => 1.0 - x * (1.0 - x * (0.5 - x * (1.0 / 6.0))),
        ..20.0 => (-x).exp(),
        _ => 0.0,
    }
}

/// The counters of one window, or one observation's increments to them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowCounters {
    pub flows: f32,
    /// The flows whose outcome is known.
    pub with_outcome: f32,
    pub failed: f32,
    pub packets: f32,
}

impl WindowCounters {
    #[inline]
    pub fn scale(self, factor: f32) -> Self {
        Self {
            flows: self.flows * factor,
            with_outcome: self.with_outcome * factor,
            failed: self.failed * factor,
            packets: self.packets * factor,
        }
    }

    #[inline]
    pub fn add(&mut self, decay: f32, new: Self) {
        let old = self.scale(decay);
        *self = Self {
            flows: old.flows + new.flows,
            with_outcome: old.with_outcome + new.with_outcome,
            failed: old.failed + new.failed,
            packets: old.packets + new.packets,
        };
    }

    #[inline]
    pub fn failed_share(self) -> f32 {
        super::fill::compute_ratio(self.failed, self.with_outcome)
    }
}

/// The counters that every record has.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    pub first_seen: Micros,
    last_seen: Micros,
    pub minute: WindowCounters,
    pub hour: WindowCounters,
}

impl Activity {
    /// Advances the record to `now` and returns the decay since its last update.
    #[inline]
    pub fn advance(&mut self, now: Micros, is_new: bool, flow_start: Micros) -> DecayFactors {
        let decay = if is_new { DecayFactors::ZERO } else { DecayFactors::from_elapsed(now - self.last_seen) };
        self.first_seen = if is_new { flow_start } else { self.first_seen.min(flow_start) };
        self.last_seen = now;
        decay
    }

    pub fn idle_time(&self, now: Micros) -> Micros {
        now - self.last_seen
    }

    /// Seconds since it was first seen, up to a day.
    pub fn age_seconds(&self, now: Micros) -> f32 {
        flowwarden_common::time::to_seconds((now - self.first_seen).clamp(0, DAY))
    }
}

/// A decaying count of distinct members, such as hosts. Each member's weight decays from when it was last seen, so a
/// repeated member adds only the weight that it had lost.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DistinctCount {
    pub minute: f32,
    pub hour: f32,
}

impl DistinctCount {
    #[inline]
    pub fn add(&mut self, own_decay: DecayFactors, member_decay: DecayFactors, weight: DecayFactors) {
        self.minute = self.minute * own_decay.minute + (1.0 - member_decay.minute) * weight.minute;
        self.hour = self.hour * own_decay.hour + (1.0 - member_decay.hour) * weight.hour;
    }
}

/// The moving mean and mean absolute deviation of a value's logarithm, over about its last eight samples.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MovingAverage {
    count: u8,
    mean: f32,
    spread: f32,
}

impl MovingAverage {
    #[inline]
    pub fn add(&mut self, value: f32) {
        let (value, previous_count) = (value.ln(), f32::from(self.count));
        self.count = (self.count + 1).min(8);
        if previous_count > 0.0 {
            self.spread += ((value - self.mean).abs() - self.spread) / previous_count;
        }
        self.mean += (value - self.mean) / f32::from(self.count);
    }

    pub fn value(&self) -> f32 {
        if self.count > 0 { self.mean.exp() } else { f32::NAN }
    }

    pub fn spread(&self) -> f32 {
        if self.count > 2 { self.spread } else { f32::NAN }
    }
}

/// A saturating vote on whether replies are visible: positive if recent flows showed replies, negative if they only
/// implied them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ReplyVisibility(i8);

impl ReplyVisibility {
    #[inline]
    pub fn record(&mut self, reply: ReplyEvidence, orig_hidden: bool) {
        match reply {
            ReplyEvidence::Seen | ReplyEvidence::Reset if !orig_hidden => {
                self.0 = if self.0 == -1 { 1 } else { (self.0 + 1).min(4) }
            }
            ReplyEvidence::Implied => self.0 = if self.0 == 1 { -1 } else { (self.0 - 1).max(-4) },
            _ => {}
        }
    }

    pub fn are_replies_visible(self) -> Option<bool> {
        (self.0 != 0).then_some(self.0 > 0)
    }
}

/// The flows from one host to one port of another.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelStats {
    pub activity: Activity,
    pub totals: super::ChannelTotals,
    pub last_start: Micros,
    pub failing_since: Micros,
    pub failure_run: u32,
    pub flows_day: f32,
    pub periods_day: f32,
    pub exchanges: f32,
    pub exchanges_hour: f32,
    /// The exchanges whose first payload was seen, and those of them with a recognized service.
    pub inspected: f32,
    pub recognized: f32,
    pub gap: MovingAverage,
    pub size: MovingAverage,
    pub duration: MovingAverage,
}

/// The flows from one host to another.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PairStats {
    pub activity: Activity,
    pub ports: DistinctCount,
    pub visibility: ReplyVisibility,
}

/// The flows from one host to one port anywhere, or from anywhere to one host.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FanStats {
    pub activity: Activity,
    pub hosts: DistinctCount,
}

/// The flows from one host.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceStats {
    pub activity: Activity,
    pub hosts: DistinctCount,
    pub ports: DistinctCount,
    pub channels: DistinctCount,
    pub failed_channels: f32,
    pub outbound: f32,
    pub named: f32,
    pub lookups: f32,
    pub unknown_names: f32,
    pub exchanges: f32,
    pub ever_named: bool,
    /// Whether it has been counted as a local device.
    pub is_device: bool,
    pub visibility: ReplyVisibility,
}
