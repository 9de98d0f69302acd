//! What the source's streaming thread shares with queries and state changes.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use grainline::Interrupt;
use parking_lot::Mutex;

use super::stream::Stream;
use crate::messages::Warning;
use crate::timeline::Timeline;

pub(super) static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    gst::DebugCategory::new("mxlsrc", gst::DebugColorFlags::empty(), Some("MXL Source"))
});

/// What the source has seen since it started. Losses are in the flow's indices: grains, fields or samples.
#[derive(Default)]
pub(super) struct Stats {
    pub(super) attached: bool,
    pub(super) attachments: u64,
    pub(super) buffers: u64,
    /// The index at which the last buffer starts.
    pub(super) index: u64,
    /// Gone from the ring before they were read, or missed while the writer was stopped.
    pub(super) lost: u64,
    /// Skipped, flagged invalid or left unfinished by the writer.
    pub(super) invalid: u64,
    /// The lent buffers that have been reported as overwritten.
    overwritten: u64,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) timeline: Timeline,
    pub(super) interrupt: Interrupt,
    /// A flush has ended, perhaps while the streaming thread was downstream and saw nothing of it.
    pub(super) flushed: AtomicBool,
    /// The flow last attached.
    pub(super) stream: Mutex<Option<Arc<Stream>>>,
    pub(super) stats: Mutex<Stats>,
    /// Lent buffers that were still held when their slot was reused, counted by whichever thread releases them.
    pub(super) overwritten: Arc<AtomicU64>,
    /// The latency that the writer's lateness calls for, in nanoseconds.
    pub(super) lateness: AtomicU64,
    held_too_long: Warning,
}

impl State {
    pub(super) fn stream(&self) -> Option<Arc<Stream>> {
        self.stream.lock().clone()
    }

    pub(super) fn stats_property(&self) -> gst::Structure {
        let stats = self.stats.lock();
        gst::Structure::builder("application/x-mxl-source-stats")
            .field("attached", stats.attached)
            .field("attachments", stats.attachments)
            .field("buffers", stats.buffers)
            .field("index", stats.index)
            .field("lost", stats.lost)
            .field("invalid", stats.invalid)
            .field("overwritten", self.overwritten.load(Ordering::Relaxed))
            .build()
    }

    pub(super) fn report_overwritten(&self, source: &gst_base::BaseSrc) {
        let count = self.overwritten.load(Ordering::Relaxed);
        if std::mem::replace(&mut self.stats.lock().overwritten, count) < count {
            let text = format_args!(
                "downstream held a lent frame until it was overwritten ({count} so far); \
                 set zero-copy=false, hold frames for less time, or keep more history"
            );
            self.held_too_long.post(source, text);
        }
    }
}
