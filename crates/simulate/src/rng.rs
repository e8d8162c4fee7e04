//! The seeded source of every random choice.

use std::ops::{Range, RangeInclusive};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub struct SimulationRng(Xoshiro256PlusPlus);

impl SimulationRng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn next_u32(&mut self) -> u32 {
        self.0.random()
    }

    pub fn bernoulli(&mut self, probability: f64) -> bool {
        self.0.random::<f64>() < probability
    }

    pub fn uniform(&mut self, range: Range<f64>) -> f64 {
        range.start + self.0.random::<f64>() * (range.end - range.start)
    }

    /// A log-uniform sample, which suits rates, sizes and periods.
    pub fn log_uniform(&mut self, range: Range<f64>) -> f64 {
        self.uniform(range.start.ln()..range.end.ln()).exp()
    }

    /// [`Self::log_uniform`] for integers.
    pub fn log_uniform_int(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.log_uniform(f64::from(*range.start())..f64::from(*range.end()) + 1.0) as u32
    }

    pub fn uniform_int(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.random_range(range)
    }

    pub fn uniform_port(&mut self, range: RangeInclusive<u16>) -> u16 {
        self.0.random_range(range)
    }

    /// `value` with a uniform relative error of at most `jitter`.
    pub fn jitter(&mut self, value: f64, jitter: f64) -> f64 {
        value * self.uniform(1.0 - jitter..1.0 + jitter)
    }

    /// An exponential sample: the inter-arrival time of a Poisson process.
    pub fn exponential(&mut self, mean: f64) -> f64 {
        -mean * self.uniform(1e-9..1.0).ln()
    }

    pub fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    pub fn choose_weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let mut remaining = self.0.random_range(0..choices.iter().map(|(weight, _)| weight).sum::<u32>());
        let chosen =
            choices.iter().find(|(weight, _)| remaining.checked_sub(*weight).map(|rest| remaining = rest).is_none());
        chosen.expect("the draw is below the sum of the weights").1
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        rand::seq::SliceRandom::shuffle(items, &mut self.0);
    }

    pub fn random_word(&mut self, length: RangeInclusive<u32>) -> String {
        (0..self.uniform_int(length)).map(|_| char::from(self.0.random_range(b'a'..=b'z'))).collect()
    }
}
