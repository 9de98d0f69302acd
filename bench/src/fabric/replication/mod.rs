//! `serve` and `pull` as a whole: the local copy, many flows, idling, recovery and scale.

mod agent;
pub mod idle;
pub mod local_copy;
pub mod many_flows;
pub mod recovery;
mod rig;
pub mod scale;
pub mod uhd_flows;

pub use agent::{ROLE, work};
