//! One monotonic time for the observations of all sources.
//!
//! Each source has an offset from its own clock to the timeline. When its clock steps back, or differs from that of
//! another source, the offset changes and the timeline continues. Windows and timeouts use the timeline; every time
//! that is shown or stored is converted back to the source's clock.

use flowwarden_common::time::{DAY, MAX_TIMESTAMP, MINUTE, Micros};
use serde::{Deserialize, Serialize};

use crate::clock::MAX_QUIET_GAP;
use crate::{Flow, Observation};

/// Sources may differ by this much and share one clock. Zeek writes a row up to five minutes after its flow ends.
pub(crate) const MAX_SOURCE_DELAY: Micros = 6 * MINUTE;
/// The timeline advances by this much over a longer gap than [`MAX_QUIET_GAP`], so that every incident closes.
const CAPPED_GAP: Micros = 2 * DAY;

/// A time on the timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AlignedTime {
    /// The time. It never decreases.
    pub now: Micros,
    /// The timeline's time minus the source's.
    pub offset: Micros,
}

impl AlignedTime {
    /// The start of `flow` on the timeline, which is never after [`Self::now`].
    #[inline]
    pub fn align_start(self, flow: &Flow) -> Micros {
        (flow.start + self.offset).min(self.now)
    }

    /// The end of `flow` on the timeline, which is never after [`Self::now`].
    #[inline]
    pub fn align_end(self, flow: &Flow) -> Micros {
        (flow.end_time() + self.offset).min(self.now)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct SourceOffset {
    offset: Micros,
    /// The source's time and offset before its latest step back, until it has passed that time again.
    before_step: Option<(Micros, Micros)>,
}

/// Aligns the clocks of sources.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    now: Option<Micros>,
    /// By [`Observation::source`].
    sources: Vec<Option<SourceOffset>>,
    latest_source: u8,
    /// The timeline's time minus the source's at the latest observation, including that observation's delay.
    latest_offset: Micros,
    /// Whether the timeline advances in real time, so that a long gap cannot be a period without traffic.
    #[serde(skip)]
    is_live: bool,
    #[serde(skip)]
    step_count: u64,
}

impl Timeline {
    /// The latest time, with the offset of the latest source. `None` before the first observation.
    pub fn now(&self) -> Option<AlignedTime> {
        let source = self.sources.get(usize::from(self.latest_source)).copied().flatten()?;
        Some(AlignedTime { now: self.now?, offset: source.offset })
    }

    /// The number of times that an offset has changed.
    pub fn step_count(&self) -> u64 {
        self.step_count
    }

    /// Advances to `observation`, and returns its time.
    #[inline]
    pub fn align(&mut self, observation: &Observation) -> AlignedTime {
        let (time, index) = (observation.time, usize::from(observation.source));
        let previous = self.now.unwrap_or(time);
        let offset = match self.sources.get(index) {
            Some(&Some(SourceOffset { offset, before_step: None }))
                if (time + offset - previous).abs() <= MAX_SOURCE_DELAY =>
            {
                offset
            }
            _ => self.update_offset(index, time, previous),
        };
        let now = previous.max(time + offset);
        (self.now, self.latest_source) = (Some(now), observation.source);
        self.latest_offset = now - time;
        AlignedTime { now, offset }
    }

    /// Advances without traffic to `time`, by the clock of the latest observation's source.
    pub fn tick(&mut self, time: Micros) -> Option<AlignedTime> {
        let now = self.now?;
        self.is_live = true;
        // A tick extrapolates the latest observation, so it is never far ahead unless it is damaged.
        self.now = Some((time + self.latest_offset).clamp(now, now + DAY));
        self.now()
    }

    /// Starts a new timeline, for an unrelated recording.
    pub fn reset(&mut self) {
        *self = Self { step_count: self.step_count, ..Self::default() };
    }

    #[cold]
    fn update_offset(&mut self, index: usize, time: Micros, now: Micros) -> Micros {
        self.sources.resize(self.sources.len().max(index + 1), None);
        let is_new = self.sources[index].is_none();
        let source = self.sources[index].get_or_insert_default();
        let (old_offset, gap) = (source.offset, time + source.offset - now);
        let passed_step = source.before_step.take_if(|(step_time, _)| time >= *step_time - MAX_SOURCE_DELAY);
        if gap < -MAX_SOURCE_DELAY {
            *source = SourceOffset { offset: now - time, before_step: Some((now - old_offset, old_offset)) };
        } else if gap > MAX_SOURCE_DELAY {
            // A clock that was set back and is corrected returns to its old offset.
            let offset = passed_step.map_or(old_offset, |(_, offset)| offset.max(now - time));
            source.offset = match time + offset - now {
                // The second bound keeps repeated steps from overflowing the time.
                _ if is_new || now > 64 * MAX_TIMESTAMP => now - time,
                gap if self.is_live && gap > DAY => now - time,
                gap if gap > MAX_QUIET_GAP => now + CAPPED_GAP - time,
                _ => offset,
            };
        }
        self.step_count += u64::from(source.offset != old_offset);
        source.offset
    }
}
