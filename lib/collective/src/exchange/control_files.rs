//! The control files of an exchange's ranks on one node.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::config::Config;
use super::step_counters::{Notifier, Published, Released, Sleepers};
use crate::error::{Error, Result};
use crate::plan::Source;
use crate::shared_file::{Shareable, SharedFile};
use crate::stop_cause::ExchangeEnd;

/// The head of a rank's control file. Only that rank writes the file.
#[repr(C)]
pub(super) struct Control {
    pub end: ExchangeEnd,
    /// Others read this, and the count of completed steps, only to judge a failure.
    pub started: AtomicU64,
    notifier: Notifier,
    sleepers: Sleepers,
}

/// A rank's cursors for one flow: the first if it writes or mirrors it, the second if it reads it.
#[repr(C)]
pub(super) struct Cursors {
    published: Published,
    released: Released,
}

const _: () = assert!(size_of::<Control>() == 192 && size_of::<Cursors>() == 384);

// SAFETY: both are only atomics, aligned to 64.
unsafe impl Shareable for Control {
    const MAGIC: [u8; 8] = *b"GLctrl02";
    type Entry = Cursors;
}

/// What a published step says of itself. Its reader must have expected just that.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    pub len: usize,
    /// The call of the group that the step belongs to, or 0.
    pub call: u32,
}

impl Stamp {
    /// The call crosses to other nodes in its grain's flags, above the bit that MXL uses.
    pub fn flags(self) -> u32 {
        self.call << 1
    }

    pub fn of_grain(len: usize, flags: u32) -> Self {
        let call = flags >> 1;
        Self { len, call }
    }
}

/// Ranks are numbered by their position among the exchange's members here.
pub(super) struct ControlFiles {
    own: SharedFile<Control>,
    /// `None` for this rank, and for other nodes.
    others: Vec<Option<SharedFile<Control>>>,
    pub depth: u64,
}

impl ControlFiles {
    pub fn open(
        config: &Config,
        own: SharedFile<Control>,
        path_of: impl Fn(usize) -> PathBuf,
    ) -> Result<Self> {
        let mut others: Vec<_> = config.members.iter().map(|_| None).collect();
        let neighbours = config.routes.topology.neighbours(config.me);
        for &member in neighbours.iter().filter(|&&member| member != config.me) {
            let path = path_of(member);
            let found = SharedFile::open(&path, own.entries().len())?;
            let absent = || Error::io(path)(std::io::ErrorKind::NotFound.into());
            others[member] = Some(found.ok_or_else(absent)?.0);
        }
        let depth = config.spec.depth as u64;
        Ok(Self { own, others, depth })
    }

    pub fn own(&self) -> &Control {
        &self.own
    }

    /// The control file of another rank on this node.
    pub fn neighbour(&self, rank: usize) -> Option<&Control> {
        self.others[rank].as_deref()
    }

    /// The file of a neighbour, or else this rank's own.
    fn file(&self, rank: usize) -> &SharedFile<Control> {
        self.others[rank].as_ref().unwrap_or(&self.own)
    }

    pub fn slot(&self, step: u64) -> usize {
        (step % self.depth) as usize
    }

    /// Makes a step of a flow that this rank writes or mirrors readable on this node.
    pub fn publish(&self, source: Source, step: u64, stamp: Stamp) {
        let word = u64::from(stamp.flags()) << 32 | stamp.len as u64;
        (self.own.entries()[source.index()].published).publish(step, self.slot(step), word);
        self.notify();
    }

    /// The stamp of a step, once `publisher` has published it.
    pub fn stamp(&self, source: Source, publisher: usize, step: u64) -> Option<Stamp> {
        let published = &self.file(publisher).entries()[source.index()].published;
        let word = published.stamp(step, self.slot(step))?;
        Some(Stamp::of_grain(word as u32 as usize, (word >> 32) as u32))
    }

    /// Releases every step below `steps` of these flows. Notify afterwards.
    pub fn release(&self, sources: &[Source], steps: u64) {
        for source in sources {
            self.own.entries()[source.index()].released.release(steps);
        }
    }

    pub fn released(&self, source: Source, consumer: usize) -> &Released {
        &self.file(consumer).entries()[source.index()].released
    }

    /// Wakes whoever sleeps on this rank, its own threads included.
    pub fn notify(&self) {
        let files = self.others.iter().flatten().chain([&self.own]);
        self.own.notifier.notify(files.map(|file| &file.sleepers));
    }

    /// Sleeps until `rank` notifies, unless `ready` already holds.
    pub fn sleep_on(&self, rank: usize, timeout: Duration, ready: impl FnOnce() -> bool) {
        self.file(rank)
            .notifier
            .sleep(&self.own.sleepers, timeout, ready);
    }
}
