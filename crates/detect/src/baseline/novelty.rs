//! The history of a behaviour that first appeared after its device was learned.

use flowwarden_common::time::{DAY, HOUR, MINUTE, Micros, to_seconds};
use flowwarden_flows::Observation;
use serde::{Deserialize, Serialize};

use super::drift::LASTING_DAYS;
use super::profile::Departure;
use crate::display;

/// A departure counts as evidence for this long after it is first reported.
pub const REPORTING_WINDOW: Micros = 6 * HOUR;
/// A reported departure can be reported again after it has been absent for this long.
const NOVELTY_TIMEOUT: Micros = 14 * DAY;
/// A channel lasts once it has this age, and this many packets have gone each way.
const LASTING_AGE: Micros = 10 * MINUTE;
const LASTING_PACKETS: u64 = 30;
/// A faster channel is a media stream or a transfer, such as a camera's first live view.
const MAX_CONTROL_BYTES_PER_SECOND: f32 = 5000.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NoveltyState {
    flows: f32,
    pub last_seen: Micros,
    #[serde(rename = "told")]
    reported_at: Option<Micros>,
    /// The number of days on which it was seen, and the start of the latest of them.
    days: (u32, Micros),
    /// The start of its first flow with payload in both directions.
    answered_since: Option<Micros>,
    /// The packets and the IP bytes of such flows: originator's and responder's.
    packets: [u64; 2],
    bytes: [u64; 2],
    /// What its first report said.
    pub description: String,
    /// For an upload, the largest size.
    pub max_bytes: u64,
}

/// What one more observation of a behaviour leads to.
pub struct NoveltyUpdate {
    pub is_reported: bool,
    /// Whether it has just become a drift.
    pub is_drift: bool,
    /// A description, if it is a lasting channel that should notify.
    pub lasting: Option<String>,
}

impl NoveltyState {
    pub fn add(&mut self, observation: &Observation, departure: &Departure, now: Micros) -> NoveltyUpdate {
        if now - self.last_seen > if self.reported_at.is_some() { NOVELTY_TIMEOUT } else { REPORTING_WINDOW } {
            *self = Self::default();
        }
        (self.last_seen, self.max_bytes) = (now, self.max_bytes.max(departure.bytes));
        self.flows += f32::from(observation.previous.is_none());
        self.count_exchange(observation, now);
        let is_new_day = now - self.days.1 >= DAY;
        if is_new_day {
            self.days = (self.days.0 + 1, now);
        }
        let is_drift = is_new_day && self.days.0 == LASTING_DAYS && self.reported_at.is_some();
        // One long connection is as much evidence as several short ones.
        let lasting = departure.is_suspect_channel.then(|| self.describe_lasting(now)).flatten();
        let is_long = observation.flow.duration > Some(HOUR / 2) || lasting.is_some();
        if self.flows >= departure.min_flows as f32 || is_long || departure.min_flows == 1 {
            self.reported_at.get_or_insert(now);
        }
        let is_reported = self.reported_at.is_some_and(|reported_at| now - reported_at < REPORTING_WINDOW);
        NoveltyUpdate { is_reported, is_drift, lasting }
    }

    fn count_exchange(&mut self, Observation { flow, previous, .. }: &Observation, now: Micros) {
        let (previous, sides) = (previous.unwrap_or_default(), [&flow.orig, &flow.resp]);
        if sides.iter().any(|side| side.bytes == Some(0) || side.packets.unwrap_or(0) == 0) {
            return;
        }
        self.answered_since.get_or_insert(now - flow.duration.unwrap_or(0).min(DAY));
        let before = [(previous.orig_packets, previous.orig_ip_bytes), (previous.resp_packets, previous.resp_ip_bytes)];
        for (index, (side, (packets, bytes))) in sides.into_iter().zip(before).enumerate() {
            self.packets[index] = self.packets[index].saturating_add(side.packets.unwrap_or(0).saturating_sub(packets));
            self.bytes[index] = self.bytes[index].saturating_add(side.ip_bytes.unwrap_or(0).saturating_sub(bytes));
        }
    }

    fn describe_lasting(&self, now: Micros) -> Option<String> {
        let age = now - self.answered_since?;
        let is_slow = self.bytes.iter().all(|&bytes| bytes as f32 <= MAX_CONTROL_BYTES_PER_SECOND * to_seconds(age));
        let is_lasting = age >= LASTING_AGE && self.packets.iter().all(|&packets| packets >= LASTING_PACKETS);
        (is_lasting && is_slow).then(|| {
            let [sent, received] = self.bytes.map(display::format_bytes);
            format!("the peer answers: {sent} sent and {received} received in {}", display::format_duration(age))
        })
    }
}
