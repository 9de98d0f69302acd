//! Counts heap allocations made by Rust code. A C library's `malloc` is not seen.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

static IN_PROCESS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    // Constant and without a destructor, so that using it never allocates.
    static ON_THREAD: Cell<u64> = const { Cell::new(0) };
}

/// The system allocator with a counter.
#[derive(Debug)]
pub struct CountingAllocator;

fn record() {
    IN_PROCESS.fetch_add(1, Ordering::Relaxed);
    ON_THREAD.set(ON_THREAD.get() + 1);
}

// SAFETY: every call goes to the system allocator unchanged, and counting cannot unwind.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record();
        // SAFETY: the caller keeps this method's contract, which is also `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record();
        // SAFETY: as in `alloc`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record();
        // SAFETY: as in `alloc`; the block came from `System`.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `work` and counts the calling thread's allocations.
pub fn on_this_thread<T>(work: impl FnOnce() -> T) -> (T, u64) {
    count(|| ON_THREAD.get(), work)
}

/// Runs `work` and counts every thread's allocations.
pub fn in_process<T>(work: impl FnOnce() -> T) -> (T, u64) {
    count(|| IN_PROCESS.load(Ordering::Relaxed), work)
}

fn count<T>(counter: impl Fn() -> u64, work: impl FnOnce() -> T) -> (T, u64) {
    let before = counter();
    let result = work();
    (result, counter() - before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_are_counted() {
        assert_eq!(on_this_thread(|| 1 + 1), (2, 0));
        let boxes = || std::hint::black_box((Box::new(1), Box::new(2)));
        assert_eq!(on_this_thread(boxes).1, 2);
    }
}
