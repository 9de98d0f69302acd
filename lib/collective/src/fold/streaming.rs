//! Moves bytes that are not in this core's caches.
//!
//! Fetching ahead in software carries on across the page boundaries at which the processor's
//! prefetcher stops, and stores that bypass the cache need not read the lines that they overwrite.

const LINE: usize = 64;
/// The size of a buffer from which writing it through the cache does more harm than good.
pub(crate) const BYPASS_FROM: usize = 8 << 20;
/// How far ahead of its reads a loop fetches.
pub(super) const AHEAD: usize = 2048;

/// Starts to fetch the `len` bytes that lie [`AHEAD`] of `from`, which need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch(from: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..len / LINE {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(AHEAD + line * LINE).cast()) };
    }
}

/// Copies past the cache. Call [`finish`] before the bytes are used or published.
///
/// # Safety
///
/// Both are valid for `len` bytes and do not overlap. 16 divides `len` and the address `to`.
#[inline(always)]
pub(super) unsafe fn store(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promises.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for piece in 0..len / 16 {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            _mm_stream_si128(
                to.add(piece * 16).cast(),
                _mm_loadu_si128(from.add(piece * 16).cast()),
            );
        }
        #[cfg(not(target_arch = "x86_64"))]
        to.copy_from_nonoverlapping(from, len);
    }
}

/// Orders the stores of [`store`] before all later ones.
pub(super) fn finish() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Copies without filling the cache with the destination.
///
/// # Safety
///
/// Both are valid for `len` bytes, and they do not overlap.
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    let head = to.align_offset(LINE).min(len);
    let tail = len - (len - head) % LINE;
    // SAFETY: the three stretches make up `len`, and the middle one is whole aligned lines.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        for start in (head..tail).step_by(LINE) {
            prefetch(from.add(start), LINE);
            store(to.add(start), from.add(start), LINE);
        }
        to.add(tail)
            .copy_from_nonoverlapping(from.add(tail), len - tail);
    }
    finish();
}
