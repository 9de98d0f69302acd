//! `serve` and `pull` as a whole: the local copy, many flows, idling and recovery.

mod agent;
pub mod idle;
pub mod local_copy;
pub mod many_flows;
pub mod recovery;

pub use agent::{ROLE, work};
