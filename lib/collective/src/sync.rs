//! The real primitives under the cursor protocol. The model test supplies loom's instead.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use grainline::raw::{futex_wait, futex_wake};

pub(crate) use crate::spec::MAX_DEPTH as SLOTS;

/// A futex word in memory that processes share.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Futex(AtomicU32);

impl Futex {
    pub fn word(&self) -> &AtomicU32 {
        &self.0
    }

    /// May return early for any reason; callers test their condition again.
    pub fn wait(&self, seen: u32, timeout: Duration) {
        futex_wait(&self.0, seen, timeout);
    }

    pub fn wake_all(&self) {
        futex_wake(&self.0);
    }
}

/// Locks a mutex, also after a panic elsewhere: teardown must still run.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
