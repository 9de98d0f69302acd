//! A shared mapping of a file, with bounds-checked raw access.

use std::fs::File;
use std::io;
use std::ptr::NonNull;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::cache::{copy_media, equal};

/// Whether a flow is opened by a reader or by a writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Marks a `repr(C)` type that can be laid over memory which other processes change.
///
/// # Safety
/// Every field must be an atomic integer, or an array of them.
pub(crate) unsafe trait Shared {}

/// A `T` in a [`Mapping`], whose bounds were checked once so that each use need not.
#[derive(Debug)]
pub(super) struct Place<T>(NonNull<T>);

// SAFETY: it stands for a shared reference to atomics.
unsafe impl<T: Shared> Send for Place<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Shared> Sync for Place<T> {}

impl<T: Shared> Place<T> {
    /// # Safety
    /// The memory of `shared` must outlive the result.
    pub(super) unsafe fn of(shared: &T) -> Self {
        Self(shared.into())
    }

    #[inline(always)]
    pub(super) fn get(&self) -> &T {
        // SAFETY: the caller of `of` vouched for it.
        unsafe { self.0.as_ref() }
    }
}

/// It holds no descriptor: the file may be closed once this exists.
#[derive(Debug)]
pub(crate) struct Mapping {
    map: MmapRaw,
    access: Access,
}

impl Mapping {
    /// The caller has checked that the file is at least `len` bytes long.
    pub(crate) fn new(file: &File, len: usize, access: Access) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.len(len);
        let map = match access {
            Access::Read => options.map_raw_read_only(file)?,
            Access::Write => options.map_raw(file)?,
        };
        Ok(Self { map, access })
    }

    /// Takes the page faults now, so that the ring's first lap costs what later ones do.
    pub(crate) fn prefault(&self) {
        let advice = if self.access == Access::Write {
            Advice::PopulateWrite
        } else {
            Advice::PopulateRead
        };
        // Kernels before 5.14 know neither. On tmpfs a read maps the page for writing as well.
        if self
            .map
            .advise(advice)
            .is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput)
        {
            for offset in (0..self.len()).step_by(rustix::param::page_size()) {
                // SAFETY: the offset is inside the mapping.
                unsafe { self.map.as_ptr().add(offset).read_volatile() };
            }
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.map.len()
    }

    /// The address of `len` bytes at `offset`. Callers have checked their sizes, so a miss is a bug.
    #[inline(always)]
    pub(crate) fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset <= self.len() && len <= self.len() - offset,
            "range outside the mapping"
        );
        // SAFETY: just checked to be inside the mapping.
        unsafe { self.map.as_mut_ptr().add(offset) }
    }

    /// Readers' mappings are read-only, so they must only load from the result.
    #[inline]
    pub(crate) fn at<T: Shared>(&self, offset: usize) -> &T {
        let pointer = self.pointer(offset, size_of::<T>()).cast::<T>();
        assert!(pointer.is_aligned());
        // SAFETY: in bounds and aligned; `Shared` types are valid for any bytes and change only atomically.
        unsafe { &*pointer }
    }

    /// Another process may be writing these bytes: the caller verifies afterwards that none did.
    #[inline]
    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: `pointer` checks the source, and `out` is memory that nothing else refers to.
        unsafe { copy_media(self.pointer(offset, out.len()), out.as_mut_ptr(), out.len()) }
    }

    /// Whether the mapping has `bytes` at `offset`.
    #[inline(always)]
    pub(crate) fn holds(&self, offset: usize, bytes: &[u8]) -> bool {
        let ours = self.pointer(offset, bytes.len());
        // SAFETY: `pointer` checks our range, and the other is a slice.
        unsafe { equal(ours, bytes.as_ptr(), bytes.len()) }
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) {
        assert_eq!(self.access, Access::Write);
        // SAFETY: `pointer` checks the destination, which is writable; `copy_media` allows overlap.
        unsafe {
            copy_media(
                bytes.as_ptr(),
                self.pointer(offset, bytes.len()),
                bytes.len(),
            )
        }
    }

    pub(crate) fn fill(&self, offset: usize, len: usize, byte: u8) {
        assert_eq!(self.access, Access::Write);
        // SAFETY: `pointer` checks the range, which is writable.
        unsafe { self.pointer(offset, len).write_bytes(byte, len) }
    }

    pub(crate) fn copy_from(
        &self,
        offset: usize,
        source: &Mapping,
        source_offset: usize,
        len: usize,
    ) {
        assert_eq!(self.access, Access::Write);
        // SAFETY: `pointer` checks both ranges, and the destination is writable.
        unsafe {
            copy_media(
                source.pointer(source_offset, len),
                self.pointer(offset, len),
                len,
            )
        }
    }
}
