//! Samples as a reader holds them.

use std::sync::Arc;

use super::overwrite;
use super::span::{Fragments, Sample, Span};
use crate::error::{Error, Result};
use crate::info::SampleLayout;
use crate::reader::state::ReaderState;
use crate::store::open::SampleRing;

/// What a reader, its clones and its windows share.
#[derive(Debug)]
pub(super) struct RingReader {
    pub state: ReaderState,
    pub ring: SampleRing,
}

/// A run of committed samples on every channel, still in the ring.
///
/// The copying calls fail rather than give samples that were overwritten meanwhile. To work in
/// place, take the [`fragments`](Self::fragments), and call [`verify`](Self::verify) before
/// trusting the outcome. A window keeps its memory mapped.
#[derive(Clone, Debug)]
pub struct Window {
    pub(super) source: Arc<RingReader>,
    pub(super) end: u64,
    pub(super) count: usize,
    pub(super) rewrites: u64,
}

impl Window {
    /// The index of the first sample.
    pub fn start(&self) -> u64 {
        self.end - self.count as u64
    }

    /// The index after the last sample.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Samples on each channel.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether it has no samples.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The TAI time of the first sample.
    pub fn timestamp(&self) -> u64 {
        self.source.state.flow.info.rate.time_of(self.start())
    }

    /// The geometry of its ring.
    pub fn layout(&self) -> &SampleLayout {
        &self.source.ring.layout
    }

    /// What [`SampleReader::verify_stamp`](crate::SampleReader::verify_stamp) needs in place of the window.
    pub fn stamp(&self) -> u64 {
        self.rewrites
    }

    /// Whether everything read from this window so far was its own.
    pub fn is_intact(&self) -> bool {
        overwrite::holds(
            &self.source.state.flow.header,
            self.layout(),
            self.start()..self.end,
            self.rewrites,
        )
    }

    /// [`is_intact`](Self::is_intact), with [`Error::Overwritten`] for no.
    pub fn verify(&self) -> Result<()> {
        let flow = self.source.state.flow.info.id;
        if self.is_intact() {
            Ok(())
        } else {
            Err(Error::Overwritten {
                flow,
                index: self.start(),
            })
        }
    }

    /// Copies one channel to `out`, which has [`len`](Self::len) samples, and verifies it.
    pub fn copy_channel<T: Sample>(&self, channel: u32, out: &mut [T]) -> Result<()> {
        self.span()
            .read(Some(channel), out)
            .and_then(|()| self.verify())
    }

    /// Copies all channels, interleaved, to `out`, which they must fill exactly, and verifies them.
    pub fn copy_interleaved<T: Sample>(&self, out: &mut [T]) -> Result<()> {
        self.span().read(None, out).and_then(|()| self.verify())
    }

    /// Copies the bytes of one channel after another to `out`, which they must fill exactly, and verifies them.
    pub fn copy_planar_bytes(&self, out: &mut [u8]) -> Result<()> {
        self.span().read_packed(out).and_then(|()| self.verify())
    }

    /// Where the samples lie in shared memory.
    pub fn fragments(&self) -> Fragments {
        self.span().fragments()
    }

    pub(super) fn span(&self) -> Span<'_> {
        Span::new(&self.source.ring, self.end, self.count)
    }
}
