//! The floor under any library with MXL's layout and ABI: only the work that those force,
//! with no handle, no lock and no guard against a wrong grain.

use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::ptr::{copy_nonoverlapping, null_mut};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Result, ensure};
use grainline::os::futex;
use grainline::time;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::library::GrainInfo;
use crate::flow::fixture::SLOTS;

const PAGE: usize = 4096;
/// A grain's header and its padding, then the first page of its payload.
const SLOT_LEN: usize = 3 * PAGE;
const LEN: usize = PAGE + SLOTS as usize * SLOT_LEN;

// Places in the flow's header, which takes the first page.
const HEAD: usize = 200;
const LAST_WRITE: usize = 208;
const COMMITS: usize = 2056;
// Places in a slot.
const INDEX: usize = 8;
const SLICES: usize = 24;
const USER_DATA: usize = 28;
const PAYLOAD: usize = 2 * PAGE;

/// A ring with one writer.
pub(super) struct Ring {
    base: *mut u8,
    grain: Box<GrainInfo>,
}

impl Ring {
    pub fn open(directory: &Path) -> Result<Self> {
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        let file = options.open(directory.join("bare"))?;
        file.set_len(LEN as u64)?;
        let (access, flags) = (
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED | MapFlags::POPULATE,
        );
        // SAFETY: a new mapping, of a file that is long enough.
        let base = unsafe { mmap(null_mut(), LEN, access, flags, &file, 0) }?.cast();
        Ok(Self {
            base,
            grain: GrainInfo::zeroed(),
        })
    }

    /// `T` is an atomic integer, and `offset` is aligned for it.
    #[inline(always)]
    fn at<T>(&self, offset: usize) -> &T {
        assert!(offset + size_of::<T>() <= LEN);
        // SAFETY: inside the mapping, and any bytes are a valid atomic.
        unsafe { &*self.base.add(offset).cast() }
    }

    #[inline(always)]
    fn slot(index: u64) -> usize {
        PAGE + (index % SLOTS) as usize * SLOT_LEN
    }

    /// An open must give the caller the slot's whole header.
    #[inline(always)]
    fn copy_header(&mut self, slot: usize) {
        // SAFETY: both are a page long.
        unsafe { copy_nonoverlapping(self.base.add(slot), (&raw mut *self.grain).cast(), PAGE) };
        black_box(&mut *self.grain);
    }

    /// Opens a grain, lets `fill` write to its payload, and commits it whole.
    #[inline(always)]
    pub fn write(&mut self, index: u64, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        // Through pointers, as a library's functions are called.
        let payload =
            black_box(Self::begin as extern "C" fn(&mut Self, u64) -> *mut u8)(self, index);
        // SAFETY: a payload is a page long.
        fill(unsafe { std::slice::from_raw_parts_mut(payload, PAGE) });
        let is_committed =
            black_box(Self::commit as extern "C" fn(&Self, u64) -> bool)(self, index);
        ensure!(is_committed, "the bare ring's header has changed");
        Ok(())
    }

    extern "C" fn begin(&mut self, index: u64) -> *mut u8 {
        let slot = Self::slot(index);
        self.at::<AtomicU64>(slot + INDEX).store(index, Relaxed);
        self.copy_header(slot);
        self.base.wrapping_add(slot + PAYLOAD)
    }

    extern "C" fn commit(&self, index: u64) -> bool {
        let slot = Self::slot(index);
        // A commit must store the caller's bytes, or find that they are there.
        // SAFETY: both headers are a page long.
        let is_unchanged = unsafe {
            let callers = (&raw const *self.grain).cast::<u8>().add(USER_DATA);
            libc::memcmp(
                self.base.add(slot + USER_DATA).cast(),
                callers.cast(),
                PAGE - USER_DATA,
            ) == 0
        };
        if !is_unchanged {
            return false;
        }
        self.at::<AtomicU32>(slot + SLICES).store(u32::MAX, Release);
        self.at::<AtomicU64>(HEAD).store(index, Release);
        self.at::<AtomicU64>(LAST_WRITE).store(time::now(), Relaxed);
        self.at::<AtomicU32>(COMMITS).fetch_add(1, Release);
        self.wake();
        true
    }

    /// MXL's readers cannot say that they are asleep, so each commit needs this system call.
    #[inline(always)]
    pub fn wake(&self) {
        futex::wake(self.at(COMMITS));
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows from it.
        let _ = unsafe { munmap(self.base.cast(), LEN) };
    }
}
