//! The link between two Grainline ends.
//!
//! From the bottom up: `memory` makes rings reachable, `protocol` decides what to send and publish,
//! `transport` moves it, `engine` joins those two, `hub` gives the engine threads, and `ends` and
//! `flows` are the handles.

mod ends;
mod engine;
mod flows;
mod hub;
mod negotiate;
pub(crate) mod options;
mod side;
pub(crate) mod status;
pub(crate) mod tally;
mod watcher;

pub use ends::{Receiver, Sender};
pub use flows::{Incoming, Outgoing};
pub use negotiate::{Invitation, Offer};
pub use options::{LinkOptions, MAX_LANES, ReceiveOptions, SendOptions};
pub use status::{End, Event, FlowState, FlowStatus, Histogram, LinkState, LinkStatus, Path};
