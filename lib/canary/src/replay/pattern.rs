//! Payloads that say where they belong.
//!
//! Every grain and every channel is a stretch of one endless, repeating sequence of random bytes,
//! so that writing is a copy and checking a comparison, and neither is what limits a replay.

use std::ops::Range;
use std::sync::LazyLock;

/// A prime, and larger than any ring is deep: no grain has the bytes of its slot's last lap.
const PERIOD: u64 = 262_139;
/// The most bytes that [`Pattern::bytes`] gives at once.
pub(super) const PIECE: usize = 64 << 10;

/// No byte is zero, which tells the silence of lost audio from what was sent.
static SEQUENCE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut state = 1u64;
    let mut bytes: Vec<u8> = (0..PERIOD)
        .map(|_| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            1 + ((state >> 33) % 255) as u8
        })
        .collect();
    bytes.extend_from_within(..PIECE);
    bytes
});

/// A place in the sequence.
#[derive(Clone, Copy)]
pub(super) struct Pattern(u64);

impl Pattern {
    pub fn new(seed: u64) -> Self {
        LazyLock::force(&SEQUENCE);
        Self(seed % PERIOD)
    }

    /// The pattern of a grain, or of a channel.
    pub fn part(self, number: u64) -> Self {
        self.skip(number % PERIOD * 162_011)
    }

    pub fn skip(self, bytes: u64) -> Self {
        Self((self.0 + bytes % PERIOD) % PERIOD)
    }

    /// At most a [`PIECE`].
    pub fn bytes(self, range: Range<usize>) -> &'static [u8] {
        &SEQUENCE[self.skip(range.start as u64).0 as usize..][..range.len()]
    }

    /// Makes `out` the samples before index `end`, one channel after another.
    pub fn samples(
        self,
        out: &mut Vec<u8>,
        layout: &grainline::SampleLayout,
        end: u64,
        count: u32,
    ) {
        let size = u64::from(layout.sample_size);
        let first = self.skip((end - u64::from(count)) % PERIOD * size);
        out.clear();
        for channel in 0..layout.channels {
            for piece in pieces(0..count as usize * size as usize) {
                out.extend_from_slice(first.part(channel.into()).bytes(piece));
            }
        }
    }
}

/// Cuts `range` into [`PIECE`]s.
pub(super) fn pieces(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    (range.step_by(PIECE)).map(move |start| start..end.min(start + PIECE))
}
