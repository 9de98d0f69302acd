//! A slot's state whatever grain it holds, for fabrics that address slots and not indices.

use crate::shm::slot::Slot;
use crate::shm::slot_state::{CHANGING, Snapshot};

/// What a slot held at one moment.
#[derive(Clone, Copy, Debug)]
pub struct SlotStamp(Snapshot);

impl SlotStamp {
    pub(super) fn of(slot: &Slot) -> Self {
        Self(slot.state().snapshot())
    }

    /// Slices that were never committed cannot be rewritten, so only a new index spoils those.
    pub(super) fn holds_in(&self, slot: &Slot) -> bool {
        (self.index() != CHANGING && slot.state().still_holds(&self.0))
            || (!self.0.is_committed() && Self::of(slot).index() == self.index())
    }

    /// The index in the slot's header.
    pub fn index(&self) -> u64 {
        self.0.index
    }

    /// MXL's grain flags.
    pub fn flags(&self) -> u32 {
        self.0.flags
    }

    /// How many slices were committed.
    pub fn valid_slices(&self) -> u16 {
        self.0.valid_slices
    }
}
