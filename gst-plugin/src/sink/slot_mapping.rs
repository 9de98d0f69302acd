//! The memory behind a pooled frame: a second mapping of a ring slot, or private pages.
//!
//! A slot is mapped a second time so that it can be taken back from a buffer that someone still
//! holds: private pages with the same bytes are moved under the buffer's address, and whoever
//! has that address goes on seeing their frame while the ring moves on.

use std::io;
use std::ptr::{self, NonNull};

/// A mapping that holds `len` bytes of one frame.
pub(super) struct Pages {
    base: NonNull<u8>,
    /// Where the frame starts; a payload is not page-aligned where pages exceed 8 KiB.
    offset: usize,
    pub(super) len: usize,
}

// SAFETY: `Pages` owns its mapping and only hands out raw pointers into it.
unsafe impl Send for Pages {}

impl Pages {
    /// Zeroed pages of this process alone, with the frame at `offset`.
    pub(super) fn private(offset: usize, len: usize) -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), offset + len, protection, flags, -1, 0) };
        mapped(base).map(|base| Self { base, offset, len })
    }

    /// Maps the pages at `payload` once more.
    ///
    /// # Safety
    /// `payload..payload + len` lies in one writable, shared mapping.
    pub(super) unsafe fn alias(payload: *mut u8, len: usize) -> io::Result<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let offset = payload.addr() % page;
        let first_page = payload.wrapping_sub(offset).cast();
        // SAFETY: with an old size of 0, `mremap` duplicates a shared mapping and leaves it alone.
        let base =
            mapped(unsafe { libc::mremap(first_page, 0, offset + len, libc::MREMAP_MAYMOVE) })?;
        // A fault for every page would cost more than the copy that this saves. Reading faults
        // are served in batches, and on tmpfs they leave the pages writable. Kernels before 5.14
        // refuse the advice, and then fault on first use.
        // SAFETY: the range is the mapping just made, and the advice changes no contents.
        unsafe { libc::madvise(base.as_ptr().cast(), offset + len, libc::MADV_POPULATE_READ) };
        Ok(Self { base, offset, len })
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.base.as_ptr().wrapping_add(self.offset)
    }

    /// Turns an alias into private pages with the same address and contents.
    ///
    /// Readers in other threads notice nothing. A write during the call may be lost.
    pub(super) fn detach(&mut self) -> io::Result<()> {
        let copy = Self::private(self.offset, self.len)?;
        // SAFETY: two distinct mappings, each with `len` bytes at that pointer.
        unsafe { ptr::copy_nonoverlapping(self.as_ptr(), copy.as_ptr(), self.len) };
        let size = self.offset + self.len;
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let (from, to) = (copy.base.as_ptr().cast(), self.base.as_ptr());
        // SAFETY: both mappings are ours and have this size; one atomically replaces the other.
        mapped(unsafe { libc::mremap(from, size, size, flags, to) })?;
        // Its pages now live at `self.base`, and its old address may already be someone else's.
        std::mem::forget(copy);
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the buffer that used it is gone.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.offset + self.len) };
    }
}

fn mapped(address: *mut libc::c_void) -> io::Result<NonNull<u8>> {
    NonNull::new(address.cast())
        .filter(|_| address != libc::MAP_FAILED)
        .ok_or_else(io::Error::last_os_error)
}
