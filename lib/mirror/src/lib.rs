//! Keeps replicas of flows alive on other hosts, or in other domains of this one.
//!
//! A [`Server`] offers a domain. A [`Puller`] dials it, creates a replica of each flow that it
//! selects, and fills them through one link. Whatever breaks, the puller makes a new link into the
//! same replicas, so their readers keep their handles.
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
//! The threads of this crate never touch media: the link's do. Everything is encrypted, apart from
//! the media of a link for which either end names a libfabric provider.

#![forbid(unsafe_code)]

mod catalog;
mod control_thread;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod link_report;
mod media_options;
mod messages;
mod probe;
mod pull;
mod replica_marker;
mod selection;
mod sent_flows;
mod serve;
mod status;
mod transfer_counters;

pub use catalog::{Catalog, CatalogChange, CatalogSender, SourceFlow, identity};
pub use error::{Error, Result};
pub use grainline_fabric::{Hmem, Provider, Transport};
pub use grainline_session::{TlsIdentity, TlsTrust, Token};
pub use http::{ApiExtension, ApiOptions, ApiRequest, Labelled, MetricsPage};
pub use media_options::MediaOptions;
pub use messages::DEFAULT_PORT;
pub use probe::{Trial, probe};
pub use pull::{PullOptions, Puller, PullerBuilder, Source};
pub use replica_marker::replica_source;
pub use selection::Selection;
pub use serve::{Server, ServerBuilder};
pub use status::{
    FlowSummary, LinkState, LinkStatus, SourceState, Status, Totals, TransferState, TransferStatus,
};
