//! The link between two Grainline ends.
//!
//! From the bottom up: `connection` joins the protocol to a carrier, `event_loop` gives it a thread,
//! `watcher` tells it of commits, and the handles are what its owner holds.

mod connection;
mod event_loop;
mod flow_handles;
mod handles;
mod negotiate;
mod watcher;

pub use flow_handles::{Incoming, Outgoing};
pub use handles::{Receiver, Sender, local_link};
pub use negotiate::{Invitation, Offer};
