//! Per-thread heap accounting.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes that this thread has allocated and not freed, and the peak of that number.
    static ALLOCATED_AND_PEAK_BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

/// The system allocator with a per-thread byte count. A program must install it to get memory metrics.
pub struct CountingAllocator;

#[inline]
fn record_change(change: isize) {
    let (allocated, peak) = ALLOCATED_AND_PEAK_BYTES.get();
    ALLOCATED_AND_PEAK_BYTES.set((allocated.wrapping_add(change), peak.max(allocated.wrapping_add(change))));
}

// SAFETY: every call is forwarded unchanged to the system allocator, and counting does not allocate.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_change(layout.size().cast_signed());
        // SAFETY: guaranteed by the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record_change(layout.size().cast_signed());
        // SAFETY: guaranteed by the caller.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record_change(size.cast_signed() - layout.size().cast_signed());
        // SAFETY: guaranteed by the caller.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        record_change(-layout.size().cast_signed());
        // SAFETY: guaranteed by the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes that this thread has allocated, relative to an arbitrary origin.
pub(super) fn get_allocated_bytes() -> isize {
    ALLOCATED_AND_PEAK_BYTES.get().0
}

/// Returns the result of `operation` and this thread's peak allocation while it ran.
pub(super) fn measure_peak_bytes<T>(operation: impl FnOnce() -> T) -> (T, isize) {
    ALLOCATED_AND_PEAK_BYTES.set((get_allocated_bytes(), get_allocated_bytes()));
    (operation(), ALLOCATED_AND_PEAK_BYTES.get().1)
}
