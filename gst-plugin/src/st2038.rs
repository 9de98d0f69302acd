//! Ancillary data: SMPTE ST 2038 buffers to and from `video/smpte291` grains (RFC 8331).
//!
//! Ten-bit words pass through unchanged; parity and checksums are the application's business.
//! A malformed packet is left out and reported, and the packets around it are kept where their
//! boundaries can still be found.

/// The size of every ancillary grain.
pub(crate) const GRAIN_SIZE: usize = 4096;

/// Length, ANC_Count, F and the reserved bits.
const GRAIN_HEADER: usize = 6;
/// C, line number and horizontal offset, which both layouts share.
const LOCATION_BITS: usize = 24;
const WORD_BITS: usize = 10;
/// ST 2038 starts a packet with this many zero bits.
const LEADING_ZEROS: usize = 6;
/// RFC 8331 has S and StreamNum after the location.
const STREAM_BITS: usize = 8;
/// What a transport stream fills the rest of a PES packet with.
const STUFFING: u8 = 0xff;

/// Why packets were left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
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

/// One packet, in either layout.
struct Packet<'a> {
    location: u32,
    /// Positioned at the DID.
    words: BitReader<'a>,
    /// DID, SDID, Data_Count, the user words and the checksum.
    word_count: usize,
}

impl<'a> Packet<'a> {
    /// Takes the words that follow a packet's header, leaving `bits` at its padding.
    fn after_header(location: u32, bits: &mut BitReader<'a>) -> Option<Self> {
        let words = *bits;
        bits.skip(2 * WORD_BITS)?;
        let user_words = (bits.read(WORD_BITS)? & 0xff) as usize;
        bits.skip((user_words + 1) * WORD_BITS)?;
        Some(Self {
            location,
            words,
            word_count: user_words + 4,
        })
    }

    fn from_st2038(bits: &mut BitReader<'a>) -> Option<Self> {
        let location = bits.read(LOCATION_BITS)?;
        Self::after_header(location, bits)
    }

    fn from_rfc8331(bits: &mut BitReader<'a>) -> Option<Self> {
        let location = bits.read(LOCATION_BITS)?;
        bits.skip(STREAM_BITS)?;
        Self::after_header(location, bits)
    }

    fn rfc8331_len(&self) -> usize {
        (LOCATION_BITS + STREAM_BITS + self.word_count * WORD_BITS).next_multiple_of(32) / 8
    }

    fn write_words(mut self, out: &mut BitWriter) {
        for word in std::iter::from_fn(|| self.words.read(WORD_BITS)).take(self.word_count) {
            out.write(word, WORD_BITS);
        }
    }
}

/// Replaces `grain` with the [`GRAIN_SIZE`] bytes that hold `buffer`'s packets.
///
/// The grain is valid even when this reports the first fault that it met.
pub(crate) fn to_grain(mut buffer: &[u8], grain: &mut Vec<u8>) -> Result<(), Malformed> {
    grain.clear();
    grain.resize(GRAIN_HEADER, 0);
    let mut count = 0u8;
    let mut outcome = Ok(());
    while !buffer.iter().all(|&byte| byte == STUFFING) {
        let mut bits = BitReader::new(buffer);
        if bits.read(LEADING_ZEROS) != Some(0) {
            outcome = outcome.and(Err(Malformed::LeadingBits));
            break;
        }
        let Some(packet) = Packet::from_st2038(&mut bits) else {
            outcome = outcome.and(Err(Malformed::CutOff));
            break;
        };
        let padding = bits.distance_to(8);
        if bits.read(padding) != Some((1 << padding) - 1) {
            outcome = outcome.and(Err(Malformed::Padding));
        } else if count == u8::MAX || grain.len() + packet.rfc8331_len() > GRAIN_SIZE {
            outcome = outcome.and(Err(Malformed::TooMuch));
            break;
        } else {
            let end = grain.len() + packet.rfc8331_len();
            let mut out = BitWriter::new(grain);
            out.write(packet.location, LOCATION_BITS);
            out.write(0, STREAM_BITS);
            packet.write_words(&mut out);
            out.finish(0);
            grain.resize(end, 0);
            count += 1;
        }
        buffer = bits.rest();
    }
    let length = (grain.len() - GRAIN_HEADER) as u16;
    grain[..2].copy_from_slice(&length.to_be_bytes());
    grain[2] = count;
    grain.resize(GRAIN_SIZE, 0);
    outcome
}

/// Appends the packets of `grain` to `buffer`, and reports the first fault that it met.
pub(crate) fn from_grain(grain: &[u8], buffer: &mut Vec<u8>) -> Result<(), Malformed> {
    let (header, body) = grain
        .split_first_chunk::<GRAIN_HEADER>()
        .ok_or(Malformed::CutOff)?;
    let length = usize::from(u16::from_be_bytes([header[0], header[1]]));
    let mut packets = body.get(..length).ok_or(Malformed::Length)?;
    let mut outcome = Ok(());
    for _ in 0..header[2] {
        let mut bits = BitReader::new(packets);
        let packet = Packet::from_rfc8331(&mut bits).ok_or(Malformed::CutOff)?;
        if bits.read(bits.distance_to(32)).ok_or(Malformed::CutOff)? == 0 {
            let mut out = BitWriter::new(buffer);
            out.write(0, LEADING_ZEROS);
            out.write(packet.location, LOCATION_BITS);
            packet.write_words(&mut out);
            out.finish(0xff);
        } else {
            outcome = outcome.and(Err(Malformed::Padding));
        }
        packets = bits.rest();
    }
    if packets.is_empty() {
        outcome
    } else {
        outcome.and(Err(Malformed::Length))
    }
}

/// Reads fields, most significant bit first.
#[derive(Clone, Copy)]
struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    fn skip(&mut self, count: usize) -> Option<()> {
        (self.position + count <= self.bytes.len() * 8).then(|| self.position += count)
    }

    /// `count` is at most 32.
    fn read(&mut self, count: usize) -> Option<u32> {
        let first = self.position / 8;
        self.skip(count)?;
        let window = self.bytes[first..self.position.div_ceil(8)]
            .iter()
            .fold(0u64, |window, &byte| window << 8 | u64::from(byte));
        Some((window >> self.distance_to(8) & ((1 << count) - 1)) as u32)
    }

    /// Bits up to the next multiple of `alignment`.
    fn distance_to(&self, alignment: usize) -> usize {
        self.position.next_multiple_of(alignment) - self.position
    }

    fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position / 8..]
    }
}

/// Appends fields, most significant bit first.
struct BitWriter<'a> {
    bytes: &'a mut Vec<u8>,
    pending: u64,
    pending_bits: usize,
}

impl<'a> BitWriter<'a> {
    fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self {
            bytes,
            pending: 0,
            pending_bits: 0,
        }
    }

    fn write(&mut self, value: u32, count: usize) {
        self.pending = self.pending << count | u64::from(value);
        self.pending_bits += count;
        while self.pending_bits >= 8 {
            self.pending_bits -= 8;
            self.bytes.push((self.pending >> self.pending_bits) as u8);
        }
    }

    /// Completes the last byte with the low bits of `padding`.
    fn finish(mut self, padding: u8) {
        let count = (8 - self.pending_bits) % 8;
        self.write(u32::from(padding) & ((1 << count) - 1), count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Bytes from a string of binary digits, so that the layouts are spelled out here.
    fn bits(text: &str) -> Vec<u8> {
        let digits = text.replace(' ', "");
        assert_eq!(digits.len() % 8, 0);
        let byte = |at: usize| u8::from_str_radix(&digits[at..at + 8], 2).unwrap();
        (0..digits.len()).step_by(8).map(byte).collect()
    }

    const LOCATION: &str = "1 00000001001 000000000101";
    const WORDS: &str = "0101100001 0100000001 0100000010 1010010110 1001101001 1101100011";

    fn caption() -> Vec<u8> {
        bits(&format!("000000 {LOCATION} {WORDS} 111111"))
    }

    fn packet_with(user_words: usize) -> Vec<u8> {
        let words: String = (0..=user_words)
            .map(|n| format!("{:010b}", n * 37 % 1024))
            .collect();
        let text = format!("000000{LOCATION}01011000010100000001 10{user_words:08b}{words}");
        let text = text.replace(' ', "");
        bits(&format!(
            "{text:1<width$}",
            width = text.len().next_multiple_of(8)
        ))
    }

    fn through_a_grain(buffer: &[u8]) -> (Vec<u8>, Result<(), Malformed>) {
        let (mut grain, mut back) = (Vec::new(), Vec::new());
        let outcome = to_grain(buffer, &mut grain);
        assert_eq!(grain.len(), GRAIN_SIZE);
        from_grain(&grain, &mut back).unwrap();
        (back, outcome)
    }

    #[test]
    fn a_grain_has_the_rfc_8331_layout() {
        let mut expected = vec![0, 12, 1, 0, 0, 0];
        expected.extend(bits(&format!("{LOCATION} 0 0000000 {WORDS} 0000")));
        expected.resize(GRAIN_SIZE, 0);
        let mut grain = Vec::new();
        to_grain(&caption(), &mut grain).unwrap();
        assert_eq!(grain, expected);
    }

    #[test]
    fn every_packet_length_survives() {
        for user_words in 0..=255 {
            let buffer = [packet_with(user_words), caption()].concat();
            assert_eq!(through_a_grain(&buffer), (buffer, Ok(())));
        }
    }

    #[test]
    fn an_empty_buffer_is_a_grain_of_zeros() {
        let (mut grain, mut buffer) = (Vec::new(), Vec::new());
        to_grain(&[], &mut grain).unwrap();
        assert_eq!(grain, [0; GRAIN_SIZE]);
        from_grain(&grain, &mut buffer).unwrap();
        assert!(buffer.is_empty());
    }

    #[test]
    fn stuffing_is_ignored() {
        let buffer = [caption(), vec![STUFFING; 9]].concat();
        assert_eq!(through_a_grain(&buffer), (caption(), Ok(())));
    }

    #[test]
    fn good_packets_outlive_a_bad_one() {
        let mut badly_padded = caption();
        *badly_padded.last_mut().unwrap() &= 0xfe;
        let cases = [
            ([badly_padded, caption()], Malformed::Padding),
            ([caption(), caption()[..7].to_vec()], Malformed::CutOff),
            ([caption(), vec![0x80; 12]], Malformed::LeadingBits),
        ];
        for (packets, fault) in cases {
            assert_eq!(through_a_grain(&packets.concat()), (caption(), Err(fault)));
        }
    }

    #[test]
    fn what_does_not_fit_is_left_out() {
        for (packet, fitting) in [(packet_with(0), 255), (packet_with(255), 12)] {
            let expected = (packet.repeat(fitting), Err(Malformed::TooMuch));
            assert_eq!(through_a_grain(&packet.repeat(fitting + 1)), expected);
        }
    }

    #[test]
    fn a_damaged_grain_is_reported() {
        let mut good = Vec::new();
        to_grain(&caption(), &mut good).unwrap();
        let cases = [
            (0, 0x10, Malformed::Length),
            (1, 16, Malformed::Length),
            (2, 2, Malformed::CutOff),
            (17, good[17] | 1, Malformed::Padding),
        ];
        for (at, value, fault) in cases {
            let mut grain = good.clone();
            grain[at] = value;
            assert_eq!(from_grain(&grain, &mut Vec::new()), Err(fault));
        }
    }
}
