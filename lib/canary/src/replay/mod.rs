//! Plays a trace with self-checking payloads, and measures what becomes of it.

mod audience;
mod checker;
mod clock;
mod mail;
mod one_host;
mod pattern;
mod player;
mod programme;
mod receiver;
mod room;
mod score;
mod script;
mod sender;
mod settings;
mod stage;

pub use programme::{MAX_RUNS, Programme};
pub use settings::{Progress, Replay};
