//! A cache-line-aligned buffer of floats.

use std::ops::{Deref, DerefMut};

const CACHE_LINE_BYTES: usize = 64;

/// A growable array of floats that is aligned to a cache line, so that no vector load spans two lines.
#[derive(Debug, Default)]
pub(crate) struct AlignedBuffer {
    storage: Vec<f32>,
    start: usize,
    len: usize,
}

impl AlignedBuffer {
    pub fn zeros(len: usize) -> Self {
        let storage = vec![0.0; len + CACHE_LINE_BYTES / size_of::<f32>()];
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES / size_of::<f32>();
        Self { storage, start, len }
    }

    /// Sets the length and returns the slice. The contents are preserved unless the buffer is reallocated, which zeroes
    /// them.
    pub fn resize(&mut self, len: usize) -> &mut [f32] {
        if self.start + len > self.storage.len() {
            *self = Self::zeros(len);
        }
        self.len = len;
        self
    }
}

impl Deref for AlignedBuffer {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for AlignedBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.len]
    }
}
