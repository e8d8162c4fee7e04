//! Infers the day/month order of dates such as `01/02/2024` from the other dates in the column.

use flowwarden_common::dates::{FieldOrder, TIME_FORMAT_HINT, swap_day_and_month};

use crate::{Error, Result};

/// The date orders that were observed in a column, as a bit set.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DateOrderSet(u8);

impl DateOrderSet {
    pub fn insert(&mut self, order: FieldOrder) {
        self.0 |= 1 << order as u8;
    }

    pub fn merge(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// Corrects the `times` that were ambiguous and therefore parsed day first. If no date determines the order, both
    /// interpretations must sort the rows identically, which is all that a split needs.
    pub fn resolve_ambiguous(self, times: &mut [f64]) -> Result<()> {
        let has = |order: FieldOrder| self.0 >> order as u8 & 1 == 1;
        let swap_day_month = |time: f64| swap_day_and_month(time).unwrap_or(time);
        match [FieldOrder::Ambiguous, FieldOrder::DayFirst, FieldOrder::MonthFirst, FieldOrder::Fixed].map(has) {
            [false, ..] | [true, true, false, _] => return Ok(()),
            [true, false, true, false] => {
                times.iter_mut().for_each(|time| *time = swap_day_month(*time));
                return Ok(());
            }
            [true, false, false, false] => {
                let mut sorted = times.to_vec();
                sorted.sort_unstable_by(f64::total_cmp);
                if sorted.into_iter().map(swap_day_month).is_sorted() {
                    return Ok(());
                }
            }
            _ => {}
        }
        Err(Error::Invalid(format!(
            "the time column has dates like 01/02/2024, and no value determines whether the day or the month comes first\n  {TIME_FORMAT_HINT}"
        )))
    }
}
