//! Reading a flow in order, through its absences, restarts and losses.

mod event;
mod follower;
mod step;

pub use event::{Event, Skip, SkipCause};
pub use follower::{Follower, Start};
