//! What the protocol asks of whoever drives it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use grainline::payload::Region;

use super::record::{MAX_MESSAGE, Queue, Record};
use crate::staging::Descriptor;
use crate::status::Event;

/// One write, for any lane.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub channel: u32,
    /// Travels with the write, and tells the receiver that it has landed.
    pub ticket: u32,
    pub source: Region,
    pub descriptor: Descriptor,
    /// With `key`, where its first byte goes.
    pub address: u64,
    pub key: u64,
}

/// Records for the peer and events for the owner.
pub(crate) struct Output {
    pub records: Queue,
    /// Whether the peer is waiting for any of the records.
    pub is_urgent: bool,
    pub events: VecDeque<Event>,
    sent_bytes: u64,
    /// While records are refused: when those up to each position were first seen waiting.
    waiting: VecDeque<(u64, Instant)>,
}

impl Default for Output {
    /// Has room for the bursts of a busy link, so that it allocates nothing while media flows.
    fn default() -> Self {
        Self {
            records: Queue::with_capacity(4 * MAX_MESSAGE),
            is_urgent: false,
            events: VecDeque::new(),
            sent_bytes: 0,
            waiting: VecDeque::with_capacity(64),
        }
    }
}

impl Output {
    pub fn send(&mut self, record: &Record<'_>) {
        self.records.push(record);
        self.is_urgent = true;
    }

    /// Offers the records to `send`, if any is urgent, and gives the number of bytes that it took.
    /// Its second argument says whether more follow.
    pub fn flush<E>(
        &mut self,
        now: Instant,
        mut send: impl FnMut(&[u8], bool) -> Result<bool, E>,
    ) -> Result<usize, E> {
        let mut sent = 0;
        while self.is_urgent {
            let batch = self.records.batch();
            let (len, more) = (batch.len(), batch.len() < self.records.len());
            if !send(batch, more)? {
                break;
            }
            self.records.consume(len);
            (self.is_urgent, sent) = (more, sent + len);
        }
        self.sent_bytes += sent as u64;
        while (self
            .waiting
            .pop_front_if(|(end, _)| *end <= self.sent_bytes))
        .is_some()
        {}
        let end = self.sent_bytes + self.records.len() as u64;
        if self.is_urgent && self.waiting.back().is_none_or(|&(last, _)| last < end) {
            self.waiting.push_back((end, now));
        }
        Ok(sent)
    }

    /// How long the oldest record that was refused has waited.
    pub fn delay(&self, now: Instant) -> Duration {
        (self.waiting.front()).map_or(Duration::ZERO, |&(_, since)| now - since)
    }

    /// Queues a record that can wait for the next urgent one.
    pub fn send_later(&mut self, record: &Record<'_>) {
        self.records.push(record);
    }
}
