//! What the sink has done since it started.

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
    pub(super) fn add_to(&self, structure: &mut gst::Structure) {
        structure.set("written", self.in_place + self.copied);
        structure.set("in-place", self.in_place);
        structure.set("copied", self.copied);
        structure.set("discarded", self.discarded);
        structure.set("index", self.index);
    }
}

/// What became of one buffer.
pub(super) enum Outcome {
    /// The counts that it adds, and the new head.
    Handled(Stats),
    /// The same, with a fault in the buffer that users should hear of.
    Flawed(Stats, String),
}

impl Outcome {
    pub(super) fn copied(count: u64, index: u64) -> Self {
        Self::Handled(Stats {
            copied: count,
            index,
            ..Stats::default()
        })
    }

    pub(super) fn discarded(reason: String) -> Self {
        Self::Flawed(
            Stats {
                discarded: 1,
                ..Stats::default()
            },
            reason,
        )
    }

    pub(super) fn count(self, total: &mut Stats) -> Option<String> {
        let (stats, flaw) = match self {
            Self::Handled(stats) => (stats, None),
            Self::Flawed(stats, flaw) => (stats, Some(flaw)),
        };
        total.in_place += stats.in_place;
        total.copied += stats.copied;
        total.discarded += stats.discarded;
        if stats.in_place + stats.copied > 0 {
            total.index = stats.index;
        }
        flaw
    }
}
