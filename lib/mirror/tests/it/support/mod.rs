//! Media whose every byte follows from its index, and the processes that replicate it.

mod ends;
pub mod http;
mod media;

pub use ends::{End, PATIENT, Site, pull_command, serve_command};
pub use media::{Producer, Watcher, audio, played_producer, producer_process, video};
