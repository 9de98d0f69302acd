//! Small mapped files that one rank writes and its neighbours read.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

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

pub(crate) struct Shared<T> {
    map: MmapRaw,
    entries: usize,
    header: PhantomData<T>,
}

impl<T: Shareable> Shared<T> {
    const ENTRIES_AT: usize = (PREFIX + size_of::<T>()).next_multiple_of(PREFIX);

    fn len(entries: usize) -> usize {
        Self::ENTRIES_AT + entries * size_of::<T::Entry>()
    }

    /// Makes a file of zeros. Others take it for absent until [`Self::publish`].
    pub fn create(path: &Path, entries: usize) -> Result<Self> {
        let map = || -> io::Result<MmapRaw> {
            let file = File::options()
                .read(true)
                .write(true)
                .create_new(true)
                .open(path)?;
            // Allocated now, so that a full file system is an error and not a later SIGBUS.
            rustix::fs::fallocate(
                &file,
                rustix::fs::FallocateFlags::empty(),
                0,
                Self::len(entries) as u64,
            )?;
            MmapOptions::new().map_raw(&file)
        };
        Ok(Self {
            map: map().map_err(Error::io(path))?,
            entries,
            header: PhantomData,
        })
    }

    pub fn publish(&self) {
        // Pairs with the acquire in `open`.
        self.magic()
            .store(u64::from_ne_bytes(T::MAGIC), Ordering::Release);
    }

    /// Maps another rank's file read-only, if it is there and published.
    pub fn open(path: &Path, entries: usize) -> Result<Option<(Self, File)>> {
        let open = || -> io::Result<Option<(Self, File)>> {
            let file = match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                other => other?,
            };
            let len = file.metadata()?.len();
            if len < PREFIX as u64 {
                return Ok(None);
            }
            let shared = Self {
                map: MmapOptions::new().map_raw_read_only(&file)?,
                entries,
                header: PhantomData,
            };
            match shared.magic().load(Ordering::Acquire) {
                0 => Ok(None),
                magic
                    if magic.to_ne_bytes() == T::MAGIC
                        && shared.map.len() == Self::len(entries) =>
                {
                    Ok(Some((shared, file)))
                }
                _ => Err(io::Error::other(
                    "it is damaged, or from another version of Grainline",
                )),
            }
        };
        open().map_err(Error::io(path))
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

impl<T: Shareable> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the length was checked when mapping, and any bits are valid atomics.
        unsafe { &*self.map.as_ptr().add(PREFIX).cast() }
    }
}
