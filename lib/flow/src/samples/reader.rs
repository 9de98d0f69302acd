//! Finding a window of samples.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::overwrite;
use super::span::Span;
use super::window::{RingReader, Window};
use crate::common_methods::reader_methods;
use crate::error::{Error, Result};
use crate::info::SampleLayout;
use crate::reader::state::{Miss, ReaderState};
use crate::store::open::SampleRing;

/// Reads an audio flow by sample index. Clones are cheap, and only one of a
/// node's replica holds a descriptor.
///
/// To take samples in order and outlast the writer, use a [`Follower`](crate::Follower).
#[derive(Clone, Debug)]
pub struct SampleReader(Arc<RingReader>);

impl SampleReader {
    pub(crate) fn new(state: ReaderState, ring: SampleRing) -> Self {
        Self(Arc::new(RingReader { state, ring }))
    }

    #[inline]
    pub(crate) fn state(&self) -> &ReaderState {
        &self.0.state
    }

    reader_methods!();

    /// The ring's geometry.
    pub fn layout(&self) -> &SampleLayout {
        &self.0.ring.layout
    }

    /// Waits up to `timeout` for the `count` samples before index `end`.
    ///
    /// Fails with [`TooEarly`](crate::Error::TooEarly) when the time is up,
    /// [`TooLate`](crate::Error::TooLate) if they start more than
    /// [half a ring](SampleLayout::max_window) before the head, and [`Gone`](crate::Error::Gone)
    /// if they can never come because the flow was deleted.
    #[inline]
    pub fn get(&self, end: u64, count: usize, timeout: Duration) -> Result<Window> {
        self.state().wait(end, timeout, || self.look_up(end, count))
    }

    /// [`get`](Self::get) without waiting.
    #[inline]
    pub fn try_get(&self, end: u64, count: usize) -> Result<Window> {
        self.get(end, count, Duration::ZERO)
    }

    /// The index of the oldest sample that can be read, not counting silence before the first commit.
    pub fn oldest(&self) -> Option<u64> {
        let head = self.head()?;
        let origin = Some(self.flow().header.extension().origin.load(Relaxed))
            .filter(|&origin| origin <= head);
        Some(self.readable_from(head).max(origin.unwrap_or(0)))
    }

    /// The first run of samples from `index` on that no writer wrote, and that reads as silence. Only
    /// Grainline's writers record these, before they move the head: ask after looking at it.
    pub fn next_gap(&self, index: u64) -> Option<Range<u64>> {
        let header = &self.flow().header;
        header.extension().gaps.first_in(index..header.head())
    }

    /// [`Window::verify`], for a caller that kept only the window's range and stamp.
    pub fn verify_stamp(&self, end: u64, count: usize, stamp: u64) -> Result<()> {
        Window {
            source: Arc::clone(&self.0),
            end,
            count: count.min(end as usize),
            rewrites: stamp,
        }
        .verify()
    }

    /// Copies the `count` samples before `end`, channel after channel, whether or not they are
    /// committed. Says whether those that are stayed intact. `count` is at most the ring's length.
    pub fn copy_as_found(&self, end: u64, count: usize, out: &mut [u8]) -> Result<bool> {
        if count > self.layout().ring_len as usize {
            return Err(Error::argument(format!(
                "{count} samples are more than the ring holds"
            )));
        }
        let header = &self.flow().header;
        let (rewrites, head) = (overwrite::rewrites(header), header.head());
        Span::new(&self.0.ring, end, count).read_packed(out)?;
        let committed = end.saturating_sub(count as u64)..end.min(head);
        Ok(committed.is_empty() || overwrite::holds(header, self.layout(), committed, rewrites))
    }

    fn readable_from(&self, head: u64) -> u64 {
        head.saturating_sub(self.layout().max_window() as u64)
            .max(overwrite::intact_from(&self.flow().header, head))
    }

    #[inline]
    pub(crate) fn look_up(&self, end: u64, count: usize) -> Result<Window, Miss> {
        let header = &self.flow().header;
        let (rewrites, head) = (overwrite::rewrites(header), header.head());
        if end > head {
            return Err(Miss::Early);
        }
        match end.checked_sub(count as u64) {
            Some(start) if start >= self.readable_from(head) => Ok(Window {
                source: Arc::clone(&self.0),
                end,
                count,
                rewrites,
            }),
            _ => Err(Miss::Late),
        }
    }
}
