//! What the benchmarks share.
//!
//! A benchmark measures its subject beside a peer or a ceiling in alternating rounds, so that a
//! change in the machine's speed hits both, and compares the two with a [`Target`].

pub mod allocations;
mod options;
mod report;
mod rounds;
mod samples;
mod scratch;
pub mod syscalls;
pub mod usage;
mod worker;

pub use options::Options;
pub use report::{Better, Measurement, Report, Target};
pub use rounds::{alternate, alternate_with, nanoseconds_each};
pub use samples::Samples;
pub use scratch::{Scratch, remove_all_scratch};
pub use usage::CpuMeter;
pub use worker::{Parent, Worker};
