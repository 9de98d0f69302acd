//! What a follower reports.

use std::fmt;

use crate::grain::Grain;
use crate::info::FlowInfo;
use crate::samples::Window;

/// The next thing that happened to a followed flow.
///
/// Between two [`Rewound`](Self::Rewound) events, and while the rate stays the same, every index
/// is reported exactly once and in order: as media or as skipped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The flow has appeared, or been replaced. Its format may differ from the last one's.
    Attached(FlowInfo),
    /// The flow was deleted and all of it has been read, or it was cut short. The follower now waits for it again.
    Detached,
    /// The next grain, complete and valid.
    Grain(Grain),
    /// The next samples.
    Samples(Window),
    /// Indices that will not be delivered.
    Skipped(Skip),
    /// The writer went back in time, and the follower goes on from there.
    #[non_exhaustive]
    Rewound {
        /// The next index.
        to: u64,
    },
}

/// A run of grains or samples that a follower passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skip {
    /// The first index.
    pub first: u64,
    /// How many.
    pub count: u64,
    /// Why.
    pub cause: SkipCause,
}

/// Why a follower passed over some indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SkipCause {
    /// They left the ring before the follower came to them, so it jumped to the head.
    Overrun,
    /// A running writer jumped over these grains or flagged them invalid.
    Invalid,
    /// The writer went on without finishing the grain.
    Incomplete,
    /// They fell between one flow and its replacement.
    Restart,
    /// Nobody wrote them: the writer, or the link that feeds it, stopped and went on later.
    Outage,
}

impl fmt::Display for SkipCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Overrun => "the ring moved on before they were read",
            Self::Invalid => "the writer skipped them or flagged them invalid",
            Self::Incomplete => "the writer never finished them",
            Self::Restart => "the flow was restarted",
            Self::Outage => "the writer had stopped, and never wrote them",
        })
    }
}
