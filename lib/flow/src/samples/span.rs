//! A run of samples in every channel's ring, which may wrap, and the copies into and out of it.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::store::open::SampleRing;

mod sealed {
    pub trait Float: Copy {
        fn from_f32(value: f32) -> Self;
        fn from_f64(value: f64) -> Self;
        fn convert<T: Float>(self) -> T;
    }

    impl Float for f32 {
        fn from_f32(value: f32) -> Self {
            value
        }
        fn from_f64(value: f64) -> Self {
            value as f32
        }
        fn convert<T: Float>(self) -> T {
            T::from_f32(self)
        }
    }

    impl Float for f64 {
        fn from_f32(value: f32) -> Self {
            value.into()
        }
        fn from_f64(value: f64) -> Self {
            value
        }
        fn convert<T: Float>(self) -> T {
            T::from_f64(self)
        }
    }
}

/// `f32` or `f64`. Copies convert when the flow holds the other.
pub trait Sample: sealed::Float {}
impl Sample for f32 {}
impl Sample for f64 {}

/// Where a run of samples lies in shared memory.
///
/// Channel `c` has `first_len` bytes at `base + c * stride + first_offset`. Where the run wraps, it
/// goes on with `second_len` bytes at `base + c * stride`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fragments {
    /// The start of channel 0's ring. A reader's is mapped read-only.
    pub base: *mut u8,
    /// Bytes from the start of a ring to the run's first sample.
    pub first_offset: usize,
    /// Bytes up to the end of the run or of the ring.
    pub first_len: usize,
    /// Bytes after the wrap; often 0.
    pub second_len: usize,
    /// Bytes from one channel's ring to the next.
    pub stride: usize,
    /// How many channels.
    pub channels: usize,
}

/// Part of a run that does not wrap: its place in the ring, its place in the run, and its length.
#[derive(Clone, Copy)]
struct Piece {
    position: usize,
    skip: usize,
    len: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    ring: &'a SampleRing,
    position: usize,
    count: usize,
}

impl<'a> Span<'a> {
    /// `count` is at most the ring's length.
    pub(super) fn new(ring: &'a SampleRing, end: u64, count: usize) -> Self {
        let len = ring.layout.ring_len as usize;
        Self {
            ring,
            position: ((end % len as u64) as usize + len - count) % len,
            count,
        }
    }

    fn channels(&self) -> usize {
        self.ring.layout.channels as usize
    }

    fn width(&self) -> usize {
        self.ring.layout.sample_size as usize
    }

    fn pieces(&self) -> [Piece; 2] {
        let first = self
            .count
            .min(self.ring.layout.ring_len as usize - self.position);
        [
            Piece {
                position: self.position,
                skip: 0,
                len: first,
            },
            Piece {
                position: 0,
                skip: first,
                len: self.count - first,
            },
        ]
    }

    fn offset(&self, channel: usize, position: usize) -> usize {
        channel * self.ring.layout.stride() + position * self.width()
    }

    /// Each piece of each channel as bytes: offset in the ring's file, and range in packed planar data.
    fn byte_pieces(self) -> impl Iterator<Item = (usize, Range<usize>)> {
        (0..self.channels()).flat_map(move |channel| {
            self.pieces().map(|piece| {
                let packed = (channel * self.count + piece.skip) * self.width();
                (
                    self.offset(channel, piece.position),
                    packed..packed + piece.len * self.width(),
                )
            })
        })
    }

    pub(super) fn fragments(&self) -> Fragments {
        let [first, second] = self.pieces();
        Fragments {
            base: self.ring.mapping.pointer(0, self.ring.layout.byte_len()),
            first_offset: first.position * self.width(),
            first_len: first.len * self.width(),
            second_len: second.len * self.width(),
            stride: self.ring.layout.stride(),
            channels: self.channels(),
        }
    }

    /// The channels that a buffer of `len` samples covers: one, or all of them interleaved.
    fn select(&self, channel: Option<u32>, len: usize) -> Result<Range<usize>> {
        let channels = channel.map_or(0..self.channels(), |channel| {
            channel as usize..channel as usize + 1
        });
        if channels.end > self.channels() {
            return Err(Error::argument(format!(
                "there is no channel {} among {}",
                channels.start,
                self.channels()
            )));
        }
        check_len(len, channels.len() * self.count, "samples").map(|()| channels)
    }

    pub(super) fn read<T: Sample>(&self, channel: Option<u32>, out: &mut [T]) -> Result<()> {
        let channels = self.select(channel, out.len())?;
        // SAFETY: `visit` gives addresses of the ring's own samples.
        unsafe {
            match self.width() {
                4 => self.visit::<f32>(channels, |cell, at| out[at] = T::from_f32(cell.read())),
                _ => self.visit::<f64>(channels, |cell, at| out[at] = T::from_f64(cell.read())),
            }
        }
        Ok(())
    }

    /// Only for a writer's ring.
    pub(super) fn write<T: Sample>(&self, channel: Option<u32>, samples: &[T]) -> Result<()> {
        let channels = self.select(channel, samples.len())?;
        // SAFETY: as in `read`; only loans write, and their rings are mapped writable.
        unsafe {
            match self.width() {
                4 => self.visit::<f32>(channels, |cell, at| cell.write(samples[at].convert())),
                _ => self.visit::<f64>(channels, |cell, at| cell.write(samples[at].convert())),
            }
        }
        Ok(())
    }

    /// Calls `each` with every sample's address, and its place among `channels` interleaved. The
    /// address is in bounds, and aligned since samples lie at multiples of their size from a page's start.
    #[inline]
    fn visit<S: Sample>(&self, channels: Range<usize>, mut each: impl FnMut(*mut S, usize)) {
        assert_eq!(size_of::<S>(), self.width());
        let step = channels.len();
        for (lane, channel) in channels.enumerate() {
            for piece in self.pieces() {
                let start = self.ring.mapping.pointer(
                    self.offset(channel, piece.position),
                    piece.len * size_of::<S>(),
                );
                for sample in 0..piece.len {
                    each(
                        start.cast::<S>().wrapping_add(sample),
                        (piece.skip + sample) * step + lane,
                    );
                }
            }
        }
    }

    fn check_packed(&self, len: usize) -> Result<()> {
        check_len(len, self.channels() * self.count * self.width(), "bytes")
    }

    pub(super) fn read_packed(self, out: &mut [u8]) -> Result<()> {
        self.check_packed(out.len())?;
        self.byte_pieces()
            .for_each(|(offset, packed)| self.ring.mapping.read(offset, &mut out[packed]));
        Ok(())
    }

    pub(super) fn write_packed(self, bytes: &[u8]) -> Result<()> {
        self.check_packed(bytes.len())?;
        self.byte_pieces()
            .for_each(|(offset, packed)| self.ring.mapping.write(offset, &bytes[packed]));
        Ok(())
    }

    pub(super) fn silence(self) {
        self.byte_pieces()
            .for_each(|(offset, packed)| self.ring.mapping.fill(offset, packed.len(), 0));
    }

    pub(super) fn copy_from(self, source: Span<'_>) -> Result<()> {
        let shape = |span: &Span<'_>| (span.count, span.channels(), span.width());
        if shape(&self) != shape(&source) {
            return Err(Error::argument(
                "the window to copy has another length, channel count or sample size",
            ));
        }
        // The rings may differ in length, so each can wrap at its own place.
        for to in self.pieces() {
            for from in source.pieces() {
                let (start, end) = (
                    to.skip.max(from.skip),
                    (to.skip + to.len).min(from.skip + from.len),
                );
                for channel in (0..self.channels()).filter(|_| start < end) {
                    self.ring.mapping.copy_from(
                        self.offset(channel, to.position + start - to.skip),
                        &source.ring.mapping,
                        source.offset(channel, from.position + start - from.skip),
                        (end - start) * self.width(),
                    );
                }
            }
        }
        Ok(())
    }
}

fn check_len(given: usize, needed: usize, unit: &str) -> Result<()> {
    if given == needed {
        Ok(())
    } else {
        Err(Error::argument(format!(
            "the buffer has {given} {unit} where the range has {needed}"
        )))
    }
}
