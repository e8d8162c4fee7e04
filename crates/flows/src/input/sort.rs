//! Sorts the rows of a log that is newest first or shuffled.

use flowwarden_common::text::Thousands;

use super::reorder::ROW_TOLERANCE;
use crate::Flow;

/// The number of first rows that show whether a log is in time order.
const PROBED_ROWS: usize = 1024;
/// A log whose time falls this often among those rows is not in order. A clock step makes it fall once.
const MIN_DESCENTS: usize = 8;
/// The number of rows that are sorted at once, which take about 300 MB.
const MAX_SORTED_ROWS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum RowOrder {
    Unknown,
    Ascending,
    Unordered,
}

/// Passes the rows of an ordered log through, and sorts those of any other.
pub struct RowSorter {
    order: RowOrder,
    /// The held rows, with their input row numbers.
    rows: Vec<(Flow, u64)>,
    sorted_count: usize,
}

impl RowSorter {
    /// With `is_enabled` false, every row passes through.
    pub fn new(is_enabled: bool) -> Self {
        let order = if is_enabled { RowOrder::Unknown } else { RowOrder::Ascending };
        Self { order, rows: Vec::new(), sorted_count: 0 }
    }

    #[inline]
    pub fn push(&mut self, flow: Flow, row: u64, emit: &mut impl FnMut(Flow, u64)) {
        if self.order == RowOrder::Ascending {
            return emit(flow, row);
        }
        self.rows.push((flow, row));
        if self.rows.len() == PROBED_ROWS {
            self.decide_order(emit);
        } else if self.rows.len() == MAX_SORTED_ROWS {
            self.flush(emit);
        }
    }

    /// Decides the order from the rows so far, if there are any, and emits them if it is ascending.
    pub fn decide_order(&mut self, emit: &mut impl FnMut(Flow, u64)) {
        if self.order != RowOrder::Unknown || self.rows.is_empty() {
            return;
        }
        let count_pairs = |is_counted: fn(&Flow, &Flow) -> bool| {
            self.rows.windows(2).filter(|pair| is_counted(&pair[0].0, &pair[1].0)).count()
        };
        let descents = count_pairs(|first, second| second.end_time() < first.start - ROW_TOLERANCE.span);
        let falling = count_pairs(|first, second| second.start < first.start && second.end_time() < first.end_time());
        let rising = count_pairs(|first, second| second.start > first.start && second.end_time() > first.end_time());
        let is_newest_first = falling >= MIN_DESCENTS && falling > 2 * rising;
        if descents >= MIN_DESCENTS || is_newest_first {
            self.order = RowOrder::Unordered;
        } else {
            self.order = RowOrder::Ascending;
            self.flush(emit);
        }
    }

    /// Emits the held rows, and returns a warning about the order of the log `name` if one is needed.
    pub fn finish(mut self, name: &str, emit: &mut impl FnMut(Flow, u64)) -> Option<String> {
        self.decide_order(emit);
        self.flush(emit);
        (self.sorted_count > MAX_SORTED_ROWS).then(|| {
            format!(
                "{name} is not in time order, and was sorted {} rows at a time; slow attacks may be missed because of \
                 that order, so sort it by `ts`",
                Thousands(MAX_SORTED_ROWS as u64)
            )
        })
    }

    fn flush(&mut self, emit: &mut impl FnMut(Flow, u64)) {
        if self.order == RowOrder::Unordered {
            self.rows.sort_unstable_by_key(|(flow, row)| (flow.end_time(), flow.start, *row));
            self.sorted_count += self.rows.len();
        }
        for (flow, row) in self.rows.drain(..) {
            emit(flow, row);
        }
    }
}
