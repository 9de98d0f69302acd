//! What the two layouts have in common.

use crate::ancillary::bits::{BitReader, WORD_BITS};

/// C, the line number and the horizontal offset.
pub(crate) const LOCATION_BITS: usize = 24;
/// DID, SDID and Data_Count.
const LEADING_WORDS: usize = 3;

/// Why packets were left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Malformed {
    #[error("a packet does not start with six zero bits")]
    LeadingBits,
    #[error("a packet has wrong padding bits")]
    Padding,
    #[error("a packet is cut off")]
    CutOff,
    #[error("a grain holds at most 255 packets and 4096 bytes")]
    TooMuch,
    #[error("the grain's Length does not match its packets")]
    Length,
}

/// A packet whose words are all there.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub(crate) location: u32,
    /// Positioned at the DID.
    words: BitReader<'a>,
    user_words: usize,
}

impl<'a> Packet<'a> {
    /// Takes a location, skips `gap` bits and takes the words, leaving `bits` at the padding.
    pub(crate) fn read(bits: &mut BitReader<'a>, gap: usize) -> Option<Self> {
        let location = bits.read(LOCATION_BITS)?;
        bits.skip(gap)?;
        let words = *bits;
        bits.skip(2 * WORD_BITS)?;
        let user_words = (bits.read(WORD_BITS)? & 0xff) as usize;
        bits.skip((user_words + 1) * WORD_BITS)?;
        Some(Self {
            location,
            words,
            user_words,
        })
    }

    /// The line of the picture that it belongs to.
    pub fn line(&self) -> u16 {
        (self.location >> 12 & 0x7ff) as u16
    }

    /// DID and SDID, without their parity bits.
    pub fn kind(&self) -> [u8; 2] {
        let mut words = self.words();
        [(); 2].map(|()| words.next().unwrap_or_default() as u8)
    }

    /// The user words, without their parity bits.
    pub fn user_data(&self) -> impl Iterator<Item = u8> + use<'a> {
        let words = self.words().skip(LEADING_WORDS).take(self.user_words);
        words.map(|word| word as u8)
    }

    /// From the DID to the checksum.
    pub(crate) fn words(&self) -> impl ExactSizeIterator<Item = u16> + use<'a> {
        let mut bits = self.words;
        (0..LEADING_WORDS + self.user_words + 1)
            .map(move |_| bits.read(WORD_BITS).unwrap_or_default() as u16)
    }
}
