//! What came of a buffer, and the counts that those add up to.

/// Frames, samples or ancillary grains, according to the flow.
#[derive(Clone, Copy, Default)]
pub(super) struct Stats {
    /// Written with no copy.
    pub(super) in_place: u64,
    pub(super) copied: u64,
    /// Not written: malformed, or for an index that was already taken.
    pub(super) discarded: u64,
    /// The flow's head after the last write.
    pub(super) index: u64,
}

impl Stats {
    pub(super) fn add(&mut self, more: Self) {
        self.in_place += more.in_place;
        self.copied += more.copied;
        self.discarded += more.discarded;
        if more.in_place + more.copied > 0 {
            self.index = more.index;
        }
    }

    pub(super) fn add_to(&self, structure: &mut gst::Structure) {
        structure.set("written", self.in_place + self.copied);
        structure.set("in-place", self.in_place);
        structure.set("copied", self.copied);
        structure.set("discarded", self.discarded);
        structure.set("index", self.index);
    }
}

/// What came of one buffer or event. It waits until the sink's lock is released, because a bus
/// handler may call back.
#[derive(Default)]
pub(super) struct Report {
    pub(super) stats: Stats,
    pub(super) warning: Option<String>,
    /// From now to the time written, if that is far.
    pub(super) seconds_ahead: Option<f64>,
    pub(super) renegotiate: bool,
}

impl Report {
    pub(super) fn copy(&mut self, count: u64, head: u64) {
        self.stats.copied += count;
        self.stats.index = head;
    }

    pub(super) fn discard(&mut self, count: u64, warning: impl Into<String>) {
        self.stats.discarded += count;
        self.warning = Some(warning.into());
    }
}
