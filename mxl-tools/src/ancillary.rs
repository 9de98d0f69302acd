//! The packets in a `video/smpte291` grain, which is an RFC 8331 payload from its Length field on.

use anyhow::{Context, Result, ensure};

const HEADER: usize = 6;

#[derive(Debug, Default, PartialEq)]
pub struct Payload {
    pub length: usize,
    pub packets: Vec<Packet>,
}

/// A packet with the parity bits of its words dropped.
#[derive(Debug, PartialEq)]
pub struct Packet {
    pub line: u16,
    pub did: u8,
    pub sdid: u8,
    pub words: Vec<u8>,
}

impl Payload {
    /// Padding, parity and checksums are not checked: a probe should show a faulty stream too.
    pub fn parse(grain: &[u8]) -> Result<Self> {
        let ([high, low, count, ..], body) = grain
            .split_first_chunk::<HEADER>()
            .context("The grain has no header.")?;
        let length = usize::from(u16::from_be_bytes([*high, *low]));
        ensure!(
            length <= body.len(),
            "RFC-8331 Length field exceeds the available grain payload."
        );
        let mut bits = Bits {
            bytes: body,
            position: 0,
        };
        let packets = (0..*count).map(|number| {
            // What lies past the length may be left from an older grain.
            let packet = (bits.position < length * 8)
                .then(|| Packet::parse(&mut bits))
                .flatten();
            packet.with_context(|| {
                format!("ANC element {number} of {count} lies past the end of the data.")
            })
        });
        Ok(Self {
            length,
            packets: packets.collect::<Result<_>>()?,
        })
    }
}

impl Packet {
    fn parse(bits: &mut Bits) -> Option<Self> {
        let _colour_difference = bits.take(1)?;
        let line = bits.take(11)?;
        let (_offset, _stream) = (bits.take(12)?, bits.take(8)?);
        let mut word = || bits.take(10).map(|word| word as u8);
        let (did, sdid, count) = (word()?, word()?, word()?);
        let words = (0..count).map(|_| word()).collect::<Option<_>>()?;
        let _checksum = word()?;
        bits.position = bits.position.next_multiple_of(32);
        Some(Self {
            line,
            did,
            sdid,
            words,
        })
    }

    pub fn name(&self) -> &'static str {
        match (self.did, self.sdid) {
            (0x41, 0x01) => "SMPTE ST 352 Video Payload ID",
            (0x41, 0x05) => "SMPTE ST 2016 Active Format Description",
            (0x41, 0x07) => "ANSI/SCTE 104 messages",
            (0x41, 0x08) => "SMPTE ST 2031 VBI data",
            (0x41, 0x0c) => "SMPTE ST 2108-1 HDR/WCG metadata",
            (0x43, 0x02) => "OP-47 Subtitling Distribution Packet",
            (0x43, 0x03) => "OP-47 VANC multipacket",
            (0x50, 0x01) => "Wide Screen Signaling",
            (0x60, 0x60) => "SMPTE ST 12-2 Ancillary Time Code",
            (0x61, 0x01) => "SMPTE ST 334 Caption Distribution Packet",
            (0x61, 0x02) => "SMPTE ST 334 CEA-608 closed captions",
            _ => "Unknown ancillary data",
        }
    }
}

/// Reads fields most significant bit first.
struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Bits<'_> {
    fn take(&mut self, count: usize) -> Option<u16> {
        let start = self.position;
        self.position += count;
        (start..self.position).try_fold(0, |value, at| {
            Some(value << 1 | u16::from(self.bytes.get(at / 8)? >> (7 - at % 8) & 1))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Line 11, DID 0x241, SDID 0x205, one word 0x244.
    const GRAIN: [u8; 18] = [
        0, 12, 1, 0, 0, 0, 0, 0xb0, 0, 0, 0x90, 0x60, 0x54, 0x06, 0x44, 0, 0, 0,
    ];

    #[test]
    fn a_packet_is_unpacked() {
        let packets = vec![Packet {
            line: 11,
            did: 0x41,
            sdid: 0x05,
            words: vec![0x44],
        }];
        assert_eq!(
            Payload::parse(&GRAIN).unwrap(),
            Payload {
                length: 12,
                packets
            }
        );
    }

    #[test]
    fn damage_is_an_error() {
        for end in 0..GRAIN.len() {
            assert!(Payload::parse(&GRAIN[..end]).is_err(), "{end}");
        }
        let mut two_claimed = [GRAIN, [0; 18]].concat();
        two_claimed[2] = 2;
        assert!(Payload::parse(&two_claimed).is_err());
        let mut too_many_words = GRAIN;
        too_many_words[13] = 0xfe;
        assert!(Payload::parse(&too_many_words).is_err());
    }
}
