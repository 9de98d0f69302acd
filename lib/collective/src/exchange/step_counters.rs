//! The counts of steps by which ranks on a node hand slots to each other, and how they sleep on them.
//!
//! Each only grows and has one writer, and is called a cursor. `tests/it/model.rs` compiles
//! this file against loom, which is why all that it needs comes from `super::atomics`.

use std::time::Duration;

use super::atomics::{AtomicU32, AtomicU64, Futex, Ordering, SLOTS, fence};

/// How many steps of a flow are readable, and a stamp for each that is in the ring.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Published {
    steps: AtomicU64,
    stamps: [AtomicU64; SLOTS],
}

impl Published {
    /// Call after the slot's last write, then notify.
    pub fn publish(&self, step: u64, slot: usize, stamp: u64) {
        self.stamps[slot].store(stamp, Ordering::Relaxed);
        // Pairs with the acquire in `stamp`.
        self.steps.store(step + 1, Ordering::Release);
    }

    /// The stamp of a step once it is published. The slot may be read until it is released.
    pub fn stamp(&self, step: u64, slot: usize) -> Option<u64> {
        // Pairs with the release in `publish`.
        (self.steps.load(Ordering::Acquire) > step)
            .then(|| self.stamps[slot].load(Ordering::Relaxed))
    }
}

/// How many steps of a flow one consumer has finished reading.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Released(AtomicU64);

impl Released {
    /// Call after the last read of every step below `steps`, then notify.
    pub fn release(&self, steps: u64) {
        // Pairs with the acquire in `steps`.
        self.0.store(steps, Ordering::Release);
    }

    pub fn steps(&self) -> u64 {
        // Pairs with the release in `release`.
        self.0.load(Ordering::Acquire)
    }

    /// Whether this consumer lets the writer of a ring of `depth` slots open `step`.
    pub fn admits(&self, step: u64, depth: u64) -> bool {
        step < depth || self.steps() > step - depth
    }
}

/// How many of a rank's threads are asleep, or about to be.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Sleepers(AtomicU32);

/// The word on which others sleep until its rank moves a cursor.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Notifier(Futex);

impl Notifier {
    /// Call after moving cursors. Makes no system call unless one of `ranks` sleeps.
    pub fn notify<'a>(&self, mut ranks: impl Iterator<Item = &'a Sleepers>) {
        // Pairs with the fence in `sleep`: either the sleeper sees the cursor or we see the sleeper.
        fence(Ordering::SeqCst);
        if ranks.any(|sleepers| sleepers.0.load(Ordering::Relaxed) > 0) {
            // Pairs with the acquire in `sleep`: who sees the new value sees the cursor too.
            self.0.word().fetch_add(1, Ordering::Release);
            self.0.wake_all();
        }
    }

    /// Sleeps until the next notification or `timeout` passes, unless `ready` already holds.
    pub fn sleep(&self, own: &Sleepers, timeout: Duration, ready: impl FnOnce() -> bool) {
        own.0.fetch_add(1, Ordering::Relaxed);
        // Pairs with the fence in `notify`.
        fence(Ordering::SeqCst);
        let seen = self.0.word().load(Ordering::Acquire);
        if !ready() {
            self.0.wait(seen, timeout);
        }
        own.0.fetch_sub(1, Ordering::Relaxed);
    }
}
