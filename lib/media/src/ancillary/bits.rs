//! Fields that do not keep to byte boundaries.

pub(crate) const WORD_BITS: usize = 10;

/// Reads fields, most significant bit first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn skip(&mut self, count: usize) -> Option<()> {
        (self.position + count <= self.bytes.len() * 8).then(|| self.position += count)
    }

    /// `count` is at most 32.
    pub fn read(&mut self, count: usize) -> Option<u32> {
        let first = self.position / 8;
        self.skip(count)?;
        let window = self.bytes[first..self.position.div_ceil(8)]
            .iter()
            .fold(0u64, |window, &byte| window << 8 | u64::from(byte));
        Some((window >> self.distance_to(8) & ((1 << count) - 1)) as u32)
    }

    /// Bits up to the next multiple of `alignment`.
    pub fn distance_to(&self, alignment: usize) -> usize {
        self.position.next_multiple_of(alignment) - self.position
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position / 8..]
    }
}

/// Appends fields, most significant bit first.
pub(crate) struct BitWriter<'a> {
    bytes: &'a mut Vec<u8>,
    pending: u64,
    pending_bits: usize,
}

impl<'a> BitWriter<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self {
            bytes,
            pending: 0,
            pending_bits: 0,
        }
    }

    pub fn write(&mut self, value: u32, count: usize) {
        self.pending = self.pending << count | u64::from(value);
        self.pending_bits += count;
        while self.pending_bits >= 8 {
            self.pending_bits -= 8;
            self.bytes.push((self.pending >> self.pending_bits) as u8);
        }
    }

    pub fn write_words(&mut self, words: impl Iterator<Item = u16>) {
        words.for_each(|word| self.write(word.into(), WORD_BITS));
    }

    /// Completes the last byte with the low bits of `padding`.
    pub fn finish(mut self, padding: u8) {
        let count = (8 - self.pending_bits) % 8;
        self.write(u32::from(padding) & ((1 << count) - 1), count);
    }
}
