//! The sending side of one audio flow. Samples are copied out, verified, and sent inside records.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::SampleReader;

use super::congestion::Congestion;
use super::overrun::{LossTracker, Skip, first_sound, last_batch};
use super::{AT_ONCE, Conditions};
use crate::protocol::record::{MAX_RECORD_MEDIA, Request, Samples, Start};
use crate::protocol::{Counters, Now, Outbox, Record};

/// Audio waits in its ring once this many bytes of records wait for the carrier.
const MAX_BACKLOG: usize = 32 << 20;
const BACKLOG_POLL: Duration = Duration::from_millis(5);
/// Some releases of MXL stop waking their readers. Such a writer is polled until it pauses.
const QUIET_WRITER_POLL: Duration = Duration::from_millis(2);
const RECENTLY: Duration = Duration::from_secs(1);

pub(super) struct SampleSender {
    channel: u32,
    reader: SampleReader,
    counters: Arc<Counters>,
    /// Until the first commit is seen.
    start: Option<Start>,
    /// The first sample not yet sent.
    next: u64,
    unreported_loss: u64,
    max_count: u64,
    frame_bytes: usize,
    scratch: Vec<u8>,
    /// Whether the source was seen before its first commit, so that all of it is wanted.
    saw_empty: bool,
    losses: LossTracker,
    pub congestion: Congestion,
    seen: (Option<u64>, u32),
    moved_quietly_at: Option<Instant>,
}

impl SampleSender {
    pub fn new(
        channel: u32,
        reader: SampleReader,
        counters: Arc<Counters>,
        request: &Request,
    ) -> Self {
        let layout = reader.layout();
        let frame_bytes = layout.channels as usize * layout.sample_size as usize;
        let max_count = (MAX_RECORD_MEDIA / frame_bytes)
            .min(request.window as usize)
            .min(layout.max_window() / 4)
            .max(1);
        Self {
            channel,
            reader,
            congestion: Congestion::new(channel, counters.clone()),
            counters,
            start: Some(request.start),
            next: 0,
            unreported_loss: 0,
            max_count: max_count as u64,
            frame_bytes,
            scratch: vec![0; max_count * frame_bytes],
            saw_empty: false,
            losses: LossTracker::default(),
            seen: (None, 0),
            moved_quietly_at: None,
        }
    }

    /// Whether all that the source has committed is on its way.
    pub fn is_drained(&self) -> bool {
        self.reader.head().is_none_or(|head| head == self.next)
    }

    /// Sends what is new, and says how soon to come back unprompted.
    pub fn advance(
        &mut self,
        link: &Conditions,
        outbox: &mut Outbox,
        now: Now,
    ) -> Option<Duration> {
        let Some(head) = self.reader.head() else {
            self.saw_empty = true;
            return None;
        };
        match self.start.take() {
            Some(Start::Resume(index)) if self.saw_empty => {
                let to = first_sound(&self.reader, head);
                let lost = to.saturating_sub(index);
                self.skip(Skip { to, lost });
            }
            Some(Start::Resume(index)) if index <= head => self.next = index,
            Some(start) if self.saw_empty || matches!(start, Start::Oldest) => {
                self.next = first_sound(&self.reader, head);
            }
            Some(_) => self.next = last_batch(&self.reader, head),
            None if head < self.next => self.next = last_batch(&self.reader, head),
            None => {}
        }
        if let Some(skip) = self.losses.watch_samples(&self.reader, self.next) {
            self.congestion.note_loss(skip.lost, outbox, now);
            self.skip(skip);
        }
        let is_held = link.record_delay > link.max_delay() || outbox.records.len() > MAX_BACKLOG;
        self.congestion.end_turn(is_held, outbox, now);
        if is_held {
            return Some(BACKLOG_POLL);
        }

        let committed_at = self.reader.runtime().last_write;
        // A stock MXL writer leaves the time at that of creation.
        let committed_at = if now.tai.saturating_sub(committed_at) > RECENTLY.as_nanos() as u64 {
            now.tai
        } else {
            committed_at
        };
        while self.next < head {
            // The replica gets the same gap, and not silence that looks like the programme's.
            let gap = self.reader.next_gap(self.next).unwrap_or(head..head);
            if gap.start <= self.next {
                self.next = gap.end;
                continue;
            }
            let count = (gap.start.min(head) - self.next).min(self.max_count);
            let (end, len) = (self.next + count, count as usize * self.frame_bytes);
            if !self.copy(end, count) {
                let skip = self.losses.skip_samples(&self.reader, self.next);
                self.skip(skip);
                return Some(AT_ONCE);
            }
            let samples = Samples {
                end,
                count: count as u32,
                lost: std::mem::take(&mut self.unreported_loss),
                committed_at,
                bytes: &self.scratch[..len],
            };
            outbox.send(self.channel, Record::Samples(samples));
            self.counters
                .update(|counts| counts.count_media(end, count, len, now.instant));
            self.next = end;
        }
        self.poll_interval(head, now)
    }

    fn poll_interval(&mut self, head: u64, now: Now) -> Option<Duration> {
        let seen = (Some(head), self.reader.commit_counter().load());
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

    fn skip(&mut self, Skip { to, lost }: Skip) {
        self.unreported_loss = self.unreported_loss.saturating_add(lost);
        self.counters.update(|counts| counts.count_loss(lost));
        self.next = to;
    }
}

#[cfg(test)]
mod tests {
    use grainline::{Definition, Domain, Rate, WriterOptions};

    use super::*;
    use crate::status::Path;

    const BATCH: u64 = 480;

    /// The samples sent and lost of batches that are committed while the sender does not look.
    fn outcome(jump: u64, batches: u64, level: f32) -> (u64, u64) {
        let directory = tempfile::tempdir().unwrap();
        let domain = Domain::open(directory.path()).unwrap();
        let flow = Definition::audio(1, Rate::hz(48_000)).build().unwrap();
        let writer = domain.sample_writer(&flow, &WriterOptions::new()).unwrap();
        let write = |end, level: f32| writer.write_interleaved(end, &[level; BATCH as usize]);
        let counters = Arc::new(Counters::new(flow.id(), Path::HostBounce));
        let reader = domain.sample_reader(flow.id()).unwrap();
        let (first, mut outbox) = (1 << 20, Outbox::default());
        write(first, 0.5).unwrap();
        let request = Request {
            flow: flow.id(),
            shape: crate::protocol::record::Shape::of(reader.info()),
            start: Start::Resume(first),
            window: 4096,
            slots: 0,
            eager: false,
            path: None,
        };
        let link = Conditions::new(crate::Transport::Stream, 1);
        let mut sender = SampleSender::new(1, reader, counters.clone(), &request);
        sender.advance(&link, &mut outbox, Now::read());

        for batch in 1..=batches {
            write(first + jump + batch * BATCH, level).unwrap();
        }
        while sender.advance(&link, &mut outbox, Now::read()).is_some() {}
        let status = counters.status();
        (status.grains, status.lost)
    }

    #[test]
    fn an_overrun_is_counted_whatever_the_ring_holds() {
        for (jump, level) in [(0, 0.0), (0, 0.5), (1 << 30, 0.0), (1 << 30, 0.5)] {
            assert_eq!(outcome(jump, 100, level), (BATCH, 99 * BATCH));
        }
    }

    #[test]
    fn a_writers_jump_is_no_loss() {
        assert_eq!(outcome(1 << 30, 2, 0.5), (2 * BATCH, 0));
        assert_eq!(outcome(1 << 30, 2, 0.0).1, 0);
    }
}
