//! The clock of one source: no single record moves it far.
//!
//! A record that is far ahead of the clock, or far behind it, waits until the records after it show whether it is an
//! outlier or the clock has stepped. [`crate::Timeline`] then joins the clocks of all sources into one that never
//! steps back.

use std::collections::VecDeque;
use std::ops::AddAssign;

use flowwarden_common::text::Thousands;
use flowwarden_common::time::{DAY, Micros};

/// A longer gap between two records is never taken for a period without traffic.
pub(crate) const MAX_QUIET_GAP: Micros = 30 * DAY;
/// A file whose clock steps back by more than this holds unrelated recordings.
const MAX_BACKWARD_STEP: Micros = DAY;
/// The number of following records that must agree that a record is, or is not, too far ahead.
const MAJORITY: usize = 8;

/// What was corrected in the timestamps of the inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockCorrections {
    /// Records dated far ahead of their neighbours, which were counted at their neighbours' time.
    pub outliers: u64,
    /// Records dated far behind their neighbours, which count less in the windows that they missed.
    pub late_records: u64,
    /// Steps of a source's clock, and differences between the clocks of sources, that were bridged.
    pub steps: u64,
}

impl ClockCorrections {
    /// A sentence for each type of correction that was made.
    pub fn describe(&self) -> Vec<String> {
        let descriptions = [
            (self.outliers, "records were dated far ahead of their neighbours, and were counted at the time of those"),
            (
                self.late_records,
                "records were minutes out of time order, and counted less; attacks may be missed because of that order",
            ),
            (self.steps, "clock steps or differences between the inputs' clocks were bridged"),
        ];
        let made = descriptions.into_iter().filter(|(count, _)| *count > 0);
        made.map(|(count, description)| format!("{description} ({})", Thousands(count))).collect()
    }
}

impl AddAssign for ClockCorrections {
    fn add_assign(&mut self, other: Self) {
        self.outliers += other.outliers;
        self.late_records += other.late_records;
        self.steps += other.steps;
    }
}

/// The tolerances of a [`SourceClock`].
#[derive(Clone, Copy)]
pub(crate) struct ClockTolerance {
    /// How far a record may be from the clock without being checked against the following ones.
    pub span: Micros,
    /// The number of consecutive late records that mean that the clock has stepped back.
    pub late_run: usize,
}

/// How a record relates to the clock of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// Its timestamp stands.
    Valid,
    /// Its timestamp is too far ahead, and [`SourceClock::now`] replaces it.
    Outlier,
    /// The clock has stepped back from `from` to this record.
    SteppedBack { from: Micros, is_new_recording: bool },
}

/// What is known about the records after the queued ones.
#[derive(Clone, Copy)]
pub(crate) enum Lookahead {
    /// They can be waited for.
    Available,
    /// They cannot. A record with no follower may be this far ahead, beyond the tolerance.
    Exhausted { max_gap: Micros },
}

struct QueuedRecord<T> {
    start: Micros,
    end: Micros,
    record: T,
}

/// The running maximum of the valid start times of a source's records.
pub(crate) struct SourceClock<T> {
    tolerance: ClockTolerance,
    now: Micros,
    is_started: bool,
    queue: VecDeque<QueuedRecord<T>>,
    /// The number of consecutive late records that have left the queue.
    late_run: usize,
    /// The start time of the latest record, if it was taken for an outlier only because it had no follower.
    unconfirmed_start: Option<Micros>,
    pub corrections: ClockCorrections,
}

impl<T> SourceClock<T> {
    pub fn new(tolerance: ClockTolerance) -> Self {
        Self {
            tolerance,
            now: 0,
            is_started: false,
            queue: VecDeque::new(),
            late_run: 0,
            unconfirmed_start: None,
            corrections: ClockCorrections::default(),
        }
    }

    #[inline]
    pub fn now(&self) -> Micros {
        self.now
    }

    /// Advances to a record if it needs no check. Otherwise the caller must [`Self::push`] it.
    #[inline]
    pub fn try_advance(&mut self, start: Micros, end: Micros) -> bool {
        let is_near = start <= self.now + self.tolerance.span && !self.is_late(end);
        if !(is_near && self.is_started && self.queue.is_empty()) {
            return false;
        }
        (self.now, self.late_run, self.unconfirmed_start) = (self.now.max(start), 0, None);
        true
    }

    /// Queues a record until [`Self::pop`] can classify it.
    pub fn push(&mut self, start: Micros, end: Micros, record: T) {
        self.queue.push_back(QueuedRecord { start, end, record });
    }

    /// The first queued record and its timing, unless that depends on records that are still to come.
    pub fn pop(&mut self, lookahead: Lookahead) -> Option<(T, Timing)> {
        let &QueuedRecord { start, end, .. } = self.queue.front()?;
        let timing = if !self.is_started || start > self.now + self.tolerance.span {
            self.classify_early(start, lookahead)?
        } else if self.is_late(end) {
            self.classify_late(lookahead)?
        } else {
            self.late_run = 0;
            Timing::Valid
        };
        if timing == Timing::Valid {
            (self.now, self.is_started) = (self.now.max(start), true);
        }
        Some((self.queue.pop_front()?.record, timing))
    }

    /// Sets the clock to a time that needs no check. Returns a step back, if it is one. The queue must be empty.
    pub fn set(&mut self, time: Micros) -> Timing {
        if self.is_started && self.is_late(time) {
            return self.step_back(time);
        }
        (self.now, self.is_started) = (self.now.max(time), true);
        Timing::Valid
    }

    /// Forgets the time, so that the next record may have any timestamp. The queue must be empty.
    pub fn reset(&mut self) {
        *self = Self { corrections: self.corrections, ..Self::new(self.tolerance) };
    }

    #[inline]
    fn is_late(&self, end: Micros) -> bool {
        end < self.now - self.tolerance.span
    }

    /// A record is an outlier if most of the following ones ended before it started.
    fn classify_early(&mut self, start: Micros, lookahead: Lookahead) -> Option<Timing> {
        let (mut earlier, mut later) = (Vec::new(), 0);
        for follower in self.queue.iter().skip(1) {
            if earlier.len().max(later) == MAJORITY {
                break;
            } else if follower.end < start - self.tolerance.span {
                earlier.push(follower.start);
            } else {
                later += 1;
            }
        }
        // A follower that is late even by the present clock says nothing about this record.
        let has_no_voters = || self.queue.iter().skip(1).all(|follower| self.is_started && self.is_late(follower.end));
        let is_outlier = match lookahead {
            // Sparse traffic has many short gaps, which one follower confirms so that a pipe is not delayed.
            Lookahead::Available if earlier.is_empty() && later > 0 && self.is_started && start - self.now <= DAY => {
                false
            }
            Lookahead::Available if earlier.len().max(later) < MAJORITY => return None,
            Lookahead::Exhausted { max_gap } if has_no_voters() => {
                let is_far_from = |time: Micros| (start - time).abs() > self.tolerance.span + max_gap;
                self.is_started && is_far_from(self.now) && self.unconfirmed_start.is_none_or(is_far_from)
            }
            _ => earlier.len() > later,
        };
        self.unconfirmed_start = (is_outlier && earlier.is_empty()).then_some(start);
        self.late_run = 0;
        if !is_outlier {
            return Some(Timing::Valid);
        }
        if !self.is_started {
            earlier.sort_unstable();
            (self.now, self.is_started) = (earlier[earlier.len() / 2], true);
        }
        self.corrections.outliers += 1;
        Some(Timing::Outlier)
    }

    fn classify_late(&mut self, lookahead: Lookahead) -> Option<Timing> {
        let late_count = self.queue.iter().take_while(|queued| self.is_late(queued.end)).count();
        if self.late_run + late_count >= self.tolerance.late_run {
            // The first late record may itself be an outlier, so the run's first half sets the clock by its median.
            let mut starts: Vec<_> = self.queue.iter().take(late_count.min(MAJORITY)).map(|late| late.start).collect();
            starts.sort_unstable();
            let median = starts[starts.len() / 2];
            let first = self.queue[0].start;
            return Some(self.step_back(if (first - median).abs() <= MAX_BACKWARD_STEP { first } else { median }));
        }
        if late_count == self.queue.len() && matches!(lookahead, Lookahead::Available) {
            return None;
        }
        self.late_run += 1;
        self.corrections.late_records += 1;
        Some(Timing::Valid)
    }

    fn step_back(&mut self, time: Micros) -> Timing {
        let from = std::mem::replace(&mut self.now, time);
        self.late_run = 0;
        Timing::SteppedBack { from, is_new_recording: from - time > MAX_BACKWARD_STEP }
    }
}
