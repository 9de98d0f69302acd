//! A flow's queue of work at the sender. Its writes may finish in any order, but steps leave the
//! queue, and become records, in the order that they entered.

use std::collections::VecDeque;
use std::ops::Range;

use grainline::Grain;

use super::output::Piece;
use crate::link::status::End;
use crate::staging::{MAX_PIECE, Ring, Staged};

/// A range is not spread over lanes in pieces smaller than this.
const MIN_STRIPE: usize = 64 * 1024;

/// Where the receiver wants a grain's first byte.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub address: u64,
    pub key: u64,
}

pub(super) struct Write {
    pub index: u64,
    pub bytes: Range<usize>,
    pub ticket: u32,
    slot: u32,
    destination: Destination,
    staged: Option<Staged>,
    has_left: bool,
}

pub(super) enum Step {
    Write(Write),
    /// Check the source, then publish what the grain had when it was taken.
    Commit {
        grain: Grain,
        committed_at: u64,
    },
    Abandon {
        index: u64,
        lost: bool,
    },
    Seek {
        seek: u32,
        index: u64,
        lost: u64,
    },
}

pub(super) struct Steps {
    ring: Ring,
    lanes: usize,
    queue: VecDeque<Step>,
    /// The writes before these positions are posted, and staged.
    posted: usize,
    staged: usize,
    unposted_writes: usize,
}

impl Steps {
    pub fn new(ring: Ring, lanes: usize) -> Self {
        Self {
            ring,
            lanes,
            queue: VecDeque::with_capacity(64),
            posted: 0,
            staged: 0,
            unposted_writes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn unposted_writes(&self) -> usize {
        self.unposted_writes
    }

    pub fn push(&mut self, step: Step) {
        self.queue.push_back(step);
    }

    /// Queues the writes for some bytes of a grain, cut so that every lane gets a share.
    pub fn push_writes(&mut self, grain: &Grain, bytes: Range<usize>, destination: Destination) {
        let share = bytes.len().div_ceil(self.lanes).next_multiple_of(4096);
        let piece = share
            .clamp(MIN_STRIPE, MAX_PIECE)
            .min(self.ring.max_write());
        for start in bytes.clone().step_by(piece) {
            self.unposted_writes += 1;
            self.queue.push_back(Step::Write(Write {
                index: grain.index(),
                bytes: start..bytes.end.min(start + piece),
                ticket: 0,
                slot: grain.slot(),
                destination,
                staged: None,
                has_left: false,
            }));
        }
    }

    /// Starts to copy as many queued writes as there are buffers for.
    pub fn stage(&mut self) -> Result<(), End> {
        while let Some(step) = self.queue.get_mut(self.staged) {
            if let Step::Write(write) = step {
                write.staged = self.ring.stage(write.slot, write.bytes.clone())?;
                if write.staged.is_none() {
                    break;
                }
            }
            self.staged += 1;
        }
        Ok(())
    }

    /// Whether the next write's copy has ended; `None` if no write is staged.
    pub fn is_next_ready(&mut self) -> Result<Option<bool>, End> {
        while self.posted < self.staged {
            match &self.queue[self.posted] {
                Step::Write(Write {
                    staged: Some(staged),
                    ..
                }) => return self.ring.has_copied(staged.fence).map(Some),
                _ => self.posted += 1,
            }
        }
        Ok(None)
    }

    /// The next write, which [`is_next_ready`](Self::is_next_ready) has just found ready.
    pub fn post(&mut self, channel: u32, ticket: u32) -> Option<Piece> {
        let Step::Write(write) = self.queue.get_mut(self.posted)? else {
            return None;
        };
        let local = write.staged.as_ref()?.segment;
        write.ticket = ticket;
        self.posted += 1;
        self.unposted_writes -= 1;
        let Destination { address, key } = write.destination;
        Some(Piece {
            channel,
            ticket,
            local,
            remote_address: address.wrapping_add(write.bytes.start as u64),
            key,
        })
    }

    /// Notes that the network has read all of a posted write.
    pub fn handle_left(&mut self, ticket: u32) {
        for step in self.queue.iter_mut().take(self.posted) {
            if let Step::Write(write) = step
                && write.ticket == ticket
                && !write.has_left
            {
                write.has_left = true;
                self.ring
                    .recycle(write.staged.take().and_then(|staged| staged.buffer));
                return;
            }
        }
    }

    /// The first step, if no write before or in it still reads the source.
    pub fn pop_finished(&mut self) -> Option<Step> {
        let step = self.queue.pop_front_if(|step| {
            !matches!(
                step,
                Step::Write(Write {
                    has_left: false,
                    ..
                })
            )
        })?;
        self.posted = self.posted.saturating_sub(1);
        self.staged = self.staged.saturating_sub(1);
        Some(step)
    }

    /// Drops all but the seeks and the posted writes, which the receiver must still hear of.
    pub fn cancel(&mut self) {
        let mut position = 0;
        self.queue.retain_mut(|step| {
            position += 1;
            match step {
                Step::Write(write) if position > self.posted => {
                    self.ring
                        .recycle(write.staged.take().and_then(|staged| staged.buffer));
                    false
                }
                Step::Write(_) | Step::Seek { .. } => true,
                Step::Commit { .. } | Step::Abandon { .. } => false,
            }
        });
        (self.posted, self.staged, self.unposted_writes) = (self.queue.len(), self.queue.len(), 0);
    }
}
