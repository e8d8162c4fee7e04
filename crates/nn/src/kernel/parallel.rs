//! Parallel loops that fall back to the current thread when the work would not amortize the scheduling overhead.

use std::marker::PhantomData;

use rayon::prelude::*;

/// The minimum cost of a parallel loop, in element-wise float operations: about 20 microseconds.
const MIN_PARALLEL_COST: usize = 100_000;

/// Runs `task` for each index below `task_count`. `cost` estimates their total time in element-wise float operations.
pub(crate) fn parallel_for(task_count: usize, cost: usize, task: &(dyn Fn(usize) + Sync)) {
    if task_count < 2 || cost < MIN_PARALLEL_COST || rayon::current_num_threads() == 1 {
        (0..task_count).for_each(task);
    } else {
        (0..task_count).into_par_iter().for_each(task);
    }
}

/// Runs `task` on each chunk of `data`, with the chunk's index.
#[allow(unsafe_code)]
pub(crate) fn parallel_for_chunks(
    data: &mut [f32],
    chunk_len: usize,
    cost: usize,
    task: &(dyn Fn(usize, &mut [f32]) + Sync),
) {
    let len = data.len();
    let shared = SharedSlice::new(data);
    parallel_for(len.div_ceil(chunk_len), cost, &|index| {
        // SAFETY: each index is visited once, and chunks do not overlap.
        task(index, unsafe { shared.slice_mut(index * chunk_len, chunk_len.min(len - index * chunk_len)) });
    });
}

/// A slice that several threads write concurrently, in disjoint ranges.
pub(crate) struct SharedSlice<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

#[allow(unsafe_code)]
// SAFETY: every access is in unsafe code, which guarantees that ranges in concurrent use do not overlap.
unsafe impl Sync for SharedSlice<'_> {}

#[allow(unsafe_code)]
impl<'a> SharedSlice<'a> {
    #[inline(always)]
    pub fn new(data: &'a mut [f32]) -> Self {
        Self { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// Returns the address of a range, after checking that the range is in bounds.
    #[inline(always)]
    pub fn get_pointer(&self, start: usize, len: usize) -> *mut f32 {
        assert!(len <= self.len && start <= self.len - len);
        self.start.wrapping_add(start)
    }

    /// # Safety
    /// No overlapping range may be in use during the lifetime of the returned slice.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn slice_mut(&self, start: usize, len: usize) -> &mut [f32] {
        // SAFETY: the range is bounds-checked, and the caller guarantees exclusive access.
        unsafe { std::slice::from_raw_parts_mut(self.get_pointer(start, len), len) }
    }
}
