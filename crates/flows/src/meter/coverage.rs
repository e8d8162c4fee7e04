//! Tracks which byte ranges of a stream have arrived.

use std::ops::Range;

const MAX_RANGES: usize = 32;

/// All bytes before `next` have arrived, and so have the out-of-order `ranges` beyond it.
#[derive(Clone, Default)]
pub struct Coverage {
    pub next: i64,
    /// Sorted and disjoint. Nearly all streams have none, so the box keeps the field to one word.
    #[expect(clippy::box_collection)]
    ranges: Option<Box<Vec<Range<i64>>>>,
}

impl Coverage {
    pub fn starting_at(next: i64) -> Self {
        Self { next, ranges: None }
    }

    #[inline]
    pub fn add(&mut self, range: Range<i64>) {
        if range.start <= self.next && self.ranges.is_none() {
            self.next = self.next.max(range.end);
            return;
        }
        let ranges = self.ranges.get_or_insert_default();
        let first = ranges.partition_point(|received| received.end < range.start);
        let after = ranges.partition_point(|received| received.start <= range.end);
        let merged = ranges[first..after].iter().fold(range, |all, one| all.start.min(one.start)..all.end.max(one.end));
        ranges.splice(first..after, [merged]);
        ranges.truncate(MAX_RANGES);
        self.skip_to(self.next, drop);
    }

    /// Advances to `end`, and calls `on_gap` with the length of each missing range that it skips.
    pub fn skip_to(&mut self, end: i64, mut on_gap: impl FnMut(i64)) {
        if let Some(ranges) = &mut self.ranges {
            let reached = ranges.partition_point(|received| received.start <= end.max(self.next));
            for received in ranges.drain(..reached) {
                if received.start > self.next {
                    on_gap(received.start - self.next);
                }
                self.next = self.next.max(received.end);
            }
            self.ranges.take_if(|ranges| ranges.is_empty());
        }
        if end > self.next {
            on_gap(end - self.next);
            self.next = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Coverage;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn gaps_equal_a_bytewise_reference(pieces in prop::collection::vec((0..200i64, 1..30i64), 0..20), end in 0..250i64) {
            let mut coverage = Coverage::default();
            pieces.iter().for_each(|&(start, length)| coverage.add(start..start + length));
            let absent = (0..end).filter(|byte| !pieces.iter().any(|&(start, length)| (start..start + length).contains(byte)));
            let (absent, mut gaps) = (Vec::from_iter(absent), Vec::new());
            coverage.skip_to(end, |length| gaps.push(length as usize));
            prop_assert_eq!(gaps, Vec::from_iter(absent.chunk_by(|a, b| a + 1 == *b).map(<[_]>::len)));
        }
    }
}
