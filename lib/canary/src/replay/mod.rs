//! Plays a trace with self-checking payloads, and measures what becomes of it.

mod clock_offsets;
mod flow_checker;
mod footprint;
mod measure;
mod messages;
mod one_host;
mod pattern;
mod player;
mod receiver;
mod run_checker;
mod run_plan;
mod scratch_domain;
mod sender;
mod settings;
mod workload;

pub use settings::{Progress, Replay};
pub use workload::{MAX_RUNS, Workload};
