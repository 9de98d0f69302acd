//! The sending side of one flow of grains: which bytes to send next, and when to give up on some.

use std::collections::VecDeque;
use std::sync::Arc;

use grainline::{Grain, GrainLayout, GrainReader};

use super::output::{Output, PADDING, USER_DATA};
use super::overrun::{Lookout, Media, Skip};
use super::pulse::Now;
use super::record::{Record, Start, Violation};
use super::steps::{Destination, Step, Steps};
use crate::link::status::End;
use crate::link::tally::{Order, Tally};
use crate::staging::read_header;

/// With this many writes waiting for a lane, new slices are left to gather into larger ranges.
const PLAN_AHEAD: usize = 4;
/// No receiver lends more grains at once.
pub(super) const MAX_WINDOW: u32 = 16;

/// A grain that the receiver has given a credit for.
struct Lent {
    index: u64,
    destination: Destination,
    /// The grain as first seen. If this is intact, every range sent since belongs to one picture.
    first_view: Option<Grain>,
    planned_slices: u16,
    is_planned: bool,
    is_finished: bool,
}

pub(super) struct GrainSender {
    channel: u32,
    // Declared before the reader: its ring must be dropped while the slots are still mapped.
    pub steps: Steps,
    reader: GrainReader,
    layout: GrainLayout,
    tally: Arc<Tally>,
    window: u64,
    eager: bool,
    lossless: bool,
    /// Until the first seek.
    start: Option<Start>,
    /// Whether the source was seen before its first commit, so that all of it is wanted.
    saw_empty: bool,
    lookout: Lookout,
    seek: u32,
    /// Consecutive indices, ending just before `next_credit`.
    lent: VecDeque<Lent>,
    next_credit: u64,
    seen_head: Option<u64>,
    /// The grain that was finished last.
    newest_sent: Option<Grain>,
    /// For each slot, when its grain was last seen to be committed.
    committed_at: Vec<u64>,
    uncommitted_bytes: usize,
}

impl GrainSender {
    pub fn new(
        channel: u32,
        reader: GrainReader,
        steps: Steps,
        tally: Arc<Tally>,
        start: Start,
        window: u32,
        eager: bool,
    ) -> Self {
        let layout = *reader.layout();
        Self {
            channel,
            reader,
            layout,
            tally,
            steps,
            window: window.clamp(1, MAX_WINDOW).into(),
            eager,
            lossless: matches!(start, Start::Lossless(_)),
            start: Some(start),
            saw_empty: false,
            lookout: Lookout::default(),
            seek: 0,
            lent: VecDeque::with_capacity(MAX_WINDOW as usize),
            next_credit: 0,
            seen_head: None,
            newest_sent: None,
            committed_at: vec![0; layout.slots as usize],
            uncommitted_bytes: 0,
        }
    }

    pub fn handle_credit(
        &mut self,
        seek: u32,
        index: u64,
        destination: Destination,
    ) -> Result<(), Violation> {
        if seek != self.seek {
            return Ok(());
        }
        if self.start.is_some()
            || index != self.next_credit
            || self.lent.len() as u64 >= self.window
        {
            return Err(Violation("a credit out of turn"));
        }
        self.next_credit = index.saturating_add(1);
        self.lent.push_back(Lent {
            index,
            destination,
            first_view: None,
            planned_slices: 0,
            is_planned: false,
            is_finished: false,
        });
        Ok(())
    }

    /// Whether the source has been deleted and has nothing more to give.
    pub fn is_exhausted(&self) -> bool {
        let awaits_credit =
            self.start.is_none() && self.seen_head.is_some_and(|head| head >= self.next_credit);
        !self.lossless
            && self.steps.is_empty()
            && !awaits_credit
            && self.reader.is_gone()
            && self.reader.head() == self.seen_head
    }

    /// Queues what the source has committed and the receiver has room for.
    pub fn plan(&mut self, now: Now) -> Result<(), End> {
        if self.lossless {
            return self.plan_orders(now);
        }
        let Some(head) = self.reader.head() else {
            self.saw_empty = true;
            return Ok(());
        };
        match self.start.take() {
            Some(Start::Resume(index)) if self.saw_empty => {
                let oldest = Media::of(&self.reader, head).oldest;
                self.seek_to(oldest, oldest.saturating_sub(index));
            }
            Some(Start::Resume(index)) if index <= head.saturating_add(1) => self.seek_to(index, 0),
            Some(start) if self.saw_empty || matches!(start, Start::Oldest) => {
                self.seek_to(Media::of(&self.reader, head).oldest, 0);
            }
            Some(_) => self.seek_to(head, 0),
            None if self.is_written_again(head) => self.seek_to(head, 0),
            None => {}
        }
        let next = self.oldest_unfinished();
        if let Some(Skip { to, lost }) = self.lookout.watch_grains(&self.reader, next) {
            self.seek_to(to, lost);
        }
        self.note_commit_times(head);
        for at in 0..self.lent.len() {
            if self.lent[at].index > head || self.steps.unposted_writes() >= PLAN_AHEAD {
                break;
            }
            self.plan_grain(at, head);
        }
        Ok(())
    }

    fn plan_grain(&mut self, at: usize, head: u64) {
        let lent = &mut self.lent[at];
        if lent.is_planned {
            return;
        }
        let found = self
            .reader
            .try_get_slices(lent.index, 1)
            .ok()
            .filter(Grain::is_intact);
        let is_in_ring = found.is_some();
        if let Some(grain) = found {
            let slices = grain.valid_slices();
            lent.is_planned = grain.is_invalid() || grain.is_complete();
            if lent.is_planned || slices > lent.planned_slices {
                if !grain.is_invalid() {
                    for bytes in self.layout.byte_ranges(lent.planned_slices..slices) {
                        self.steps.push_writes(
                            &grain,
                            bytes.start..bytes.end.min(grain.len()),
                            lent.destination,
                        );
                    }
                }
                lent.planned_slices = slices;
                lent.first_view.get_or_insert_with(|| grain.clone());
                self.steps.push(Step::Commit {
                    committed_at: self.committed_at[grain.slot() as usize],
                    grain,
                });
            }
        }
        // The receiver lends nothing further while this grain is open.
        if !lent.is_planned && head - lent.index >= self.window {
            lent.is_planned = true;
            self.steps.push(Step::Abandon {
                index: lent.index,
                lost: !is_in_ring,
            });
        }
    }

    /// Queues the grains that the owner of a lossless flow has asked to send.
    fn plan_orders(&mut self, now: Now) -> Result<(), End> {
        if let Some(Start::Lossless(first)) = self.start.take() {
            self.seek_to(first, 0);
        }
        let orders = &mut self.tally.read().orders;
        for lent in self.lent.iter_mut().filter(|lent| !lent.is_planned) {
            let index = orders.iter().find_map(|order| {
                if let Order::Grain(index) = order {
                    Some(*index)
                } else {
                    None
                }
            });
            let Some(index) = index else { break };
            if index != lent.index {
                return Err(End::Failed(format!(
                    "grain {index} was sent, but the receiver expects {}",
                    lent.index
                )));
            }
            let grain = self
                .reader
                .try_get(index)
                .map_err(|error| End::Failed(error.to_string()))?;
            while let Some(Order::Bytes(bytes)) = orders.pop_front() {
                self.steps.push_writes(&grain, bytes, lent.destination);
            }
            lent.is_planned = true;
            self.steps.push(Step::Commit {
                grain,
                committed_at: now.tai,
            });
        }
        Ok(())
    }

    /// Turns finished steps into records.
    pub fn report(&mut self, output: &mut Output, now: Now) -> Result<(), End> {
        let channel = self.channel;
        while let Some(step) = self.steps.pop_finished() {
            match step {
                Step::Write(write) => {
                    let (offset, len) = (write.bytes.start as u64, write.bytes.len() as u32);
                    output.send_later(&Record::Wrote {
                        channel,
                        ticket: write.ticket,
                        index: write.index,
                        offset,
                        len,
                    });
                    output.is_urgent |= self.eager;
                    self.uncommitted_bytes += write.bytes.len();
                }
                Step::Commit {
                    grain,
                    committed_at,
                } => self.commit(&grain, committed_at, output, now)?,
                Step::Abandon { index, lost } => {
                    output.send(&Record::Abandon {
                        channel,
                        index,
                        lost,
                    });
                    self.tally.update(|counts| counts.count_loss(lost.into()));
                    self.finish(index);
                }
                Step::Seek { seek, index, lost } => {
                    output.send(&Record::Seek {
                        channel,
                        seek,
                        index,
                        lost,
                    });
                    self.tally.update(|counts| counts.count_loss(lost));
                    self.uncommitted_bytes = 0;
                }
            }
        }
        Ok(())
    }

    fn commit(
        &mut self,
        grain: &Grain,
        committed_at: u64,
        output: &mut Output,
        now: Now,
    ) -> Result<(), End> {
        let index = grain.index();
        let mut header = [0; PADDING.end];
        read_header(&self.reader, grain.slot(), &mut header);
        let first_view = self
            .lent
            .iter()
            .find(|lent| lent.index == index)
            .and_then(|lent| lent.first_view.as_ref());
        if !first_view.unwrap_or(grain).is_intact() {
            if self.lossless {
                return Err(End::Failed(format!(
                    "grain {index} was overwritten before it had been sent"
                )));
            }
            // Ask again for the same grains. If they are gone, the next plan skips them.
            self.seek_to(self.oldest_unfinished(), 0);
            return Ok(());
        }
        output.send(&Record::Commit {
            channel: self.channel,
            index,
            slices: grain.valid_slices(),
            flags: grain.flags(),
            len: grain.len() as u64,
            committed_at,
            user_data: without_trailing_zeros(&header[USER_DATA]),
            padding: without_trailing_zeros(&header[PADDING]),
        });
        let is_whole = grain.is_complete() && !grain.is_invalid();
        if is_whole || grain.is_invalid() {
            self.finish(index);
            self.newest_sent = Some(grain.clone());
        }
        let (bytes, sent) = (
            std::mem::take(&mut self.uncommitted_bytes),
            self.oldest_unfinished(),
        );
        self.tally.update(|counts| {
            counts.count_media(index, is_whole.into(), bytes, now.instant);
            counts.sent = sent;
        });
        Ok(())
    }

    fn finish(&mut self, index: u64) {
        self.lent
            .iter_mut()
            .filter(|lent| lent.index == index)
            .for_each(|lent| lent.is_finished = true);
        while self.lent.pop_front_if(|lent| lent.is_finished).is_some() {}
    }

    fn oldest_unfinished(&self) -> u64 {
        self.lent
            .front()
            .map_or(self.next_credit, |lent| lent.index)
    }

    /// Whether the writer has gone back to a grain that we are done with, and committed it anew.
    fn is_written_again(&self, head: u64) -> bool {
        let is_replaced = |sent: &Grain| {
            sent.index() == head
                && !sent.is_intact()
                && self
                    .reader
                    .try_get_slices(head, 1)
                    .is_ok_and(|grain| grain.is_intact())
        };
        head < self.oldest_unfinished()
            && (self.seen_head > Some(head) || self.newest_sent.as_ref().is_some_and(is_replaced))
    }

    fn seek_to(&mut self, index: u64, lost: u64) {
        self.steps.cancel();
        self.lent.clear();
        self.newest_sent = None;
        self.next_credit = index;
        self.seek = self.seek.wrapping_add(1);
        self.steps.push(Step::Seek {
            seek: self.seek,
            index,
            lost,
        });
    }

    fn note_commit_times(&mut self, head: u64) {
        let last_write = self.reader.runtime().last_write;
        let ring_start = head.saturating_sub(u64::from(self.layout.slots) - 1);
        let first_new = self
            .seen_head
            .map_or(0, |seen| seen.saturating_add(1))
            .clamp(ring_start, head);
        for index in first_new..=head {
            self.committed_at[self.layout.slot_of(index) as usize] = last_write;
        }
        self.seen_head = Some(head);
    }
}

fn without_trailing_zeros(bytes: &[u8]) -> &[u8] {
    const ZEROS: [u8; 4096] = [0; 4096];
    // Nearly always there is nothing, which one comparison shows.
    if bytes == &ZEROS[..bytes.len()] {
        return &[];
    }
    &bytes[..bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)]
}
