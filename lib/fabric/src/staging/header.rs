//! The applications' bytes in a grain's header. They travel in the commit, so that a peer never
//! has a key for the header that local readers trust.

use grainline::{GrainLoan, GrainReader, GrainWriter};

/// Copies the start of a slot's header. The caller checks afterwards that the grain is intact.
pub(crate) fn read_header(reader: &GrainReader, slot: u32, out: &mut [u8]) {
    let (start, len) = reader.slot_region(slot);
    assert!(out.len() <= len);
    // SAFETY: the mapping is long enough, and lives as long as the reader.
    unsafe { start.copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
}

/// Overwrites a part of a lent slot's header. `offset` lies past the fields that the library uses.
pub(crate) fn write_header(
    writer: &GrainWriter,
    loan: &mut GrainLoan,
    offset: usize,
    bytes: &[u8],
) {
    let (start, len) = writer.slot_region(loan.slot());
    assert!(offset + bytes.len() <= len);
    // SAFETY: the mapping is long enough and writable, and the loan keeps other writers away.
    unsafe {
        start
            .add(offset)
            .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
    };
}
