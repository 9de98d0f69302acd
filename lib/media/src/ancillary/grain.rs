//! A `video/smpte291` grain, which is an RFC 8331 payload from its Length field on.

use crate::ancillary::bits::{BitReader, BitWriter, WORD_BITS};
use crate::ancillary::packet::{LOCATION_BITS, Malformed, Packet};

/// The size of every ancillary grain.
pub const GRAIN_SIZE: usize = 4096;
/// Length, ANC_Count, F and the reserved bits.
const HEADER: usize = 6;
/// S and StreamNum, which follow the location.
const STREAM_BITS: usize = 8;

/// The packets that a grain claims to have, each with the verdict on its padding. It never reads
/// past the grain's Length, where an older grain's bytes may lie.
#[derive(Debug)]
pub struct Packets<'a> {
    length: usize,
    left: u8,
    bits: BitReader<'a>,
}

impl<'a> Packets<'a> {
    /// Reads the grain's header.
    pub fn of(grain: &'a [u8]) -> Result<Self, Malformed> {
        let (&[high, low, left, ..], body) = grain
            .split_first_chunk::<HEADER>()
            .ok_or(Malformed::CutOff)?;
        let length = usize::from(u16::from_be_bytes([high, low]));
        let bits = BitReader::new(body.get(..length).ok_or(Malformed::Length)?);
        Ok(Self { length, left, bits })
    }

    /// The header's Length: the bytes of all packets.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Whether the packets taken so far account for the whole Length.
    pub(crate) fn fill_length(&self) -> bool {
        self.bits.rest().is_empty()
    }
}

impl<'a> Iterator for Packets<'a> {
    type Item = Result<(Packet<'a>, Result<(), Malformed>), Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let Some(packet) = Packet::read(&mut self.bits, STREAM_BITS) else {
            self.left = 0;
            return Some(Err(Malformed::CutOff));
        };
        let padding = match self.bits.read(self.bits.distance_to(32)) {
            Some(0) => Ok(()),
            Some(_) => Err(Malformed::Padding),
            None => Err(Malformed::CutOff),
        };
        Some(Ok((packet, padding)))
    }
}

/// Fills a vector with a grain, which is complete when this is dropped.
#[derive(Debug)]
pub struct GrainBuilder<'a>(&'a mut Vec<u8>);

impl<'a> GrainBuilder<'a> {
    /// Starts a grain with no packets.
    pub fn new(grain: &'a mut Vec<u8>) -> Self {
        grain.clear();
        grain.resize(HEADER, 0);
        Self(grain)
    }

    /// Adds a packet at the start of `line`, with its parity bits and checksum.
    pub fn push_data(&mut self, line: u16, kind: [u8; 2], data: &[u8]) -> Result<(), Malformed> {
        let count = [u8::try_from(data.len()).map_err(|_| Malformed::TooMuch)?];
        let with_parity = |&byte: &u8| u16::from(byte) | (byte.count_ones() as u16 & 1) << 8;
        let mut words: Vec<_> = (kind.iter().chain(&count).chain(data))
            .map(with_parity)
            .collect();
        words.push(words.iter().fold(0, |sum, word| (sum + word) & 0x1ff));
        // Bit 9 is the inverse of bit 8.
        let words = words.into_iter().map(|word| word | (!word & 0x100) << 1);
        self.push(u32::from(line & 0x7ff) << 12, words)
    }

    pub(crate) fn push(
        &mut self,
        location: u32,
        words: impl ExactSizeIterator<Item = u16>,
    ) -> Result<(), Malformed> {
        let grain = &mut *self.0;
        let bits = LOCATION_BITS + STREAM_BITS + words.len() * WORD_BITS;
        let end = grain.len() + bits.next_multiple_of(32) / 8;
        if grain[2] == u8::MAX || end > GRAIN_SIZE {
            return Err(Malformed::TooMuch);
        }
        let mut out = BitWriter::new(grain);
        out.write(location, LOCATION_BITS);
        out.write(0, STREAM_BITS);
        out.write_words(words);
        out.finish(0);
        grain.resize(end, 0);
        grain[..2].copy_from_slice(&((end - HEADER) as u16).to_be_bytes());
        grain[2] += 1;
        Ok(())
    }
}

impl Drop for GrainBuilder<'_> {
    fn drop(&mut self) {
        self.0.resize(GRAIN_SIZE, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Line 11, then the words 0x241, 0x205, 0x101, 0x244 and 0x18b.
    const GRAIN: [u8; 18] = [
        0, 12, 1, 0, 0, 0, 0, 0xb0, 0, 0, 0x90, 0x60, 0x54, 0x06, 0x44, 0x62, 0xc0, 0,
    ];

    fn faults(grain: &[u8]) -> Vec<Option<Malformed>> {
        Packets::of(grain).unwrap().map(Result::err).collect()
    }

    #[test]
    fn a_packet_is_packed_with_parity_and_unpacked_without() {
        let mut grain = Vec::new();
        let pushed = GrainBuilder::new(&mut grain).push_data(11, [0x41, 0x05], &[0x44]);
        assert_eq!((pushed, &grain[..18]), (Ok(()), &GRAIN[..]));
        let (packet, padding) = Packets::of(&grain).unwrap().next().unwrap().unwrap();
        assert_eq!((packet.line(), packet.kind()), (11, [0x41, 0x05]));
        assert_eq!(
            (packet.user_data().collect(), padding),
            (vec![0x44], Ok(()))
        );
    }

    #[test]
    fn nothing_past_the_length_is_taken_for_a_packet() {
        let stale = [&GRAIN[..], &GRAIN[HEADER..], &[0x55; 400]].concat();
        let changed = |at: usize, value| [&stale[..at], &[value], &stale[at + 1..]].concat();
        assert_eq!(faults(&changed(2, 2)), [None, Some(Malformed::CutOff)]);
        // A Data_Count that reaches past it, and a Length that ends inside the packet.
        assert_eq!(faults(&changed(13, 0xfe)), [Some(Malformed::CutOff)]);
        assert_eq!(faults(&changed(1, 8)), [Some(Malformed::CutOff)]);
        for end in 0..GRAIN.len() {
            assert!(Packets::of(&GRAIN[..end]).is_err(), "{end}");
        }
    }
}
