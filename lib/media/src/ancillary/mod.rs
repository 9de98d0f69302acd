//! Ancillary packets, in `video/smpte291` grains and in SMPTE ST 2038 buffers.
//!
//! Ten-bit words pass through unchanged; parity and checksums are the application's business.

mod bits;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grain;
mod packet;
pub mod st2038;

pub use grain::{GRAIN_SIZE, GrainBuilder, Packets};
pub use packet::{Malformed, Packet};
