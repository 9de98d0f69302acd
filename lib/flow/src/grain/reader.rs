//! Finding a grain by its index.

use std::sync::Arc;
use std::time::Duration;

use super::committed::{Grain, RingReader};
use crate::common_methods::{grain_ring_methods, reader_methods};
use crate::error::Result;
use crate::reader::state::{Miss, ReaderState};
use crate::shm::slot_state::{CHANGING, FLAG_INVALID, SlotStamp, SlotState};
use crate::store::open::GrainRing;

/// Reads a video or data flow by index. Clones are cheap, and only one of a
/// node's replica holds a descriptor.
///
/// To take grains in order and outlast the writer, use a [`Follower`](crate::Follower).
#[derive(Clone, Debug)]
pub struct GrainReader(Arc<RingReader>);

impl GrainReader {
    pub(crate) fn new(state: ReaderState, ring: GrainRing) -> Self {
        Self(Arc::new(RingReader { state, ring }))
    }

    #[inline]
    pub(crate) fn state(&self) -> &ReaderState {
        &self.0.state
    }

    reader_methods!();
    grain_ring_methods!();

    /// Waits up to `timeout` for grain `index` to be complete or [invalid](Grain::is_invalid).
    ///
    /// Fails with [`TooEarly`](crate::Error::TooEarly) when the time is up,
    /// [`TooLate`](crate::Error::TooLate) if the ring has moved on, and
    /// [`Gone`](crate::Error::Gone) if the grain can never come because the flow was deleted.
    #[inline]
    pub fn get(&self, index: u64, timeout: Duration) -> Result<Grain> {
        self.get_slices(index, u16::MAX, timeout)
    }

    /// As [`get`](Self::get), but content with the first `min_slices` slices.
    #[inline]
    pub fn get_slices(&self, index: u64, min_slices: u16, timeout: Duration) -> Result<Grain> {
        let found = self
            .state()
            .wait(index, timeout, || self.look_up(index, min_slices))?;
        Ok(self.hand_out(found))
    }

    /// [`get`](Self::get) without waiting.
    #[inline]
    pub fn try_get(&self, index: u64) -> Result<Grain> {
        self.get(index, Duration::ZERO)
    }

    /// [`get_slices`](Self::get_slices) without waiting.
    #[inline]
    pub fn try_get_slices(&self, index: u64, min_slices: u16) -> Result<Grain> {
        self.get_slices(index, min_slices, Duration::ZERO)
    }

    /// The oldest committed grain that is still in the ring. It is the next to be overwritten.
    pub fn oldest(&self) -> Option<u64> {
        let head = self.head()?;
        let first = head.saturating_sub(u64::from(self.layout().slots) - 1);
        (first..=head).find(|&index| {
            let seen = self.slot_state(index).snapshot();
            seen.index == index && seen.is_committed()
        })
    }

    /// A grain that is good only for checks, for a caller that kept just its index and [stamp](Grain::stamp).
    pub fn stamped(&self, index: u64, stamp: u64) -> Grain {
        self.grain(SlotStamp {
            index,
            flags: 0,
            valid_slices: 0,
            writes: stamp,
        })
    }

    /// What a slot holds now, for fabrics that address slots and not indices.
    pub fn slot_stamp(&self, slot: u32) -> SlotStamp {
        self.0.ring.slot(slot).state().snapshot()
    }

    /// Whether all that was read from a slot since `stamp` belongs to that grain.
    pub fn slot_holds(&self, slot: u32, stamp: &SlotStamp) -> bool {
        let file = self.0.ring.slot(slot);
        // Slices that were never committed cannot be rewritten, so only a new index spoils those.
        let holds = (stamp.index != CHANGING && file.state().still_holds(stamp))
            || (!stamp.is_committed() && self.slot_stamp(slot).index == stamp.index);
        holds && !self.flow().header.is_truncated_at(file)
    }

    pub(crate) fn look_up(&self, index: u64, min_slices: u16) -> Result<SlotStamp, Miss> {
        let (head, layout) = (self.flow().header.head(), self.layout());
        if index > head {
            return Err(Miss::Early);
        }
        if head - index >= u64::from(layout.slots) {
            return Err(Miss::Late);
        }
        let seen = self.slot_state(index).snapshot();
        let enough = seen.valid_slices >= min_slices.min(layout.total_slices) || seen.is_invalid();
        if seen.index > index {
            Err(Miss::Late)
        } else if seen.index == index {
            // The largest index is also that of a slot between two grains, and then it is not the head.
            let is_between = index == CHANGING && self.flow().header.head() != index;
            if enough && !is_between {
                Ok(seen)
            } else {
                Err(Miss::Early)
            }
        } else if seen.is_unused() && min_slices > 0 {
            Err(Miss::Early)
        } else {
            // The writer jumped over this index and left an older lap here, as stock MXL does.
            Ok(SlotStamp {
                index,
                flags: FLAG_INVALID,
                valid_slices: 0,
                ..seen
            })
        }
    }

    /// Whether no writer has ever opened the slot of `index`.
    pub(crate) fn is_unused(&self, index: u64) -> bool {
        index != 0 && self.slot_state(index).snapshot().is_unused()
    }

    pub(crate) fn slot_state(&self, index: u64) -> SlotState<'_> {
        let slot = self.0.ring.slot(self.layout().slot_of(index));
        // So that the read which this is part of reports it.
        self.flow().header.is_truncated_at(slot);
        slot.state()
    }

    pub(crate) fn hand_out(&self, seen: SlotStamp) -> Grain {
        self.state().record_read();
        self.grain(seen)
    }

    fn grain(&self, seen: SlotStamp) -> Grain {
        Grain {
            source: Arc::clone(&self.0),
            slot: self.layout().slot_of(seen.index),
            seen,
        }
    }
}
