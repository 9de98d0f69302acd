//! Raw media between flows and files or pipes: [`Playout`] is `grainline write`, and [`Capture`]
//! is `grainline read`.

mod capture;
pub(crate) mod containers;
mod copier;
mod input;
mod latency;
mod output;
mod pacer;
mod playout;
mod timeline;

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

pub use crate::framing::unit_of;
pub use capture::Capture;
pub use input::Input;
pub use latency::Latency;
pub use output::Output;
pub use playout::{Playout, Written};
pub use timeline::{Captured, LossPolicy};

/// Bytes that pass through this process's own memory at a time, where it needs no whole frame.
const CHUNK: usize = 1 << 20;

/// The default pipe holds 64 KiB, which makes a frame a hundred context switches.
const PIPE_SIZE: usize = 1 << 20;

/// Lets a few warnings through at once, and then one every five seconds.
fn warning_limit() -> DefaultDirectRateLimiter {
    const AT_ONCE: NonZeroU32 = NonZeroU32::new(4).unwrap();
    const A_MINUTE: NonZeroU32 = NonZeroU32::new(12).unwrap();
    RateLimiter::direct(Quota::per_minute(A_MINUTE).allow_burst(AT_ONCE))
}
