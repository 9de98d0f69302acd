//! The link protocol, apart from any carrier: records and landed writes go in, records and pieces
//! to write come out, and the time is passed in.
//!
//! Records arrive in the order sent. Writes may land in any order, on any lane, before or after
//! the records that mention them. Three rules keep wrong bytes from being published:
//!
//! 1. The receiver retires a slot before any byte of its next grain can land. Where the sender does
//!    the writing, that is before the credit that names the slot's memory. Where the receiver does
//!    it, credit for a window of grains is implied, and the slot is retired when their bytes come.
//! 2. The sender commits a range only if the source still held the grain after the range had left it.
//! 3. The receiver acts on a flow's records in order, and stops at each `Wrote` until that write
//!    has landed. So it neither publishes a range nor takes back a slot with a write under way.

mod channels;
mod counters;
mod heartbeat;
mod outbox;
mod rate;
mod receive;
mod record;
mod send;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(dead_code, reason = "the fuzzer uses a part of it"))]
pub(crate) mod simulation;

pub(crate) use counters::{Counters, Counts, Order};
pub(crate) use heartbeat::{Heartbeat, INTERVAL as HEARTBEAT, Now};
pub(crate) use outbox::Outbox;
pub(crate) use rate::{Delivery, Load, Pacer, RateControl};
pub(crate) use receive::{Receiving, Replica};
pub(crate) use record::{LINK, MAX_MESSAGE, Record, Violation, whole_records};
pub(crate) use send::{Piece, Sending, Source};

/// The most flows on one link.
pub(crate) const MAX_FLOWS: usize = 4096;
/// The most lanes that a link gives itself. Far and lossy paths need many.
pub(crate) const MAX_CHOSEN_LANES: usize = 32;
/// The most grains of a flow that are open at once.
const MAX_WINDOW: u32 = 16;
/// How soon to look again at a device copy that is under way.
const COPY_POLL: std::time::Duration = std::time::Duration::from_micros(20);
