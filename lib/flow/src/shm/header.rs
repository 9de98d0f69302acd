//! A flow's `data` file: MXL's header, and Grainline's extension after it.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::atomic::{AtomicU32, AtomicU64};
use super::gaps::Gaps;
use super::mapping::{Access, Mapping, Shared, View};
use super::slot::Slot;
use crate::info::{FlowInfo, Layout, Runtime};
use crate::os::futex;
use crate::os::truncation::Truncated;
use crate::time;

/// The length of `data` as stock MXL creates it.
pub(crate) const STOCK_LEN: usize = size_of::<Header>();
/// The part of it that the C API shows as `mxlFlowInfo`.
pub(crate) const INFO_LEN: usize = 2048;
/// The length of `data` as we create it.
pub(crate) const EXTENDED_LEN: usize = EXTENSION_OFFSET + size_of::<Extension>();
pub(crate) const VERSION: u32 = 1;

const EXTENSION_OFFSET: usize = 2112;
const EXTENSION_MAGIC: u32 = u32::from_le_bytes(*b"GLfl");
const EXTENSION_VERSION: u32 = 2;

#[repr(C)]
#[derive(Debug)]
pub(crate) struct Header {
    pub version: AtomicU32,
    size: AtomicU32,
    id: [AtomicU64; 2],
    pub format: AtomicU32,
    flags: AtomicU32,
    pub rate: [AtomicU64; 2],
    pub commit_batch: AtomicU32,
    pub sync_batch: AtomicU32,
    pub on_device: AtomicU32,
    pub device_index: AtomicU32,
    reserved_common: [AtomicU32; 18],
    /// Grains: four slice sizes, then the slot count. Samples: the channel count, then the ring's length.
    pub geometry: [AtomicU32; 16],
    pub head: AtomicU64,
    pub last_write: AtomicU64,
    pub last_read: AtomicU64,
    reserved: [AtomicU64; 228],
    pub inode: AtomicU64,
    /// The futex word.
    pub commits: AtomicU32,
    padding: AtomicU32,
}

const _: () = {
    assert!(size_of::<Header>() == 2064);
    assert!(offset_of!(Header, format) == 24);
    assert!(offset_of!(Header, commit_batch) == 48);
    assert!(offset_of!(Header, geometry) == 136);
    assert!(offset_of!(Header, head) == 200);
    assert!(offset_of!(Header, inode) == 2048);
    assert!(offset_of!(Header, commits) == 2056);
    assert!(offset_of!(Extension, gaps) == 128);
    assert!(EXTENDED_LEN <= 4096);
};

/// A stock writer that joins maintains none of this, so each field must stay harmless when stale.
#[repr(C)]
#[derive(Debug, Default)]
pub(crate) struct Extension {
    magic: AtomicU32,
    version: AtomicU32,
    /// Not zero once the flow is deleted.
    pub deleted: AtomicU64,
    /// Not zero if the writer commits on demand, and not at the flow's rate.
    pub intermittent: AtomicU64,
    /// Audio: the writer that committed last.
    pub last_writer: AtomicU64,
    reserved: [AtomicU64; 4],
    // The rest changes with commits, so it has a cache line that polling readers leave alone.
    pub lost: AtomicU64,
    /// Audio: the head as a Grainline writer last set it. A head past this is a stock writer's.
    pub own_head: AtomicU64,
    /// Audio: samples before this one may have been overwritten.
    pub intact_from: AtomicU64,
    /// Audio: odd while committed samples are being rewritten; it grows by two for each rewrite.
    pub rewrites: AtomicU64,
    /// Audio: the samples that the latest rewrite put in doubt.
    pub rewrite_start: AtomicU64,
    pub rewrite_end: AtomicU64,
    /// Audio: the first sample ever committed.
    pub origin: AtomicU64,
    /// Audio: the writer that has samples on loan, or 0.
    pub owner: AtomicU64,
    pub gaps: Gaps,
}

// SAFETY: only atomics.
unsafe impl Shared for Header {}
// SAFETY: only atomics.
unsafe impl Shared for Extension {}

/// The mapped `data` file.
#[derive(Debug)]
pub(crate) struct FlowHeader {
    mapping: Mapping,
    fields: View<Header>,
    /// Private if some other program has extended the file.
    extension: View<Extension>,
    /// Shared with the mappings of the flow's other files.
    pub truncated: Truncated,
    has_inode: bool,
}

impl FlowHeader {
    /// Maps a file of `len` bytes, at least [`STOCK_LEN`]. The rest of its page reads as zeros, which
    /// is an extension that says nothing. A writer makes that extension real.
    pub(crate) fn map(file: &File, len: u64, access: Access) -> io::Result<Self> {
        let truncated = Truncated::default();
        let mapping = Mapping::new(file, EXTENDED_LEN, access, &truncated)?;
        // SAFETY: both are kept with the mapping.
        let (fields, mut extension): (View<Header>, View<Extension>) =
            unsafe { (View::of(&mapping, 0), View::of(&mapping, EXTENSION_OFFSET)) };
        let magic = extension.magic.load(Relaxed);
        let is_ours = magic == EXTENSION_MAGIC || (magic == 0 && len <= EXTENDED_LEN as u64);
        if !is_ours {
            extension = View::private(Extension::default());
        } else if access == Access::Write {
            if len < EXTENDED_LEN as u64 {
                file.set_len(EXTENDED_LEN as u64)?;
            }
            // Later versions only add to the end, and give meaning to reserved fields.
            let version = extension.version.load(Relaxed).max(EXTENSION_VERSION);
            extension.version.store(version, Relaxed);
            extension.magic.store(EXTENSION_MAGIC, Relaxed);
        }
        Ok(Self {
            has_inode: fields.inode.load(Relaxed) != 0,
            fields,
            extension,
            mapping,
            truncated,
        })
    }

    /// Fills in a zeroed file that nobody else can see yet.
    pub(crate) fn initialize(&self, info: &FlowInfo, inode: u64) {
        let header = self.fields();
        header.version.store(VERSION, Relaxed);
        header.size.store(INFO_LEN as u32, Relaxed);
        self.mapping
            .write(offset_of!(Header, id), &info.id.to_bytes());
        header.format.store(info.format as u32, Relaxed);
        header.rate[0].store(info.rate.numerator().into(), Relaxed);
        header.rate[1].store(info.rate.denominator().into(), Relaxed);
        header.commit_batch.store(info.commit_batch, Relaxed);
        header.sync_batch.store(info.sync_batch, Relaxed);
        header
            .on_device
            .store(info.device_index.is_some().into(), Relaxed);
        header
            .device_index
            .store(info.device_index.unwrap_or(-1i32 as u32), Relaxed);
        let geometry = match info.layout {
            Layout::Grains(grains) => [&grains.slice_sizes[..], &[grains.slots]].concat(),
            Layout::Samples(samples) => vec![samples.channels, samples.ring_len],
        };
        for (field, value) in header.geometry.iter().zip(geometry) {
            field.store(value, Relaxed);
        }
        let now = time::now();
        header.last_write.store(now, Relaxed);
        header.last_read.store(now, Relaxed);
        header.inode.store(inode, Relaxed);
    }

    #[inline]
    pub(crate) fn fields(&self) -> &Header {
        &self.fields
    }

    #[inline]
    pub(crate) fn extension(&self) -> &Extension {
        &self.extension
    }

    /// The raw head, which is 0 before the first commit. Pairs with the release in [`Self::publish`].
    #[inline]
    pub(crate) fn head(&self) -> u64 {
        self.fields().head.load(Acquire)
    }

    /// The head, unless nothing was ever committed.
    #[inline]
    pub(crate) fn committed_head(&self) -> Option<u64> {
        // The counter first: `publish` moves it after the head.
        let commits = self.fields().commits.load(Acquire);
        let head = self.head();
        (head != 0 || commits != 0).then_some(head)
    }

    /// Moves the head, after the media and its slot header are in place. The caller then wakes.
    #[inline]
    pub(crate) fn publish(&self, head: u64) {
        let header = self.fields();
        header.last_write.store(time::now(), Relaxed);
        header.head.store(head, Release);
        self.count_commit();
    }

    #[inline]
    pub(crate) fn count_commit(&self) {
        // Pairs with the acquire load that a waiter makes before it tests for data.
        self.fields().commits.fetch_add(1, Release);
    }

    #[inline]
    pub(crate) fn wake(&self) {
        futex::wake(&self.fields().commits);
    }

    /// Tells waiting readers that the flow's directory has gone.
    pub(crate) fn mark_deleted(&self) {
        // Pairs with the acquire load in `is_marked_deleted`.
        self.extension().deleted.store(1, Release);
        // A sleeper needs a changed word not to miss this, but 0 says that nothing was committed.
        let commits = &self.fields().commits;
        let _ = commits.fetch_update(Release, Relaxed, |count| {
            (count != 0).then(|| count.wrapping_add(1))
        });
        self.wake();
    }

    #[inline]
    pub(crate) fn is_marked_deleted(&self) -> bool {
        self.extension().deleted.load(Acquire) != 0
    }

    /// Whether one of the flow's files has been cut short. A cut within the header's own page raises
    /// no signal, but zeroes the inode number.
    #[inline]
    pub(crate) fn is_truncated(&self) -> bool {
        (self.has_inode && self.fields().inode.load(Relaxed) == 0) || self.truncated.load(SeqCst)
    }

    /// [`is_truncated`](Self::is_truncated), after a look at one of the flow's slots.
    #[inline]
    pub(crate) fn is_truncated_at(&self, slot: &Slot) -> bool {
        if slot.has_lost_its_trailer() {
            self.truncated.store(true, SeqCst);
        }
        self.is_truncated()
    }

    pub(crate) fn runtime(&self) -> Runtime {
        let header = self.fields();
        Runtime {
            head: self.committed_head(),
            last_write: header.last_write.load(Relaxed),
            last_read: header.last_read.load(Relaxed),
            lost: self.extension().lost.load(Relaxed),
        }
    }

    pub(crate) fn info_bytes(&self) -> [u8; INFO_LEN] {
        let mut bytes = [0; INFO_LEN];
        self.mapping.read(0, &mut bytes);
        bytes
    }
}
