//! Which channel to advance next, and when.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Instant;

/// The channels that have something to do, so that a turn costs nothing for the others.
#[derive(Default)]
pub(super) struct Schedule {
    due: VecDeque<u32>,
    later: BinaryHeap<Reverse<(Instant, u32)>>,
}

/// What the [`Schedule`] already has for a channel.
#[derive(Default)]
pub(super) struct Scheduled {
    due: bool,
    later: Option<Instant>,
}

impl Scheduled {
    /// Notes that the channel has its turn.
    pub fn begin_turn(&mut self, now: Instant) {
        self.due = false;
        self.later.take_if(|at| *at <= now);
    }
}

impl Schedule {
    /// Makes room for this many channels, so that none is made while media flows.
    pub fn reserve(&mut self, channels: usize) {
        self.due.reserve(channels);
        self.later.reserve(4 * channels);
    }

    pub fn add(&mut self, channel: u32, scheduled: &mut Scheduled) {
        if !std::mem::replace(&mut scheduled.due, true) {
            self.due.push_back(channel);
        }
    }

    pub fn add_at(&mut self, channel: u32, scheduled: &mut Scheduled, at: Instant) {
        if scheduled.later.is_none_or(|scheduled| at < scheduled) {
            scheduled.later = Some(at);
            self.later.push(Reverse((at, channel)));
        }
    }

    /// The channel whose turn is next.
    pub fn next(&mut self, now: Instant) -> Option<u32> {
        let is_late = self.deadline().is_some_and(|at| at <= now);
        if is_late {
            self.later.pop().map(|Reverse((_, channel))| channel)
        } else {
            self.due.pop_front()
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.later.peek().map(|&Reverse((at, _))| at)
    }
}
