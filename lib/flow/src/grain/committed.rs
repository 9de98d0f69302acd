//! A grain as a reader holds it.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::info::{GrainLayout, Layout};
use crate::media::Format;
use crate::payload::Region;
use crate::reader::state::ReaderState;
use crate::shm::slot::{HeaderBuffer, INFO_LEN, Slot, USER_DATA_OFFSET};
use crate::shm::slot_state::SlotStamp;
use crate::store::open::GrainRing;

/// What a reader, its clones and its grains share.
#[derive(Debug)]
pub(crate) struct RingReader {
    pub state: ReaderState,
    pub ring: GrainRing,
}

/// A committed grain, still in its slot.
///
/// Writers never wait for readers, so the slot can be reused at any moment. The copying calls
/// ([`copy_to`](Self::copy_to), [`read_at`](Self::read_at), [`to_vec`](Self::to_vec)) check for
/// that and fail rather than give other bytes. To work in place, take [`as_ptr`](Self::as_ptr) or
/// [`as_slice`](Self::as_slice), and call [`verify`](Self::verify) before trusting the outcome.
///
/// A grain keeps its memory mapped, even after its reader is dropped or its flow deleted.
#[derive(Clone, Debug)]
pub struct Grain {
    pub(super) source: Arc<RingReader>,
    pub(super) slot: u32,
    pub(super) seen: SlotStamp,
}

impl Grain {
    /// The grain's index.
    #[inline]
    pub fn index(&self) -> u64 {
        self.seen.index
    }

    /// The ring slot that holds it.
    pub fn slot(&self) -> u32 {
        self.slot
    }

    /// The TAI time of its index.
    pub fn timestamp(&self) -> u64 {
        self.source.state.flow.info.rate.time_of(self.index())
    }

    /// The geometry of its ring.
    pub fn layout(&self) -> &GrainLayout {
        &self.source.ring.layout
    }

    /// MXL's grain flags. Bit 0 is [`is_invalid`](Self::is_invalid).
    pub fn flags(&self) -> u32 {
        self.seen.flags
    }

    /// Whether the writer skipped this index or flagged it as having no media.
    pub fn is_invalid(&self) -> bool {
        self.seen.is_invalid()
    }

    /// How many slices were committed when the grain was read.
    pub fn valid_slices(&self) -> u16 {
        self.seen.valid_slices.min(self.layout().total_slices)
    }

    /// Whether every slice is there and the grain is not invalid.
    pub fn is_complete(&self) -> bool {
        self.valid_slices() == self.layout().total_slices && !self.is_invalid()
    }

    /// The payload's length: the ring's grain size, or what the writer set for an opaque grain.
    pub fn len(&self) -> usize {
        let size = self.layout().grain_size;
        let recorded = has_opaque_grains(&self.source.state.flow.info)
            .then(|| self.file().recorded_length(self.index()));
        recorded.flatten().map_or(size, |len| len.min(size))
    }

    /// Whether this is an opaque grain of no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether everything read from this grain so far was its own. It costs a few loads.
    #[inline]
    pub fn is_intact(&self) -> bool {
        let (file, header) = (self.file(), &self.source.state.flow.header);
        file.state().still_holds(&self.seen) && !header.is_truncated_at(file)
    }

    /// [`is_intact`](Self::is_intact), with [`Error::Overwritten`] for no.
    #[inline]
    pub fn verify(&self) -> Result<()> {
        if self.is_intact() {
            Ok(())
        } else {
            Err(Error::Overwritten {
                flow: self.flow(),
                index: self.index(),
            })
        }
    }

    /// Copies the committed slices to their places in `out`, verifies them, and gives [`len`](Self::len).
    ///
    /// The bytes of slices that a partial grain still lacks are left as they were.
    pub fn copy_to(&self, out: &mut [u8]) -> Result<usize> {
        self.require_media()?;
        let len = self.len();
        if out.len() < len {
            self.verify()?;
            let (flow, room) = (self.flow(), out.len());
            return Err(Error::argument(format!(
                "flow {flow}: a grain of {len} bytes does not fit in {room}"
            )));
        }
        for bytes in self.layout().byte_ranges(0..self.valid_slices()) {
            let bytes = bytes.start.min(len)..bytes.end.min(len);
            self.source
                .ring
                .read(self.slot, bytes.start, &mut out[bytes])?;
        }
        self.verify().map(|()| len)
    }

    /// Fills `out` from `offset` in the payload, and verifies it. Those bytes must be committed.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.require_media()?;
        let end = offset.saturating_add(out.len());
        let committed = match self.is_complete() {
            true => end <= self.len(),
            false => self
                .layout()
                .byte_ranges(0..self.valid_slices())
                .any(|bytes| bytes.start <= offset && end <= bytes.end),
        };
        if !committed {
            self.verify()?;
            let (flow, index) = (self.flow(), self.index());
            return Err(Error::argument(format!(
                "flow {flow}: bytes {offset}..{end} of grain {index} are not committed"
            )));
        }
        self.source.ring.read(self.slot, offset, out)?;
        self.verify()
    }

    /// [`copy_to`](Self::copy_to) a new vector.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()];
        self.copy_to(&mut bytes).map(|_| bytes)
    }

    /// Fills `out` from the 4068 header bytes that MXL leaves to applications, and verifies them.
    pub fn read_user_data(&self, out: &mut [u8]) -> Result<()> {
        check_user_data(out.len())?;
        self.file().mapping().read(USER_DATA_OFFSET, out);
        self.verify()
    }

    /// The payload in place, mapped read-only. It fails on a device flow.
    ///
    /// The slot of an invalid grain, and the slices that a partial one lacks, hold older bytes.
    #[inline]
    pub fn as_ptr(&self) -> Result<*const u8> {
        self.source
            .ring
            .host_pointer(self.flow(), self.slot)
            .map(<*mut u8>::cast_const)
    }

    /// The payload in place. It fails on a device flow and for an invalid grain.
    ///
    /// # Safety
    /// Another process may change these bytes while they are borrowed, which Rust's rules for a
    /// reference do not allow for. Use them only as plain data, never to decide a length, an
    /// address or anything else that memory safety rests on, and trust no outcome until
    /// [`verify`](Self::verify) has passed afterwards.
    pub unsafe fn as_slice(&self) -> Result<&[u8]> {
        self.require_media()?;
        // SAFETY: `self` keeps that many bytes mapped; the caller accepts that they may change.
        Ok(unsafe { std::slice::from_raw_parts(self.as_ptr()?, self.len()) })
    }

    /// The payload's address on its device. It fails on a host flow.
    pub fn device_address(&self) -> Result<u64> {
        self.source.ring.device_address(self.flow(), self.slot)?;
        self.region().map(|region| region.address())
    }

    /// The payload in place, in host or device memory, for a [`Stream`](crate::payload::Stream) to
    /// read. Follow that work with [`check_after`](Self::check_after).
    pub fn region(&self) -> Result<Region> {
        let whole = match &self.source.ring.device {
            Some(device) => {
                let len = self.len();
                let committed = self.layout().byte_ranges(0..self.valid_slices());
                device.grain_region(
                    self.slot,
                    self.seen,
                    committed.map(|bytes| bytes.start..bytes.end.min(len)),
                )?
            }
            None => self.source.ring.region(self.slot)?,
        };
        Ok(whole.slice(0, self.len()))
    }

    /// What [`GrainReader::stamped`](crate::GrainReader::stamped) needs to check the grain later.
    #[inline]
    pub fn stamp(&self) -> u64 {
        self.seen.writes
    }

    /// Copies the grain's header, laid out as MXL's `mxlGrainInfo`.
    pub fn copy_header(&self, out: &mut HeaderBuffer) {
        self.file().copy_info(&self.seen, self.layout(), out);
    }

    #[inline]
    pub(super) fn flow(&self) -> crate::id::FlowId {
        self.source.state.flow.info.id
    }

    #[inline]
    fn file(&self) -> &Slot {
        self.source.ring.slot(self.slot)
    }

    pub(super) fn require_media(&self) -> Result<()> {
        if self.is_invalid() {
            Err(Error::InvalidGrain {
                flow: self.flow(),
                index: self.index(),
            })
        } else {
            Ok(())
        }
    }
}

/// Only opaque flows are data flows of one slice.
#[inline]
pub(super) fn has_opaque_grains(info: &crate::info::FlowInfo) -> bool {
    info.format == Format::Data
        && matches!(info.layout, Layout::Grains(ring) if ring.total_slices == 1)
}

#[inline]
pub(super) fn check_user_data(len: usize) -> Result<()> {
    let room = INFO_LEN - USER_DATA_OFFSET;
    if len > room {
        return Err(Error::argument(format!(
            "a grain has room for {room} bytes of user data, not {len}"
        )));
    }
    Ok(())
}
