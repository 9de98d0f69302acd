//! SMPTE ST 2038 buffers to and from grains.
//!
//! A malformed packet is left out and reported, and the packets around it are kept where their
//! boundaries can still be found.

use crate::ancillary::bits::{BitReader, BitWriter};
use crate::ancillary::grain::{GrainBuilder, Packets};
use crate::ancillary::packet::{LOCATION_BITS, Malformed, Packet};

/// A packet starts with this many zero bits.
const LEADING_ZEROS: usize = 6;
/// What a transport stream fills the rest of a PES packet with.
const STUFFING: u8 = 0xff;

/// Replaces `grain` with the [`GRAIN_SIZE`](crate::ancillary::GRAIN_SIZE) bytes that hold `buffer`'s packets.
///
/// The grain is valid even when this reports the first fault that it met.
pub fn to_grain(mut buffer: &[u8], grain: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut builder = GrainBuilder::new(grain);
    let mut outcome = Ok(());
    while !buffer.iter().all(|&byte| byte == STUFFING) {
        let mut bits = BitReader::new(buffer);
        if bits.read(LEADING_ZEROS) != Some(0) {
            return outcome.and(Err(Malformed::LeadingBits));
        }
        let Some(packet) = Packet::read(&mut bits, 0) else {
            return outcome.and(Err(Malformed::CutOff));
        };
        let padding = bits.distance_to(8);
        if bits.read(padding) != Some((1 << padding) - 1) {
            outcome = outcome.and(Err(Malformed::Padding));
        } else if let Err(fault) = builder.push(packet.location, packet.words()) {
            return outcome.and(Err(fault));
        }
        buffer = bits.rest();
    }
    outcome
}

/// Appends the packets of `grain` to `buffer`, and reports the first fault that it met.
pub fn from_grain(grain: &[u8], buffer: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut packets = Packets::of(grain)?;
    let mut outcome = Ok(());
    for found in &mut packets {
        let (packet, padding) = found.map_err(|fault| outcome.err().unwrap_or(fault))?;
        if padding.is_ok() {
            let mut out = BitWriter::new(buffer);
            out.write(0, LEADING_ZEROS);
            out.write(packet.location, LOCATION_BITS);
            out.write_words(packet.words());
            out.finish(0xff);
        }
        outcome = outcome.and(padding);
    }
    if packets.fill_length() {
        outcome
    } else {
        outcome.and(Err(Malformed::Length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ancillary::GRAIN_SIZE;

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
