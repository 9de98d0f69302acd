//! Which exchange each of a rank's recent calls of the group went to.
//!
//! Ranks that make different calls may all be waiting, or all only sending, so that no step's data
//! shows it. Their logs do.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A rank cannot get this far ahead of one that reads it: that is more steps than a group's cached
/// exchanges hold by default.
const KEPT: usize = 256;

/// An entry is a call's number above its exchange's. Every access is sequentially consistent, so
/// that of two ranks that record and then look, one sees the other.
#[repr(C)]
pub(crate) struct CallLog {
    latest: AtomicU64,
    recent: [AtomicU64; KEPT],
}

impl Default for CallLog {
    fn default() -> Self {
        Self {
            latest: 0.into(),
            recent: std::array::from_fn(|_| 0.into()),
        }
    }
}

impl CallLog {
    pub fn latest(&self) -> u64 {
        self.latest.load(SeqCst)
    }

    /// Calls count from 1, and wrap so that they fit in a grain's flags beside MXL's own.
    pub fn next_call(&self) -> u32 {
        (self.latest() >> 32) as u32 % (u32::MAX >> 1) + 1
    }

    pub fn record(&self, call: u32, exchange: u64) {
        let entry = u64::from(call) << 32 | u64::from(exchange as u32);
        self.recent[call as usize % KEPT].store(entry, SeqCst);
        self.latest.store(entry, SeqCst);
    }

    /// Whether this rank has taken the other's latest call to another exchange.
    pub fn contradicts(&self, other: &Self) -> bool {
        let theirs = other.latest();
        let own = self.recent[(theirs >> 32) as usize % KEPT].load(SeqCst);
        own >> 32 == theirs >> 32 && own != theirs
    }
}
