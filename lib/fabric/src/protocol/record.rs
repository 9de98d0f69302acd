//! The control records of the link protocol, and their encoding.
//!
//! A record is its length (16 bits, little-endian), and then its channel and itself in postcard's
//! format. A reader skips variants that it does not know and bytes after the fields that it does,
//! so that both can be added at the end within a version. That does not hold for the enums inside a
//! record: a new [`Path`] or [`End`] takes a new version.

use grainline::{FlowId, FlowInfo, Layout};
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize, Serializer};

use super::rate::Load;
use crate::staging::Destination;
use crate::status::{End, Path};

/// The most bytes of records in one message.
pub(crate) const MAX_MESSAGE: usize = 16 * 1024 - 32;
/// The most bytes of media in one record.
pub(super) const MAX_RECORD_MEDIA: usize = MAX_MESSAGE - 64;
/// The channel of records about the whole link. Any other is the receiver's number for a flow, and
/// is never reused.
pub(crate) const LINK: u32 = 0;
const LENGTH_BYTES: usize = 2;

/// A peer sent something that the protocol does not allow.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Violation(pub &'static str);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// Either end: a sign of life.
    Heartbeat(Timestamps),
    /// Either end: the link is closing.
    Goodbye,
    /// The receiver's first record: those of its options that the sender must act on.
    Settings(Load),
    /// The sender, whenever they change: its rates, and the lanes that it wants.
    Load(Load),

    /// The receiver asks for a flow.
    Open(Request),
    /// The receiver has retired the slot for `index`, which the sender may now write. It lapses
    /// with the next `Seek`.
    Credit {
        seek: u32,
        index: u64,
        to: Destination,
    },
    /// How far a lossless replica is filled, and how far its consumers have got.
    Progress {
        delivered: u64,
        released: u64,
    },
    /// The receiver wants no more. It keeps its slots lent until `End`.
    Close,

    /// The sender has the flow.
    Accept(Option<Path>),
    Seek(Seek),
    /// A write has left. The channel's later records wait until `ticket` has landed.
    Wrote {
        ticket: u32,
        index: u64,
        offset: usize,
        len: usize,
    },
    Commit(#[serde(borrow)] Commit<'a>),
    /// The source moved on without finishing the grain.
    Abandon {
        index: u64,
        lost: bool,
    },
    Samples(#[serde(borrow)] Samples<'a>),
    /// The channel's last record.
    End(End),
    /// Where the receiver does the writing: pieces of this grain are coming, under this key.
    Begin {
        index: u64,
        serial: u32,
    },
    /// Where the receiver does the writing: a few bytes of a grain, in place of a write.
    Bytes {
        index: u64,
        offset: usize,
        #[serde(serialize_with = "whole")]
        bytes: &'a [u8],
    },
    /// Whether the link has become too slow for the flow, or keeps up again.
    Congested(bool),
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// `echo` is the peer's last `sent_at`, which arrived `held` ns ago.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timestamps {
    pub sent_at: u64,
    pub echo: u64,
    pub held: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub flow: FlowId,
    pub shape: Shape,
    pub start: Start,
    /// How many grains may be open at once, or the most samples in a record.
    pub window: u32,
    /// The replica's depth.
    pub slots: u32,
    /// Asks to hear of each write at once, not just with its commit.
    pub eager: bool,
    pub path: Option<Path>,
}

/// The sender gives back all credits, and goes on from `index`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seek {
    pub seek: u32,
    pub index: u64,
    pub lost: u64,
}

/// The source still held the grain after all bytes so far had left it: publish `slices`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Commit<'a> {
    pub index: u64,
    pub slices: u16,
    pub flags: u32,
    pub len: usize,
    pub committed_at: u64,
    #[serde(serialize_with = "whole")]
    pub header: &'a [u8],
}

/// Verified samples, one channel after another. `lost` samples were skipped before them.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Samples<'a> {
    pub end: u64,
    pub count: u32,
    pub lost: u64,
    pub committed_at: u64,
    #[serde(serialize_with = "whole")]
    pub bytes: &'a [u8],
}

/// Where the receiver wants a flow to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Start {
    Head,
    Oldest,
    /// At this index if the source still has it.
    Resume(u64),
    Lossless(u64),
}

/// What a source and its replica must have in common. Their depths may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        let sizes = self.part_sizes.iter().filter(|&&size| size > 0);
        let sizes = Vec::from_iter(sizes.map(u32::to_string)).join("+");
        let ([frames, seconds], count) = (self.rate, self.parts);
        write!(
            f,
            "{kind} at {frames}/{seconds} with {count} {parts} of {sizes} bytes"
        )
    }
}

/// serde would write a slice byte by byte.
fn whole<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> Record<'a> {
    /// Takes the first record off `input`, and gives it with its channel.
    pub fn split_from(input: &mut &'a [u8]) -> Result<(u32, Self), Violation> {
        // A stream can bring a longer one, which no `Queue` would take.
        let body = split_body(input).filter(|body| LENGTH_BYTES + body.len() <= MAX_MESSAGE);
        let record = body.and_then(|body| postcard::from_bytes(body).ok());
        record.ok_or(Violation("a malformed record"))
    }
}

fn split_body<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, rest) = input.split_first_chunk()?;
    let body;
    (body, *input) = rest.split_at_checked(u16::from_le_bytes(*len).into())?;
    Some(body)
}

/// The start of `bytes` that holds only whole records.
pub(crate) fn whole_records(bytes: &[u8]) -> &[u8] {
    let mut rest = bytes;
    while split_body(&mut rest).is_some() {}
    &bytes[..bytes.len() - rest.len()]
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
    pub fn push(&mut self, channel: u32, record: &Record<'_>) {
        if self.start >= self.bytes.len() - self.start {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
        let at = self.bytes.len();
        self.bytes.extend_from_slice(&[0; LENGTH_BYTES]);
        postcard::serialize_with_flavor(&(channel, record), &mut *self).expect("a queue grows");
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

    /// The first record, its channel, and the length to [`consume`](Self::consume) for it.
    pub fn front(&self) -> Option<(u32, Record<'_>, usize)> {
        let mut rest = &self.bytes[self.start..];
        let (channel, record) = Record::split_from(&mut rest).ok()?;
        Some((channel, record, self.len() - rest.len()))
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

impl Flavor for &mut Queue {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(channel: u32, record: &Record<'_>) -> Vec<u8> {
        let mut queue = Queue::default();
        queue.push(channel, record);
        queue.batch().into()
    }

    fn of(bytes: &[u8]) -> Record<'_> {
        let (index, offset) = (0, 0);
        Record::Bytes {
            index,
            offset,
            bytes,
        }
    }

    #[test]
    fn the_encoding_of_version_2_is_fixed() {
        let refusal = Record::End(End::Refused("no".into()));
        assert_eq!(
            encoded(0x0102, &refusal),
            [7, 0, 0x82, 2, 14, 2, 2, b'n', b'o']
        );
        assert_eq!(encoded(1, &Record::Congested(true)), [3, 0, 1, 17, 1]);
    }

    #[test]
    fn short_records_are_refused_and_longer_or_unknown_ones_are_tolerated() {
        let record = Record::Begin {
            index: 300,
            serial: 2,
        };
        let mut bytes = encoded(1, &record);
        for len in 0..bytes.len() {
            assert!(Record::split_from(&mut &bytes[..len]).is_err());
        }
        bytes[0] += 1;
        bytes.extend([9, 3, 0, 5, 100, 7]);
        let mut input = &bytes[..];
        assert!(Record::split_from(&mut input) == Ok((1, record)));
        assert!(Record::split_from(&mut input) == Ok((5, Record::Unknown)) && input.is_empty());
    }

    #[test]
    fn a_record_that_is_longer_than_a_message_is_refused() {
        for (len, fits) in [(MAX_MESSAGE, true), (MAX_MESSAGE + 1, false)] {
            let mut bytes = encoded(1, &of(&[0; MAX_MESSAGE - 8]));
            assert_eq!(bytes.len(), MAX_MESSAGE);
            bytes.resize(len, 0);
            bytes[..2].copy_from_slice(&(len as u16 - 2).to_le_bytes());
            assert_eq!(Record::split_from(&mut &bytes[..]).is_ok(), fits);
        }
    }

    #[test]
    fn the_most_media_fits_beside_the_largest_numbers() {
        let samples = Samples {
            end: u64::MAX,
            count: u32::MAX,
            lost: u64::MAX,
            committed_at: u64::MAX,
            bytes: &[0; MAX_RECORD_MEDIA],
        };
        assert!(encoded(u32::MAX, &Record::Samples(samples)).len() <= MAX_MESSAGE);
    }

    #[test]
    fn batches_hold_whole_records_in_order() {
        let (mut queue, record) = (Queue::default(), of(&[7; 5000]));
        (0..10).for_each(|channel| queue.push(channel, &record));
        let mut next = 0;
        while !queue.is_empty() {
            let mut batch = queue.batch();
            let len = batch.len();
            assert!(len <= MAX_MESSAGE);
            while !batch.is_empty() {
                assert!(Record::split_from(&mut batch) == Ok((next, record.clone())));
                next += 1;
            }
            queue.consume(len);
        }
        assert_eq!(next, 10);
    }
}
