//! Sleeping on a word that other processes can wake.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

use crate::time::{saturating_nanos, timespec};

/// Sleeps while `word` holds `seen`, for at most `timeout`. It may return early for no reason.
pub fn futex_wait(word: &AtomicU32, seen: u32, timeout: Duration) {
    // Every outcome (woken, changed, signalled, timed out) sends the caller back to its own test.
    let _ = futex::wait(
        word,
        Flags::empty(),
        seen,
        Some(&timespec(saturating_nanos(timeout))),
    );
}

/// Wakes every sleeper on `word`, in any process. A read-only mapping is enough.
#[inline]
pub fn futex_wake(word: &AtomicU32) {
    // It fails only for a bad address, which a reference rules out.
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}
