//! Raw media between flows and files or pipes: [`Playout`] is `grainline write`, and [`Capture`]
//! is `grainline read`.

mod capture;
mod input;
mod latency;
mod output;
mod pacer;
mod playout;
mod recorder;

pub use crate::framing::unit_of;
pub use capture::Capture;
pub use input::Input;
pub use latency::Latency;
pub use output::Output;
pub use playout::{Played, Playout};
pub use recorder::Captured;
