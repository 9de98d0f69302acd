//! Payloads that say which flow, index and offset they belong to.
//!
//! A payload is a run of 4 KiB blocks. Each is a window into a table of noise, chosen by seed,
//! index and block number, under a stamp of the index. Filling and checking are therefore
//! `memcpy` and `memcmp`, which are fast in an unoptimised build too.

use std::sync::LazyLock;

const BLOCK: usize = 4096;
const WINDOWS: usize = 1 << 16;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let words = (WINDOWS + BLOCK) as u64 / 8;
    (0..words).flat_map(|n| mix(n).to_le_bytes()).collect()
});

/// The first byte that differs from the pattern.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mismatch {
    /// The index whose pattern was expected.
    pub index: u64,
    /// The byte's offset in the payload.
    pub offset: usize,
    /// The pattern's byte.
    pub expected: u8,
    /// The payload's byte.
    pub found: u8,
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "index {}, byte {}: expected {:#04x}, found {:#04x}",
            self.index, self.offset, self.expected, self.found
        )
    }
}

impl std::error::Error for Mismatch {}

/// The pattern of `index`, `length` bytes long. `seed` tells flows apart.
pub fn bytes(length: usize, seed: u64, index: u64) -> Vec<u8> {
    let mut payload = vec![0; length];
    fill(&mut payload, seed, index);
    payload
}

/// Writes the pattern of `index`.
pub fn fill(payload: &mut [u8], seed: u64, index: u64) {
    fill_at(payload, seed, index, 0);
}

/// Writes the part of the pattern that starts at `offset`.
pub fn fill_at(part: &mut [u8], seed: u64, index: u64, offset: usize) {
    for_each_piece(part.len(), seed, index, offset, |start, piece| {
        part[start..start + piece.len()].copy_from_slice(piece);
    });
}

/// Compares a payload with the pattern of `index`.
pub fn check(payload: &[u8], seed: u64, index: u64) -> Result<(), Mismatch> {
    check_at(payload, seed, index, 0)
}

/// Compares the part of a payload that starts at `offset` with the pattern of `index`.
pub fn check_at(part: &[u8], seed: u64, index: u64, offset: usize) -> Result<(), Mismatch> {
    let mut mismatch = None;
    for_each_piece(part.len(), seed, index, offset, |start, expected| {
        let found = &part[start..start + expected.len()];
        if mismatch.is_none() && found != expected {
            let at = (0..found.len()).find(|&at| found[at] != expected[at]);
            mismatch = at.map(|at| Mismatch {
                index,
                offset: offset + start + at,
                expected: expected[at],
                found: found[at],
            });
        }
    });
    mismatch.map_or(Ok(()), Err)
}

/// An audio sample within full scale that is never silence, so that a gap cannot pass for it.
pub fn sample(seed: u64, channel: usize, index: u64) -> f32 {
    let odd = (key(seed, index, channel) >> 40) as i32 | 1;
    (odd - (1 << 23)) as f32 / (1 << 23) as f32
}

fn for_each_piece(
    length: usize,
    seed: u64,
    index: u64,
    offset: usize,
    mut visit: impl FnMut(usize, &[u8]),
) {
    let mut block = [0; BLOCK];
    let mut done = 0;
    while done < length {
        let (number, within) = ((offset + done) / BLOCK, (offset + done) % BLOCK);
        let key = key(seed, index, number);
        block.copy_from_slice(&NOISE[key as usize % WINDOWS..][..BLOCK]);
        block[..8].copy_from_slice(&(index ^ key.rotate_left(32)).to_le_bytes());
        let take = (BLOCK - within).min(length - done);
        visit(done, &block[within..within + take]);
        done += take;
    }
}

fn key(seed: u64, index: u64, part: usize) -> u64 {
    mix(mix(mix(seed) ^ index) ^ part as u64)
}

/// A bijection that scatters neighbouring numbers (the SplitMix64 step).
pub(crate) fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_agree_with_the_whole() {
        let whole = bytes(20_000, 1, 7);
        let mut part = vec![0; 9001];
        fill_at(&mut part, 1, 7, 4093);
        assert_eq!(part, whole[4093..][..9001]);
        assert_eq!(check_at(&part, 1, 7, 4093), Ok(()));
    }

    #[test]
    fn another_index_seed_offset_or_byte_is_found() {
        let mut payload = bytes(20_000, 1, 7);
        assert!(check(&payload, 1, 8).is_err());
        assert!(check(&payload, 2, 7).is_err());
        assert!(check(&payload[BLOCK..], 1, 7).is_err());
        payload[19_999] ^= 1;
        assert_eq!(check(&payload, 1, 7).unwrap_err().offset, 19_999);
    }

    #[test]
    fn samples_are_audible_and_within_full_scale() {
        let mut samples = (0..10_000).map(|index| sample(3, 1, index));
        assert!(samples.all(|sample| sample != 0.0 && sample.abs() < 1.0));
    }
}
