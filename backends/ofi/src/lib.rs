//! libfabric for Grainline: bindings, a run-time loader and owning wrappers. Its Rust API is
//! internal to Grainline, apart from [`Error`], which the errors of `grainline-fabric` carry.
//!
//! libfabric is loaded on first use, so a program that never asks for it runs without it.
//! Handles are cheap to clone and keep their parents open. Nothing here knows about flows.
//!
//! ```
//! use grainline_ofi::{Domain, EndpointType, Fabric, Query, sys};
//!
//! let found = Query::new("tcp", EndpointType::Msg)
//!     .caps(sys::FI_MSG | sys::FI_RMA)
//!     .source(Some("127.0.0.1"), None)
//!     .run()?;
//! let fabric = Fabric::open(&found[0])?;
//! let _domain = Domain::open(&fabric, &found[0])?;
//! # Ok::<(), grainline_ofi::Error>(())
//! ```

mod address;
mod completions;
mod domain;
mod endpoint;
mod error;
mod events;
mod handle;
mod info;
mod library;
mod registration_cache;
mod shm;
mod signals;
pub mod sys;
mod wait;

pub use address::{socket_address, socket_address_bytes};
pub use completions::{Completion, CompletionQueue};
pub use domain::{DmaBuf, Domain, Fabric, Memory, MemoryKind, Region, random_key};
pub use endpoint::{Endpoint, Listener, Peer, Segment, Write};
pub use error::{Error, Result};
pub use events::{ConnectionRequest, EndpointId, Event, EventQueue};
pub use info::{EndpointType, Info, Query};
pub use library::{Version, rescan, version};
pub use shm::is_grainline_address;
pub use wait::{Waiter, Wake};
