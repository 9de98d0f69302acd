//! What Grainline's tests share. This crate's Rust API is internal.
//!
//! Everything here panics with an explanation instead of returning an error, and every wait has
//! a deadline long enough for a heavily loaded machine.
//!
//! ```
//! use grainline_test_support::{TempDomain, run};
//! use std::process::Command;
//!
//! let domain = TempDomain::new();
//! run(Command::new("touch").arg(domain.path().join("note"))).success();
//! assert_eq!(domain.entries(), ["note"]);
//! ```

mod artefacts;
mod domain;
pub mod network;
pub mod pattern;
mod process;
mod rig;
mod role;
mod wait;

pub use artefacts::{binary, build_dir, example, grainline, repository_root, shared_object};
pub use domain::TempDomain;
pub use process::{Finished, Process, run};
pub use rig::{ID, Rig, VIDEO, last_json};
pub use role::{role, role_command};
pub use wait::{DEADLINE, eventually, eventually_some, eventually_within};
