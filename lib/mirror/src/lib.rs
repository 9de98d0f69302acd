//! Keeps replicas of flows alive on other hosts, or in other domains of this one.
//!
//! A [`Server`] offers a domain. A [`Puller`] connects to it, creates a replica of each flow that
//! it selects, and has the server write into them through one libfabric link. Whatever breaks,
//! the puller makes a new link into the same replicas, so their readers keep their handles.
//!
//! ```
//! use grainline::Domain;
//! use grainline_mirror::{ApiOptions, Puller, Selection, Server};
//!
//! # let (a, b) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let (studio, gallery) = (a.path(), b.path());
//! let server = Server::builder(Domain::open(studio)?).api(ApiOptions::new("127.0.0.1:0")).start()?;
//! let puller = Puller::builder(server.url().parse()?, Selection::all(), Domain::open(gallery)?)
//!     .lanes(2)
//!     .start()?;
//! println!("{:?}", puller.status().state);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Control runs on one thread at each end and never touches media. Media travels unencrypted.

#![forbid(unsafe_code)]

mod catalog;
mod channel;
pub mod doctor;
mod error;
mod http;
mod marker;
mod protocol;
mod pull;
mod rate;
mod selection;
mod serve;
mod status;
mod sync;
mod tally;
mod text;
mod tls;
mod token;

pub use error::{Error, Result};
pub use grainline_fabric::{Hmem, Provider};
pub use http::ApiOptions;
pub use protocol::DEFAULT_PORT;
pub use pull::{Puller, PullerBuilder, Source};
pub use selection::Selection;
pub use serve::{Server, ServerBuilder};
pub use status::{
    FlowSummary, LinkState, LinkStatus, SourceState, Status, Totals, TransferState, TransferStatus,
};
pub use tls::{TlsIdentity, TlsTrust};
pub use token::Token;

/// The invariants of what this crate parses, for property tests and fuzzers.
#[cfg(any(test, fuzzing))]
pub mod fuzz {
    pub use crate::pull::SESSION;
    pub use crate::serve::fuzz::API;
}
