//! Small mapped files that one rank writes and its neighbours read.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate};

use crate::error::{Error, Result};

/// The start of every file is its magic and version, padded to this.
const PREFIX: usize = 128;

/// Something that may be laid over shared memory.
///
/// # Safety
///
/// The type consists of atomics only, and its alignment is at most [`PREFIX`].
pub(crate) unsafe trait Shareable {
    /// Identifies the layout of a file that starts with this type.
    const MAGIC: [u8; 8];
    /// What follows it in the file, any number of times. The same promises hold for it.
    type Entry;
}

pub(crate) struct SharedFile<T> {
    map: MmapRaw,
    entries: usize,
    header: PhantomData<T>,
}

impl<T: Shareable> SharedFile<T> {
    const ENTRIES_AT: usize = (PREFIX + size_of::<T>()).next_multiple_of(PREFIX);

    fn len(entries: usize) -> usize {
        Self::ENTRIES_AT + entries * size_of::<T::Entry>()
    }

    fn around(map: MmapRaw, entries: usize) -> Self {
        Self {
            map,
            entries,
            header: PhantomData,
        }
    }

    /// Makes a file of zeros. Others take it for absent until [`Self::publish`].
    pub fn create(path: &Path, entries: usize) -> Result<Self> {
        let map = File::create_new(path).and_then(|file| {
            // Allocated now, so that a full file system is an error and not a later SIGBUS.
            fallocate(&file, FallocateFlags::empty(), 0, Self::len(entries) as u64)?;
            MmapRaw::map_raw(&file)
        });
        Ok(Self::around(map.map_err(Error::io(path))?, entries))
    }

    pub fn publish(&self) {
        // Pairs with the acquire in `open`.
        (self.magic()).store(u64::from_ne_bytes(T::MAGIC), Ordering::Release);
    }

    /// Maps another rank's file read-only, if it is there and published.
    pub fn open(path: &Path, entries: usize) -> Result<Option<(Self, File)>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(Error::io(path))?,
        };
        if file.metadata().map_err(Error::io(path))?.len() < PREFIX as u64 {
            return Ok(None);
        }
        let map = MmapOptions::new().map_raw_read_only(&file);
        let shared = Self::around(map.map_err(Error::io(path))?, entries);
        let magic = shared.magic().load(Ordering::Acquire);
        if magic != 0 && (magic.to_ne_bytes(), shared.map.len()) != (T::MAGIC, Self::len(entries)) {
            let why = "it is damaged, or of another release; upgrade every rank to the same one";
            return Err(Error::io(path)(io::Error::other(why)));
        }
        Ok((magic != 0).then_some((shared, file)))
    }

    fn magic(&self) -> &AtomicU64 {
        // SAFETY: every mapping is page-aligned and at least `PREFIX` long.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub fn entries(&self) -> &[T::Entry] {
        // SAFETY: the length was checked when mapping, and any bits are valid atomics.
        unsafe {
            std::slice::from_raw_parts(self.map.as_ptr().add(Self::ENTRIES_AT).cast(), self.entries)
        }
    }
}

impl<T: Shareable> std::ops::Deref for SharedFile<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the length was checked when mapping, and any bits are valid atomics.
        unsafe { &*self.map.as_ptr().add(PREFIX).cast() }
    }
}
