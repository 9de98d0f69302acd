//! The control records of the link protocol, and their little-endian encoding.
//!
//! A record is its length (16 bits), a tag and its fields. A reader skips tags that it does not
//! know and bytes after the fields that it does, so that both can be added within a version.

use grainline::{FlowId, FlowInfo, Layout};

use crate::status::Path;

/// The most bytes of records in one message.
pub(crate) const MAX_MESSAGE: usize = 16 * 1024 - 32;
/// The most bytes of media in one record.
pub(super) const MAX_RECORD_MEDIA: usize = MAX_MESSAGE - 64;
const LENGTH_BYTES: usize = 2;

/// A peer sent something that the protocol does not allow.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Violation(pub &'static str);

const MALFORMED: Violation = Violation("a malformed record");

trait Field<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &'a [u8]) -> Option<Self>;
}

macro_rules! number_fields {
    ($($type:ty),*) => {$(
        impl Field<'_> for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
number_fields!(u8, u16, u32, u64, u128);

impl Field<'_> for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        u8::take(input).map(|byte| byte != 0)
    }
}

impl<'a> Field<'a> for &'a [u8] {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u16).put(out);
        out.extend_from_slice(self);
    }

    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let len = u16::take(input)?;
        input.split_off(..usize::from(len))
    }
}

impl Field<'_> for FlowId {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        u128::take(input).map(|id| Self::from_bytes(id.to_le_bytes()))
    }
}

macro_rules! optional_fields {
    ($($type:ty),*) => {$(
        /// The largest value stands for `None`.
        impl Field<'_> for Option<$type> {
            fn put(&self, out: &mut Vec<u8>) {
                self.unwrap_or(<$type>::MAX).put(out);
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                <$type>::take(input).map(|value| (value != <$type>::MAX).then_some(value))
            }
        }
    )*};
}
optional_fields!(u8, u64);

const PATHS: [Path; 6] = [
    Path::Direct,
    Path::HostBounce,
    Path::DeviceDirect,
    Path::DeviceBounce,
    Path::PinnedStaging,
    Path::LocalCopy,
];

/// A path that this release does not know reads as `None`.
impl Field<'_> for Option<Path> {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(
            PATHS
                .iter()
                .position(|&path| Some(path) == *self)
                .map_or(u8::MAX, |at| at as u8),
        );
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        u8::take(input).map(|at| PATHS.get(usize::from(at)).copied())
    }
}

/// Where the receiver wants a flow to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Head,
    Oldest,
    /// At this index if the source still has it.
    Resume(u64),
    Lossless(u64),
}

impl Field<'_> for Start {
    fn put(&self, out: &mut Vec<u8>) {
        let (kind, index) = match *self {
            Self::Head => (0, 0),
            Self::Oldest => (1, 0),
            Self::Resume(index) => (2, index),
            Self::Lossless(index) => (3, index),
        };
        out.push(kind);
        index.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let (kind, index) = (u8::take(input)?, u64::take(input)?);
        [
            Self::Head,
            Self::Oldest,
            Self::Resume(index),
            Self::Lossless(index),
        ]
        .get(usize::from(kind))
        .copied()
    }
}

/// What a source and its replica must have in common. Their depths may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    format: u8,
    rate: [u32; 2],
    /// Slices in a grain, or channels.
    parts: u32,
    /// The bytes of a slice in each plane, or of a sample.
    part_sizes: [u32; 4],
}

impl Shape {
    pub fn of(info: &FlowInfo) -> Self {
        let (parts, part_sizes) = match info.layout {
            Layout::Grains(layout) => (layout.total_slices.into(), layout.slice_sizes),
            Layout::Samples(layout) => (layout.channels, [layout.sample_size, 0, 0, 0]),
        };
        Self {
            format: info.format as u8,
            rate: [info.rate.numerator(), info.rate.denominator()],
            parts,
            part_sizes,
        }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (kind, parts) = match self.format {
            1 => ("video", "slices"),
            2 => ("audio", "channels"),
            _ => ("data", "slices"),
        };
        let sizes: Vec<_> = self
            .part_sizes
            .iter()
            .filter(|&&size| size > 0)
            .map(u32::to_string)
            .collect();
        write!(
            f,
            "{kind} at {}/{} with {} {parts} of {} bytes",
            self.rate[0],
            self.rate[1],
            self.parts,
            sizes.join("+")
        )
    }
}

impl Field<'_> for Shape {
    fn put(&self, out: &mut Vec<u8>) {
        self.format.put(out);
        self.rate
            .iter()
            .chain([&self.parts])
            .chain(&self.part_sizes)
            .for_each(|number| number.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let format = u8::take(input)?;
        let mut next = || u32::take(input);
        Some(Self {
            format,
            rate: [next()?, next()?],
            parts: next()?,
            part_sizes: [next()?, next()?, next()?, next()?],
        })
    }
}

/// Values of [`Record::End`]'s `code`. Any other means that the flow failed.
pub(super) mod end_code {
    pub const FAILED: u8 = 0;
    pub const SOURCE_GONE: u8 = 1;
    pub const CLOSED: u8 = 2;
    pub const REFUSED: u8 = 3;
}

macro_rules! records {
    ($($(#[$doc:meta])* $tag:literal => $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        /// One control record. `channel` is the receiver's number for a flow, and is never reused.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Record<'a> {
            $($(#[$doc])* $name { $($field: $type),* },)*
            /// From a later release.
            Unknown,
        }

        impl<'a> Record<'a> {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field),* } => {
                        out.push($tag);
                        $($field.put(out);)*
                    })*
                    Self::Unknown => out.push(0),
                }
            }

            fn take(mut body: &'a [u8]) -> Option<Self> {
                let input = &mut body;
                Some(match u8::take(input)? {
                    $($tag => Self::$name { $($field: Field::take(input)?),* },)*
                    _ => Self::Unknown,
                })
            }
        }
    };
}

records! {
    /// Either end: a sign of life. `echo` is the peer's last `sent_at`, which arrived `held` ns ago.
    1 => Heartbeat { sent_at: u64, echo: u64, held: u64 }
    /// Either end: the link is closing.
    2 => Goodbye {}
    /// The receiver's first record: those of its options that the sender must act on.
    3 => Settings { max_rate: Option<u64>, lanes: Option<u8>, dscp: Option<u8> }
    /// The sender, whenever they change: its rates in bits a second, and the lanes that it wants.
    4 => Load { needed: u64, available: Option<u64>, lanes: u8, dscp: Option<u8> }

    /// The receiver asks for a flow. `window` is how many grains may be open at once, or the most
    /// samples in a record; `slots` is the replica's depth. `eager` asks to hear of each write at
    /// once, not just with its commit.
    16 => Open { channel: u32, flow: FlowId, shape: Shape, start: Start, window: u32, slots: u32, eager: bool, path: Option<Path> }
    /// The receiver has retired the slot for `index`, which the sender may now write. It lapses
    /// with the next `Seek`.
    17 => Credit { channel: u32, seek: u32, index: u64, address: u64, key: u64 }
    /// How far a lossless replica is filled, and how far its consumers have got.
    19 => Progress { channel: u32, delivered: u64, released: u64 }
    /// The receiver wants no more. It keeps its slots lent until `End`.
    20 => Close { channel: u32 }

    /// The sender has the flow.
    32 => Accept { channel: u32, path: Option<Path> }
    /// The sender gives back all credits, and goes on from `index`.
    33 => Seek { channel: u32, seek: u32, index: u64, lost: u64 }
    /// A write has left. The channel's later records wait until `ticket` has landed.
    34 => Wrote { channel: u32, ticket: u32, index: u64, offset: u64, len: u32 }
    /// The source still held the grain after all bytes so far had left it: publish `slices`.
    35 => Commit { channel: u32, index: u64, slices: u16, flags: u32, len: u64, committed_at: u64, header: &'a [u8] }
    /// The source moved on without finishing the grain.
    36 => Abandon { channel: u32, index: u64, lost: bool }
    /// Verified samples, one channel after another. `lost` samples were skipped before them.
    37 => Samples { channel: u32, end: u64, count: u32, lost: u64, committed_at: u64, bytes: &'a [u8] }
    /// The channel's last record.
    38 => End { channel: u32, code: u8, text: &'a [u8] }
    /// Where the receiver does the writing: pieces of this grain are coming, under this key.
    39 => Begin { channel: u32, index: u64, serial: u32 }
    /// Where the receiver does the writing: a few bytes of a grain, in place of a write.
    40 => Bytes { channel: u32, index: u64, offset: u64, bytes: &'a [u8] }
    /// The link has become too slow for the flow, or keeps up again.
    41 => Congested { channel: u32, is_too_slow: bool }
}

impl<'a> Record<'a> {
    /// Takes the first record off `input`.
    pub fn split_from(input: &mut &'a [u8]) -> Result<Self, Violation> {
        // A stream can bring a longer one, which no `Queue` would take.
        let body = <&[u8]>::take(input).filter(|body| LENGTH_BYTES + body.len() <= MAX_MESSAGE);
        body.and_then(Self::take).ok_or(MALFORMED)
    }
}

/// The start of `bytes` that holds only whole records.
pub(crate) fn whole_records(bytes: &[u8]) -> &[u8] {
    let (mut rest, mut len) = (bytes, 0);
    while <&[u8]>::take(&mut rest).is_some() {
        len = bytes.len() - rest.len();
    }
    &bytes[..len]
}

/// Encoded records, first in, first out.
pub(crate) struct Queue {
    bytes: Vec<u8>,
    start: usize,
}

impl Default for Queue {
    /// Has room for a short burst, which may first come long after media has begun to flow.
    fn default() -> Self {
        Self::with_capacity(1024)
    }
}

impl Queue {
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            start: 0,
        }
    }

    /// The record must fit in a message.
    pub fn push(&mut self, record: &Record<'_>) {
        if self.start >= self.bytes.len() - self.start {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
        let at = self.bytes.len();
        0u16.put(&mut self.bytes);
        record.put(&mut self.bytes);
        let len = self.bytes.len() - at - LENGTH_BYTES;
        assert!(
            len + LENGTH_BYTES <= MAX_MESSAGE,
            "a record of {len} bytes cannot be sent"
        );
        self.bytes[at..at + LENGTH_BYTES].copy_from_slice(&(len as u16).to_le_bytes());
    }

    pub fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    #[cfg(any(test, fuzzing))]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The first record, and the length to [`consume`](Self::consume) for it.
    pub fn front(&self) -> Option<(Record<'_>, usize)> {
        let mut rest = &self.bytes[self.start..];
        let record = Record::split_from(&mut rest).ok()?;
        Some((record, self.len() - rest.len()))
    }

    /// As many whole records from the front as fit in a message.
    pub fn batch(&self) -> &[u8] {
        let all = &self.bytes[self.start..];
        if all.len() <= MAX_MESSAGE {
            return all;
        }
        whole_records(&all[..MAX_MESSAGE])
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_of_version_2_is_fixed() {
        let mut queue = Queue::default();
        queue.push(&Record::End {
            channel: 0x0102,
            code: 3,
            text: b"no",
        });
        assert_eq!(queue.batch(), [10, 0, 38, 2, 1, 0, 0, 3, 2, 0, b'n', b'o']);
    }

    #[test]
    fn short_records_are_refused_and_longer_or_unknown_ones_are_tolerated() {
        let record = Record::Credit {
            channel: 1,
            seek: 2,
            index: 3,
            address: 4,
            key: 5,
        };
        let mut queue = Queue::default();
        queue.push(&record);
        let mut bytes = queue.batch().to_vec();
        for len in 0..bytes.len() {
            assert!(Record::split_from(&mut &bytes[..len]).is_err());
        }
        bytes[0] += 1;
        bytes.extend([9, 1, 0, 200]);
        let mut input = &bytes[..];
        assert!(Record::split_from(&mut input) == Ok(record));
        assert!(Record::split_from(&mut input) == Ok(Record::Unknown) && input.is_empty());
    }

    #[test]
    fn a_record_that_is_longer_than_a_message_is_refused() {
        for (len, fits) in [(MAX_MESSAGE, true), (MAX_MESSAGE + 1, false)] {
            let (mut body, mut bytes) = (Vec::new(), Vec::new());
            let record = Record::End {
                channel: 1,
                code: 0,
                text: &vec![0; len - 10],
            };
            record.put(&mut body);
            body.as_slice().put(&mut bytes);
            assert_eq!(bytes.len(), len);
            let held = Record::split_from(&mut &bytes[..]).map(|it| Queue::default().push(&it));
            assert_eq!(held.is_ok(), fits);
        }
    }

    #[test]
    fn batches_hold_whole_records_in_order() {
        let mut queue = Queue::default();
        let record = |channel| Record::End {
            channel,
            code: 0,
            text: &[7; 5000],
        };
        (0..10).for_each(|channel| queue.push(&record(channel)));
        let mut next = 0;
        while !queue.is_empty() {
            let mut batch = queue.batch();
            let len = batch.len();
            assert!(len <= MAX_MESSAGE);
            while !batch.is_empty() {
                assert!(Record::split_from(&mut batch) == Ok(record(next)));
                next += 1;
            }
            queue.consume(len);
        }
        assert_eq!(next, 10);
    }
}
