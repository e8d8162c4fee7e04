//! The mapping from a column's values to one-byte bin codes.

use super::SplitRule;
use super::coded::{BLOCK_ROWS, ByteTest};

/// The maximum number of thresholds or categories per column. With the last bin and the missing code, that makes 256
/// codes.
pub(super) const MAX_THRESHOLDS: usize = 254;

/// The bins of one column. Code 0 is a missing value, or a category that is not listed.
#[derive(Clone, Debug)]
pub(super) struct BinMapper {
    /// The thresholds, or the listed categories, in ascending order.
    pub thresholds: Vec<f32>,
    /// Whether a code is 1 plus the index in `thresholds`, rather than 1 plus the number of smaller `thresholds`.
    pub is_categorical: bool,
}

/// Returns the distinct non-missing values in ascending order, each with its count.
fn count_distinct(values: impl Iterator<Item = f32>) -> Vec<(f32, usize)> {
    // Integer keys sort faster than floats, and most values of flow features are zero.
    let key = |bits: i32| bits ^ (((bits >> 31) as u32) >> 1) as i32;
    let mut keys = vec![0; values.size_hint().1.unwrap_or(0) + 1];
    let (mut key_count, mut zero_count) = (0, 0);
    for value in values {
        keys[key_count] = key(value.to_bits() as i32);
        key_count += usize::from(value != 0.0 && !value.is_nan());
        zero_count += usize::from(value == 0.0);
    }
    keys.truncate(key_count);
    keys.sort_unstable();
    let mut value_counts: Vec<_> =
        keys.chunk_by(|a, b| a == b).map(|run| (f32::from_bits(key(run[0]) as u32), run.len())).collect();
    if zero_count > 0 {
        value_counts.insert(value_counts.partition_point(|run| run.0 < 0.0), (0.0, zero_count));
    }
    value_counts
}

impl BinMapper {
    /// Fits bins of about equal frequency. A value that is frequent enough to fill a bin gets its own.
    pub fn fit_numeric(values: impl Iterator<Item = f32>) -> Self {
        let value_counts = count_distinct(values);
        let boundaries_for = |target_size: usize| {
            let mut bin_size = 0;
            value_counts.windows(2).filter(move |pair| {
                bin_size += pair[0].1;
                let is_full = bin_size >= target_size || pair[1].1 >= target_size;
                bin_size *= usize::from(!is_full);
                is_full
            })
        };
        let (mut low, mut high) = (1, value_counts.iter().map(|run| run.1).sum::<usize>() / (MAX_THRESHOLDS / 2) + 1);
        while low < high {
            let target_size = low.midpoint(high);
            if boundaries_for(target_size).nth(MAX_THRESHOLDS).is_some() {
                low = target_size + 1
            } else {
                high = target_size
            }
        }
        let midpoint = |below: f32, above: f32| Some(below.midpoint(above)).filter(|&m| m < above).unwrap_or(below);
        let thresholds = boundaries_for(low).take(MAX_THRESHOLDS).map(|pair| midpoint(pair[0].0, pair[1].0)).collect();
        Self { thresholds, is_categorical: false }
    }

    /// Fits one bin to each of the most frequent categories.
    pub fn fit_categorical(values: impl Iterator<Item = f32>) -> Self {
        let mut value_counts = count_distinct(values);
        value_counts.sort_by_key(|run| std::cmp::Reverse(run.1));
        let mut thresholds: Vec<f32> = value_counts.into_iter().take(MAX_THRESHOLDS).map(|run| run.0).collect();
        thresholds.sort_by(f32::total_cmp);
        Self { thresholds, is_categorical: true }
    }

    /// Adds the thresholds that earlier trees use. If the total would exceed the limit, some of this mapper's are
    /// dropped.
    pub fn merge(mut self, earlier: &Self) -> Self {
        self.thresholds.retain(|threshold| !earlier.thresholds.contains(threshold));
        let (own_count, capacity) =
            (self.thresholds.len(), self.thresholds.len().min(MAX_THRESHOLDS - earlier.thresholds.len()));
        self.thresholds = (0..capacity)
            .map(|index| self.thresholds[index * own_count / capacity])
            .chain(earlier.thresholds.iter().copied())
            .collect();
        self.thresholds.sort_by(f32::total_cmp);
        self
    }

    /// The number of codes.
    pub fn code_count(&self) -> usize {
        self.thresholds.len() + if self.is_categorical { 1 } else { 2 }
    }

    /// Encodes up to [`BLOCK_ROWS`] values. A linear scan of the thresholds vectorizes, so it is faster than a binary
    /// search.
    #[inline(always)]
    pub fn encode(&self, values: &[f32], codes: &mut [u8; BLOCK_ROWS]) {
        const LANES: usize = 64;
        if values.len() < 8 {
            return codes.iter_mut().zip(values).for_each(|(code, &value)| *code = self.encode_value(value));
        }
        for (values, codes) in values.chunks(LANES).zip(codes.as_chunks_mut::<LANES>().0) {
            let x: [f32; LANES] = values.try_into().unwrap_or_else(|_| {
                let mut padded = [0.0; LANES];
                padded[..values.len()].copy_from_slice(values);
                padded
            });
            let mut found = [0_u32; LANES];
            if self.is_categorical {
                for (&level, code) in self.thresholds.iter().zip(1..) {
                    found.iter_mut().zip(&x).for_each(|(found, &x)| *found = if x == level { code } else { *found });
                }
            } else {
                found.iter_mut().zip(&x).for_each(|(found, x)| *found = u32::from(!x.is_nan()));
                for &threshold in &self.thresholds {
                    // Keeps the compiler from vectorizing over the thresholds instead of the rows.
                    let threshold = std::hint::black_box(threshold);
                    found.iter_mut().zip(&x).for_each(|(found, &x)| *found += u32::from(x > threshold));
                }
            }
            codes.iter_mut().zip(found).for_each(|(code, found)| *code = found as u8);
        }
    }

    fn encode_value(&self, value: f32) -> u8 {
        let below = self.thresholds.partition_point(|&threshold| threshold < value);
        let is_known = if self.is_categorical { self.thresholds.get(below) == Some(&value) } else { !value.is_nan() };
        if is_known { below as u8 + 1 } else { 0 }
    }

    /// The threshold that sends codes up to `code` left, or the category that has `code`.
    pub fn get_threshold(&self, code: u8) -> f32 {
        self.thresholds.get(usize::from(code) - 1).copied().unwrap_or(f32::INFINITY)
    }

    /// The test on codes that is equivalent to `rule` at `threshold` on values.
    pub fn make_test(&self, rule: SplitRule, threshold: f32) -> ByteTest {
        ByteTest::new(rule, self.encode_value(threshold))
    }
}
