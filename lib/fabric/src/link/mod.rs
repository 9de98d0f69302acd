//! The link between two Grainline ends.
//!
//! From the bottom up: `memory` makes rings reachable, `protocol` decides what to send and publish,
//! `transport` moves it, `engine` joins those two, `hub` gives the engine threads, and `ends` and
//! `flows` are the handles.

mod ends;
mod engine;
mod flows;
mod hub;
mod memory;
mod negotiate;
mod options;
mod protocol;
mod side;
mod status;
mod tally;
mod transport;
mod watcher;

pub use ends::{Receiver, Sender};
pub use flows::{Incoming, Outgoing};
pub(crate) use memory::{Registered, Registrar, Ring, Role};
pub use negotiate::{Invitation, Offer};
pub use options::{LinkOptions, MAX_LANES, ReceiveOptions, SendOptions};
#[cfg(any(test, fuzzing))]
pub use protocol::simulation::fuzz::LINK;
pub use protocol::{Lookout, Skip};
pub use status::{End, Event, FlowState, FlowStatus, Histogram, LinkState, LinkStatus, Path};
pub(crate) use transport::{interfaces, ip_of};
