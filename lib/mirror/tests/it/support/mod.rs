//! Media whose every byte follows from its index, and the processes that replicate it.

mod ends;
pub mod http;
mod media;

pub use ends::{End, PATIENT, Replication, pull_command, rig, serve_command};
pub use grainline_test_support::Rig;
pub use media::{Producer, Watcher, audio, played_producer, producer_process, video};
