//! The logic of the `grainline` command. This crate's Rust API is internal.
//!
//! [`Playout`] paces raw media or a test signal into a flow, and [`Capture`] copies a flow out
//! again. [`status`] describes flows, [`snapshot`] turns one into a picture, and [`demo`] runs
//! the whole chain.
//!
//! ```
//! use grainline::{Domain, Interrupt, WriterOptions};
//! use grainline_tools::{Playout, shorthand};
//!
//! let directory = tempfile::tempdir()?;
//! let definition = shorthand::video("96x54p50")?.build()?;
//! let domain = Domain::open(directory.path())?;
//! let mut bars = Playout::create(&domain, &definition, &WriterOptions::new(), None)?;
//! assert_eq!(bars.run(Some(2), &Interrupt::new())?.written, 2);
//! # anyhow::Ok(())
//! ```

mod capture;
pub mod demo;
mod framing;
mod input;
mod latency;
pub mod monitor;
mod output;
mod pacer;
mod picture;
mod playout;
mod recorder;
pub mod shorthand;
mod signal;
pub mod snapshot;
pub mod status;
pub mod text;

pub use capture::Capture;
pub use framing::unit_of;
pub use input::Input;
pub use latency::Latency;
pub use output::Output;
pub use playout::{Played, Playout};
pub use recorder::Captured;
