//! The link between two Grainline ends.
//!
//! From the bottom up: `engine` joins the protocol to a carrier, `driver` gives it a thread,
//! `watcher` tells it of commits, and `ends` and `flows` are the handles.

mod driver;
mod ends;
mod engine;
mod flows;
mod negotiate;
mod side;
mod watcher;

pub use ends::{Receiver, Sender, local_link};
pub use flows::{Incoming, Outgoing};
pub use negotiate::{Invitation, Offer};
