//! The logic of `grainline canary`. This crate's Rust API is internal; its files are not.
//!
//! [`record`] saves a domain's shape and commit timing as a [`Trace`]. A [`Replay`] plays one with
//! self-checking payloads and gives a [`Report`](report::Report). [`compare`] judges reports, or
//! benchmark results, against one another.

#![forbid(unsafe_code)]

pub mod compare;
mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod mapping_limit;
mod record;
mod replay;
pub mod report;
mod trace;

pub use file::Destination;
pub use record::record;
pub use replay::{MAX_RUNS, Progress, Replay, Workload};
pub use trace::{Summary, Trace};
