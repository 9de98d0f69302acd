//! A limit on the memory that one input may take. libFuzzer's own needs a sanitizer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const FOR_ANY_INPUT: usize = 4 << 20;
/// A JSON object of one short key takes a whole tree node, and a check holds several copies.
const FOR_EACH_BYTE: usize = 1024;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, counted.
pub struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let held = HELD.fetch_add(layout.size(), Relaxed) + layout.size();
        PEAK.fetch_max(held, Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Panics if `check` holds more memory at once than an input of `len` bytes justifies.
pub fn within_limit<T>(len: usize, check: impl FnOnce() -> T) {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    check();
    let taken = PEAK.load(Relaxed).saturating_sub(before);
    assert!(
        taken <= FOR_ANY_INPUT + FOR_EACH_BYTE * len,
        "an input of {len} bytes took {taken} bytes of memory"
    );
}
