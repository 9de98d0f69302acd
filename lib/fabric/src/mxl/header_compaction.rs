//! A small grain's header behind its commit, less the blocks that hold only zeros.
//!
//! The header is twice the size of an ancillary grain's payload, and nearly always empty.

use std::ops::Range;

use super::wire::HEADER;
use crate::carrier::ofi::Buffer;

const BLOCK: usize = HEADER / u16::BITS as usize;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// The header's blocks, each with its bit in a commit's mask.
fn blocks() -> impl Iterator<Item = (u16, Range<usize>)> {
    (0..u16::BITS as usize).map(|block| (1 << block, block * BLOCK..(block + 1) * BLOCK))
}

/// Closes up `len` bytes at `at`, which start with a header. Gives the mask of the blocks that it
/// left out, and the new length.
pub(super) fn compact(buffer: &Buffer, at: usize, len: usize) -> (u16, usize) {
    let (mut omitted, mut end) = (0, at);
    for (bit, bytes) in blocks() {
        let block = buffer.load(at + bytes.start);
        if block == ZEROS {
            omitted |= bit;
        } else {
            buffer.store(end, &block);
            end += BLOCK;
        }
    }
    let media = len - HEADER;
    // SAFETY: `pointer` checks both ranges, which may overlap.
    unsafe {
        buffer
            .pointer(end, media)
            .copy_from(buffer.pointer(at + HEADER, media), media)
    };
    (omitted, end + media - at)
}

/// Gives `copy` each range of the header that was compacted to `at`, with where its bytes are.
/// Returns the offset of the media.
pub(super) fn expand(
    buffer: &Buffer,
    mut at: usize,
    omitted: u16,
    mut copy: impl FnMut(Range<usize>, *const u8),
) -> usize {
    for (bit, bytes) in blocks() {
        if omitted & bit == 0 {
            copy(bytes, buffer.pointer(at, BLOCK));
            at += BLOCK;
        } else {
            copy(bytes, ZEROS.as_ptr());
        }
    }
    at
}
