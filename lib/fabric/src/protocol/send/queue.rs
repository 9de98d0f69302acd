//! A flow's queue of work at the sender. Its writes may finish in any order, but steps leave the
//! queue, and become records, in the order that they entered.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use grainline::payload::Region;
use grainline::{Grain, GrainReader};

use super::Conditions;
use crate::protocol::record::Seek;
use crate::protocol::{Outbox, Record};
use crate::staging::{Destination, MAX_PIECE, Ring, Staged, read_header};
use crate::status::End;

/// A range is not spread over lanes in pieces smaller than this.
const MIN_STRIPE: usize = 64 * 1024;

/// One write, for the lane that asked for it.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub channel: u32,
    /// Travels with the write, and tells the receiver that it has landed.
    pub ticket: u32,
    pub source: Region,
    /// What the lane calls the source's registration.
    pub descriptor: u64,
    /// With `key`, where its first byte goes.
    pub address: u64,
    pub key: u64,
}

/// Bytes that were copied out of the ring before its writer could reach them. `total` counts those
/// of the whole link.
struct Saved {
    bytes: Vec<u8>,
    total: Arc<AtomicUsize>,
}

impl Drop for Saved {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.capacity(), Relaxed);
    }
}

pub(super) struct Write {
    pub index: u64,
    pub bytes: Range<usize>,
    pub ticket: u32,
    slot: u32,
    destination: Destination,
    /// When the source committed the grain.
    due: Instant,
    staged: Option<Staged>,
    saved: Option<Saved>,
    is_sent: bool,
}

/// Publishes what a grain had when it was taken, once its source has been checked.
pub(super) struct PendingCommit {
    pub grain: Grain,
    /// The grain as first seen. If this is intact, every range sent since belongs to one picture.
    pub first_view: Grain,
    pub committed_at: u64,
    /// Filled in by the check.
    pub len: usize,
    pub header: Vec<u8>,
}

impl PendingCommit {
    pub fn is_last(&self) -> bool {
        self.grain.is_complete() || self.grain.is_invalid()
    }
}

pub(super) enum Step {
    Write(Write),
    Commit(PendingCommit),
    Abandon { index: u64, lost: bool },
    Seek(Seek),
}

impl Step {
    fn index(&self) -> u64 {
        match self {
            Self::Commit(commit) => commit.grain.index(),
            Self::Write(Write { index, .. })
            | Self::Abandon { index, .. }
            | Self::Seek(Seek { index, .. }) => *index,
        }
    }
}

pub(super) struct SendQueue {
    pub ring: Ring,
    steps: VecDeque<Step>,
    /// The steps before these positions are given to the carrier, ready for it, and independent of
    /// the source.
    posted: usize,
    staged: usize,
    checked: usize,
    unposted_writes: usize,
    /// Where credit is implied: how many grains the receiver can have open.
    window: Option<u64>,
    /// The key of the last `Begin`.
    begun: u64,
    /// A buffer for the next commit's header.
    pub spare_header: Vec<u8>,
}

impl SendQueue {
    pub fn new(ring: Ring, window: Option<u64>) -> Self {
        Self {
            // Room for several grains, which may first come long after media has begun to flow.
            steps: VecDeque::with_capacity(ring.pieces_in_a_grain() * 6 + 16),
            ring,
            posted: 0,
            staged: 0,
            checked: 0,
            unposted_writes: 0,
            window,
            begun: 0,
            spare_header: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn unposted_writes(&self) -> usize {
        self.unposted_writes
    }

    pub fn push(&mut self, step: Step) {
        match (self.steps.back_mut(), step) {
            (Some(Step::Seek(last)), Step::Seek(next)) => {
                let lost = last.lost.saturating_add(next.lost);
                *last = Seek { lost, ..next };
            }
            (_, step) => self.steps.push_back(step),
        }
    }

    /// Queues the writes for some bytes of a grain, cut so that every lane gets a share.
    pub fn push_writes(
        &mut self,
        grain: &Grain,
        bytes: Range<usize>,
        destination: Destination,
        due: Instant,
        link: &Conditions,
    ) {
        let share = bytes.len().div_ceil(link.lanes).next_multiple_of(4096);
        let piece = (share.max(MIN_STRIPE).min(link.max_piece)).min(self.ring.max_piece());
        for start in bytes.clone().step_by(piece) {
            self.unposted_writes += 1;
            self.steps.push_back(Step::Write(Write {
                index: grain.index(),
                bytes: start..bytes.end.min(start + piece),
                ticket: 0,
                slot: grain.slot(),
                destination,
                due,
                staged: None,
                saved: None,
                is_sent: false,
            }));
        }
    }

    /// Makes as many writes ready for the carrier as there are buffers for.
    pub fn stage(&mut self) -> Result<(), End> {
        while let Some(step) = self.steps.get_mut(self.staged) {
            if let Step::Write(write @ Write { saved: None, .. }) = step {
                write.staged = self.ring.stage(write.slot, write.bytes.clone())?;
                if write.staged.is_none() {
                    break;
                }
            }
            self.staged += 1;
        }
        Ok(())
    }

    /// Copies a few waiting writes of grains up to `newest` out of the ring, and says if it did.
    pub fn save(&mut self, newest: u64, total: &Arc<AtomicUsize>) -> Result<bool, End> {
        let mut copied = 0;
        for step in self.steps.range_mut(self.posted.max(self.checked)..) {
            let Step::Write(write @ Write { saved: None, .. }) = step else {
                continue;
            };
            // More at once would keep audio waiting.
            if write.index > newest || copied >= MAX_PIECE {
                break;
            }
            if write.staged.is_some_and(|staged| staged.buffer.is_some()) {
                continue;
            }
            let (len, mut bytes) = (write.bytes.len(), Vec::with_capacity(write.bytes.len()));
            let from = self.ring.part(write.slot, write.bytes.clone());
            // SAFETY: the ring keeps its slots, and the copy fills the first `len` bytes.
            unsafe {
                let copy = Region::host(bytes.as_mut_ptr(), len).copy_from(from);
                copy.map_err(|error| End::Failed(error.to_string()))?;
                bytes.set_len(len);
            }
            total.fetch_add(bytes.capacity(), Relaxed);
            let total = total.clone();
            (write.staged, write.saved) = (None, Some(Saved { bytes, total }));
            copied += len;
        }
        Ok(copied > 0)
    }

    /// When the source committed the oldest bytes that the carrier has not taken.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.steps.range(self.posted..).find_map(|step| match step {
            Step::Write(write) => Some(write.due),
            _ => None,
        })
    }

    /// Whether the next write's copy has ended; `None` if no write may be posted.
    pub fn is_next_ready(&mut self) -> Result<Option<bool>, End> {
        while self.posted < self.staged {
            let Step::Write(write) = &self.steps[self.posted] else {
                self.posted += 1;
                continue;
            };
            let takes_its_slot = |window: u64| {
                self.steps.range(..self.posted).any(|earlier| {
                    matches!(earlier, Step::Seek(_))
                        || write.index.saturating_sub(earlier.index()) >= window
                })
            };
            // Its `Begin` overtakes the steps before it.
            if write.destination.keys[0] != self.begun && self.window.is_some_and(takes_its_slot) {
                break;
            }
            let fence = write.staged.as_ref().map_or(0, |staged| staged.fence);
            return self.ring.has_copied(Some(fence)).map(Some);
        }
        Ok(None)
    }

    /// The next write, which [`is_next_ready`](Self::is_next_ready) has just found ready.
    pub fn post(
        &mut self,
        channel: u32,
        ticket: u32,
        lane: usize,
        outbox: &mut Outbox,
    ) -> Option<Piece> {
        let Step::Write(write) = self.steps.get_mut(self.posted)? else {
            return None;
        };
        let source = match &write.saved {
            Some(Saved { bytes, .. }) => Region::host(bytes.as_ptr(), bytes.len()),
            None => write.staged?.source,
        };
        write.ticket = ticket;
        self.posted += 1;
        self.unposted_writes -= 1;
        let (key, index) = (write.destination.keys[lane], write.index);
        if self.window.is_some() && mem::replace(&mut self.begun, key) != key {
            let serial = key as u32;
            outbox.send(channel, Record::Begin { index, serial });
        }
        Some(Piece {
            channel,
            ticket,
            source,
            descriptor: self.ring.registered(write.slot).descriptors[lane],
            address: (write.destination.address).wrapping_add(write.bytes.start as u64),
            key,
        })
    }

    /// Notes that the carrier has read all of a posted write.
    pub fn handle_sent(&mut self, ticket: u32) {
        for step in self.steps.range_mut(..self.posted) {
            if let Step::Write(write) = step
                && write.ticket == ticket
                && !write.is_sent
            {
                (write.is_sent, write.saved) = (true, None);
                (self.ring).recycle(write.staged.take().and_then(|staged| staged.buffer));
                return;
            }
        }
    }

    /// Checks the source of each commit whose bytes have all left the ring. If the next grain has
    /// been overwritten, drops it and all after it, and gives the lowest index dropped.
    pub fn check(&mut self, reader: &GrainReader) -> Result<Option<u64>, End> {
        let mut has_left = true;
        for at in self.checked..self.steps.len() {
            match &mut self.steps[at] {
                Step::Write(write) if has_left && !write.is_sent && write.saved.is_none() => {
                    let copy = write.staged.as_ref().filter(|it| it.buffer.is_some());
                    has_left =
                        copy.map_or(Ok(false), |copy| self.ring.has_copied(Some(copy.fence)))?;
                }
                Step::Commit(commit) => {
                    if has_left {
                        (commit.len, commit.header) =
                            (commit.grain.len(), mem::take(&mut self.spare_header));
                        read_header(reader, commit.grain.slot(), &mut commit.header);
                    }
                    if !commit.first_view.is_intact() {
                        let is_other = |step: &Step| !matches!(step, Step::Write(_));
                        let before = self.steps.range(..at).rposition(is_other);
                        return Ok(self.truncate(before.map_or(0, |before| before + 1)));
                    } else if !has_left {
                        break;
                    }
                }
                _ => {}
            }
            self.checked += usize::from(has_left);
        }
        Ok(None)
    }

    /// The first step, if it is checked and the carrier is done with it.
    pub fn pop_finished(&mut self) -> Option<Step> {
        let is_finished = |step: &mut Step| match step {
            Step::Write(write) => write.is_sent,
            Step::Commit(_) => self.checked > 0,
            _ => true,
        };
        let step = self.steps.pop_front_if(is_finished)?;
        for position in [&mut self.posted, &mut self.staged, &mut self.checked] {
            *position = position.saturating_sub(1);
        }
        Some(step)
    }

    /// Drops the grains that wait behind the one being sent, and gives the lowest index dropped.
    pub fn drop_backlog(&mut self) -> Option<u64> {
        let mut commits = (self.posted..)
            .zip(self.steps.range(self.posted..))
            .filter_map(|(at, step)| match step {
                Step::Commit(commit) => Some((at, commit.is_last())),
                _ => None,
            });
        let (end, _) = commits.find(|&(_, is_last)| is_last)?;
        commits.next()?;
        // A seek that comes next counts losses below the lowest index dropped, so it must stay.
        let has_seek = matches!(self.steps[end + 1], Step::Seek(_));
        self.truncate(end + 1 + usize::from(has_seek))
    }

    /// Drops the steps from `len` on, but for the posted writes, which the receiver must still hear
    /// of. Gives the lowest index among them.
    pub fn truncate(&mut self, len: usize) -> Option<u64> {
        let lowest = self.steps.range(len..).map(Step::index).min();
        let (mut position, mut kept) = (0, 0);
        self.steps.retain_mut(|step| {
            position += 1;
            match step {
                _ if position <= len => true,
                Step::Write(_) if position <= self.posted => {
                    kept += 1;
                    true
                }
                Step::Write(write) => {
                    (self.ring).recycle(write.staged.take().and_then(|staged| staged.buffer));
                    self.unposted_writes -= 1;
                    false
                }
                _ => false,
            }
        });
        self.posted = self.posted.min(len) + kept;
        self.staged = self.staged.min(len) + kept;
        self.checked = self.checked.min(len);
        lowest
    }
}

#[test]
fn dropping_the_backlog_keeps_the_count_of_an_earlier_skip() {
    use grainline::{Definition, Domain, Rate, WriterOptions};

    use crate::staging::CpuRegistrar;
    use crate::{Hmem, Transport};

    let directory = tempfile::tempdir().unwrap();
    let domain = Domain::open(directory.path()).unwrap();
    let flow = Definition::opaque(8, Rate::hz(50)).build().unwrap();
    let writer = domain.grain_writer(&flow, &WriterOptions::new()).unwrap();
    let reader = domain.grain_reader(flow.id()).unwrap();
    let registrar = CpuRegistrar::new(Transport::Stream, Hmem::Off);
    let mut queue = SendQueue::new(Ring::for_source(&reader, &registrar).unwrap(), Some(4));
    let commit = |index| {
        writer.write(index, b"media").unwrap();
        let grain = reader.try_get(index).unwrap();
        Step::Commit(PendingCommit {
            first_view: grain.clone(),
            grain,
            committed_at: 0,
            len: 0,
            header: Vec::new(),
        })
    };
    let seek = |seek, index, lost| Step::Seek(Seek { seek, index, lost });

    queue.push(commit(10));
    queue.push(seek(2, 20, 9));
    queue.push(commit(20));
    assert_eq!(queue.drop_backlog(), Some(20));
    queue.push(seek(3, 25, 5));
    assert!(matches!(queue.steps[1], Step::Seek(Seek { lost: 14, .. })));
}
