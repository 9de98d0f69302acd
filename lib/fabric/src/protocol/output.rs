//! What the protocol asks of whoever drives it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use grainline_ofi::Segment;

use super::record::{Queue, Record};
use crate::link::status::Event;

/// The most flows on one link.
pub(crate) const MAX_FLOWS: usize = 4096;
/// How soon to look again at a device copy that is under way.
pub(super) const COPY_POLL: Duration = Duration::from_micros(20);
/// The part of a grain header that belongs to applications, and the padding that some of them use.
/// The last 32 bytes of the header hold an opaque grain's length, which travels apart.
pub(super) const USER_DATA: std::ops::Range<usize> = 28..4096;
pub(super) const PADDING: std::ops::Range<usize> = 4096..8160;

/// One RMA write, for any lane.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub channel: u32,
    /// Travels as the write's immediate data.
    pub ticket: u32,
    pub local: Segment,
    pub remote_address: u64,
    pub key: u64,
}

/// Records for the peer and events for the owner.
#[derive(Default)]
pub(crate) struct Output {
    pub records: Queue,
    /// Whether the peer is waiting for any of the records.
    pub is_urgent: bool,
    pub events: VecDeque<Event>,
}

impl Output {
    pub fn send(&mut self, record: &Record<'_>) {
        self.records.push(record);
        self.is_urgent = true;
    }

    /// Queues a record that can wait for the next urgent one.
    pub fn send_later(&mut self, record: &Record<'_>) {
        self.records.push(record);
    }
}

/// The channels that have something to do, so that a turn costs nothing for the others.
#[derive(Default)]
pub(super) struct Agenda {
    due: VecDeque<u32>,
    later: BinaryHeap<Reverse<(Instant, u32)>>,
}

/// What the [`Agenda`] already has for a channel.
#[derive(Default)]
pub(super) struct Listed {
    due: bool,
    later: Option<Instant>,
}

impl Listed {
    /// Notes that the channel is being attended to.
    pub fn attend(&mut self, now: Instant) {
        self.due = false;
        self.later.take_if(|at| *at <= now);
    }
}

impl Agenda {
    /// Makes room for this many channels, so that none is made while media flows.
    pub fn reserve(&mut self, channels: usize) {
        self.due.reserve(channels);
        self.later.reserve(4 * channels);
    }

    pub fn add(&mut self, channel: u32, listed: &mut Listed) {
        if !std::mem::replace(&mut listed.due, true) {
            self.due.push_back(channel);
        }
    }

    pub fn add_at(&mut self, channel: u32, listed: &mut Listed, at: Instant) {
        if listed.later.is_none_or(|listed| at < listed) {
            listed.later = Some(at);
            self.later.push(Reverse((at, channel)));
        }
    }

    /// The next channel to attend to.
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
