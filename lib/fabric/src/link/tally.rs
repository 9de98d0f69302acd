//! A flow's counters, shared between its handle and the thread that drives the link.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use grainline::FlowId;

use super::status::{End, FlowState, FlowStatus, Path};

/// Locks a mutex whose contents stay usable after a panic elsewhere.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A part of what the owner of a lossless flow has asked to send.
pub(crate) enum Order {
    Bytes(Range<usize>),
    /// Ends the list of bytes for this grain.
    Grain(u64),
}

#[derive(Default)]
pub(crate) struct Counts {
    pub status: FlowStatus,
    pub last_media: Option<Instant>,
    /// In a lossless flow, every index below these has left the source ring, is in the replica, and
    /// is done with there.
    pub sent: u64,
    pub delivered: u64,
    pub released: u64,
    pub orders: VecDeque<Order>,
    /// The owner has taken the final counts, so nothing more may be published.
    pub is_stopped: bool,
    waiters: usize,
}

impl Counts {
    pub fn count_media(&mut self, head: u64, grains: u64, bytes: usize, now: Instant) {
        self.status.head = Some(head);
        self.status.grains += grains;
        self.status.bytes += bytes as u64;
        self.last_media = Some(now);
    }

    pub fn count_loss(&mut self, lost: u64) {
        self.status.lost = self.status.lost.saturating_add(lost);
    }
}

pub(crate) struct Tally {
    /// What the two ends call the flow.
    pub flow: FlowId,
    counts: Mutex<Counts>,
    changed: Condvar,
}

impl Tally {
    pub fn new(flow: FlowId, path: Path) -> Self {
        let mut counts = Counts::default();
        counts.status.path = Some(path);
        Self {
            flow,
            counts: Mutex::new(counts),
            changed: Condvar::new(),
        }
    }

    pub fn read(&self) -> MutexGuard<'_, Counts> {
        lock(&self.counts)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Counts) -> T) -> T {
        let mut counts = lock(&self.counts);
        let result = change(&mut counts);
        // Notifying is a system call even when nobody waits.
        if counts.waiters > 0 {
            self.changed.notify_all();
        }
        result
    }

    /// Says whether the change was made.
    pub fn update_unless_stopped(&self, change: impl FnOnce(&mut Counts)) -> bool {
        self.update(|counts| (!counts.is_stopped).then(|| change(counts)).is_some())
    }

    pub fn status(&self) -> FlowStatus {
        let counts = self.read();
        FlowStatus {
            idle: counts.last_media.map(|at| at.elapsed()),
            ..counts.status.clone()
        }
    }

    pub fn start(&self, peer_path: Option<Path>) {
        self.update(|counts| {
            counts.status.state = FlowState::Flowing;
            counts.status.peer_path = peer_path;
        });
    }

    /// The first reason stays.
    pub fn end(&self, reason: End) {
        self.update(|counts| {
            if !matches!(counts.status.state, FlowState::Ended(_)) {
                counts.status.state = FlowState::Ended(reason);
            }
        });
    }

    /// Waits until `is_done`, the flow's end or the timeout, and gives the counts as they are then.
    pub fn wait(
        &self,
        timeout: Duration,
        is_done: impl Fn(&Counts) -> bool,
    ) -> MutexGuard<'_, Counts> {
        let mut counts = lock(&self.counts);
        counts.waiters += 1;
        let goes_on = |counts: &mut Counts| {
            !is_done(counts) && !matches!(counts.status.state, FlowState::Ended(_))
        };
        let (mut counts, _) = self
            .changed
            .wait_timeout_while(counts, timeout, goes_on)
            .unwrap_or_else(PoisonError::into_inner);
        counts.waiters -= 1;
        counts
    }
}
