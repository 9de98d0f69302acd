//! Writing a ring slot by slot and without loans, as MXL's fabrics do.

use std::ops::Deref;

use super::writer::GrainWriter;
use crate::error::Result;

/// A writer whose slots a remote peer may fill at any moment, header and all, through
/// [`slot_region`](GrainWriter::slot_region).
///
/// While it lives, other writers get [`Conflict`](crate::Error::Conflict) for every slot, and this
/// writer's loans hand out no `&mut [u8]`.
#[derive(Debug)]
pub struct SlotWriter(GrainWriter);

impl GrainWriter {
    /// Opens every slot to a remote peer. It fails while another writer has a slot on loan, or a loan
    /// of this one has borrowed its payload as a slice.
    pub fn slot_writer(&self) -> Result<SlotWriter> {
        let slots = SlotWriter(self.clone());
        self.0.add_slot_writer().map(|()| slots)
    }
}

impl SlotWriter {
    /// Drops a slot's grain and gives the slot to `index`, for a peer to fill.
    pub fn retire_slot(&self, slot: u32, index: u64) {
        self.0.0.ring.slot(slot).state().retire(index);
    }

    /// Accepts what a peer wrote into `slot`, mends the header, and gives the grain's index. The next
    /// open of that index keeps the slices and flags.
    pub fn land(&self, slot: u32, flags: u32, valid_slices: u16) -> Result<u64> {
        self.0.0.land(slot, flags, valid_slices)
    }
}

impl Deref for SlotWriter {
    type Target = GrainWriter;

    fn deref(&self) -> &GrainWriter {
        &self.0
    }
}

impl Drop for SlotWriter {
    fn drop(&mut self) {
        self.0.0.remove_slot_writer();
    }
}
