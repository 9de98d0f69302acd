//! Moves flows between hosts: over TLS, or with libfabric RMA writes.
//!
//! A link carries any number of flows from a [`Sender`] to a [`Receiver`], which fills a replica of
//! each. A range of a replica becomes readable only when all its bytes have landed and the source
//! still held them. Setting up takes two serialisable values, an [`Offer`] and an [`Invitation`],
//! which any channel can carry. A broken link does not heal: make a new one.
//!
//! ```
//! use std::time::Duration;
//!
//! use grainline::{Definition, Domain, Rate, WriterOptions};
//! use grainline_fabric::{LinkOptions, Offer, ReceiveOptions, Receiver, SendOptions, Sender};
//!
//! # let (here, there) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! let (here, there) = (Domain::open(&here)?, Domain::open(&there)?);
//! let definition = Definition::opaque(1024, Rate::hz(50)).build()?;
//! let source = here.grain_writer(&definition, &WriterOptions::new())?;
//! let replica = there.writer(&definition, &WriterOptions::new())?;
//!
//! let options = LinkOptions::new();
//! # let options = options.timeout(Duration::from_secs(60)).connect_timeout(Duration::from_secs(60));
//! let (receiver, invitation) = Receiver::listen(&options, &Offer::new(&options)?)?;
//! let sender = Sender::connect(&options, &invitation)?;
//! let _outgoing = sender.add(here.reader(definition.id())?, SendOptions::new())?;
//! let _incoming = receiver.add(replica, ReceiveOptions::new())?;
//!
//! source.write(7, b"hello")?;
//! let grain = there.grain_reader(definition.id())?.get(7, Duration::from_secs(60))?;
//! assert_eq!(grain.to_vec()?, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod carrier;
mod end_reason;
mod error;
mod interface_list;
mod link;
pub mod mxl;
mod options;
mod protocol;
mod provider;
mod staging;
mod status;
mod transport;

pub use error::{Error, Result};
pub use interface_list::{ProviderInterface, Survey, survey};
pub use link::{Incoming, Invitation, Offer, Outgoing, Receiver, Sender, local_link};
pub use options::{LinkOptions, MAX_LANES, ReceiveOptions, SendOptions};
pub use provider::{Hmem, Provider};
pub use status::{End, Event, FlowState, FlowStatus, Histogram, LinkState, LinkStatus, Path};
pub use transport::Transport;

/// The invariants of what this crate parses, for property tests and fuzzers.
#[cfg(any(test, fuzzing))]
pub mod fuzz {
    pub use crate::mxl::fuzz::{GUARD, TARGET_INFO};
    pub use crate::protocol::simulation::fuzz::LINK;
}
