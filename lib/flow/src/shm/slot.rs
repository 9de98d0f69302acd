//! One grain file: header, payload and trailer.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::atomic::AtomicU64;
use super::cache::{self, LINE, prefetch};
use super::mapping::{Mapping, Place, Shared};
use super::slot_state::{GrainHeader, SlotState, Snapshot, Trailer};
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

const TRAILER_MAGIC: u32 = u32::from_le_bytes(*b"GLsl");
const TRAILER_VERSION: u32 = 1;
const LENGTH_MAGIC: u64 = u64::from_le_bytes(*b"GLlen\0\0\x01");
const LENGTH_OFFSET: usize = PAYLOAD_OFFSET - size_of::<LengthNote>();

/// An opaque grain's length. It ends the header's padding, so that it crosses stock fabric links.
/// Other programs write there too, hence the index and the check word.
#[repr(C)]
struct LengthNote {
    magic: AtomicU64,
    index: AtomicU64,
    length: AtomicU64,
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
unsafe impl Shared for LengthNote {}

pub(crate) fn trailer_offset(layout: &GrainLayout) -> usize {
    (PAYLOAD_OFFSET + layout.grain_size).next_multiple_of(TRAILER_LEN)
}

/// The length of a grain file as we create it.
pub(crate) fn file_len(layout: &GrainLayout) -> usize {
    trailer_offset(layout) + TRAILER_LEN
}

#[derive(Debug)]
pub(crate) struct Slot {
    mapping: Mapping,
    header: Place<GrainHeader>,
    trailer: Place<Trailer>,
    /// Stands in, for this handle alone, when stock MXL created the flow.
    _private_trailer: Option<Arc<Trailer>>,
}

impl Slot {
    /// `mapping` is at least [`PAYLOAD_OFFSET`] long.
    pub(crate) fn new(mapping: Mapping, layout: &GrainLayout) -> Self {
        let trailer_offset = trailer_offset(layout);
        let ours = mapping.len() >= file_len(layout) && {
            let trailer = mapping.at::<Trailer>(trailer_offset);
            // Later versions only give meaning to reserved fields.
            trailer.magic.load(Relaxed) == TRAILER_MAGIC
                && trailer.version.load(Relaxed) >= TRAILER_VERSION
        };
        let private = (!ours).then(Arc::default);
        let trailer = private.as_deref();
        let trailer = trailer.unwrap_or_else(|| mapping.at(trailer_offset));
        // SAFETY: the slot keeps both the mapping and the private trailer.
        let (header, trailer) = unsafe { (Place::of(mapping.at(0)), Place::of(trailer)) };
        Self {
            mapping,
            header,
            trailer,
            _private_trailer: private,
        }
    }

    /// Fills in a zeroed file of [`file_len`] bytes that nobody else can see yet.
    pub(crate) fn initialize(mapping: Mapping, layout: &GrainLayout) {
        let trailer = mapping.at::<Trailer>(trailer_offset(layout));
        trailer.magic.store(TRAILER_MAGIC, Relaxed);
        trailer.version.store(TRAILER_VERSION, Relaxed);
        Self::new(mapping, layout).write_geometry(layout);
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

    #[inline(always)]
    pub(crate) fn state(&self) -> SlotState<'_> {
        SlotState {
            header: self.header.get(),
            trailer: self.trailer.get(),
        }
    }

    /// Fetches what a read will need and a commit will not change.
    pub(crate) fn warm(&self) {
        let start = self.mapping.pointer(0, PAYLOAD_OFFSET);
        for offset in (2 * LINE..INFO_LEN).step_by(LINE) {
            prefetch(start.wrapping_add(offset));
        }
        prefetch(std::ptr::from_ref(self.state().trailer).cast());
        // For the translation of the payload's first page.
        prefetch(start.wrapping_add(PAYLOAD_OFFSET + INFO_LEN - LINE));
    }

    /// Starts to fetch the payload's first bytes, so that they arrive together with the header.
    #[inline]
    pub(crate) fn prefetch_payload(&self) {
        prefetch(self.mapping.pointer(PAYLOAD_OFFSET, 0));
    }

    /// The commit that follows publishes this along with the payload.
    pub(crate) fn note_length(&self, index: u64, length: usize) {
        let note = self.mapping.at::<LengthNote>(LENGTH_OFFSET);
        note.magic.store(LENGTH_MAGIC, Relaxed);
        note.index.store(index, Relaxed);
        note.length.store(length as u64, Relaxed);
        note.check.store(check_word(index, length as u64), Relaxed);
    }

    pub(crate) fn noted_length(&self, index: u64) -> Option<usize> {
        let note = self.mapping.at::<LengthNote>(LENGTH_OFFSET);
        let length = note.length.load(Relaxed);
        let sound = note.magic.load(Relaxed) == LENGTH_MAGIC
            && note.index.load(Relaxed) == index
            && note.check.load(Relaxed) == check_word(index, length);
        sound.then_some(length as usize)
    }

    /// Writes an `mxlGrainInfo` for `seen`, with sizes from `layout` rather than from shared memory.
    ///
    /// # Safety
    /// `out` must be valid for writing [`INFO_LEN`] bytes, outside this mapping.
    #[inline(always)]
    pub(crate) unsafe fn copy_info(&self, seen: &Snapshot, layout: &GrainLayout, out: *mut u8) {
        let fixed = GrainHeader {
            version: VERSION.into(),
            size: (INFO_LEN as u32).into(),
            index: seen.index.into(),
            flags: seen.flags.into(),
            grain_size: (layout.grain_size as u32).into(),
            total_slices: layout.total_slices.into(),
            valid_slices: seen.valid_slices.min(layout.total_slices).into(),
        };
        // SAFETY: `pointer` checks the source, `fixed` has no padding before USER_DATA_OFFSET, and
        // the caller vouches for `out`.
        unsafe {
            cache::copy(self.mapping.pointer(0, INFO_LEN), out, INFO_LEN);
            out.copy_from_nonoverlapping((&raw const fixed).cast(), USER_DATA_OFFSET);
        }
    }
}

fn check_word(index: u64, length: u64) -> u64 {
    LENGTH_MAGIC ^ index ^ length.rotate_left(32)
}
