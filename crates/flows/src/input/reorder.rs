//! Converts log rows, which are only roughly ordered, into observations in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use flowwarden_common::time::{DAY, MINUTE, Micros};

use crate::clock::{ClockTolerance, Lookahead, MAX_QUIET_GAP, SourceClock, Timing};
use crate::timeline::MAX_SOURCE_DELAY;
use crate::{ClockCorrections, Flow, Observation, OutputMode, ReadSettings, Sink};

pub(super) const ROW_TOLERANCE: ClockTolerance = ClockTolerance { span: MAX_SOURCE_DELAY + MINUTE, late_run: 16 };
const MAX_PENDING_ROWS: usize = 32_768;

/// Converts finished flows into observations.
///
/// Rows are buffered briefly and emitted in the order of their end times. An observation's time is the running maximum
/// of those, so a row that arrives later still does not move it back. It steps back only with the source's clock.
pub struct ReorderBuffer {
    settings: ReadSettings,
    /// Follows the start times. It queues rows with their input row numbers.
    clock: SourceClock<(Flow, u64)>,
    /// The end time, input row number and slot in `rows` of each pending row.
    pending: BinaryHeap<Reverse<(Micros, u64, usize)>>,
    rows: Vec<Flow>,
    free_slots: Vec<usize>,
    emitted_time: Micros,
    row_count: u64,
    /// The number of the first row of each file.
    first_rows: Vec<u64>,
}

impl ReorderBuffer {
    /// Creates an empty buffer.
    pub fn new(settings: ReadSettings) -> Self {
        Self {
            settings,
            clock: SourceClock::new(ROW_TOLERANCE),
            pending: BinaryHeap::new(),
            rows: Vec::new(),
            free_slots: Vec::new(),
            emitted_time: 0,
            row_count: 0,
            first_rows: Vec::new(),
        }
    }

    /// The latest valid start time of any flow.
    pub fn now(&self) -> Micros {
        self.clock.now()
    }

    /// What has been corrected in the rows' timestamps.
    pub fn clock_corrections(&self) -> ClockCorrections {
        self.clock.corrections
    }

    /// Adds the next flow of the input.
    pub fn push(&mut self, flow: Flow, sink: &mut dyn Sink) {
        self.row_count += 1;
        self.push_row(flow, self.row_count - 1, sink);
    }

    /// Starts the next file, whose rows are numbered from `first_row`.
    pub(super) fn start_input(&mut self, first_row: u64) {
        self.first_rows.push(first_row);
    }

    /// Adds the flow of input row `row`.
    #[inline]
    pub(super) fn push_row(&mut self, mut flow: Flow, row: u64, sink: &mut dyn Sink) {
        for side in [&mut flow.orig, &mut flow.resp] {
            side.local = self.settings.local.contains(side.addr, || side.local);
        }
        let (start, end) = (flow.start, flow.end_time());
        if self.settings.mode == OutputMode::Records {
            self.emit_row(end, flow, row, sink);
        } else if self.clock.try_advance(start, end) {
            self.insert(end, flow, row, sink);
        } else {
            self.clock.push(start, end, (flow, row));
            self.drain_clock(Lookahead::Available, sink);
        }
    }

    /// Emits every row. A live input calls this when it has read all that there is. The clock may have advanced by
    /// `elapsed`, the real time since [`Self::now`] last changed.
    pub fn flush(&mut self, elapsed: Duration, sink: &mut dyn Sink) {
        let max_gap = elapsed.as_micros().min(MAX_QUIET_GAP as u128) as Micros;
        self.drain_clock(Lookahead::Exhausted { max_gap }, sink);
        self.release_all(self.clock.now() + ROW_TOLERANCE.span + max_gap, sink);
    }

    /// Passes on the rows that wait for followers, at the end of a file.
    pub(super) fn end_input(&mut self, sink: &mut dyn Sink) {
        self.drain_clock(Lookahead::Exhausted { max_gap: MAX_QUIET_GAP }, sink);
    }

    /// Emits every row and resets the clock. The next row may have any timestamp.
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        self.end_input(sink);
        self.release_all(self.clock.now() + DAY, sink);
        self.clock.reset();
        self.emitted_time = 0;
    }

    fn drain_clock(&mut self, lookahead: Lookahead, sink: &mut dyn Sink) {
        while let Some(((flow, row), timing)) = self.clock.pop(lookahead) {
            if let Timing::SteppedBack { from, is_new_recording } = timing {
                self.release_all(from + if is_new_recording { DAY } else { ROW_TOLERANCE.span }, sink);
                self.emitted_time = 0;
                if is_new_recording {
                    sink.restart();
                }
            }
            let end = if timing == Timing::Outlier { self.clock.now() } else { flow.end_time() };
            self.insert(end, flow, row, sink);
        }
    }

    #[inline]
    fn insert(&mut self, end: Micros, flow: Flow, row: u64, sink: &mut dyn Sink) {
        let slot = self.free_slots.pop().unwrap_or(self.rows.len());
        self.pending.push(Reverse((end, row, slot)));
        match self.rows.get_mut(slot) {
            Some(row) => *row = flow,
            None => self.rows.push(flow),
        }
        let until = self.clock.now() - MAX_SOURCE_DELAY;
        while self.pending.peek().is_some_and(|first| first.0.0 <= until || self.pending.len() > MAX_PENDING_ROWS) {
            self.release_first(self.clock.now() + DAY, sink);
        }
    }

    fn release_all(&mut self, max_time: Micros, sink: &mut dyn Sink) {
        while !self.pending.is_empty() {
            self.release_first(max_time, sink);
        }
    }

    /// A row that ends after `max_time` has a wrong duration, and does not advance the time.
    #[inline]
    fn release_first(&mut self, max_time: Micros, sink: &mut dyn Sink) {
        let Some(Reverse((end, row, slot))) = self.pending.pop() else { return };
        self.free_slots.push(slot);
        self.clock.corrections.outliers += u64::from(end > max_time);
        let flow = std::mem::take(&mut self.rows[slot]);
        self.emitted_time = self.emitted_time.max(if end > max_time { flow.start.min(max_time) } else { end });
        self.emit_row(self.emitted_time, flow, row, sink);
    }

    #[inline]
    fn emit_row(&self, time: Micros, flow: Flow, row: u64, sink: &mut dyn Sink) {
        let input = self.first_rows.partition_point(|&first_row| first_row <= row).saturating_sub(1) as u32;
        sink.on_observation(Observation { row: Some(row), input, ..Observation::from_finished_flow(time, flow) });
    }
}
