//! A shared mapping of a file, with bounds-checked raw access.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::os::truncation::{self, Truncated};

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

/// A shared structure whose place was checked once, so that a commit or a read need not.
#[derive(Debug)]
pub(crate) struct View<T> {
    pointer: NonNull<T>,
    private: Option<Arc<T>>,
}

// SAFETY: it stands for a `&T`.
unsafe impl<T: Shared> Send for View<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Shared> Sync for View<T> {}

impl<T: Shared> View<T> {
    /// # Safety
    /// The view is not used once `mapping` is dropped.
    pub(crate) unsafe fn of(mapping: &Mapping, offset: usize) -> Self {
        Self {
            pointer: mapping.at::<T>(offset).into(),
            private: None,
        }
    }

    /// Stands in, for one handle alone, where a file lacks the structure.
    pub(crate) fn private(value: T) -> Self {
        let private = Arc::new(value);
        Self {
            pointer: (&*private).into(),
            private: Some(private),
        }
    }

    pub(crate) fn is_private(&self) -> bool {
        self.private.is_some()
    }
}

impl<T> Deref for View<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the view owns the value, or its maker keeps the mapping.
        unsafe { self.pointer.as_ref() }
    }
}

/// It holds no descriptor: the file may be closed once this exists.
#[derive(Debug)]
pub(crate) struct Mapping {
    map: MmapRaw,
    access: Access,
}

impl Mapping {
    /// The caller has checked that the file reaches into the last page of `len` bytes.
    pub(crate) fn new(
        file: &File,
        len: usize,
        access: Access,
        truncated: &Truncated,
    ) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.len(len);
        let map = match access {
            Access::Read => options.map_raw_read_only(file)?,
            Access::Write => options.map_raw(file)?,
        };
        truncation::register(map.as_ptr(), len, truncated);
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
    #[inline]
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
        unsafe {
            self.pointer(offset, out.len())
                .copy_to(out.as_mut_ptr(), out.len())
        }
    }

    /// Whether the mapping has `bytes` at `offset`.
    #[inline]
    pub(crate) fn holds(&self, offset: usize, bytes: &[u8]) -> bool {
        let ours = self.pointer(offset, bytes.len());
        // SAFETY: `pointer` checks our range, and the other is a slice.
        unsafe { libc::memcmp(ours.cast(), bytes.as_ptr().cast(), bytes.len()) == 0 }
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) {
        assert_eq!(self.access, Access::Write);
        let to = self.pointer(offset, bytes.len());
        // SAFETY: `pointer` checks the destination, which is writable; `copy_from` allows overlap.
        unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) }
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
            self.pointer(offset, len)
                .copy_from(source.pointer(source_offset, len), len)
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        truncation::unregister(self.map.as_ptr());
    }
}
