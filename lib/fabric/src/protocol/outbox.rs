//! The records and events that the protocol has produced, until they are taken.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use grainline::FlowId;

use super::record::{MAX_MESSAGE, Queue, Record};
use crate::status::{End, Event};

/// Records for the peer and events for the owner.
pub(crate) struct Outbox {
    pub records: Queue,
    /// Whether the peer is waiting for any of the records.
    pub is_urgent: bool,
    pub events: VecDeque<Event>,
    sent_bytes: u64,
    /// While records are refused: when those up to each position were first seen waiting.
    waiting: VecDeque<(u64, Instant)>,
}

impl Default for Outbox {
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

impl Outbox {
    pub fn send(&mut self, channel: u32, record: Record<'_>) {
        self.records.push(channel, &record);
        self.is_urgent = true;
    }

    /// Queues a record that can wait for the next urgent one.
    pub fn send_later(&mut self, channel: u32, record: Record<'_>) {
        self.records.push(channel, &record);
    }

    pub fn report_end(&mut self, flow: FlowId, reason: End) {
        self.events.push_back(Event::Ended { flow, reason });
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
        let is_sent = |&mut (end, _): &mut (u64, _)| end <= self.sent_bytes;
        while self.waiting.pop_front_if(is_sent).is_some() {}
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
}
