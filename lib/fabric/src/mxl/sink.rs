//! The flow that a target receives into.

use super::error::Result;
use super::guard_messages::Commit;
use super::target_info::{BounceBuffer, Remote};
use crate::Path;
use crate::carrier::ofi::Buffer;

/// Media that has reached a target's ring, and waits for the program to commit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arrival {
    /// Open the grain, and commit these slices without touching it. It may be flagged invalid.
    #[non_exhaustive]
    Grain {
        /// Which grain.
        index: u64,
        /// How many of its slices are there now.
        slices: u16,
    },
    /// Open these samples, and commit them without touching them.
    #[non_exhaustive]
    Samples {
        /// The index after the last sample.
        end: u64,
        /// Samples in each channel.
        count: usize,
    },
}

/// Where an initiator may write.
pub(super) struct SinkLayout {
    pub regions: Vec<Remote>,
    pub bounce_buffer: Option<BounceBuffer>,
    pub canary: u64,
    /// The most media that a commit may carry.
    pub inline_room: usize,
    pub path: Path,
}

pub(super) trait Sink: Send + Sync {
    fn layout(&self) -> SinkLayout;

    /// Takes in what MXL's immediate data announces.
    fn land_plain(&mut self, data: u32) -> Result<Option<Arrival>>;

    /// Takes in what a commit announces. Any media that it carries is at `at` in `mailbox`.
    fn land_commit(
        &mut self,
        commit: &Commit,
        mailbox: &Buffer,
        at: usize,
    ) -> Result<Option<Arrival>>;

    /// The initiator has gone, and whatever it left half done with it.
    fn forget_sender(&mut self) {}
}
