//! Summary statistics of a series of integers.

/// The sums are exact, so adding a sample needs no division and the variance suffers no cancellation.
#[derive(Clone, Copy, Default)]
pub struct Statistics {
    sum: i64,
    square_sum: u64,
    count: u32,
    min: i32,
    max: i32,
}

impl Statistics {
    /// Adds a length, or a time in microseconds. It is clamped to 32 bits, which exceeds every timeout.
    #[inline]
    pub fn add(&mut self, sample: i64) {
        let sample = sample.clamp(i32::MIN.into(), i32::MAX.into());
        let (square_sum, narrow) = ((sample * sample) as u64, sample as i32);
        *self = self.merge(&Self { sum: sample, square_sum, count: 1, min: narrow, max: narrow });
    }

    /// The statistics of both series.
    #[inline]
    pub fn merge(&self, other: &Self) -> Self {
        match (self.count, other.count) {
            (0, _) => *other,
            (_, 0) => *self,
            _ => Self {
                sum: self.sum.saturating_add(other.sum),
                square_sum: self.square_sum.saturating_add(other.square_sum),
                count: self.count.saturating_add(other.count),
                min: self.min.min(other.min),
                max: self.max.max(other.max),
            },
        }
    }

    /// Each statistic of an empty series is 0.
    pub fn count(&self) -> f64 {
        self.count.into()
    }

    pub fn sum(&self) -> f64 {
        self.sum as f64
    }

    pub fn min(&self) -> f64 {
        self.min.into()
    }

    pub fn max(&self) -> f64 {
        self.max.into()
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.count().max(1.0)
    }

    /// The sample variance, with the divisor n - 1.
    pub fn variance(&self) -> f64 {
        if self.min == self.max {
            return 0.0;
        }
        let scaled = i128::from(self.count) * i128::from(self.square_sum) - i128::from(self.sum).pow(2);
        scaled.max(0) as f64 / (self.count() * (self.count() - 1.0))
    }

    pub fn standard_deviation(&self) -> f64 {
        self.variance().sqrt()
    }
}
