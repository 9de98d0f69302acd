//! The real primitives under the step counters. The model test supplies loom's instead.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use std::time::Duration;

use grainline::os::futex;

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
        futex::Word::from(&self.0).wait(seen, timeout);
    }

    pub fn wake_all(&self) {
        futex::wake(&self.0);
    }
}
