//! A reader's own ring, on a device that cannot reach the writer's.

use std::ops::Range;

use parking_lot::Mutex;

use super::device::{Buffer, Device, DeviceError, Region};
use super::manifest::slot_stride;
use crate::info::GrainLayout;
use crate::shm::slot_state::SlotStamp;

/// A slot here is rewritten only after its original has been, so the original's overwrite check
/// covers the copy too.
#[derive(Debug)]
pub(super) struct PrivateCopy {
    ring: Buffer,
    stride: usize,
    holds: Mutex<Vec<Option<SlotStamp>>>,
}

impl PrivateCopy {
    pub(super) fn new(device: Device, layout: &GrainLayout) -> Result<Self, DeviceError> {
        let (slots, stride) = (layout.slots as usize, slot_stride(layout));
        Ok(Self {
            ring: device.alloc(slots * stride)?,
            stride,
            holds: Mutex::new(vec![None; slots]),
        })
    }

    /// Copies the `committed` bytes of a slot, unless they are here already, and gives the copy.
    ///
    /// # Safety
    /// `original` is valid.
    pub(super) unsafe fn refresh(
        &self,
        slot: u32,
        original: Region,
        grain: SlotStamp,
        committed: impl Iterator<Item = Range<usize>>,
    ) -> Result<Region, DeviceError> {
        let copy = self
            .ring
            .region()
            .slice(slot as usize * self.stride, original.len());
        let held = &mut self.holds.lock()[slot as usize];
        if *held != Some(grain) {
            *held = None;
            for bytes in committed {
                let [to, from] =
                    [copy, original].map(|region| region.slice(bytes.start, bytes.len()));
                // SAFETY: the copy is ours, and the caller vouches for the original.
                unsafe { to.copy_from(from) }?;
            }
            *held = Some(grain);
        }
        Ok(copy.read_only())
    }
}
