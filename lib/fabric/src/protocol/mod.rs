//! The link protocol, apart from any network: records and landed writes go in, records and writes
//! to post come out, and the time is passed in.
//!
//! Records arrive in the order sent. Writes may land in any order, on any lane, before or after
//! the records that mention them. Three rules keep wrong bytes from being published:
//!
//! 1. The receiver retires a slot before it gives out the credit that names the slot's memory.
//! 2. The sender commits a range only if the source still held the grain after the range had left.
//! 3. The receiver acts on a flow's records in order, and stops at each `Wrote` until that write
//!    has landed. So it neither publishes a range nor takes back a slot with a write under way.

mod output;
mod overrun;
mod pulse;
mod receive;
mod receive_grains;
mod receive_samples;
mod record;
mod respite;
mod send;
mod send_channel;
mod send_grains;
mod send_samples;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(dead_code, reason = "the fuzzer uses a part of it"))]
pub(crate) mod simulation;
mod source;
mod steps;

pub(crate) use output::{MAX_FLOWS, Output, Piece};
pub use overrun::{Lookout, Skip};
pub(crate) use pulse::{Clock, Now, Pulse};
pub(crate) use receive::{Receiving, Replica};
pub(crate) use record::{MAX_BATCH, Record, Violation};
pub(crate) use send::Sending;
pub(crate) use source::Source;
