//! What Grainline's benchmarks share. This crate's Rust API is internal.
//!
//! A benchmark measures its subject beside a peer or a ceiling in alternating rounds, so that a
//! change in the machine's speed hits both, and compares the two with a [`Target`].
//!
//! ```
//! use grainline_bench::{Better, Measurement, Report, Target, alternate, nanoseconds_each};
//!
//! let mut short = || Ok(nanoseconds_each(100, || vec![1u8; 16]));
//! let mut long = || Ok(nanoseconds_each(100, || vec![1u8; 4096]));
//! let [short, long] = alternate(5, &mut [&mut short, &mut long])?;
//!
//! let mut report = Report::new("vectors");
//! report.add(Measurement::new("short", "ns", Better::Lower, &short).with("bytes", 16));
//! report.target(Target::at_most("short / long", short.ratio_to(&long), 1.0));
//! assert_eq!(report.to_json()["results"][0]["bytes"], 16);
//! # anyhow::Ok(())
//! ```

pub mod allocations;
pub mod hardware;
mod options;
mod report;
mod rounds;
mod samples;
mod scratch;
pub mod syscalls;
pub mod usage;
mod worker;

pub use options::Options;
pub use report::{Better, Measurement, REPORT_VERSION, Report, Target};
pub use rounds::{alternate, alternate_with, nanoseconds_each};
pub use samples::Samples;
pub use scratch::{Scratch, remove_all_scratch};
pub use usage::CpuMeter;
pub use worker::{Parent, Worker};
