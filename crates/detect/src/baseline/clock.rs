//! The time in which baselines learn and expire.

use flowwarden_common::time::{DAY, Micros};
use serde::{Deserialize, Serialize};

/// Follows the traffic's time, but never goes back and advances by at most a day at once. Baselines outlive timelines
/// and restarts, and a gap without any traffic is no evidence that a device has left.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaselineClock {
    pub now: Micros,
    /// The time of the latest observation, by the clock of its source.
    source_time: Micros,
    /// Its time on the detector's timeline; `None` after loading.
    #[serde(skip)]
    timeline_time: Option<Micros>,
}

impl BaselineClock {
    pub fn starting_at(time: Micros) -> Self {
        Self { now: time, source_time: time, timeline_time: None }
    }

    /// Advances to an observation, and returns the time that has passed.
    #[inline]
    pub fn advance(&mut self, source_time: Micros, timeline_time: Micros) -> Micros {
        let gap = match self.timeline_time.replace(timeline_time) {
            Some(previous) => timeline_time - previous,
            None => source_time.saturating_sub(self.source_time),
        };
        let elapsed = gap.clamp(0, DAY);
        (self.now, self.source_time) = (self.now.saturating_add(elapsed), source_time);
        elapsed
    }
}
