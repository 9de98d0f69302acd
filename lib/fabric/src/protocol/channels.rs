//! An end's channels, and which of them to advance next. A turn costs nothing for the idle ones.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::mem;
use std::time::Instant;

use grainline::FlowId;

struct Entry<C> {
    channel: C,
    is_due: bool,
    due_at: Option<Instant>,
}

pub(crate) struct Channels<C> {
    entries: HashMap<u32, Entry<C>>,
    /// The channel of each flow that is not ending.
    pub(super) numbers: HashMap<FlowId, u32>,
    due: VecDeque<u32>,
    later: BinaryHeap<Reverse<(Instant, u32)>>,
}

impl<C> Channels<C> {
    pub(super) fn new() -> Self {
        Self {
            entries: HashMap::new(),
            numbers: HashMap::new(),
            due: VecDeque::new(),
            later: BinaryHeap::new(),
        }
    }

    pub(super) fn insert(&mut self, number: u32, flow: FlowId, channel: C) {
        let entry = Entry {
            channel,
            is_due: false,
            due_at: None,
        };
        self.entries.insert(number, entry);
        self.numbers.insert(flow, number);
        // So that no room is made while media flows.
        self.due.reserve(self.entries.len());
        self.later.reserve(4 * self.entries.len());
    }

    pub(super) fn remove(&mut self, number: u32) -> Option<C> {
        Some(self.entries.remove(&number)?.channel)
    }

    pub(super) fn get(&mut self, number: u32) -> Option<&mut C> {
        Some(&mut self.entries.get_mut(&number)?.channel)
    }

    /// Notes that a flow has something new: a commit, an order or a release.
    pub fn touch(&mut self, flow: FlowId) -> Option<(u32, &mut C)> {
        let number = *self.numbers.get(&flow)?;
        Some((number, self.wake(number)?))
    }

    /// Gives the channel a turn soon.
    pub(super) fn wake(&mut self, number: u32) -> Option<&mut C> {
        let entry = self.entries.get_mut(&number)?;
        if !mem::replace(&mut entry.is_due, true) {
            self.due.push_back(number);
        }
        Some(&mut entry.channel)
    }

    pub(super) fn wake_if(&mut self, mut is_due: impl FnMut(&mut C) -> bool) {
        for (&number, entry) in &mut self.entries {
            if is_due(&mut entry.channel) && !mem::replace(&mut entry.is_due, true) {
                self.due.push_back(number);
            }
        }
    }

    pub(super) fn wake_at(&mut self, number: u32, at: Instant) {
        if let Some(entry) = self.entries.get_mut(&number)
            && entry.due_at.is_none_or(|scheduled| at < scheduled)
        {
            entry.due_at = Some(at);
            self.later.push(Reverse((at, number)));
        }
    }

    /// The channel whose turn is next.
    pub(super) fn next(&mut self, now: Instant) -> Option<(u32, &mut C)> {
        let number = loop {
            let number = match self.deadline() {
                Some(at) if at <= now => self.later.pop()?.0.1,
                _ => self.due.pop_front()?,
            };
            if self.entries.contains_key(&number) {
                break number;
            }
        };
        let entry = self.entries.get_mut(&number)?;
        entry.is_due = false;
        entry.due_at.take_if(|at| *at <= now);
        Some((number, &mut entry.channel))
    }

    /// When a channel wants a turn even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.later.peek().map(|&Reverse((at, _))| at)
    }
}
