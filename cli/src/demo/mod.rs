//! Runs the whole chain as separate processes, and checks every byte that comes out.

mod clip;
mod run;
mod stage;

pub use run::{Demo, Outcome, Step};
