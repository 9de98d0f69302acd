//! What the bytes in a flow mean. This crate's Rust API is internal.
//!
//! [`raw`] plays files and pipes into flows and copies flows out again, [`snapshot`] turns a frame
//! into a picture, and [`ancillary`] reads and builds ancillary packets.
//!
//! ```
//! use grainline::{Domain, Interrupt, WriterOptions};
//! use grainline_media::{raw::Playout, shorthand};
//!
//! let directory = tempfile::tempdir()?;
//! let definition = shorthand::video("96x54p50")?.build()?;
//! let domain = Domain::open(directory.path())?;
//! let mut bars = Playout::create(&domain, &definition, WriterOptions::new(), None)?;
//! assert_eq!(bars.run(Some(2), &Interrupt::new())?.written, 2);
//! # anyhow::Ok(())
//! ```

#![forbid(unsafe_code)]

pub mod ancillary;
mod framing;
mod picture;
pub mod raw;
pub mod shorthand;
pub mod snapshot;
mod test_signal;
pub mod units;

use std::time::Duration;

use grainline::{Error, FlowId, FlowInfo, Layout};

pub use picture::Thumbnail;

/// How far back a flow's ring can be read.
pub fn history(info: &FlowInfo) -> Duration {
    Duration::from_nanos(info.rate.time_of(match info.layout {
        Layout::Grains(layout) => layout.slots.into(),
        Layout::Samples(layout) => layout.max_window() as u64,
    }))
}

/// A stored definition that is invalid is damage to its flow, not the user's input.
pub fn explain_damage(id: FlowId, error: Error) -> anyhow::Error {
    match error {
        Error::Definition { .. } => {
            anyhow::anyhow!("flow {id} is damaged: {error}; restart its writer to replace it")
        }
        other => other.into(),
    }
}
