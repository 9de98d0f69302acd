//! The protocol by which a slot changes grains without a reader ever taking one for another.
//!
//! It works like a sequence lock whose sequence is the pair of the slot's index and write count. A
//! writer changes that pair before it touches the payload; a reader notes the pair, uses the
//! payload, and looks again. Stock MXL writers change only the index, which still reveals a new lap.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};

/// The grain carries no media.
pub(crate) const FLAG_INVALID: u32 = 1;

/// The index of a slot that is between two grains. Being newer than any grain, it reads as too late.
pub(crate) const CHANGING: u64 = u64::MAX;

/// The start of MXL's grain header.
#[repr(C)]
#[derive(Debug, Default)]
pub(crate) struct GrainHeader {
    pub version: AtomicU32,
    pub size: AtomicU32,
    pub index: AtomicU64,
    pub flags: AtomicU32,
    pub grain_size: AtomicU32,
    pub total_slices: AtomicU16,
    pub valid_slices: AtomicU16,
}

/// Our state for a slot. It follows the payload, where stock MXL neither writes nor transfers.
/// The marks name their grain, so that they lapse when a stock writer reuses the slot.
#[repr(C)]
#[derive(Debug, Default)]
pub(crate) struct Trailer {
    pub magic: AtomicU32,
    pub version: AtomicU32,
    /// Grows whenever a writer takes the slot.
    writes: AtomicU64,
    /// Marks a grain that is flagged invalid only because it was jumped over.
    skipped: AtomicU64,
    /// Marks a grain whose committed bytes are being written again.
    rewriting: AtomicU64,
    /// The writer that has the slot on loan, or 0.
    pub owner: AtomicU64,
    /// The writer that last had it.
    pub last_writer: AtomicU64,
    reserved: [AtomicU64; 2],
}

const NO_MARK: u64 = 0;

/// The two largest indices share a mark, but never a slot.
fn mark(index: u64) -> u64 {
    index.saturating_add(1)
}

/// What a slot held at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotStamp {
    pub(crate) index: u64,
    pub(crate) flags: u32,
    pub(crate) valid_slices: u16,
    pub(crate) writes: u64,
}

impl SlotStamp {
    /// The index in the slot's header.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// MXL's grain flags.
    pub fn flags(&self) -> u32 {
        self.flags
    }

    /// How many slices were committed.
    pub fn valid_slices(&self) -> u16 {
        self.valid_slices
    }

    pub(crate) fn is_invalid(&self) -> bool {
        self.flags & FLAG_INVALID != 0
    }

    /// Whether a commit has given the grain slices or declared it invalid.
    pub(crate) fn is_committed(&self) -> bool {
        self.valid_slices > 0 || self.is_invalid()
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.index == 0 && !self.is_committed()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SlotState<'a> {
    pub header: &'a GrainHeader,
    pub trailer: &'a Trailer,
}

impl SlotState<'_> {
    #[inline]
    pub(crate) fn snapshot(self) -> SlotStamp {
        loop {
            // These pair with the releases in `retire`, `reopen` and `commit`.
            let writes = self.trailer.writes.load(Acquire);
            let index = self.header.index.load(Acquire);
            let valid_slices = self.header.valid_slices.load(Acquire);
            let flags = self.header.flags.load(Acquire);
            // It repeats only if a writer moved on meanwhile, so a dead writer cannot hold it up.
            if self.header.index.load(Acquire) == index
                && self.trailer.writes.load(Relaxed) == writes
            {
                return SlotStamp {
                    index,
                    flags,
                    valid_slices,
                    writes,
                };
            }
        }
    }

    /// Whether every payload byte read since `seen` belongs to that grain.
    #[inline]
    pub(crate) fn still_holds(self, seen: &SlotStamp) -> bool {
        // Pairs with the fences in `retire` and `reopen`: whoever saw a new payload byte sees the new state.
        fence(Acquire);
        self.trailer.rewriting.load(Acquire) != mark(seen.index)
            && self.header.index.load(Relaxed) == seen.index
            && self.trailer.writes.load(Relaxed) == seen.writes
    }

    /// Whether the committed bytes of grain `index` are being written again.
    pub(crate) fn is_rewriting(self, index: u64) -> bool {
        self.trailer.rewriting.load(Relaxed) == mark(index)
    }

    /// Whether the slot holds nothing but our note that `seen` was jumped over.
    #[inline]
    pub(crate) fn is_marked_skipped(self, seen: &SlotStamp) -> bool {
        seen.valid_slices == 0 && self.trailer.skipped.load(Relaxed) == mark(seen.index)
    }

    /// Drops the slot's grain and gives it to `index`, with no slices.
    #[inline]
    pub(crate) fn retire(self, index: u64) {
        // Without the step through CHANGING a reader could pair one grain's index with the other's slices.
        if self.header.index.load(Relaxed) != index {
            // Whoever sees this sees the head of the last commit, and so tells it from grain `u64::MAX`.
            self.header.index.store(CHANGING, Release);
        }
        self.header.valid_slices.store(0, Release);
        self.header.flags.store(0, Release);
        self.trailer.skipped.store(NO_MARK, Relaxed);
        // After the slices, so that whoever sees the new count cannot see the old slices.
        self.trailer.writes.fetch_add(1, Release);
        self.trailer.rewriting.store(NO_MARK, Release);
        self.header.index.store(index, Release);
        fence(Release);
    }

    /// Starts to write `index` again. Its slices stay, but no check passes until the next commit.
    pub(crate) fn reopen(self, index: u64) {
        self.trailer.rewriting.store(mark(index), Relaxed);
        self.trailer.writes.fetch_add(1, Release);
        fence(Release);
    }

    /// Flags the slot's grain, which is `index` and has no slices, as jumped over.
    pub(crate) fn mark_skipped(self, index: u64) {
        self.trailer.skipped.store(mark(index), Relaxed);
        self.header.flags.store(FLAG_INVALID, Release);
    }

    /// Ends a rewrite. The write count moves again, for readers who took the grain in the middle of it.
    pub(crate) fn end_rewrite(self) {
        self.trailer.writes.fetch_add(1, Release);
        // Pairs with the acquire load in `still_holds`.
        self.trailer.rewriting.store(NO_MARK, Release);
    }

    /// Makes the first `valid_slices` readable.
    #[inline]
    pub(crate) fn commit(self, flags: u32, valid_slices: u16) {
        if self.trailer.skipped.load(Relaxed) != NO_MARK {
            self.trailer.skipped.store(NO_MARK, Relaxed);
        }
        // The flags first, so that the slices of an invalid grain never show without its flag.
        self.header.flags.store(flags, Release);
        self.header.valid_slices.store(valid_slices, Release);
    }
}
