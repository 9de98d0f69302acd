//! The flow that a target receives into.

use super::error::Result;
use super::grain_sink::GrainSink;
use super::guard::Commit;
use super::payloads::Payloads;
use super::sample_sink::SampleSink;
use super::target_info::{BounceBuffer, Remote};
use super::wire::announced;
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

pub(super) enum Sink {
    Grains(GrainSink),
    Samples(SampleSink),
}

impl Sink {
    pub fn regions(&self) -> Vec<Remote> {
        match self {
            Self::Grains(sink) => sink.regions(),
            Self::Samples(sink) => sink.regions(),
        }
    }

    pub fn canary(&self) -> u64 {
        match self {
            Self::Grains(sink) => sink.canary,
            Self::Samples(_) => 0,
        }
    }

    pub fn bounce_buffer(&self) -> Option<BounceBuffer> {
        match self {
            Self::Grains(_) => None,
            Self::Samples(sink) => Some(sink.shape),
        }
    }

    /// The most media that a commit may carry.
    pub fn inline_room(&self) -> usize {
        match self {
            Self::Grains(sink) => sink.inline_room(),
            Self::Samples(sink) => sink.inline_room(),
        }
    }

    pub fn path(&self) -> Path {
        match self {
            Self::Grains(sink) => sink.payloads.as_ref().map_or(Path::Direct, Payloads::path),
            Self::Samples(_) => Path::HostBounce,
        }
    }

    /// The initiator has gone, and whatever it left half done with it.
    pub fn forget_sender(&mut self) {
        if let Self::Grains(sink) = self {
            sink.forget_sender();
        }
    }

    /// Takes in what MXL's immediate data announces.
    pub fn land_plain(&mut self, data: u32) -> Result<Option<Arrival>> {
        match self {
            Self::Grains(sink) => {
                let (slot, end) = announced(data);
                Ok(sink
                    .land_plain(slot, end)?
                    .map(|(index, slices)| Arrival::Grain { index, slices }))
            }
            Self::Samples(sink) => sink
                .land_entry(data)
                .map(|(end, count)| Some(Arrival::Samples { end, count })),
        }
    }

    /// Takes in what a commit announces. Any media that it carries is at `at` in `mailbox`.
    pub fn land_committed(
        &mut self,
        commit: &Commit,
        mailbox: &Buffer,
        at: usize,
    ) -> Result<Option<Arrival>> {
        match self {
            Self::Grains(sink) => Ok(sink
                .land_committed(commit, mailbox, at)?
                .map(|(index, slices)| Arrival::Grain { index, slices })),
            Self::Samples(sink) => sink
                .land(mailbox, at)
                .map(|(end, count)| Some(Arrival::Samples { end, count })),
        }
    }
}
