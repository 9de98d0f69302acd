//! The applications' bytes in a grain's header. They travel in the commit, so that a peer never
//! has a key for the header that local readers trust.

use std::ops::Range;

use grainline::{GrainLoan, GrainReader, GrainWriter};

/// MXL's user data, and the padding that some applications use. What follows holds an opaque
/// grain's length, which travels apart.
const USER_BYTES: Range<usize> = 28..8160;

/// Copies them without their trailing zeros. The caller checks afterwards that the grain is intact.
pub(crate) fn read_header(reader: &GrainReader, slot: u32, out: &mut Vec<u8>) {
    const ZEROS: [u8; USER_BYTES.end] = [0; USER_BYTES.end];
    let (start, len) = reader.slot_region(slot);
    assert!(USER_BYTES.end <= len);
    // SAFETY: the mapping is long enough and lives as long as the reader; the bytes are plain data.
    let bytes = &unsafe { std::slice::from_raw_parts(start, len) }[USER_BYTES];
    out.clear();
    // Nearly always there is nothing, which one comparison shows.
    if *bytes != ZEROS[USER_BYTES] {
        let last = bytes.iter().rposition(|&byte| byte != 0);
        out.extend_from_slice(&bytes[..last.map_or(0, |last| last + 1)]);
    }
}

/// Stores them in a lent slot, followed by zeros. Says whether they fit.
pub(crate) fn write_header(writer: &GrainWriter, loan: &mut GrainLoan, bytes: &[u8]) -> bool {
    let (start, len) = writer.slot_region(loan.slot());
    assert!(USER_BYTES.end <= len);
    let Some(rest) = USER_BYTES.len().checked_sub(bytes.len()) else {
        return false;
    };
    // SAFETY: the mapping is long enough and writable, and the loan keeps other writers away.
    unsafe {
        let start = start.add(USER_BYTES.start);
        start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        start.add(bytes.len()).write_bytes(0, rest);
    }
    true
}
