//! One grain file: header, payload and trailer.

use std::fs::File;
use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use super::atomic::AtomicU64;
use super::mapping::{Mapping, Shared, View};
use super::slot_state::{GrainHeader, SlotStamp, SlotState, Trailer};
use crate::info::GrainLayout;

pub(crate) const VERSION: u32 = 1;
pub(crate) const PAYLOAD_OFFSET: usize = 8192;
/// The part of the header that the C API shows as `mxlGrainInfo`.
pub(crate) const INFO_LEN: usize = 4096;
/// Where the applications' own bytes start in it.
pub(crate) const USER_DATA_OFFSET: usize = 28;
pub(crate) const TRAILER_LEN: usize = size_of::<Trailer>();
/// Where the header holds the grain size, and then the slice count.
pub(crate) const SIZES_OFFSET: u64 = offset_of!(GrainHeader, grain_size) as u64;

/// Room for MXL's `mxlGrainInfo`.
pub type HeaderBuffer = MaybeUninit<[u8; INFO_LEN]>;

const TRAILER_MAGIC: u32 = u32::from_le_bytes(*b"GLsl");
const TRAILER_VERSION: u32 = 1;
const LENGTH_MAGIC: u64 = u64::from_le_bytes(*b"GLlen\0\0\x01");
const LENGTH_OFFSET: usize = 8160;

/// An opaque grain's length. It lies in the header's padding, so that it crosses stock fabric links.
/// Other programs write there too, hence the magic and the index.
#[repr(C)]
struct LengthRecord {
    magic: AtomicU64,
    index: AtomicU64,
    length: AtomicU64,
    /// Earlier releases require this. We never read it, since other tools keep a time here.
    check: AtomicU64,
}

const _: () = {
    assert!(offset_of!(GrainHeader, index) == 8);
    assert!(offset_of!(GrainHeader, flags) == 16);
    assert!(offset_of!(GrainHeader, valid_slices) + 2 == USER_DATA_OFFSET);
    assert!(TRAILER_LEN == 64);
};

// SAFETY: only atomics, and padding that is never read.
unsafe impl Shared for GrainHeader {}
// SAFETY: only atomics.
unsafe impl Shared for Trailer {}
// SAFETY: only atomics.
unsafe impl Shared for LengthRecord {}

/// The bytes of a slot's header, and of its payload unless that is on a device.
pub(crate) fn host_len(layout: &GrainLayout, on_device: bool) -> usize {
    PAYLOAD_OFFSET + if on_device { 0 } else { layout.grain_size }
}

pub(crate) fn trailer_offset(layout: &GrainLayout) -> usize {
    (PAYLOAD_OFFSET + layout.grain_size).next_multiple_of(TRAILER_LEN)
}

/// The length of a grain file as we create it.
pub(crate) fn file_len(layout: &GrainLayout) -> usize {
    trailer_offset(layout) + TRAILER_LEN
}

/// Ends a grain file with our trailer. The payload before it may be a hole.
pub(crate) fn add_trailer(file: &File, layout: &GrainLayout) -> io::Result<()> {
    let start = [TRAILER_MAGIC, TRAILER_VERSION].map(u32::to_ne_bytes);
    file.write_all_at(start.as_flattened(), trailer_offset(layout) as u64)?;
    file.set_len(file_len(layout) as u64)
}

#[derive(Debug)]
pub(crate) struct Slot {
    mapping: Mapping,
    header: View<GrainHeader>,
    /// Private when only stock MXL has written the flow.
    trailer: View<Trailer>,
}

impl Slot {
    /// `mapping` is at least [`PAYLOAD_OFFSET`] long.
    pub(crate) fn new(mapping: Mapping, layout: &GrainLayout) -> Self {
        // Later versions only give meaning to reserved fields.
        let is_ours = |trailer: &View<Trailer>| {
            trailer.magic.load(Relaxed) == TRAILER_MAGIC
                && trailer.version.load(Relaxed) >= TRAILER_VERSION
        };
        // SAFETY: both are kept with the mapping.
        let (header, trailer) = unsafe {
            let trailer = || View::of(&mapping, trailer_offset(layout));
            (
                View::of(&mapping, 0),
                (mapping.len() >= file_len(layout)).then(trailer),
            )
        };
        Self {
            mapping,
            header,
            trailer: trailer
                .filter(is_ours)
                .unwrap_or_else(|| View::private(Trailer::default())),
        }
    }

    /// Sets the header fields that never change, which a fabric peer may have overwritten.
    pub(crate) fn write_geometry(&self, layout: &GrainLayout) {
        let header = self.state().header;
        header.version.store(VERSION, Relaxed);
        header.size.store(INFO_LEN as u32, Relaxed);
        header.grain_size.store(layout.grain_size as u32, Relaxed);
        header.total_slices.store(layout.total_slices, Relaxed);
    }

    #[inline]
    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    #[inline]
    pub(crate) fn state(&self) -> SlotState<'_> {
        SlotState {
            header: &self.header,
            trailer: &self.trailer,
        }
    }

    /// Whether the file has been cut short. A cut within its last page raises no signal, but zeroes the trailer.
    #[inline]
    pub(crate) fn has_lost_its_trailer(&self) -> bool {
        self.trailer.magic.load(Relaxed) == 0 && self.shares_its_trailer()
    }

    #[inline]
    pub(crate) fn shares_its_trailer(&self) -> bool {
        !self.trailer.is_private()
    }

    /// The commit that follows publishes this along with the payload.
    pub(crate) fn record_length(&self, index: u64, length: usize) {
        let record = self.mapping.at::<LengthRecord>(LENGTH_OFFSET);
        record.magic.store(LENGTH_MAGIC, Relaxed);
        record.index.store(index, Relaxed);
        record.length.store(length as u64, Relaxed);
        let check = LENGTH_MAGIC ^ index ^ (length as u64).rotate_left(32);
        record.check.store(check, Relaxed);
    }

    pub(crate) fn recorded_length(&self, index: u64) -> Option<usize> {
        let record = self.mapping.at::<LengthRecord>(LENGTH_OFFSET);
        (record.magic.load(Relaxed) == LENGTH_MAGIC && record.index.load(Relaxed) == index)
            .then(|| record.length.load(Relaxed) as usize)
    }

    /// Writes an `mxlGrainInfo` for `seen`, with sizes from `layout` rather than from shared memory.
    #[inline]
    pub(crate) fn copy_info(&self, seen: &SlotStamp, layout: &GrainLayout, out: &mut HeaderBuffer) {
        let fixed = GrainHeader {
            version: VERSION.into(),
            size: (INFO_LEN as u32).into(),
            index: seen.index.into(),
            flags: seen.flags.into(),
            grain_size: (layout.grain_size as u32).into(),
            total_slices: layout.total_slices.into(),
            valid_slices: seen.valid_slices.min(layout.total_slices).into(),
        };
        let out = out.as_mut_ptr().cast::<u8>();
        // SAFETY: `pointer` checks the source, and `fixed` has no padding before USER_DATA_OFFSET.
        unsafe {
            out.copy_from(self.mapping.pointer(0, INFO_LEN), INFO_LEN);
            out.copy_from((&raw const fixed).cast(), USER_DATA_OFFSET);
        }
    }
}
