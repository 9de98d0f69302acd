//! A test signal for `video/smpte291` flows.

/// The start of a grain that holds one Active Format Description packet (full-frame 16:9), laid
/// out as RFC 8331 does from its Length field on. The rest of the grain is zero.
pub(crate) fn test_grain() -> Vec<u8> {
    const AFD: [u8; 2] = [0x41, 0x05];
    const LINE: u32 = 11;
    let user_data = [0x44, 0, 0, 0, 0, 0, 0, 0];

    let count = [user_data.len() as u8];
    let bytes = AFD.iter().chain(&count).chain(&user_data);
    let mut words: Vec<u16> = bytes
        .map(|&byte| with_inverse(u16::from(byte) | (byte.count_ones() as u16 & 1) << 8))
        .collect();
    let sum: u16 = words.iter().map(|word| word & 0x1ff).sum();
    words.push(with_inverse(sum & 0x1ff));

    let mut packet = (LINE << 20).to_be_bytes().to_vec();
    packet.resize(4 + (words.len() * 10).div_ceil(32) * 4, 0);
    for bit in 0..words.len() * 10 {
        let value = (words[bit / 10] >> (9 - bit % 10)) as u8 & 1;
        packet[4 + bit / 8] |= value << (7 - bit % 8);
    }
    let [high, low] = (packet.len() as u16).to_be_bytes();
    [&[high, low, 1, 0, 0, 0], packet.as_slice()].concat()
}

/// Bit 9 of an ancillary word is the inverse of bit 8.
fn with_inverse(nine_bits: u16) -> u16 {
    nine_bits | (!nine_bits & 0x100) << 1
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_grain_holds_one_packet_with_parity() {
        let grain = super::test_grain();
        assert_eq!(grain[..10], [0, 20, 1, 0, 0, 0, 0x00, 0xb0, 0, 0]);
        // 0x241, 0x205, 0x108, 0x244
        assert_eq!(grain[10..15], [0x90, 0x60, 0x54, 0x22, 0x44]);
        assert_eq!(grain.len(), 26);
    }
}
