//! The sending side of one audio flow. Samples are copied out, verified, and sent inside records.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use grainline::SampleReader;

use super::output::Output;
use super::pulse::Now;
use super::record::{MAX_BATCH, Record, Start};
use crate::link::tally::Tally;

/// The most bytes of samples in a record. One sample of every channel must fit.
pub(in crate::link) const MAX_SAMPLE_BYTES: usize = MAX_BATCH - 64;
/// Some releases of MXL stop waking their readers. Such a writer is polled until it pauses.
const QUIET_WRITER_POLL: Duration = Duration::from_millis(2);
const RECENTLY: Duration = Duration::from_secs(1);

pub(super) struct SampleSender {
    channel: u32,
    reader: SampleReader,
    tally: Arc<Tally>,
    /// Until the first commit is seen.
    start: Option<Start>,
    /// The first sample not yet sent.
    next: u64,
    unreported_loss: u64,
    room: u32,
    max_count: u64,
    frame_bytes: usize,
    scratch: Vec<u8>,
    /// When there was last nothing left to send.
    caught_up_at: Option<Instant>,
    seen: (Option<u64>, u32),
    moved_quietly_at: Option<Instant>,
}

impl SampleSender {
    pub fn new(
        channel: u32,
        reader: SampleReader,
        tally: Arc<Tally>,
        start: Start,
        window: u32,
    ) -> Self {
        let layout = reader.layout();
        let frame_bytes = layout.channels as usize * layout.sample_size as usize;
        let max_count = (MAX_SAMPLE_BYTES / frame_bytes)
            .min(window as usize)
            .min(layout.max_window() / 4)
            .max(1);
        Self {
            channel,
            reader,
            tally,
            start: Some(start),
            next: 0,
            unreported_loss: 0,
            room: 0,
            max_count: max_count as u64,
            frame_bytes,
            scratch: vec![0; max_count * frame_bytes],
            caught_up_at: None,
            seen: (None, 0),
            moved_quietly_at: None,
        }
    }

    pub fn handle_room(&mut self, records: u32) {
        self.room = self.room.saturating_add(records);
    }

    /// Whether the source has been deleted and has nothing more to give.
    pub fn is_exhausted(&self) -> bool {
        self.reader.is_gone() && self.reader.head().is_none_or(|head| head == self.next)
    }

    /// Sends what is new, and says how soon to come back unprompted.
    pub fn send(&mut self, output: &mut Output, now: Now) -> Option<Duration> {
        let Some(head) = self.reader.head() else {
            // All that is ever committed comes after the receiver asked.
            self.start = self.start.map(|_| Start::Oldest);
            return None;
        };
        match self.start.take() {
            Some(Start::Oldest) => self.next = self.first_sound(head),
            Some(Start::Resume(index)) if index <= head => self.next = index,
            Some(_) => self.next = self.last_batch(head),
            None if head < self.next => self.next = self.last_batch(head),
            None => {}
        }

        let committed_at = self.reader.runtime().last_write;
        // A stock MXL writer leaves the time at that of creation.
        let committed_at = if now.tai.saturating_sub(committed_at) > RECENTLY.as_nanos() as u64 {
            now.tai
        } else {
            committed_at
        };
        while self.room > 0 && self.next < head {
            let count = (head - self.next).min(self.max_count);
            let (end, len) = (self.next + count, count as usize * self.frame_bytes);
            if !self.copy(end, count) {
                self.skip(now);
                return Some(Duration::from_micros(1));
            }
            let lost = std::mem::take(&mut self.unreported_loss);
            let bytes = &self.scratch[..len];
            output.send(&Record::Samples {
                channel: self.channel,
                end,
                count: count as u32,
                lost,
                committed_at,
                bytes,
            });
            self.tally
                .update(|counts| counts.count_media(end, count, len, now.instant));
            (self.next, self.room) = (end, self.room - 1);
        }
        self.caught_up_at = (self.next == head).then_some(now.instant);
        self.poll_interval(head, now)
    }

    fn poll_interval(&mut self, head: u64, now: Now) -> Option<Duration> {
        let seen = (Some(head), self.reader.commit_word().load(Acquire));
        let (old_head, old_word) = std::mem::replace(&mut self.seen, seen);
        if old_word != seen.1 {
            self.moved_quietly_at = None;
        } else if old_head.is_some_and(|old| old != head) {
            self.moved_quietly_at = Some(now.instant);
        }
        self.moved_quietly_at
            .filter(|&at| now.instant - at < RECENTLY)
            .map(|_| QUIET_WRITER_POLL)
    }

    fn copy(&mut self, end: u64, count: u64) -> bool {
        let out = &mut self.scratch[..count as usize * self.frame_bytes];
        self.reader
            .try_get(end, count as usize)
            .and_then(|window| window.copy_planar_bytes(out))
            .is_ok()
    }

    /// Moves on from samples that the ring no longer holds.
    fn skip(&mut self, now: Now) {
        let head = self.reader.head().unwrap_or(self.next);
        let first_sound = self.first_sound(head);
        let was_attentive = self
            .caught_up_at
            .take()
            .is_some_and(|at| now.instant - at < RECENTLY);
        if was_attentive && first_sound > self.oldest(head).max(self.next) {
            // The writer jumped and left silence, as the replica's writer will.
            self.next = first_sound;
            return;
        }
        let live = if self.next < self.last_batch(head) {
            self.last_batch(head)
        } else {
            head
        };
        let lost = live.saturating_sub(self.next);
        self.unreported_loss = self.unreported_loss.saturating_add(lost);
        self.tally.update(|counts| counts.count_loss(lost));
        self.next = live;
    }

    fn oldest(&self, head: u64) -> u64 {
        head.saturating_sub(self.reader.layout().max_window() as u64)
    }

    fn last_batch(&self, head: u64) -> u64 {
        let batch = u64::from(self.reader.info().commit_batch)
            .min(self.reader.layout().max_window() as u64 / 2);
        head.saturating_sub(batch.max(1))
    }

    /// Where the ring's leading silence ends, or the last batch starts if that is sooner.
    fn first_sound(&mut self, head: u64) -> u64 {
        let (mut start, limit) = (self.oldest(head), self.last_batch(head));
        let sample_size = self.reader.layout().sample_size as usize;
        while start < limit {
            let count = (limit - start).min(self.max_count);
            if self.copy(start + count, count) {
                let channels = self.scratch[..count as usize * self.frame_bytes]
                    .chunks(count as usize * sample_size);
                if let Some(byte) = channels
                    .filter_map(|channel| channel.iter().position(|&byte| byte != 0))
                    .min()
                {
                    return start + (byte / sample_size) as u64;
                }
            }
            start += count;
        }
        limit
    }
}
