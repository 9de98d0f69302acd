//! One session's transfers to one target, from being queued to being delivered.
//!
//! Transfers are numbered from 0 and pass three marks in order: `posted` once all their media
//! writes are with the provider, `committed` once their commit is, `retired` once all have completed.

mod post;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use grainline::SlotStamp;
use grainline_ofi::{random_key, sys};

use super::error::Result;
use super::guard_messages::{self as guard, COMMIT, Commit, Reply, UNCOMMITTED};
use super::header_compaction;
use super::local_interface::LocalInterface;
use super::remote_target::RemoteTarget;
use super::source::{Grains, Samples, Source};
use super::target_info::Mailbox;
use super::wire::{self, CANARY_AT, FLAG_INVALID, HEADER, SAMPLES_HEADER, Spans};
use crate::carrier::ofi::Buffer;

#[derive(Clone, Copy)]
enum Mode {
    /// MXL's wire: the last write carries the immediate data.
    Plain,
    /// The media, then the source check, then a commit.
    Guarded(Mailbox),
    /// A checked copy of the media behind its commit.
    Inline(Mailbox),
}

#[derive(Clone, Default)]
struct Transfer {
    index: u64,
    flags: u32,
    source_slot: u32,
    /// The target's slot, or its entry of samples.
    slot: usize,
    slices: Range<u16>,
    spans: Spans,
    /// The blocks of an inline header that were left out.
    omitted: u16,
    /// The source's state before the first write.
    stamp: Option<SlotStamp>,
    lost: bool,
    in_flight: u32,
}

/// What the target has been sent of the grain in one of its slots.
#[derive(Clone, Default)]
struct Slot {
    queued: Option<(u64, u16)>,
    /// How many commits the target must have answered before a new grain may land here.
    busy_until: u64,
    /// Some of the grain was overwritten at the source, so the rest cannot redeem it.
    is_overwritten: bool,
}

/// The counts that outlive a session.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub delivered: u64,
    pub lost: u64,
}

pub(super) struct SendQueue {
    /// The last one, or what all will have in common.
    pub commit: Commit,
    pub counts: Counts,
    /// When the target last showed life, or the queue last stopped being empty.
    pub last_heard: Instant,
    target: Arc<RemoteTarget>,
    mode: Mode,
    /// For each transfer, a commit and then the bytes that we copied: a header, or all the media.
    buffer: Buffer,
    stride: usize,
    transfers: Vec<Transfer>,
    slots: Vec<Slot>,
    queued: u64,
    posted: u64,
    committed: u64,
    retired: u64,
    answered: u64,
    next_lane: usize,
}

impl SendQueue {
    pub fn new(
        interface: &LocalInterface,
        source: &Source,
        target: Arc<RemoteTarget>,
    ) -> Result<Self> {
        let (whole, can_inline) = match source {
            Source::Grains(grains) => (
                HEADER + grains.layout.grain_size,
                grains.reader.device_ring().is_none(),
            ),
            Source::Samples(samples) => (SAMPLES_HEADER + samples.bytes(target.max_samples), true),
        };
        let (mode, body) = match (target.mailbox, source) {
            (Some(mailbox), _) if can_inline && COMMIT + whole <= mailbox.stride as usize => {
                (Mode::Inline(mailbox), whole)
            }
            (Some(mailbox), Source::Grains(_)) => (Mode::Guarded(mailbox), HEADER),
            (None, Source::Grains(_)) => (Mode::Plain, HEADER),
            (_, Source::Samples(_)) => (Mode::Plain, whole),
        };
        let stride = (COMMIT + body).next_multiple_of(64);
        let depth = match (mode, source) {
            // More would overwrite entries that the target cannot have read yet.
            (Mode::Plain, Source::Samples(_)) => guard::entries(stride).min(target.slots()),
            _ => guard::entries(stride),
        };
        Ok(Self {
            commit: Commit::new(Reply {
                session: random_key(),
                address: interface.credit.region.remote_address(),
                key: interface.credit.region.key(),
            }),
            counts: Counts::default(),
            last_heard: Instant::now(),
            mode,
            buffer: interface.buffer(depth * stride, sys::FI_WRITE)?,
            stride,
            transfers: vec![Transfer::default(); depth],
            slots: vec![Slot::default(); target.slots()],
            target,
            queued: 0,
            posted: 0,
            committed: 0,
            retired: 0,
            answered: 0,
            next_lane: 0,
        })
    }

    pub fn backlog(&self) -> u64 {
        self.queued - self.retired
    }

    /// Whether a write has yet to be posted, which takes a completion or a credit first.
    pub fn is_waiting(&self) -> bool {
        self.committed < self.queued
    }

    pub fn is_full(&self) -> bool {
        self.backlog() == self.transfers.len() as u64
    }

    fn entry(&self, sequence: u64) -> usize {
        (sequence % self.transfers.len() as u64) as usize
    }

    fn body(&self, entry: usize) -> usize {
        entry * self.stride + COMMIT
    }

    fn slot_of(&self, index: u64) -> usize {
        (index % self.slots.len() as u64) as usize
    }

    /// Where a transfer has to start for the target to be left with no hole. `held` is the grain
    /// that the source slot holds.
    pub fn first_slice(&self, index: u64, held: u64, start: u16) -> u16 {
        match self.slots[self.slot_of(index)].queued {
            Some((grain, end)) if grain == held && start >= end => end,
            // Slices that readers may be using can be written again only after retiring the grain.
            Some((grain, _)) if grain == held && matches!(self.mode, Mode::Plain) => start,
            _ => 0,
        }
    }

    /// Queues slices of the grain that `stamp` found in the slot of `index`. The queue is not full.
    pub fn push_grain(
        &mut self,
        grains: &Grains,
        index: u64,
        stamp: &SlotStamp,
        slices: Range<u16>,
    ) {
        let slices = self.first_slice(index, stamp.index(), slices.start)..slices.end;
        let mut transfer = Transfer {
            index: stamp.index(),
            flags: stamp.flags(),
            source_slot: grains.layout.slot_of(index),
            slot: self.slot_of(index),
            spans: Spans::of(&grains.layout, slices.clone()),
            slices,
            ..Transfer::default()
        };
        let body = self.body(self.entry(self.queued));
        if grains.lacks(index, stamp) {
            transfer.index = index;
            self.slots[transfer.slot].queued = None;
            self.give_up(grains, &mut transfer, body);
            return self.push(transfer);
        }
        self.slots[transfer.slot].queued = Some((transfer.index, transfer.slices.end));
        if matches!(self.mode, Mode::Inline(_)) {
            transfer.spans.iter().fold(body, |at, span| {
                grains.copy(transfer.source_slot, span.clone(), &self.buffer, at);
                at + span.len()
            });
        } else if transfer.slices.start == 0 {
            grains.copy(transfer.source_slot, 0..HEADER, &self.buffer, body);
        }
        if !grains.reader.slot_holds(transfer.source_slot, stamp) {
            self.give_up(grains, &mut transfer, body);
        } else if transfer.slices.start == 0 {
            self.finish_header(grains, &transfer, body);
        } else if matches!(self.mode, Mode::Plain) && transfer.slices.is_empty() {
            // An empty range is announced too. `shm` 1.17 loses an empty write, so repeat the header's version.
            self.finish_header(grains, &transfer, body);
            transfer.spans = Spans::single(size_of::<u32>());
        }
        if matches!(self.mode, Mode::Inline(_)) && transfer.slices.start == 0 {
            let (omitted, len) =
                header_compaction::compact(&self.buffer, body, transfer.spans.len());
            (transfer.omitted, transfer.spans) = (omitted, Spans::single(len));
        }
        self.push(transfer);
    }

    /// Turns a transfer whose source has been overwritten into the header of an invalid grain.
    fn give_up(&self, grains: &Grains, transfer: &mut Transfer, body: usize) {
        transfer.lost = true;
        transfer.flags = FLAG_INVALID;
        transfer.slices = 0..0;
        transfer.spans = Spans::single(HEADER);
        self.buffer.zero(body, HEADER);
        self.finish_header(grains, transfer, body);
    }

    fn finish_header(&self, grains: &Grains, transfer: &Transfer, body: usize) {
        if self.buffer.load(body + CANARY_AT) == self.target.canary.to_ne_bytes() {
            self.buffer.zero(body + CANARY_AT, size_of::<u64>());
        }
        let (index, flags) = match self.mode {
            Mode::Plain => (transfer.index, transfer.flags),
            _ => (UNCOMMITTED, 0),
        };
        self.buffer
            .store(body, &wire::retiring_header(&grains.layout, index, flags));
    }

    /// Queues a copy of the `count` samples before `end`. The queue is not full.
    pub fn push_samples(&mut self, samples: &Samples, end: u64, count: usize) {
        let body = self.body(self.entry(self.queued));
        self.buffer.store(body, &end.to_ne_bytes());
        self.buffer.store(body + 8, &(count as u64).to_ne_bytes());
        let lost = !samples.copy(end, count, &self.buffer, body + SAMPLES_HEADER);
        let spans = Spans::single(SAMPLES_HEADER + samples.bytes(count));
        self.push(Transfer {
            slot: self.slot_of(self.queued),
            spans,
            lost,
            ..Transfer::default()
        });
    }

    fn push(&mut self, transfer: Transfer) {
        if self.backlog() == 0 {
            self.last_heard = Instant::now();
        }
        let entry = self.entry(self.queued);
        self.transfers[entry] = transfer;
        self.queued += 1;
    }

    /// A write of the transfer in `entry` has completed.
    pub fn complete(&mut self, entry: usize) {
        if let Some(transfer) = self.transfers.get_mut(entry) {
            transfer.in_flight = transfer.in_flight.saturating_sub(1);
        }
        self.last_heard = Instant::now();
    }

    pub fn credit(&mut self, data: u32) {
        self.answered = guard::credited(data, self.answered, self.committed);
        self.last_heard = Instant::now();
    }
}
