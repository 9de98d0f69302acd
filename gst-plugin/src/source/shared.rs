//! What the source's streaming thread shares with queries and state changes.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use grainline::Interrupt;
use parking_lot::Mutex;

use super::stats::Stats;
use super::stream::Stream;
use crate::element::Warning;
use crate::timeline::Timeline;

pub(super) static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    gst::DebugCategory::new("mxlsrc", gst::DebugColorFlags::empty(), Some("MXL Source"))
});

#[derive(Default)]
pub(super) struct Shared {
    pub(super) timeline: Timeline,
    pub(super) interrupt: Interrupt,
    /// A flush has ended, perhaps while the streaming thread was downstream and saw nothing of it.
    pub(super) flushed: AtomicBool,
    /// The flow last attached.
    pub(super) stream: Mutex<Option<Arc<Stream>>>,
    pub(super) stats: Mutex<Stats>,
    /// Counted by whichever thread releases a lent buffer; `stats` has what is already reported.
    pub(super) overwritten: Arc<AtomicU64>,
    /// The latency that the writer's lateness calls for, in nanoseconds.
    pub(super) lateness: AtomicU64,
    /// The negotiated caps have a v210a flow's key as alpha.
    pub(super) has_alpha: AtomicBool,
    held_too_long: Warning,
}

impl Shared {
    pub(super) fn stream(&self) -> Option<Arc<Stream>> {
        self.stream.lock().clone()
    }

    pub(super) fn report_overwritten(&self, source: &gst::Element) {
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
