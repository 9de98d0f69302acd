//! The control files of an exchange's ranks on one node.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::cause::CauseCell;
use crate::cursor::{Bell, Published, Released, Sleepers};
use crate::plan::Source;
use crate::shared::{Shareable, Shared};

/// The head of a rank's control file. Only that rank writes the file.
#[repr(C)]
pub(super) struct Control {
    /// Why the rank stopped running the exchange.
    pub ending: CauseCell,
    /// Steps started and completed. Others read them only to judge a failure.
    pub started: AtomicU64,
    pub completed: AtomicU64,
    bell: Bell,
    sleepers: Sleepers,
}

/// A rank's cursors for one flow: the first if it writes or mirrors it, the second if it reads it.
#[repr(C)]
pub(super) struct Cursors {
    published: Published,
    released: Released,
}

const _: () = assert!(size_of::<Control>() == 192 && size_of::<Cursors>() == 256);

// SAFETY: both are only atomics, aligned to 64.
unsafe impl Shareable for Control {
    const MAGIC: [u8; 8] = *b"GLctrl01";
    type Entry = Cursors;
}

/// Ranks are numbered by their position among the exchange's members here.
pub(super) struct Board {
    me: usize,
    own: Shared<Control>,
    /// `None` for this rank, and for other nodes.
    others: Vec<Option<Shared<Control>>>,
    pub depth: u64,
}

impl Board {
    pub fn new(
        me: usize,
        own: Shared<Control>,
        others: Vec<Option<Shared<Control>>>,
        depth: usize,
    ) -> Self {
        Self {
            me,
            own,
            others,
            depth: depth as u64,
        }
    }

    pub fn own(&self) -> &Control {
        &self.own
    }

    /// The control file of another rank on this node.
    pub fn neighbour(&self, rank: usize) -> Option<&Control> {
        self.others[rank].as_deref()
    }

    /// The file of a neighbour, or else this rank's own.
    fn file(&self, rank: usize) -> &Shared<Control> {
        debug_assert!(rank == self.me || self.others[rank].is_some());
        self.others[rank].as_ref().unwrap_or(&self.own)
    }

    pub fn slot(&self, step: u64) -> usize {
        (step % self.depth) as usize
    }

    /// Makes a step of a flow that this rank writes or mirrors readable on this node.
    pub fn publish(&self, source: Source, step: u64, length: usize) {
        self.own.entries()[source.index()]
            .published
            .publish(step, self.slot(step), length as u32);
        self.ring();
    }

    /// The length of a step, once `publisher` has published it.
    pub fn length(&self, source: Source, publisher: usize, step: u64) -> Option<usize> {
        let length = self.file(publisher).entries()[source.index()]
            .published
            .length(step, self.slot(step));
        length.map(|length| length as usize)
    }

    /// Releases every step below `steps` of these flows. Ring afterwards.
    pub fn release(&self, sources: &[Source], steps: u64) {
        for source in sources {
            self.own.entries()[source.index()].released.release(steps);
        }
    }

    pub fn released(&self, source: Source, consumer: usize) -> &Released {
        &self.file(consumer).entries()[source.index()].released
    }

    /// Wakes whoever sleeps on this rank, its own threads included.
    pub fn ring(&self) {
        let files = self.others.iter().flatten().chain([&self.own]);
        self.own.bell.ring(files.map(|file| &file.sleepers));
    }

    /// Sleeps until `rank` rings, unless `ready` already holds.
    pub fn sleep_on(&self, rank: usize, timeout: Duration, ready: impl FnOnce() -> bool) {
        self.file(rank)
            .bell
            .sleep(&self.own.sleepers, timeout, ready);
    }
}
