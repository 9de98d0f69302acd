//! The flow that an initiator sends from.

use std::ops::Range;
use std::slice;

use grainline::{GrainLayout, GrainReader, Reader, SampleLayout, SampleReader, SlotStamp};
use grainline_ofi::Segment;

use super::error::Result;
use super::guard_messages::UNCOMMITTED;
use super::local_interface::LocalInterface;

use super::wire::CANARY_AT;
use crate::carrier::ofi::Buffer;
use crate::staging::{Ring, Role};

pub(super) enum Source {
    Grains(Grains),
    Samples(Samples),
}

impl Source {
    pub fn new(reader: Reader, interface: &LocalInterface) -> Result<Self> {
        Ok(match reader {
            Reader::Grains(reader) => {
                let (layout, region) = (*reader.layout(), |slot| reader.payload_region(slot));
                let payloads = interface.ring(reader.id(), &layout, Role::Source, region)?;
                Self::Grains(Grains {
                    layout,
                    payloads,
                    reader,
                })
            }
            Reader::Samples(reader) => Self::Samples(Samples {
                layout: *reader.layout(),
                reader,
            }),
        })
    }
}

pub(super) struct Grains {
    pub layout: GrainLayout,
    // Before the reader, whose memory they register.
    pub payloads: Ring,
    pub reader: GrainReader,
}

impl Grains {
    /// Where the network finds some of a slot's payload.
    pub fn segment(&self, slot: u32, bytes: Range<usize>) -> Segment {
        let region = self.payloads.fixed_place(slot).region;
        Segment {
            address: region.slice(bytes.start, bytes.len()).address(),
            len: bytes.len(),
            descriptor: self.payloads.registered(slot).descriptors[0],
        }
    }

    /// Whether the target with this canary writes into this very ring.
    pub fn is_watched_by(&self, canary: u64) -> bool {
        let address = |slot| self.reader.slot_region(slot).0.wrapping_add(CANARY_AT);
        // SAFETY: an aligned word of a header that the reader keeps mapped.
        let word = |slot| unsafe { address(slot).cast::<u64>().read_volatile() };
        canary != 0 && (0..self.layout.slots).any(|slot| word(slot) == canary)
    }

    /// Whether the slot has nothing to send in place of `index`: it is between two grains, or a stock
    /// writer has jumped over it. A target's program would make the index in its header the head.
    pub fn lacks(&self, index: u64, stamp: &SlotStamp) -> bool {
        stamp.index() == UNCOMMITTED
            || (stamp.index() < index && self.reader.head().is_some_and(|head| index <= head))
    }

    /// Copies a range of a slot's file to `at` in `buffer`. Only a host flow's file has the payload.
    pub fn copy(&self, slot: u32, bytes: Range<usize>, buffer: &Buffer, at: usize) {
        let (file, len) = self.reader.slot_region(slot);
        assert!(bytes.end <= len);
        let to = buffer.pointer(at, bytes.len());
        // SAFETY: both ranges are checked. The caller finds out from `slot_holds` whether a writer interfered.
        unsafe { to.copy_from_nonoverlapping(file.add(bytes.start), bytes.len()) }
    }
}

pub(super) struct Samples {
    pub layout: SampleLayout,
    reader: SampleReader,
}

impl Samples {
    pub fn bytes(&self, count: usize) -> usize {
        count * self.layout.channels as usize * self.layout.sample_size as usize
    }

    /// Packs the `count` samples before `end` at `at` in `buffer`. If they have been overwritten it
    /// packs silence, and says `false`.
    pub fn copy(&self, end: u64, count: usize, buffer: &Buffer, at: usize) -> bool {
        let len = self.bytes(count);
        // SAFETY: `pointer` checks the range, and no write reads this entry of the buffer yet.
        let packed = unsafe { slice::from_raw_parts_mut(buffer.pointer(at, len), len) };
        let intact = matches!(self.reader.copy_as_found(end, count, packed), Ok(true));
        if !intact {
            packed.fill(0);
        }
        intact
    }
}
