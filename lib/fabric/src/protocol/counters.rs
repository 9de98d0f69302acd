//! A flow's counters, shared between its handle and the thread that drives the link.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use grainline::FlowId;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::status::{End, FlowState, FlowStatus, Path};

/// A part of what the owner of a lossless flow has asked to send.
pub(crate) enum Order {
    Bytes(Range<usize>),
    /// Ends the list of bytes for this grain.
    Grain(u64),
}

#[derive(Default)]
pub(crate) struct Counts {
    pub status: FlowStatus,
    last_media: Option<Instant>,
    /// In a lossless flow, every index below these has left the source ring, is in the replica, and
    /// is done with there.
    pub sent: u64,
    pub delivered: u64,
    pub released: u64,
    pub orders: VecDeque<Order>,
    /// The owner has taken the final counts, so nothing more may be published.
    pub is_stopped: bool,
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

    fn has_ended(&self) -> bool {
        matches!(self.status.state, FlowState::Ended(_))
    }
}

pub(crate) struct Counters {
    /// What the two ends call the flow.
    pub flow: FlowId,
    counts: Mutex<Counts>,
    changed: Condvar,
}

impl Counters {
    pub fn new(flow: FlowId, path: Path) -> Self {
        let mut counts = Counts::default();
        counts.status.path = Some(path);
        Self {
            flow,
            counts: Mutex::new(counts),
            changed: Condvar::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock()
    }

    /// Makes a change that someone may be waiting for.
    pub fn update<T>(&self, change: impl FnOnce(&mut Counts) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// The counts, unless the flow is stopped. Stopping waits for whoever holds them.
    pub fn unless_stopped(&self) -> Option<MutexGuard<'_, Counts>> {
        Some(self.lock()).filter(|counts| !counts.is_stopped)
    }

    pub fn status(&self) -> FlowStatus {
        let counts = self.lock();
        FlowStatus {
            idle: counts.last_media.map(|at| at.elapsed()),
            ..counts.status.clone()
        }
    }

    pub fn start(&self, peer_path: Option<Path>) {
        self.lock().status.peer_path = peer_path;
        self.set_state(FlowState::Flowing);
    }

    pub fn set_too_slow(&self, is_too_slow: bool) {
        self.set_state(match is_too_slow {
            true => FlowState::TooSlow,
            false => FlowState::Flowing,
        });
    }

    pub fn end(&self, reason: End) {
        self.set_state(FlowState::Ended(reason));
    }

    /// The first reason for an end stays.
    fn set_state(&self, state: FlowState) {
        self.update(|counts| {
            if !counts.has_ended() {
                counts.status.state = state;
            }
        });
    }

    /// Waits until `is_done`, the flow's end or the timeout, and gives the counts as they are then.
    pub fn wait(
        &self,
        timeout: Duration,
        is_done: impl Fn(&Counts) -> bool,
    ) -> MutexGuard<'_, Counts> {
        let mut counts = self.lock();
        let goes_on = |counts: &mut Counts| !is_done(counts) && !counts.has_ended();
        self.changed.wait_while_for(&mut counts, goes_on, timeout);
        counts
    }
}
